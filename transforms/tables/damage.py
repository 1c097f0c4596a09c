"""The intervals in which a recording is damaged."""

import math
from dataclasses import dataclass

import numpy as np

from facetracks.models.arrays import FloatArray, Indices, Mask
from facetracks.transforms.audio.selection import MAX_EDGE_SECONDS

_MERGE_SECONDS = 2.0  # damaged frames closer than this form one interval
# Joining two streams corrupts a few frames around the discontinuity, and loses nothing that either stream had.
_DISCONTINUITY_MARGIN_SECONDS = 0.5
_MAX_DISCONTINUITY_FRAMES = 8
_MAX_LISTED_INTERVALS = 5
_AUDIO_EDGE_TOLERANCE_SECONDS = 0.1


@dataclass
class _Interval:
    start_time: float
    end_time: float
    frame_count: int = 0

    def __str__(self) -> str:
        is_instant = self.end_time - self.start_time < 0.1
        text = f"{self.start_time:.1f} s" if is_instant else f"{self.start_time:.1f} to {self.end_time:.1f} s"
        return f"{text} ({self.frame_count} frames)" if self.frame_count > _MAX_DISCONTINUITY_FRAMES else text


class DamageLog:
    def __init__(self, is_broadcast: bool) -> None:
        # In a file that was edited, the audio may start or end at any time.
        self._max_audio_edge_seconds = MAX_EDGE_SECONDS if is_broadcast else math.inf
        self._last_frame_time = 0.0
        self._audio_intervals: list[_Interval] = []
        self._intervals: list[_Interval] = []
        self._discontinuity_times: list[float] = []

    def add_frames(self, times: FloatArray, damaged_frame_counts: Indices, is_discontinuity: Mask) -> None:
        """Record the next frames. `damaged_frame_counts` are the frames that are corrupt or lost at each."""
        self._discontinuity_times += times[is_discontinuity].tolist()
        self._last_frame_time = float(times.max(initial=self._last_frame_time))
        for index in np.flatnonzero(damaged_frame_counts):
            time = times[index]
            if not self._intervals or time - self._intervals[-1].end_time >= _MERGE_SECONDS:
                self._intervals.append(_Interval(time, time))
            self._intervals[-1].end_time = time
            self._intervals[-1].frame_count += int(damaged_frame_counts[index])

    def add_missing_audio(self, times: FloatArray) -> None:
        """Record the increasing `times`, in seconds, of the next audio features whose samples are lost."""
        for time in times.round(6).tolist():
            if not self._audio_intervals or time - self._audio_intervals[-1].end_time > _AUDIO_EDGE_TOLERANCE_SECONDS:
                self._audio_intervals.append(_Interval(time, time))
            self._audio_intervals[-1].end_time = time

    def get_intervals(self) -> list[dict[str, float]]:
        """Return the `damage` column: the first and last time of each interval with damaged video or audio."""
        intervals = _merge_intervals(self._get_real_damage() + self._get_audio_damage())
        return [{"start_time": item.start_time, "end_time": item.end_time} for item in intervals]

    def format_summary(self) -> str | None:
        summaries = [
            _format_intervals("damaged", self._get_real_damage()),
            _format_intervals("audio lost", _merge_intervals(self._get_audio_damage())),
        ]
        return "; ".join(filter(None, summaries)) or None

    def _get_audio_damage(self) -> list[_Interval]:
        return [interval for interval in self._audio_intervals if not self._is_audio_edge(interval)]

    def _is_audio_edge(self, interval: _Interval) -> bool:
        """Return whether the audio only starts after or ends before the video, or a segment that was joined to it."""
        margin = _AUDIO_EDGE_TOLERANCE_SECONDS
        return any(
            interval.start_time - margin < time < interval.end_time + margin
            and max(time - interval.start_time, interval.end_time - time) <= self._max_audio_edge_seconds
            for time in (0.0, *self._discontinuity_times, self._last_frame_time)
        )

    def _get_real_damage(self) -> list[_Interval]:
        return [interval for interval in self._intervals if not self._is_caused_by_discontinuity(interval)]

    def _is_caused_by_discontinuity(self, interval: _Interval) -> bool:
        margin = _DISCONTINUITY_MARGIN_SECONDS
        return interval.frame_count <= _MAX_DISCONTINUITY_FRAMES and any(
            time - margin < interval.start_time and interval.end_time < time + margin
            for time in self._discontinuity_times
        )


def _merge_intervals(intervals: list[_Interval]) -> list[_Interval]:
    merged: list[_Interval] = []
    for interval in sorted(intervals, key=lambda interval: interval.start_time):
        if not merged or interval.start_time - merged[-1].end_time >= _MERGE_SECONDS:
            merged.append(_Interval(interval.start_time, interval.end_time))
        merged[-1].end_time = max(merged[-1].end_time, interval.end_time)
    return merged


def _format_intervals(label: str, intervals: list[_Interval]) -> str | None:
    if not intervals:
        return None
    summary = f"{label} at {', '.join(map(str, intervals[:_MAX_LISTED_INTERVALS]))}"
    unlisted_count = len(intervals) - _MAX_LISTED_INTERVALS
    return f"{summary} and {unlisted_count} more intervals" if unlisted_count > 0 else summary
