"""`index --schedule`, and the views that use it."""

import csv
import shutil

import pytest

import facetracks

pytestmark = pytest.mark.usefixtures("shared_pool")


@pytest.fixture
def index_directory(sample_index, tmp_path):
    return shutil.copytree(sample_index, tmp_path / "index")


def attach_schedule(index_directory, rows):
    path = index_directory.parent / "schedule.csv"
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("file", "start", "end", "title"), *rows])
    return facetracks.index([], index_directory, schedule=path, processes=1)


def get_titles(index_directory):
    return facetracks.Index(index_directory).table("schedule")["title"].to_pylist()


def test_appearances_join_to_program_at_their_midpoint(index_directory, tmp_path):
    name = "=a'[1] <b>&.mp4"
    rows = [(name, "0:00:00", "0:00:06", "Talk"), (name, "00:00:04:12", "5.5", "Panel")]

    summary = attach_schedule(index_directory, [*rows, ("empty.mp4", 0, 1, "None"), ("other.ts", 0, 1, "Other")])

    assert (summary.schedule_row_count, summary.unmatched_schedule_rows) == (2, [(4, "empty.mp4"), (5, "other.ts")])
    index = facetracks.Index(index_directory)
    titles = index.sql("SELECT schedule_title FROM appearances WHERE contains(path, '<b>') ORDER BY track_id")
    assert titles["schedule_title"].to_pylist() == ["Talk", "Panel", "Panel", None, None]
    totals = [
        (row["title"], row["face_seconds"], row["people"]) for row in index.ask("screen-time-by-title").to_pylist()
    ]
    assert totals == [("Talk", 6, 2), ("Panel", 1.02, 2)]

    facetracks.convert(index_directory, tmp_path / "csv", "csv", where="schedule_title = 'Talk'")
    tables = {path.stem: list(csv.DictReader(path.open())) for path in (tmp_path / "csv").glob("*.csv")}
    (track,) = tables["tracks"]
    assert (track["name"], track["start_timecode"], track["end_timecode"]) == (f"'{name}", "00:00:00:00", "00:00:04:00")
    assert tables["faces"][26]["timecode"] == "00:00:01:01"
    assert tables["schedule"][1]["start_timecode"] == "00:00:04:12"


def test_schedule_replaces_entries_of_named_videos_only(index_directory):
    attach_schedule(index_directory, [("programme.mpg", 0, 4, "Old"), ("=a'[1] <b>&", 0, 4, "Kept")])

    attach_schedule(index_directory, [("programme.mpg", 4, 8, "Second"), ("programme.mpg", 0, 4, "First")])
    assert get_titles(index_directory) == ["Kept", "First", "Second"]
    with pytest.raises(facetracks.UsageError, match="line 2: no row"):
        attach_schedule(index_directory, [("programme.mpg", 20, 30, "Late")])
    attach_schedule(index_directory, [("=a'[1] <b>&", "NULL", "", "Deleted")])
    assert get_titles(index_directory) == ["First", "Second"]
    facetracks.remove(index_directory, ["programme.mpg"])
    assert get_titles(index_directory) == []
