"""An image stored as the decoder's YUV planes, of which only the requested regions are resampled."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from facetracks.models.arrays import Boxes, FloatArray, Pixels
from facetracks.models.imaging.color import JPEG_COLOR_SPACE, NEUTRAL_CHROMA, ColorSpace
from facetracks.models.imaging.resampling import Planes, PlaneWidths, downsample_planes_sparse, resample_boxes

_NEUTRAL_CHROMA_PLANE = np.full((1, 1), NEUTRAL_CHROMA, np.uint8)
_CONVERSION_ROWS = 64


@dataclass(frozen=True, slots=True)
class YuvImage:
    """An image in display orientation. Each plane covers the whole display size, whatever its own resolution."""

    planes: Planes
    plane_widths: PlaneWidths
    width: float  # display size in pixels
    height: float
    # Resampling skips source rows as long as this many remain for each output pixel. The default skips none.
    min_rows_per_cell: float = math.inf
    color_space: ColorSpace = JPEG_COLOR_SPACE

    @classmethod
    def from_yuv(cls, yuv: Pixels) -> YuvImage:
        """Split uint8 (height, width, YUV) into planes."""
        height, width = yuv.shape[:2]
        y, u, v = cv2.split(yuv)
        return cls((y, u, v), (width, width, width), width, height)

    @classmethod
    def from_bgr(cls, bgr: Pixels) -> YuvImage:
        """Convert uint8 (height, width, BGR), which is OpenCV's channel order."""
        height, width = bgr.shape[:2]
        y, u, v = np.empty((3, height, width), np.uint8)
        for top in range(0, height, _CONVERSION_ROWS):  # A strip stays in the CPU cache, and needs little memory.
            rows = slice(top, top + _CONVERSION_ROWS)
            cv2.split(cv2.cvtColor(bgr[rows], cv2.COLOR_BGR2YCrCb), [y[rows], v[rows], u[rows]])
        return cls((y, u, v), (width, width, width), width, height)

    @classmethod
    def from_rgb(cls, rgb: Pixels, color_space: ColorSpace = JPEG_COLOR_SPACE) -> YuvImage:
        """Convert uint8 (height, width, RGB) to `color_space`."""
        matrix = color_space.get_rgb_to_yuv_matrix()[:3] / [255, 255, 255, 1]
        return replace(cls.from_yuv(cv2.transform(rgb, matrix)), color_space=color_space)

    def to_rgb(self) -> Pixels:
        """Return a new uint8 (height, width, RGB) array."""
        size = round(self.width), round(self.height)
        planes = [cv2.resize(plane[:, :width], size) for plane, width in zip(self.planes, self.plane_widths)]
        matrix = 255 * np.linalg.inv(self.color_space.get_rgb_to_yuv_matrix())[:3]
        return np.asarray(cv2.transform(cv2.merge(planes), matrix))

    def to_grayscale(self) -> YuvImage:
        """Return an image with the same luma plane and neutral chroma."""
        planes = (self.planes[0], _NEUTRAL_CHROMA_PLANE, _NEUTRAL_CHROMA_PLANE)
        return replace(self, planes=planes, plane_widths=(self.plane_widths[0], 1, 1))

    @property
    def size(self) -> tuple[float, float]:
        """The display width and height."""
        return float(self.width), float(self.height)

    def sample_boxes(self, boxes: Boxes, rows: int, columns: int, channels: int = 3) -> FloatArray:
        """Resample `boxes` to float32 (n, channels, rows, columns) by area averaging.

        Chroma is centered on 0, and the area outside the image is black.
        """
        crops = np.empty((len(boxes), channels, rows, columns), np.float32)
        boxes = np.ascontiguousarray(boxes, np.float32)
        resample_boxes(self.planes, self.plane_widths, self.size, boxes, self.min_rows_per_cell, crops)
        return crops

    def resize(self, rows: int, columns: int) -> FloatArray:
        """Resample the whole image to float32 (3, rows, columns), with chroma centered on 0."""
        full_box = np.array([[0.0, 0.0, self.width, self.height]])
        resized: FloatArray = self.sample_boxes(full_box, rows, columns)[0]
        return resized

    def downsample_sparse(self, rows: int, columns: int) -> FloatArray:
        """Approximate `resize` from three source rows per output row, which is much faster and suits thumbnails."""
        return downsample_planes_sparse(self.planes, self.plane_widths, rows, columns)


def sample_boxes_per_image(
    images: Sequence[YuvImage], boxes: Boxes, rows: int, columns: int, channels: int = 3
) -> FloatArray:
    """Resample each of the float32 `boxes` from the image at the same index, as `YuvImage.sample_boxes` does."""
    crops = np.empty((len(boxes), channels, rows, columns), np.float32)
    start = 0
    for end, image in enumerate(images, 1):
        # Consecutive boxes of the same image take one kernel call.
        if end == len(images) or images[end] is not image:
            resample_boxes(
                image.planes,
                image.plane_widths,
                image.size,
                boxes[start:end],
                image.min_rows_per_cell,
                crops[start:end],
            )
            start = end
    return crops


def create_noise_image() -> YuvImage:
    """Return a small deterministic image with which to validate or warm up a detector."""
    return YuvImage.from_yuv(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8))


def bgr_to_yuv(bgr: Pixels) -> Pixels:
    """Convert to full-range BT.601, as in JPEG, in the channel order Y, Cb, Cr."""
    y_cr_cb = cv2.cvtColor(bgr, cv2.COLOR_BGR2YCrCb)
    return np.ascontiguousarray(y_cr_cb[..., [0, 2, 1]])
