"""The patterns of `index --exclude`."""

import fnmatch
import os
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

from facetracks.transforms import storage


def normalize_pattern(pattern: str) -> str:
    """Make a pattern that has a directory absolute, so that it means the same from any working directory."""
    pattern = pattern.rstrip("/") or pattern
    if "/" not in pattern or storage.is_url(pattern) or pattern.startswith("**/"):
        return pattern
    return os.path.abspath(pattern)


def is_excluded(paths: Sequence[str], patterns: Iterable[str]) -> bool:
    """Return whether a pattern matches one of a file's `paths`, or a directory above it.

    A pattern without a slash matches a name, and its wildcards apply only to the file's own name. A pattern also
    matches itself literally, as `take [1].mp4` must.
    """
    return any(_match_pattern(PurePosixPath(path), pattern) for pattern in patterns for path in paths)


def _match_pattern(path: PurePosixPath, pattern: str) -> bool:
    if "/" not in pattern:
        return pattern in path.parts or fnmatch.fnmatchcase(path.name, pattern)
    return any(other == PurePosixPath(pattern) or other.full_match(pattern) for other in (path, *path.parents))
