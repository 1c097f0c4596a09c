"""Every reader sees one whole version of a source, whenever a commit happens or is killed."""

import gc
import itertools
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.options.pipeline_options import PipelineOptions

import facetracks
from facetracks.pipelines import convert
from facetracks.pipelines.report import shards
from facetracks.pipelines.report.data_files import DataDirectory
from facetracks.transforms import storage
from facetracks.transforms.core.errors import InputError
from facetracks.transforms.query import database
from facetracks.transforms.tables.commit_log import get_copies_name
from facetracks.transforms.tables.reader import IndexReader, read_consistently
from tests.support.reports import read_overview
from tests.support.versions import SOURCE_ID, TOMBSTONE, build_version, commit_files, commit_until_killed

VERSION_SQL = """SELECT track_count AS version FROM videos
                 UNION SELECT track_id FROM tracks
                 UNION SELECT track_id FROM faces
                 UNION SELECT count(*) FROM faces GROUP BY frame, x, y"""


@pytest.fixture
def index_directory(tmp_path):
    commit_files(tmp_path / "index", build_version(2))
    return tmp_path / "index"


def query_versions(index):
    """Return the version numbers that occur in the tables."""
    return index.sql(VERSION_SQL)["version"].to_pylist()


def commit_before_first_call(monkeypatch, module, function_name, index_directory, files):
    function = getattr(module, function_name)

    def commit_and_call(*arguments):
        monkeypatch.setattr(module, function_name, function)
        commit_files(index_directory, files)
        return function(*arguments)

    monkeypatch.setattr(module, function_name, commit_and_call)


@pytest.mark.parametrize(("old_number", "new_number"), [(2, 1), (None, 1), (2, None)], ids=["replace", "add", "remove"])
def test_index_sees_whole_version_after_kill_at_any_step(tmp_path, old_number, new_number):
    old_files, new_files = (build_version(number) if number else TOMBSTONE for number in (old_number, new_number))
    for change_count in itertools.count():
        directory = tmp_path / str(change_count)
        commit_files(directory, old_files)
        earlier_index = facetracks.Index(directory)

        is_complete = commit_until_killed(directory, new_files, change_count)

        expected_number = new_number if change_count else old_number
        expected = [expected_number] if expected_number else []
        assert query_versions(facetracks.Index(directory)) == expected
        assert query_versions(earlier_index) == (expected if old_number else [])
        if is_complete:
            break


def test_index_sees_whole_version_during_concurrent_commits(index_directory):
    versions = [build_version(number) for number in range(1, 11)]
    with ThreadPoolExecutor(1) as executor:
        futures = [executor.submit(commit_files, index_directory, files) for files in versions]
        while not futures[-1].done():
            assert len(query_versions(facetracks.Index(index_directory))) == 1
    assert query_versions(facetracks.Index(index_directory)) == [10]


def test_index_on_s3_sees_whole_version_after_kill(s3_server):
    with storage.use_options(storage.get_storage_options(PipelineOptions(s3_server.arguments))):
        commit_files("s3://news/versions", build_version(2))
        earlier_index = facetracks.Index("s3://news/versions")

        commit_until_killed("s3://news/versions", build_version(1), change_count=2)

        assert query_versions(earlier_index) == [1]
        assert query_versions(facetracks.Index("s3://news/versions")) == [1]


def test_snapshot_is_deleted_with_index(index_directory, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    commit_until_killed(index_directory, build_version(1), change_count=2)
    index_files = storage.stat_files(str(index_directory))
    index = facetracks.Index(index_directory)
    assert len(list(tmp_path.iterdir())) == 2

    del index
    gc.collect()

    assert list(tmp_path.iterdir()) == [index_directory]
    assert storage.stat_files(str(index_directory)) == index_files


def test_read_consistently_ends_when_every_attempt_conflicts(tmp_path):
    source_ids = [f"{number:016}" for number in range(6)]
    counter = itertools.count()

    def commit_marker(source_id):
        commit_files(tmp_path, {f"videos/{source_id}.parquet": bytes(next(counter))}, source_id)

    def read_during_commit(reader):
        for source_id in sorted(reader.get_uncopied_ids())[:1]:
            commit_marker(source_id)
        return reader.get_uncopied_ids()

    for source_id in source_ids:
        commit_marker(source_id)
    assert read_consistently(IndexReader(tmp_path), read_during_commit) == set()


def test_stream_raises_at_end_if_source_changed_after_buffered_rows(index_directory, monkeypatch):
    monkeypatch.setattr(database, "_MAX_BUFFERED_BYTES", 0)
    batches = facetracks.Index(index_directory).stream("FROM faces")

    commit_files(index_directory, build_version(1))

    with pytest.raises(InputError, match=f"{SOURCE_ID}.parquet was replaced or removed"):
        batches.read_all()


def test_statement_with_side_effect_runs_once_after_change(index_directory):
    index = facetracks.Index(index_directory)
    index.sql("CREATE TABLE history AS SELECT DISTINCT track_id FROM tracks")
    commit_files(index_directory, build_version(1))

    index.sql("INSERT INTO history SELECT DISTINCT track_id FROM tracks")

    assert index.sql("FROM history")["track_id"].to_pylist() == [2, 1]


def test_file_reference_reads_only_planned_version(index_directory):
    commit_until_killed(index_directory, build_version(1), change_count=1)
    (reference,) = IndexReader(index_directory).create_file_references("faces").values()
    assert set(reference.read_parquet()["track_id"].to_pylist()) == {1}

    commit_files(index_directory, build_version(3))

    with pytest.raises(InputError, match="was replaced or removed"):
        reference.read_parquet()


@pytest.mark.parametrize("where", [None, "duration > 0"])
def test_convert_writes_new_version_after_commit_in_mid_job(index_directory, tmp_path, monkeypatch, where):
    commit_before_first_call(monkeypatch, convert, "_convert_videos", index_directory, build_version(1))

    (path,) = facetracks.convert(index_directory, tmp_path / "output", "mot", where=where).files

    assert {line.split(",")[1] for line in Path(path).read_text().splitlines()} == {"2"}  # `track_id` + 1


def test_report_writes_new_version_after_commit_in_mid_job(index_directory, tmp_path, monkeypatch):
    commit_before_first_call(monkeypatch, shards, "group_by_video", index_directory, build_version(1))

    facetracks.report(index_directory, tmp_path / "report")

    (name,) = read_overview(tmp_path / "report")["videos"]["file"]
    video = DataDirectory(tmp_path / "report/data").read_data(name)
    assert ({track["track_id"] for track in video["tracks"]}, list(video["boxes"])) == ({1}, ["1"])


@pytest.mark.parametrize("format", ["mot", "csv", "report"])
def test_output_has_no_trace_of_last_removed_video(index_directory, tmp_path, format):
    def find_files_of_video():
        output = tmp_path / "output"
        if format == "report":
            facetracks.report(index_directory, output)
        else:
            facetracks.convert(index_directory, output, format)
        return [path for path in output.rglob("*.*") if path.is_file() and SOURCE_ID in path.name + path.read_text()]

    assert find_files_of_video()
    commit_files(index_directory, TOMBSTONE)
    assert find_files_of_video() == []


def test_csv_rows_are_sorted_by_frame(index_directory, tmp_path):
    facetracks.convert(index_directory, tmp_path / "output", "csv")

    frames = [int(line.split(",")[2]) for line in (tmp_path / "output/faces.csv").read_text().splitlines()[1:]]
    assert frames == sorted(frames)


def test_copies_view_lists_identical_files(index_directory):
    assert facetracks.Index(index_directory).table("copies").to_pydict() == {"video_id": [], "path": []}
    rows = {"video_id": [SOURCE_ID], "path": ["/backup/talk.mp4"]}
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(rows), sink)

    commit_files(index_directory, build_version(1) | {get_copies_name(SOURCE_ID): bytes(sink.getvalue())})

    assert facetracks.Index(index_directory).table("copies").to_pydict() == rows
