"""Matching of the key cells of a metadata sheet to videos."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from facetracks.transforms.inputs.path_lookup import PathLookup, normalize_name

FILE_EXTENSION = re.compile(r"\.[A-Za-z]\w{1,3}$")
_ABSOLUTE_PATH = re.compile(r"(\w+:)?/")  # after `normalize_name`, so this includes drive letters, UNC paths and URLs


class SuffixMatch(NamedTuple):
    component_count: int
    is_complete: bool  # whether the suffix is the whole cell
    paths: Sequence[str]


class VideoLookup:
    """Finds videos by the longest suffix that a cell shares with one of their paths or ids."""

    def __init__(self, paths_by_key: Mapping[str, Sequence[str]]) -> None:
        self._keys_by_path = defaultdict(set)
        for key, paths in paths_by_key.items():
            for path in paths:
                self._keys_by_path[path].add(key)
        self._path_lookup = PathLookup(self._keys_by_path)

    def __contains__(self, cell: object) -> bool:
        return isinstance(cell, str) and self.match_suffix(cell) is not None

    def match_suffix(self, cell: str) -> SuffixMatch | None:
        name = normalize_name(cell).strip('"')  # Windows Explorer's "Copy as path" adds quotes
        components = name.split("/")
        # Other text with slashes must match whole: 01/02/2024 does not name 2024.mp4.
        is_path = FILE_EXTENSION.search(name) or _ABSOLUTE_PATH.match(name)
        for start in range(len(components) if is_path else 1):
            if paths := self._path_lookup.find_paths("/".join(components[start:])):
                return SuffixMatch(len(components) - start, start == 0, paths)
        return None

    def resolve_cells(self, cells: Iterable[str]) -> dict[str, set[str]]:
        """Return the keys of the videos that each of `cells` names. Cells that name none are omitted.

        A partial match counts only if it is to one video, and no other cell matches that path as well. So of the cells
        D:/2023/news.ts and D:/2024/news.ts, only the second names /tv/2024/news.ts.
        """
        matches = {cell: match for cell in cells if (match := self.match_suffix(cell))}
        component_counts_by_path: dict[str, dict[str, int]] = defaultdict(dict)
        for cell, match in matches.items():
            for path in match.paths:
                component_counts_by_path[path][normalize_name(cell)] = match.component_count

        def is_best_match(match: SuffixMatch, path: str) -> bool:
            return sum(count >= match.component_count for count in component_counts_by_path[path].values()) == 1

        keys_by_cell = {}
        for cell, match in matches.items():
            keys = {key for path in match.paths for key in self._keys_by_path[path]}
            if match.is_complete or (len(keys) == 1 and any(is_best_match(match, path) for path in match.paths)):
                keys_by_cell[cell] = keys
        return keys_by_cell
