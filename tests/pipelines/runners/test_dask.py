import os
import signal

import pytest

import facetracks
from facetracks.pipelines import index_progress
from tests.support.clusters import SHORT_CHUNKS, count_checkpoints
from tests.support.commands import (
    COMMAND,
    get_child_pids,
    get_frame_ranges,
    read_tables,
    run_command,
    start_process,
    wait_until,
)
from tests.support.identities import list_in_sequence, write_video_rows
from tests.support.stream_server import find_free_port


def test_one_file_is_spread_over_all_workers_with_progress(
    dask_cluster, sample_video, sample_video_index, tmp_path, monkeypatch
):
    monkeypatch.setattr(index_progress, "_MIN_POLL_SECONDS", 0.05)
    reports = []

    summary = facetracks.index(
        sample_video,
        tmp_path / "out",
        {"chunk_seconds": 1},
        beam_arguments=dask_cluster.arguments,
        progress=lambda fraction, video_seconds: reports.append((fraction, video_seconds)),
    )

    assert summary.ok
    assert reports[-1][0] == 1
    assert reports == sorted(reports)
    assert 0 < reports[0][0] < 1
    assert 0 < reports[0][1] < 8
    expected_tracks = read_tables(sample_video_index[0])["tracks"]
    assert get_frame_ranges(read_tables(tmp_path / "out")["tracks"]) == get_frame_ranges(expected_tracks)
    for dask_worker_pid in dask_cluster.client.run(os.getpid).values():
        (fork_server_pid,) = get_child_pids(dask_worker_pid)
        assert get_child_pids(fork_server_pid)


def test_export_runs(dask_cluster, sample_index, tmp_path):
    options = "--format", "syncnet", "--all-faces", "--min-height", 1

    result = run_command("export", sample_index, *options, "--output", tmp_path, *dask_cluster.arguments)

    assert (result.returncode, result.stderr) == (0, "")
    assert list(tmp_path.rglob("*.wav"))


def test_killed_worker_does_not_change_the_tables(dask_cluster, cluster_videos, local_tables, tmp_path):
    worker_pid = min(dask_cluster.client.run(os.getpid).values())
    arguments = "index", cluster_videos, "--output", tmp_path, *SHORT_CHUNKS, *dask_cluster.arguments

    with start_process(COMMAND, *arguments) as job:
        wait_until(lambda: count_checkpoints(tmp_path) > 15)
        os.kill(worker_pid, signal.SIGKILL)
        assert job.wait(200) == 1
        assert "2 videos" in job.read_output()

    assert read_tables(tmp_path) == local_tables


@pytest.mark.parametrize(
    ("arguments", "exit_status", "message"),
    [
        (["--runner=DaskRunner"], 2, "needs --dask_client_address"),
        (["--runner=FlinkRunner"], 2, "needs --flink_master"),
        (["--runner=FlinkRunner", "--flink_master=127.0.0.1:{port}"], 1, "cannot connect to a Flink cluster"),
    ],
)
def test_missing_cluster_is_reported(sample_video, tmp_path, arguments, exit_status, message):
    arguments = [argument.format(port=find_free_port()) for argument in arguments]

    result = run_command("index", sample_video, "--output", tmp_path, *arguments)

    assert result.returncode == exit_status
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def test_identify_runs(dask_cluster, pattern_embedder, tmp_path):
    for number in (1, 2):
        write_video_rows(tmp_path, number, list_in_sequence("a", "b", "a"))

    result = facetracks.identify(tmp_path, embedder=pattern_embedder, beam_arguments=dask_cluster.arguments)

    assert (result.track_count, result.identity_count, result.failed) == (6, 2, [])
