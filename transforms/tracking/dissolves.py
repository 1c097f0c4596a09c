"""Finds dissolves in a sequence of frame thumbnails or face templates.

In a dissolve, the image halfway between two dissimilar images is close to their mean.
"""

from typing import NamedTuple

import numpy as np

from facetracks.models.arrays import Array, FloatArray, Mask
from facetracks.models.numeric.jit import jit_kernel

MAX_RADIUS_SECONDS = 0.56
_RADII_SECONDS = (0.08, 0.16, 0.32, MAX_RADIUS_SECONDS)  # from the midpoint of a dissolve to its ends
_MAX_FRAME_RATE = 120  # a higher declared rate is wrong, or is slow motion


class BlendInterval(NamedTuple):
    first: int
    last: int  # inclusive
    residual: float  # the midpoint's difference from the mean of the ends, as a fraction of the ends' difference


def to_frame_count(seconds: float, frame_rate: float) -> int:
    """Convert `seconds` to at least one frame, with `frame_rate` capped at `_MAX_FRAME_RATE`."""
    return max(1, round(seconds * min(frame_rate, _MAX_FRAME_RATE)))


def find_blend_intervals(images: Array, frame_rate: float, max_residual: float) -> list[BlendInterval]:
    """Return the intervals of (n, ...) 8-bit `images` whose residual is below `max_residual`."""
    vectors = images.reshape(len(images), -1).astype(np.int16)
    intervals = []
    for radius in sorted({to_frame_count(seconds, frame_rate) for seconds in _RADII_SECONDS}):
        residuals = _compute_residuals(vectors, radius)
        for first in np.flatnonzero(residuals < max_residual).tolist():
            intervals.append(BlendInterval(first, first + 2 * radius, float(residuals[first])))
    return intervals


def find_peaks(scores: FloatArray, frame_rate: float) -> Mask:
    """Return which positive `scores` are the first maximum within `MAX_RADIUS_SECONDS` on each side."""
    is_peak = np.zeros(len(scores), np.bool_)
    radius = to_frame_count(MAX_RADIUS_SECONDS, frame_rate)
    for index in np.flatnonzero(scores).tolist():
        start = max(index - radius, 0)
        is_peak[index] = start + scores[start : index + radius + 1].argmax() == index
    return is_peak


@jit_kernel
def _compute_residuals(vectors: Array, radius: int) -> FloatArray:
    """Return the residual of each interval from row i to row i + 2 * `radius` of int16 (n, k) `vectors`."""
    residuals = np.empty(max(len(vectors) - 2 * radius, 0))
    for start in range(len(residuals)):
        first = vectors[start]
        middle = vectors[start + radius]
        last = vectors[start + 2 * radius]
        deviation = 0
        change = 0
        for i in range(len(first)):
            deviation += abs(2 * middle[i] - first[i] - last[i])
            change += abs(first[i] - last[i])
        residuals[start] = deviation / (2 * change) if change else np.inf
    return residuals
