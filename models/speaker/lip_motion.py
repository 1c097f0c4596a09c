"""The visual features of the speaker model: lip motion, from the optical flow in a grayscale patch of the mouth."""

from collections.abc import Sequence

import numpy as np

from facetracks.models.arrays import CENTER_X, CENTER_Y, MOUTH, ByteArray, Faces, FloatArray
from facetracks.models.imaging.geometry import to_square_boxes, to_windows
from facetracks.models.imaging.yuv_image import YuvImage, sample_boxes_per_image
from facetracks.models.numeric.jit import jit_helper, jit_kernel
from facetracks.models.numeric.simd import compute_mean_and_std

MOUTH_PATCH_SIZE = 24  # pixels
# The changes in four distances: upper lip to lower lip, nose to lower lip, nose to chin, and between the mouth corners.
LIP_MOTION_COUNT = 4

_PATCH_SCALE = 0.6  # the side of a patch, in face sizes; it extends from the nose to the chin
# Each cell of this grid has one flow vector. The nose, upper lip, lower lip and chin each take two rows.
_GRID_ROWS = 8
_GRID_COLUMNS = 4
# Added to a cell's squared gradients, relative to the patch's variance, so that a flat cell has no flow.
_REGULARIZATION = 0.01
_CONTRAST_FLOOR = 4  # gray levels


def extract_mouth_patches(images: Sequence[YuvImage], faces: Faces) -> ByteArray:
    """Return (n, MOUTH_PATCH_SIZE, MOUTH_PATCH_SIZE) luma patches. Each face lies in the image of the same index."""
    windows = to_windows(faces)
    windows[:, CENTER_X : CENTER_Y + 1] = faces[:, MOUTH]
    boxes = to_square_boxes(windows, _PATCH_SCALE)
    channel_count = 1
    patches = sample_boxes_per_image(images, boxes, MOUTH_PATCH_SIZE, MOUTH_PATCH_SIZE, channel_count)
    return patches[:, 0].astype(np.uint8)


def compute_lip_motions(patches: ByteArray, face_sizes: FloatArray) -> FloatArray:
    """Return the (n - 1, LIP_MOTION_COUNT) motions from each of n mouth `patches` to the next, in face sizes."""
    dx, dy = _compute_flows(patches, np.diff(np.log(face_sizes)))
    # Vertical motion is measured in the two central columns, and horizontal motion in the two central rows.
    nose, upper_lip, lower_lip, chin = (dy[:, row : row + 2, 1:3].mean(axis=(1, 2)) for row in (0, 2, 4, 6))
    widening = (dx[:, 3:5, 2:] - dx[:, 3:5, :2]).mean(axis=(1, 2))
    motions = np.column_stack([lower_lip - upper_lip, lower_lip - nose, chin - nose, widening])
    return np.asarray(motions * np.float32(_PATCH_SCALE / MOUTH_PATCH_SIZE))


@jit_kernel
def _compute_flows(patches: ByteArray, log_zooms: FloatArray) -> FloatArray:
    """Return the (2, n - 1, _GRID_ROWS, _GRID_COLUMNS) x and y flow from each of n `patches` to the next."""
    flows = np.empty((2, len(log_zooms), _GRID_ROWS, _GRID_COLUMNS), np.float32)
    for index in range(len(log_zooms)):
        _compute_flow(patches[index], patches[index + 1], log_zooms[index], flows[0, index], flows[1, index])
    return flows


@jit_helper
def _compute_flow(first: ByteArray, second: ByteArray, log_zoom: float, dx: FloatArray, dy: FloatArray) -> None:
    """Write the Lucas-Kanade flow from patch `first` to `second`, in pixels per grid cell, to `dx` and `dy`.

    A global change of brightness is discounted, and so is the flow that the change of patch scale `log_zoom` causes.
    """
    mean = np.empty(first.shape, np.float32)
    difference = np.empty(first.shape, np.float32)
    for y in range(MOUTH_PATCH_SIZE):
        for x in range(MOUTH_PATCH_SIZE):
            difference[y, x] = np.float32(second[y, x]) - np.float32(first[y, x])
            mean[y, x] = first[y, x] + difference[y, x] / 2
    margin = MOUTH_PATCH_SIZE // 5
    center = margin * MOUTH_PATCH_SIZE + margin, MOUTH_PATCH_SIZE - 2 * margin, MOUTH_PATCH_SIZE
    brightness_change, _ = compute_mean_and_std(difference, *center)
    _, contrast = compute_mean_and_std(mean, *center)
    regularization = _REGULARIZATION * (contrast + _CONTRAST_FLOOR) ** 2
    cell_height = MOUTH_PATCH_SIZE // _GRID_ROWS
    cell_width = MOUTH_PATCH_SIZE // _GRID_COLUMNS
    last = MOUTH_PATCH_SIZE - 1
    for row, column in np.ndindex(_GRID_ROWS, _GRID_COLUMNS):
        # The sums of products of the gradients along x, y and time.
        xx = yy = regularization * cell_height * cell_width
        xy = xt = yt = 0.0
        for y in range(row * cell_height, row * cell_height + cell_height):
            for x in range(column * cell_width, column * cell_width + cell_width):
                gradient_x = (mean[y, min(x + 1, last)] - mean[y, max(x - 1, 0)]) / 2
                gradient_y = (mean[min(y + 1, last), x] - mean[max(y - 1, 0), x]) / 2
                radial_gradient = gradient_x * (x - last / 2) + gradient_y * (y - last / 2)
                gradient_t = difference[y, x] - brightness_change - log_zoom * radial_gradient
                xx += gradient_x * gradient_x
                xy += gradient_x * gradient_y
                yy += gradient_y * gradient_y
                xt += gradient_x * gradient_t
                yt += gradient_y * gradient_t
        dx[row, column] = (xy * yt - yy * xt) / (xx * yy - xy * xy)
        dy[row, column] = (xy * xt - xx * yt) / (xx * yy - xy * xy)
