import shutil

import pyarrow.parquet as pq
import pytest

import facetracks
from tests.support.commands import read_tables, run_command
from tests.support.corpora import SRT_TEXT


@pytest.fixture(autouse=True)
def archive(short_recordings, shared_pool, tmp_path, monkeypatch):
    """The working directory has three recordings in `in`, with captions, metadata and a copy, indexed in `index`."""
    monkeypatch.chdir(tmp_path)
    for name, frame_count in {"a.ts": 14, "b.ts": 16, "old/b.ts": 18, "old/copy.ts": 14}.items():
        path = tmp_path / "in" / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(short_recordings[frame_count])
        path.with_suffix(".srt").write_text(SRT_TEXT)
    (tmp_path / "sheet.csv").write_text("file,channel\na.ts,One\nold/b.ts,Two\n")
    facetracks.index("in", "index", metadata="sheet.csv", processes=1)


def read_frame_counts():
    return sorted(video["frames"] for video in read_tables("index")["videos"])


def test_remove_deletes_a_recording_from_every_file(tmp_path):
    tables = read_tables("index")

    (removed,) = facetracks.remove("index", "a.ts")

    assert removed.path == str(tmp_path / "in/a.ts")
    assert read_tables("index") == {
        name: [row for row in rows if row["video_id"] != removed.video_id] for name, rows in tables.items()
    }
    for path in tmp_path.glob("index/*/*.parquet"):
        assert removed.video_id not in pq.read_table(path)["video_id"].to_pylist()
    assert (tmp_path / "in/a.ts").exists()


@pytest.mark.parametrize(("name", "message"), [("c.ts", "has no video with"), ("b.ts", "matches 2 recordings")])
def test_unknown_or_ambiguous_name_removes_nothing(name, message):
    with pytest.raises(facetracks.UsageError, match=message):
        facetracks.remove("index", ["a.ts", name])

    assert read_frame_counts() == [14, 16, 18]


def test_missing_lists_and_removes_recordings_without_any_file(tmp_path):
    (tmp_path / "in/a.ts").unlink()  # its copy remains
    (tmp_path / "in/b.ts").unlink()

    listing = run_command("remove", "index", "--missing", "--dry-run").stdout

    assert listing[18:] == f"{tmp_path}/in/b.ts\n1 video would be removed\n"
    assert read_frame_counts() == [14, 16, 18]

    assert run_command("remove", "index", "--missing").stdout == listing.replace("would be ", "")
    assert read_frame_counts() == [14, 18]


def test_missing_removes_a_recording_that_was_overwritten_by_another(tmp_path):
    shutil.move("in/old/b.ts", "in/b.ts")
    facetracks.index("in", "index", processes=1)

    facetracks.remove("index", missing=True)

    assert read_frame_counts() == [14, 18]


def test_report_deletes_the_page_of_a_removed_video(tmp_path):
    def find_mentions(text):
        return [path for path in tmp_path.glob("report/data/*") if text in path.read_text()]

    facetracks.report("index", "report")
    (removed,) = facetracks.remove("index", "a.ts")
    assert len(find_mentions(removed.video_id)) > 1

    facetracks.report("index", "report")

    assert find_mentions(removed.video_id) == []
