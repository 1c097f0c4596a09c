"""The `embeddings` table, which has one file per source, and the search index that is built from it.

Both are biometric data. A source's file is deleted by any commit that changes its tracks, so it is never out of date.
"""

import json
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facetracks.models.arrays import Array
from facetracks.transforms import storage
from facetracks.transforms.tables.commit_log import CommitLog, SourceFiles, get_embeddings_name, get_source_id
from facetracks.transforms.tables.identities import ANCHOR_TYPE, get_staging_directory
from facetracks.transforms.tables.schemas import FORMAT_VERSION, VERSION_KEY, deserialize_parquet, serialize_parquet

type FileStats = dict[str, list[float]]  # the size and modification time of each file of `embeddings`, by source id

EMBEDDINGS_SCHEMA = pa.schema(
    {
        "video_id": pa.string(),
        "track_id": pa.int32(),
        "frame": pa.int32(),
        "embedding": pa.list_(pa.float32()),
        "quality": pa.float32(),
        "person_id": pa.int32(),
        "anchor": ANCHOR_TYPE,
    }
)
CODE_SCALE = 127  # a code is a unit vector times this, in int8

_EMBEDDER_KEY = b"facetracks.embedder"
_SEARCH_KEY = b"facetracks.search"
_INPUT_TABLES = ("tracks/", "faces/", "thumbnails/")


class Calibration(NamedTuple):
    """The distribution of the cosine similarity between tracks of different people."""

    median: float
    deviation: float


@dataclass(frozen=True)
class SearchIndex:
    """All rows of `embeddings` in one file that can be memory-mapped, with a `code` in place of each `embedding`."""

    tracks: pa.Table  # sorted by `video_id` and `track_id`; one chunk
    embedder_id: str
    calibration: Calibration
    file_stats: FileStats  # of the files that it contains


def serialize_embeddings(rows: pa.Table, embedder_id: str) -> bytes:
    metadata = {VERSION_KEY: str(FORMAT_VERSION), _EMBEDDER_KEY: embedder_id}
    return serialize_parquet(
        rows.cast(EMBEDDINGS_SCHEMA).replace_schema_metadata(metadata), use_dictionary=["video_id"]
    )


def deserialize_embeddings(data: bytes | None, embedder_id: str) -> pa.Table | None:
    """Return the rows of a file, or None if it is missing, damaged or from another embedder."""
    try:
        rows = deserialize_parquet(data or b"")
    except pa.ArrowException, OSError:
        return None
    return rows if (rows.schema.metadata or {}).get(_EMBEDDER_KEY) == embedder_id.encode() else None


def read_embeddings(index_path: str, source_id: str, embedder_id: str) -> pa.Table | None:
    try:
        data = storage.read_bytes(storage.join_path(index_path, get_embeddings_name(source_id)))
    except FileNotFoundError:
        return None
    return deserialize_embeddings(data, embedder_id)


def stat_embeddings(index_path: str) -> FileStats:
    files = storage.stat_files(storage.join_path(index_path, "embeddings"))
    return {path.rpartition("/")[2].removesuffix(".parquet"): list(stat) for path, stat in files.items()}


def retain_embeddings(source_id: str, stored_files: SourceFiles, new_files: SourceFiles) -> SourceFiles:
    """Return the stored file of `embeddings` if it is valid for `new_files`, the source's next version."""
    name = get_embeddings_name(source_id)
    input_names = (name for name in stored_files | new_files if name.startswith(_INPUT_TABLES))
    is_valid = name in stored_files and all(stored_files.get(name) == new_files.get(name) for name in input_names)
    return {name: stored_files[name]} if is_valid else {}


def get_codes(tracks: pa.Table) -> Array:
    """Return the int8 (n, dimension) codes of a search index's `tracks`. A track without an embedding has zeros."""
    codes = tracks["code"].chunk(0) if tracks["code"].num_chunks == 1 else tracks["code"].combine_chunks()
    return np.asarray(codes.flatten()).reshape(len(tracks), codes.type.list_size)


def read_search_index(index_path: str) -> SearchIndex | None:
    """Return None if there is none, or if it is damaged. `identify` then builds it again."""
    path = _get_search_path(index_path)
    try:
        source = pa.BufferReader(storage.read_bytes(path)) if storage.is_url(path) else pa.memory_map(path)
        tracks = pa.ipc.open_file(source).read_all()
    except FileNotFoundError, pa.ArrowException:
        return None
    state = json.loads(tracks.schema.metadata[_SEARCH_KEY])
    calibration = Calibration(*state["calibration"])
    return SearchIndex(tracks.replace_schema_metadata(), state["embedder_id"], calibration, state["file_stats"])


def write_search_index(index_path: str, search_index: SearchIndex) -> None:
    """The caller must hold `lock_identities`."""
    state: dict[str, Any] = {name: value for name, value in vars(search_index).items() if name != "tracks"}
    tracks = search_index.tracks.combine_chunks().replace_schema_metadata({_SEARCH_KEY: json.dumps(state)})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, tracks.schema) as writer:
        writer.write_table(tracks)
    staging_directory = get_staging_directory(index_path)
    storage.delete_temporary_files(staging_directory)  # of a killed job
    storage.write_atomically(_get_search_path(index_path), bytes(sink.getvalue()), staging_directory)


def restrict_search_index(index_path: str, video_ids: Collection[str]) -> None:
    """Delete the vectors of all videos except `video_ids`. The caller must hold `lock_identities`."""
    storage.delete_temporary_files(get_staging_directory(index_path))  # of a killed job
    search_index = read_search_index(index_path)
    if search_index is None:
        storage.delete_file(_get_search_path(index_path))
        return
    is_kept = pc.is_in(search_index.tracks["video_id"], pa.array(list(video_ids), pa.string()))
    if not pc.all(is_kept, min_count=0).as_py():
        source_ids = set(map(get_source_id, video_ids))
        file_stats = {key: stat for key, stat in search_index.file_stats.items() if key in source_ids}
        tracks = search_index.tracks.filter(is_kept)
        write_search_index(index_path, replace(search_index, tracks=tracks, file_stats=file_stats))


def delete_all_embeddings(index_path: str) -> None:
    """Delete the table, the search index and all temporary copies. The caller must hold `lock_identities`."""
    commit_log = CommitLog(index_path)
    commit_log.finish_all_commits()  # the archive of an interrupted commit may contain a file of the table
    with commit_log.lock():
        for name in ("_search", "embeddings"):
            storage.erase_directory(storage.join_path(index_path, name))
    storage.delete_temporary_files(get_staging_directory(index_path))


def _get_search_path(index_path: str) -> str:
    return storage.join_path(index_path, "_search", "tracks.arrow")
