"""A schedule: the programs within each video, read from a CSV or Excel file."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from facetracks.transforms import storage
from facetracks.transforms.inputs.csv_reader import CsvError, translate_errors
from facetracks.transforms.inputs.keyed_sheet import KeyedRow, read_keyed_rows
from facetracks.transforms.query.time_parameters import normalize_timecode, parse_seconds

# Seconds, a timecode HH:MM:SS:FF, or a date and time. With a recording start, seconds count from midnight.
type ScheduleTime = float | str | datetime

_START_NAMES = ("start", "start_time", "start_timecode", "in", "tc_in", "from")
_END_NAMES = ("end", "end_time", "end_timecode", "out", "tc_out", "to", "stop")
_TITLE_NAMES = ("title", "programme", "program", "programme_title", "program_title", "name")
_RECORDING_START_NAME = "recording_start"
_RESERVED_NAMES = {"video_id", "schedule_id", "start_time", "end_time"}
_NULL_CELL = "NULL"  # as the start, it deletes a video's entries
_TWO_FIELD_TIME = re.compile(r"([01]?\d|2[0-4])[:.][0-5]\d")  # such as 18:30, which may be a time of day
_CLOCK_TIME = re.compile(r"(\d{1,2})[:.]([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?\s*([ap]m)?", re.IGNORECASE)
_ISO_DATE_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ]\d.*")
_DECIMAL_COMMA = re.compile(r"[\d:]*:\d+,\d+|\d+,(\d{1,2}|\d{4,})")  # 1,234 may have a thousands separator


class ScheduleRow(NamedTuple):
    source: KeyedRow
    start: ScheduleTime
    end: ScheduleTime | None  # None for the start of the next row, or the end of the video
    recording_start: ScheduleTime | None  # the clock time of the first frame
    values: dict[str, str]  # `title`, and the user's own columns
    may_be_time_of_day: bool  # `start` and `end` were read as M:SS or seconds, but are valid as H:MM too


@dataclass
class ScheduleSheet:
    path: str
    rows: dict[str, list[ScheduleRow]] = field(default_factory=dict)  # by key; an empty list deletes the entries
    unmatched_rows: list[tuple[int, str]] = field(default_factory=list)  # the line number and the key cell


def read_schedule(
    sheet: storage.PathLike, paths_by_key: Mapping[str, Sequence[str]], preferred_keys: Set[str] = frozenset()
) -> ScheduleSheet:
    """Match the rows of `sheet` to videos, as `read_keyed_rows` does. Raise `UsageError` for an unusable file."""
    result = ScheduleSheet(storage.resolve_path(sheet))
    with translate_errors(result.path):
        rows_by_key = defaultdict(list)
        for row in read_keyed_rows(result.path, paths_by_key, preferred_keys):
            if row.key is None:
                result.unmatched_rows.append((row.line_number, row.key_cell))
            else:
                rows_by_key[row.key].append(row)
        for key, rows in rows_by_key.items():
            recording_start = _parse_recording_start(rows)
            result.rows[key] = list(filter(None, (_parse_row(row, recording_start) for row in rows)))
    return result


def _parse_recording_start(rows: list[KeyedRow]) -> ScheduleTime | None:
    """Return the clock time of a video's first frame, which any of its `rows` may give."""
    filled_rows = [row for row in rows if row.values.get(_RECORDING_START_NAME)]
    times = [_parse_time(row, _RECORDING_START_NAME, is_clock_time=True) for row in filled_rows]
    for row, time in zip(filled_rows, times):
        if time != times[0]:
            raise CsvError(f"{row.location}: {row.key_cell} has an earlier row with a different recording_start")
    return times[0] if times else None


def _parse_row(row: KeyedRow, recording_start: ScheduleTime | None) -> ScheduleRow | None:
    """Return None if `row` deletes its video's entries."""
    start_name, end_name, title_name = (_find_column(row, names) for names in (_START_NAMES, _END_NAMES, _TITLE_NAMES))
    if row.values[start_name] == _NULL_CELL:
        return None
    is_clock_time = recording_start is not None
    start = _parse_time(row, start_name, is_clock_time)
    end = _parse_time(row, end_name, is_clock_time) if row.values[end_name] not in ("", _NULL_CELL) else None
    values = {
        "title" if name == title_name else f"meta_{name}" if name in _RESERVED_NAMES else name: cell
        for name, cell in row.values.items()
        if cell not in ("", _NULL_CELL) and name not in (start_name, end_name)
    }
    time_cells = filter(None, (row.values[start_name], row.values[end_name]))
    may_be_time_of_day = not is_clock_time and all(map(_TWO_FIELD_TIME.fullmatch, time_cells))
    return ScheduleRow(row, start, end, recording_start, values, may_be_time_of_day)


def _find_column(row: KeyedRow, names: Sequence[str]) -> str:
    for name in names:
        if name in row.values:
            return name
    raise CsvError(f"a schedule needs the columns file, start, end and title, but there is no column {names[0]}")


def _parse_time(row: KeyedRow, column_name: str, is_clock_time: bool) -> ScheduleTime:
    """Parse a cell. If `is_clock_time`, 18:30 is hours and minutes, and otherwise minutes and seconds."""
    cell = row.values[column_name]
    text = cell.replace(",", ".") if _DECIMAL_COMMA.fullmatch(cell) else cell
    if _ISO_DATE_TIME.fullmatch(text):
        try:
            return datetime.fromisoformat(text)
        except ValueError as error:
            raise CsvError(f"{row.location}: {column_name} {cell!r} is not a valid date and time") from error
    clock_match = _CLOCK_TIME.fullmatch(text)
    if is_clock_time:
        if clock_match:
            return _count_seconds_since_midnight(clock_match)
        expected = "a time of day such as 18:30 or 2024-02-01 18:30:00, since the video has a recording_start"
    else:
        if clock_match and clock_match[3] and clock_match[4]:  # a spreadsheet may save 0:05:00 as 12:05:00 AM
            return _count_seconds_since_midnight(clock_match)
        if (time := normalize_timecode(text) or parse_seconds(text)) is not None:
            return time
        expected = "seconds or H:MM:SS from the first frame, or a timecode (times of day need a recording_start column)"
    raise CsvError(f"{row.location}: {column_name} must be {expected}, got {cell!r}")


def _count_seconds_since_midnight(clock_match: re.Match[str]) -> float:
    hours = int(clock_match[1])
    if clock_match[4]:
        hours = hours % 12 + (12 if clock_match[4].lower() == "pm" else 0)
    return (hours * 60 + int(clock_match[2])) * 60 + float(clock_match[3] or 0)
