"""Expands files, directories and glob patterns to files."""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress

from facetracks.transforms import storage
from facetracks.transforms.core.errors import UsageError

type Inputs = storage.PathLike | Iterable[storage.PathLike]

_IMAGE_EXTENSION = re.compile(
    r"\.(avif|bmp|gif|hei[cf]|hif|jfif|jp2|jpe|jpe?g|p[bgnp]m|png|tiff?|webp)$", re.IGNORECASE
)


def to_path_list(inputs: Inputs) -> list[str]:
    paths = [inputs] if isinstance(inputs, str | bytes | os.PathLike) else inputs
    return list(map(os.fsdecode, paths))


def expand_inputs(inputs: Inputs, should_include: Callable[[str], bool]) -> tuple[list[str], set[str]]:
    """Return the selected files in order, and the resolved, redacted paths of the ignored ones.

    A path that is given twice is returned once, but a symbolic link and its target are both returned.
    `should_include` filters the files of directories and patterns. A file that is named directly is always selected,
    even if it is missing or inaccessible, so that it fails later with a reason.
    """
    selected_paths: dict[tuple[str, str], str] = {}
    listed_paths: set[str] = set()
    for name in to_path_list(inputs):
        matches = _list_remote_matches(name) if storage.is_url(name) else _list_local_matches(name)
        for path in [name] if matches is None else matches:
            resolved_path = storage.resolve_path(path)
            listed_paths.add(resolved_path)
            if matches is None or should_include(path):
                # `abspath` alone would take "link/../a.mp4" for "a.mp4".
                absolute_path = resolved_path if storage.is_url(path) else os.path.abspath(path)
                selected_paths.setdefault((absolute_path, resolved_path), path)
    ignored_paths = listed_paths - {resolved_path for _, resolved_path in selected_paths}
    return list(selected_paths.values()), set(map(storage.redact_path, ignored_paths))


def is_image_path(path: str) -> bool:
    return bool(_IMAGE_EXTENSION.search(path))


def list_images(inputs: Inputs) -> list[str]:
    """Return the paths of the images in `inputs`. Raise `UsageError` if there are none."""
    paths, skipped_paths = expand_inputs(inputs, is_image_path)
    if not paths:
        raise UsageError(f"the inputs contain no image ({len(skipped_paths)} other files)")
    paths_by_target: dict[str, str] = {}
    for path in paths:  # a symbolic link and its target are one image
        paths_by_target.setdefault(storage.resolve_path(path), path)
    return list(paths_by_target.values())


def _list_local_matches(name: str) -> list[str] | None:
    """Return the files in a directory or under a pattern, or None if `name` is neither."""
    return None if os.path.lexists(name) and not os.path.isdir(name) else _list_matches(name)


def _list_remote_matches(url: str) -> list[str] | None:
    """Like `_list_local_matches`. Raise `OSError` if a listing fails, unless `url` is denied and can fail alone."""
    if not storage.has_file_system(url):
        return None
    try:
        size, _ = storage.stat_file(storage.resolve_path(url))
    except OSError as stat_error:
        try:
            return _list_matches(url)
        except PermissionError:
            # Some stores answer 404 for a directory or a pattern that may not be listed, which would hide the cause.
            is_file_name = bool(os.path.splitext(url)[1]) and "*" not in url
            if isinstance(stat_error, PermissionError) or is_file_name:
                return None
            raise
    with suppress(PermissionError):
        if (not size or url.endswith("/")) and storage.is_directory(url):  # an empty object can be a directory marker
            return storage.list_files(url)
    return None


def _list_matches(name: str) -> list[str] | None:
    if storage.is_directory(name):
        return storage.list_files(name)
    matches = storage.glob_files(name)
    if not matches:
        return None
    # One more listing finds the directories. Testing each match would be a request per object.
    directories = {path.rstrip("/") for path in storage.glob_files(storage.join_path(name, ""))}
    return [
        path
        for match in matches
        for path in (storage.list_files(match) if match.rstrip("/") in directories else [match])
    ]
