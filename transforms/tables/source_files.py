"""The Parquet files of one source, as the commit log takes them."""

from collections.abc import Iterable
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from facetracks.transforms import storage
from facetracks.transforms.captions.sidecar import can_list_sidecar_files
from facetracks.transforms.core.source_file import ALGORITHM_VERSION, SourceFile
from facetracks.transforms.tables.captions import read_sidecar_rows
from facetracks.transforms.tables.commit_log import (
    PARTITIONED_TABLES,
    SourceFiles,
    get_copies_name,
    get_marker_name,
    get_partition_name,
    get_sidecar_captions_name,
)
from facetracks.transforms.tables.indexed_source import IndexedSource, serialize_marker
from facetracks.transforms.tables.schemas import (
    SCHEMAS,
    TablePartition,
    deserialize_parquet,
    select_standard_columns,
    serialize_parquet,
    serialize_table,
)

_RETRY_FINGERPRINT = "unreadable"  # equals no real captions fingerprint, so the next job reads the files again


def serialize_partitions(source_id: str, partitions: Iterable[TablePartition]) -> tuple[SourceFiles, pa.Table, int]:
    """Return the files of the partitioned tables, the rows of `videos`, and the number of faces."""
    files = {}
    video_tables = []
    face_count = 0
    for index, partition in enumerate(partitions):
        video_tables.append(partition["videos"])
        face_count += len(partition["faces"])
        for name in PARTITIONED_TABLES:
            files[get_partition_name(source_id, name, index)] = serialize_table(name, partition[name])
        del partition  # frees it before the next one is built
    return files, pa.concat_tables(video_tables, promote_options="default"), face_count


def has_added_columns(files: SourceFiles, videos: pa.Table) -> bool:
    """Return whether a user's pipeline has added a column to a result of `serialize_partitions`."""
    schemas = [(name.partition("/")[0], pq.read_schema(pa.BufferReader(data))) for name, data in files.items()]
    return any(set(schema.names) - set(SCHEMAS[name].names) for name, schema in [*schemas, ("videos", videos.schema)])


def add_location_files(
    files: SourceFiles,
    videos: pa.Table,
    source: SourceFile,
    stored_files: SourceFiles,
    algorithm_version: str = ALGORITHM_VERSION,
) -> SourceFiles:
    """Return `files` with everything that depends on where `source` is: `videos`, its copies, and its caption files."""
    captions_name = get_sidecar_captions_name(source.id)
    copies_name = get_copies_name(source.id)
    files = {name: data for name, data in files.items() if name not in (captions_name, copies_name)}

    captions, caption_columns = _build_sidecar_captions(videos, source, stored_files)
    if len(captions):
        files[captions_name] = serialize_table("captions", captions)
    if source.copies:
        video_ids = videos["video_id"].to_pylist()
        copies = [{"video_id": video_id, "path": copy.path} for video_id in video_ids for copy in source.copies]
        files[copies_name] = serialize_parquet(pa.Table.from_pylist(copies))

    modification_time = source.modification_time
    location_columns = {
        "path": storage.redact_path(source.path),
        "settings": source.settings.to_json(),  # the caption encoding and the models' paths can change without decoding
        "source_modified": None if modification_time is None else datetime.fromtimestamp(modification_time, UTC),
    }
    for name, value in (location_columns | caption_columns).items():
        videos = set_constant_column(videos, name, value)
    return files | {get_marker_name(source.id): serialize_marker(videos, source, algorithm_version)}


def set_constant_column(videos: pa.Table, name: str, value: object) -> pa.Table:
    field = SCHEMAS["videos"].field(name)
    return videos.set_column(videos.column_names.index(name), field, pa.array([value] * len(videos), field.type))


def _build_sidecar_captions(
    videos: pa.Table, source: SourceFile, stored_files: SourceFiles
) -> tuple[pa.Table, dict[str, str | None]]:
    """Return the rows from the caption files, and the caption columns of `videos`.

    Stored rows are kept for a file that is unreadable or cannot be listed, and for a video that moved without them.
    """
    captions, errors = read_sidecar_rows(source, videos)
    is_transient = any(isinstance(error, OSError) for error in errors.values())
    messages = [f"{file.name}: {storage.format_error(error, file.path)}" for file, error in errors.items()]
    columns = {
        "captions_error": "; ".join(messages) or None,
        "captions_fingerprint": _RETRY_FINGERPRINT if is_transient else source.captions_fingerprint,
    }
    if not (stored_data := stored_files.get(get_sidecar_captions_name(source.id))):
        return captions, columns

    stored_captions = select_standard_columns("captions", deserialize_parquet(stored_data))
    stored = IndexedSource.from_videos(deserialize_parquet(stored_files[get_marker_name(source.id)]))
    was_moved = stored.location.path != source.location.path or stored.captions_fingerprint is None
    if was_moved and not source.sidecar_files:
        return stored_captions, columns
    kept_names = {file.name for file in errors}
    if not can_list_sidecar_files(source.path):
        kept_names |= set(stored_captions["source"].to_pylist()) - {file.name for file in source.sidecar_files}
    is_kept = pc.is_in(stored_captions["source"], pa.array(kept_names, pa.string()))
    return pa.concat_tables([captions, stored_captions.filter(is_kept)]), columns
