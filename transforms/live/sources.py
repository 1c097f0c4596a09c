"""Parses and validates the sources of a watch: `DIRECTORY`, `URL` or `NAME=URL`."""

import ipaddress
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from facetracks.transforms import storage
from facetracks.transforms.core.errors import UsageError
from facetracks.transforms.core.settings import RequestedSettings, Settings, apply_overrides
from facetracks.transforms.live.stream_source import StreamSource
from facetracks.transforms.storage.paths import is_stream_url
from facetracks.transforms.tables.index_directory import IndexDirectory
from facetracks.transforms.tables.schemas import read_parquet
from facetracks.transforms.tables.stored_settings import resolve_settings

# Any text with a URL in it matches, so that a mistyped source is never printed as the name of a directory.
_URL_SOURCE_PATTERN = re.compile(r"(?P<prefix>.*?)(?P<url>[A-Za-z][A-Za-z0-9+.-]*://.*)", re.DOTALL)


class Sources(NamedTuple):
    directories: list[str]  # resolved
    streams: list[StreamSource]  # with default settings


def parse_sources(sources: Iterable[storage.PathLike]) -> Sources:
    """Return `sources` without duplicates. Raise `UsageError` for an invalid URL, or for two streams that conflict."""
    parsed_sources = dict.fromkeys(_parse_source(os.fsdecode(source)) for source in sources)
    streams = [source for source in parsed_sources if isinstance(source, StreamSource)]
    _validate_no_conflicts(streams)
    return Sources([source for source in parsed_sources if isinstance(source, str)], streams)


def configure_stream(
    stream: StreamSource, index_directory: IndexDirectory, requested: RequestedSettings
) -> StreamSource:
    """Return `stream` with its settings. Omitted ones are its own if it has frames, and otherwise the index's."""
    row = _read_stream_row(stream, index_directory)
    if row and row["frames"]:
        return replace(stream, settings=apply_overrides(Settings.from_json(row["settings"]), requested))
    return replace(stream, settings=resolve_settings(index_directory, requested))


def _read_stream_row(stream: StreamSource, index_directory: IndexDirectory) -> dict[str, Any] | None:
    """Return the stream's stored row of `videos`, if any. Raise `UsageError` if its name is not a stream's id."""
    path = index_directory.get_videos_path(stream.id)
    rows: list[dict[str, Any]] = read_parquet(path).to_pylist() if storage.exists(path) else []
    if rows and is_stream_url(rows[0]["path"]):
        return rows[0]
    if stream.is_named_by_id:
        raise UsageError(f"{storage.redact_path(index_directory.path)} has no stream with the video_id {stream.id}")
    return None


def _parse_source(text: str) -> StreamSource | str:
    match = _URL_SOURCE_PATTERN.fullmatch(text)
    if not match:
        return storage.resolve_path(text)
    prefix, url = match.groups()
    if not prefix:
        is_bucket = not is_stream_url(url) and storage.has_file_system(url)
        return url if is_bucket else StreamSource(url)
    # A prefix without the equals sign is reported as an invalid name.
    return StreamSource(url, name=prefix.removesuffix("=") if prefix.endswith("=") else "")


def _validate_no_conflicts(streams: list[StreamSource]) -> None:
    ids: set[str] = set()
    addresses: set[tuple[str | None, int | None]] = set()
    for stream in streams:
        if stream.id in ids:
            raise UsageError(f"{stream.path} is the same stream as another source: give each URL its own name")
        ids.add(stream.id)
        parts = urlsplit(stream.url)
        if stream.is_udp and not _is_multicast(parts.hostname or ""):  # only one socket can read a unicast port
            if (parts.hostname, parts.port) in addresses:
                raise UsageError(f"{stream.path} uses the same port as another source")
            addresses.add((parts.hostname, parts.port))


def _is_multicast(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_multicast
    except ValueError:
        return False
