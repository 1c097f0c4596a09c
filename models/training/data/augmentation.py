"""Augmentation that imitates television: blur, compression, occlusion, lighting, color changes and frame edges."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import ArrayLike

from facetracks.models.arrays import SIZE, ByteArray, FloatArray, Pixels, Windows
from facetracks.models.imaging.color import NEUTRAL_CHROMA
from facetracks.models.imaging.yuv_image import YuvImage
from facetracks.models.training.data.labeled_image import LabeledImage
from facetracks.models.training.data.sampling import WINDOW_CENTER

_UPSCALE_PROBABILITY = 0.15
_MAX_UPSCALE_FACTOR = 3
_MIN_UPSCALED_FACE_SIZE = 14  # pixels, before upscaling
_MIN_OCTAVE_STEP = 0.85  # pixels of the source octave per crop pixel
_MIN_DEGRADED_CROP_SIZE = 32  # pixels: smaller crops get neither blur nor compression
_BLUR_PROBABILITY = 0.08
_JPEG_PROBABILITY = 0.15
_OCCLUSION_PROBABILITY = 0.2
_CAPTION_PROBABILITY = 0.25  # that an occluder is a caption
_DIM_PROBABILITY = 0.2
_DIM_GAIN_RANGE = (0.15, 0.7)
_NORMAL_GAIN_RANGE = (0.75, 1.25)
_MONOCHROME_PROBABILITY = 0.22
_MONOCHROME_TINT_PROBABILITY = 0.3
_COLOR_TINT_PROBABILITY = 0.1
_TINT_STD = 18  # chroma levels
_COLOR_CAST_STD = 3  # chroma levels
_REPLICATED_BORDER_PROBABILITY = 0.25
_SINGLE_EDGE_PROBABILITY = 0.025
_ALL_EDGES_PROBABILITY = 0.03
_EDGE_DISTANCE_RANGE = (0.17, 0.48)  # crop sizes from the center


def extract_augmented_crops(
    images: Sequence[LabeledImage],
    windows: Windows,
    rotations: FloatArray,
    crop_size: int,
    crop_scale: float,
    rng: np.random.Generator,
) -> FloatArray:
    """Return one augmented crop for each image, window and (2, 2) rotation.

    A crop spans `crop_scale` window sizes. The result is float32 (n, 3, crop_size, crop_size) with centered chroma,
    like that of `YuvImage.sample_boxes`.
    """
    steps = windows[:, SIZE] * crop_scale / crop_size  # image pixels per crop pixel
    pixels = np.stack(
        [
            _extract_degraded_crop(image, window, rotation, step, crop_size, rng)
            for image, window, rotation, step in zip(images, windows, rotations, steps)
        ]
    )
    _add_occlusions(pixels, rng)
    crops = np.ascontiguousarray(pixels.transpose(0, 3, 1, 2), np.float32)
    luma = crops[:, 0]
    chroma = crops[:, 1:]
    chroma -= NEUTRAL_CHROMA
    _augment_luma(luma, rng)
    _augment_chroma(chroma, rng)
    _mask_borders(crops, _locate_image_edges(images, windows, rotations, steps) / crop_size, rng)
    return crops


def augment_image_color(labeled_image: LabeledImage, rng: np.random.Generator) -> YuvImage:
    """Return the image, made monochrome or dim at the same rates as face crops, so that color leaks no label."""
    image = labeled_image.image
    luma, u, v = image.planes
    if rng.random() < _MONOCHROME_PROBABILITY:
        is_tinted = rng.random() < _MONOCHROME_TINT_PROBABILITY
        tint = rng.normal(0, _TINT_STD, 2)
        u[:], v[:] = np.clip(NEUTRAL_CHROMA + np.where(is_tinted, tint, 0), 0, 255)
    if rng.random() < _DIM_PROBABILITY:
        luma[:] = luma * rng.uniform(*_DIM_GAIN_RANGE)
    return image


def _extract_degraded_crop(
    image: LabeledImage, window: FloatArray, rotation: FloatArray, step: float, crop_size: int, rng: np.random.Generator
) -> Pixels:
    """Return a YUV crop with `step` image pixels per pixel, randomly upscaled, blurred or compressed."""
    upscale_draw, jpeg_draw, blur_draw = rng.random(3)
    source_step = step
    if upscale_draw < _UPSCALE_PROBABILITY:
        source_step = max(step, min(step * _MAX_UPSCALE_FACTOR, window[SIZE] / _MIN_UPSCALED_FACE_SIZE))
    octave = min(max(int(np.log2(source_step / _MIN_OCTAVE_STEP)), 0), len(image.octaves) - 1)
    linear = rotation * (step / 2**octave)
    translation = window[WINDOW_CENTER] / 2**octave - 0.5 - linear.sum(axis=1) * (crop_size - 1) / 2
    crop = cv2.warpAffine(
        image.octaves[octave],
        np.column_stack([linear, translation]),
        (crop_size, crop_size),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
    if crop_size < _MIN_DEGRADED_CROP_SIZE:
        return crop
    if blur_draw < _BLUR_PROBABILITY:
        is_motion_blur = blur_draw < _BLUR_PROBABILITY / 2
        crop = cv2.blur(crop, (5, 1) if is_motion_blur else (3, 3))
    if jpeg_draw < _JPEG_PROBABILITY:
        quality = int(25 + 400 * jpeg_draw)  # from 25 to 85
        _, jpeg = cv2.imencode(".jpg", cv2.cvtColor(crop, cv2.COLOR_YUV2BGR), [cv2.IMWRITE_JPEG_QUALITY, quality])
        crop = cv2.cvtColor(np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR)), cv2.COLOR_BGR2YUV)
    return crop


def _add_occlusions(crops: ByteArray, rng: np.random.Generator) -> None:
    """Occlude some of the (n, size, size, 3) `crops` in place, with the transpose of another crop as the texture.

    A low-contrast band at the bottom imitates a caption, and an ellipse imitates a hand.
    """
    size = crops.shape[1]
    y, x = np.mgrid[:size, :size] / size
    for index in np.flatnonzero(rng.random(len(crops)) < _OCCLUSION_PROBABILITY):
        texture = crops[rng.integers(len(crops))].swapaxes(0, 1)
        if rng.random() < _CAPTION_PROBABILITY:
            base_color = rng.integers([0, 64, 64], [192, 128, 128]).astype(np.uint8)
            texture = texture // 4 + base_color
            is_occluded = y > rng.uniform(0.65, 0.9)
        else:
            center_x, center_y, radius_x, radius_y = rng.uniform([0.1, 0.3, 0.08, 0.08], [0.9, 1.0, 0.26, 0.26])
            is_occluded = ((x - center_x) / radius_x) ** 2 + ((y - center_y) / radius_y) ** 2 < 1
        crops[index][is_occluded] = texture[is_occluded]


def _augment_luma(luma: FloatArray, rng: np.random.Generator) -> None:
    """Randomize the gamma, lighting gradient, gain, black level and noise of (n, size, size) `luma` in place."""
    count, size, _ = luma.shape
    gamma = _broadcast_per_crop(rng.lognormal(0.05, 0.3, count))
    luma[:] = 255 * (luma / 255) ** gamma

    ramp: FloatArray = np.linspace(-1, 1, size, dtype=np.float32)
    slope_x = _broadcast_per_crop(rng.normal(0, 0.15, count))
    slope_y = _broadcast_per_crop(rng.normal(0, 0.1, count))
    luma *= 1 + slope_x * ramp + slope_y * ramp[:, None]

    is_dim = rng.random(count) < _DIM_PROBABILITY
    gain = np.where(is_dim, rng.uniform(*_DIM_GAIN_RANGE, count), rng.uniform(*_NORMAL_GAIN_RANGE, count))
    luma *= _broadcast_per_crop(gain)

    black_level = _broadcast_per_crop(rng.uniform(0, 25, count))
    luma += black_level

    noise_amplitude = _broadcast_per_crop(rng.exponential(size / 12, count))
    luma += noise_amplitude * (rng.random(luma.shape, np.float32) - 0.5)
    np.clip(luma, 0, 255, out=luma)


def _broadcast_per_crop(values: ArrayLike) -> FloatArray:
    return np.asarray(values, np.float32)[:, None, None]


def _augment_chroma(chroma: FloatArray, rng: np.random.Generator) -> None:
    """Randomize the saturation, hue and color cast of centered (n, 2, size, size) `chroma` in place."""
    count = len(chroma)
    is_monochrome = rng.random(count) < _MONOCHROME_PROBABILITY
    saturation = np.where(is_monochrome, 0, rng.lognormal(-0.1, 0.35, count))
    hue = rng.normal(0, 0.2, count)
    matrices = (saturation * np.array([[np.cos(hue), -np.sin(hue)], [np.sin(hue), np.cos(hue)]])).astype(np.float32)
    chroma[:] = (matrices.transpose(2, 0, 1) @ chroma.reshape(count, 2, -1)).reshape(chroma.shape)

    is_tinted = rng.random(count) < np.where(is_monochrome, _MONOCHROME_TINT_PROBABILITY, _COLOR_TINT_PROBABILITY)
    cast_std = np.where(is_tinted, _TINT_STD, np.where(is_monochrome, 0, _COLOR_CAST_STD))
    chroma += (cast_std[:, None] * rng.standard_normal((count, 2))).astype(np.float32)[:, :, None, None]


def _locate_image_edges(
    images: Sequence[LabeledImage], windows: Windows, rotations: FloatArray, steps: FloatArray
) -> FloatArray:
    """Return the image edges in crop pixels from each crop's center, with shape (n, crop axis, low and high)."""
    image_sizes = np.array([image.octaves[0].shape[1::-1] for image in images])  # width and height
    centers = windows[:, WINDOW_CENTER]
    edges = np.stack([-centers, image_sizes - centers], axis=2) / steps[:, None, None]
    # Each crop axis takes the edges of the image axis that is most parallel to it, which may point the opposite way.
    image_axes = np.abs(rotations).argmax(axis=1)
    signs = np.sign(np.take_along_axis(rotations, image_axes[:, None], axis=1)[:, 0])
    crop_edges: FloatArray = np.take_along_axis(edges, image_axes[..., None], axis=1) * signs[..., None]
    return np.sort(crop_edges)


def _mask_borders(crops: FloatArray, edges: FloatArray, rng: np.random.Generator) -> None:
    """Set `crops` to black outside `edges`, in place, after randomly removing some edges and moving others inward.

    `edges` has shape (n, crop axis, low and high), in crop sizes from the center.
    """
    count = len(crops)
    size = crops.shape[-1]
    edges[rng.random(count) < _REPLICATED_BORDER_PROBABILITY] = [-1, 1]
    is_moved = rng.random((count, 2, 2)) < _SINGLE_EDGE_PROBABILITY
    is_moved |= rng.random((count, 1, 1)) < _ALL_EDGES_PROBABILITY
    edges = np.where(is_moved, rng.uniform(*_EDGE_DISTANCE_RANGE, edges.shape) * [-1, 1], edges)
    pixel_centers = (np.arange(size) + 0.5) / size - 0.5
    edge_distances = np.minimum(pixel_centers - edges[..., :1], edges[..., 1:] - pixel_centers)
    coverage = np.clip(edge_distances * size + 0.5, 0, 1).astype(np.float32)
    crops *= coverage[:, None, 0, None, :] * coverage[:, None, 1, :, None]
