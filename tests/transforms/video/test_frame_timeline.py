"""The planner predicts each chunk's first frame number and time from the packets."""

from fractions import Fraction
from types import SimpleNamespace

import pytest

from facetracks.transforms.video.chunk_planner import plan_chunks
from facetracks.transforms.video.frame_timeline import FrameTimeline
from facetracks.transforms.video.stream_info import VideoStreamInfo
from tests.support.decoding import concatenate_files, decode_and_check_numbering, read_ts_packets, write_numbered_clip

OPEN_GOP_ENCODINGS = {
    "h264": {"codec": "libx264", "options": {"g": "15", "bf": "3", "x264-params": "open-gop=1:b-adapt=0:scenecut=0"}},
    "mpeg2": {"codec": "mpeg2video", "options": {"g": "15", "bf": "2"}},
}
LAST_FRAME_BEFORE_WRAP = 2**33 * 25 // 90_000


@pytest.mark.parametrize("cut_fraction", [0.2, 0.33])
@pytest.mark.parametrize("encoding", OPEN_GOP_ENCODINGS)
def test_timeline_omits_undecodable_start_of_capture(tmp_path, encoding, cut_fraction):
    path = write_numbered_clip(tmp_path / "clip.ts", **OPEN_GOP_ENCODINGS[encoding])
    packets, _ = read_ts_packets(path)
    path.write_bytes(packets[round(cut_fraction * len(packets)) :].tobytes())

    frames = decode_and_check_numbering(plan_chunks(str(path), 0.5))

    assert 50 < len(frames) < 110


@pytest.mark.parametrize(
    ("extension", "timestamps", "expected_count"),
    [
        pytest.param("ts", range(LAST_FRAME_BEFORE_WRAP - 44, LAST_FRAME_BEFORE_WRAP + 76), 120, id="wrap"),
        pytest.param("ts", [*range(45), *range(145, 220)], 120, id="signal-loss"),
        pytest.param("mp4", range(-22, 98), 98, id="edit-list"),
        pytest.param("mkv", [*range(40), *range(200, 440, 3)], 120, id="variable-rate"),
    ],
)
def test_timeline_follows_irregular_timestamps(tmp_path, extension, timestamps, expected_count):
    path = write_numbered_clip(tmp_path / f"clip.{extension}", timestamps=timestamps, **OPEN_GOP_ENCODINGS["h264"])

    frames = decode_and_check_numbering(plan_chunks(str(path), 0.5))

    assert len(frames) == expected_count


@pytest.mark.parametrize("second_start", [0, 540, 90_000])
@pytest.mark.parametrize("encoding", OPEN_GOP_ENCODINGS)
def test_timeline_follows_discontinuity(tmp_path, encoding, second_start):
    parts = [
        write_numbered_clip(
            tmp_path / f"{start}.ts", 50, timestamps=range(start, start + 50), **OPEN_GOP_ENCODINGS[encoding]
        )
        for start in (500, second_start)
    ]
    path = concatenate_files(tmp_path / "joined.ts", *parts)

    frames = decode_and_check_numbering(plan_chunks(str(path), 0.5))

    assert len(frames) == 100


def test_timeline_counts_two_field_packets_as_one_frame():
    """The bundled encoders cannot write field pictures, so the packets are mocks."""
    codec = SimpleNamespace(framerate=25, field_order=2, reorder_depth=0, has_b_frames=False)
    stream_info = VideoStreamInfo("clip.ts", "mpegts", 0, "", None, "h264", 25.0, (), 0.0)
    timeline = FrameTimeline(SimpleNamespace(cctx=codec, time_base=Fraction(1, 50)), stream_info)
    timeline.set_first_frame(0)
    durations = [1, 1, 1, 1, 2, 1, 1] * 2  # in fields: each GOP has three field pairs and one whole frame

    timestamp = 0
    for index, duration in enumerate(durations):
        packet = SimpleNamespace(
            pts=timestamp, dts=timestamp, duration=duration, pos=index + 1, is_keyframe=index % 7 == 0, is_discard=False
        )
        timeline.add_packet(packet, index, "h264", starts_chunk=index == 7)
        timestamp += duration

    assert [(start.first_frame, start.start_time) for start in timeline.finish()] == [(0, 0.0), (4, 0.16)]
