"""Decides which videos need a transcript. Each `video` is a row of `videos`."""

import hashlib
import json
from collections.abc import Sequence

import pyarrow as pa

from facetracks.transforms.captions.languages import normalize_language
from facetracks.transforms.export.clips import Row
from facetracks.transforms.export.sources import LIVE_STREAM_REASON, is_fast_indexed
from facetracks.transforms.export.transcripts import FORCED_FILE_NAME
from facetracks.transforms.storage.paths import is_stream_url
from facetracks.transforms.tables.transcripts import TranscriptRecord, get_audio_id, read_records
from facetracks.transforms.transcription.options import TranscriptionOptions

UP_TO_DATE_REASON = "already transcribed"
OTHER_OPTIONS_REASON = "transcribed with other options"
HAS_CAPTIONS_REASON = "has captions"


def create_record(video: Row, options: TranscriptionOptions) -> TranscriptRecord:
    extent_id = _compute_extent_id(video, options.visible_speech_only)
    return TranscriptRecord(
        options.model_id, options.language, options.visible_speech_only, get_audio_id(video), extent_id
    )


def get_skip_reason(video: Row, caption_tables: Sequence[pa.Table], options: TranscriptionOptions) -> str | None:
    """Return why `video` is not transcribed, or None if it is. `caption_tables` are its source's `captions`."""
    if is_stream_url(video["path"]):
        return LIVE_STREAM_REASON
    if not video["frames"]:
        return "could not be indexed"
    if is_fast_indexed(video):
        return "indexed with --fast, which ignores audio"
    if video["sound"] is None:
        return "no audio"

    record = read_records(caption_tables).get(video["video_id"])
    if record == create_record(video, options):
        return UP_TO_DATE_REASON  # even with `force`, so that such a job can be resumed
    if options.force:
        return None
    if record is None:
        return HAS_CAPTIONS_REASON if _has_captions(video, caption_tables) else None
    is_outdated = record.extent_id != _compute_extent_id(video, record.visible_speech_only)
    lacks_offscreen_speech = record.visible_speech_only and not options.visible_speech_only
    return None if is_outdated or lacks_offscreen_speech else OTHER_OPTIONS_REASON


def _compute_extent_id(video: Row, visible_speech_only: bool) -> str:
    faces_version = [video["model"], video["settings"]] if visible_speech_only else None
    return hashlib.sha256(json.dumps([video["duration"], video["damage"], faces_version]).encode()).hexdigest()[:16]


def _has_captions(video: Row, caption_tables: Sequence[pa.Table]) -> bool:
    """Return whether `video` has captions that may be in the language of its audio, and so are no translation."""
    audio_language = normalize_language(video["sound_language"])
    tags = {
        row["language"]
        for table in caption_tables
        for row in table.select(["video_id", "source", "language"]).to_pylist()
        if row["video_id"] == video["video_id"] and not FORCED_FILE_NAME.search(row["source"])
    }
    return any(not audio_language or normalize_language(tag) in (None, audio_language) for tag in tags)
