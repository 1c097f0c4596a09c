"""Missing data is reported, and the normal edges of a capture are not."""

import numpy as np
import pytest

from tests.support.commands import index_in_process
from tests.support.decoding import (
    TS_PACKET_BYTES,
    decode_frame_numbers,
    get_keyframe_offsets,
    read_ts_packets,
    write_numbered_clip,
)
from tests.support.videos import render_scene, write_video


def test_capture_starting_in_mid_gop_is_not_damaged(tmp_path):
    path = write_numbered_clip(tmp_path / "clip.ts")
    packets, _ = read_ts_packets(path)
    path.write_bytes(packets[len(packets) // 3 :].tobytes())

    assert decode_frame_numbers(path) == list(range(50, 120))
    assert index_in_process(path)["videos"][0]["status"] == "ok"


@pytest.mark.parametrize("chunk_seconds", [1, 20])
def test_capture_ending_in_mid_frame_is_not_damaged(tmp_path, chunk_seconds):
    frames = [render_scene(("astronaut", 100 + 4 * index, 130, 90)) for index in range(60)]
    path = write_video(tmp_path / "clip.ts", frames)
    path.write_bytes(path.read_bytes()[: get_keyframe_offsets(path)[-1] + 10 * TS_PACKET_BYTES])

    assert index_in_process(path, chunk_seconds=chunk_seconds)["videos"][0]["status"] == "ok"


def test_frames_hidden_by_edit_list_are_not_damage(tmp_path):
    path = write_numbered_clip(tmp_path / "clip.mp4", timestamps=range(-60, 60), options={"g": "200"})

    assert decode_frame_numbers(path) == list(range(60, 120))
    assert index_in_process(path)["videos"][0]["status"] == "ok"


def test_truncated_file_keeps_decodable_frames(tmp_path):
    path = write_numbered_clip(tmp_path / "clip.mp4", 200, container_options={"movflags": "faststart"})
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])

    (video,) = index_in_process(path)["videos"]

    assert video["status"] == "partial"
    assert 80 < video["frames"] < 140
    assert "of the 8.0 s that its header declares" in video["error"]


@pytest.mark.parametrize("extension", ["mp4", "ts", "mkv"])
def test_corrupt_packets_affect_only_nearby_frames(tmp_path, extension):
    path = write_numbered_clip(tmp_path / f"clip.{extension}", 200)
    offset = get_keyframe_offsets(path)[4] + 150
    data = bytearray(path.read_bytes())
    data[offset : offset + 2000] = np.random.default_rng(0).bytes(2000)
    path.write_bytes(data)

    numbers = decode_frame_numbers(path)
    (video,) = index_in_process(path)["videos"]

    assert numbers[:95] == list(range(95))
    assert numbers[-50:] == list(range(150, 200))
    assert video["status"] == "partial"
    assert video["error"].startswith(("damaged at 3.", "damaged at 4."))


@pytest.mark.parametrize("extension", ["ts", "mkv", "avi"])
def test_loss_without_decode_error_is_reported(tmp_path, extension):
    path = write_numbered_clip(tmp_path / f"clip.{extension}", 200, options={"crf": "5"})
    offsets = get_keyframe_offsets(path)
    data = path.read_bytes()
    damaged_data = {
        "ts": data[: offsets[3]] + data[offsets[5] :],
        "mkv": data[: offsets[3] - 8] + bytes(40) + data[offsets[3] + 32 :],
        "avi": data[: offsets[4] - 8],
    }
    path.write_bytes(damaged_data[extension])

    assert index_in_process(path)["videos"][0]["status"] == "partial"
