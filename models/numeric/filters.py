"""Filters over time. They use OpenCV, since importing `scipy.ndimage` would lengthen a worker's start-up.

Arrays must be non-empty, finite, and float32 or float64. A window is centered, so its `size` must be odd.
"""

import cv2
import numpy as np

from facetracks.models.arrays import FloatArray


def compute_moving_maximum(values: FloatArray, size: int) -> FloatArray:
    """Return the maximum of the (n,) `values` in the window around each. A window stops at either end."""
    return np.asarray(cv2.dilate(values[None], np.ones((1, size), np.uint8))[0])


def compute_moving_minimum(values: FloatArray, size: int) -> FloatArray:
    return -compute_moving_maximum(-values, size)


def compute_moving_sum(rows: FloatArray, size: int) -> FloatArray:
    """Return the sum of the (n, k) `rows` in the window around each. A window stops at either end."""
    return np.asarray(cv2.boxFilter(rows, -1, (1, size), normalize=False, borderType=cv2.BORDER_CONSTANT))
