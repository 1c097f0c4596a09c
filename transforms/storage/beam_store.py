"""Google Cloud Storage, Azure Blob Storage and any other store, through its Beam file system."""

import errno
import io
import os
from collections.abc import Iterator
from datetime import datetime
from typing import Any, BinaryIO, cast

from facetracks.transforms.storage.object_store import FileStat

_CLIENT_FACTORY_NAMES = {"gs": "_gcsIO", "azfs": "_blobstorageIO"}
_MAX_READ_ATTEMPTS = 10


class BeamStore:
    def __init__(self, file_system: Any) -> None:
        """Take ownership of `file_system`. Only this instance of it is modified."""
        self._file_system = file_system
        self._client = None
        if factory_name := _CLIENT_FACTORY_NAMES.get(file_system.scheme()):
            self._client = getattr(file_system, factory_name)()
            # Beam converts through `time.mktime`, which is an hour off under daylight saving time.
            self._client._updated_to_seconds = datetime.timestamp
            setattr(file_system, factory_name, lambda: self._client)

    def stat(self, url: str) -> FileStat:
        try:
            return _to_stat(self._file_system.metadata(url))
        except OSError:
            # HDFS reports a missing file only in the text of its error.
            if self._client is None and not self._file_system.exists(url):
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT)) from None
            raise

    def list(self, prefix: str, recursive: bool) -> Iterator[tuple[str, FileStat]]:
        # The public `match` takes patterns, in a syntax that differs from that of local ones.
        if not self._file_system.has_dirs():
            yield from ((entry.path, _to_stat(entry)) for entry in self._file_system._list(prefix))
            return
        directory = prefix[: prefix.rindex("/") + 1]
        if not self._file_system.exists(directory):
            return
        for entry in self._file_system._list(directory):
            if not entry.path.startswith(prefix):
                continue
            if entry.size_in_bytes or not self._is_directory(entry.path):
                yield entry.path, _to_stat(entry)
                continue
            yield f"{entry.path}/", _to_stat(entry)
            if recursive:
                yield from self.list(f"{entry.path}/", recursive)

    def open(self, url: str) -> BinaryIO:
        self.stat(url)  # Google's reader would report a missing object only on the first read
        file = self._file_system.open(url, compression_type="uncompressed")
        # Beam's buffer fetches 16 MB after every seek, which is more than most chunks contain.
        return cast(BinaryIO, file.detach() if type(file) is io.BufferedReader else file)

    def read(self, url: str) -> bytes:
        # Beam reads by ranges up to the size that it saw first, so a concurrent write can truncate or mix the data.
        for _ in range(_MAX_READ_ATTEMPTS):
            initial_stat = self.stat(url)
            try:
                with self._file_system.open(url, compression_type="uncompressed") as file:
                    data = file.read()
            except Exception:
                if self.stat(url) == initial_stat:
                    raise
                continue
            if self.stat(url) == initial_stat:
                return cast(bytes, data)
        raise OSError(f"the object was replaced during each of {_MAX_READ_ATTEMPTS} attempts to read it")

    def write(self, url: str, data: bytes) -> None:
        if self._file_system.has_dirs():  # HDFS does not overwrite
            self.delete(url)
        with self._file_system.create(url, compression_type="uncompressed") as file:
            file.write(data)

    def delete(self, url: str) -> None:
        if self._client is not None:  # the file system would take `url` as a pattern
            self._client.delete(url)
        elif self._file_system.exists(url):
            self._file_system.delete([url])

    def _is_directory(self, url: str) -> bool:
        """Tell a directory from an empty file, which Beam's metadata does not: only the former can be listed."""
        try:
            next(iter(self._file_system._list(url)), None)
        except OSError:
            return False
        return True


def _to_stat(metadata: Any) -> FileStat:
    return metadata.size_in_bytes, metadata.last_updated_in_seconds
