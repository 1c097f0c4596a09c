"""The table cache, and the files that a query reads."""

import pyarrow.parquet as pq
import pytest

import facetracks
from facetracks.transforms.query import table_scans
from facetracks.transforms.tables.table_cache import TableCache
from tests.support.editing import add_video, write_rows, write_tracks_table
from tests.support.versions import SOURCE_ID, build_version, commit_files, remove_source

SECONDS_SQL = "SELECT name, end_time FROM appearances ORDER BY name"


def get_seconds(index_directory):
    return [tuple(row.values()) for row in facetracks.Index(index_directory).sql(SECONDS_SQL).to_pylist()]


@pytest.fixture
def cached_index(tmp_path, monkeypatch):
    monkeypatch.setattr(table_scans, "MIN_CACHED_SOURCES", 2)
    for name in "abc":
        add_video(tmp_path, f"/tv/{name}", 25, None, [(0, 0, 25)])
    assert get_seconds(tmp_path) == [("a", 1), ("b", 1), ("c", 1)]
    return tmp_path


def test_cache_serves_only_unchanged_videos(cached_index):
    (cached_index / "tracks" / f"{'1' * 16}-0000.parquet").write_bytes(b"the cache has these rows")
    write_tracks_table(cached_index, "2" * 16, 25, [(0, 0, 50)])
    write_rows(cached_index, "videos", "2" * 16, [{"path": "/tv/changed", "fingerprint": "1"}])
    add_video(cached_index, "/tv/d", 25, None, [(0, 0, 75)])
    (cached_index / "videos" / f"{'3' * 16}.parquet").unlink()

    for _ in ("while the cache is rewritten", "from the new cache"):
        assert get_seconds(cached_index) == [("a", 1), ("changed", 2), ("d", 3)]


def test_cache_omits_video_that_changes_while_it_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr(table_scans, "MIN_CACHED_SOURCES", 2)
    video_ids = [add_video(tmp_path, f"/tv/{name}", 25, None, []) for name in "abc"]
    index = facetracks.Index(tmp_path)
    write_rows(tmp_path, "videos", video_ids[0], [{"path": "/tv/changed", "fingerprint": "1"}])

    for opened_index in (index, facetracks.Index(tmp_path)):
        paths = opened_index.sql("SELECT path FROM videos ORDER BY path")["path"].to_pylist()
        assert paths == ["/tv/b", "/tv/c", "/tv/changed"]


def test_remove_deletes_cache(cached_index):
    facetracks.remove(cached_index, ["1" * 16])

    assert list(cached_index.glob("_work/tables/*")) == []
    assert get_seconds(cached_index) == [("b", 1), ("c", 1)]


def test_cache_does_not_restore_video_that_is_removed_while_it_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr(table_scans, "MIN_CACHED_SOURCES", 2)
    video_ids = [add_video(tmp_path, f"/tv/{name}", 25, None, []) for name in "abc"]
    store_rows = TableCache.store_rows

    def store_after_removal(cache, tables, *arguments):
        tables = list(tables)
        if (tmp_path / f"videos/{video_ids[0]}.parquet").exists():
            remove_source(tmp_path, video_ids[0])
        return store_rows(cache, tables, *arguments)

    monkeypatch.setattr(TableCache, "store_rows", store_after_removal)

    assert facetracks.Index(tmp_path).table("videos")["path"].to_pylist() == ["/tv/b", "/tv/c"]
    for path in tmp_path.glob("_work/tables/*"):
        assert "/tv/a" not in pq.read_table(path)["path"].to_pylist()


def test_query_succeeds_if_cache_cannot_be_written(tmp_path, monkeypatch):
    monkeypatch.setattr(table_scans, "MIN_CACHED_SOURCES", 2)
    for name in "ab":
        add_video(tmp_path, f"/tv/{name}", 25, None, [(0, 0, 25)])
    (tmp_path / "_work").touch()  # unlike permissions, this also stops root

    assert get_seconds(tmp_path) == [("a", 1), ("b", 1)]


@pytest.mark.parametrize("video_index", [0, 2])
def test_cache_keeps_custom_column_of_one_video(tmp_path, monkeypatch, video_index):
    monkeypatch.setattr(table_scans, "MIN_CACHED_SOURCES", 2)
    fingerprints = ["custom-1" if index == video_index else "0" for index in range(3)]
    video_ids = [add_video(tmp_path, "/tv/a", 25, None, [(0, 0, 25)], fingerprint=value) for value in fingerprints]
    for path in tmp_path.glob(f"*/{video_ids[video_index]}*"):
        pq.write_table(pq.read_table(path).add_column(0, "score", [[7]]), path)

    for _ in ("while the cache is written", "from the cache"):
        rows = facetracks.Index(tmp_path).sql("SELECT score, end_time FROM tracks ORDER BY video_id").to_pylist()
        assert rows == [{"score": 7 if index == video_index else None, "end_time": 1} for index in range(3)]


def test_damaged_cache_is_ignored(cached_index):
    cache_paths = list(cached_index.glob("_work/tables/*"))
    assert len(cache_paths) == 3
    for path in cache_paths:
        path.write_bytes(b"damaged")

    assert get_seconds(cached_index) == [("a", 1), ("b", 1), ("c", 1)]


def test_query_on_s3_downloads_only_named_tables(mock_s3):
    commit_files("s3://news/index", build_version(2))
    mock_s3.requests.clear()

    result = facetracks.Index("s3://news/index").sql("SELECT max(track_id) AS faces FROM tracks")

    assert result["faces"].to_pylist() == [2]
    assert {key.split("/")[1] for _, key in mock_s3.requests if SOURCE_ID in key} == {"videos", "tracks"}
