"""Object stores, with the directories, patterns and errors of a local disk. Beam is imported on first use."""

import errno
import hashlib
import io
import json
import os
from collections.abc import Buffer, Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import lru_cache
from typing import Any, BinaryIO

from facetracks.transforms.storage.beam_store import BeamStore
from facetracks.transforms.storage.object_store import FileStat, ObjectStore, translate_errors
from facetracks.transforms.storage.paths import join_path
from facetracks.transforms.storage.patterns import match_names, split_pattern
from facetracks.transforms.storage.s3_store import S3Store

type StorageOptions = Mapping[str, Any]  # the Beam pipeline options that hold endpoints and credentials

_OPTION_PREFIXES = (
    *("s3_", "aws_", "hdfs_", "azure_", "blob_"),
    *("gcs_", "gcp_", "project", "no_auth", "impersonate_service_account"),
)
_ENVIRONMENT_PREFIXES = ("AWS_", "AZURE_", "GOOGLE_", "STORAGE_")  # of the variables that clients read on creation
_HADOOP_MARKER_SUFFIX = "_$folder$"
_READ_BUFFER_BYTES = 1 << 19
_REQUEST_THREAD_COUNT = 16
_MAX_SEPARATE_LISTINGS = 10  # for more files, one listing of their directory is faster

_options: ContextVar[StorageOptions | None] = ContextVar("storage_options", default=None)


def get_storage_options(pipeline_options: Any) -> StorageOptions:
    """Return the options that Beam's file systems read, from Beam's `PipelineOptions`."""
    values = pipeline_options.get_all_options(drop_default=True)
    return {name: value for name, value in values.items() if name.startswith(_OPTION_PREFIXES)}


def get_options() -> StorageOptions:
    """Return the options that are in use in the calling thread."""
    return _options.get() or {}


@contextmanager
def use_options(options: StorageOptions) -> Iterator[None]:
    """Use `options` in the calling thread, for a `with` block. Beam's process-wide options are left alone."""
    with _options.set(options):
        yield


def map_concurrently[Result](
    function: Callable[[str], Result], keys: Collection[str], is_remote: bool
) -> dict[str, Result]:
    """Return the result of `function` for each of `keys`. If `is_remote`, threads overlap the calls' requests."""
    if not is_remote:
        return {key: function(key) for key in keys}
    context = copy_context()  # has the options
    with ThreadPoolExecutor(_REQUEST_THREAD_COUNT) as executor:
        return dict(zip(keys, executor.map(lambda key: context.copy().run(function, key), keys)))


def has_file_system(url: str) -> bool:
    return _find_file_system_class(url) is not None


def exists(path: str) -> bool:
    if _has_directory_syntax(path):
        return is_directory(path)
    try:
        stat_file(path)
    except FileNotFoundError:
        return False
    return True


def is_directory(path: str) -> bool:
    prefix = join_path(path, "")
    with _use_store(path) as store:
        first_entry = next(store.list(prefix, recursive=False), None)
    return first_entry is not None or _is_bucket(path)


def stat_file(path: str) -> FileStat:
    with _use_store(path) as store:
        if not _has_directory_syntax(path):
            return store.stat(path)
    error_number = errno.EISDIR if is_directory(path) else errno.ENOENT
    raise OSError(error_number, os.strerror(error_number), path)


def list_files(directory: str) -> list[str]:
    return list(stat_files(directory))


def stat_files(directory: str) -> dict[str, FileStat]:
    prefix = join_path(directory, "")
    entries = _list_entries(prefix, "", recursive=True)
    return {prefix + name: stat for name, stat in sorted(entries.items()) if _is_visible_file(name)}


def read_versions(directory: str, names: Collection[str] | None) -> dict[str, str | None]:
    prefix = join_path(directory, "")
    with _use_store(directory) as store:
        if isinstance(store, S3Store):
            name_prefixes = [""] if names is None or len(names) > _MAX_SEPARATE_LISTINGS else names
            etags = {
                url[len(prefix) :]: etag for name in name_prefixes for url, etag in store.list_etags(prefix + name)
            }
            return {name: etags.get(name) for name in (etags if names is None else names)}

    # Beam's listings have only a modification time, whose resolution may be one second.
    def hash_file(name: str) -> str | None:
        try:
            return hashlib.sha256(read_bytes(prefix + name)).hexdigest()[:32]
        except FileNotFoundError:
            return None

    names = [path[len(prefix) :] for path in list_files(directory)] if names is None else names
    return map_concurrently(hash_file, names, is_remote=True)


def glob_files(pattern: str) -> list[str]:
    directory, relative_pattern, name_prefix = split_pattern(pattern)
    if directory.endswith("://"):  # buckets are not matched
        return [pattern] if relative_pattern == name_prefix and exists(pattern) else []
    is_recursive = "**" in relative_pattern or "/" in relative_pattern.rstrip("/")
    names = _list_entries(directory, name_prefix, is_recursive)
    return sorted(directory + name for name in match_names(names, relative_pattern)) if names else []


def list_by_prefix(prefix: str) -> list[str]:
    directory, _, name_prefix = prefix.rpartition("/")
    names = {name.partition("/")[0] for name in _list_entries(f"{directory}/", name_prefix, recursive=False)}
    return [f"{directory}/{name}" for name in sorted(names) if name]


def open_file(path: str) -> BinaryIO:
    with _use_store(path) as store:
        return io.BufferedReader(_ErrorTranslatingReader(store.open(path), path), _READ_BUFFER_BYTES)


def read_bytes(path: str) -> bytes:
    with _use_store(path) as store:
        return store.read(path)


def write_atomically(path: str, data: bytes, staging_directory: str) -> None:
    with _use_store(path) as store:
        store.write(path, data)


def delete_file(path: str, prune_up_to: str | None) -> None:
    with suppress(FileNotFoundError), _use_store(path) as store:
        store.delete(path)


def delete_directory(directory: str) -> None:
    with _use_store(directory) as store:
        urls = [url for url, _ in store.list(join_path(directory, ""), recursive=True)]
    for url in sorted(urls, reverse=True):  # a directory marker after its contents
        delete_file(url, None)


class _ErrorTranslatingReader(io.RawIOBase):
    """A store's open file that raises only `OSError`."""

    def __init__(self, file: BinaryIO, url: str) -> None:
        self._file = file
        self._url = url

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        with translate_errors(self._url):
            return self._file.seek(offset, whence)

    def readinto(self, buffer: Buffer) -> int:
        view = memoryview(buffer)
        with translate_errors(self._url):
            data = self._file.read(len(view))
        view[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        with translate_errors(self._url):
            return self._file.read()

    def close(self) -> None:
        self._file.close()
        super().close()


def _is_bucket(url: str) -> bool:
    scheme, _, location = url.rstrip("/").partition("://")
    return location.count("/") == (1 if scheme == "azfs" else 0)  # azfs://ACCOUNT/CONTAINER


def _has_directory_syntax(url: str) -> bool:
    return url.endswith("/") or _is_bucket(url)


def _is_visible_file(name: str) -> bool:
    segments = name.split("/")
    return bool(segments[-1]) and not any(segment.startswith(".") for segment in segments)


def _list_entries(directory: str, name_prefix: str, recursive: bool) -> dict[str, FileStat]:
    """List by name relative to `directory`, which ends in a slash. So does the name of every directory marker."""
    with _use_store(directory) as store:
        stats = {url[len(directory) :]: stat for url, stat in store.list(directory + name_prefix, recursive)}
    parent_names = {name[:index] for name in stats for index, character in enumerate(name) if character == "/"}
    entries = {}
    for name, stat in stats.items():
        # Some tools mark a directory with an empty object whose name has no trailing slash.
        is_marker = stat[0] == 0 and (name in parent_names or name.endswith(_HADOOP_MARKER_SUFFIX))
        entries[f"{name.removesuffix(_HADOOP_MARKER_SUFFIX)}/" if is_marker else name] = stat
    return entries


@contextmanager
def _use_store(url: str) -> Iterator[ObjectStore]:
    """Yield the store of `url` for the current options. The block raises only `OSError`."""
    file_system_class = _find_file_system_class(url)
    if file_system_class is None:
        raise OSError(f"Beam has no file system for {url.partition('://')[0]}://; install the extra that has it")
    environment = tuple((name, os.environ[name]) for name in os.environ if name.startswith(_ENVIRONMENT_PREFIXES))
    with translate_errors(url):
        yield _create_store(file_system_class, json.dumps(get_options()), (os.getpid(), environment))


@lru_cache(maxsize=4)
def _create_store(file_system_class: Any, options_json: str, cache_key: object) -> ObjectStore:
    """Creating a client takes 65 ms. `cache_key` keeps a forked process from using its parent's connections."""
    from apache_beam.options.pipeline_options import PipelineOptions

    options = PipelineOptions([], **json.loads(options_json))
    if file_system_class.scheme() != "s3":
        return BeamStore(file_system_class(options))
    from apache_beam.io.aws.s3io import S3IO

    return S3Store(S3IO(options=options).client.client)


def _find_file_system_class(url: str) -> Any:
    from apache_beam.io.filesystem import FileSystem

    scheme = url.partition("://")[0]
    return next((subclass for subclass in FileSystem.get_all_subclasses() if subclass.scheme() == scheme), None)
