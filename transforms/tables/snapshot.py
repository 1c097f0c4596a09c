"""Private copies of sources, which no commit can change."""

import shutil
import tempfile
import weakref
from collections.abc import Collection
from pathlib import Path

from facetracks.transforms import storage
from facetracks.transforms.tables.commit_log import CommitLog


class Snapshot:
    """One whole version of each of `source_ids`, in a temporary directory that is deleted with this object."""

    def __init__(self, commit_log: CommitLog, source_ids: Collection[str]) -> None:
        self._commit_log = commit_log
        self.directory = tempfile.mkdtemp(prefix="facetracks-snapshot-")
        weakref.finalize(self, shutil.rmtree, self.directory, ignore_errors=True)
        # The names are relative to `directory`.
        self.names_by_source = storage.map_concurrently(
            self._copy_source, source_ids, storage.is_url(commit_log.index_path)
        )

    def _copy_source(self, source_id: str) -> list[str]:
        files = self._commit_log.read_files(source_id)
        for name, data in files.items():
            path = Path(self.directory, name)
            try:
                path.parent.mkdir(exist_ok=True)
                path.write_bytes(data)
            except OSError as error:  # a failed write does not name its file
                raise OSError(error.errno, error.strerror, storage.join_path(self.directory, name)) from error
        return sorted(files)
