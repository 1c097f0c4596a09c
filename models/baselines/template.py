"""The sliding window of the baseline detectors: patch extraction, and the face geometry that a window implies."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from facetracks.models.arrays import HEIGHT, WIDTH, Faces, FloatArray, Indices, Mask
from facetracks.models.detection.dct import MIN_CONTRAST
from facetracks.models.numeric.jit import jit_kernel

# The geometry columns of a face are (x, y) pairs: the box's corner, the box's size, and four landmarks.
# A translation applies to all but the size.
_IS_POSITION_PAIR = (1, 0, 1, 1, 1, 1)
_BATCH_SIZE = 2048  # patches in memory at a time
# Patches that are not contrast normalized get this fixed offset and scale, in luma levels.
_RAW_LUMA_OFFSET = 128
_RAW_LUMA_SCALE = 64


@dataclass(frozen=True)
class Template:
    mask: Mask  # (rows, columns): the window pixels that form a patch
    geometry: FloatArray  # (12,): the mean box and landmarks of the training faces, in template pixels
    is_contrast_normalized: Mask  # (): whether each patch is normalized by its own mean and standard deviation

    @property
    def face_size(self) -> float:
        """The longer side of the mean face box, in template pixels."""
        return float(max(self.geometry[WIDTH], self.geometry[HEIGHT]))

    def get_grid_shape(self, luma: FloatArray) -> tuple[int, int]:
        """Return the number of rows and columns of windows that fit in `luma` at a stride of one pixel."""
        rows, columns = self.mask.shape
        return luma.shape[0] - rows + 1, luma.shape[1] - columns + 1

    def extract_patches(self, luma: FloatArray, cells: Indices) -> FloatArray:
        """Return float32 (n, pixels) patches of `luma`. `cells` (n, 2) has each window's top row and left column."""
        width = luma.shape[1]
        mask_rows, mask_columns = np.nonzero(self.mask)
        window_offsets = cells @ [width, 1]
        pixel_offsets = mask_rows * width + mask_columns
        return _extract_patches(
            np.ascontiguousarray(luma, np.float32).ravel(),
            window_offsets.astype(np.uint64),
            pixel_offsets.astype(np.uint64),
            bool(self.is_contrast_normalized),
        )

    def generate_patch_batches(self, luma: FloatArray, cells: Indices) -> Iterator[FloatArray]:
        """Yield the result of `extract_patches` in batches, to bound memory."""
        for start in range(0, len(cells), _BATCH_SIZE):
            yield self.extract_patches(luma, cells[start : start + _BATCH_SIZE])

    def to_faces(self, corners: FloatArray, scales: tuple[float, float] | FloatArray, logits: FloatArray) -> Faces:
        """Return the mean face of each window.

        `corners` (n, 2) has the windows' top left (x, y) in image pixels. `scales`, (2,) or (n, 2), is the number of
        image pixels per template pixel along x and y.
        """
        geometry = to_geometry_offsets(corners) + self.geometry * np.tile(scales, len(_IS_POSITION_PAIR))
        return np.column_stack([geometry, logits]).astype(np.float32)


def to_geometry_offsets(translations: FloatArray) -> FloatArray:
    """Return the (n, 12) offsets that move the geometry columns of faces by (n, 2) `translations`."""
    return np.asarray(np.tile(translations, len(_IS_POSITION_PAIR)) * np.repeat(_IS_POSITION_PAIR, 2))


@jit_kernel
def _extract_patches(
    flat_luma: FloatArray, window_offsets: Indices, pixel_offsets: Indices, normalize_contrast: bool
) -> FloatArray:
    patches = np.empty((len(window_offsets), len(pixel_offsets)), np.float32)
    for index in range(len(window_offsets)):
        patch = patches[index]
        window_offset = window_offsets[index]
        for i in range(len(pixel_offsets)):
            patch[i] = flat_luma[window_offset + pixel_offsets[i]]
        total = np.float32(0)
        for i in range(len(patch)):
            total += patch[i]
        mean = total / np.float32(len(patch)) if normalize_contrast else np.float32(_RAW_LUMA_OFFSET)
        sum_of_squares = np.float32(0)
        for i in range(len(patch)):
            patch[i] -= mean
            sum_of_squares += patch[i] * patch[i]
        contrast = np.sqrt(sum_of_squares / np.float32(len(patch))) + np.float32(MIN_CONTRAST)
        gain = np.float32(1) / (contrast if normalize_contrast else np.float32(_RAW_LUMA_SCALE))
        for i in range(len(patch)):
            patch[i] *= gain
    return patches
