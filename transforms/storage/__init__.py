"""All file access, for local paths and for every URL that Beam has a file system for."""

from facetracks.transforms.storage.files import (
    delete_directory,
    delete_file,
    delete_temporary_files,
    exists,
    glob_files,
    is_directory,
    list_by_prefix,
    list_files,
    open_file,
    read_bytes,
    read_text,
    stat_file,
    stat_files,
    write_atomically,
)
from facetracks.transforms.storage.paths import PathLike, format_error, is_url, join_path, redact_path, resolve_path
from facetracks.transforms.storage.remote import (
    StorageOptions,
    get_options,
    get_storage_options,
    has_file_system,
    use_options,
)

__all__ = [
    "PathLike",
    "StorageOptions",
    "delete_directory",
    "delete_file",
    "delete_temporary_files",
    "exists",
    "format_error",
    "get_options",
    "get_storage_options",
    "glob_files",
    "has_file_system",
    "is_directory",
    "is_url",
    "join_path",
    "list_by_prefix",
    "list_files",
    "open_file",
    "read_bytes",
    "read_text",
    "redact_path",
    "resolve_path",
    "stat_file",
    "stat_files",
    "use_options",
    "write_atomically",
]
