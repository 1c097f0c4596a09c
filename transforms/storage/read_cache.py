"""Lets several passes over one part of a remote file share a download. The page cache does that for a local file."""

import io
from collections.abc import Buffer, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import BinaryIO

from facetracks.transforms.storage import remote

_BLOCK_BYTES = 1 << 18
_MAX_CACHED_BYTES = 160_000_000  # enough for a chunk of 20 s at 50 Mb/s


class _BlockCache:
    """The first blocks that are read from one version of a file.

    None is evicted, because LRU would evict each block before a second sequential pass reaches it.
    """

    def __init__(self, file: BinaryIO) -> None:
        self.size = file.seek(0, io.SEEK_END)
        self._file = file
        self._blocks: dict[int, bytes] = {}

    def read(self, position: int, size: int) -> bytes:
        """Return up to `size` bytes from `position`. The result is empty only at the end of the file."""
        index, offset = divmod(position, _BLOCK_BYTES)
        if index not in self._blocks:
            if len(self._blocks) >= _MAX_CACHED_BYTES // _BLOCK_BYTES:
                self._file.seek(position)
                return self._file.read(size)
            self._file.seek(position - offset)
            self._blocks[index] = self._file.read(_BLOCK_BYTES)
        return self._blocks[index][offset : offset + size]


class _CachedReader(io.RawIOBase):
    """An independent position in a `_BlockCache`."""

    def __init__(self, cache: _BlockCache) -> None:
        self._cache = cache
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._cache.size)[whence])
        return self._position

    def readinto(self, buffer: Buffer) -> int:
        view = memoryview(buffer)
        data = self._cache.read(self._position, len(view))
        view[: len(data)] = data
        self._position += len(data)
        return len(data)


_scope: ContextVar[tuple[dict[str, _BlockCache], ExitStack] | None] = ContextVar("read_cache", default=None)


@contextmanager
def cache_reads() -> Iterator[None]:
    """Within the `with` block, the calling thread opens each remote file once, and keeps what it reads in memory."""
    with ExitStack() as open_files, _scope.set(({}, open_files)):
        yield


def open_remote_file(url: str) -> BinaryIO:
    """Open `url`, through its cache if this is within `cache_reads`."""
    scope = _scope.get()
    if scope is None:
        return remote.open_file(url)
    caches_by_url, open_files = scope
    if url not in caches_by_url:
        caches_by_url[url] = _BlockCache(open_files.enter_context(remote.open_file(url)))
    return io.BufferedReader(_CachedReader(caches_by_url[url]))
