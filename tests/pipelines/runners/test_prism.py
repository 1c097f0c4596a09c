"""Batch and streaming jobs on Prism, which Beam's own DirectRunner prefers.

Prism listens on every interface, so the tests' namespace must have no network but loopback:
unshare --map-root-user --net .venv/bin/python -m pytest -m prism
"""

import os
import shutil
import signal
import subprocess
from contextlib import suppress

import pytest

import facetracks
from tests.support.clusters import SHORT_CHUNKS, prepare_watch
from tests.support.commands import COMMAND, read_tables, run_command, start_process, wait_until

pytestmark = pytest.mark.prism


@pytest.fixture(scope="module")
def prism_arguments():
    assert not subprocess.check_output(["ip", "-oneline", "address"]), "run the tests in a new network namespace"
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    assert shutil.which("prism"), "prism must be on the path"
    return "--runner", "PrismRunner", "--prism_location", shutil.which("prism")


def test_index_equals_local_run(prism_arguments, cluster_videos, local_tables, tmp_path):
    result = run_command("index", cluster_videos, "--output", tmp_path, *SHORT_CHUNKS, *prism_arguments)

    assert (result.returncode, "2 videos" in result.stdout) == (1, True), result.stderr
    assert read_tables(tmp_path) == local_tables


def test_watch_follows_stream_and_directory(prism_arguments, sample_video, tmp_path):
    inbox, output = tmp_path / "in", tmp_path / "out"
    server_command, watch_arguments = prepare_watch(sample_video, inbox, output)

    def count_frames(path_suffix):
        with suppress(ValueError):
            videos = facetracks.Index(output).table("videos").to_pylist()
            return sum(row["frames"] for row in videos if row["path"].endswith(path_suffix))
        return 0

    with start_process(*server_command), start_process(COMMAND, *watch_arguments, *prism_arguments) as job:
        wait_until(lambda: count_frames("/news") > 100 or job.poll() is not None)
        assert job.poll() is None, job.read_output()
        shutil.copy(sample_video, inbox / "first.mp4")
        wait_until(lambda: count_frames("first.mp4") == 200)

        os.killpg(job.pid, signal.SIGINT)
        assert job.wait(60) == 0, job.read_output()
        assert "Traceback" not in job.read_output(), job.read_output()
