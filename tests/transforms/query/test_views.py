"""The joined views, and custom columns that only some videos have."""

import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import facetracks
from facetracks.transforms.query.named_queries import IDENTITY_QUERY_NAMES, NAMED_QUERIES
from facetracks.transforms.tables.reader import IndexReader


@pytest.fixture
def index_directory(sample_index, tmp_path):
    return shutil.copytree(sample_index, tmp_path / "it's [a=b]")


def get_indexed_video_ids(index_directory):
    rows = facetracks.Index(index_directory).sql("SELECT video_id FROM videos WHERE status = 'ok' ORDER BY video_id")
    return rows["video_id"].to_pylist()


def add_custom_column(index_directory, table_name, video_id, column_name, value):
    """Add a constant column to one video's file and clear its fingerprint, as a user's pipeline does."""
    (path,) = (index_directory / table_name).glob(f"{video_id}*.parquet")
    table = pq.ParquetFile(path).read()
    pq.write_table(table.append_column(column_name, pa.repeat(value, len(table))), path)

    videos_path = index_directory / "videos" / f"{video_id}.parquet"
    videos = pq.ParquetFile(videos_path).read()
    column_index = videos.column_names.index("fingerprint")
    pq.write_table(videos.set_column(column_index, "fingerprint", pa.nulls(len(videos), pa.string())), videos_path)


def get_value_by_video(index, view, column_name):
    rows = index.sql(f"SELECT DISTINCT video_id, {column_name} FROM {view}").to_pylist()
    return {row["video_id"]: row[column_name] for row in rows}


def test_joined_views_do_not_duplicate_rows(sample_index):
    index = facetracks.Index(sample_index)

    assert len(index.table("appearances")) == 8
    assert len(index.table("sightings")) == len(index.table("faces"))
    assert set(index.table("appearances")["channel"].to_pylist()) == {"+One", "007"}


@pytest.mark.parametrize(
    ("table_name", "view", "video_index"),
    [
        ("faces", "faces", 0),
        ("faces", "sightings", 1),
        ("tracks", "appearances", 0),
        ("videos", "appearances", 0),
        ("videos", "appearances", 1),
    ],
)
def test_custom_column_is_null_for_other_videos(index_directory, table_name, view, video_index):
    video_ids = get_indexed_video_ids(index_directory)
    add_custom_column(index_directory, table_name, video_ids[video_index], "brightness", 0.5)

    values = get_value_by_video(facetracks.Index(index_directory), view, "brightness")

    assert values == dict.fromkeys(video_ids) | {video_ids[video_index]: 0.5}


@pytest.mark.parametrize("uses_snapshots", [False, True], ids=["local files", "in memory, as for a live video"])
def test_videos_can_have_different_custom_columns(index_directory, monkeypatch, uses_snapshots):
    first_id, second_id = get_indexed_video_ids(index_directory)
    add_custom_column(index_directory, "faces", first_id, "brightness", 0.5)
    add_custom_column(index_directory, "faces", second_id, "label", "anchor")
    if uses_snapshots:
        monkeypatch.setattr(IndexReader, "get_live_files", IndexReader.get_table_files)

    index = facetracks.Index(index_directory)

    assert get_value_by_video(index, "faces", "brightness") == {first_id: 0.5, second_id: None}
    assert get_value_by_video(index, "faces", "label") == {first_id: None, second_id: "anchor"}


def test_custom_column_does_not_shadow_standard_column(sample_index, index_directory, tmp_path):
    video_id = get_indexed_video_ids(index_directory)[0]
    for table_name in ("faces", "tracks", "shots"):
        for column_name in ("path", "name", "timecode", "seconds", 'a "quoted" name'):
            add_custom_column(index_directory, table_name, video_id, column_name, "custom")
    original_index = facetracks.Index(sample_index)

    index = facetracks.Index(index_directory)

    for view in ("appearances", "sightings"):
        assert get_value_by_video(index, view, "path") == get_value_by_video(original_index, view, "path")
    for name in NAMED_QUERIES.keys() - IDENTITY_QUERY_NAMES:
        time = 3 if name == "faces-at" else None
        assert index.ask(name, time=time).to_pylist() == original_index.ask(name, time=time).to_pylist()
    facetracks.report(index_directory, tmp_path / "report")
