"""Glob patterns over a list of object names, with the results that `glob.glob` has for the same tree on a disk."""

import fnmatch
import re
from collections.abc import Iterable, Iterator

type _Tree = dict[str, _Tree | None]  # a directory's entries by name; None is a file

_LITERAL_PREFIX = re.compile(r"(?:[^[*?]|\[[*?[]\])*")
_ESCAPED_CHARACTER = re.compile(r"\[([*?[])\]")


def split_pattern(pattern: str) -> tuple[str, str, str]:
    """Return the literal directory of `pattern`, the pattern relative to it, and the latter's literal prefix."""
    match = _LITERAL_PREFIX.match(pattern)
    assert match is not None
    directory_length = match[0].rfind("/") + 1
    directory = _ESCAPED_CHARACTER.sub(r"\1", pattern[:directory_length])
    name_prefix = _ESCAPED_CHARACTER.sub(r"\1", match[0][directory_length:])
    return directory, pattern[directory_length:], name_prefix


def match_names(names: Iterable[str], pattern: str) -> Iterator[str]:
    """Yield the files and directories that match `pattern`. In `names`, a trailing slash marks a directory."""
    root: _Tree = {}
    for name in names:
        *directory_names, file_name = name.split("/")
        tree = root
        for directory_name in directory_names:
            subtree = tree.get(directory_name) or {}
            tree[directory_name] = subtree
            tree = subtree
        if file_name:
            tree.setdefault(file_name, None)
    return _match_segments(root, "", re.split("/+", pattern))


def _match_segments(tree: _Tree, directory: str, segments: list[str]) -> Iterator[str]:
    segment, *remaining_segments = segments
    if not segment:  # after a trailing slash
        yield directory
        return
    if segment == "**":
        yield from _match_segments(tree, directory, remaining_segments or [""])
        entries = list(_walk_tree(tree, directory))
    else:
        names = (name for name in tree if segment.startswith(".") or not name.startswith("."))
        entries = [(directory + name, tree[name]) for name in names if fnmatch.fnmatchcase(name, segment)]
    for path, subtree in entries:
        if not remaining_segments:
            yield path
        elif subtree is not None:
            yield from _match_segments(subtree, f"{path}/", remaining_segments)


def _walk_tree(tree: _Tree, directory: str) -> Iterator[tuple[str, _Tree | None]]:
    """Yield the entries at every depth, except hidden ones."""
    for name, subtree in tree.items():
        if not name.startswith("."):
            yield directory + name, subtree
            yield from _walk_tree(subtree or {}, f"{directory}{name}/")
