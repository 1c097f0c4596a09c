"""Evidence for matching tracks within one video, other than the face: the clothes and the camera setup."""

import cv2
import numpy as np

from facetracks.models.appearance.head_crop import CLOTHES_REGION
from facetracks.models.arrays import FloatArray, Pixels

_LUMA_BIN_COUNT = 6
_CHROMA_BIN_COUNT = 7
_CHROMA_RADIUS = 36  # the chroma bins cover this distance on each side of neutral
_NEUTRAL_CHROMA = 128
_MAX_PADDING_LUMA = 2  # crop pixels outside the frame are black
_MIN_VISIBLE_FRACTION = 0.25  # of the clothes region
_PIXEL_STRIDE = 3
_LAYOUT_COLUMNS = 6
_LAYOUT_ROWS = 8

CLOTHES_SIZE = _LUMA_BIN_COUNT * _CHROMA_BIN_COUNT**2
LAYOUT_SIZE = 3 * _LAYOUT_ROWS * _LAYOUT_COLUMNS


def describe_clothes(head_crops: list[Pixels]) -> FloatArray:
    """Return the square root of the clothes' color histogram: a unit vector, or zero if they are outside the frame."""
    regions = np.vstack([crop[CLOTHES_REGION][::_PIXEL_STRIDE, ::_PIXEL_STRIDE] for crop in head_crops])
    colors = cv2.cvtColor(regions, cv2.COLOR_BGR2YCrCb).reshape(-1, 3).astype(np.float32)
    is_visible = colors[:, 0] > _MAX_PADDING_LUMA
    if is_visible.mean() < _MIN_VISIBLE_FRACTION:
        return np.zeros(CLOTHES_SIZE, np.float32)
    luma, red, blue = colors[is_visible].T
    luma_weights = _compute_bin_weights(luma / 255, _LUMA_BIN_COUNT)
    red_weights, blue_weights = (
        _compute_bin_weights(0.5 + (chroma - _NEUTRAL_CHROMA) / (2 * _CHROMA_RADIUS), _CHROMA_BIN_COUNT)
        for chroma in (red, blue)
    )
    histogram = (luma_weights[:, None] * red_weights).reshape(-1, len(luma)) @ blue_weights.T
    return np.asarray(np.sqrt(histogram.ravel() / len(luma)))


def describe_layout(head_crop: Pixels) -> FloatArray:
    """Return a unit vector of the colors in a coarse grid, which is similar for two shots from one camera."""
    grid = cv2.resize(head_crop, (_LAYOUT_COLUMNS, _LAYOUT_ROWS), interpolation=cv2.INTER_AREA).astype(np.float32)
    centered = (grid - grid.mean(axis=(0, 1))).ravel()
    return np.asarray(centered / (np.linalg.norm(centered) + 1e-6))


def _compute_bin_weights(values: FloatArray, bin_count: int) -> FloatArray:
    """Return the (bin_count, n) weights that divide each of `values`, from 0 to 1, between its two nearest bins."""
    positions = np.clip(values * bin_count - 0.5, 0, bin_count - 1)
    distances = np.abs(positions - np.arange(bin_count, dtype=np.float32)[:, None])
    return np.asarray(np.maximum(1 - distances, 0))
