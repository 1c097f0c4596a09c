import itertools
import shutil
import time

import av
import pytest

from facetracks.transforms.core.settings import Settings
from facetracks.transforms.live import receiver
from facetracks.transforms.live.events import (
    AudioPacketReceived,
    ConnectionClosed,
    ConnectionOpened,
    VideoPacketReceived,
)
from facetracks.transforms.live.stream_source import StreamSource
from tests.support.hls_clients import SimulatedClock, render_live_playlist
from tests.support.live_streams import get_interview_video, index_stream
from tests.support.stream_server import MockStreamServer, write_hls_segments

MASTER = """#EXTM3U
#EXT-X-MEDIA:TYPE=AUDIO,GROUP-ID="other",NAME="a",DEFAULT=YES,URI="missing"
#EXT-X-MEDIA:TYPE=AUDIO,GROUP-ID="main",NAME="b",DEFAULT=YES,URI="missing",\
CHARACTERISTICS="public.accessibility.describes-video"
#EXT-X-MEDIA:TYPE=AUDIO,GROUP-ID="main",NAME="c",LANGUAGE="de",URI="audio.m3u8?s3cret"
#EXT-X-MEDIA:TYPE=AUDIO,GROUP-ID="main",NAME="d",LANGUAGE="fr",URI="audio.m3u8?french"
#EXT-X-STREAM-INF:BANDWIDTH=9,RESOLUTION=480x270,AUDIO="main"
all.m3u8
"""
PACKET_SECONDS = 0.07  # more than the duration of an AAC frame


def write_renditions(directory, layout, repeat_count=1):
    """Write the video in 1 s segments, and the audio in longer ones that have other numbers. Return both playlists."""
    options = {"hls_segment_type": "fmp4"} if layout == "fmp4" else {}
    # Both keep the timestamps of the source, so that they are synchronous.
    options |= {"avoid_negative_ts": "disabled", "output_ts_offset": "100"}
    if layout == "fmp4":
        options["hls_segment_options"] = "movflags=+frag_discont"
    video = write_hls_segments(get_interview_video(), directory, 1, repeat_count, media_types=["video"], **options)
    options |= {"start_number": "500", "hls_fmp4_init_filename": "audio.mp4"}
    audio = write_hls_segments(
        get_interview_video(), directory / "audio", 1.7, repeat_count, media_types=["audio"], **options
    )
    if layout == "packed":
        for segment in audio.segments:
            convert_to_packed_audio(audio.directory / segment.uri)
    (audio.directory / "all.m3u8").rename(directory / "audio.m3u8")
    shutil.copytree(audio.directory, directory, dirs_exist_ok=True)
    (directory / "master").write_text(MASTER)
    return video, audio


def convert_to_packed_audio(path):
    with av.open(str(path)) as container:
        packets = [packet for packet in container.demux() if packet.size]
    frame = b"com.apple.streaming.transportStreamTimestamp\0" + packets[0].pts.to_bytes(8)
    frame = b"PRIV" + len(frame).to_bytes(4) + bytes(2) + frame
    path.write_bytes(b"ID3\4\0\0" + len(frame).to_bytes(4) + frame + b"".join(map(bytes, packets)))


def receive_connections(url, clock, monkeypatch, settings=None):
    """Return, for each connection, its `ConnectionOpened` and the timestamps of its video and its audio packets."""
    monkeypatch.setattr(receiver, "Clock", lambda _stop: clock)
    monkeypatch.setattr(receiver, "_MIN_RECONNECT_SECONDS", 0)
    stream_receiver = receiver.Receiver(StreamSource(url, settings or Settings()), None)
    connections = []
    deadline = time.monotonic() + 20
    try:
        while time.monotonic() < deadline:
            match event := stream_receiver.take_event(0.01):
                case ConnectionOpened():
                    connections.append((event, [], []))
                case VideoPacketReceived(packet):
                    connections[-1][1].append(float(packet.pts * packet.time_base))
                case AudioPacketReceived(packet):
                    connections[-1][2].append(float(packet.pts * packet.time_base))
                case ConnectionClosed():
                    assert event.cause is None
                    if event.is_final:
                        return connections
    finally:
        stream_receiver.stop()
    raise TimeoutError("the stream did not end")


def get_missing_seconds(video_times, audio_times):
    start, end = min(video_times), max(video_times)
    times = [start, *(audio_time for audio_time in audio_times if start < audio_time < end), end]
    steps = [later - earlier for earlier, later in itertools.pairwise(times)]
    assert min(steps) > 0
    return sum(step for step in steps if step > PACKET_SECONDS)


def render_live_audio(audio, seconds):
    """List the segments of `audio` that have ended at `seconds`."""
    end_times = itertools.accumulate(segment.duration for segment in audio.segments)
    lines = ["#EXTM3U", "#EXT-X-TARGETDURATION:2", "#EXT-X-MEDIA-SEQUENCE:500"]
    for segment, end_time in zip(audio.segments, end_times):
        if end_time > seconds:
            return "\n".join(lines)
        lines += [f"#EXTINF:{segment.duration},", segment.uri]
    return "\n".join([*lines, "#EXT-X-ENDLIST"])


@pytest.mark.parametrize("layout", ["fmp4", "ts", "packed"])
def test_rendition_gives_speaking(tmp_path, layout):
    video, _ = write_renditions(tmp_path / "hls", layout)

    with MockStreamServer(video) as server:
        tables, notices = index_stream(f"{server.url}/master", tmp_path / "out")

    (video_row,) = tables["videos"]
    assert (video_row["status"], video_row["frames"]) == ("ok", 300)
    assert video_row["sound"].endswith(", de")
    assert tables["tracks"][0]["speaking_time"] > 5
    assert "s3cret" not in f"{video_row} {notices}"


@pytest.mark.parametrize("audio_delay_seconds", [-2, 1.5])
def test_rendition_is_aligned_by_timestamps_at_live_edge(tmp_path, monkeypatch, audio_delay_seconds):
    video, audio = write_renditions(tmp_path, "packed")
    clock = SimulatedClock(7)

    with MockStreamServer(video) as server:
        server.routes["all.m3u8"] = lambda _: render_live_playlist(clock, segment_count=12, window_size=5)
        server.routes["audio.m3u8"] = lambda _: render_live_audio(audio, clock.seconds - audio_delay_seconds)
        ((_, video_times, audio_times),) = receive_connections(f"{server.url}/master", clock, monkeypatch)

    assert len(video_times) == 250
    assert get_missing_seconds(video_times, audio_times) == 0


def test_rendition_follows_discontinuity_with_repeated_timestamps(tmp_path, monkeypatch):
    video, _ = write_renditions(tmp_path, "ts")
    for name in ("all.m3u8", "audio.m3u8"):
        header, tag, entries = (tmp_path / name).read_text().partition("#EXTINF")
        first_run = (tag + entries).replace("#EXT-X-ENDLIST", "#EXT-X-DISCONTINUITY")
        (tmp_path / name).write_text(header + first_run + tag + entries.replace(".ts", ".ts?again"))

    with MockStreamServer(video) as server:
        connections = receive_connections(f"{server.url}/master", SimulatedClock(), monkeypatch)

    assert [get_missing_seconds(video_times, audio_times) for _, video_times, audio_times in connections] == [0, 0]
    assert "/all503.ts?again" in server.requested_paths


def test_rendition_with_missing_segment_loses_only_that_audio(tmp_path, monkeypatch):
    video, audio = write_renditions(tmp_path, "ts")

    with MockStreamServer(video) as server:
        server.missing_files = {audio.segments[3].uri}
        ((_, video_times, audio_times),) = receive_connections(f"{server.url}/master", SimulatedClock(), monkeypatch)

    assert len(video_times) == 300
    assert get_missing_seconds(video_times, audio_times) == pytest.approx(audio.segments[3].duration, abs=0.1)


def test_rendition_that_keeps_failing_delays_video_once(tmp_path, monkeypatch):
    video, audio = write_renditions(tmp_path, "ts")
    clock = SimulatedClock()

    with MockStreamServer(video) as server:
        server.missing_files = {segment.uri for segment in audio.segments[1:]}
        ((_, video_times, _),) = receive_connections(f"{server.url}/master", clock, monkeypatch)

    assert (len(video_times), clock.seconds) == (300, 2 * audio.target_duration)


def test_rendition_that_keeps_failing_is_damage(tmp_path, monkeypatch):
    video, audio = write_renditions(tmp_path / "hls", "fmp4")
    monkeypatch.setattr(receiver, "Clock", lambda _stop: SimulatedClock())

    with MockStreamServer(video) as server:
        server.missing_files = {segment.uri for segment in audio.segments[2:]}
        tables, _ = index_stream(f"{server.url}/master", tmp_path / "out")

    (video_row,) = tables["videos"]
    assert video_row["status"] == "partial"
    assert video_row["damage"] == [pytest.approx({"start_time": 3.4, "end_time": 12}, abs=0.1)]


def test_rendition_that_starts_late_is_read_from_a_new_connection(tmp_path, monkeypatch):
    video, audio = write_renditions(tmp_path, "ts", repeat_count=2)
    clock = SimulatedClock(2)

    with MockStreamServer(video) as server:
        server.routes["all.m3u8"] = lambda _: render_live_playlist(clock, window_size=24)
        server.routes["audio.m3u8"] = lambda _: render_live_audio(audio, clock.seconds) if clock.seconds > 14 else ""
        connections = receive_connections(f"{server.url}/master", clock, monkeypatch)

    assert [opened.audio_codec is not None for opened, *_ in connections] == [False, True]
    assert sum(len(video_times) for _, video_times, _ in connections) == 600


def test_rendition_is_selected_by_sound_track(tmp_path, monkeypatch):
    video, _ = write_renditions(tmp_path, "ts")

    with MockStreamServer(video) as server:
        url = f"{server.url}/master"
        ((opened, *_),) = receive_connections(url, SimulatedClock(), monkeypatch, Settings(sound_track=3))

    assert opened.stream_info.audio_tracks[2].language == "fr"
    assert "/audio.m3u8?french" in server.requested_paths
