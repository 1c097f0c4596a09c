"""What an index knows about one source, from its `videos` file."""

import json
import uuid
from dataclasses import astuple, dataclass
from typing import Any

import pyarrow as pa

from facetracks.transforms.core.content_digest import ContentDigest, StreamChecksum
from facetracks.transforms.core.settings import Settings
from facetracks.transforms.core.source_file import ALGORITHM_VERSION, FileLocation, SourceFile
from facetracks.transforms.storage.paths import is_stream_url
from facetracks.transforms.tables.commit_log import get_source_id
from facetracks.transforms.tables.schemas import serialize_table

# This is Parquet metadata and not columns, so that the files of all releases have one schema.
_METADATA_KEY = b"facetracks.source"
_ALGORITHM_VERSION_WITHOUT_METADATA = "0.4.0"
_TOTALS_COLUMNS = ("programme", "status", "error", "captions_error", "duration", "track_count")
_SUMMARIZED_COLUMNS = (
    *_TOTALS_COLUMNS,
    *("video_id", "path", "frames", "damage", "source_size"),
    *("settings", "model", "fingerprint", "captions_fingerprint"),
)


@dataclass(frozen=True)
class IndexedSource:
    """A summary of a source's rows of `videos`."""

    video_ids: tuple[str, ...]
    location: FileLocation
    settings_json: str
    model_name: str
    fingerprint: str | None  # None if the rows are incomplete, as after a failure or a user's filter
    captions_fingerprint: str | None
    error: str | None
    has_frames: bool
    intact_seconds: float  # the duration, less the damaged intervals
    is_stream: bool
    algorithm_version: str
    totals: list[dict[str, Any]]  # for each row, the columns that a job's summary needs
    content: ContentDigest | None  # None for a stream, and for rows from release 0.4.0
    copies: tuple[FileLocation, ...]
    link_paths: tuple[str, ...]
    stream_checksums: tuple[StreamChecksum, ...]

    @classmethod
    def from_videos(cls, videos: pa.Table) -> IndexedSource:
        rows = videos.select(_SUMMARIZED_COLUMNS).to_pylist()
        first_row = rows[0]
        modification_microseconds = videos["source_modified"][0].value or 0
        damaged_seconds = sum(item["end_time"] - item["start_time"] for row in rows for item in row["damage"] or ())
        metadata = json.loads((videos.schema.metadata or {}).get(_METADATA_KEY, "{}"))
        return cls.from_values(
            [row["video_id"] for row in rows],
            (first_row["path"], first_row["source_size"] or 0, modification_microseconds / 1e6),
            first_row["settings"],
            first_row["model"],
            first_row["fingerprint"] if all(row["fingerprint"] for row in rows) else None,
            first_row["captions_fingerprint"],
            next((row["error"] for row in rows if row["error"]), None),
            any(row["frames"] for row in rows),
            sum(row["duration"] for row in rows) - damaged_seconds,
            is_stream_url(first_row["path"]),
            metadata.get("algorithm_version", _ALGORITHM_VERSION_WITHOUT_METADATA),
            [{name: row[name] for name in _TOTALS_COLUMNS} for row in rows],
            metadata.get("content"),
            metadata.get("copies", ()),
            metadata.get("link_paths", ()),
            metadata.get("stream_checksums", ()),
        )

    @classmethod
    def from_values(cls, *values: Any) -> IndexedSource:
        """Build from the fields in order, in the form that JSON returns them."""
        video_ids, location, *scalars, content, copies, link_paths, stream_checksums = values
        converted_values: list[Any] = [
            tuple(video_ids),
            FileLocation(*location),
            *scalars,
            content and ContentDigest(content[0], content[1], tuple(content[2])),
            tuple(FileLocation(*copy) for copy in copies),
            tuple(link_paths),
            tuple(StreamChecksum(*stream) for stream in stream_checksums),
        ]
        return cls(*converted_values)

    @property
    def id(self) -> str:
        return get_source_id(self.video_ids[0])

    @property
    def locations(self) -> tuple[FileLocation, ...]:
        return self.location, *self.copies

    @property
    def settings(self) -> Settings:
        return Settings.from_json(self.settings_json)


def serialize_marker(videos: pa.Table, source: SourceFile, algorithm_version: str = ALGORITHM_VERSION) -> bytes:
    """Return the `videos` file of `source`."""
    metadata = {
        "algorithm_version": algorithm_version,
        "content": source.content and astuple(source.content),
        "copies": source.copies,
        "link_paths": source.link_paths,
        "stream_checksums": source.stream_checksums,
    }
    return serialize_table("videos", videos, create_commit_metadata() | {_METADATA_KEY: json.dumps(metadata).encode()})


def create_commit_metadata() -> dict[bytes, bytes]:
    """Return Parquet metadata that makes a `videos` file differ from every earlier one, so readers notice a commit."""
    return {b"facetracks.commit": uuid.uuid4().hex.encode()}
