"""The file of `--metadata`, and the `metadata` table."""

import pyarrow.parquet as pq
import pytest

from facetracks.transforms.core.errors import UsageError
from facetracks.transforms.inputs.metadata import read_metadata
from facetracks.transforms.tables.metadata_table import delete_metadata, write_metadata

VIDEO_PATHS = {path: [path] for path in ["/tv/a.mp4", "/tv/b.mp4"]}


@pytest.fixture
def csv_path(tmp_path):
    return tmp_path / "metadata.csv"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        pytest.param("file|title\na.mp4|News, late\n", {"title": "News, late"}, id="pipe delimiter"),
        pytest.param("file,guests\na.mp4,A;B;C\n", {"guests": "A;B;C"}, id="semicolons in a value"),
        pytest.param("file;Last, first\na.mp4;Smith, Ann\n", {"last_first": "Smith, Ann"}, id="comma in every row"),
        pytest.param("file,title\na.mp4,'Allo 'Allo\nc.mp4,'Tis so'\n", {"title": "'Allo 'Allo"}, id="apostrophes"),
        pytest.param('file, title\na.mp4, "News, late"\n', {"title": "News, late"}, id="space before quote"),
        pytest.param('sep=;\nfile;title\na.mp4;"News\nlate"\n', {"title": "News\nlate"}, id="multiline value"),
    ],
)
def test_read_metadata_detects_dialect(csv_path, text, expected):
    csv_path.write_text(text)

    assert read_metadata(csv_path, VIDEO_PATHS).rows == {"/tv/a.mp4": expected}


@pytest.mark.parametrize(
    ("text", "expected_cause"),
    [
        ('file,title\na.mp4,"News\nlate"\nb.mp4,Talk,early\n', "line 4 has more cells"),
        ('file,title\na.mp4,"News\nb.mp4,Talk\n', "line 2: a quote is not closed"),
        ('file,title\nx.mp4,"News\nD:\\b.mp4,Talk\na.mp4,Film"\na.mp4,\n', "line 2: a quote is not closed"),
        ("Schedule\nfile,Air time,air_time\na.mp4,1,2\n", "line 2: duplicate column name air_time"),
    ],
)
def test_read_metadata_reports_line_of_invalid_row(csv_path, text, expected_cause):
    csv_path.write_text(text)

    with pytest.raises(UsageError, match=rf"metadata\.csv: {expected_cause}"):
        read_metadata(csv_path, VIDEO_PATHS)


def test_read_metadata_does_not_match_decimals_to_numeric_file_names(csv_path):
    csv_path.write_text("file;Length, min\n1.mp4;12,5\n5.mp4;30,1\n")

    assert read_metadata(csv_path, {path: [path] for path in ["/tv/1.mp4", "/tv/5.mp4"]}).rows == {
        "/tv/1.mp4": {"length_min": "12,5"},
        "/tv/5.mp4": {"length_min": "30,1"},
    }


def test_read_metadata_skips_title_that_contains_delimiter(csv_path):
    csv_path.write_text("Schedule, week 1\nfile,title\na.mp4,News\n")

    assert read_metadata(csv_path, VIDEO_PATHS).rows == {"/tv/a.mp4": {"title": "News"}}


def test_read_metadata_rejects_empty_file(csv_path):
    csv_path.touch()

    with pytest.raises(UsageError, match=r"metadata\.csv: "):
        read_metadata(csv_path, VIDEO_PATHS)


def test_read_metadata_rejects_missing_file(csv_path):
    with pytest.raises(UsageError, match=r"metadata\.csv: No such file"):
        read_metadata(csv_path, VIDEO_PATHS)


def read_stored_rows(index_directory):
    return pq.read_table(index_directory / "metadata" / "metadata.parquet").to_pylist()


def attach_sheet(csv_path, text):
    csv_path.write_text(text)
    write_metadata(str(csv_path.parent), read_metadata(csv_path, {"a": ["/tv/a.mp4"], "b": ["/tv/b.mp4"]}).rows)


def test_second_sheet_adds_columns_and_replaces_only_filled_cells(csv_path, tmp_path):
    attach_sheet(csv_path, "file,channel,title\na.mp4,One,News\nb.mp4,Two,Talk\n")

    attach_sheet(csv_path, "file,title,rights\na.mp4,Late news,\nb.mp4,,open\n")

    assert read_stored_rows(tmp_path) == [
        {"video_id": "a", "channel": "One", "title": "Late news", "rights": None},
        {"video_id": "b", "channel": "Two", "title": "Talk", "rights": "open"},
    ]


def test_null_cell_clears_value_and_drops_empty_column(csv_path, tmp_path):
    attach_sheet(csv_path, "file,chanel,title\na.mp4,One,News\nb.mp4,,Talk\n")

    attach_sheet(csv_path, "file,chanel,title\na.mp4,NULL,NULL\n")

    assert read_stored_rows(tmp_path) == [{"video_id": "a", "title": None}, {"video_id": "b", "title": "Talk"}]


def test_delete_metadata_deletes_rows_and_their_columns(tmp_path):
    write_metadata(str(tmp_path), {"a": {"channel": "One"}, "b": {"title": "Talk"}})

    delete_metadata(str(tmp_path), ["a", "unknown"])
    assert read_stored_rows(tmp_path) == [{"video_id": "b", "title": "Talk"}]

    delete_metadata(str(tmp_path), ["b"])
    assert pq.read_schema(tmp_path / "metadata" / "metadata.parquet").names == ["video_id"]


def test_delete_metadata_creates_no_table(tmp_path):
    delete_metadata(str(tmp_path), ["a"])

    assert not list(tmp_path.iterdir())
