"""Decoding in chunks gives the same frames as serial decoding."""

from pathlib import Path

import numpy as np
import pytest

from facetracks.transforms.video.chunk_decoder import decode_chunk, number_frames
from facetracks.transforms.video.chunk_planner import plan_chunks
from facetracks.transforms.video.frame import Frame
from facetracks.transforms.video.stream_info import Chunk, VideoStreamInfo
from tests.support.decoding import decode_and_check_numbering, decode_frames, write_numbered_clip
from tests.support.mov_boxes import set_edit_list
from tests.support.videos import read_frame_number

FORMATS = [
    *((extension, "libx264") for extension in ("mp4", "ts", "m2ts", "mkv", "avi", "h264")),
    *((extension, "mpeg2video") for extension in ("ts", "mxf", "mpg", "mkv")),
    ("ts", "mpeg1video"),
    *((extension, "mpeg4") for extension in ("avi", "ts")),
    ("mp4", "libx265"),
    ("hevc", "libx265"),
]


@pytest.mark.parametrize(("seed", "b_frame_count"), [(0, 0), (1, 2), (2, 3)])
@pytest.mark.parametrize(("extension", "codec"), FORMATS)
def test_decode_chunk_yields_each_frame_once_with_number_and_time(tmp_path, extension, codec, seed, b_frame_count):
    rng = np.random.default_rng([seed, *extension.encode(), *codec.encode()])
    open_gop = int(b_frame_count > 0)
    codec_options = {
        "libx264": {"x264-params": f"open-gop={open_gop}:b-adapt=0:scenecut=0"},
        "libx265": {"x265-params": f"open-gop={open_gop}:log-level=none:pools=none", "preset": "ultrafast"},
    }
    options = {"g": str(rng.integers(6, 20)), "bf": str(b_frame_count)} | codec_options.get(codec, {})
    path = write_numbered_clip(tmp_path / f"clip.{extension}", codec=codec, options=options)
    chunks = plan_chunks(str(path), rng.uniform(0.2, 1.2))

    frames = decode_and_check_numbering(chunks)

    assert len(chunks) > 1
    assert [read_frame_number(frame) for frame in frames] == list(range(120))
    assert not any(frame.damaged_frame_count for frame in frames)
    np.testing.assert_allclose([frame.time for frame in frames], np.arange(120) / 25, atol=1e-3)


def test_decode_chunk_closes_file_when_abandoned(tmp_path):
    chunk = plan_chunks(str(write_numbered_clip(tmp_path / "clip.mp4")), 1)[1]
    descriptor_directory = Path("/dev/fd")
    descriptor_count = len(list(descriptor_directory.iterdir()))

    for _ in range(100):
        next(decode_chunk(chunk))

    assert len(list(descriptor_directory.iterdir())) == descriptor_count


def test_number_frames_ignores_outlier_timestamps():
    stream_info = VideoStreamInfo("clip.ts", "mpegts", 0, "", None, "h264", 25.0, (), 0.0)
    timestamps = np.arange(20) / 25
    timestamps[[1, 10, 17]] += [8, -3, 5]
    frames = [Frame(None, timestamp) for timestamp in timestamps]

    numbered_frames = list(number_frames(frames, Chunk(stream_info, 0, None, None, 20)))

    assert [frame.number for frame in numbered_frames] == list(range(20))
    assert [frame.time for frame in numbered_frames] == pytest.approx(np.arange(20) / 25)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("codec", ["libx264", "libx265", "mpeg2video"])
def test_decode_chunk_follows_edit_list(tmp_path, codec, seed):
    """Segments may overlap, repeat, go back, and start or end anywhere in a GOP."""
    rng = np.random.default_rng(seed)
    options = {"g": str(rng.integers(6, 20)), "bf": str(seed % 3)}
    if codec == "libx265":
        options |= {"x265-params": "open-gop=1:log-level=none:pools=none", "preset": "ultrafast"}
    path = write_numbered_clip(tmp_path / "clip.mov", codec=codec, options=options)
    starts = rng.integers(0, 80, 3).tolist()
    segments = [range(start, start + rng.integers(5, 40)) for start in starts]
    segments += [range(segments[-1].stop, 120), segments[0]]
    set_edit_list(path, segments)
    serial_frames = decode_frames(path, 1000)

    frames = decode_and_check_numbering(plan_chunks(str(path), rng.uniform(0.1, 0.5)))

    assert [read_frame_number(frame) for frame in frames] == [number for segment in segments for number in segment]
    assert [frame.pts_seconds for frame in frames] == [frame.pts_seconds for frame in serial_frames]
    assert not any(frame.damaged_frame_count for frame in frames)


def test_decode_chunk_keeps_b_frames_that_reference_discarded_keyframe(tmp_path):
    """The first two packets are keyframes of one segment, and the edit list hides the first."""
    path = write_numbered_clip(tmp_path / "clip.mov", 13, codec="mpeg2video", options={"g": "3", "bf": "2"})
    set_edit_list(path, [range(1, 13)])

    assert [read_frame_number(frame) for frame in decode_frames(path)] == list(range(1, 13))
