"""The part of a video frame that a search covers, and the windows that it selects."""

import cv2
import numpy as np

from facetracks.models.arrays import Array, Mask
from facetracks.models.detection.window_pyramid import PyramidLevel, get_window_center
from facetracks.models.imaging.yuv_image import YuvImage
from facetracks.models.numeric.jit import jit_helper, jit_kernel

_CENTER_RADIUS = 0.35  # half the side of a window's central region, in face sizes
# A window is selected if each mask covers this fraction of its central region.
_MIN_CHANGE_COVERAGE = 0.25
_MIN_SKIN_COVERAGE = 0.4


class SearchRegion:
    """The cells of a grid over a frame that have changed, and those that pass the skin prescreen."""

    def __init__(self, change_mask: Mask, skin_mask: Mask | None = None) -> None:
        self.skin_rejected_window_count = 0  # of the windows that `change_mask` selects, in all levels so far
        self._change_integral = cv2.integral(change_mask.view(np.uint8))
        skin_mask = np.ones_like(change_mask) if skin_mask is None else skin_mask
        self._skin_integral = cv2.integral(skin_mask.view(np.uint8))

    def select_windows(self, level: PyramidLevel, image: YuvImage) -> Mask:
        """Return the windows of `level` to scan, in the shape of its window grid."""
        rows, columns = level.grid_shape
        mask_rows, mask_columns = np.subtract(self._change_integral.shape, 1).tolist()
        radius = _CENTER_RADIUS * level.face_size
        y_scale = mask_rows / image.height
        x_scale = mask_columns / image.width
        first_center = get_window_center(0, level.stride)
        row_ranges = _compute_cell_ranges(
            rows, first_center, level.stride, level.step_y * y_scale, radius * y_scale, mask_rows
        )
        column_ranges = _compute_cell_ranges(
            columns, first_center, level.stride, level.step_x * x_scale, radius * x_scale, mask_columns
        )
        is_selected, rejected_count = _select_windows(
            self._change_integral, self._skin_integral, row_ranges, column_ranges
        )
        self.skin_rejected_window_count += rejected_count
        return is_selected


@jit_kernel
def _compute_cell_ranges(
    window_count: int, first_center: float, stride: int, cells_per_pixel: float, radius: float, cell_count: int
) -> Array:
    """Return the (window_count, 2) start and end, on one axis, of the cells within `radius` of each window center.

    `first_center` and `stride` are in pixels of the level, and `radius` in cells. No range is empty.
    """
    ranges = np.empty((window_count, 2), np.uint64)
    for index in range(window_count):
        center = (first_center + index * stride) * cells_per_pixel
        start = min(max(int(center - radius + 0.5), 0), cell_count - 1)
        ranges[index, 0] = start
        ranges[index, 1] = min(max(int(center + radius + 0.5), start + 1), cell_count)
    return ranges


@jit_kernel
def _select_windows(
    change_integral: Array, skin_integral: Array, row_ranges: Array, column_ranges: Array
) -> tuple[Mask, int]:
    """Return the windows that both masks cover, and the number of those that only the change mask covers."""
    is_selected = np.empty((len(row_ranges), len(column_ranges)), np.bool_)
    rejected_count = 0
    for row in range(len(row_ranges)):
        top, bottom = row_ranges[row, 0], row_ranges[row, 1]
        for column in range(len(column_ranges)):
            left, right = column_ranges[column, 0], column_ranges[column, 1]
            area = np.float32(bottom - top) * np.float32(right - left)
            has_changed = _sum_cells(change_integral, top, bottom, left, right) >= _MIN_CHANGE_COVERAGE * area
            has_skin = _sum_cells(skin_integral, top, bottom, left, right) >= _MIN_SKIN_COVERAGE * area
            is_selected[row, column] = has_changed & has_skin
            rejected_count += int(has_changed & (not has_skin))
    return is_selected, rejected_count


@jit_helper
def _sum_cells(integral: Array, top: int, bottom: int, left: int, right: int) -> int:
    return int(integral[bottom, right] - integral[bottom, left] - integral[top, right] + integral[top, left])
