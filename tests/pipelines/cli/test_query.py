"""The `query` command."""

import csv
import io
import json
import re
import signal
import subprocess

import pytest

import facetracks
from facetracks.transforms.query.named_queries import IDENTITY_QUERY_NAMES, NAMED_QUERIES
from tests.support.commands import COMMAND, run_command


def query_rows(index_directory, *arguments):
    result = run_command("query", index_directory, *arguments, "--format", "json")
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)


def test_screen_time_by_person_counts_photos_separately(sample_index):
    rows = query_rows(sample_index, "screen-time-by-person", "--video", "<b>")

    actual = [(row["person_id"], row["seconds"], row["photo_seconds"]) for row in rows]
    assert actual == [(0, 6, 0), (1, 2, 2), (2, 0, 2)]


def test_screen_time_by_video_counts_overlapping_tracks_once(sample_index):
    video = query_rows(sample_index, "screen-time-by-video")[0]

    assert (video["duration"], video["face_seconds"], video["photo_seconds"], video["people"]) == (8, 6, 2, 2)


def test_talking_heads_lists_speaking_track(sample_index):
    (track,) = query_rows(sample_index, "talking-heads", "--video", "<b>")

    assert (track["track_id"], track["seconds"]) == (0, 4)


def test_group_shots_accepts_video_id(sample_index):
    (video,) = facetracks.Index(sample_index).sql("FROM videos WHERE contains(path, '<b>')").to_pylist()

    rows = query_rows(sample_index, "group-shots", "--video", video["video_id"])

    assert [(row["start_time"], row["faces"]) for row in rows] == [(4, 2), (6, 2)]


def test_faces_at_lists_faces_from_left_to_right(sample_index):
    rows = query_rows(sample_index, "faces-at", "--time", "0:05.02", "--video", "<b>")

    assert [(row["frame"], row["person_id"]) for row in rows] == [(125, 1), (125, 0)]


def test_query_without_sql_lists_columns_and_valid_examples(sample_index):
    description = run_command("query", sample_index).stdout

    for name in ("appearances", "left_eye_x", "channel", "faces-at"):
        assert name in description
    examples = re.findall(r'"(SELECT .*)"', description)
    assert examples
    for sql in examples:
        assert run_command("query", sample_index, sql).returncode == 0, sql


def test_query_escapes_formulas_in_csv_and_control_characters_in_table(sample_index):
    sql = """SELECT name, channel, -1 AS n, [1, 2] AS list, chr(27) || '[2J' AS "=x"
             FROM appearances ORDER BY name LIMIT 1"""

    csv_output = run_command("query", sample_index, sql, "--format", "csv").stdout
    table_output = run_command("query", sample_index, sql).stdout

    assert list(csv.reader(io.StringIO(csv_output))) == [
        ["name", "channel", "n", "list", "'=x"],
        ["'=a'[1] <b>&.mp4", "'+One", "-1", "[1, 2]", "\x1b[2J"],
    ]
    assert "\\x1b[2J" in table_output


def test_query_exits_silently_when_pipe_closes(sample_index):
    command = [COMMAND, "query", sample_index, "FROM range(1000000)", "--format", "csv"]

    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        error_output = process.stderr.read()

    assert (process.returncode, error_output) == (-signal.SIGPIPE, b"")


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["SELECT hieght FROM tracks"], "hieght"),
        (["SELEC 1"], "syntax error"),
        (["SELECT path::INT FROM videos"], "Conversion"),
        (["screen-time"], "screen-time-by-person"),
        (["Talking_Heds"], "did you mean talking-heads?"),
        (["faces-at"], "requires time"),
        (["group-shots", "--video", "nothing"], "no video"),
    ],
)
def test_invalid_query_prints_one_line_and_exits_with_2(sample_index, arguments, expected_message):
    result = run_command("query", sample_index, *arguments)

    assert (result.returncode, result.stdout) == (2, "")
    assert len(result.stderr.splitlines()) == 1
    assert expected_message in result.stderr


def test_query_rejects_directory_that_is_not_an_index(tmp_path):
    result = run_command("query", tmp_path)

    assert "is not an index" in result.stderr
    assert result.returncode == 2


def test_metadata_columns_can_have_any_name(sample_video, tmp_path):
    metadata_path = tmp_path / "metadata.csv"
    index_directory = tmp_path / "index"
    for header in ("Time,frame,faces,people,max_faces,seconds", "Channel,a,b,c,d,e"):
        metadata_path.write_text(f"file,{header}\n{sample_video.stem},1,2,3,4,5,6\n")

        facetracks.index(sample_video, index_directory, metadata=metadata_path)

        index = facetracks.Index(index_directory)
        assert index.table("videos").column_names[-6:] == header.lower().split(",")
        names = [name for name in NAMED_QUERIES if name not in IDENTITY_QUERY_NAMES]
        row_counts = {name: len(index.ask(name, time=3 if name == "faces-at" else None)) for name in names}
        assert [row_counts[name] for name in ("screen-time-by-video", "group-shots", "faces-at")] == [1, 1, 2]
        facetracks.report(index_directory, tmp_path / "report")
    assert query_rows(index_directory, "SELECT a, b AS a FROM videos") == [{"a": "2", "a_1": "3"}]
