"""The pyramid that the cascade scans, and the mapping from its window grids to image coordinates."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from facetracks.models.arrays import CENTER_X, CENTER_Y, SIZE, FloatArray, Indices, Windows
from facetracks.models.detection.dct import WINDOW_FACE_SIZE, WINDOW_SIZE, get_grid_shape
from facetracks.models.imaging.pyramid import LEVELS_PER_OCTAVE, generate_scaled_images
from facetracks.models.imaging.yuv_image import YuvImage
from facetracks.models.numeric.jit import jit_kernel

_MARGIN = 4  # black pixels around each level, for faces that touch or cross the image border
_MIN_LEVEL_SIZE = 9  # pixels; small enough that the last level matches a face larger than the image


@dataclass(frozen=True)
class PyramidLevel:
    pixels: FloatArray  # float32 (3, height, width), including the margin
    step_x: float  # image pixels per level pixel
    step_y: float
    stride: int  # level pixels between adjacent windows

    @property
    def grid_shape(self) -> tuple[int, int]:
        return get_grid_shape(self.pixels, self.stride)

    @property
    def area(self) -> int:
        """The number of pixels, without the margin."""
        _, height, width = self.pixels.shape
        return int((height - 2 * _MARGIN) * (width - 2 * _MARGIN))

    @property
    def face_size(self) -> float:
        """The size, in image pixels, of the faces that this level matches."""
        return WINDOW_FACE_SIZE * self.step_y

    def get_windows(self, cells: Indices) -> Windows:
        """Return the windows, in image coordinates, at the (n, 2) rows and columns of the window grid."""
        return _cells_to_windows(cells, self.stride, self.step_x, self.step_y)


def build_pyramid(image: YuvImage, min_size: float, stride: int) -> Iterator[PyramidLevel]:
    """Yield the levels for faces from `min_size` pixels up to those that fill `image`."""
    first_step = min_size / WINDOW_FACE_SIZE
    for pixels in generate_scaled_images(image, first_step, LEVELS_PER_OCTAVE, _MIN_LEVEL_SIZE, _MARGIN):
        rows = pixels.shape[1] - 2 * _MARGIN
        columns = pixels.shape[2] - 2 * _MARGIN
        yield PyramidLevel(pixels, image.width / columns, image.height / rows, stride)


@jit_kernel
def get_window_center(grid_index: int, stride: int) -> float:
    """Return the center, on one axis, of the window at `grid_index`, in level pixels from the image's border."""
    return grid_index * stride + WINDOW_SIZE / 2 - _MARGIN


@jit_kernel
def _cells_to_windows(cells: Indices, stride: int, step_x: float, step_y: float) -> Windows:
    windows = np.empty((len(cells), 3), np.float32)
    for index in range(len(cells)):
        row, column = cells[index, 0], cells[index, 1]
        windows[index, CENTER_X] = get_window_center(column, stride) * step_x
        windows[index, CENTER_Y] = get_window_center(row, stride) * step_y
        windows[index, SIZE] = WINDOW_FACE_SIZE * step_y
    return windows
