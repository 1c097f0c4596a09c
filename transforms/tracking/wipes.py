"""Finds wipes in a sequence of frame thumbnails or face templates.

In a wipe of any shape, each cell of an image between two dissimilar images equals that cell of one of them.
"""

from typing import NamedTuple

import numpy as np

from facetracks.models.arrays import Array, FloatArray, Mask
from facetracks.models.numeric.jit import jit_helper, jit_kernel
from facetracks.transforms.tracking.dissolves import find_peaks, to_frame_count

_RADII_SECONDS = (0.12, 0.24, 0.36, 0.52, 0.76)  # from the midpoint of a wipe to its ends
_MARGIN_SECONDS = 0.2  # the time before and after an interval in which the image must be stable
_MAX_MARGIN_CHANGE = 0.45
_MAX_MARGIN_RATE = 0.75  # the change within a margin, relative to the change in as many frames around the midpoint
_MAX_REVERSION = 0.12  # the fraction of the change that a margin undoes, as when a passerby leaves
_MIN_MEAN_CHANGE = 4.0  # between the ends, per 8-bit value
_MIN_PROGRESS = 0.33  # the midpoint's difference from the nearer end, as a fraction of its differences from both
_MIN_SHORT_PROGRESS = 0.12  # at the smallest radius: a wipe of two or three images may have none near its midpoint
_OVERSHOOT_WEIGHT = 2  # a pan across a smooth scene differs from a soft wipe mainly in its overshoot

# A cell has switched if its difference from one end is at most this fraction of its difference from the other.
_MAX_SWITCHED_DIFFERENCE_RATIO = 0.5
_MIN_SWITCHED_FRACTION = 0.01  # of the change between the ends, in an image that mixes them
_EXTENT_PADDING_SECONDS = 0.08  # an iris covers a mouth before it reaches `_MIN_SWITCHED_FRACTION`


class ChangeInterval(NamedTuple):
    """An interval in which one stable image gradually gives way to another."""

    first: int
    last: int  # inclusive
    mixing: float  # 0 if each cell of the midpoint equals one end's, and 1 in a dissolve
    overshoot: float  # 0 if each cell of the midpoint lies between the ends; motion increases it
    margin_change: float  # the larger change within `_MARGIN_SECONDS` of an end, as a fraction of the ends' difference

    @property
    def middle(self) -> int:
        return (self.first + self.last) // 2

    @property
    def wipe_residual(self) -> float:
        return self.mixing + _OVERSHOOT_WEIGHT * self.overshoot


def find_change_intervals(
    images: Array, frame_rate: float, min_change: float = _MIN_MEAN_CHANGE
) -> list[ChangeInterval]:
    """Return the intervals of n 8-bit `images`, each of 3 planes, that may hold a wipe or a push.

    The mean absolute difference of an interval's ends exceeds `min_change`.
    """
    cells = _to_cells(images)
    margin = to_frame_count(_MARGIN_SECONDS, frame_rate)
    intervals = []
    radii = sorted({to_frame_count(seconds, frame_rate) for seconds in _RADII_SECONDS})
    for radius in radii:
        min_progress = _MIN_SHORT_PROGRESS if radius == radii[0] else _MIN_PROGRESS
        measures = _measure_intervals(cells, radius, min(margin, radius), min_change, min_progress)
        for first in np.flatnonzero(np.isfinite(measures[:, 0])).tolist():
            intervals.append(ChangeInterval(first, first + 2 * radius, *measures[first].tolist()))
    return intervals


def locate_wipes(
    images: Array, scored_intervals: list[tuple[float, ChangeInterval]], frame_rate: float
) -> tuple[Mask, Mask]:
    """Return which `images` are the midpoint of a wipe, and which mix its ends. Of nearby intervals, the best wins."""
    scores = np.zeros(len(images))
    intervals_by_middle = {}
    for score, interval in sorted(scored_intervals):
        scores[interval.middle] = score
        intervals_by_middle[interval.middle] = interval
    is_middle = find_peaks(scores, frame_rate)
    is_mixed = np.zeros(len(images), np.bool_)
    for middle in np.flatnonzero(is_middle).tolist():
        is_mixed[_find_mixed_images(images, intervals_by_middle[middle], frame_rate)] = True
    return is_middle, is_mixed


def _find_mixed_images(images: Array, interval: ChangeInterval, frame_rate: float) -> slice:
    """Return the range of `images`, around the midpoint of `interval`, that shows parts of both its ends."""
    margin = to_frame_count(_MARGIN_SECONDS, frame_rate)
    start = max(interval.first - margin, 0)
    cells = _to_cells(images[start : interval.last + margin + 1]).astype(np.int16)
    old_differences = np.abs(cells - cells[interval.first - start]).sum(axis=1)
    new_differences = np.abs(cells - cells[interval.last - start]).sum(axis=1)
    weights = old_differences[interval.last - start] / old_differences[interval.last - start].sum()
    shows_old = (old_differences < _MAX_SWITCHED_DIFFERENCE_RATIO * new_differences) @ weights > _MIN_SWITCHED_FRACTION
    shows_new = (new_differences < _MAX_SWITCHED_DIFFERENCE_RATIO * old_differences) @ weights > _MIN_SWITCHED_FRACTION
    middle = interval.middle - start
    first_mixed = np.flatnonzero(~shows_new[:middle]).max(initial=0) + 1
    end_mixed = middle + np.flatnonzero(~shows_old[middle:]).min(initial=len(cells) - middle)
    padding = to_frame_count(_EXTENT_PADDING_SECONDS, frame_rate)
    return slice(max(start + first_mixed - padding, 0), start + end_mixed + padding)


def _to_cells(images: Array) -> Array:
    return np.ascontiguousarray(images).reshape(len(images), 3, -1)


@jit_kernel
def _measure_intervals(cells: Array, radius: int, margin: int, min_change: float, min_progress: float) -> FloatArray:
    """Return `mixing`, `overshoot` and `margin_change` for each interval of 2 * `radius` of 8-bit (n, 3, k) `cells`.

    They are infinite if the ends are similar or unstable, or if the midpoint is too close to one of them.
    """
    measures = np.full((max(len(cells) - 2 * radius, 0), 3), np.inf)
    for start in range(len(measures)):
        first = cells[start]
        middle = cells[start + radius]
        last = cells[start + 2 * radius]
        change = _sum_differences(first, last)
        if change <= min_change * first.size:
            continue
        earlier = cells[max(start - margin, 0)]
        later = cells[min(start + 2 * radius + margin, len(cells) - 1)]
        margin_change = max(_sum_differences(earlier, first), _sum_differences(last, later)) / change
        center_start = start + radius - margin // 2
        center_change = _sum_differences(cells[center_start], cells[center_start + margin])
        if margin_change > min(_MAX_MARGIN_CHANGE, _MAX_MARGIN_RATE * center_change / change):
            continue
        if min(_sum_differences(earlier, last), _sum_differences(first, later)) < (1 - _MAX_REVERSION) * change:
            continue
        old_total = _sum_differences(first, middle)
        new_total = _sum_differences(middle, last)
        progress = min(old_total, new_total) / (old_total + new_total)
        if progress >= min_progress:
            measures[start, 0] = _sum_nearer_differences(first, middle, last) / (progress * change)
            measures[start, 1] = (old_total + new_total) / change - 1
            measures[start, 2] = margin_change
    return measures


@jit_helper
def _sum_differences(first: Array, second: Array) -> int:
    """Return the sum of absolute differences of two 8-bit arrays. The casts to int32 let the loop be vectorized."""
    first_values = first.reshape(-1)
    second_values = second.reshape(-1)
    total = np.int32(0)
    for i in range(len(first_values)):
        total = np.int32(total + abs(np.int32(np.int32(first_values[i]) - np.int32(second_values[i]))))
    return int(total)


@jit_helper
def _sum_nearer_differences(first: Array, middle: Array, last: Array) -> int:
    """Return the sum of each cell's difference from the nearer end, for 8-bit (3, k) arrays."""
    total = 0
    for i in range(middle.shape[1]):
        old_difference = 0
        new_difference = 0
        for channel in range(3):
            old_difference += int(abs(np.int32(middle[channel, i]) - np.int32(first[channel, i])))
            new_difference += int(abs(np.int32(middle[channel, i]) - np.int32(last[channel, i])))
        total += min(old_difference, new_difference)
    return total
