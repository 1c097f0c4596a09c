"""The rows of `captions` that `facetracks transcribe` wrote. They are one file per source.

The file's metadata has a record for each transcribed video, since a video without speech has no rows.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from facetracks.transforms.tables.commit_log import SourceFiles, get_marker_name, get_transcripts_name
from facetracks.transforms.tables.indexed_source import create_commit_metadata
from facetracks.transforms.tables.schemas import SCHEMAS, deserialize_parquet, select_standard_columns, serialize_table

RECOGNIZER_SOURCE = "whisper"  # the `source` of these rows

_METADATA_KEY = b"facetracks.transcripts"


@dataclass(frozen=True)
class TranscriptRecord:
    """How a video was transcribed."""

    model_id: str
    language: str | None  # None if it was detected
    visible_speech_only: bool
    audio_id: str  # from `get_audio_id`
    extent_id: str  # changes if there is more or other audio to transcribe, as when the file has grown


def get_audio_id(video: Mapping[str, Any]) -> str:
    """Identify the audio that was indexed for a row of `videos`, and its offset from the video's clock."""
    return json.dumps([video["sound_track"], video["sound_channels"], (video["time_map"] or [])[:1]])


def read_records(caption_tables: Iterable[pa.Table]) -> dict[str, TranscriptRecord]:
    """Return the records in the metadata of a source's files of `captions`, by video id."""
    documents = (json.loads((table.schema.metadata or {}).get(_METADATA_KEY, "{}")) for table in caption_tables)
    return {video_id: TranscriptRecord(**fields) for document in documents for video_id, fields in document.items()}


def add_transcript(
    source_id: str, files: SourceFiles, video_id: str, record: TranscriptRecord, rows: pa.Table
) -> SourceFiles:
    """Return the next version of `files`, in which `rows` replace any earlier transcript of `video_id`."""
    stored_rows, records = _read_transcripts(source_id, files)
    rows = pa.concat_tables([stored_rows.filter(pc.not_equal(stored_rows["video_id"], video_id)), rows])
    videos = deserialize_parquet(files[get_marker_name(source_id)])
    marker = serialize_table("videos", videos, videos.schema.metadata | create_commit_metadata())
    transcript_files = _serialize_transcripts(source_id, rows, records | {video_id: record})
    return files | transcript_files | {get_marker_name(source_id): marker}


def retain_transcripts(source_id: str, stored_files: SourceFiles, videos: pa.Table) -> SourceFiles:
    """Return a file with the stored transcripts that are valid for `videos`, the source's next rows of that table."""
    if get_transcripts_name(source_id) not in stored_files:
        return {}
    rows, records = _read_transcripts(source_id, stored_files)
    video_rows = select_standard_columns("videos", videos).drop_columns("source_modified").to_pylist()
    audio_ids = {video["video_id"]: get_audio_id(video) for video in video_rows}
    records = {video_id: record for video_id, record in records.items() if record.audio_id == audio_ids.get(video_id)}
    is_retained = pc.is_in(rows["video_id"], pa.array(list(records), pa.string()))
    return _serialize_transcripts(source_id, rows.filter(is_retained), records)


def _read_transcripts(source_id: str, files: SourceFiles) -> tuple[pa.Table, dict[str, TranscriptRecord]]:
    data = files.get(get_transcripts_name(source_id))
    table = deserialize_parquet(data) if data else SCHEMAS["captions"].empty_table()
    return select_standard_columns("captions", table), read_records([table])


def _serialize_transcripts(source_id: str, rows: pa.Table, records: dict[str, TranscriptRecord]) -> SourceFiles:
    metadata = {_METADATA_KEY: json.dumps({video_id: asdict(record) for video_id, record in records.items()}).encode()}
    return {get_transcripts_name(source_id): serialize_table("captions", rows, metadata)}
