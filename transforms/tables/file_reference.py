"""A reference to one version of a table file, for a worker that reads it later or on another machine."""

import contextlib
import hashlib
from dataclasses import dataclass

import pyarrow as pa

from facetracks.transforms import storage
from facetracks.transforms.core.errors import InputError
from facetracks.transforms.tables.commit_log import CommitLog, get_marker_name
from facetracks.transforms.tables.schemas import deserialize_parquet, read_parquet


class IndexChangedError(InputError):
    """Another job replaced or removed a source's rows while they were in use. Its argument is a file's path."""

    def __str__(self) -> str:
        return f"{storage.redact_path(self.args[0])} was replaced or removed by another job: run the command again"


@dataclass(frozen=True)
class FileReference:
    index_path: str
    source_id: str
    name: str  # relative to `index_path`
    marker_checksum: str | None  # identifies the version; None for a live source, whose rows are never renumbered

    @property
    def path(self) -> str:
        return storage.join_path(self.index_path, self.name)

    def read_parquet(self) -> pa.Table:
        """Return the file's rows. Raise `IndexChangedError` if the index no longer has this version."""
        if self.marker_checksum is None:
            return read_parquet(self.path)
        commit_log = CommitLog(self.index_path)
        with contextlib.suppress(FileNotFoundError):
            if self._is_applied(commit_log):
                table = read_parquet(self.path)
                if self._is_applied(commit_log):
                    return table
        files = commit_log.read_files(self.source_id)
        marker = files.get(get_marker_name(self.source_id), b"")
        if self.name not in files or compute_checksum(marker) != self.marker_checksum:
            raise IndexChangedError(self.path)
        return deserialize_parquet(files[self.name])

    def _is_applied(self, commit_log: CommitLog) -> bool:
        if self.source_id in commit_log.list_pending_ids():
            return False
        marker = storage.read_bytes(storage.join_path(self.index_path, get_marker_name(self.source_id)))
        return compute_checksum(marker) == self.marker_checksum


def compute_checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
