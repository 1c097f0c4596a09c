"""File operations that take a local path or a URL. Both raise `OSError` and its subclasses."""

import os
from collections.abc import Collection
from typing import BinaryIO, Protocol

from facetracks.transforms.storage import local, remote
from facetracks.transforms.storage.paths import is_url
from facetracks.transforms.storage.read_cache import open_remote_file

# They are mistaken for Windows code pages in short files.
_RARE_ENCODINGS = ("iso8859-3", "iso8859-4", "iso8859-10", "iso8859-13", "iso8859-14", "iso8859-16")


class _FileSystem(Protocol):
    def exists(self, path: str) -> bool: ...
    def stat_file(self, path: str) -> tuple[int, float]: ...
    def stat_files(self, directory: str) -> dict[str, tuple[int, float]]: ...
    def list_files(self, directory: str) -> list[str]: ...
    def read_versions(self, directory: str, names: Collection[str] | None) -> dict[str, str | None]: ...
    def glob_files(self, pattern: str) -> list[str]: ...
    def list_by_prefix(self, prefix: str) -> list[str]: ...
    def write_atomically(self, path: str, data: bytes, staging_directory: str) -> None: ...
    def delete_file(self, path: str, prune_up_to: str | None) -> None: ...
    def delete_directory(self, directory: str) -> None: ...


def _get_file_system(path: str) -> _FileSystem:
    return remote if is_url(path) else local


def exists(path: str) -> bool:
    """Return whether `path` exists. The URL of a directory needs a trailing slash, which saves files a listing."""
    return _get_file_system(path).exists(path)


def is_directory(path: str) -> bool:
    return remote.is_directory(path) if is_url(path) else os.path.isdir(path)


def stat_file(path: str) -> tuple[int, float]:
    """Return the size in bytes, and the modification time in seconds since 1970."""
    return _get_file_system(path).stat_file(path)


def stat_files(directory: str) -> dict[str, tuple[int, float]]:
    """Return `stat_file` for every file under `directory`, by path."""
    return _get_file_system(directory).stat_files(directory)


def list_files(directory: str) -> list[str]:
    """Return the sorted paths of all files under `directory`. An unreadable subdirectory is listed as a file."""
    return _get_file_system(directory).list_files(directory)


def read_versions(directory: str, names: Collection[str] | None = None) -> dict[str, str | None]:
    """Return a text for each of `names` in `directory`, or for all its files, that changes with the file's content.

    It is None for a file that does not exist.
    """
    return _get_file_system(directory).read_versions(directory, names)


def glob_files(pattern: str) -> list[str]:
    return _get_file_system(pattern).glob_files(pattern)


def list_by_prefix(prefix: str) -> list[str]:
    """Return the sorted paths that start with `prefix`, in one directory."""
    return _get_file_system(prefix).list_by_prefix(prefix)


def open_file(path: str) -> BinaryIO:
    """Open `path` for reading and seeking."""
    return open_remote_file(path) if is_url(path) else local.open_file(path)


def read_bytes(path: str) -> bytes:
    """Return one whole version of `path`, even while `write_atomically` replaces it."""
    if is_url(path):
        return remote.read_bytes(path)
    with open_file(path) as file:
        return file.read()


def read_limited_bytes(path: str, max_bytes: int) -> bytes:
    """Read a user's file. Raise `ValueError` if it is larger than `max_bytes`."""
    size, _ = stat_file(path)
    if size > max_bytes:
        raise ValueError(f"the file is over the limit of {max_bytes // 1_000_000} MB")
    return read_bytes(path)


def read_text(path: str, max_bytes: int, encoding: str | None = None, language: str | None = None) -> str:
    """Read a user's text file, in any encoding. `encoding` overrides the detected one, unless that is Unicode.

    `language`, an ISO 639-1 code, excludes the code pages of other languages from the detection.
    Raise `ValueError` if it is binary, not in `encoding`, or larger than `max_bytes`.
    """
    import chardet

    data = read_limited_bytes(path, max_bytes)
    detected_encoding = chardet.detect(
        data,
        encoding_era=chardet.EncodingEra.MODERN_WEB | chardet.EncodingEra.LEGACY_ISO,  # such as ISO 8859-2
        exclude_encodings=[*_RARE_ENCODINGS, *_list_foreign_encodings(language)],
        max_bytes=max_bytes,
        prefer_superset=True,
    )["encoding"]
    if encoding is None or (detected_encoding or "").lower().startswith("utf"):
        encoding = detected_encoding
    if encoding is None:
        raise ValueError("the file is not text")
    try:
        return data.decode(encoding).lstrip("\ufeff")
    except UnicodeDecodeError as error:
        raise ValueError(f"the file is not in {encoding}: the byte at offset {error.start} is invalid") from error


def _list_foreign_encodings(language: str | None) -> list[str]:
    """Return the single-byte encodings of other languages, or none if chardet does not know `language`."""
    from chardet.registry import REGISTRY

    if not any(language in info.languages for info in REGISTRY.values()):
        return []
    return [
        name
        for name, info in REGISTRY.items()
        if info.languages and language not in info.languages and not info.is_multibyte_cjk
    ]


def write_atomically(path: str, data: bytes, staging_directory: str) -> None:
    """Write `data` with one upload, or to a temporary file in `staging_directory` that is then renamed."""
    _get_file_system(path).write_atomically(path, data, staging_directory)


def delete_file(path: str, prune_up_to: str | None = None) -> None:
    """Delete `path` if it exists, and then its empty parent directories below `prune_up_to`."""
    _get_file_system(path).delete_file(path, prune_up_to)


def delete_directory(directory: str) -> None:
    _get_file_system(directory).delete_directory(directory)


def erase_directory(directory: str) -> None:
    """Delete `directory`, or its files if it is a symbolic link. Unlike `delete_directory`, raise if one remains."""
    delete_directory(directory)
    if is_directory(directory):
        for path in list_files(directory):
            delete_file(path)


def delete_temporary_files(staging_directory: str) -> None:
    """Delete the files that an interrupted `write_atomically` left."""
    if not is_url(staging_directory):
        local.delete_temporary_files(staging_directory)
