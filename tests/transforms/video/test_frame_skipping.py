"""Decoding with skipped B-frames, compared with a full decode."""

import numpy as np
import pytest

from facetracks.transforms.video.chunk_decoder import decode_chunk
from facetracks.transforms.video.chunk_planner import plan_chunks
from facetracks.transforms.video.frame_skipping import enable_frame_skipping
from facetracks.transforms.video.timestamps import PTS_WRAP_SECONDS
from tests.support.videos import read_frame_number, render_frame_number, write_video

FIXED_B_FRAMES = "b-adapt=0:bframes=3:scenecut=0"
# File name: codec, encoder options and expected skip mode.
ENCODINGS = {
    "one reference.mp4": ("libx264", {"x264-params": f"{FIXED_B_FRAMES}:ref=1", "g": "40"}, "BIDIR"),
    "many references.mkv": (
        "libx264",
        {"preset": "slow", "x264-params": f"{FIXED_B_FRAMES}:ref=5", "g": "40"},
        "NONREF",
    ),
    "open gop.ts": ("libx264", {"x264-params": f"{FIXED_B_FRAMES}:open-gop=1:b-pyramid=none", "g": "40"}, "NONREF"),
    "mpeg2.ts": ("mpeg2video", {"bf": "2", "g": "24"}, "NONREF"),
    "hevc.mp4": ("libx265", {"x265-params": f"{FIXED_B_FRAMES}:keyint=40:log-level=none:pools=none"}, "NONREF"),
}


def decode_chunks(chunks):
    return [frame for chunk in chunks for frame in decode_chunk(chunk, allow_shortcuts=True)]


def get_frame_metadata(frames):
    return [(frame.pts_seconds, frame.position, frame.damaged_frame_count) for frame in frames]


def set_edit_list_duration(path, frame_count):
    """Shorten the first edit of the 25 fps MP4 file at `path` to `frame_count` frames."""
    data = bytearray(path.read_bytes())
    timescale_offset = data.index(b"mvhd") + 16
    timescale = int.from_bytes(data[timescale_offset : timescale_offset + 4])
    duration_offset = data.index(b"elst") + 12
    data[duration_offset : duration_offset + 4] = (frame_count * timescale // 25).to_bytes(4)
    path.write_bytes(data)


@pytest.mark.parametrize("file_name", ENCODINGS)
def test_frame_skipping_preserves_metadata_and_decoded_frames(tmp_path, file_name):
    codec, options, expected_skip_mode = ENCODINGS[file_name]
    path = write_video(tmp_path / file_name, [render_frame_number(number) for number in range(130)], codec, options)
    chunks = plan_chunks(str(path), 1)
    expected_frames = decode_chunks(chunks)

    skipping_chunks = enable_frame_skipping(chunks)
    frames = decode_chunks(skipping_chunks)

    assert skipping_chunks[0].skip_mode == expected_skip_mode
    assert get_frame_metadata(frames) == get_frame_metadata(expected_frames)
    assert sum(frame.is_skipped for frame in frames) > 15
    assert all(read_frame_number(frame) == number for number, frame in enumerate(frames) if not frame.is_skipped)


@pytest.mark.parametrize("wrap_frame", range(30, 34))
def test_frame_skipping_preserves_order_at_pts_wraparound(tmp_path, wrap_frame):
    first_pts = int(PTS_WRAP_SECONDS * 25) - wrap_frame
    images = [render_frame_number(number) for number in range(60)]
    options = {"x264-params": FIXED_B_FRAMES, "g": "60"}
    path = write_video(tmp_path / "clip.ts", images, options=options, timestamps=range(first_pts, first_pts + 60))
    chunks = plan_chunks(str(path), 20)
    expected_timestamps = [frame.pts_seconds for frame in decode_chunks(chunks)]

    frames = decode_chunks(enable_frame_skipping(chunks))

    assert min(np.diff(expected_timestamps)) < -PTS_WRAP_SECONDS / 2
    assert [frame.pts_seconds for frame in frames] == expected_timestamps


@pytest.mark.parametrize("frame_count", range(40, 45))
def test_frame_skipping_keeps_all_frames_when_edit_list_ends_on_b_frame(tmp_path, frame_count):
    options = {"x264-params": f"{FIXED_B_FRAMES}:b-pyramid=none", "g": "60"}
    path = write_video(tmp_path / "clip.mp4", [render_frame_number(0)] * 60, options=options)
    set_edit_list_duration(path, frame_count)
    chunks = plan_chunks(str(path), 20)

    frames = decode_chunks(enable_frame_skipping(chunks))

    assert len(frames) == len(decode_chunks(chunks)) == frame_count
