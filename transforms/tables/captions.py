"""Rows of `captions`."""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from facetracks.transforms.captions.alignment import align_transcript, find_timecode_origin
from facetracks.transforms.captions.cues import Cue, Transcript
from facetracks.transforms.captions.sidecar import SidecarFile, read_transcript
from facetracks.transforms.core.source_file import SourceFile
from facetracks.transforms.tables.schemas import SCHEMAS

_VIDEO_COLUMNS = ("video_id", "status", "duration", "start_time", "sound_start", "timecode", "timecode_rate")


def build_caption_rows(video_id: str, transcripts: Iterable[Transcript], offset_seconds: float = 0.0) -> pa.Table:
    """Return a row for each cue. `offset_seconds` converts the transcripts' times to the video's."""
    rows = []
    for transcript in transcripts:
        for cue in transcript.cues:
            shifted_cue = cue.shift_times(offset_seconds)
            words = [_to_timed_text(word) for word in shifted_cue.words]
            row = {"video_id": video_id, "source": transcript.source, "language": transcript.language}
            row["speaker"] = cue.speaker and _replace_surrogates(cue.speaker)
            scores = {"confidence": cue.confidence, "no_speech_probability": cue.no_speech_probability}
            rows.append(row | scores | _to_timed_text(shifted_cue) | {"words": words or None})
    return pa.Table.from_pylist(rows, SCHEMAS["captions"])


def read_sidecar_rows(source: SourceFile, videos: pa.Table) -> tuple[pa.Table, dict[SidecarFile, Exception]]:
    """Return the rows from the caption files of `source`, and the errors of those that are unreadable."""
    video_rows = videos.select(_VIDEO_COLUMNS).to_pylist()
    video_rows = [row for row in video_rows if row["status"] != "failed"]
    tables = [build_caption_rows("", ())]
    errors: dict[SidecarFile, Exception] = {}
    for file in source.sidecar_files if video_rows else ():
        try:
            tables.append(_read_sidecar_file(file, video_rows, source.settings.caption_encoding))
        except (OSError, ValueError) as error:
            errors[file] = error
    return pa.concat_tables(tables), errors


def _read_sidecar_file(file: SidecarFile, video_rows: list[dict[str, Any]], encoding: str | None) -> pa.Table:
    transcript = read_transcript(file, encoding)
    if transcript.cues and len(video_rows) > 1:
        raise ValueError(f"the video file has {len(video_rows)} programs, so it is ambiguous which program this is for")
    video = video_rows[0]
    offset_seconds = _compute_offset(file, transcript, video)
    return build_caption_rows(video["video_id"], [align_transcript(transcript, offset_seconds, video["duration"])])


def _compute_offset(file: SidecarFile, transcript: Transcript, video: dict[str, Any]) -> float:
    """Return the video's time at time 0 of `transcript`."""
    if file.is_json:  # Whisper's times count from the first audio sample
        return float(video["sound_start"] or 0.0)
    origin = find_timecode_origin(transcript, video["duration"], video["timecode"], video["timecode_rate"] or 1.0)
    return -float(video["start_time"] if origin is None else origin)  # by default, from where a player starts


def _to_timed_text(cue: Cue) -> dict[str, Any]:
    return {"start_time": cue.start, "end_time": cue.end, "text": _replace_surrogates(cue.text)}


def _replace_surrogates(text: str) -> str:
    """JSON can contain lone surrogates, which Arrow rejects."""
    return text.encode(errors="replace").decode()
