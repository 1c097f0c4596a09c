"""All sources of an index, with lookups by path and by content."""

import contextlib
import json
import re
import threading
import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import astuple
from typing import Any

from facetracks.transforms import storage
from facetracks.transforms.core.content_digest import ContentDigest
from facetracks.transforms.core.source_file import stat_location
from facetracks.transforms.tables.index_directory import IndexDirectory
from facetracks.transforms.tables.indexed_source import IndexedSource

type _Entry = tuple[list[float], IndexedSource]  # the size and modification time of a `videos` file, and its summary

_MARKER_NAME = re.compile(r"/videos/([0-9a-f]{16})\.parquet$")
_MIN_READS_TO_CACHE = 100  # fewer files are read faster than the cache is written
_TIME_RESOLUTION_SECONDS = 2  # a file this new may change again without a change of its modification time
_MAX_RELOAD_TIME_FRACTION = 0.1


class Catalog:
    def __init__(self, sources: Iterable[IndexedSource]) -> None:
        self.sources = {source.id: source for source in sources}
        self._by_path = defaultdict(list)
        self._by_hash = {}
        self._by_header = defaultdict(list)
        self._unhashed_by_size = defaultdict(list)
        for source in filter(lambda source: not source.is_stream, self.sources.values()):
            for location in source.locations:
                self._by_path[location.path].append(source)
            if source.has_frames and source.content:
                self._by_hash[source.content.hash] = source
                self._by_header[source.content.header_hashes].append(source)
            elif source.has_frames:
                self._unhashed_by_size[source.location.size].append(source)

    def find_by_path(self, redacted_path: str) -> list[IndexedSource]:
        """Return the sources that were found at a path: first the one that is there now, then the newest."""
        sources = self._by_path.get(redacted_path, [])
        present = stat_location(redacted_path) if len(sources) > 1 else None

        def rank_source(source: IndexedSource) -> tuple[bool, float]:
            return bool(present and any(map(present.matches, source.locations))), source.location.modification_time

        return sorted(sources, key=rank_source, reverse=True)

    def find_by_content(self, content: ContentDigest) -> IndexedSource | None:
        return self._by_hash.get(content.hash)

    def find_by_header(self, header_hashes: tuple[str, ...]) -> list[IndexedSource]:
        return self._by_header.get(header_hashes, [])

    def find_unhashed(self, size: int) -> list[IndexedSource]:
        """Return the sources of `size` bytes that have no content hash, because release 0.4.0 indexed them."""
        return self._unhashed_by_size.get(size, [])


def load_catalog(index_directory: IndexDirectory, may_write_cache: bool = True) -> Catalog:
    """Read the current catalog. A cache file saves reading the `videos` files that have not changed."""
    commit_log = index_directory.commit_log
    pending_ids = commit_log.list_pending_ids()
    files = storage.stat_files(storage.join_path(index_directory.path, "videos"))
    stats = {match[1]: list(stat) for path, stat in files.items() if (match := _MARKER_NAME.search(path))}
    entries = {
        source_id: entry
        for source_id, entry in _read_cache(index_directory).items()
        if entry[0] == stats.get(source_id) and source_id not in pending_ids
    }
    unread_ids = sorted((stats.keys() | pending_ids) - entries.keys())
    sources = [source for _, source in entries.values()] + _read_sources(index_directory, unread_ids, pending_ids)

    if may_write_cache and len(unread_ids) >= _MIN_READS_TO_CACHE:
        settled_time = time.time() - _TIME_RESOLUTION_SECONDS
        cached_ids = {source_id for source_id, (_, modified) in stats.items() if modified < settled_time} - pending_ids
        # A stream is left out, because release 0.4.0 could store a password in its path.
        cached_sources = (source for source in sources if source.id in cached_ids and not source.is_stream)
        with contextlib.suppress(OSError):  # only speed depends on it
            _write_cache(index_directory, {source.id: (stats[source.id], source) for source in cached_sources})
    return Catalog(sources)


def delete_from_cache(index_directory: IndexDirectory, source_ids: Collection[str]) -> None:
    if entries := _read_cache(index_directory):
        _write_cache(index_directory, {key: entry for key, entry in entries.items() if key not in source_ids})


class ReloadingCatalog:
    """A catalog for a long-running step, which is reloaded as often as a tenth of the time allows."""

    def __init__(self, index_directory: IndexDirectory) -> None:
        self._index_directory = index_directory
        self._lock = threading.Lock()
        self._catalog = Catalog(())
        self._expiry_time = 0.0

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._index_directory,)

    def get_catalog(self) -> Catalog:
        with self._lock:
            start_time = time.monotonic()
            if start_time >= self._expiry_time:
                self._catalog = load_catalog(self._index_directory)
                self._expiry_time = start_time + (time.monotonic() - start_time) / _MAX_RELOAD_TIME_FRACTION
            return self._catalog


def _read_sources(index_directory: IndexDirectory, source_ids: list[str], pending_ids: set[str]) -> list[IndexedSource]:
    def read_source(source_id: str) -> IndexedSource | None:
        return index_directory.read_source(source_id, source_id in pending_ids)

    sources_by_id = storage.map_concurrently(read_source, source_ids, storage.is_url(index_directory.path))
    return list(filter(None, sources_by_id.values()))


def _write_cache(index_directory: IndexDirectory, entries: dict[str, _Entry]) -> None:
    cache = {source_id: (stat, astuple(source)) for source_id, (stat, source) in entries.items()}
    storage.write_atomically(
        index_directory.catalog_cache_path, json.dumps(cache).encode(), index_directory.work_directory
    )


def _read_cache(index_directory: IndexDirectory) -> dict[str, _Entry]:
    try:
        cache = json.loads(storage.read_bytes(index_directory.catalog_cache_path))
        return {source_id: (stat, IndexedSource.from_values(*values)) for source_id, (stat, values) in cache.items()}
    except OSError, ValueError, TypeError:  # it is missing, or from a release with other fields
        return {}
