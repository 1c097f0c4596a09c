"""Grouping of a video's segments into batches, each of which is decoded once."""

import hashlib
import itertools
import math
from bisect import bisect_left, bisect_right
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from facetracks.transforms.editing.clip_directory import ClipDirectory, ClipStatus
from facetracks.transforms.editing.options import SegmentOptions
from facetracks.transforms.editing.segments import get_frame_rate
from facetracks.transforms.export.clips import Row
from facetracks.transforms.export.sources import get_indexed_audio

_MAX_BATCH_CLIPS = 6  # bounds the encoders that run at once, at about 150 MB each in HD


@dataclass(frozen=True)
class ClipBatch:
    """Segments of one video that start in the same chunk."""

    directory: ClipDirectory
    options: SegmentOptions
    video: Row  # of `videos`, with only those `key_frames` that the segments need
    first_frame: int  # of the chunk
    estimated_start_time: float  # of that frame; it is exact at a constant frame rate, and always within its shot
    segments: list[Row]  # each with its `file` name

    @property
    def name(self) -> str:
        return str(self.segments[0]["file"])

    @property
    def duration_seconds(self) -> float:
        return float(sum(segment["duration"] for segment in self.segments))

    def write_status(self, segment: Row, error: str | None) -> None:
        status = ClipStatus(self.video["video_id"], compute_clip_key(segment, self.video, self.options), error)
        self.directory.write_status(segment["file"], status)


def compute_clip_key(segment: Row, video: Row, options: SegmentOptions) -> str:
    """Return a hash of everything that determines the content of a segment's clip."""
    interval = segment["start_time"], segment["end_time"], segment["start_timecode"]
    source = video["video_id"], video["source_size"], video["width"], video["height"]
    audio = get_indexed_audio(video), options.sound_track, options.audio_channels
    return hashlib.sha256(ascii((interval, source, audio)).encode()).hexdigest()[:16]


def create_batches(
    directory: ClipDirectory, options: SegmentOptions, video: Row, shots: pa.Table, segments: list[Row]
) -> list[ClipBatch]:
    """Return batches of `segments`, which are sorted by time. `shots` are those of `video`."""
    keyframes = video["key_frames"] or []
    chunk_start_frames = [0, *(keyframe["frame"] for keyframe in keyframes)]
    shots = shots.sort_by("start_frame")
    shot_frames = [*shots["start_frame"].to_pylist(), video["frames"]]
    shot_times = [*shots["start_time"].to_pylist(), video["duration"]]
    # The frames in a handle are not known. At a variable rate, they may be denser than the nominal rate says.
    margin_frames = math.ceil(2 * options.handles * max(get_frame_rate(segments[0]), video["fps"]))

    def get_chunk_index(segment: Row) -> int:
        return max(bisect_right(chunk_start_frames, segment["start_frame"] - margin_frames) - 1, 0)

    batches = []
    for chunk_index, chunk_segments in itertools.groupby(segments, get_chunk_index):
        first_frame = chunk_start_frames[chunk_index]
        start_time = float(np.interp(first_frame, shot_frames, shot_times))
        for group in itertools.batched(chunk_segments, _MAX_BATCH_CLIPS):
            end_frame = max(segment["end_frame"] for segment in group) + margin_frames
            needed_keyframes = keyframes[max(chunk_index - 1, 0) : bisect_left(chunk_start_frames, end_frame) + 1]
            batch_video = video | {"key_frames": needed_keyframes}
            batches.append(ClipBatch(directory, options, batch_video, first_frame, start_time, list(group)))
    return batches
