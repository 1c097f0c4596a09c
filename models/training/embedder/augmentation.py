"""Batch augmentation. Images are float (n, 3, size, size) RGB tensors from -1 to 1.

The teacher labels the original faces, so the student learns to ignore what these functions change.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

_FOREHEAD_PROBABILITY = 0.5
_FOREHEAD_END = 0.28  # image heights
_FOREHEAD_TRANSITION = 0.16
_SOURCE_SIZES = (48, 64, 64, 64)  # pixels of a face before it is compressed and aligned
_BLUR_PROBABILITY = 0.2
_MAX_BLUR_SIGMA = 0.018  # image sizes
_JPEG_BLOCK_SIZE = 8
_MAX_JPEG_STEP = 0.1  # of the lowest frequency; quality 80 is about 0.04
_ALIGNMENT_DEVIATION = 0.02  # radians, relative scale and half image sizes
_GRAY_PROBABILITY = 0.03


def replace_foreheads(images: Tensor, donors: Tensor, is_close_up: Tensor) -> Tensor:
    """Copy the hair and forehead of `donors` to some of the `images` that are close-ups, which are cropped there."""
    rows = torch.linspace(0, 1, images.shape[-2])[:, None]
    mask = ((_FOREHEAD_END - rows) / _FOREHEAD_TRANSITION).clamp(0, 1)
    is_replaced = is_close_up.view(-1, 1, 1, 1) & _sample_mask(images, _FOREHEAD_PROBABILITY)
    return torch.lerp(images, donors, mask * is_replaced)


def degrade_faces(images: Tensor) -> Tensor:
    """Return `images` with other lighting, low resolution, blur, compression and misalignment."""
    degraded = torch.empty_like(images)
    for index, size in enumerate(_SOURCE_SIZES[: len(images)]):
        rows = slice(index, None, len(_SOURCE_SIZES))
        source = functional.interpolate(images[rows], size, mode="bilinear")
        source = _compress(_blur(_change_colors(source)))
        grid = _sample_similarity_grid(len(source), images.shape[-1])
        degraded[rows] = functional.grid_sample(source, grid, padding_mode="border", align_corners=False)
    return degraded


def _change_colors(images: Tensor) -> Tensor:
    """Change the saturation, black level, white balance, exposure and shading."""
    strengths = _sample_uniform(images)
    intensities = (images + 1) / 2
    saturation = (0.4 * strengths * _sample_normal(images)).exp() * ~_sample_mask(images, _GRAY_PROBABILITY)
    intensities = torch.lerp(intensities.mean(1, True), intensities, saturation)
    shading = functional.interpolate(torch.randn(len(images), 1, 3, 3), images.shape[-1], mode="bilinear")
    gain = (strengths * (0.25 * shading + 0.35 * _sample_normal(images) - 0.25)).exp()
    white_balance = (0.07 * strengths * _sample_normal(images, 3)).exp()
    black_level = 0.06 * strengths * _sample_normal(images)
    return (intensities * gain * (2 * white_balance) + (2 * black_level - 1)).clamp_(-1, 1)


def _blur(images: Tensor) -> Tensor:
    """Apply a Gaussian blur with its own width on each axis, which includes horizontal and vertical motion blur."""
    positions = torch.arange(images.shape[-1])
    distances = positions[:, None] - positions
    is_blurred = _sample_mask(images, _BLUR_PROBABILITY).flatten()
    blurred = images[is_blurred]
    for _ in range(2):
        sigma = _MAX_BLUR_SIGMA * len(positions) * _sample_uniform(blurred) + 0.01
        logits = (-0.5 * (distances / sigma) ** 2).clamp(min=-20)  # denormal weights would be slow
        blurred = (blurred @ logits.softmax(2)).mT
    return images.index_put((is_blurred,), blurred)


def _compress(images: Tensor) -> Tensor:
    """Approximate JPEG: quantize the DCT of each block of the luma."""
    frequencies = torch.arange(_JPEG_BLOCK_SIZE)
    basis = torch.cos(math.pi / _JPEG_BLOCK_SIZE * frequencies[:, None] * (frequencies + 0.5))
    block_count = images.shape[-1] // _JPEG_BLOCK_SIZE
    dct = torch.kron(torch.eye(block_count), functional.normalize(basis))
    frequencies = frequencies.repeat(block_count)
    steps = (1 + 0.06 * (frequencies[:, None] + frequencies) ** 2).clamp(max=8)
    steps = steps * (_MAX_JPEG_STEP * _sample_uniform(images) ** 2 + 1e-4)
    luma = images.mean(1, True)
    compressed_luma = dct.T @ (torch.round(dct @ luma @ dct.T / steps) * steps) @ dct
    return (images + (compressed_luma - luma)).clamp_(-1, 1)


def _sample_similarity_grid(count: int, size: int) -> Tensor:
    """Return the (count, size, size, 2) sampling grid of random rotations, scales and shifts."""
    scale, rotation, dx, dy = _ALIGNMENT_DEVIATION * torch.randn(4, count, 1, 1)
    x = ((2 * torch.arange(size) + 1) / size - 1)[None]
    y = x.T
    return torch.stack([(1 + scale) * x - rotation * y + dx, rotation * x + (1 + scale) * y + dy], -1)


def _sample_uniform(images: Tensor) -> Tensor:
    return torch.rand(len(images), 1, 1, 1)


def _sample_normal(images: Tensor, channels: int = 1) -> Tensor:
    return torch.randn(len(images), channels, 1, 1)


def _sample_mask(images: Tensor, probability: float) -> Tensor:
    return _sample_uniform(images) < probability
