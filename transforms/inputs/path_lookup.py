"""Matching of the file names in a CSV file to input paths."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable


def normalize_name(name: str) -> str:
    """Return `name` in a form that ignores case, Unicode composition, the path separator and a leading "./"."""
    return unicodedata.normalize("NFKC", name).strip().replace("\\", "/").removeprefix("./").casefold()


class PathLookup:
    """Finds paths by their trailing components, with or without the extension.

    "/tv/2024/news.ts" matches "news", "news.ts", "2024/news" and so on. A name that is a complete path relative to
    `root_directory` matches only that path, even if it is also the end of a longer one.
    """

    def __init__(self, paths: Iterable[str], root_directory: str | None = None) -> None:
        paths_by_suffix = defaultdict(set)
        paths_by_relative_path = {}
        for path in paths:
            components = normalize_name(path).split("/")
            for start in range(len(components)):
                suffix = "/".join(components[start:])
                suffix_without_extension, _ = os.path.splitext(suffix)
                paths_by_suffix[suffix].add(path)
                paths_by_suffix[suffix_without_extension].add(path)
            if root_directory is not None:
                paths_by_relative_path[normalize_name(path.removeprefix(f"{root_directory}/"))] = {path}
        self._paths_by_name = dict(paths_by_suffix) | paths_by_relative_path

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and normalize_name(name) in self._paths_by_name

    def find_paths(self, name: str) -> list[str]:
        """Return every path that `name` matches, sorted."""
        return sorted(self._paths_by_name.get(normalize_name(name), ()))
