"""Deletes videos from every table of an index."""

from collections.abc import Collection
from contextlib import ExitStack

import pyarrow as pa
import pyarrow.compute as pc

from facetracks.transforms import storage
from facetracks.transforms.storage.locks import lock_directory
from facetracks.transforms.tables.catalog import delete_from_cache, load_catalog
from facetracks.transforms.tables.commit_log import PARTITIONED_TABLES, SourceFiles, create_tombstone, get_marker_name
from facetracks.transforms.tables.embeddings import restrict_search_index
from facetracks.transforms.tables.identities import lock_identities, restrict_identities
from facetracks.transforms.tables.index_directory import IndexDirectory
from facetracks.transforms.tables.indexed_source import IndexedSource, create_commit_metadata
from facetracks.transforms.tables.metadata_table import delete_metadata
from facetracks.transforms.tables.schedule_table import delete_schedule
from facetracks.transforms.tables.schemas import SCHEMAS, deserialize_parquet, serialize_parquet, serialize_table
from facetracks.transforms.tables.table_cache import delete_cached_tables
from facetracks.transforms.tables.transcripts import retain_transcripts


def remove_videos(index_directory: IndexDirectory, sources: list[IndexedSource], video_ids: Collection[str]) -> None:
    """Delete `video_ids`, which belong to `sources`. Raise `OSError`, and delete nothing, if one is being watched."""
    commit_log = index_directory.commit_log
    with ExitStack() as stack:
        for source in filter(lambda source: source.is_stream, sources):
            work_directory = index_directory.get_work_directory(source.id)
            stack.enter_context(lock_directory(work_directory, f"watching {source.location.path}", lambda: True))
        # First, so that an interrupted removal leaves no vectors of a video that can no longer be named.
        stack.enter_context(lock_identities(index_directory.path))
        remaining_ids = {
            key for source in load_catalog(index_directory, False).sources.values() for key in source.video_ids
        }
        remaining_ids.difference_update(video_ids)
        restrict_search_index(index_directory.path, remaining_ids)
        restrict_identities(index_directory.path, remaining_ids)
        for source in sources:
            with commit_log.lock():
                commit_log.finish_commit(source.id)
                has_other_programs = not set(source.video_ids).issubset(video_ids)
                files = (
                    _delete_rows(source.id, commit_log.read_files(source.id), video_ids) if has_other_programs else {}
                )
                commit_log.commit(source.id, files | create_tombstone(source.id))
            index_directory.delete_checkpoints(source.id)
            if source.is_stream:
                _delete_live_files(index_directory, source.id)
    with commit_log.lock():
        delete_metadata(index_directory.path, video_ids)
        delete_schedule(index_directory.path, video_ids)
    delete_from_cache(index_directory, {source.id for source in sources})  # it has their paths
    delete_cached_tables(index_directory.path)


def _delete_rows(source_id: str, files: SourceFiles, video_ids: Collection[str]) -> SourceFiles:
    remaining_files = {}
    for name in filter(lambda name: name.endswith(".parquet"), files):
        table = deserialize_parquet(files[name])
        table = table.filter(pc.invert(pc.is_in(table["video_id"], pa.array(list(video_ids)))))
        table_name = name.partition("/")[0]
        metadata = table.schema.metadata | create_commit_metadata() if name == get_marker_name(source_id) else None
        is_standard_table = table_name in SCHEMAS
        remaining_files[name] = (
            serialize_table(table_name, table, metadata) if is_standard_table else serialize_parquet(table)
        )
    remaining_videos = deserialize_parquet(remaining_files[get_marker_name(source_id)])
    return remaining_files | retain_transcripts(source_id, files, remaining_videos)


def _delete_live_files(index_directory: IndexDirectory, source_id: str) -> None:
    """Delete the files that a watch wrote. Readers have ignored them since the row of `videos` was deleted."""
    for table_name in PARTITIONED_TABLES:
        for path in storage.list_by_prefix(storage.join_path(index_directory.path, table_name, f"{source_id}-")):
            storage.delete_file(path)
