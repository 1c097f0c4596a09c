import os
import shutil
import signal
from contextlib import suppress

import pytest

import facetracks
from tests.support.clusters import FLINK_SCRIPT, SHORT_CHUNKS, count_checkpoints, prepare_watch
from tests.support.commands import get_child_pids, read_tables, start_process, wait_until

pytestmark = pytest.mark.flink

EMPTY_MP4_BOX = b"\0\0\0\x08free"


def get_python_worker_pids(flink_directory):
    return get_child_pids(int((flink_directory / "workers.group").read_text()))


@pytest.mark.parametrize("killed_process", [None, "task manager", "Python worker"])
def test_index_gives_the_local_tables(flink_directory, cluster_videos, local_tables, tmp_path, killed_process):
    output = tmp_path / "out"

    with start_process(FLINK_SCRIPT, "run", "index", cluster_videos, "--output", output, *SHORT_CHUNKS) as job:
        wait_until(lambda: count_checkpoints(output) > 15 or job.poll() is not None, 200)
        if killed_process == "task manager":
            os.killpg(int((flink_directory / "taskmanager1.group").read_text()), signal.SIGKILL)
        elif killed_process:
            os.kill(max(filter(get_child_pids, get_python_worker_pids(flink_directory))), signal.SIGKILL)
        assert job.wait(300) == 1, job.read_output()
        assert "2 videos" in job.read_output(), job.read_output()

    assert all("ScoreFaces" in log.read_text() for log in flink_directory.glob("taskmanager?.out"))
    assert ("Restarting job" in (flink_directory / "jobmanager.out").read_text()) == bool(killed_process)
    assert read_tables(output) == local_tables


def test_watch_follows_a_stream_and_a_directory_through_a_restart(flink_directory, sample_video, tmp_path):
    inbox, output = tmp_path / "in", tmp_path / "out"
    server_command, watch_arguments = prepare_watch(sample_video, inbox, output)

    def read_video_rows():
        with suppress(ValueError):
            return facetracks.Index(output).table("videos").to_pylist()
        return []

    def count_frames(path_suffix):
        return sum(row["frames"] for row in read_video_rows() if row["path"].endswith(path_suffix))

    with (
        start_process(FLINK_SCRIPT, "exec", *server_command),
        start_process(FLINK_SCRIPT, "run", *watch_arguments) as job,
    ):
        wait_until(lambda: count_frames("/news") > 100 or job.poll() is not None, 120)
        assert job.poll() is None, job.read_output()
        shutil.copy(sample_video, inbox / "first.mp4")
        wait_until(lambda: count_frames("first.mp4") == 200)

        for pid in get_python_worker_pids(flink_directory):
            os.kill(pid, signal.SIGKILL)
        frames_before_restart = count_frames("/news")
        (inbox / "second.mp4").write_bytes(sample_video.read_bytes() + EMPTY_MP4_BOX)  # so that it is not a copy
        wait_until(lambda: count_frames("second.mp4") == 200 and count_frames("/news") > frames_before_restart + 200)

        os.killpg(job.pid, signal.SIGINT)
        assert job.wait(60) == 0, job.read_output()
        assert "Traceback" not in job.read_output()

    assert {row["status"] for row in read_video_rows()} == {"ok"}
    face_keys = [(face["video_id"], face["track_id"], face["frame"]) for face in read_tables(output)["faces"]]
    assert len(set(face_keys)) == len(face_keys)
