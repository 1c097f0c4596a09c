import time

import pytest

from facetracks.transforms.live import receiver, stream_indexer
from facetracks.transforms.live.stream_connection import StreamConnection
from tests.support.live_streams import PLAYLIST_FRAME_COUNT, index_stream
from tests.support.stream_server import MockStreamServer


@pytest.mark.parametrize(
    ("replay_seconds", "expected_gap_count", "min_frame_count", "max_frame_count"),
    [(0, 1, 1, PLAYLIST_FRAME_COUNT - 50), (8, 0, 571, PLAYLIST_FRAME_COUNT)],
)
def test_receiver_reconnects_over_http_without_duplicates(
    playlist, tmp_path, replay_seconds, expected_gap_count, min_frame_count, max_frame_count
):
    with MockStreamServer(playlist, speed=4, replay_seconds=replay_seconds) as server:
        server.outage = 10, 12
        tables, notices = index_stream(f"{server.url}/live.ts", tmp_path, lambda _: server.video_time > 23)

    (video,) = tables["videos"]
    closed_gaps = [gap for gap in video["gaps"] if gap["time"] < video["duration"]]
    assert "the server closed the connection; retrying" in notices
    assert len(closed_gaps) == expected_gap_count
    assert min_frame_count <= video["frames"] <= max_frame_count


def test_receiver_records_gap_when_backlog_overflows(playlist, tmp_path, monkeypatch):
    def add_delay(method):
        def call_with_delay(*arguments):
            time.sleep(0.008)
            method(*arguments)

        return call_with_delay

    monkeypatch.setattr(receiver, "MAX_BACKLOG_BYTES", 600_000)
    monkeypatch.setattr(stream_indexer, "_MAX_LAG_SECONDS", 0.5)
    for name in ("push_video_packet", "push_audio_packet"):
        monkeypatch.setattr(StreamConnection, name, add_delay(getattr(StreamConnection, name)))

    with MockStreamServer(playlist, speed=4) as server:
        tables, notices = index_stream(f"{server.url}/live.ts", tmp_path, lambda _: server.video_time > 23)

    assert "s behind" in notices
    assert tables["videos"][0]["gaps"][0]["cause"] == "indexing fell too far behind"


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        ("<html>Sign in</html>", "not a live stream"),
        ("#EXTM3U\n#EXTINF:-1,One\nhttp://127.0.0.1:1/one.ts\n", "a list of channels"),
        ('#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXT-X-KEY:METHOD=SAMPLE-AES,URI="k"\n#EXTINF:1,\nall0.ts\n', "encrypted"),
        ("#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nall.m3u8\n#EXT-X-ENDLIST", "not a video"),
    ],
)
def test_receiver_fails_on_unsupported_content(playlist, tmp_path, content, expected_error):
    (playlist.directory / "unsupported").write_text(content)

    with MockStreamServer(playlist) as server:
        tables, _ = index_stream(f"{server.url}/unsupported", tmp_path)

    (video,) = tables["videos"]
    assert video["status"] == "failed"
    assert expected_error in video["error"]
