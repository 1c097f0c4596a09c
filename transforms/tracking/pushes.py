"""Measures how well a push explains three frame thumbnails.

In a push, the old image slides out of the frame while the new one slides in. In its variants, only one of them moves.
"""

from typing import NamedTuple

import numpy as np

from facetracks.models.arrays import Array, ByteArray
from facetracks.models.numeric.jit import jit_helper, jit_kernel

# The least fraction of a slide on each side of the middle thumbnail. A diagonal slide covers half the frame at 0.7.
_MIN_PROGRESS = 0.35
_MIN_DIAGONAL_PROGRESS = 0.22
_MAX_STATIC_CHANGE = 4  # gray levels, in a row or column of a letterbox, a pillarbox or a banner
# The size of a static border on each side, as a fraction of the frame's.
_MAX_BORDER_HEIGHT = 0.25
_MAX_BORDER_WIDTH = 0.125  # that of a 4:3 image in a 16:9 frame
_SEAM_QUANTILE = 0.2  # an edge within a scene rarely spans the whole frame


class PushFit(NamedTuple):
    residual: float  # the middle image's difference from the push, as a fraction of its difference from the nearer end
    seam_contrast: float  # the difference along most of the sliding edge, as a fraction of the ends' difference


def fit_push(thumbnails: ByteArray) -> PushFit:
    """Return the best push, in 8 directions, from the first to the last of (3, 3, rows, columns) `thumbnails`."""
    before, middle, after = np.ascontiguousarray(thumbnails.transpose(0, 2, 3, 1), np.int16)
    residual, offset_y, offset_x = _search_offsets(before, middle, after)
    horizontal_seam = _compute_seam_differences(middle, offset_y, offset_x)
    vertical_seam = _compute_seam_differences(middle.swapaxes(0, 1), offset_x, offset_y)
    seam_differences = np.concatenate([horizontal_seam, vertical_seam])
    mean_difference = np.abs(after - before).sum(axis=2).mean()
    return PushFit(residual, float(np.quantile(seam_differences, _SEAM_QUANTILE) / max(mean_difference, 1)))


def crop_static_borders(thumbnails: ByteArray) -> ByteArray:
    """Remove the constant outer rows of (n, 3, rows, columns) `thumbnails`, and columns constant on both sides."""
    is_active = np.ptp(thumbnails[:, 0], axis=0) > _MAX_STATIC_CHANGE
    height, width = is_active.shape
    is_active_row = is_active.any(axis=1)
    is_active_column = is_active.any(axis=0)
    top = min(is_active_row.argmax(), int(_MAX_BORDER_HEIGHT * height))
    bottom = min(is_active_row[::-1].argmax(), int(_MAX_BORDER_HEIGHT * height))
    side = min((is_active_column | is_active_column[::-1]).argmax(), int(_MAX_BORDER_WIDTH * width))
    return thumbnails[:, :, top : height - bottom, side : width - side]


def _compute_seam_differences(middle: Array, offset_y: int, offset_x: int) -> Array:
    """Return the differences across the horizontal edge, if any, that an image at an offset has in `middle`."""
    height, width, _ = middle.shape
    if offset_y == 0:
        return np.empty(0)
    row = offset_y % height
    band = middle[row - 2 : row + 2, max(offset_x, 0) : width + min(offset_x, 0)]
    differences = np.abs(band[2:] - band[:-2]).sum(axis=2)  # the edge may lie within a row
    return np.asarray(differences[differences.sum(axis=1).argmax()])


@jit_kernel
def _search_offsets(before: Array, middle: Array, after: Array) -> tuple[float, int, int]:
    """Return the lowest residual, and the y and x offset of its sliding image, for int16 (rows, columns, 3) images."""
    height, width, _ = middle.shape
    before_error = _compare_overlap(middle, before, 0, 0, True)
    after_error = _compare_overlap(middle, after, 0, 0, True)
    min_error = np.inf
    offset_y = offset_x = 0
    for sign_y in range(-1, 2):
        for sign_x in range(-1, 2):
            if sign_x == 0 and sign_y == 0:
                continue
            step_count = width if sign_x else height
            min_step = round((_MIN_DIAGONAL_PROGRESS if sign_x and sign_y else _MIN_PROGRESS) * step_count)
            for step in range(min_step, step_count - min_step + 1):
                old_y = sign_y * round(height * step / step_count)
                old_x = sign_x * round(width * step / step_count)
                new_y = old_y - sign_y * height
                new_x = old_x - sign_x * width
                old_error = _compare_overlap(middle, before, old_y, old_x, True)
                new_error = _compare_overlap(middle, after, new_y, new_x, True)
                # A diagonal push leaves two corners to neither image.
                area = (height - abs(old_y)) * (width - abs(old_x)) + (height - abs(new_y)) * (width - abs(new_x))
                push_error = (old_error + new_error) * height * width / area
                slide_over_error = new_error + before_error - _compare_overlap(middle, before, new_y, new_x, False)
                slide_off_error = old_error + after_error - _compare_overlap(middle, after, old_y, old_x, False)
                error = min(push_error, slide_over_error, slide_off_error)
                if error < min_error:
                    min_error = error
                    offset_y, offset_x = (old_y, old_x) if error == slide_off_error else (new_y, new_x)
    return min_error / max(min(before_error, after_error), 1), offset_y, offset_x


@jit_helper
def _compare_overlap(middle: Array, image: Array, offset_y: int, offset_x: int, is_shifted: bool) -> int:
    """Return the sum of absolute differences in the part of `middle` that `image` covers at an offset.

    Unless `is_shifted`, the same part of `image` is compared.
    """
    height, width, channel_count = middle.shape
    middle_values = middle.reshape(-1)
    image_values = image.reshape(-1)
    shift = (offset_y * width + offset_x) * channel_count if is_shifted else 0
    length = (width - abs(offset_x)) * channel_count
    total = np.int32(0)
    for row in range(max(offset_y, 0), height + min(offset_y, 0)):
        start = (row * width + max(offset_x, 0)) * channel_count
        middle_row = middle_values[start : start + length]
        image_row = image_values[start - shift : start - shift + length]
        for i in range(length):
            total = np.int32(total + abs(np.int32(middle_row[i] - image_row[i])))  # int32 vectorizes better
    return int(total)
