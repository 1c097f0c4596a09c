"""Scrambling and continuity errors in transport streams."""

import io
import re

import av
import numpy as np
import pytest

from facetracks.transforms.video.mpegts import DuplicatePacketFilter
from tests.support.commands import index_in_process
from tests.support.decoding import (
    TS_PACKET_BYTES,
    VIDEO_PID,
    concatenate_files,
    decode_frames,
    get_keyframe_offsets,
    read_ts_packets,
    write_numbered_clip,
)


@pytest.mark.parametrize(("scrambled_fraction", "expected_status"), [(1, "failed"), (0.3, "partial")])
def test_scrambling_is_reported(tmp_path, scrambled_fraction, expected_status):
    path = write_numbered_clip(tmp_path / "clip.ts")
    packets, pids = read_ts_packets(path)
    is_in_tail = np.arange(len(packets)) >= (1 - scrambled_fraction) * len(packets)
    for row in np.flatnonzero((pids == VIDEO_PID) & is_in_tail):
        has_adaptation_field = packets[row, 3] & 0x20
        payload_start = 5 + packets[row, 4] if has_adaptation_field else 4
        packets[row, 3] |= 0x80  # transport_scrambling_control
        packets[row, payload_start:] = np.random.default_rng(row).integers(0, 256, TS_PACKET_BYTES - payload_start)
    path.write_bytes(packets.tobytes())

    (video,) = index_in_process(path)["videos"]

    assert video["status"] == expected_status
    assert "scrambled" in video["error"]


@pytest.mark.parametrize(
    ("packets_from_keyframe", "chunk_seconds"), [(-3, 1), (-2, 20), (-1, 1), (0, 20), (1, 1), (2, 20), (5, 1)]
)
def test_one_lost_ts_packet_is_reported(tmp_path, packets_from_keyframe, chunk_seconds):
    # The HEVC decoder rarely reports such a loss itself.
    options = {"x265-params": "log-level=none:keyint=25:pools=none", "preset": "ultrafast"}
    path = write_numbered_clip(tmp_path / "clip.ts", 100, codec="libx265", options=options)
    packets, pids = read_ts_packets(path)
    continuity_counters = packets[:, 3] & 0x0F
    with av.open(str(path)) as container:
        keyframes = [packet for packet in container.demux() if packet.is_keyframe]
        # A keyframe whose counter is 0 would look like the start of a concatenated segment.
        keyframe = next(packet for packet in keyframes if continuity_counters[packet.pos // TS_PACKET_BYTES])
        expected_time = float((keyframe.pts - keyframe.stream.start_time) * keyframe.time_base)
    video_rows = np.flatnonzero(pids == VIDEO_PID)
    lost_row = video_rows[np.searchsorted(video_rows, keyframe.pos // TS_PACKET_BYTES) + packets_from_keyframe]
    path.write_bytes(np.delete(packets, lost_row, axis=0))

    (video,) = index_in_process(path, chunk_seconds=chunk_seconds)["videos"]

    reported_time = float(re.match(r"damaged at ([\d.]+)", video["error"])[1])
    assert reported_time == pytest.approx(expected_time, abs=0.5)


def test_concatenated_segments_and_random_counters_are_not_damage(tmp_path):
    parts = [
        write_numbered_clip(tmp_path / f"{first}.ts", 50, first, range(first + 9, first + 59)) for first in (0, 50, 100)
    ]
    path = concatenate_files(tmp_path / "joined.ts", *parts)
    packets, _ = read_ts_packets(path)
    packets[:, 3] = packets[:, 3] & 0xF0 | 7 * np.arange(len(packets)) % 16
    random_counter_path = tmp_path / "random_counters.ts"
    random_counter_path.write_bytes(packets.tobytes())

    assert [(video["status"], video["duration"]) for video in index_in_process(path)["videos"]] == [("ok", 6.0)]
    assert index_in_process(random_counter_path)["videos"][0]["status"] == "ok"


def test_parity_bytes_are_not_damage(tmp_path):
    path = write_numbered_clip(tmp_path / "clip.ts", 200, options={"crf": "2"})
    packets, _ = read_ts_packets(path)
    parity_bytes = np.random.default_rng(0).integers(0x40, 0x50, (len(packets), 16), np.uint8)  # some are sync bytes
    path.write_bytes(np.hstack([packets, parity_bytes]))

    videos = index_in_process(path, chunk_seconds=2)["videos"]

    assert [(video["status"], video["frames"]) for video in videos] == [("ok", 200)]


@pytest.mark.parametrize("chunk_seconds", [1, 20])
def test_transport_error_indicator_is_located(tmp_path, chunk_seconds):
    path = write_numbered_clip(tmp_path / "clip.ts", 100)
    packets, _ = read_ts_packets(path)
    packets[get_keyframe_offsets(path)[2] // TS_PACKET_BYTES + 1, 1] |= 0x80
    path.write_bytes(packets.tobytes())

    (video,) = index_in_process(path, chunk_seconds=chunk_seconds)["videos"]

    assert video["status"] == "partial"
    assert video["damage"] == [pytest.approx({"start_time": 2, "end_time": 2}, abs=0.2)]


@pytest.mark.parametrize("extra_bytes", [0, 4, 16])
def test_duplicate_packets_are_dropped(tmp_path, extra_bytes):
    path = write_numbered_clip(tmp_path / "clip.ts", 100, options={"crf": "2"})
    expected = [frame.rgb for frame in decode_frames(path)]
    packets, _ = read_ts_packets(path)
    padded_packets = np.pad(packets, ((0, 0), (4, 0) if extra_bytes == 4 else (0, extra_bytes)))
    path.write_bytes(np.repeat(padded_packets, 2, axis=0).tobytes())

    frames = decode_frames(path)

    assert not any(frame.damaged_frame_count for frame in frames)
    np.testing.assert_array_equal([frame.rgb for frame in frames], expected)


@pytest.mark.parametrize("read_size", [100, 1316, 32768])
def test_duplicate_filter_keeps_equal_packets_with_constant_counter(read_size):
    def build_packet(counter, value):
        return bytes([0x47, 1, 0, 0x10 | counter]) + bytes([value]) * 184

    counted = b"".join(build_packet(counter, 0) for counter in range(8))
    constant = b"".join(build_packet(0, value) for value in (1, 2, 2, 2)) + b"tail"
    reader = DuplicatePacketFilter(io.BytesIO(counted + build_packet(7, 0) + constant), is_enabled=True)

    output = b"".join(iter(lambda: reader.read(read_size), b""))

    assert output == counted + b"\x47\x1f\xff\x17" + bytes(184) + constant
