"""Convert a stream's timestamps to times that start at 0 and increase strictly."""

import math
from typing import NamedTuple

import numpy as np

from facetracks.models.arrays import FloatArray, Mask

PTS_WRAP_SECONDS = 2**33 / 90_000  # the period of an MPEG timestamp
MAX_FIELD_DURATION_FRAMES = 0.75  # a shorter packet is one field of an interlaced frame
OUTLIER_RADIUS_FRAMES = 3  # a timestamp is compared with this many neighbors on each side
_MAX_JITTER_FRAMES = 4.5  # a timestamp may be off by this much with no discontinuity or signal loss
_MIN_GAP_SECONDS = 0.5
MAX_GAP_SECONDS = 10.0  # a longer forward jump is a discontinuity; a shorter one is signal loss, and keeps its length
_MIN_INTERVAL_SECONDS = 0.001  # separates frames with the same timestamp
# An interval outside these multiples of the nominal one is not used as the duration of the last frame.
_MIN_INTERVAL_RATIO = 0.4
_MAX_INTERVAL_RATIO = 2.5
_TIME_DECIMALS = 6


class NormalizerState(NamedTuple):
    """What a `TimestampNormalizer` needs to continue from the middle of a stream."""

    last_time: float  # of the previous frame, in seconds
    offset_seconds: float | None  # timestamp minus time; None until a frame has had a timestamp


class TimestampNormalizer:
    """Assign a time to each frame of a stream, in display order."""

    def __init__(self, frame_rate: float, is_broadcast: bool, state: NormalizerState | None = None) -> None:
        """Timestamps may wrap or jump forward only if `is_broadcast`. Otherwise a long interval is a held frame."""
        self._frame_seconds = 1 / frame_rate
        self._is_broadcast = is_broadcast
        state = state or NormalizerState(-self._frame_seconds, None)
        self._last_time = state.last_time
        self._offset_seconds = math.nan if state.offset_seconds is None else state.offset_seconds
        self._last_frame_seconds = self._frame_seconds
        self.frame_count = 0
        self.time_map: list[dict[str, float]] = []  # from each `time` on, timestamps count up from `source_time`

    @property
    def duration(self) -> float:
        """The end time of the last frame, which is assumed to last as long as the one before it."""
        return self._last_time + self._last_frame_seconds

    @property
    def state(self) -> NormalizerState:
        return NormalizerState(self._last_time, None if math.isnan(self._offset_seconds) else self._offset_seconds)

    def normalize_timestamps(self, timestamps: FloatArray) -> tuple[FloatArray, Mask, Mask]:
        """Process the next frames' `timestamps`, (n,) seconds with NaN where one is missing.

        Return three (n,) arrays: times in seconds, and masks of the frames after a discontinuity or signal loss.
        """
        times = np.empty(len(timestamps))
        follows_discontinuity = np.zeros(len(timestamps), np.bool_)
        follows_signal_loss = np.zeros(len(timestamps), np.bool_)
        for index, timestamp in enumerate(mask_outliers(timestamps).tolist()):
            follows_discontinuity[index], follows_signal_loss[index] = self._advance(timestamp)
            times[index] = self._last_time
        return times.round(_TIME_DECIMALS), follows_discontinuity, follows_signal_loss

    def normalize_timestamp(self, timestamp: float) -> float:
        """Return the time of the next frame. The caller must have applied `mask_outliers` to `timestamp`."""
        self._advance(timestamp)
        return float(np.round(self._last_time, _TIME_DECIMALS))

    def _advance(self, timestamp: float) -> tuple[bool, bool]:
        """Move on to the next frame. Return whether it follows a discontinuity, and whether it follows signal loss."""
        time = self._last_time + self._frame_seconds
        is_discontinuity = is_signal_loss = False
        if not math.isnan(timestamp):
            jump_seconds = timestamp - self._offset_seconds - time
            max_jitter_seconds = _MAX_JITTER_FRAMES * self._frame_seconds
            if self._is_broadcast and abs(abs(jump_seconds) - PTS_WRAP_SECONDS) < MAX_GAP_SECONDS:
                self._set_offset(time + math.remainder(jump_seconds, PTS_WRAP_SECONDS), timestamp)
            elif math.isnan(jump_seconds):  # the first timestamp
                self._set_offset(time, timestamp)
            elif jump_seconds < -max_jitter_seconds or (self._is_broadcast and jump_seconds > MAX_GAP_SECONDS):
                self._set_offset(time, timestamp)
                is_discontinuity = True
            else:
                is_signal_loss = self._is_broadcast and jump_seconds > max(_MIN_GAP_SECONDS, max_jitter_seconds)
            time = max(timestamp - self._offset_seconds, self._last_time + _MIN_INTERVAL_SECONDS)
        interval_seconds = time - self._last_time
        is_plausible = _MIN_INTERVAL_RATIO < interval_seconds / self._frame_seconds < _MAX_INTERVAL_RATIO
        self._last_frame_seconds = interval_seconds if is_plausible else self._frame_seconds
        self._last_time = time
        self.frame_count += 1
        return is_discontinuity, is_signal_loss

    def _set_offset(self, time: float, timestamp: float) -> None:
        self._offset_seconds = timestamp - time
        self.time_map.append({"time": round(time, _TIME_DECIMALS), "source_time": round(timestamp, _TIME_DECIMALS)})


def mask_outliers(timestamps: FloatArray) -> FloatArray:
    """Replace each of the (n,) `timestamps` that is far from its neighbors' median with NaN. Steps are preserved."""
    if not len(timestamps):
        return timestamps
    padded = np.pad(timestamps, OUTLIER_RADIUS_FRAMES, "edge")
    windows = np.lib.stride_tricks.sliding_window_view(padded, 2 * OUTLIER_RADIUS_FRAMES + 1)
    return np.where(np.abs(timestamps - np.median(windows, axis=1)) > _MIN_GAP_SECONDS, np.nan, timestamps)


def subtract_timestamps(first_seconds: float, second_seconds: float) -> float:
    """Return `first_seconds - second_seconds`, allowing for a timestamp wrap between them."""
    return math.remainder(first_seconds - second_seconds, PTS_WRAP_SECONDS)
