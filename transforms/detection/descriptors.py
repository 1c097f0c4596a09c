"""Frame thumbnails and face appearance templates, and the distances between thumbnails."""

from collections.abc import Sequence

import numpy as np

from facetracks.models.arrays import Array, ByteArray, Faces, FloatArray, Records
from facetracks.models.imaging.color import NEUTRAL_CHROMA
from facetracks.models.imaging.geometry import to_square_boxes, to_windows
from facetracks.models.imaging.yuv_image import YuvImage, sample_boxes_per_image
from facetracks.models.numeric.jit import jit_kernel
from facetracks.models.numeric.simd import (
    LANE_COUNT,
    broadcast,
    compute_mean_and_std,
    load_vector,
    maximum,
    reduce_sum,
)
from facetracks.models.speaker.lip_motion import extract_mouth_patches
from facetracks.transforms.detection.observations import APPEARANCE_SIZE, DETECTION_DTYPE, THUMBNAIL_SHAPE

APPEARANCE_SCALE = 32  # the value, in an appearance template, of one standard deviation of the face's luma

# Gray levels that are added to a standard deviation, so that normalization does not amplify noise in a flat image.
_FRAME_CONTRAST_FLOOR = 8.0
_FACE_CONTRAST_FLOOR = 4.0
_CHROMA_GAIN = 1.5

# Block matching, in thumbnail cells.
_BLOCK_HEIGHT = 6
_BLOCK_WIDTH = 8
_MAX_DY = 2
_MAX_DX = 3

_CROP_SIZE = 48  # pixels
_CROP_SCALE = 1.15  # the side of a crop, in face sizes
_BATCH_SIZE = 32  # crops that fit in the CPU cache


def compute_frame_thumbnail(image: YuvImage) -> ByteArray:
    """Return a (3, *THUMBNAIL_SHAPE) YUV thumbnail of `image`."""
    return _quantize_yuv(image.downsample_sparse(*THUMBNAIL_SHAPE))


@jit_kernel
def _quantize_yuv(yuv: FloatArray) -> ByteArray:
    """Round (3, rows, columns) planes with zero-centered chroma to 8-bit YUV."""
    quantized = np.empty(yuv.shape, np.uint8)
    for channel in range(3):
        source = yuv[channel].reshape(-1)
        destination = quantized[channel].reshape(-1)
        offset = np.float32(NEUTRAL_CHROMA + 0.5 if channel else 0.5)
        for i in range(len(source)):
            destination[i] = np.int32(source[i] + offset)
    return quantized


@jit_kernel
def normalize_contrast(thumbnails: ByteArray) -> FloatArray:
    """Center (n, 3, *THUMBNAIL_SHAPE) thumbnails and divide each by its luma contrast, to discount lighting changes."""
    normalized = thumbnails.astype(np.float32)
    for index in range(len(normalized)):
        luma = normalized[index, 0].reshape(-1)
        total = 0.0
        square_total = 0.0
        for i in range(len(luma)):
            total += luma[i]
            square_total += luma[i] * luma[i]
        mean = total / len(luma)
        gain = 1 / (np.sqrt(max(square_total / len(luma) - mean * mean, 0.0)) + _FRAME_CONTRAST_FLOOR)
        for channel in range(3):
            values = normalized[index, channel].reshape(-1)
            offset, scale = (NEUTRAL_CHROMA, _CHROMA_GAIN * gain) if channel else (mean, gain)
            for i in range(len(values)):
                values[i] = (values[i] - offset) * scale
    return normalized


@jit_kernel
def compute_mean_absolute_difference(first: FloatArray, second: FloatArray) -> float:
    """Return the absolute difference of two normalized thumbnails, averaged over cells and summed over 3 channels."""
    first_values = first.reshape(-1)
    second_values = second.reshape(-1)
    total = np.float32(0)
    for i in range(len(first_values)):
        total += abs(first_values[i] - second_values[i])
    return float(3 * total / len(first_values))


@jit_kernel
def compute_motion_compensated_distance(first: FloatArray, second: FloatArray) -> float:
    """Return the mean absolute difference of two (channels, rows, columns) thumbnails after block matching."""
    channel_count, height, width = first.shape
    total = 0.0
    for top in range(0, height, _BLOCK_HEIGHT):
        for left in range(0, width, _BLOCK_WIDTH):
            min_error = np.float32(np.inf)
            for y in range(max(top - _MAX_DY, 0), min(top + _MAX_DY, height - _BLOCK_HEIGHT) + 1):
                for x in range(max(left - _MAX_DX, 0), min(left + _MAX_DX, width - _BLOCK_WIDTH) + 1):
                    error = broadcast(0)
                    for channel in range(channel_count):
                        for row in range(channel * height, channel * height + _BLOCK_HEIGHT):
                            block_row = load_vector(first, (top + row) * width + left, _BLOCK_WIDTH)
                            candidate_row = load_vector(second, (y + row) * width + x, _BLOCK_WIDTH)
                            error = error + maximum(block_row - candidate_row, candidate_row - block_row)
                    min_error = min(min_error, reduce_sum(error))
            total += float(min_error)
    return float(total / (height * width))


def describe_faces(images: Sequence[YuvImage], faces: Faces) -> Records:
    """Return a `DETECTION_DTYPE` row for each face, which lies in the image of the same index.

    The caller fills in the `frame` and `face` fields.
    """
    detections = np.zeros(len(faces), DETECTION_DTYPE)
    boxes = to_square_boxes(to_windows(faces), _CROP_SCALE)
    for start in range(0, len(faces), _BATCH_SIZE):
        batch = slice(start, start + _BATCH_SIZE)
        cells = sample_boxes_per_image(images[batch], boxes[batch], APPEARANCE_SIZE, APPEARANCE_SIZE)
        crops = sample_boxes_per_image(images[batch], boxes[batch], _CROP_SIZE, _CROP_SIZE, channels=1)
        detections["appearance"][batch] = _compute_appearance_templates(cells, crops)
        detections["sharpness"][batch] = _compute_sharpness(crops)
    detections["mouth"] = extract_mouth_patches(images, faces)
    return detections


@jit_kernel
def _compute_sharpness(crops: FloatArray) -> FloatArray:
    """Return the RMS of the Laplacian in the center of each (1, size, size) luma crop, divided by its contrast."""
    sharpness = np.empty(len(crops), np.float32)
    margin = _CROP_SIZE // 4
    center_size = _CROP_SIZE // 2
    for index in range(len(crops)):
        # Offsets are into the flattened array.
        center_offset = index * _CROP_SIZE**2 + margin * _CROP_SIZE + margin
        energy = broadcast(0)
        for row_offset in range(center_offset, center_offset + center_size * _CROP_SIZE, _CROP_SIZE):
            for offset in range(row_offset, row_offset + center_size, LANE_COUNT):
                count = row_offset + center_size - offset
                horizontal = load_vector(crops, offset - 1, count) + load_vector(crops, offset + 1, count)
                above = load_vector(crops, offset - _CROP_SIZE, count)
                vertical = above + load_vector(crops, offset + _CROP_SIZE, count)
                laplacian = broadcast(4) * load_vector(crops, offset, count) - horizontal - vertical
                energy = energy + laplacian * laplacian
        norm = np.sqrt(reduce_sum(energy))
        _, contrast = compute_mean_and_std(crops, center_offset, center_size, _CROP_SIZE)
        sharpness[index] = norm / center_size / (contrast + _FACE_CONTRAST_FLOOR)
    return sharpness


@jit_kernel
def _compute_appearance_templates(cells: FloatArray, crops: FloatArray) -> Array:
    """Return int8 (n, 3 * APPEARANCE_SIZE**2) templates: the YUV `cells`, normalized by the luma `crops`' contrast."""
    templates = np.empty((len(cells), 3 * APPEARANCE_SIZE**2), np.int8)
    for index in range(len(cells)):
        mean, contrast = compute_mean_and_std(crops, index * _CROP_SIZE**2, _CROP_SIZE, _CROP_SIZE)
        scale = APPEARANCE_SCALE / (contrast + _FACE_CONTRAST_FLOOR)
        for i, value in enumerate(cells[index].reshape(-1)):
            centered = value - mean if i < APPEARANCE_SIZE**2 else value * _CHROMA_GAIN
            templates[index, i] = int(min(max(np.rint(centered * scale), -127), 127))
    return templates
