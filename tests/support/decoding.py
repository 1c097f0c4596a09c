"""Clips whose frames show their own numbers, and ways to decode and damage them."""

import itertools

import av
import numpy as np

from facetracks.transforms.video.chunk_decoder import decode_chunk, number_frames
from facetracks.transforms.video.chunk_planner import plan_chunks
from facetracks.transforms.video.timestamps import TimestampNormalizer
from tests.support.videos import read_frame_number, render_frame_number, write_video

TS_PACKET_BYTES = 188
VIDEO_PID = 256  # FFmpeg's default


def write_numbered_clip(path, frame_count=120, first_number=0, timestamps=None, **options):
    """Write a clip at 25 fps. `timestamps` are in frames, and `options` are those of `write_video`."""
    frames = [render_frame_number(first_number + index) for index in range(frame_count)]
    return write_video(path, frames, **options, timestamps=timestamps)


def concatenate_files(path, *parts):
    path.write_bytes(b"".join(part.read_bytes() for part in parts))
    return path


def decode_frames(path, chunk_seconds=1):
    return [frame for chunk in plan_chunks(str(path), chunk_seconds) for frame in decode_chunk(chunk)]


def decode_frame_numbers(path, chunk_seconds=1):
    """Return the number that each decoded frame shows."""
    return [read_frame_number(frame) for frame in decode_frames(path, chunk_seconds)]


def decode_times(path, chunk_seconds=1):
    normalizer = TimestampNormalizer(25, is_broadcast=path.suffix == ".ts")
    timestamps = np.array([frame.pts_seconds for frame in decode_frames(path, chunk_seconds)])
    times, _, _ = normalizer.normalize_timestamps(timestamps)
    return times


def decode_and_check_numbering(chunks):
    """Return the frames of `chunks` from `number_frames`, and assert that numbers and times match the tables."""
    all_frames = []
    for stream_info, stream_chunks in itertools.groupby(chunks, lambda chunk: chunk.stream_info):
        normalizer = TimestampNormalizer(stream_info.frame_rate, stream_info.is_broadcast)
        for chunk in stream_chunks:
            frames = list(number_frames(decode_chunk(chunk), chunk))
            first_frame = normalizer.frame_count
            times, _, _ = normalizer.normalize_timestamps(np.array([frame.pts_seconds for frame in frames]))
            assert (chunk.first_frame, chunk.start_time) == (first_frame, times[0])
            assert [frame.number for frame in frames] == list(range(first_frame, normalizer.frame_count))
            assert [frame.time for frame in frames] == times.tolist()
            all_frames += frames
    return all_frames


def get_keyframe_offsets(path):
    with av.open(str(path)) as container:
        return [packet.pos for packet in container.demux() if packet.is_keyframe]


def read_ts_packets(path):
    """Return a transport stream as writable (n, 188) bytes, and the PID of each row."""
    packets = np.frombuffer(path.read_bytes(), np.uint8).reshape(-1, TS_PACKET_BYTES).copy()
    pids = (packets[:, 1].astype(int) & 0x1F) << 8 | packets[:, 2]
    return packets, pids
