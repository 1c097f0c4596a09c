"""The files that `report` writes and reuses."""

import re
from pathlib import Path

import pytest

import facetracks
from facetracks.pipelines.report import shards
from facetracks.pipelines.report.data_files import DataDirectory
from facetracks.transforms import storage
from facetracks.transforms.tables.metadata_table import write_metadata
from facetracks.transforms.tables.reader import IndexReader
from tests.support.mock_s3 import run_mock_s3
from tests.support.reports import add_video, assign_identities, read_overview
from tests.support.versions import remove_source, set_columns, update_video_row

VIDEO_IDS = [f"{number:016x}" for number in range(3)]


@pytest.fixture
def index_directory(tmp_path, monkeypatch):
    """An index of three videos, each in a shard of its own, with a report beside it."""
    monkeypatch.setattr(shards, "_MAX_MEAN_SHARD_SIZE", 1)
    for number in range(len(VIDEO_IDS)):
        add_video(tmp_path / "index", number, f"/tv/{number}.ts", [("a.srt", 0, 1, f"caption {number}")])
    assign_identities(tmp_path / "index", "1", {1: "Presenter"})
    facetracks.report(tmp_path / "index", tmp_path / "report")
    return tmp_path / "index"


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def update_report(index_directory):
    """Run `report` again, and return the IDs of the videos whose tracks it read."""
    read_ids = []
    read_rows = IndexReader.read_rows

    def record_read(reader, table_name, video_ids):
        if table_name == "tracks":
            read_ids.extend(video_ids)
        return read_rows(reader, table_name, video_ids)

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(IndexReader, "read_rows", record_read)
        facetracks.report(index_directory, index_directory.with_name("report"))
    return read_ids


def test_report_reads_only_changed_shards_and_equals_a_new_report(index_directory, tmp_path):
    assert update_report(index_directory) == []
    update_video_row(index_directory, VIDEO_IDS[1], path="/moved/1.ts")

    assert update_report(index_directory) == [VIDEO_IDS[1]]

    assert "/moved/1.ts" in read_overview(tmp_path / "report")["videos"]["path"]
    facetracks.report(index_directory, tmp_path / "new")
    assert read_files(tmp_path / "report") == read_files(tmp_path / "new")


def test_report_updates_names_and_metadata_without_reading_tracks(index_directory, tmp_path):
    assign_identities(index_directory, "1", {1: "Guest"})
    write_metadata(str(index_directory), {VIDEO_IDS[2]: {"channel": "Two"}})

    assert update_report(index_directory) == []

    overview = read_overview(tmp_path / "report")
    totals = DataDirectory(tmp_path / "report/data").read_data(overview["people"]["totals_file"])
    assert (totals["name"], totals["video_count"]) == (["Guest"], [3])
    assert overview["metadata"] == [["channel", ["", "", "Two"]]]
    assert not any(b"Presenter" in data for data in read_files(tmp_path / "report").values())


def test_report_omits_identities_of_replaced_tracks(index_directory, tmp_path):
    (path,) = index_directory.glob(f"tracks/{VIDEO_IDS[0]}*")
    path.write_bytes(set_columns("tracks", path.read_bytes(), end_time=0.123))
    update_video_row(index_directory, VIDEO_IDS[0], fingerprint="new")

    update_report(index_directory)

    people = read_overview(tmp_path / "report")["people"]
    totals = DataDirectory(tmp_path / "report/data").read_data(people["totals_file"])
    assert (people["pending_track_count"], totals["video_count"]) == (3, [2])


def test_report_restores_any_deleted_data_file(index_directory, tmp_path):
    expected_files = read_files(tmp_path / "report")
    overview = read_overview(tmp_path / "report")
    video_file, _, other_video_file = overview["videos"]["file"]
    for name in (video_file, f"{other_video_file}-0", overview["caption_files"][1], overview["people"]["totals_file"]):
        (tmp_path / f"report/data/{name}.js").unlink()

    update_report(index_directory)

    assert read_files(tmp_path / "report") == expected_files


def test_report_deletes_removed_videos_and_old_files_but_not_the_users(index_directory, tmp_path):
    data_directory = tmp_path / "report/data"
    for name in ("captions.js", "archive.js", f"{'0' * 32}.js", "notes.txt"):
        (data_directory / name).write_text("caption 1")
    remove_source(index_directory, VIDEO_IDS[1])

    update_report(index_directory)

    mentions = [path for path, data in read_files(data_directory).items() if re.search(b"caption 1|0{15}1", data)]
    assert mentions == [Path("notes.txt")]


def test_report_downloads_no_video_tables_of_an_unchanged_remote_index(index_directory, tmp_path):
    with run_mock_s3() as server, storage.use_options(server.options):
        server.objects.update({f"index/{path}": data for path, data in read_files(index_directory).items()})
        facetracks.report("s3://news/index", tmp_path / "remote")
        server.requests.clear()

        facetracks.report("s3://news/index", tmp_path / "remote")

    assert read_overview(tmp_path / "remote")["videos"]["video_id"] == VIDEO_IDS
    read_directories = {key.split("/")[1] for _, key in server.requests if key.endswith(".parquet")}
    assert read_directories == {"metadata", "identities"}
