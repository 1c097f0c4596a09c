"""Fixtures that start a real Dask cluster, Flink cluster and S3 server, all on loopback."""

import json
import shutil
import subprocess
import sys
from contextlib import suppress
from typing import Any, NamedTuple

import pytest

from facetracks.transforms import storage
from tests.support.commands import ROOT, read_tables, run_command, start_process, wait_until
from tests.support.mock_s3 import run_mock_s3
from tests.support.stream_server import find_free_port, write_hls_segments

FLINK_SCRIPT = ROOT / "deploy/flink/cluster.sh"
SHORT_CHUNKS = "--chunk-seconds", 1


class Service(NamedTuple):
    arguments: list[str]  # the Beam options that select it
    client: Any


def count_checkpoints(index_directory):
    return len(list(index_directory.glob("_work/*/*.npz")))


def prepare_watch(video, inbox, output):
    """Return the command that serves `video` as a live stream, and the arguments that watch it and a new `inbox`.

    The port is fixed, so both must run in a network namespace of their own.
    """
    inbox.mkdir()
    segment_directory = inbox.with_name("hls")
    write_hls_segments(video, segment_directory, 1, repeat_count=15)
    server_command = sys.executable, ROOT / "tests/support/stream_server.py", segment_directory, 8000
    return server_command, ("watch", "news=http://127.0.0.1:8000/live.m3u8", inbox, "--output", output, "--settle", 1)


@pytest.fixture(scope="session")
def cluster_videos(sample_video, tmp_path_factory):
    """A directory with a short video and its captions, a long video, and a file that is no video."""
    directory = tmp_path_factory.mktemp("videos")
    shutil.copy(sample_video, directory / "short [1].mp4")
    write_hls_segments(sample_video, directory / ".hls", 1000, repeat_count=5)
    shutil.copy(directory / ".hls" / "all0.ts", directory / "long.ts")
    (directory / "short [1].en.srt").write_text("1\n00:00:01,000 --> 00:00:02,000\nHello\n")
    (directory / "junk.mp4").write_text("junk")
    return directory


@pytest.fixture(scope="session")
def local_tables(cluster_videos, tmp_path_factory):
    """The tables of `cluster_videos` from a local run with `SHORT_CHUNKS`."""
    index_directory = tmp_path_factory.mktemp("local")
    assert run_command("index", cluster_videos, "--output", index_directory, *SHORT_CHUNKS).returncode == 1
    return read_tables(index_directory)


@pytest.fixture(scope="module")
def dask_cluster():
    from distributed import Client

    program = sys.executable, "-m", "dask"
    address = f"tcp://127.0.0.1:{find_free_port()}"
    no_dashboard = "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
    worker_options = "--host", "127.0.0.1", "--nworkers", 2, "--nthreads", 1
    with (
        start_process(*program, "scheduler", "--host", address, *no_dashboard),
        start_process(*program, "worker", address, *worker_options, *no_dashboard),
        Client(address, timeout=60, set_as_default=False) as client,
    ):
        client.wait_for_workers(2)
        yield Service(["--runner", "DaskRunner", "--dask_client_address", address], client)


@pytest.fixture
def flink_directory(tmp_path, monkeypatch):
    """The state directory of a running Flink cluster."""
    directory = tmp_path / "flink"
    monkeypatch.setenv("FLINK_STATE", str(directory))
    try:
        subprocess.run([FLINK_SCRIPT, "start"], check=True)
        yield directory
    finally:
        subprocess.run([FLINK_SCRIPT, "stop"], check=True)


@pytest.fixture(scope="module")
def s3_host():
    return "127.0.0.1"


@pytest.fixture(scope="module")
def s3_server(s3_host, tmp_path_factory):
    """A SeaweedFS server with an empty bucket `news`."""
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS")
    import boto3
    import botocore

    directory = tmp_path_factory.mktemp("s3")
    ports = {name: find_free_port() for name in ("master", "volume", "filer", "s3")}
    user = {"name": "tv", "credentials": [{"accessKey": "key", "secretKey": "s3cret"}], "actions": ["Admin"]}
    (directory / "s3.json").write_text(json.dumps({"identities": [user]}))
    arguments = [f"-ip={s3_host}", "-dir=.", "-s3", "-s3.config=s3.json", "-s3.port.iceberg=0"]
    arguments += ["-master.telemetry=false", "-master.volumeSizeLimitMB=100", "-volume.max=30"]
    arguments += ["-volume.minFreeSpace=0"]
    for name, port in ports.items():
        arguments += [f"-{name}.port={port}", f"-{name}.port.grpc={find_free_port()}"]
    endpoint = {"endpoint_url": f"http://{s3_host}:{ports['s3']}", "region_name": "us-east-1"}
    client = boto3.client("s3", aws_access_key_id="key", aws_secret_access_key="s3cret", **endpoint)

    def create_bucket():
        with suppress(botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
            return client.create_bucket(Bucket="news")

    with start_process("weed", "server", *arguments, cwd=directory):
        wait_until(create_bucket)
        options = endpoint | {"access_key_id": "key", "secret_access_key": "s3cret"}
        yield Service([f"--s3_{name}={value}" for name, value in options.items()], client)


@pytest.fixture
def mock_s3():
    """A mock of AWS, which `storage` uses for the duration of the test."""
    with run_mock_s3() as server, storage.use_options(server.options):
        yield server


def remove_location(tables):
    """Return `tables` with file names as ids, and without the columns that depend on a file's location."""
    names = {video["video_id"]: video["path"].rpartition("/")[2] for video in tables["videos"]}
    cleared_columns = dict.fromkeys(("path", "source_modified", "fingerprint", "captions_fingerprint"))
    return {
        table_name: sorted(
            (row | cleared_columns | {"video_id": names[row["video_id"]]} for row in rows),
            key=lambda row: row["video_id"],
        )
        for table_name, rows in tables.items()
    }


def download_prefix(client, prefix, directory):
    for entry in client.list_objects_v2(Bucket="news", Prefix=f"{prefix}/").get("Contents", []):
        path = directory / entry["Key"].removeprefix(f"{prefix}/")
        path.parent.mkdir(parents=True, exist_ok=True)
        client.download_file("news", entry["Key"], path)
    return directory
