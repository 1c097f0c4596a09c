"""A CSV or Excel file whose rows each name a video in a key column."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from facetracks.transforms.inputs.csv_reader import (
    PATH_COLUMN_NAMES,
    CsvError,
    Row,
    normalize_column_name,
    read_candidate_tables,
    validate_quotes,
)
from facetracks.transforms.inputs.video_lookup import FILE_EXTENSION, VideoLookup
from facetracks.transforms.inputs.xlsx_reader import read_worksheets

_KEY_COLUMN_NAMES = (*PATH_COLUMN_NAMES, "video_id")
_VIDEO_ID = re.compile(r"[0-9a-f]{16}(-\d+)*")
_MIN_COLUMN_COUNT = 2  # the key column and one value


class KeyedRow(NamedTuple):
    worksheet_title: str | None
    line_number: int
    key_cell: str
    key: str | None  # None if the row names no video
    values: dict[str, str]  # the other cells by column name, which may be empty; none if `key` is None

    @property
    def location(self) -> str:
        """The start of an error message about this row."""
        worksheet = "" if self.worksheet_title is None else f"worksheet {self.worksheet_title!r}: "
        return f"{worksheet}line {self.line_number}"


@dataclass(frozen=True)
class _KeyedTable:
    """The rows of a CSV file or of one worksheet."""

    worksheet_title: str | None
    rows: Sequence[Row]
    header: Row
    key_column: int

    @property
    def data_rows(self) -> list[Row]:
        rows = (row for row in self.rows if row.line_number > self.header.line_number)
        return [row for row in rows if any(row.cells) and row.cells != self.header.cells]  # a header may repeat


def read_keyed_rows(
    path: str,
    paths_by_key: Mapping[str, Sequence[str]],
    preferred_keys: Set[str],
    reserved_names: Set[str] = frozenset(),
) -> Iterator[KeyedRow]:
    """Match the rows of the CSV or .xlsx file `path` to videos. `paths_by_key` has each video's paths and ids.

    A row that matches several videos goes to the one in `preferred_keys`, if there is just one. A column whose name is
    in `reserved_names` gets a prefix. Raise `CsvError` for an unusable file.
    """
    lookup = VideoLookup(paths_by_key)
    tables = _read_tables(path, lookup)
    key_cells = (row.get_cell(table.key_column) for table in tables for row in table.data_rows)
    keys_by_cell = {cell: keys & preferred_keys or keys for cell, keys in lookup.resolve_cells(key_cells).items()}
    for table in tables:
        with _name_worksheet_in_errors(table.worksheet_title):
            yield from _match_rows(table, keys_by_cell, reserved_names)


@contextmanager
def _name_worksheet_in_errors(title: str | None) -> Iterator[None]:
    try:
        yield
    except CsvError as error:
        if title is None:
            raise
        raise CsvError(f"worksheet {title!r}: {error}") from None


def _read_tables(path: str, lookup: VideoLookup) -> list[_KeyedTable]:
    """Return the table of a CSV file, or the worksheets that have the same key column as the best one."""
    if path.lower().endswith((".xls", ".xlsb", ".ods", ".numbers")):
        raise CsvError("this format is not supported; save the file as .xlsx or .csv")
    if not path.lower().endswith((".xlsx", ".xlsm")):
        table = _select_table(((None, table.rows) for table in read_candidate_tables(path)), lookup)
        for row in table.data_rows:
            validate_quotes(row, lookup)
        return [table]

    worksheets = read_worksheets(path)
    best_table = _select_table(worksheets.items(), lookup)
    key_name = normalize_column_name(best_table.header.cells[best_table.key_column])
    tables = (
        best_table if title == best_table.worksheet_title else _find_table_by_key_name(title, rows, key_name)
        for title, rows in worksheets.items()
    )
    return list(filter(None, tables))


def _find_table_by_key_name(title: str, rows: Sequence[Row], key_name: str) -> _KeyedTable | None:
    for row in rows:
        names = [normalize_column_name(cell) for cell in row.cells]
        if key_name in names and _count_filled_cells(row) >= _MIN_COLUMN_COUNT:
            return _KeyedTable(title, rows, row, names.index(key_name))
    return None


def _select_table(candidates: Iterable[tuple[str | None, Sequence[Row]]], lookup: VideoLookup) -> _KeyedTable:
    """Return the candidate, a worksheet title and rows, with the column that names most videos. The first wins a tie.

    Every candidate is scored, because a wrong delimiter can match by chance: the 5 of "1.mp4;12,5" matches 5.mp4.
    """
    best_score = 0
    best_match = None
    for title, rows in candidates:
        for column, score in sorted(_score_columns(rows, lookup).items()):
            if score > best_score:
                best_score = score
                best_match = (title, rows, column)
    if best_match is None:
        raise CsvError("none of its columns contains the name, path or video_id of a video")
    title, rows, key_column = best_match
    video_rows = [row for row in rows if row.get_cell(key_column) in lookup]
    with _name_worksheet_in_errors(title):
        return _KeyedTable(title, rows, _find_header(rows, video_rows, key_column), key_column)


def _score_columns(rows: Sequence[Row], lookup: VideoLookup) -> Counter[int]:
    """Return the weighted number of cells that name a video in `lookup`, by column index."""
    scores: Counter[int] = Counter()
    for row in rows:
        if len(row.cells) >= _MIN_COLUMN_COUNT:
            scores.update({column: _score_cell(cell, lookup) for column, cell in enumerate(row.cells) if cell})
    return scores


def _score_cell(cell: str, lookup: VideoLookup) -> int:
    """Return the strength of the evidence that `cell` is in the key column."""
    match = lookup.match_suffix(cell)
    if match is None:
        return 0
    if _VIDEO_ID.fullmatch(cell):
        return 4
    if not match.is_complete:
        return 2
    return 3 if FILE_EXTENSION.search(cell) else 1  # a bare "2" may match 2.mp4 by chance


def _match_rows(
    table: _KeyedTable, keys_by_cell: Mapping[str, set[str]], reserved_names: Set[str]
) -> Iterator[KeyedRow]:
    column_names = _parse_column_names(table.header, reserved_names)
    for row in table.data_rows:
        cell = row.get_cell(table.key_column)
        if cell not in keys_by_cell:
            yield KeyedRow(table.worksheet_title, row.line_number, cell, None, {})
            continue
        key, *other_keys = keys_by_cell[cell]
        if other_keys:
            raise CsvError(
                f"line {row.line_number}: {cell} matches {len(other_keys) + 1} videos; "
                "give more of its path, or its video_id"
            )
        values = _parse_values(row, column_names, table.key_column)
        yield KeyedRow(table.worksheet_title, row.line_number, cell, key, values)


def _find_header(rows: Sequence[Row], video_rows: Sequence[Row], key_column: int) -> Row:
    """Return the header among the `rows` above the first of `video_rows`.

    Title rows may precede the header, and rows for unknown videos may follow it.
    """
    first_video_line = video_rows[0].line_number
    preceding_rows = [row for row in rows if row.line_number < first_video_line]
    # A title usually fills fewer cells than the header and the data do.
    widest_preceding_row = max(map(_count_filled_cells, preceding_rows), default=0)
    narrowest_video_row = min(map(_count_filled_cells, video_rows))
    min_filled_count = max(_MIN_COLUMN_COUNT, min(widest_preceding_row, narrowest_video_row))
    candidates = [
        row for row in preceding_rows if row.get_cell(key_column) and _count_filled_cells(row) >= min_filled_count
    ]
    # A title that contains the delimiter ("Schedule, week 1") is a candidate too, so prefer a conventional key name.
    for row in candidates:
        if normalize_column_name(row.get_cell(key_column)) in _KEY_COLUMN_NAMES:
            return row
    if not candidates or FILE_EXTENSION.search(candidates[0].get_cell(key_column)):
        raise CsvError(f"the file needs a row of column names above line {first_video_line}")
    return candidates[0]


def _count_filled_cells(row: Row) -> int:
    return sum(1 for cell in row.cells if cell)


def _parse_column_names(header: Row, reserved_names: Set[str]) -> list[str]:
    """Return the name under which each column of `header` is stored, or "" for an unnamed column."""
    names = [f"meta_{name}" if name in reserved_names else name for name in map(normalize_column_name, header.cells)]
    for name, count in Counter(names).items():
        if name and count > 1:
            raise CsvError(f"line {header.line_number}: duplicate column name {name}")
    return names


def _parse_values(row: Row, column_names: Sequence[str], key_column: int) -> dict[str, str]:
    """Return the cells of `row` by column name, without `key_column` and unnamed columns."""
    if any(row.cells[len(column_names) :]):
        raise CsvError(
            f"line {row.line_number} has more cells ({len(row.cells)}) than the header ({len(column_names)}); "
            "quote values that contain the delimiter"
        )
    return {name: row.get_cell(column) for column, name in enumerate(column_names) if name and column != key_column}
