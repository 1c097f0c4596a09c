"""Atomic replacement of all files of one source, through a write-ahead log.

A commit writes the source's new files as one archive in `_commits/`, copies them to their places, and deletes the
archive. A source's current version is its newest archive if it has one, and otherwise its files in place.
"""

import contextlib
import io
import itertools
import re
import time
import uuid
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass

import filelock

from facetracks.transforms import storage

type SourceFiles = dict[str, bytes]  # by path relative to the index, such as "faces/0123456789abcdef-0000.parquet"

PARTITIONED_TABLES = ("shots", "tracks", "faces", "thumbnails", "captions")

# An archive's name sorts by time. A repeated attempt at another job's commit appends to that commit's name.
_ARCHIVE_NAME = re.compile(r"/(?P<source_id>[0-9a-f]{16})-(?P<time_ns>\d{20})(-[0-9a-f]{8})+\.zip$")
_ABANDONED_AFTER_SECONDS = 600  # after which the job that wrote an archive to an object store is presumed dead


def get_source_id(video_id: str) -> str:
    """Return `video_id` without its program number."""
    return video_id.partition("-")[0]


def get_marker_name(source_id: str) -> str:
    return f"videos/{source_id}.parquet"


def get_partition_name(source_id: str, table_name: str, partition_index: int) -> str:
    return f"{table_name}/{source_id}-{partition_index:04}.parquet"


def get_sidecar_captions_name(source_id: str) -> str:
    return f"captions/{source_id}-files.parquet"


def get_transcripts_name(source_id: str) -> str:
    return f"captions/{source_id}-transcripts.parquet"


def get_embeddings_name(source_id: str) -> str:
    return f"embeddings/{source_id}.parquet"


def get_copies_name(source_id: str) -> str:
    return f"copies/{source_id}.parquet"


def get_tombstone_name(source_id: str) -> str:
    """Return the name of the file which records that videos of this source were deleted on purpose."""
    return f"_removed/{source_id}"


def create_tombstone(source_id: str) -> SourceFiles:
    return {get_tombstone_name(source_id): b"removed\n"}


@dataclass(frozen=True)
class CommitLog:
    index_path: str

    @property
    def directory(self) -> str:
        return storage.join_path(self.index_path, "_commits")

    def list_pending_ids(self) -> set[str]:
        """Return the sources whose files in place may be a mixture of two versions."""
        return {match["source_id"] for match in self._list_archives()}

    def read_files(self, source_id: str) -> SourceFiles:
        """Return one whole version of a file source, even during a commit. It is empty if there is none."""
        while True:
            with contextlib.suppress(FileNotFoundError):  # a commit has deleted the file since the listing
                # Every commit writes a marker with new bytes, and does so before it deletes its archive.
                marker = self._read_file(get_marker_name(source_id))
                if archives := self._list_archive_paths(source_id):
                    return self._read_archive(archives[-1])
                files = {name: self._read_existing_file(name) for name in self._list_names(source_id)}
                if not self._list_archive_paths(source_id) and self._read_file(get_marker_name(source_id)) == marker:
                    return files

    def read_marker(self, source_id: str) -> bytes | None:
        """Return the current `videos` file of a source, if it has one."""
        if self._list_archive_paths(source_id):
            return self.read_files(source_id).get(get_marker_name(source_id))
        return self._read_file(get_marker_name(source_id))

    @contextlib.contextmanager
    def lock(self) -> Iterator[None]:
        """Exclude other writers of a local index. `commit` and `finish_commit` must be called with this lock."""
        if storage.is_url(self.index_path):
            yield
            return
        with filelock.FileLock(storage.join_path(self.directory, "lock")):
            storage.delete_temporary_files(self.directory)
            yield

    def commit(self, source_id: str, files: SourceFiles) -> None:
        """Replace all files of a source. Readers see the new version from the first write on."""
        earlier_times = [int(match["time_ns"]) for match in self._list_archives() if match["source_id"] == source_id]
        time_ns = max(time.time_ns(), max(earlier_times, default=0) + 1)  # machines' clocks differ
        self._commit_as(source_id, storage.join_path(self.directory, f"{source_id}-{time_ns:020}"), files)

    def finish_commit(self, source_id: str) -> None:
        """Complete an interrupted commit, if there is one."""
        with contextlib.suppress(FileNotFoundError):  # its own job has just completed it
            if archives := self._list_archive_paths(source_id):
                files = self._read_archive(archives[-1])
                if storage.is_url(self.index_path):  # other jobs can see this attempt only if it has an archive
                    self._commit_as(source_id, archives[-1].removesuffix(".zip"), files)
                else:
                    self._apply_newest_archive(source_id, archives[-1], files)

    def finish_all_commits(self) -> None:
        for source_id in self.list_pending_ids():
            with self.lock():
                self.finish_commit(source_id)

    def _commit_as(self, source_id: str, path_stem: str, files: SourceFiles) -> None:
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, data in files.items():
                archive.writestr(name, data)
        archive_path = f"{path_stem}-{uuid.uuid4().hex[:8]}.zip"
        storage.write_atomically(archive_path, buffer.getvalue(), staging_directory=self.directory)
        self._apply_newest_archive(source_id, archive_path, files)

    def _apply_newest_archive(self, source_id: str, own_path: str, own_files: SourceFiles) -> None:
        """Put the newest version in place, and delete the archives that no other job still needs.

        An object store has no lock, so a job with an older version may still overwrite files. That job then finds the
        newer archive here, and applies it again. So the newest archive stays while another job's archive exists.
        """
        applied_path = None
        while (archives := self._list_archive_paths(source_id)) and archives[-1] != applied_path:
            with contextlib.suppress(FileNotFoundError):
                files = own_files if archives[-1] == own_path else self._read_archive(archives[-1])
                self._replace_files(source_id, files)
                applied_path = archives[-1]

        for path in archives[:-1]:
            if path == own_path or self._is_abandoned(path):
                storage.delete_file(path)
        if applied_path and self._list_archive_paths(source_id) == [applied_path]:
            storage.delete_file(applied_path)

    def _is_abandoned(self, archive_path: str) -> bool:
        if not storage.is_url(self.index_path):
            return True  # its writer would hold the lock
        try:
            _, modification_time = storage.stat_file(archive_path)
        except FileNotFoundError:
            return True
        return time.time() - modification_time > _ABANDONED_AFTER_SECONDS

    def _replace_files(self, source_id: str, files: SourceFiles) -> None:
        """Write `files` with the marker last, and delete the source's other files."""
        marker_name = get_marker_name(source_id)
        for name, data in files.items():
            if name != marker_name and self._read_file(name) != data:
                storage.write_atomically(self._get_path(name), data, staging_directory=self.directory)
        # In reverse, so that an interruption leaves no partition after a gap, where `_list_names` would miss it.
        for name in reversed(list(self._list_names(source_id))):
            if name not in files:
                storage.delete_file(self._get_path(name))
        if marker_name in files:
            storage.write_atomically(self._get_path(marker_name), files[marker_name], staging_directory=self.directory)

    def _list_names(self, source_id: str) -> Iterator[str]:
        """Yield the source's files in place. Probing for them is much faster than listing a large index."""

        def exists(name: str) -> bool:
            return storage.exists(self._get_path(name))

        for table_name in PARTITIONED_TABLES:
            names = (get_partition_name(source_id, table_name, index) for index in itertools.count())
            yield from itertools.takewhile(exists, names)
        caption_name_functions = get_sidecar_captions_name, get_transcripts_name
        name_functions = (
            *caption_name_functions,
            get_embeddings_name,
            get_copies_name,
            get_tombstone_name,
            get_marker_name,
        )
        yield from filter(exists, (get_name(source_id) for get_name in name_functions))

    def _list_archives(self) -> list[re.Match[str]]:
        return [match for path in storage.list_files(self.directory) if (match := _ARCHIVE_NAME.search(path))]

    def _list_archive_paths(self, source_id: str) -> list[str]:
        """Return the source's archives, oldest first."""
        paths = (match.string for match in self._list_archives() if match["source_id"] == source_id)
        return sorted(paths, key=lambda path: path.removesuffix(".zip"))

    def _read_archive(self, path: str) -> SourceFiles:
        with zipfile.ZipFile(io.BytesIO(storage.read_bytes(path))) as archive:
            files = {name: archive.read(name) for name in archive.namelist()}
        return {name: data for name, data in files.items() if re.fullmatch(r"\w+/\w[\w.-]*", name)}

    def _read_file(self, name: str) -> bytes | None:
        try:
            return self._read_existing_file(name)
        except FileNotFoundError:
            return None

    def _read_existing_file(self, name: str) -> bytes:
        return storage.read_bytes(self._get_path(name))

    def _get_path(self, name: str) -> str:
        return storage.join_path(self.index_path, name)
