"""Maps the video time of one connection to wall-clock time, and detects gaps within the connection."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from facetracks.models.arrays import FloatArray

_MAX_DRIFT_SECONDS = 1.0  # between the stream's clock and the wall clock, before the offset is set again
_MIN_GAP_SECONDS = 0.3
_TIME_TOLERANCE_SECONDS = 1e-6


class SignalGap(NamedTuple):
    time: float  # video time of the first frame after the gap
    wall_start: float
    wall_end: float


class WallClock:
    """A piecewise constant offset from video time to Unix time, both in seconds."""

    def __init__(self, frame_rate: float) -> None:
        self._frame_seconds = 1 / frame_rate
        # `_offsets[i]` applies from the video time `_start_times[i]` on.
        self._start_times: list[float] = []
        self._offsets: list[float] = []
        self._last_frame_end = 0.0
        self.pending_gaps: deque[SignalGap] = deque()  # the caller removes those that it has recorded

    def add_frame(self, video_time: float, wall_time: float, follows_discontinuity: bool) -> None:
        """Record the next frame. At a discontinuity, the time that either clock has skipped is a gap."""
        previous_offset = self._offsets[-1] if self._offsets else math.nan
        offset = wall_time - video_time
        if not self._offsets or abs(offset - previous_offset) > _MAX_DRIFT_SECONDS:
            self._start_times.append(video_time)
            self._offsets.append(offset)
        if follows_discontinuity:
            wall_jump_seconds = max(self._offsets[-1] - previous_offset, 0)
            missing_seconds = video_time - self._last_frame_end + wall_jump_seconds
            if missing_seconds > _MIN_GAP_SECONDS:
                wall_start = self._last_frame_end + previous_offset
                self.pending_gaps.append(SignalGap(video_time, wall_start, wall_start + missing_seconds))
        self._last_frame_end = video_time + self._frame_seconds

    def get_wall_times(self, video_times: FloatArray) -> FloatArray:
        """Return the Unix time of each of `video_times`, in the same shape."""
        if not self._offsets:
            return video_times
        indices = np.searchsorted(self._start_times, video_times + _TIME_TOLERANCE_SECONDS) - 1
        return np.asarray(video_times + np.array(self._offsets)[np.maximum(indices, 0)])

    def get_wall_time(self, video_time: float) -> float:
        return float(self.get_wall_times(np.array(video_time)))
