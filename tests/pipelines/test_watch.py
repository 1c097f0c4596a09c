import os
import shutil
import signal
import socket
import threading
import time

import pytest

import facetracks
from facetracks.pipelines.watch import _Results
from facetracks.transforms.core.errors import UsageError
from facetracks.transforms.tables.index_directory import IndexDirectory
from facetracks.transforms.tables.schemas import read_parquet
from facetracks.transforms.tables.stored_settings import resolve_settings
from tests.support.commands import (
    COMMAND,
    get_child_pids,
    get_frame_ranges,
    index_in_process,
    read_tables,
    run_command,
    start_process,
    wait_until,
)
from tests.support.live_streams import (
    PLAYLIST_FRAME_COUNT,
    get_immutable_values,
    get_interview_playlist,
    get_interview_video,
    read_consistent_tables,
)
from tests.support.stream_server import PROGRAM_START_TIME, MockStreamServer, find_free_port

EMPTY_MP4_BOX = b"\0\0\0\x08free"


@pytest.fixture(scope="module")
def playlist():
    return get_interview_playlist()


@pytest.fixture(scope="module")
def file_tables(playlist, tmp_path_factory):
    """The tables of the playlist's segments, indexed as one file."""
    path = tmp_path_factory.mktemp("concatenated") / "stream.ts"
    path.write_bytes(b"".join((playlist.directory / segment.uri).read_bytes() for segment in playlist.segments))
    return index_in_process(path)


def read_video_row(index_directory):
    """Return the only row of `videos`. Until there is one, return a placeholder with -1 frames."""
    for path in index_directory.glob("videos/*"):
        return read_parquet(str(path)).to_pylist()[0]
    return {"frames": -1}


def get_face_file_times(index_directory):
    return {path: path.stat().st_mtime_ns for path in index_directory.glob("faces/*")}


def assert_stream_matches_file(tables, file_tables):
    expected_shots = [(0, 200), (200, 300), (300, 500), (500, 600)]
    assert get_frame_ranges(tables["shots"]) == get_frame_ranges(file_tables["shots"]) == expected_shots
    assert get_frame_ranges(tables["tracks"]) == get_frame_ranges(file_tables["tracks"])
    for face, file_face in zip(tables["faces"], file_tables["faces"]):
        assert face["time"] == file_face["time"]
        assert face["x"] == pytest.approx(file_face["x"], abs=3)
    for track, file_track in zip(tables["tracks"], file_tables["tracks"]):
        assert track["speaking_time"] == pytest.approx(file_track["speaking_time"], abs=0.5)


def assert_commands_accept_stream(index_directory):
    query = run_command("query", index_directory, "FROM sightings", "--format", "json")
    report = run_command("report", index_directory, "--output", index_directory / "report")
    corpus = run_command("export", index_directory, "--format", "syncnet", "--output", index_directory / "corpus")
    overlay = run_command("export", index_directory, "--format", "overlay", "--output", index_directory / "overlay")

    assert (query.returncode, report.returncode, overlay.returncode) == (0, 0, 1)
    assert "a live stream, which was not recorded" in corpus.stdout
    assert overlay.stderr.split(": ")[-1] == "a live stream, which was not recorded\n"


def test_watch_hls_gives_same_rows_as_file(playlist, file_tables, tmp_path):
    with MockStreamServer(playlist, speed=5, window_size=30, has_dates=True) as server:
        result = run_command("watch", f"{server.url}/live.m3u8?token=s3cret", "--output", tmp_path)

    assert result.returncode == 0, result.stderr
    tables = read_consistent_tables(tmp_path)
    (video,) = tables["videos"]
    assert (video["status"], video["frames"], video["duration"], video["gaps"]) == ("ok", PLAYLIST_FRAME_COUNT, 24, [])
    assert "s3cret" not in f"{video} {result.stdout} {result.stderr}"
    assert_stream_matches_file(tables, file_tables)
    for face in tables["faces"]:
        assert face["wall_time"].timestamp() == pytest.approx(PROGRAM_START_TIME + face["time"], abs=0.002)
    assert tables["tracks"][0]["speaking_time"] > 5
    assert tables["tracks"][0]["person_id"] == tables["tracks"][3]["person_id"]
    assert len(tables["thumbnails"]) == len(tables["tracks"])
    assert_commands_accept_stream(tmp_path)


def test_watch_udp_writes_rows_in_real_time_and_records_outage(playlist, tmp_path):
    port = find_free_port(socket.SOCK_DGRAM)
    with (
        MockStreamServer(playlist) as server,
        start_process(COMMAND, "watch", f"udp://127.0.0.1:{port}", "--output", tmp_path) as process,
    ):
        wait_until(lambda: read_video_row(tmp_path)["frames"] == 0)
        server.outage = 11, 15
        server.send_udp(port)
        wait_until(lambda: read_video_row(tmp_path)["frames"] > 0)
        assert read_video_row(tmp_path)["status"] == "live"
        assert server.video_time < 14

        snapshot = facetracks.Index(tmp_path)
        snapshot_row_count = len(snapshot.table("sightings"))
        wait_until(lambda: server.video_time > 20)
        assert 0 < len(snapshot.table("sightings")) == snapshot_row_count
        assert len(facetracks.Index(tmp_path).table("sightings")) > snapshot_row_count

        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 1
        stop_time = server.video_time
        assert "nothing came for 3 s" in process.read_output().rpartition("a gap of")[2]

    tables = read_consistent_tables(tmp_path)
    (video,) = tables["videos"]
    (gap,) = video["gaps"]
    assert video["status"] == "partial"
    assert gap["time"] == pytest.approx(11, abs=0.3)
    gap_interval = [gap[name].timestamp() - server.started_at for name in ("wall_start", "wall_end")]
    assert gap_interval == pytest.approx([11, 15.5], abs=1.5)
    assert 18.5 < tables["faces"][-1]["wall_time"].timestamp() - server.started_at < stop_time + 1


@pytest.mark.parametrize("killed_process", ["command", "worker"])
def test_watch_loses_and_duplicates_no_row_after_kill(playlist, file_tables, tmp_path, killed_process):
    with MockStreamServer(playlist, speed=4, window_size=30) as server:
        arguments = "watch", f"{server.url}/live.m3u8", "--output", tmp_path
        with start_process(COMMAND, *arguments) as process:  # leaving the block kills the command
            wait_until(lambda: read_video_row(tmp_path)["frames"] > 60)
            faces_before_kill = facetracks.Index(tmp_path).table("faces").to_pylist()
            if killed_process == "worker":
                fork_server_pid = get_child_pids(process.pid)[0]
                os.kill(get_child_pids(fork_server_pid)[-1], signal.SIGKILL)
                assert process.wait(60) == 0, process.read_output()
        assert run_command(*arguments).returncode == 0

    tables = read_consistent_tables(tmp_path)
    (video,) = tables["videos"]
    assert get_immutable_values(faces_before_kill) < get_immutable_values(tables["faces"])
    assert (video["frames"], video["gaps"]) == (PLAYLIST_FRAME_COUNT, [])
    assert sorted(face["time"] for face in tables["faces"]) == sorted(face["time"] for face in file_tables["faces"])


def test_watch_retries_unreachable_server_and_indexes_other_stream(playlist, tmp_path):
    unreachable_url = f"http://me:s3cret@127.0.0.1:{find_free_port()}/live.ts?key=s3cret"
    updates = []

    with MockStreamServer(playlist) as server:
        urls = [unreachable_url, f"{server.url}/all.m3u8"]
        summary = facetracks.watch(urls, tmp_path, {"min_face": 0.1}, duration=12, on_update=updates.append)

    assert resolve_settings(IndexDirectory(str(tmp_path)), None) == facetracks.Settings(min_face=0.1)
    assert (summary.videos, summary.seconds) == (1, 24)
    assert [reason for _, reason in summary.failed] == ["the connection failed (Connection refused)"]
    assert "s3cret" not in f"{updates} {read_tables(tmp_path)}"


def test_watch_keeps_streams_apart_and_reveals_no_part_of_their_urls(playlist, tmp_path):
    header = "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n"
    segment_uris = {"good": "s3cret/all0.ts?s3cret", "invalid": "http://[s3cret]/a.ts", "lost": "s3cret.ts?s3cret"}
    for name, uri in segment_uris.items():
        (playlist.directory / name).write_text(f"{header}{uri}\n#EXT-X-ENDLIST")
    output_directory = tmp_path / "out"

    with MockStreamServer(playlist) as server:
        base_url = server.url.replace("//", "//s3cret:s3cret@") + "/live/s3cret"
        sources = [f"{base_url}/good?sid=s3cret{index}" for index in range(2)]
        sources += [f"{name}={base_url}/{name}?s3cret" for name in ("invalid", "lost", "missing")]
        with start_process(COMMAND, "watch", *sources, "--output", output_directory, "--verbose") as process:
            wait_until(lambda: process.read_output().count(": ok, ") == 2)
            wait_until(lambda: all(text in process.read_output() for text in ("cannot be parsed", "404")))
            process.terminate()
            assert process.wait(30) == 1
            output = process.read_output()
    facetracks.report(output_directory, output_directory / "report")

    tables = read_tables(output_directory)
    assert sorted(video["frames"] for video in tables["videos"]) == [0, 0, 0, 25, 25]
    assert f"{server.url}/invalid: the playlist cannot be parsed" in output
    assert "s3cret" not in f"{output} {tables}"
    for path in output_directory.rglob("*"):
        assert "s3cret" not in str(path.relative_to(output_directory))
        assert path.is_dir() or b"s3cret" not in path.read_bytes()


def test_watch_rejects_two_streams_on_one_unicast_port(tmp_path):
    with pytest.raises(UsageError, match="the same port"):
        facetracks.watch(["udp://127.0.0.1:9#1", "udp://127.0.0.1:9#2"], tmp_path)


@pytest.mark.parametrize("source", ["udp://127.0.0.1", "rtsp://127.0.0.1", "missing", __file__, "http://127.0.0.1#a"])
def test_watch_rejects_invalid_source_before_writing(source, tmp_path):
    with pytest.raises(UsageError, match=source.rstrip("#a")):
        facetracks.watch(source, tmp_path / "out")

    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["duration", "settle"])
def test_watch_rejects_negative_time(name, tmp_path):
    with pytest.raises(UsageError, match=f"{name} must be .* 0, got -5"):
        facetracks.watch(tmp_path, tmp_path / "out", **{name: -5})


def test_watch_command_prints_only_the_usage_error(tmp_path):
    result = run_command("watch", tmp_path / "missing", "--output", tmp_path)

    assert (result.returncode, result.stderr) == (2, f"error: {tmp_path}/missing does not exist\n")


def test_watch_indexes_each_file_of_directory_when_complete(sample_video, tmp_path):
    inbox = tmp_path / "in"
    output_directory = inbox / "index"
    inbox.mkdir()
    shutil.copy(sample_video, inbox / "first.mp4")
    (inbox / "third.mp4.part").write_bytes(sample_video.read_bytes() + EMPTY_MP4_BOX)  # not an identical copy
    (inbox / "latest.mp4").symlink_to("first.mp4")
    (inbox / "notes.txt").write_text("not video")
    data = get_interview_video().read_bytes()
    stop = threading.Event()
    updates = []

    def add_files():
        try:
            with open(inbox / "second.mp4", "wb", buffering=0) as file:
                file.write(data[: len(data) // 2])
                wait_until(lambda: updates)
                time.sleep(3)  # the copy stalls for longer than `settle`
                file.write(data[len(data) // 2 :])
            (inbox / "third.mp4.part").rename(inbox / "third.mp4")
            (inbox / "junk.mp4").write_text("junk")
            wait_until(lambda: len(updates) >= 4)
            (inbox / "latest.en.srt").write_text("1\n00:00:01,000 --> 00:00:02,000\nLate\n")
            wait_until(lambda: len(updates) >= 5)
            time.sleep(2.5)  # time for any duplicate update
        finally:
            stop.set()

    threading.Thread(target=add_files).start()
    facetracks.watch(inbox, output_directory, settle=0.5, stop=stop, on_update=updates.append)

    statuses = sorted((os.path.basename(update.video["path"]), update.video["status"]) for update in updates)
    assert statuses == [("first.mp4", "ok")] * 2 + [("junk.mp4", "failed"), ("second.mp4", "ok"), ("third.mp4", "ok")]
    tables = read_tables(output_directory)
    assert [cue["text"] for cue in tables["captions"]] == ["Late"]

    modification_times = get_face_file_times(output_directory)
    (inbox / "junk.mp4").unlink()
    assert run_command("watch", inbox, "--output", output_directory, "--settle", 0, "--duration", 4).returncode == 0
    assert get_face_file_times(output_directory) == modification_times

    facetracks.index(sorted(inbox.glob("*.mp4")), tmp_path / "batch")
    assert read_tables(tmp_path / "batch")["faces"] == tables["faces"]


def test_results_drop_failure_of_file_that_is_later_indexed_under_another_id():
    row = {"path": "a.ts", "error": None, "duration": 0, "track_count": 0, "captions_error": None}
    results = _Results()

    results.add_row(row | {"video_id": "0" * 16, "status": "failed", "error": "not a video"})
    results.add_row(row | {"video_id": "1" * 16 + "-1", "status": "failed", "error": "no decoder"})
    results.add_row(row | {"video_id": "1" * 16 + "-2", "status": "ok"})

    summary = results.to_summary("index")
    assert (summary.videos, summary.failed) == (1, [("a.ts", "no decoder")])


def test_watch_retries_directory_after_write_error(sample_video, tmp_path):
    inbox = tmp_path / "in"
    output_directory = tmp_path / "out"
    inbox.mkdir()
    output_directory.mkdir()
    shutil.copy(sample_video, inbox / "first.mp4")
    (output_directory / "faces").touch()  # a file where the table's directory belongs

    with start_process(COMMAND, "watch", inbox, "--output", output_directory, "--settle", 0) as process:
        wait_until(lambda: "; retrying" in process.read_output() or process.poll() is not None)
        (output_directory / "faces").unlink()
        wait_until(lambda: "first.mp4: ok" in process.read_output() or process.poll() is not None)
        process.terminate()

        assert process.wait(30) == 0, process.read_output()
        assert "Traceback" not in process.read_output()
