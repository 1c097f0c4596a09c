"""Validation and creation of the commands' output files and directories."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from facetracks.transforms import storage
from facetracks.transforms.core.errors import UsageError


def prepare_output_directory(output: storage.PathLike, output_type: str) -> Path:
    """Create the local directory `output` as `claim_output_directory` does, and return its path."""
    path = storage.resolve_path(output)
    if storage.is_url(path):
        raise UsageError(f"{output_type} output must be a local directory, got {storage.redact_path(path)}")
    claim_output_directory(path, output_type)
    return Path(path)


def claim_output_directory(path: str, output_type: str, *, dry_run: bool = False) -> None:
    """Mark the directory or URL `path` as the output for files of `output_type`, such as "report", unless `dry_run`.

    Raise `UsageError` unless it is new, empty, or marked by an earlier call with the same `output_type`. The caller
    may therefore overwrite its files.
    """
    marker_path = storage.join_path(path, f".facetracks-{output_type}")
    if storage.exists(marker_path):
        return
    if storage.is_url(path):
        is_in_use = bool(storage.list_files(path))
    else:
        is_in_use = os.path.isfile(path) or any(Path(path).glob("[!.]*"))
    if is_in_use:
        raise UsageError(
            f"{storage.redact_path(path)} is in use: "
            f"the output must be a new or empty directory, or contain earlier {output_type} output"
        )
    if not dry_run:
        storage.write_atomically(marker_path, f"{output_type}\n".encode(), staging_directory=path)


def validate_output_file(output: storage.PathLike, *extensions: str) -> None:
    """Check, before a long computation, that its result can be written to `output`.

    Raise `UsageError` if `output` is a directory or has none of `extensions`, and `OSError` if it is not writable.
    """
    path = storage.resolve_path(output)
    display_path = storage.redact_path(path)
    _, _, extension = path.rpartition(".")
    if extension.lower() not in extensions or os.path.isdir(path):
        raise UsageError(f"output must be a .{' or .'.join(extensions)} file, got {display_path}")
    if storage.is_url(path):
        return
    existing_ancestor = next(parent for parent in Path(path).parents if parent.exists())
    if not existing_ancestor.is_dir() or not os.access(existing_ancestor, os.W_OK):
        raise OSError(f"{display_path}: {existing_ancestor} is not a writable directory")


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which is renamed to `path` if the `with` block succeeds and deleted otherwise."""
    temporary_path = path.with_name(f".{path.name}.part")
    try:
        yield temporary_path
        temporary_path.replace(path)
    except OSError as error:
        if error.errno and not error.filename:  # a failed write does not name its file
            error.filename = os.fspath(path)
        raise
    finally:
        temporary_path.unlink(missing_ok=True)
