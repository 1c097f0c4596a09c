"""The columns and times of a schedule."""

from datetime import UTC, datetime

import pytest

from facetracks.transforms.core.errors import UsageError
from facetracks.transforms.inputs.csv_reader import translate_errors
from facetracks.transforms.inputs.schedule import read_schedule
from facetracks.transforms.inputs.schedule_times import resolve_entries

HEADER = "file,start,end,title\n"
CLOCK_HEADER = "file,start,end,title,recording_start\n"
VIDEO = {
    "video_id": "v",
    "duration": 3600.0,
    "timecode": "23:30:00:00",
    "timecode_rate": 25.0,
    "wall_time": None,
    "bookmark": None,
}


def read_entries(directory, text, **video_values):
    path = directory / "schedule.csv"
    path.write_text(text)
    sheet = read_schedule(path, {"v": ["/tv/a.ts"]})
    with translate_errors(sheet.path):
        return resolve_entries([(VIDEO | video_values, sheet.rows["v"])])["v"]


def get_intervals(entries):
    return [(entry["start_time"], entry["end_time"]) for entry in entries]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (HEADER + "a.ts,0,90.5,A\na.ts,0:10:00,0:59:00.5,B", [(0, 90.5), (600, 3540.5)]),
        (HEADER + "a.ts,0:00,20:30,A", [(0, 1230)]),
        (HEADER + "a.ts,0:10:00,,B\na.ts,0:00:00,,A", [(600, 3600), (0, 600)]),
        (HEADER + "a.ts,23:29:00:00,00:10:00:05,A", [(-60, 2400.2)]),
        (HEADER + "a.ts,12:05:00 AM,12:10:00 AM,A", [(300, 600)]),
        ("File;Start time;End time;Programme\na;1,5;0:00:09,250;A", [(1.5, 9.25)]),
        (CLOCK_HEADER + "a.ts,23:30,0:10,A,23:45\na.ts,0.10,12:40 am,B,", [(-900, 1500), (1500, 3300)]),
        (CLOCK_HEADER + "a.ts,2024-02-01 18:00,2024-02-01T18:30:00,A,2024-02-01 17:58:00", [(120, 1920)]),
    ],
)
def test_schedule_times_become_seconds_from_first_frame(tmp_path, text, expected):
    assert get_intervals(read_entries(tmp_path, text)) == [pytest.approx(interval) for interval in expected]


def test_schedule_counts_drop_frame_timecode(tmp_path):
    rate = 30000 / 1001

    entries = read_entries(
        tmp_path, HEADER + "a.ts,01:01:00;02,01:10:00;00,A", timecode="01:00:00;00", timecode_rate=rate
    )

    assert get_intervals(entries) == [pytest.approx((1800 / rate, 17_982 / rate))]


def test_schedule_of_stream_uses_wall_time(tmp_path):
    text = HEADER + "a.ts,2024-02-01T19:10:00+01:00,2024-02-01T18:20:00Z,A"

    entries = read_entries(tmp_path, text, wall_time=datetime(2024, 2, 1, 18, tzinfo=UTC), bookmark="x")

    assert get_intervals(entries) == [(600, 1200)]


def test_schedule_keeps_other_columns_as_text(tmp_path):
    entries = read_entries(tmp_path, "file,start,end,title,Episode,schedule_id\na.ts,0,9,=A,007,x")

    assert entries == [{"start_time": 0, "end_time": 9, "title": "=A", "episode": "007", "meta_schedule_id": "x"}]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("file,start,title\na.ts,0,A", "no column end"),
        (HEADER + "a.ts,0,5,A\na.ts,soon,9,B", "line 3: start must be seconds or H:MM:SS"),
        (HEADER + 'a.ts,0,"1,234",A', "line 2: end must be"),
        (HEADER + "a.ts,9,5,A", "line 2: the end must be after the start"),
        (HEADER + "a.ts,18:00,18:30,A\na.ts,18:30,19:00,B", "may be hours and minutes"),
        (HEADER + "a.ts,18:00,,A\na.ts,18:30,,B", "may be hours and minutes"),
        (HEADER + "a.ts,18:00:00,18:30:00,A", "no row of a.ts is within it, as it lasts 1:00:00 from timecode 23:30"),
        (HEADER + "a.ts,23:30:00:00,23:31:00:25,A", "23:31:00:25 does not exist at 25 frames"),
        (HEADER + "a.ts,2024-02-01 18:00,2024-02-01 19:00,A", "recording_start"),
        (CLOCK_HEADER + "a.ts,01/02/2024 18:00,19:00,A,18:00", "line 2: start must be a time of day"),
        (CLOCK_HEADER + "a.ts,18:00,18:10,A,18:00\na.ts,18:10,18:20,B,17:00", "line 3: .* different recording_start"),
    ],
)
def test_unusable_schedule_raises_usage_error(tmp_path, text, expected_message):
    with pytest.raises(UsageError, match=f"schedule.csv: .*{expected_message}"):
        read_entries(tmp_path, text)
