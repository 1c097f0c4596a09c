"""Jobs that are repeated, interrupted or concurrent."""

import itertools
import os
import signal
import subprocess
import time

import filelock
import numpy as np
import pytest

import facetracks
from facetracks.pipelines.index_job import split_into_batches
from facetracks.transforms.core.source_file import SourceFile
from tests.support.clusters import count_checkpoints, download_prefix
from tests.support.commands import COMMAND, get_child_pids, read_tables, run_command, start_process
from tests.support.videos import render_scene, write_video

SETTINGS = facetracks.Settings(chunk_seconds=1)


@pytest.fixture(scope="module")
def expected_tables(sample_video, tmp_path_factory):
    index_directory = tmp_path_factory.mktemp("expected")
    facetracks.index(sample_video, index_directory, SETTINGS)
    return read_tables(index_directory)


def start_job(video, index_directory):
    arguments = [COMMAND, "index", video, "--output", index_directory, "--chunk-seconds", "1"]
    return subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def wait_for_checkpoints(job, index_directory, checkpoint_count):
    while count_checkpoints(index_directory) < checkpoint_count and job.poll() is None:
        time.sleep(0.002)


@pytest.mark.parametrize("seed", [0, 1, 4, 8])  # also the number of checkpoints before the kill
def test_same_command_finishes_a_killed_job(sample_video, expected_tables, tmp_path, seed):
    job = start_job(sample_video, tmp_path)
    wait_for_checkpoints(job, tmp_path, seed)
    time.sleep(np.random.default_rng(seed).uniform(0, 0.1 if seed else 1))
    job.kill()
    job.communicate(timeout=60)  # returns only when the workers, which share its pipes, have exited too

    _, stderr = start_job(sample_video, tmp_path).communicate(timeout=120)

    assert stderr == ""
    assert read_tables(tmp_path) == expected_tables
    assert list(tmp_path.glob("_work/*/*")) == []


@pytest.mark.parametrize("crashed", [["worker"], ["fork server"], ["fork server", "worker"]], ids=" and ".join)
def test_crashed_process_does_not_change_the_result(sample_video, expected_tables, tmp_path, crashed):
    job = start_job(sample_video, tmp_path)
    wait_for_checkpoints(job, tmp_path, 1)
    (server_pid,) = get_child_pids(job.pid)
    pids = {"fork server": server_pid, "worker": get_child_pids(server_pid)[0]}

    for name in crashed:
        os.kill(pids[name], signal.SIGSEGV)

    _, stderr = job.communicate(timeout=120)
    assert (stderr, job.returncode) == ("", 0)
    assert read_tables(tmp_path) == expected_tables


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_stops_the_job_with_one_line(sample_video, tmp_path, signal_number):
    job = start_job(sample_video, tmp_path)
    wait_for_checkpoints(job, tmp_path, 1)

    job.send_signal(signal_number)

    assert job.communicate(timeout=60) == ("", "Stopped. Run the same command again to finish the job.\n")
    assert job.returncode == 128 + signal_number


@pytest.mark.parametrize(
    ("file_size", "process_count", "expected_lengths"),
    [(25e9, 2, [1] * 250), (25e9, 32, [13] * 19 + [3]), (1e6, 2, [200, 50])],
)
def test_batch_size_grows_with_the_process_count(file_size, process_count, expected_lengths):
    sources = [SourceFile(f"/{index}.mxf", SETTINGS, file_size) for index in range(250)]

    batches = list(split_into_batches(sources, process_count))

    assert list(map(len, batches)) == expected_lengths
    assert list(itertools.chain(*batches)) == sources


def test_second_job_on_one_directory_waits_and_skips(sample_video, expected_tables, tmp_path):
    (tmp_path / "_work").mkdir()
    with filelock.FileLock(tmp_path / "_work/lock"):
        jobs = [start_job(sample_video, tmp_path) for _ in range(2)]
        assert all(job.stderr.readline().startswith("Waiting for another job") for job in jobs)

    assert sorted("1 file skipped" in job.communicate(timeout=120)[0] for job in jobs) == [False, True]
    assert read_tables(tmp_path) == expected_tables


def test_second_run_processes_only_new_and_changed_files(tmp_path):
    video_directory = tmp_path / "videos"
    video_directory.mkdir()
    output = tmp_path / "out"
    frames = [render_scene(("admiral", 240, 130, 90))] * 20
    for frame_count, name in enumerate(("kept", "changed", "unplugged"), 10):
        write_video(video_directory / f"{name}.mp4", frames[:frame_count])
    facetracks.index(video_directory, output)
    earlier_id = next(video["video_id"] for video in read_tables(output)["videos"] if video["frames"] == 11)
    (output / "notes.txt").write_text("mine")
    (output / "_work/mine.txt").write_text("mine")
    modification_times = {path: path.stat().st_mtime_ns for path in output.rglob("*.*")}
    write_video(video_directory / "changed.mp4", frames[:13])
    write_video(video_directory / "new.mp4", frames[:14])
    (video_directory / "unplugged.mp4").unlink()
    arguments = "index", video_directory, video_directory / "unplugged.mp4", "--output", output

    dry_run_output = run_command(*arguments, "--dry-run").stdout.replace(f"{video_directory}/", "")

    assert [" ".join(line.split()) for line in dry_run_output.splitlines()] == [
        f"index changed changed.mp4 (a different recording; {earlier_id} stays until `remove --missing`)",
        "skip up to date kept.mp4",
        "index new new.mp4",
        "skip offline unplugged.mp4",
    ]
    assert {path: path.stat().st_mtime_ns for path in output.rglob("*.*")} == modification_times

    result = run_command(*arguments)

    assert result.returncode == 1
    assert "rows from an earlier run are kept" in result.stderr
    assert "1 file skipped" in result.stdout
    assert "1 file indexed again" in result.stdout
    assert all(path.stat().st_mtime_ns == time_ns for path, time_ns in modification_times.items())
    assert sorted(video["frames"] for video in read_tables(output)["videos"]) == [10, 11, 12, 13, 14]


def test_two_jobs_on_s3_leave_one_whole_version(s3_server, sample_video, expected_tables, tmp_path):
    arguments = COMMAND, "index", sample_video, "--output", "s3://news/shared", "--workers", "1", *s3_server.arguments

    with (
        start_process(*arguments, "--chunk-seconds", "1") as first_job,
        start_process(*arguments, "--chunk-seconds", "1") as second_job,
    ):
        assert (first_job.wait(120), second_job.wait(120)) == (0, 0), first_job.read_output() + second_job.read_output()

    assert read_tables(download_prefix(s3_server.client, "shared", tmp_path)) == expected_tables
