"""Matching the rows of a metadata file to videos."""

import pytest

from facetracks.transforms.core.errors import UsageError
from facetracks.transforms.inputs.metadata import read_metadata

VIDEO_PATHS = {path: [path] for path in ["/tv/2024/Café.mp4", "/tv/2024/news.ts", "/tv/2025/news.ts"]}


@pytest.fixture
def csv_path(tmp_path):
    return tmp_path / "metadata.csv"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("file,Air time,Path\nCafé.mp4,01/02/2024,x\n2025/news.ts,007,\nother.ts,1,2\n", "utf-8"),
        (
            'Schedule;;\r\n\r\nAir time;file;path\r\n01/02/2024; CAFE\u0301 ;"x"\r\n;;\r\n007;2025\\news.ts\r\n',
            "utf-8-sig",
        ),
        ("file\tAir time\tPath\t\nCafé\t01/02/2024\tx\t\n/tv/2025/news.ts\t007\t\t\n", "utf-16"),
    ],
)
def test_read_metadata_accepts_spreadsheet_exports(csv_path, text, encoding):
    csv_path.write_bytes(text.encode(encoding))

    assert read_metadata(csv_path, VIDEO_PATHS).rows == {
        "/tv/2024/Café.mp4": {"air_time": "01/02/2024", "meta_path": "x"},
        "/tv/2025/news.ts": {"air_time": "007"},
    }


@pytest.mark.parametrize(
    ("text", "expected_cause"),
    [
        ("file,a\nnews.ts,1\n", "line 2: news.ts matches 2 videos"),
        ("file,a\nCafé,1\nCafé.mp4,2\n", "line 3: Café.mp4 has an earlier row"),
        ("file,a\nCafé,1,2\n", "line 2 has more cells"),
        ("old.ts,bbc\nCafé,1\n", "needs a row of column names"),
        ("Café,1\n", "needs a row of column names"),
        ("file,a\nother,1\n", "none of its columns"),
    ],
)
def test_read_metadata_rejects_ambiguous_file(csv_path, text, expected_cause):
    csv_path.write_text(text)

    with pytest.raises(UsageError, match=rf"metadata\.csv: .*{expected_cause}"):
        read_metadata(csv_path, VIDEO_PATHS)


def test_read_metadata_distinguishes_ids_from_names_and_data_from_header(csv_path):
    csv_path.write_text("id,file,title,\n0,old.mp4,Old,note\n1,2.mp4,Two,\n2,7.mp4,Seven,\n")

    assert read_metadata(csv_path, {"/v/2.mp4": ["/v/2.mp4"]}).rows == {"/v/2.mp4": {"id": "1", "title": "Two"}}


@pytest.mark.parametrize(
    "cell",
    [
        r"D:\Archive\2024\news.ts",
        r"D:\Archive\2024\NEWS",
        r"\\server\share\2024\news.ts",
        r"..\old\2024\news.ts",
        "/Volumes/archive/2024/news.ts",
        "s3://bucket/2024/news.ts",
        r'"""D:\Archive\2024\news.ts"""',
    ],
)
def test_read_metadata_matches_longest_common_suffix(csv_path, cell):
    csv_path.write_text(f"file,title\n{cell},News\n")

    assert read_metadata(csv_path, VIDEO_PATHS).rows == {"/tv/2024/news.ts": {"title": "News"}}


@pytest.mark.parametrize(
    ("cells", "expected_unmatched_lines"),
    [
        pytest.param([r"D:\2023\Café.mp4"], [], id="renamed directory"),
        pytest.param([r"D:\2023\Café.mp4", r"D:\2024\Café.mp4"], [3], id="another row matches better"),
        pytest.param([r"D:\2022\Café.mp4", r"D:\2023\Café.mp4"], [3, 4], id="two rows match equally"),
        pytest.param([r"D:\2023\news.ts"], [3], id="two videos match equally"),
    ],
)
def test_read_metadata_uses_only_unambiguous_suffix(csv_path, cells, expected_unmatched_lines):
    csv_path.write_text("file,title\n2025/news.ts,News\n" + "".join(f"{cell},{cell}\n" for cell in cells))

    sheet = read_metadata(csv_path, VIDEO_PATHS)

    assert [line_number for line_number, _ in sheet.unmatched_rows] == expected_unmatched_lines
    assert len(sheet.rows) == 1 + len(cells) - len(expected_unmatched_lines)


def test_read_metadata_does_not_match_end_of_date(csv_path):
    csv_path.write_text("date,file\n01/02/2024,2024\n")

    assert read_metadata(csv_path, {"a": ["/tv/2024.mp4"]}).rows == {"a": {"date": "01/02/2024"}}


def test_read_metadata_prefers_video_id_to_ambiguous_name(csv_path):
    csv_path.write_text("name,video_id,title\nnews.ts,0123456789abcdef,News\n")
    paths_by_key = {"a": ["/2024/news.ts", "0123456789abcdef"], "b": ["/2025/news.ts", "fedcba9876543210"]}

    assert read_metadata(csv_path, paths_by_key).rows == {"a": {"meta_name": "news.ts", "title": "News"}}


def test_read_metadata_merges_rows_of_copies(csv_path):
    csv_path.write_text("file,title,tape\nD:\\tv\\news.ts,News,\nD:\\backup\\news.ts,,7\nnews.ts,News,\n")

    sheet = read_metadata(csv_path, {"a": ["/tv/news.ts", "/backup/news.ts"]})

    assert sheet.rows == {"a": {"title": "News", "tape": "7"}}
    assert sheet.unmatched_rows == []


def test_read_metadata_reports_unmatched_rows_with_line_numbers(csv_path):
    csv_path.write_text('Schedule\nfile,title\nold.ts,"Two\nlines"\nCafé,Talk\n,\nfile,title\n,No name\nnew.ts,Film\n')

    assert read_metadata(csv_path, VIDEO_PATHS).unmatched_rows == [(3, "old.ts"), (8, ""), (9, "new.ts")]
