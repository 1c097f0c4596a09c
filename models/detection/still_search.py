"""The sliding-window search of a still image, in which each pyramid level has its own stride and thresholds.

Faces are spread evenly over the levels, but windows are not. A window of a large level is less likely to be a face, so
it must score higher. Small levels have few windows, so a dense scan of them costs little.
"""

import math
from dataclasses import replace

import numpy as np

from facetracks.models.detection.protocol import STILL_IMAGE_THRESHOLDS, ThresholdMargins
from facetracks.models.detection.sliding_window import Candidates, SlidingWindowCascade
from facetracks.models.detection.window_pyramid import PyramidLevel, build_pyramid
from facetracks.models.imaging.yuv_image import YuvImage

# These were chosen on the validation split. Areas are in pixels of a level.
_DENSE_STRIDE = 2
_MAX_DENSE_AREA = 60_000
_DENSE_MARGINS = ThresholdMargins(1.0, 1.4)  # smaller, since each face has four times as many windows
_REFERENCE_AREA = 10_000  # at which the margins apply unchanged
_MARGIN_PER_LOG_AREA = 0.4
_LOG_AREA_RANGE = (-1.5, 3.5)  # relative to `_REFERENCE_AREA`


def find_still_candidates(cascade: SlidingWindowCascade, image: YuvImage, min_size: float) -> Candidates:
    """Return the candidates for faces from `min_size` pixels, by descending score."""
    levels = (plan_level_scan(level) for level in build_pyramid(image, min_size, cascade.stride))
    return cascade.select_candidates(
        band
        for level, margins in levels
        for band in cascade.scan_level(level, np.ones(level.grid_shape, np.bool_), margins)
    )


def plan_level_scan(level: PyramidLevel) -> tuple[PyramidLevel, ThresholdMargins]:
    """Return `level` with the stride at which to scan it, and the margins."""
    margins = STILL_IMAGE_THRESHOLDS.margins
    if level.stride > _DENSE_STRIDE and level.area <= _MAX_DENSE_AREA:
        level, margins = replace(level, stride=_DENSE_STRIDE), _DENSE_MARGINS
    min_log_area, max_log_area = _LOG_AREA_RANGE
    decrease = _MARGIN_PER_LOG_AREA * min(max(math.log(level.area / _REFERENCE_AREA), min_log_area), max_log_area)
    return level, ThresholdMargins(margins.linear_stage - decrease, margins.boosted_stages - decrease)
