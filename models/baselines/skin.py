"""The two RGB skin color classifiers of the IBM paper."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from facetracks.models.arrays import Array, FloatArray, Mask
from facetracks.models.detection.skin import MAX_SQUARED_DISTANCE, fit_gaussian

_MIN_SKIN_FRACTION = 0.3  # of a window's pixels
# Inclusive ranges of the fixed skin table.
_HUE_RANGE = (35, 240)  # degrees from blue, which puts red in the middle of the range
_CHROMA_RANGE = (6, 240)  # max(R, G, B) - min(R, G, B)
_INTENSITY_RANGE = (60, 766)  # R + G + B
_BLUE_HUE_DEGREES = 240
_YUV_TO_RGB = np.array([[1, 0, 1.402], [1, -0.344, -0.714], [1, 1.772, 0]], np.float32)


@dataclass(frozen=True)
class SkinTable:
    """Fixed ranges of hue, chroma and intensity, applied through a lookup table."""

    def is_skin(self, rgb: FloatArray) -> Mask:
        """Classify (..., 3) RGB colors."""
        red, green, blue = np.moveaxis(np.rint(rgb).astype(np.int32), -1, 0)
        min_red, max_red = _build_red_range_tables()
        return np.asarray((min_red[green, blue] <= red) & (red <= max_red[green, blue]))


@dataclass(frozen=True)
class SkinGaussian:
    """A trained Gaussian over RGB, with a threshold on the Mahalanobis distance."""

    mean: FloatArray  # (3,)
    whitening: FloatArray  # (3, 3)

    @classmethod
    def fit(cls, yuv: FloatArray) -> SkinGaussian:
        """Estimate the model from (3, n) skin pixels with centered chroma."""
        return cls(*fit_gaussian(yuv_to_rgb(yuv)))

    def is_skin(self, rgb: FloatArray) -> Mask:
        """Classify (..., 3) RGB colors."""
        whitened = (rgb - self.mean) @ self.whitening
        return np.asarray(np.square(whitened).sum(axis=-1) <= MAX_SQUARED_DISTANCE)


def yuv_to_rgb(yuv: FloatArray) -> FloatArray:
    """Convert (3, ...) YUV with centered chroma to (..., 3) RGB."""
    return np.asarray(np.clip(np.moveaxis(yuv, 0, -1) @ _YUV_TO_RGB.T, 0, 255))


def find_skin_windows(skin_mask: Mask, rows: int, columns: int) -> Mask:
    """Return whether each `rows` by `columns` window of `skin_mask` has at least `_MIN_SKIN_FRACTION` of skin."""
    integral = cv2.integral(skin_mask.view(np.uint8))
    pixel_counts = (
        integral[rows:, columns:]
        - integral[:-rows, columns:]
        - integral[rows:, :-columns]
        + integral[:-rows, :-columns]
    )
    return np.asarray(pixel_counts >= _MIN_SKIN_FRACTION * rows * columns)


@cache
def _build_red_range_tables() -> tuple[Array, Array]:
    """Return the minimum and the maximum red level of skin, as (256, 256) tables indexed by green and blue."""
    min_red = np.full((256, 256), 256, np.int16)
    max_red = np.full((256, 256), -1, np.int16)
    green, blue = np.mgrid[:256, :256].astype(np.float32)
    for red in range(256):
        rgb = np.dstack([np.full_like(green, red), green, blue])
        hue, saturation, value = cv2.split(cv2.cvtColor(rgb, cv2.COLOR_RGB2HSV))
        hue_from_blue = (hue + (360 - _BLUE_HUE_DEGREES)) % 360
        is_skin = (
            _is_in_range(hue_from_blue, *_HUE_RANGE)
            & _is_in_range(np.rint(saturation * value), *_CHROMA_RANGE)
            & _is_in_range(red + green + blue, *_INTENSITY_RANGE)
        )
        min_red[is_skin] = np.minimum(min_red[is_skin], red)
        max_red[is_skin] = red
    return min_red, max_red


def _is_in_range(values: FloatArray, low: float, high: float) -> Mask:
    return (low <= values) & (values <= high)
