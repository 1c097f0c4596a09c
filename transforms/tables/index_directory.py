"""The index directory: its paths, checkpoints and `videos` files."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from facetracks.transforms import storage
from facetracks.transforms.tables.commit_log import PARTITIONED_TABLES, CommitLog, get_marker_name, get_partition_name
from facetracks.transforms.tables.indexed_source import IndexedSource
from facetracks.transforms.tables.schemas import deserialize_parquet, validate_format_version


@dataclass(frozen=True)
class IndexDirectory:
    path: str

    @property
    def commit_log(self) -> CommitLog:
        return CommitLog(self.path)

    @property
    def work_directory(self) -> str:
        return storage.join_path(self.path, "_work")

    @property
    def model_directory(self) -> str:
        return storage.join_path(self.work_directory, "models")

    @property
    def catalog_cache_path(self) -> str:
        return storage.join_path(self.work_directory, "catalog.json")

    @property
    def settings_path(self) -> str:
        return storage.join_path(self.path, "_settings.json")

    def get_work_directory(self, source_id: str) -> str:
        return storage.join_path(self.work_directory, source_id)

    def get_table_path(self, table_name: str, file_stem: str) -> str:
        return storage.join_path(self.path, table_name, f"{file_stem}.parquet")

    def get_videos_path(self, source_id: str) -> str:
        return storage.join_path(self.path, get_marker_name(source_id))

    def write_checkpoint(self, source_id: str, name: str, data: bytes) -> None:
        storage.write_atomically(self._get_checkpoint_path(source_id, name), data, self.get_work_directory(source_id))

    def read_checkpoint(self, source_id: str, name: str) -> bytes | None:
        try:
            return storage.read_bytes(self._get_checkpoint_path(source_id, name))
        except FileNotFoundError:
            return None

    def delete_checkpoints(self, source_id: str) -> None:
        storage.delete_directory(self.get_work_directory(source_id))

    def read_source(self, source_id: str, may_be_pending: bool = True) -> IndexedSource | None:
        """Return the summary of a source's rows, or None if it has none."""
        videos = self._read_videos(source_id, may_be_pending)
        return IndexedSource.from_videos(videos) if videos else None

    def read_video_rows(self, source_id: str) -> list[dict[str, Any]]:
        videos = self._read_videos(source_id, may_be_pending=True)
        return list(videos.drop_columns("source_modified").to_pylist()) if videos else []

    def has_all_tables(self, source_id: str) -> bool:
        names = (get_partition_name(source_id, table_name, 0) for table_name in PARTITIONED_TABLES)
        return all(storage.exists(storage.join_path(self.path, name)) for name in names)

    def list_complete_sources(self, source_ids: Iterable[str]) -> set[str]:
        """Return those of `source_ids` for which `has_all_tables` is true, from one listing per table."""
        complete_ids = set(source_ids)
        for table_name in PARTITIONED_TABLES:
            paths = storage.list_files(storage.join_path(self.path, table_name))
            names = {f"{table_name}/{path.rpartition('/')[2]}" for path in paths}
            complete_ids = {key for key in complete_ids if get_partition_name(key, table_name, 0) in names}
        return complete_ids

    def _read_videos(self, source_id: str, may_be_pending: bool) -> pa.Table | None:
        path = self.get_videos_path(source_id)
        try:
            data = self.commit_log.read_marker(source_id) if may_be_pending else storage.read_bytes(path)
            videos = deserialize_parquet(data or b"")
        except FileNotFoundError, pa.ArrowException:
            return None  # a damaged file is written again
        validate_format_version(videos, path)
        return videos

    def _get_checkpoint_path(self, source_id: str, name: str) -> str:
        return storage.join_path(self.get_work_directory(source_id), f"{name}.npz")
