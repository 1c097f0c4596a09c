"""A Dask cluster whose scheduler and two workers share nothing but a network and an S3 server.

Each host has its own network and mount namespaces. A bridge connects them to the tests' namespace, which must have no
other network: unshare --map-root-user --net .venv/bin/python -m pytest -m hosts
"""

import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest

import facetracks
from facetracks.models.registry import get_weights_path
from tests.support.audio_tracks import Track, write_tracks
from tests.support.clusters import SHORT_CHUNKS, Service, download_prefix, remove_location
from tests.support.commands import COMMAND, read_tables, run_command, start_process, wait_until
from tests.support.text_to_speech import TEST_MODEL, synthesize_sentences

pytestmark = pytest.mark.hosts

BRIDGE_ADDRESS = "10.0.0.1"
HOST_ADDRESSES = {"scheduler": "10.0.0.2", "worker1": "10.0.0.3", "worker2": "10.0.0.4"}
SCHEDULER_URL = f"tcp://{HOST_ADDRESSES['scheduler']}:8786"


def run_ip(arguments, host=()):
    subprocess.run([*host, "ip", *arguments.split()], check=True)


@pytest.fixture(scope="module")
def s3_host():
    """The address of a new bridge. This overrides the loopback address of `s3_server`."""
    addresses = subprocess.check_output(["ip", "-oneline", "address"])
    assert not addresses, "run the tests in a new network namespace"
    run_ip("link set lo up")
    run_ip("link add name hub up type bridge")
    run_ip(f"address add {BRIDGE_ADDRESS}/24 dev hub")
    return BRIDGE_ADDRESS


def create_host(stack, name, private_directory):
    """Return the prefix that runs a command on a new host, where `private_directory` is empty."""
    process = stack.enter_context(start_process("unshare", "--net", "--mount", "sh", "-c", "echo up; sleep infinity"))
    wait_until(process.read_output)
    host = "nsenter", f"--target={process.pid}", "--net", "--mount", f"--wd={os.getcwd()}"
    subprocess.run([*host, "mount", "--types", "tmpfs", "tmpfs", private_directory], check=True)
    run_ip(f"link add name {name} master hub up type veth peer name uplink netns {process.pid}")
    for arguments in ("link set lo up", "link set uplink up", f"address add {HOST_ADDRESSES[name]}/24 dev uplink"):
        run_ip(arguments, host)
    return *host, "env", f"TMPDIR={private_directory}"


@pytest.fixture(scope="module")
def cluster(s3_server, cluster_videos, tmp_path_factory):
    """The options of the cluster and of S3, and the S3 client. The videos are under `s3://news/in`."""
    from distributed import Client

    for path in cluster_videos.glob("[!.]*"):
        s3_server.client.upload_file(path, "news", f"in/{path.name}")
    program = sys.executable, "-m", "dask"
    with ExitStack() as stack:
        for name, address in HOST_ADDRESSES.items():
            host = create_host(stack, name, tmp_path_factory.getbasetemp())
            role = ["scheduler"] if name == "scheduler" else ["worker", SCHEDULER_URL, "--nthreads", 1]
            options = "--host", address, "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
            stack.enter_context(start_process(*host, *program, *role, *options))
        with Client(SCHEDULER_URL, timeout=120, set_as_default=False) as client:
            client.wait_for_workers(2)
        dask_arguments = "--runner", "DaskRunner", "--dask_client_address", SCHEDULER_URL
        yield Service([*dask_arguments, *s3_server.arguments], s3_server.client)


def test_model_file_reaches_other_hosts(cluster, cluster_videos, tmp_path):
    options = "--model", shutil.copy(get_weights_path("default"), tmp_path), *SHORT_CHUNKS
    run_command("index", cluster_videos / "short [1].mp4", "--output", tmp_path / "local", *options)

    result = run_command("index", "s3://news/in/s*.mp4", "--output", "s3://news/model", *options, *cluster.arguments)

    assert result.returncode == 0, result.stderr
    tables = read_tables(download_prefix(cluster.client, "model", tmp_path / "remote"))
    assert remove_location(tables) == remove_location(read_tables(tmp_path / "local"))


def test_transcribe_identify_and_export_equal_local_runs(cluster, sample_index, tmp_path):
    source_directory = tmp_path / "sources"
    source_directory.mkdir()
    shutil.copy(next(sample_index.parent.glob("=*.mp4")), source_directory / "show.mp4")
    write_tracks(source_directory / "speech.ts", Track([synthesize_sentences(6, {1: "Good morning."})], "mp2"))
    for path in source_directory.iterdir():
        cluster.client.upload_file(path, "news", f"sources/{path.name}")

    def run_commands(sources, output, *arguments):
        export_options = "--format", "syncnet", "--all-faces", "--min-height", 1, "--output", f"{output}/corpus"
        for command in (
            ("index", sources, "--output", f"{output}/index"),
            ("transcribe", f"{output}/index", "--model", TEST_MODEL, "--language", "en"),
            ("identify", f"{output}/index"),
            ("export", f"{output}/index", *export_options),
        ):
            result = run_command(*command, *arguments)
            assert result.returncode == 0, result.stderr

    def read_results(directory):
        tables = remove_location(read_tables(directory / "index"))
        identities = facetracks.Index(directory / "index").table("identities").to_pylist()
        return tables, identities, {path.name: path.read_bytes() for path in directory.glob("corpus/**/*.wav")}

    run_commands(source_directory, tmp_path / "local")
    run_commands("s3://news/sources", "s3://news/chain", *cluster.arguments)

    tables, identities, audio_files = read_results(download_prefix(cluster.client, "chain", tmp_path / "remote"))
    assert tables["captions"] and identities and audio_files
    assert (tables, identities, audio_files) == read_results(tmp_path / "local")


@pytest.mark.parametrize("outage_seconds", [10, 60], ids=["before Dask's timeout", "after Dask's timeout"])
def test_network_outage_of_worker_does_not_change_tables(cluster, local_tables, tmp_path, outage_seconds):
    prefix = f"outage{outage_seconds}"
    arguments = "index", "s3://news/in", "--output", f"s3://news/{prefix}", *SHORT_CHUNKS, *cluster.arguments

    with start_process(COMMAND, *arguments) as job:
        wait_until(lambda: cluster.client.list_objects_v2(Bucket="news", Prefix=f"{prefix}/_work/")["KeyCount"] > 8)
        run_ip("link set worker1 nomaster")  # packets are lost, and neither side is notified
        time.sleep(outage_seconds)
        run_ip("link set worker1 master hub")
        assert job.wait(400) == 1
        assert "2 videos" in job.read_output()

    tables = read_tables(download_prefix(cluster.client, prefix, tmp_path))
    assert remove_location(tables) == remove_location(local_tables)
