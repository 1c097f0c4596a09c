"""`Index`: timecode arithmetic, errors and the documented examples."""

import re
import shutil
from pathlib import Path

import pytest

import facetracks
from facetracks.transforms.core.errors import InputError, UsageError
from facetracks.transforms.query.connection import create_connection
from facetracks.transforms.tables.schedule_table import write_schedule
from tests.support.commands import ROOT


@pytest.fixture(scope="module")
def connection():
    return create_connection()


def read_code_blocks(page_name, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page_name).read_text(), re.DOTALL)


@pytest.mark.parametrize(
    ("start", "frame_rate", "frame_count", "expected"),
    [
        ("10:00:00:00", 25, 25 * 61 + 3, "10:01:01:03"),
        ("00:00:59;29", 30000 / 1001, 1, "00:01:00;02"),
        ("00:09:59;29", 30000 / 1001, 1, "00:10:00;00"),
        ("01:00:00;00", 30000 / 1001, 1_078_920, "11:00:00;00"),
        ("00:00:59;59", 60000 / 1001, 1, "00:01:00;04"),
        ("23:59:59:23", 24000 / 1001, 1 + 24 * 36_000, "10:00:00:00"),
        (None, 25, 30, "00:00:01:05"),
    ],
)
def test_timecode_at_advances_start_timecode(connection, start, frame_rate, frame_count, expected):
    sql = """SELECT timecode_at($start::VARCHAR, $rate, $time) AS label,
                    seconds_at($start::VARCHAR, $rate, label) * $rate AS frame_count"""

    result = connection.execute(sql, {"start": start, "rate": frame_rate, "time": frame_count / frame_rate})

    assert result.fetchall() == [(expected, pytest.approx(frame_count))]


@pytest.mark.parametrize(
    ("start", "rate", "timecode"),
    [("10:00:00:00", 25, "10:00:00:25"), ("00:00:00;00", 30000 / 1001, "00:01:00;01"), (None, 25, "24:00:00:00")],
)
def test_seconds_at_is_null_for_timecode_that_does_not_exist(connection, start, rate, timecode):
    result = connection.execute("SELECT seconds_at($1::VARCHAR, $2, $3)", [start, rate, timecode])

    assert result.fetchall() == [(None,)]


def test_covered_seconds_counts_overlapping_intervals_once(connection):
    sql = "SELECT covered_seconds(a, b) FROM (VALUES (8, 9), (-1, 5), (1, 2), (4, 6), (7, NULL)) AS intervals(a, b)"

    assert connection.execute(sql).fetchall() == [(8,)]


def test_faces_at_accepts_each_printed_timecode(sample_index):
    index = facetracks.Index(sample_index)

    for track in index.sql("FROM appearances WHERE contains(path, '<b>') AND track_id IN (0, 4)").to_pylist():
        at_start, at_end = track["start_timecode"], track["end_timecode"]
        faces = index.ask("faces-at", track["video_id"], at_start).to_pylist()
        assert (track["track_id"], track["start_frame"], at_start) in [
            (face["track_id"], face["frame"], face["timecode"]) for face in faces
        ]
        assert at_end == f"00:00:{round(track['end_time']):02}:00"


@pytest.mark.parametrize(
    ("video", "time", "expected_message"),
    [
        ("<b>", 8, "8 is outside .*mp4, which lasts 8 s, from timecode 00:00:00:00 to 00:00:08:00"),
        ("<b>", -1, "outside"),
        ("<b>", "00:00:01:25", "does not exist in .*mp4, at 25 frames/s"),
        ("", "10:00:00:00", "outside each of the 2 videos"),
        ("", "noon", "must be seconds or H:MM:SS"),
    ],
)
def test_faces_at_rejects_time_outside_video(sample_index, video, time, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        facetracks.Index(sample_index).ask("faces-at", video, time)


@pytest.mark.parametrize(
    ("sql", "expected_message"),
    [
        ("SELECT hieght FROM tracks", "hieght"),
        ("FROM apearances", "apearances does not exist: did you mean appearances"),
        ("FROM people", "people does not exist: the views are .*tracks"),
    ],
)
def test_invalid_sql_raises_usage_error(sample_index, sql, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        facetracks.Index(sample_index).sql(sql)


@pytest.mark.parametrize("file_index", [0, -1], ids=["first file", "last file"])
def test_truncated_table_file_raises_input_error(sample_index, tmp_path, file_index):
    index_directory = shutil.copytree(sample_index, tmp_path / "index")
    failed_video = facetracks.Index(index_directory).sql("FROM videos WHERE status = 'failed'").to_pylist()[0]
    paths = [path for path in sorted(index_directory.glob("faces/*")) if failed_video["video_id"] not in path.name]
    path = paths[file_index]
    path.write_bytes(path.read_bytes()[:100])

    with pytest.raises(InputError, match=path.name):
        facetracks.Index(index_directory).table("faces")


def test_documented_sql_examples_give_expected_values(sample_index, tmp_path):
    index_directory = shutil.copytree(sample_index, tmp_path / "index")
    (video,) = facetracks.Index(sample_index).sql("FROM videos WHERE contains(path, '<b>')").to_pylist()
    entries = [{"start_time": 0, "end_time": 3, "title": "News"}, {"start_time": 3, "end_time": 8, "title": "Talk"}]
    write_schedule(str(index_directory), {video["video_id"]: entries})
    index = facetracks.Index(index_directory)

    def run_example(sql, first_value):
        """Return the rows that start with `first_value`, without that column."""
        rows = [tuple(row.values()) for row in index.sql(sql).to_pylist()]
        return sorted(row[1:] for row in rows if row[0] == first_value)

    name = Path(video["path"]).name
    people, face_hours, word, pairs, programs = read_code_blocks("queries.md", "sql")
    # Person 0 speaks alone for 4 s, and is then beside person 1 for 2 s. The last 2 s show two photos.
    assert run_example(people, name) == [(0, 6, pytest.approx(4 / 6, abs=0.15)), (1, 2, 0)]
    assert run_example(face_hours, "+One") == [(pytest.approx(6 / 3600),)]
    assert [(time, person_id) for time, _, person_id in run_example(word, name)] == [(1, 0)]
    assert run_example(pairs, name) == [(0, 1, 2)]
    assert run_example(programs, name) == [("News", 0, 3), ("Talk", 0, 3), ("Talk", 1, 2)]


def test_documented_python_examples_give_expected_values(sample_index, tmp_path, monkeypatch):
    shutil.copytree(sample_index, tmp_path / "index")
    monkeypatch.chdir(tmp_path)

    programs = read_code_blocks("queries.md", "python")
    results = []
    for program in programs:
        namespace = {}
        exec(program, namespace)
        results.append(namespace["result"])
    long_appearances, track_counts, person_seconds, best_face_heights = results
    assert sorted(long_appearances["duration"].to_pylist())[-1] == pytest.approx(4)
    assert min(long_appearances["duration"].to_pylist()) > 2
    assert sorted(count for _, count in track_counts) == [3, 5]
    assert person_seconds.max() == pytest.approx(6)
    assert len(best_face_heights) == 2
    assert all(70 < height < 120 for height in best_face_heights["h"])
    exec(read_code_blocks("tables.md", "python")[0], {})
