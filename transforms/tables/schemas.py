"""The Arrow schemas of the tables, and their Parquet encoding. docs/tables.md defines each column."""

from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from facetracks.models.registry import GEOMETRY_NAMES
from facetracks.transforms import storage
from facetracks.transforms.core.errors import InputError

type TablePartition = dict[str, pa.Table]  # a bounded set of rows of every table, by table name

FORMAT_VERSION = 1
_ROW_GROUP_SIZE = 2**16
VERSION_KEY = b"facetracks.format_version"

_TIMESTAMP = pa.timestamp("us", "UTC")
_INTERVAL_COLUMNS = {
    "start_frame": pa.int32(),
    "end_frame": pa.int32(),
    "start_time": pa.float64(),
    "end_time": pa.float64(),
}
_TIMED_TEXT_COLUMNS = {"start_time": pa.float64(), "end_time": pa.float64(), "text": pa.string()}
_COLUMNS = {
    "videos": {
        "video_id": pa.string(),
        "path": pa.string(),
        "status": pa.string(),
        "error": pa.string(),
        "width": pa.int32(),
        "height": pa.int32(),
        "frames": pa.int64(),
        "duration": pa.float64(),
        "fps": pa.float64(),
        "track_count": pa.int32(),
        "programme": pa.int32(),
        "stream": pa.int32(),
        "codec": pa.string(),
        "interlaced": pa.bool_(),
        "sound": pa.string(),
        "sound_track": pa.int32(),
        "sound_language": pa.string(),
        "sound_start": pa.float64(),
        "damage": pa.list_(pa.struct({"start_time": pa.float64(), "end_time": pa.float64()})),
        "source_size": pa.int64(),
        "source_modified": _TIMESTAMP,
        "time_map": pa.list_(pa.struct({"time": pa.float64(), "source_time": pa.float64()})),
        "start_time": pa.float64(),
        "timecode": pa.string(),
        "timecode_rate": pa.float64(),
        "key_frames": pa.list_(pa.struct(dict.fromkeys(("frame", "position", "size", "timestamp"), pa.int64()))),
        "model": pa.string(),
        "settings": pa.string(),
        "fingerprint": pa.string(),
        "captions_error": pa.string(),
        "captions_fingerprint": pa.string(),
        "wall_time": _TIMESTAMP,
        "gaps": pa.list_(
            pa.struct({"time": pa.float64(), "wall_start": _TIMESTAMP, "wall_end": _TIMESTAMP, "cause": pa.string()})
        ),
        "bookmark": pa.string(),
        "sound_channels": pa.list_(pa.int32()),
    },
    "shots": {
        "video_id": pa.string(),
        "shot_id": pa.int32(),
        **_INTERVAL_COLUMNS,
        "max_faces": pa.int32(),
        "wall_time": _TIMESTAMP,
    },
    "tracks": {
        "video_id": pa.string(),
        "track_id": pa.int32(),
        "shot_id": pa.int32(),
        **_INTERVAL_COLUMNS,
        "duration": pa.float64(),
        "score": pa.float32(),
        "height": pa.float32(),
        "eye_distance": pa.float32(),
        "yaw": pa.float32(),
        "sharpness": pa.float32(),
        "interpolated_share": pa.float32(),
        "motion": pa.float32(),
        "speaking_time": pa.float32(),
        "av_offset": pa.float32(),
        "av_confidence": pa.float32(),
        "person_id": pa.int32(),
        "is_still": pa.bool_(),
        "wall_time": _TIMESTAMP,
    },
    "faces": {
        "video_id": pa.string(),
        "track_id": pa.int32(),
        "frame": pa.int32(),
        "time": pa.float64(),
        **dict.fromkeys(GEOMETRY_NAMES, pa.float32()),
        "score": pa.float32(),
        "is_best": pa.bool_(),
        "interpolated": pa.bool_(),
        "yaw": pa.float32(),
        "roll": pa.float32(),
        "sharpness": pa.float32(),
        "speaking": pa.float32(),
        "wall_time": _TIMESTAMP,
    },
    "thumbnails": {
        "video_id": pa.string(),
        "track_id": pa.int32(),
        "frame": pa.int32(),
        "jpeg": pa.binary(),
        "other_faces": pa.list_(pa.binary()),
    },
    "captions": {
        "video_id": pa.string(),
        "source": pa.string(),
        "language": pa.string(),
        **_TIMED_TEXT_COLUMNS,
        "words": pa.list_(pa.struct(_TIMED_TEXT_COLUMNS)),
        "wall_time": _TIMESTAMP,
        "speaker": pa.string(),
        "confidence": pa.float32(),
        "no_speech_probability": pa.float32(),
    },
}
SCHEMAS = {name: pa.schema(columns, {VERSION_KEY: str(FORMAT_VERSION)}) for name, columns in _COLUMNS.items()}
# The columns that files from release 0.4.0 lack. They read as null there.
OPTIONAL_COLUMNS = {
    "videos": ("sound_channels",),
    "thumbnails": ("other_faces",),
    "captions": ("speaker", "confidence", "no_speech_probability"),
}


def select_standard_columns(table_name: str, table: pa.Table) -> pa.Table:
    """Return `table` in the standard schema. Raise `KeyError` if it lacks a column that is not optional."""
    for name in OPTIONAL_COLUMNS.get(table_name, ()):
        if name not in table.column_names:
            table = table.append_column(name, pa.nulls(len(table)))
    schema = SCHEMAS[table_name]
    return table.select(schema.names).cast(schema)


def read_parquet(path: str) -> pa.Table:
    """Read a Parquet file of an index. Raise `InputError` if its format version is newer than this release's."""
    table = deserialize_parquet(storage.read_bytes(path))
    validate_format_version(table, path)
    return table


def validate_format_version(table: pa.Table, path: str) -> None:
    version = int((table.schema.metadata or {}).get(VERSION_KEY, 0))
    if version > FORMAT_VERSION:
        raise InputError(f"{storage.redact_path(path)} has format version {version}, which needs a newer facetracks")


def deserialize_parquet(data: bytes) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False)


def serialize_parquet(table: pa.Table, **options: Any) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd", **options)
    return bytes(sink.getvalue())


def deserialize_arrow(data: bytes) -> pa.Table:
    return pa.ipc.open_stream(data).read_all()


def serialize_arrow(table: pa.Table) -> bytes:
    """Return `table` as an Arrow IPC stream. Unlike Parquet, that preserves every type."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def serialize_table(table_name: str, table: pa.Table, metadata: dict[bytes, bytes] | None = None) -> bytes:
    """Return `table` as Parquet: the columns of its schema, and then any that a user's pipeline added."""
    schema = SCHEMAS[table_name]
    output_table = select_standard_columns(table_name, table)
    for name in table.column_names:
        if name not in schema.names:
            output_table = output_table.append_column(name, table[name])

    # Consecutive rows are similar, so these encodings compress far better than the defaults.
    encodings = {}
    for field in schema:
        if pa.types.is_floating(field.type):
            encodings[field.name] = "BYTE_STREAM_SPLIT"
        elif field.type in (pa.int32(), pa.int64(), _TIMESTAMP):
            encodings[field.name] = "DELTA_BINARY_PACKED"
    output_table = output_table.replace_schema_metadata(schema.metadata | (metadata or {}))
    return serialize_parquet(
        output_table, use_dictionary=["video_id"], column_encoding=encodings, row_group_size=_ROW_GROUP_SIZE
    )
