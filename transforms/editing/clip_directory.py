"""A directory of clips. Each clip has a status file, which lets an export resume and delete only its own files."""

import json
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from facetracks.transforms import storage

INCOMPLETE_ERROR = "the job ended before this clip was written"


class ClipStatus(NamedTuple):
    video_id: str
    key: str  # a hash of everything that determines the clip's content
    error: str | None


@dataclass(frozen=True)
class ClipDirectory:
    path: str

    @property
    def work_directory(self) -> str:
        return storage.join_path(self.path, "_work")

    def get_clip_path(self, file_name: str) -> str:
        return storage.join_path(self.path, file_name)

    def read_statuses(self) -> dict[str, ClipStatus]:
        """Return the status of each clip by its file name. A clip that the user has deleted is incomplete."""
        paths = [path for path in storage.list_files(self._status_directory) if path.endswith(".mp4.json")]
        existing_paths = set(storage.list_files(self.path))
        statuses = {}
        for path, data in storage.map_concurrently(storage.read_bytes, paths, storage.is_url(self.path)).items():
            file_name = path.rpartition("/")[2].removesuffix(".json")
            status = ClipStatus(*json.loads(data))
            is_missing = not status.error and self.get_clip_path(file_name) not in existing_paths
            statuses[file_name] = status._replace(error=INCOMPLETE_ERROR) if is_missing else status
        return statuses

    def write_status(self, file_name: str, status: ClipStatus) -> None:
        storage.write_atomically(self._get_status_path(file_name), json.dumps(status).encode(), self.work_directory)

    def delete_clips(self, file_names: Collection[str]) -> None:
        for file_name in file_names:
            storage.delete_file(self.get_clip_path(file_name))
            storage.delete_file(self._get_status_path(file_name))

    @contextmanager
    def open_staging_directory(self) -> Iterator[Path]:
        """Yield a temporary local directory, whose files `commit_clip` can take."""
        parent = None if storage.is_url(self.path) else self._staging_directory
        if parent:
            Path(parent).mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="facetracks-clips-", dir=parent) as directory:
            yield Path(directory)

    def commit_clip(self, staged_path: Path, file_name: str) -> None:
        if storage.is_url(self.path):
            storage.write_atomically(self.get_clip_path(file_name), staged_path.read_bytes(), self.work_directory)
            staged_path.unlink()
        else:
            with staged_path.open("rb") as file:
                os.fsync(file.fileno())  # its status file must not outlast it in a power failure
            staged_path.replace(self.get_clip_path(file_name))

    def delete_staged_files(self) -> None:
        """Delete the files of a job that was killed. The caller must exclude other jobs."""
        if not storage.is_url(self.path):
            shutil.rmtree(self._staging_directory, ignore_errors=True)
            storage.delete_temporary_files(self.work_directory)

    @property
    def _status_directory(self) -> str:
        return storage.join_path(self.work_directory, "status")

    @property
    def _staging_directory(self) -> str:
        return storage.join_path(self.work_directory, "staging")

    def _get_status_path(self, file_name: str) -> str:
        return storage.join_path(self._status_directory, f"{file_name}.json")
