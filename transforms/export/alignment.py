"""Crop alignment: the region of the source image that each clip frame shows, and the resampling of that region.

Points and vectors are complex numbers, x + iy, so that one multiplication is a rotation and a scaling.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from facetracks.models.arrays import ByteArray, Faces, FloatArray
from facetracks.models.imaging.color import NEUTRAL_CHROMA, ColorSpace
from facetracks.models.imaging.geometry import to_complex_landmarks, to_windows
from facetracks.models.imaging.yuv_image import YuvImage

YUV420_SUBSAMPLING = (1, 2, 2)  # of the Y, U and V planes

# The eyes, nose tip and mouth of the mean face that auto_avsr and AV-HuBERT align to, in crop pixels.
_MEAN_FACE = np.array([102.07 + 94.27j, 156.36 + 93.58j, 128.27 + 127.70j, 129.31 + 157.82j])
_MOUTH_LANDMARK = 3
SMOOTHING_RADIUS_FRAMES = 6  # a region depends on the faces this far before and after it

_SYNCNET_CROP_SIZE = 224  # pixels
_SYNCNET_SCALE = 1.4  # the crop's size, in face sizes
_SYNCNET_Y_SHIFT = 0.2  # how far the crop's center is below the face's, in face sizes

_OUTPUT_COLOR_SPACE = ColorSpace(0.299, 0.114, is_full_range=False)  # BT.601, which decoders assume for small video
_LIMITED_RANGE_BLACK = 16
_LIMITED_RANGE_SPAN = 219
_WARP_FLAGS = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP


class CropRegion(NamedTuple):
    """A rotated square, in pixels of the displayed source image."""

    center: complex
    pixel_step: complex  # the vector from one crop pixel to its right neighbor


class CropStyle(NamedTuple):
    size: int  # width and height, in pixels
    border_gray: int  # the full-range gray level of pixels outside the source image
    compute_regions: Callable[[Faces], list[CropRegion]]


def compute_mouth_regions(faces: Faces) -> list[CropRegion]:
    """Return a region for each of a clip's `faces`, centered on the mouth and aligned to the mean face.

    Only the shape of the landmarks is smoothed. Their centroid is not, so the crop does not lag behind the head.
    """
    landmarks = to_complex_landmarks(faces).astype(np.complex128)
    centroids = landmarks.mean(axis=1)
    shapes = _smooth_shapes(landmarks - centroids[:, None])
    mean_shape = _MEAN_FACE - _MEAN_FACE.mean()
    # This is the inverse of the least-squares similarity transform from each shape to `mean_shape`.
    pixel_steps = (np.abs(shapes) ** 2).sum(axis=1) / (shapes.conj() @ mean_shape)
    centers = centroids + shapes[:, _MOUTH_LANDMARK]
    return list(map(CropRegion, centers.tolist(), pixel_steps.tolist()))


def _smooth_shapes(shapes: FloatArray) -> FloatArray:
    """Return the moving average of `shapes`, (frames, 4). Near either end the window shrinks to stay centered."""
    indices = np.arange(len(shapes))
    radii = np.minimum(np.minimum(indices, indices[::-1]), SMOOTHING_RADIUS_FRAMES)
    sums = np.cumulative_sum(shapes, axis=0, include_initial=True)
    return np.asarray((sums[indices + radii + 1] - sums[indices - radii]) / (2 * radii[:, None] + 1))


def compute_face_regions(faces: Faces) -> list[CropRegion]:
    """Return SyncNet's upright region for each of a clip's `faces`, from the running median of the box."""
    padded = np.pad(to_windows(faces), ((SMOOTHING_RADIUS_FRAMES, SMOOTHING_RADIUS_FRAMES), (0, 0)), "edge")
    neighborhoods = np.lib.stride_tricks.sliding_window_view(padded, 2 * SMOOTHING_RADIUS_FRAMES + 1, axis=0)
    center_x, center_y, size = np.median(neighborhoods, axis=2).T
    centers = center_x + 1j * (center_y + _SYNCNET_Y_SHIFT * size)
    pixel_steps = size * _SYNCNET_SCALE / _SYNCNET_CROP_SIZE + 0j
    return list(map(CropRegion, centers.tolist(), pixel_steps.tolist()))


MOUTH_CROP = CropStyle(size=96, border_gray=0, compute_regions=compute_mouth_regions)
FACE_CROP = CropStyle(size=_SYNCNET_CROP_SIZE, border_gray=110, compute_regions=compute_face_regions)


def crop_image(image: YuvImage, display_size: tuple[int, int], region: CropRegion, style: CropStyle) -> ByteArray:
    """Return `region` of `image` as limited-range BT.601 yuv420p planes, stacked as (size * 3 / 2, size).

    `region` is in pixels of an image whose width and height are `display_size`.
    """
    border_luma: float = style.border_gray
    if not image.color_space.is_full_range:
        border_luma = _LIMITED_RANGE_BLACK + style.border_gray * _LIMITED_RANGE_SPAN / 255
    border_values = border_luma, NEUTRAL_CHROMA, NEUTRAL_CHROMA
    planes = []
    for plane, width, subsampling, border in zip(image.planes, image.plane_widths, YUV420_SUBSAMPLING, border_values):
        plane_region = CropRegion(region.center, region.pixel_step * subsampling)
        planes.append(_warp_plane(plane[:, :width], display_size, plane_region, style.size // subsampling, border))
    if image.color_space != _OUTPUT_COLOR_SPACE:
        planes = _convert_color_space(planes, image.color_space)
    return np.concatenate(planes, axis=None).reshape(-1, style.size)


def _warp_plane(
    plane: ByteArray, display_size: tuple[int, int], region: CropRegion, size: int, border_value: float
) -> ByteArray:
    """Resample `region` of `plane`, which spans `display_size`, to (size, size)."""
    display_width, display_height = display_size
    step = region.pixel_step
    scale_x = plane.shape[1] / display_width
    scale_y = plane.shape[0] / display_height
    center_x = region.center.real * scale_x
    center_y = region.center.imag * scale_y

    # Bilinear sampling would alias if it skipped pixels, so first average blocks of `factor` x `factor` pixels.
    factor = min(int(abs(step) * min(scale_x, scale_y)), *plane.shape)
    if factor > 1:
        radius = (abs(step.real) + abs(step.imag)) * size / 2
        left, column_count = _get_covering_blocks(center_x, radius * scale_x, factor, plane.shape[1])
        top, row_count = _get_covering_blocks(center_y, radius * scale_y, factor, plane.shape[0])
        covered = plane[top : top + row_count * factor, left : left + column_count * factor]
        plane = cv2.resize(covered, (column_count, row_count), interpolation=cv2.INTER_AREA)
        center_x = (center_x - left) / factor
        center_y = (center_y - top) / factor
        scale_x /= factor
        scale_y /= factor

    # The center of the first pixel is at 0 in OpenCV, and at 0.5 in the tables.
    half_diagonal = step * (1 + 1j) * (size - 1) / 2
    crop_to_plane = [
        [scale_x * step.real, -scale_x * step.imag, center_x - 0.5 - scale_x * half_diagonal.real],
        [scale_y * step.imag, scale_y * step.real, center_y - 0.5 - scale_y * half_diagonal.imag],
    ]
    return cv2.warpAffine(plane, np.array(crop_to_plane), (size, size), flags=_WARP_FLAGS, borderValue=(border_value,))


def _get_covering_blocks(center: float, radius: float, block_size: int, axis_length: int) -> tuple[int, int]:
    """Return the first pixel and the count of the blocks that cover `center` +/- `radius` along one axis."""
    margin = 2 * block_size
    first_pixel = int(min(max(center - radius - margin, 0), axis_length - block_size))
    end_pixel = int(min(center + radius + margin, axis_length))
    return first_pixel, max((end_pixel - first_pixel) // block_size, 1)


def _convert_color_space(planes: list[ByteArray], color_space: ColorSpace) -> list[ByteArray]:
    """Convert square yuv420p `planes` from `color_space` to the output's."""
    y, u, v = planes
    matrix = _get_conversion_matrix(color_space)
    luma = cv2.transform(cv2.merge([y, cv2.resize(u, y.shape), cv2.resize(v, y.shape)]), matrix[:1])
    chroma = cv2.transform(cv2.merge([u, v]), matrix[1:, 1:])  # chroma does not depend on luma
    return [luma, *cv2.split(chroma)]


@cache
def _get_conversion_matrix(color_space: ColorSpace) -> FloatArray:
    """Return the (3, 4) matrix from (Y, U, V, 1) in `color_space` to (Y, U, V) in the output's."""
    yuv_to_rgb = np.linalg.inv(color_space.get_rgb_to_yuv_matrix())
    return np.asarray(_OUTPUT_COLOR_SPACE.get_rgb_to_yuv_matrix() @ yuv_to_rgb)[:3]
