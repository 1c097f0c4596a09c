"""Seeking to the start of a chunk."""

import re

import av
import numpy as np
import pytest

from facetracks.transforms.video import seeking
from facetracks.transforms.video.chunk_decoder import decode_chunk
from facetracks.transforms.video.chunk_planner import plan_chunks
from facetracks.transforms.video.container import demux_packets
from facetracks.transforms.video.stream_info import Chunk, Keyframe
from tests.support.decoding import (
    decode_frames,
    write_numbered_clip,
)
from tests.support.videos import read_frame_number, render_scene, write_video


@pytest.mark.parametrize("extension", ["mp4", "mkv", "ts"])
def test_late_chunk_reads_few_extra_packets(tmp_path, extension, monkeypatch):
    chunk = plan_chunks(str(write_numbered_clip(tmp_path / f"clip.{extension}", 500)), 1)[-2]
    read_packets = []

    def record_packets(*arguments):
        for packet in demux_packets(*arguments):
            read_packets.append(packet)
            yield packet

    monkeypatch.setattr(seeking, "demux_packets", record_packets)

    numbers = [read_frame_number(frame) for frame in decode_chunk(chunk)]

    assert numbers == list(range(450, 475))
    assert 25 <= len(read_packets) < 65


def test_late_chunk_uses_encoder_version_from_first_packet(tmp_path):
    """Old x264 releases encoded 4:4:4 incorrectly, and only the first packet names the release."""

    def set_pixel_format(stream):
        stream.cctx.pix_fmt = "yuv444p"

    frames = [render_scene(("astronaut", 100 + 4 * index, 130, 90)) for index in range(40)]
    path = write_video(tmp_path / "clip.mp4", frames, setup=set_pixel_format)
    new_release_image = decode_frames(path, 60)[25].picture.resize(9, 16)
    path.write_bytes(re.sub(rb"x264 - core \d{3}", b"x264 - core 148", path.read_bytes()))
    stream_info = plan_chunks(str(path), 60)[0].stream_info
    with av.open(str(path)) as container:
        packet = [packet for packet in container.demux() if packet.is_keyframe][1]

    frame = next(decode_chunk(Chunk(stream_info, 1, Keyframe(packet.pos, packet.size, packet.pts), None, 15)))

    assert not np.array_equal(frame.picture.resize(9, 16), new_release_image)
