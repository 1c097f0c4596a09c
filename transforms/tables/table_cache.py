"""Copies of whole tables in one file each, so that a query need not open a file per video. They can be deleted."""

import contextlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from facetracks.transforms import storage

CACHED_TABLES = ("videos", "tracks", "shots")  # the files of the others are large enough to be worth opening
MIN_CACHED_SOURCES = 100  # fewer files are read faster than a cache

_VERSIONS_KEY = b"facetracks.source_versions"  # in the Parquet metadata: JSON of each source's version, by its ID


class CachedRows(NamedTuple):
    path: str  # of a private local copy, since another query may replace the cache
    versions: Mapping[str, str | None]


@dataclass(frozen=True)
class TableCache:
    index_path: str
    table_name: str
    schema: pa.Schema  # all standard columns of the table, or some of them

    def load_rows(self, private_path: Path) -> CachedRows | None:
        """Copy the cache to `private_path`. Return None if it is missing or unusable."""
        try:
            private_path.write_bytes(storage.read_bytes(self._path))
            with pq.ParquetFile(private_path) as file:
                if file.schema_arrow.names != self.schema.names:  # another release wrote it
                    return None
                return CachedRows(str(private_path), json.loads(file.metadata.metadata[_VERSIONS_KEY]))
        except OSError, ValueError, KeyError, TypeError, pa.ArrowException:
            return None

    def is_writable(self) -> bool:
        try:
            self._write_file(f"{self._path}.probe", b"probe")
            storage.delete_file(f"{self._path}.probe")
        except OSError:
            return False
        return True

    def store_rows(
        self, tables: Iterable[pa.Table], versions: Mapping[str, str | None], private_path: Path
    ) -> CachedRows:
        """Write `tables`, the rows of the sources in `versions`, to `private_path`, and then replace the cache.

        `versions` is read only after `tables` is exhausted.
        """
        with pq.ParquetWriter(private_path, self.schema, compression="zstd") as writer:
            for table in tables:
                writer.write_table(table.cast(self.schema))
            writer.add_key_value_metadata({_VERSIONS_KEY: json.dumps(versions)})
        with contextlib.suppress(OSError):  # only speed depends on it
            self._write_file(self._path, private_path.read_bytes())
        return CachedRows(str(private_path), versions)

    @property
    def _path(self) -> str:
        return storage.join_path(_get_directory(self.index_path), f"{self.table_name}-{len(self.schema)}.parquet")

    def _write_file(self, path: str, data: bytes) -> None:
        storage.write_atomically(path, data, staging_directory=_get_directory(self.index_path))


def delete_cached_tables(index_path: str) -> None:
    storage.delete_directory(_get_directory(index_path))


def _get_directory(index_path: str) -> str:
    return storage.join_path(index_path, "_work", "tables")
