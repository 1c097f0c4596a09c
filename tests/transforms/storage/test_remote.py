import os
import time

import apache_beam as beam
import pyarrow.dataset as ds
import pytest
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.testing.util import assert_that, equal_to

import facetracks
from facetracks.transforms import storage
from tests.support.clusters import SHORT_CHUNKS, download_prefix, remove_location
from tests.support.commands import COMMAND, read_tables, run_command, start_process, wait_until
from tests.support.file_trees import LISTINGS, list_relative_paths, write_tree


@pytest.fixture(scope="module")
def s3(s3_server, cluster_videos):
    """The server, with the short video, its captions and the junk file under `s3://news/in`."""
    for path in cluster_videos.glob("[js]*"):
        s3_server.client.upload_file(path, "news", f"in/{path.name}")
    return s3_server


def test_index_reads_and_writes_s3_on_dask(s3, dask_cluster, local_tables, tmp_path):
    options = "--output", "s3://news/out", *SHORT_CHUNKS, *s3.arguments
    expected = {
        name: [row for row in rows if row["video_id"] != "long.ts"]
        for name, rows in remove_location(local_tables).items()
    }

    result = run_command("index", "s3://news/in", *options, *dask_cluster.arguments)

    assert result.returncode == 1, result.stderr
    assert "1 video" in result.stdout, result.stderr
    assert remove_location(read_tables(download_prefix(s3.client, "out", tmp_path))) == expected
    assert not (tmp_path / "_work").exists()
    assert "1 file skipped" in run_command("index", "s3://news/in/s*.mp4", *options).stdout

    names = "AWS_ENDPOINT_URL", "AWS_DEFAULT_REGION", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"
    environment = os.environ | {name: argument.partition("=")[2] for name, argument in zip(names, s3.arguments)}
    query = run_command("query", "s3://news/out", "SELECT count(*) FROM faces", "--format", "csv", env=environment)
    assert query.stdout.split()[-1] == str(len(expected["faces"]))


def test_user_step_reads_frames_from_s3(s3):
    with beam.Pipeline(options=facetracks.beam_options(s3.arguments)) as pipeline:
        runs = pipeline | beam.Create(["s3://news/in/short [1].mp4"]) | facetracks.DecodeFrames()
        assert_that(runs | beam.Map(lambda run: sum(1 for _ in run.frames)), equal_to([200]))


def test_users_file_system_options_are_kept(s3, tmp_path, monkeypatch):
    users_options = PipelineOptions(["--project=mine", "--s3_endpoint_url=http://127.0.0.1:9"])
    monkeypatch.setattr(FileSystems, "_pipeline_options", users_options)

    summary = facetracks.index("s3://news/in/s*.mp4", tmp_path, beam_arguments=s3.arguments)

    assert summary.tracks == 3
    assert FileSystems._pipeline_options is users_options
    assert storage.get_options() == {}


def test_open_file_reads_ranges(s3):
    data = os.urandom(3_000_000)
    options = storage.get_storage_options(facetracks.beam_options(s3.arguments))

    with storage.use_options(options):
        storage.write_atomically("s3://news/large", data, "")
        with storage.open_file("s3://news/large") as file:
            for offset in (2_000_000, 10):
                file.seek(offset)
                assert file.read(100_000) == data[offset : offset + 100_000]


def test_listings_equal_those_of_a_local_directory(s3, tmp_path):
    options = storage.get_storage_options(facetracks.beam_options(s3.arguments))
    for key, data in write_tree(tmp_path).items():
        if not key.endswith("$") and (data or key.endswith("/")):  # SeaweedFS has real directories
            s3.client.put_object(Bucket="news", Key=f"tree/{key}", Body=data)

    with storage.use_options(options):
        for function, argument in LISTINGS:
            expected = list_relative_paths(function, tmp_path, argument)
            assert list_relative_paths(function, "s3://news/tree", argument) == expected, (function, argument)


def test_wrong_key_is_reported_without_the_key(s3, tmp_path):
    result = run_command("index", "s3://news/in", "--output", tmp_path, *s3.arguments, "--s3_secret_access_key=wr0ng")

    assert result.returncode == 1
    assert "wr0ng" not in result.stderr
    assert "Traceback" not in result.stderr
    assert "s3://news/in" in result.stderr
    assert "Forbidden" in result.stderr or "SignatureDoesNotMatch" in result.stderr


def test_watch_indexes_a_new_object(s3, sample_video, tmp_path):
    with start_process(COMMAND, "watch", "s3://news/inbox", "--output", "s3://news/watched", *s3.arguments) as job:
        time.sleep(3)
        s3.client.upload_file(sample_video, "news", "inbox/new.mp4")
        wait_until(lambda: "new.mp4: ok" in job.read_output() or job.poll() is not None)
        job.terminate()
        assert job.wait(30) == 0, job.read_output()

    assert ds.dataset(download_prefix(s3.client, "watched", tmp_path) / "faces").count_rows() > 200
