"""SQL that scans the Parquet files of a table: in place, downloaded, from the cache, or as a copy in memory."""

import glob
import itertools
import logging
import shutil
import tempfile
import uuid
import weakref
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from facetracks.transforms import storage
from facetracks.transforms.core.errors import InputError
from facetracks.transforms.query.sql_text import quote_string
from facetracks.transforms.tables.commit_log import get_source_id, get_tombstone_name
from facetracks.transforms.tables.reader import IndexReader, VideoIds
from facetracks.transforms.tables.schemas import OPTIONAL_COLUMNS, SCHEMAS, read_parquet
from facetracks.transforms.tables.table_cache import (
    CACHED_TABLES,
    MIN_CACHED_SOURCES,
    CachedRows,
    TableCache,
    delete_cached_tables,
)

type _ColumnTypes = tuple[tuple[str, pa.DataType], ...]

# A live video's tables are written in the opposite order.
_READ_ORDER = ("videos", "faces", "captions", "thumbnails", "tracks", "shots")
_COPIES_SCHEMA = pa.schema({"video_id": pa.string(), "path": pa.string()})
_FILES_PER_CACHE_READ = 500  # DuckDB needs gigabytes to return all columns of many thousand files at once
_MIN_ANNOUNCED_SOURCES = 2000
_INVALID_VERSION = "changed"

_logger = logging.getLogger(__name__)


class Scan(NamedTuple):
    sql: str
    custom_columns: list[str]  # the names of the columns found that the table's schema lacks


class TableScanner:
    """Scans the tables of `reader`, and of its successors. Live videos stay as they were when it was created."""

    def __init__(self, reader: IndexReader) -> None:
        self.custom_source_ids: set[str] = set()  # the sources whose files may have custom columns
        self._local_paths: dict[str, str] = {}  # by URL
        # DuckDB fails if a file is replaced during a query, as that of a live video may be.
        self._live_tables: dict[str, pa.Table] = {}  # by path
        for path in (path for table_name in _READ_ORDER for path in reader.get_live_files(table_name)):
            with translate_arrow_errors(path):
                self._live_tables[path] = read_parquet(path)

    def scan_table(
        self,
        connection: duckdb.DuckDBPyConnection,
        reader: IndexReader,
        table_name: str,
        video_ids: VideoIds,
        column_names: Sequence[str] = (),
    ) -> Scan:
        """Return a scan of the files that contain `video_ids`, or all videos. A column is null where a file lacks it.

        `column_names` are the standard columns that the caller reads, by default all. Fewer are cached faster.
        """
        schema = SCHEMAS.get(table_name, _COPIES_SCHEMA)
        source_ids = dict.fromkeys(map(get_source_id, video_ids) if video_ids else reader.list_source_ids())
        scans = []
        if table_name in CACHED_TABLES and len(source_ids) >= MIN_CACHED_SOURCES:
            cached_schema = pa.schema([schema.field(name) for name in column_names or schema.names])
            table_cache = TableCache(reader.path, table_name, cached_schema)
            cache = self._update_cache(connection, reader, table_cache, may_write=not video_ids)
            states = reader.get_marker_states()
            cached_ids = source_ids.keys() & _get_valid_ids(cache, states) - self.custom_source_ids
            if cache and cached_ids:
                scans.append(_get_cache_scan_sql(cache, cached_ids))
                source_ids = {source_id: None for source_id in source_ids if source_id not in cached_ids}

        files = [
            (source_id, path) for source_id in source_ids for path in reader.get_video_files(table_name, source_id)
        ]
        self._download_files([path for _, path in files if path not in self._live_tables])
        standard_paths = []
        paths_by_columns: dict[_ColumnTypes, list[str]] = defaultdict(list)
        live_tables_by_columns: dict[_ColumnTypes, list[pa.Table]] = defaultdict(list)
        for source_id, path in files:
            local_path = self._local_paths.get(path, path)
            if (live_table := self._live_tables.get(path)) is not None:
                live_tables_by_columns[_get_column_types(live_table.schema)].append(live_table)
            elif source_id in self.custom_source_ids:
                with translate_arrow_errors(path), open(local_path, "rb") as file:
                    paths_by_columns[_get_column_types(pq.read_schema(file))].append(local_path)
            else:
                standard_paths.append(local_path)
        if standard_paths:
            scans.append(_get_standard_scan_sql(connection, table_name, schema, standard_paths))
        elif not scans:  # it gives the standard columns, in their order
            scans.append(_register_table(connection, pa.Table.from_batches([], schema)))
        scans += [_get_scan_sql(paths) for paths in paths_by_columns.values()]
        scans += [_register_table(connection, pa.concat_tables(tables)) for tables in live_tables_by_columns.values()]

        names = (name for columns in (*paths_by_columns, *live_tables_by_columns) for name, _ in columns)
        return Scan(
            " UNION ALL BY NAME ".join(scans), [name for name in dict.fromkeys(names) if name not in schema.names]
        )

    def restore_urls(self, message: str) -> str:
        """Return `message` with the index's URLs in place of the paths of their downloads."""
        for url, path in self._local_paths.items():
            message = message.replace(path, storage.redact_path(url))
        return message

    @cached_property
    def _directory(self) -> Path:
        """A temporary directory, which is deleted with this object."""
        directory = tempfile.mkdtemp(prefix="facetracks-query-")
        weakref.finalize(self, shutil.rmtree, directory, ignore_errors=True)
        return Path(directory)

    def _create_private_path(self) -> Path:
        return self._directory / f"{uuid.uuid4().hex}.parquet"

    def _download_files(self, paths: Sequence[str]) -> None:
        """Download those of `paths` that are URLs, for which DuckDB would need its own extension and credentials."""
        new_paths = {
            path: self._create_private_path()
            for path in paths
            if path not in self._local_paths and storage.is_url(path)
        }
        storage.map_concurrently(
            lambda url: new_paths[url].write_bytes(storage.read_bytes(url)), new_paths, is_remote=True
        )
        self._local_paths |= {url: str(path) for url, path in new_paths.items()}

    def _update_cache(
        self, connection: duckdb.DuckDBPyConnection, reader: IndexReader, table_cache: TableCache, may_write: bool
    ) -> CachedRows | None:
        """Return the cached rows. If many sources are missing from them and `may_write`, first add those."""
        cache = table_cache.load_rows(self._create_private_path())
        states = reader.get_marker_states()
        valid_ids = _get_valid_ids(cache, states)
        missing_ids = sorted(states.keys() - valid_ids)
        if not may_write or len(missing_ids) < MIN_CACHED_SOURCES or not table_cache.is_writable():
            return cache
        table_name = table_cache.table_name
        if len(missing_ids) >= _MIN_ANNOUNCED_SOURCES:
            _logger.warning("Caching the %s table of %d files for later queries", table_name, len(missing_ids))
        versions = dict(states)
        columns = ", ".join(table_cache.schema.names)

        def read_tables() -> Iterator[pa.Table]:
            if cache and valid_ids:
                batches = connection.sql(_get_cache_scan_sql(cache, valid_ids)).to_arrow_reader()
                yield from (pa.Table.from_batches([batch]) for batch in batches)
            for paths in itertools.batched(reader.get_table_files(table_name, missing_ids), _FILES_PER_CACHE_READ):
                self._download_files(paths)
                local_paths = [self._local_paths.get(path, path) for path in paths]
                scan_sql = _get_standard_scan_sql(connection, table_name, table_cache.schema, local_paths)
                yield connection.sql(f"SELECT {columns} {scan_sql}").to_arrow_table()
            # The rows of these may mix two versions. The rest of the cache stays valid, for the query's next attempt.
            versions.update(dict.fromkeys(reader.find_changed_ids(missing_ids), _INVALID_VERSION))

        new_cache = table_cache.store_rows(read_tables(), versions, self._create_private_path())
        # A `remove` since this reader was opened has deleted the cache, and these rows would restore its videos.
        tombstone_paths = (storage.join_path(reader.path, get_tombstone_name(key)) for key in reader.find_changed_ids())
        if any(map(storage.exists, tombstone_paths)):
            delete_cached_tables(reader.path)
        return new_cache


@contextmanager
def translate_arrow_errors(path: str) -> Iterator[None]:
    try:
        yield
    except pa.ArrowException as error:
        raise InputError(f"{storage.redact_path(path)} is damaged: {error}") from error


def _get_valid_ids(cache: CachedRows | None, states: Mapping[str, str | None]) -> set[str]:
    """Return the sources whose rows in `cache` are those of the version in `states`."""
    return (
        {source_id for source_id, version in cache.versions.items() if states.get(source_id) == version}
        if cache
        else set()
    )


def _get_cache_scan_sql(cache: CachedRows, source_ids: set[str]) -> str:
    scan_sql = _get_scan_sql([cache.path])
    if excluded_ids := cache.versions.keys() - source_ids:
        id_list = quote_string(",".join(excluded_ids))
        return f"{scan_sql} WHERE split_part(video_id, '-', 1) NOT IN (SELECT unnest(string_split({id_list}, ',')))"
    return scan_sql


def _register_table(connection: duckdb.DuckDBPyConnection, table: pa.Table) -> str:
    name = f"_rows_{uuid.uuid4().hex}"
    connection.register(name, table)
    return f"FROM {name}"


def _get_standard_scan_sql(
    connection: duckdb.DuckDBPyConnection, table_name: str, schema: pa.Schema, paths: list[str]
) -> str:
    """Return a scan that has the columns of `schema`. It is slower if one of them is optional."""
    has_optional_columns = any(name in schema.names for name in OPTIONAL_COLUMNS.get(table_name, ()))
    return _get_scan_sql(paths, _get_schema_sql(connection, schema) if has_optional_columns else None)


def _get_schema_sql(connection: duckdb.DuckDBPyConnection, schema: pa.Schema) -> str:
    """Return the `schema` argument of `read_parquet`. Unlike `union_by_name`, it opens no file in advance."""
    relation = connection.from_arrow(pa.Table.from_batches([], schema))
    columns = (
        f"'{name}': {{name: '{name}', type: '{column_type}', default_value: NULL}}"
        for name, column_type in zip(relation.columns, relation.types)
    )
    return f"MAP {{{', '.join(columns)}}}"


def _get_scan_sql(paths: list[str], schema_sql: str | None = None) -> str:
    # DuckDB would expand glob characters, and would take a directory named "a=b" for a partition column.
    path_list = ", ".join(quote_string(glob.escape(path)) for path in paths)
    schema_option = f", schema = {schema_sql}" if schema_sql else ""
    return f"FROM read_parquet([{path_list}], hive_partitioning = false{schema_option})"


def _get_column_types(schema: pa.Schema) -> _ColumnTypes:
    return tuple(zip(schema.names, schema.types))
