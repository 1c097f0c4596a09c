"""The local file system. It bypasses Beam's, so that worker processes need not import Beam."""

import contextlib
import glob
import os
import shutil
import stat
import time
import uuid
from bisect import bisect_left
from collections.abc import Collection
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

_MTIME_RESOLUTION_SECONDS = 2  # of a directory, on the coarsest file systems
_MAX_CODE_POINT = "\U0010ffff"


def exists(path: str) -> bool:
    return os.path.exists(path)


def stat_file(path: str) -> tuple[int, float]:
    status = os.stat(path)
    if stat.S_ISDIR(status.st_mode):
        raise OSError("a directory that cannot be read as a file")
    if not stat.S_ISREG(status.st_mode):  # reading a pipe or a device could block forever
        raise OSError("not a regular file")
    return status.st_size, status.st_mtime


def list_files(directory: str) -> list[str]:
    paths: list[str] = []
    visited_directories: set[str] = set()

    def add_unreadable_directory(error: OSError) -> None:
        paths.append(error.filename)

    for parent, subdirectories, names in os.walk(directory, onerror=add_unreadable_directory, followlinks=True):
        if os.path.realpath(parent) in visited_directories:  # a symbolic link led back here
            subdirectories.clear()
            continue
        visited_directories.add(os.path.realpath(parent))
        subdirectories[:] = [name for name in subdirectories if not name.startswith(".")]
        prefix = os.path.join(parent, "")
        paths += [prefix + name for name in names if not name.startswith(".")]
    return sorted(paths)


def stat_files(directory: str) -> dict[str, tuple[int, float]]:
    statuses = {}
    for path in list_files(directory):
        with contextlib.suppress(OSError):  # it may have been deleted since the listing
            statuses[path] = stat_file(path)
    return statuses


def read_versions(directory: str, names: Collection[str] | None) -> dict[str, str | None]:
    try:
        descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    except FileNotFoundError, NotADirectoryError:
        return dict.fromkeys(names or ())

    def read_version(name: str) -> str | None:
        try:
            status = os.stat(name, dir_fd=descriptor)
        except FileNotFoundError:
            return None
        return f"{status.st_ino}-{status.st_mtime_ns}-{status.st_size}"

    try:
        return {name: read_version(name) for name in (os.listdir(descriptor) if names is None else names)}
    finally:
        os.close(descriptor)


def glob_files(pattern: str) -> list[str]:
    return sorted(glob.glob(pattern, recursive=True))


def list_by_prefix(prefix: str) -> list[str]:
    directory, name_prefix = os.path.split(prefix)
    try:
        cache_key = os.stat(directory).st_mtime_ns, time.monotonic() // _MTIME_RESOLUTION_SECONDS
        names = _list_directory(directory, cache_key)
    except FileNotFoundError, NotADirectoryError:
        return []
    start = bisect_left(names, name_prefix)
    end = bisect_left(names, name_prefix + _MAX_CODE_POINT)
    return [os.path.join(directory, name) for name in names[start:end]]


@lru_cache(maxsize=4)
def _list_directory(directory: str, cache_key: object) -> list[str]:
    """Return the sorted names in `directory`. Without the cache, a directory of n videos is listed n times."""
    return sorted(os.listdir(directory))


def open_file(path: str) -> BinaryIO:
    return open(path, "rb")


def write_atomically(path: str, data: bytes, staging_directory: str) -> None:
    try:
        _write_and_rename(path, data, staging_directory)
    except FileNotFoundError:  # an overlapping attempt at the same work has finished, and deleted the directory
        _write_and_rename(path, data, staging_directory)


def _write_and_rename(path: str, data: bytes, staging_directory: str) -> None:
    temporary_path = Path(staging_directory, f"{uuid.uuid4().hex}.part")
    temporary_path.parent.mkdir(parents=True, exist_ok=True)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    try:
        with temporary_path.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())  # otherwise a power failure could leave an empty file under the final name
        temporary_path.replace(path)
    except OSError as error:
        temporary_path.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, path) from error


def delete_file(path: str, prune_up_to: str | None) -> None:
    Path(path).unlink(missing_ok=True)
    if prune_up_to is None:
        return
    directory = os.path.dirname(path)
    with contextlib.suppress(OSError):  # the directory is not empty
        while directory.startswith(prune_up_to + "/"):
            os.rmdir(directory)
            directory = os.path.dirname(directory)


def delete_temporary_files(staging_directory: str) -> None:
    for path in Path(staging_directory).glob("*.part"):
        path.unlink()


def delete_directory(directory: str) -> None:
    shutil.rmtree(directory, ignore_errors=True)
