"""Conversion of a schedule's times to the times of the tables."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

import pyarrow as pa

from facetracks.transforms.inputs.csv_reader import CsvError
from facetracks.transforms.inputs.schedule import ScheduleRow, ScheduleTime
from facetracks.transforms.query.connection import create_connection
from facetracks.transforms.tables.schedule_table import ScheduleEntry

type Video = Mapping[str, Any]  # a row of `videos`

_DAY_SECONDS = 24 * 3600
# Times of day that are misread as minutes and seconds cover 1/60 of a recording.
_MIN_UNAMBIGUOUS_COVERAGE = 0.1
_TIMECODES_SCHEMA = pa.schema(
    {"video_id": pa.string(), "start": pa.string(), "rate": pa.float64(), "lead": pa.float64(), "timecode": pa.string()}
)


def resolve_entries(schedules: Sequence[tuple[Video, list[ScheduleRow]]]) -> dict[str, list[ScheduleEntry]]:
    """Return the entries of each video by its ID. Raise `CsvError` if the times do not fit it."""
    seconds_by_timecode = _convert_timecodes(schedules)
    return {video["video_id"]: _resolve_rows(video, rows, seconds_by_timecode) for video, rows in schedules}


def _resolve_rows(
    video: Video, rows: list[ScheduleRow], seconds_by_timecode: Mapping[tuple[str, str], float | None]
) -> list[ScheduleEntry]:
    def convert_time(row: ScheduleRow, time: ScheduleTime) -> float:
        if not isinstance(time, str):
            return _convert_time(time, row, video)
        if (seconds := seconds_by_timecode[video["video_id"], time]) is None:
            rate = f"{video['timecode_rate']:.4g} frames per second"
            raise CsvError(f"{row.source.location}: the timecode {time} does not exist at {rate}")
        return seconds

    start_times = [convert_time(row, row.start) for row in rows]
    entries: list[ScheduleEntry] = []
    for row, start_time in zip(rows, start_times):
        if row.end is None:
            later_times = (time for time in start_times if time > start_time)
            end_time = min(later_times, default=max(start_time, video["duration"]))
        elif (end_time := convert_time(row, row.end)) <= start_time:
            raise CsvError(f"{row.source.location}: the end must be after the start")
        entry = {"start_time": start_time, "end_time": end_time} | row.values
        if entry not in entries:  # identical copies of a file may each have the row
            entries.append(entry)
    if rows and not video["bookmark"]:  # a stream's programs may be in the future
        _validate_coverage(entries, rows, video)
    return entries


def _convert_time(time: float | datetime, row: ScheduleRow, video: Video) -> float:
    origin = row.recording_start
    if origin is None and not isinstance(time, datetime):
        return time
    origin = video["wall_time"] if origin is None else origin
    if origin is None:
        raise CsvError(f"{row.source.location}: a date and time needs the recording's, in a column recording_start")
    if isinstance(time, datetime) and isinstance(origin, datetime):
        if (time.tzinfo is None) != (origin.tzinfo is None):
            raise CsvError(f"{row.source.location}: {time} and the start, {origin}, must both have a UTC offset")
        return (time - origin).total_seconds()
    lead_seconds = _get_lead_seconds(video)
    return (_get_time_of_day(time) - _get_time_of_day(origin) + lead_seconds) % _DAY_SECONDS - lead_seconds


def _get_time_of_day(time: Any) -> float:
    if isinstance(time, datetime):
        return timedelta(hours=time.hour, minutes=time.minute, seconds=time.second).seconds + time.microsecond / 1e6
    return float(time)


def _get_lead_seconds(video: Video) -> float:
    """Return how long before its first frame a time without a date may be. Any earlier time is on the next day."""
    return float(max(_DAY_SECONDS - video["duration"], 0) / 2)


def _convert_timecodes(schedules: Sequence[tuple[Video, list[ScheduleRow]]]) -> dict[tuple[str, str], float | None]:
    """Return the seconds of each video ID and timecode, or None if that timecode does not exist."""
    values = [
        (video["video_id"], video["timecode"], video["timecode_rate"], _get_lead_seconds(video), time)
        for video, rows in schedules
        for row in rows
        for time in (row.start, row.end)
        if isinstance(time, str)
    ]
    if not values:
        return {}
    timecodes = pa.Table.from_pylist([dict(zip(_TIMECODES_SCHEMA.names, row)) for row in values], _TIMECODES_SCHEMA)
    with create_connection() as connection:
        relation = connection.from_arrow(timecodes).select(
            "video_id, timecode, _seconds_at(start, rate, timecode, lead)"
        )
        return {(video_id, timecode): seconds for video_id, timecode, seconds in relation.fetchall()}


def _validate_coverage(entries: list[ScheduleEntry], rows: list[ScheduleRow], video: Video) -> None:
    """Raise `CsvError` if the times of `rows` are probably on another clock than they were read on."""
    duration = video["duration"]
    covered_seconds = sum(max(0, min(entry["end_time"], duration) - max(entry["start_time"], 0)) for entry in entries)
    source = rows[0].source
    if not covered_seconds:
        timecode = f" from timecode {video['timecode']}" if video["timecode"] else ""
        raise CsvError(
            f"{source.location}: no row of {source.key_cell} is within it, as it lasts "
            f"{timedelta(seconds=round(duration))}{timecode}; use H:MM:SS from the first frame, timecodes HH:MM:SS:FF, "
            "or times of day with a column recording_start"
        )
    first_start = min(entry["start_time"] for entry in entries)
    is_open_ended = any(row.end is None for row in rows)
    if is_open_ended:  # the last entry then extends to the end of the video on any clock
        covered_seconds = max(entry["start_time"] for entry in entries) - first_start or duration
    if all(row.may_be_time_of_day for row in rows) and covered_seconds < _MIN_UNAMBIGUOUS_COVERAGE * duration:
        raise CsvError(
            f"{source.location}: the times of {source.key_cell} may be hours and minutes; "
            "use H:MM:SS from the first frame, or add a column recording_start for times of day"
        )
