"""Lucas-Kanade tracking of faces, by matching small grayscale templates from frame to frame.

This costs much less than the refinement network, which then has to run only when a face's appearance changes.
"""

from collections.abc import Sequence

import numpy as np

from facetracks.models.arrays import (
    CENTER_X,
    CENTER_Y,
    HEIGHT,
    LOGIT,
    SIZE,
    WIDTH,
    Boxes,
    FloatArray,
    Indices,
    Mask,
    Windows,
    X,
    Y,
)
from facetracks.models.imaging.geometry import MIN_VALID_LOGIT
from facetracks.models.imaging.yuv_image import YuvImage
from facetracks.models.numeric.jit import jit_helper, jit_kernel

# A patch is a resampled square around a face, and a template is its central part. Sizes are in patch pixels.
_PATCH_SIZE = 24
_FACE_SIZE = 20
_TEMPLATE_SIZE = 16
_MAX_ITERATIONS = 6
_MAX_STEP_PIXELS = 2.0
_CONVERGED_STEP_PIXELS = 0.02
_CONTRAST_OFFSET = 2.0  # gray levels; limits the relative error that noise causes in a flat patch
MATCH_FAILURE_ERROR = 0.7  # see `LucasKanadeTracker.match_templates`
# The planes of a template: zero-mean luma, and its derivatives by x, by y, and by a zoom of one pixel at the edge.
_LUMA, _GRADIENT_X, _GRADIENT_Y, _GRADIENT_SCALE = range(4)

type _Warp = tuple[float, float, float]  # dx and dy in patch pixels, and a scale factor

_IDENTITY_WARP = (0.0, 0.0, 1.0)


class LucasKanadeTracker:
    """Tracks k faces through n images. A `selected` parameter is a (k,) mask of the faces to process.

    `windows` is the float32 (n, k, 3) result. An entry is uninitialized until its face is processed in its image.
    """

    def __init__(self, images: Sequence[YuvImage], initial_windows: Windows) -> None:
        face_count = len(initial_windows)
        self._images = images
        self._templates = np.empty((face_count, 4, _TEMPLATE_SIZE, _TEMPLATE_SIZE), np.float32)
        self.windows = np.empty((len(images), *initial_windows.shape), np.float32)
        self.reset_templates(0, np.ones(face_count, np.bool_), initial_windows)

    def reset_templates(self, image_index: int, selected: Mask, windows: Windows) -> None:
        """Move the selected faces to `windows` in one image, and replace their templates from that image."""
        self.windows[image_index, selected] = windows
        patches = self._sample_patches(image_index, self.windows[image_index], selected)
        _build_templates(patches, selected, self._templates)

    def match_templates(self, image_index: int, selected: Mask) -> FloatArray:
        """Track the selected faces from the previous image, and return the (k,) matching errors.

        An error is the RMS difference between a matched patch and its template, relative to the template's contrast.
        """
        previous_windows = self.windows[image_index - 1]
        patches = self._sample_patches(image_index, previous_windows, selected)
        return _match_templates(patches, selected, self._templates, previous_windows, self.windows[image_index])

    def _sample_patches(self, image_index: int, windows: Windows, selected: Mask) -> FloatArray:
        boxes = _get_patch_boxes(windows, selected)
        return self._images[image_index].sample_boxes(boxes, _PATCH_SIZE, _PATCH_SIZE, channels=1)


@jit_kernel
def interpolate_faces(
    faces: FloatArray, windows: FloatArray, first_indices: Indices, last_index: int, selected: Mask
) -> None:
    """Fill in the selected (n, k, FACE_COLUMN_COUNT) `faces` between the images `first_indices` and `last_index`.

    The geometry is interpolated linearly, relative to the tracked (n, k, 3) `windows`. If the logit at one end is not
    above `MIN_VALID_LOGIT`, the geometry comes from the other end.
    """
    for face in np.flatnonzero(selected):
        first_index = first_indices[face]
        for index in range(first_index + 1, last_index):
            weight = (index - first_index) / (last_index - first_index)
            first_logit = faces[first_index, face, LOGIT]
            last_logit = faces[last_index, face, LOGIT]
            faces[index, face, LOGIT] = (1 - weight) * first_logit + weight * last_logit
            if min(first_logit, last_logit) <= MIN_VALID_LOGIT:
                weight = 1.0 if last_logit > MIN_VALID_LOGIT else 0.0
            for column in range(LOGIT):
                from_first = _transfer_coordinate(
                    faces[first_index, face, column], column, windows[first_index, face], windows[index, face]
                )
                from_last = _transfer_coordinate(
                    faces[last_index, face, column], column, windows[last_index, face], windows[index, face]
                )
                faces[index, face, column] = (1 - weight) * from_first + weight * from_last


@jit_helper
def _transfer_coordinate(value: float, column: int, source_window: FloatArray, target_window: FloatArray) -> float:
    """Return the `value` of a face's geometry `column` after its window moves from the source to the target."""
    scale = target_window[SIZE] / source_window[SIZE]
    if WIDTH <= column <= HEIGHT:
        return float(value * scale)
    axis = column % 2
    return float(target_window[axis] + (value - source_window[axis]) * scale)


@jit_kernel
def _get_patch_boxes(windows: Windows, selected: Mask) -> Boxes:
    boxes = np.empty((np.count_nonzero(selected), 4), np.float32)
    for patch_index, face in enumerate(np.flatnonzero(selected)):
        size = windows[face, SIZE] * _PATCH_SIZE / _FACE_SIZE
        boxes[patch_index, X] = windows[face, CENTER_X] - size / 2
        boxes[patch_index, Y] = windows[face, CENTER_Y] - size / 2
        boxes[patch_index, WIDTH] = boxes[patch_index, HEIGHT] = size
    return boxes


@jit_kernel
def _build_templates(patches: FloatArray, selected: Mask, templates: FloatArray) -> None:
    """Replace the `templates` of the selected faces. `patches` has one entry per selected face."""
    last = _TEMPLATE_SIZE - 1
    for patch_index, face in enumerate(np.flatnonzero(selected)):
        template = templates[face]
        luma = templates[face, _LUMA]
        _warp_patch(patches[patch_index, 0], _IDENTITY_WARP, luma)
        for row, column in np.ndindex(_TEMPLATE_SIZE, _TEMPLATE_SIZE):
            # Differences are central in the interior, and one-sided at the border.
            left, right = max(column - 1, 0), min(column + 1, last)
            above, below = max(row - 1, 0), min(row + 1, last)
            gradient_x = (luma[row, right] - luma[row, left]) / (right - left)
            gradient_y = (luma[below, column] - luma[above, column]) / (below - above)
            radial_gradient = gradient_x * (2 * column - last) + gradient_y * (2 * row - last)
            template[_GRADIENT_X, row, column] = gradient_x
            template[_GRADIENT_Y, row, column] = gradient_y
            template[_GRADIENT_SCALE, row, column] = radial_gradient / _TEMPLATE_SIZE


@jit_kernel
def _match_templates(
    patches: FloatArray, selected: Mask, templates: FloatArray, previous_windows: Windows, windows: Windows
) -> FloatArray:
    """Write the new `windows` of the selected faces, and return the (k,) matching errors, which are 0 for the others.

    `patches` has one entry per selected face. A face that fails to match keeps its previous window.
    """
    errors = np.zeros(len(selected), np.float32)
    buffer = np.empty((_TEMPLATE_SIZE, _TEMPLATE_SIZE), np.float32)
    for patch_index, face in enumerate(np.flatnonzero(selected)):
        warp, error = _estimate_warp(patches[patch_index, 0], templates[face], buffer)
        dx, dy, scale = warp if error < MATCH_FAILURE_ERROR else _IDENTITY_WARP
        size = previous_windows[face, SIZE]
        windows[face, CENTER_X] = previous_windows[face, CENTER_X] + dx * size / _FACE_SIZE
        windows[face, CENTER_Y] = previous_windows[face, CENTER_Y] + dy * size / _FACE_SIZE
        windows[face, SIZE] = scale * size
        errors[face] = error
    return errors


@jit_helper
def _estimate_warp(patch: FloatArray, template: FloatArray, buffer: FloatArray) -> tuple[_Warp, float]:
    """Return the warp that best aligns `patch` with `template`, and the remaining error relative to the contrast.

    Each Lucas-Kanade iteration solves for the three parameters in turn. `buffer` is template-sized scratch memory.
    """
    warp = _IDENTITY_WARP
    luma = template[_LUMA].reshape(-1)
    residual = buffer.reshape(-1)  # a view: `_warp_patch` fills it, and each `_solve_step` reduces it in place
    for _ in range(_MAX_ITERATIONS):
        _warp_patch(patch, warp, buffer)
        residual -= luma
        step_x = _solve_step(residual, template[_GRADIENT_X])
        step_y = _solve_step(residual, template[_GRADIENT_Y])
        step_scale = _solve_step(residual, template[_GRADIENT_SCALE])
        dx, dy, scale = warp
        warp = dx - step_x * scale, dy - step_y * scale, scale * np.exp(-2 * step_scale / _TEMPLATE_SIZE)
        if max(abs(step_x), abs(step_y), abs(step_scale)) < _CONVERGED_STEP_PIXELS:
            break
    residual_norm = np.sqrt(_compute_dot_product(residual, residual))
    template_norm = np.sqrt(_compute_dot_product(luma, luma))
    return warp, residual_norm / (template_norm + _CONTRAST_OFFSET * _TEMPLATE_SIZE)


@jit_helper
def _warp_patch(patch: FloatArray, warp: _Warp, output: FloatArray) -> None:
    """Sample the central part of `patch` bilinearly under `warp`, and write it to `output` with zero mean."""
    dx, dy, scale = warp
    patch_center = (_PATCH_SIZE - 1) / 2
    template_center = (_TEMPLATE_SIZE - 1) / 2
    max_coordinate = _PATCH_SIZE - 1.001  # keeps the next pixel inside the patch
    total = np.float32(0)
    for row in range(_TEMPLATE_SIZE):
        y = min(max(patch_center + dy + (row - template_center) * scale, 0.0), max_coordinate)
        upper_row = patch[int(y)]
        lower_row = patch[int(y) + 1]
        fraction_y = np.float32(y - int(y))
        for column in range(_TEMPLATE_SIZE):
            x = np.float32(min(max(patch_center + dx + (column - template_center) * scale, 0.0), max_coordinate))
            left = np.uint64(x)
            right = left + np.uint64(1)
            fraction_x = x - np.floor(x)
            left_value = upper_row[left] + fraction_y * (lower_row[left] - upper_row[left])
            right_value = upper_row[right] + fraction_y * (lower_row[right] - upper_row[right])
            output[row, column] = left_value + fraction_x * (right_value - left_value)
            total += output[row, column]
    output -= total / np.float32(output.size)


@jit_helper
def _solve_step(residual: FloatArray, gradient: FloatArray) -> float:
    """Return the damped least-squares multiple of `gradient` that explains the flat `residual`, and subtract it."""
    flat_gradient = gradient.reshape(-1)
    correlation = _compute_dot_product(residual, flat_gradient)
    damped_energy = _compute_dot_product(flat_gradient, flat_gradient) + len(flat_gradient)
    step = np.float32(min(max(correlation / damped_energy, -_MAX_STEP_PIXELS), _MAX_STEP_PIXELS))
    for index in range(len(flat_gradient)):
        residual[index] -= step * flat_gradient[index]
    return float(step)


@jit_helper
def _compute_dot_product(first: FloatArray, second: FloatArray) -> float:
    total = np.float32(0)
    for index in range(len(first)):
        total += first[index] * second[index]
    return float(total)
