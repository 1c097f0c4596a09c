"""Random distortions of batches of mouth patches and audio, and the networks' inputs in PyTorch."""

import torch
from torch.nn import functional

from facetracks.models.speaker import audio_features
from facetracks.models.speaker.encoders import CONTRAST_FLOOR, DIFFERENCE_GAIN, MAX_INPUT

_MAX_LOG_DECAY = 30  # avoids denormal numbers, which are slow


def sample_uniform(low: float, high: float, *shape: int) -> torch.Tensor:
    return low + (high - low) * torch.rand(shape)


def sample_mask(probability: float, *shape: int) -> torch.Tensor:
    return torch.rand(shape) < probability


def augment_patches(patches: torch.Tensor) -> torch.Tensor:
    """Distort (batch, n, size, size) gray levels. Each sequence gets its own pose, lighting and image quality."""
    return _degrade_patches(_relight_patches(_warp_patches(patches)))


def build_patch_inputs(patches: torch.Tensor) -> torch.Tensor:
    """Map (batch, n, size, size) gray levels to (batch, n, 3, size, size), as `encoders.build_patch_inputs` does."""
    std, mean = torch.std_mean(patches, dim=(2, 3), correction=0, keepdim=True)
    normalized = (patches - mean) / (std + CONTRAST_FLOOR)
    differences = DIFFERENCE_GAIN * normalized.diff(dim=1, prepend=normalized[:, :1], append=normalized[:, -1:])
    return torch.stack([normalized, differences[:, :-1], differences[:, 1:]], dim=2).clamp(-MAX_INPUT, MAX_INPUT)


def _warp_patches(patches: torch.Tensor) -> torch.Tensor:
    """Mirror, rotate, scale, shear and bend each sequence, and add a tracker's drift."""
    batch_size, step_count, size, _ = patches.shape
    angles = 0.15 * torch.randn(batch_size)
    rotations = torch.stack([angles.cos(), -angles.sin(), angles.sin(), angles.cos()], dim=1).view(-1, 2, 2)
    matrices = (rotations + 0.07 * torch.randn(batch_size, 2, 2)) * sample_uniform(0.75, 1.15, batch_size, 1, 1)
    matrices[:, 0] *= 1 - 2 * sample_mask(0.5, batch_size, 1)
    affines = torch.cat([matrices, 0.09 * torch.randn(batch_size, 2, 1)], dim=2)
    grid = functional.affine_grid(affines, [batch_size, 1, size, size], align_corners=False)
    grid = grid + 0.05 * _sample_smooth_field(batch_size, 2, 4, size).permute(0, 2, 3, 1)
    drift = functional.interpolate(torch.randn(batch_size, 2, step_count // 5 + 2), step_count, mode="linear")
    drift = (drift + 0.15 * torch.randn_like(drift)) * 0.07 * torch.rand(batch_size, 1, 1) ** 2
    grids = (grid[:, None] + drift.mT[:, :, None, None]).flatten(0, 1)
    images = patches.flatten(0, 1)[:, None]
    return functional.grid_sample(images, grids, padding_mode="border", align_corners=False).view(patches.shape)


def _relight_patches(patches: torch.Tensor) -> torch.Tensor:
    """Change gamma, shading and contrast, overlay another person's static mouth, and occlude a part."""
    batch_size, _, size, _ = patches.shape
    shape = (batch_size, 1, 1, 1)
    patches = 255 * (patches / 255).clamp(min=1e-3) ** (0.3 * torch.randn(shape)).exp()
    patches = patches * (0.15 * _sample_smooth_field(batch_size, 1, 3, size)).exp()
    overlay_weights = sample_uniform(0, 0.5, *shape) * sample_mask(0.5, *shape)
    patches = patches.lerp(patches.roll(1, 0).mean(dim=1, keepdim=True), overlay_weights)
    is_occluded = (_sample_smooth_field(batch_size, 1, 3, size) > 0.8) & sample_mask(0.2, *shape)
    patches = torch.where(is_occluded, patches.roll(2, 0)[:, :1], patches)
    return patches * sample_uniform(-1.0, 0.3, *shape).exp()


def _degrade_patches(patches: torch.Tensor) -> torch.Tensor:
    """Imitate a small face, sensor noise, and a codec that skips blocks which changed little."""
    batch_size, step_count, size, _ = patches.shape
    shape = (batch_size, 1, 1, 1)
    sigmas = 0.1 + sample_uniform(0.3, 1.6, *shape) * sample_mask(0.35, *shape)
    pixels = torch.arange(size)
    blur = (-0.5 * ((pixels[:, None] - pixels) / sigmas) ** 2).clamp(min=-_MAX_LOG_DECAY).softmax(dim=-1)
    patches = patches + 3 * torch.rand(shape) ** 3 * torch.randn_like(patches)
    patches = blur @ patches @ blur.mT

    previous = torch.cat([patches[:, :1], patches[:, :-1]], dim=1)
    changes = functional.avg_pool2d((patches - previous).abs(), size // 4) / patches.std(dim=(1, 2, 3), keepdim=True)
    thresholds = sample_uniform(0, 0.25, *shape) * sample_mask(0.3, *shape) * torch.rand(batch_size, step_count, 1, 1)
    is_skipped = functional.interpolate((changes < thresholds).float(), size)
    return patches.lerp(previous, is_skipped)


def _sample_smooth_field(batch_size: int, channel_count: int, knot_count: int, size: int) -> torch.Tensor:
    knots = torch.randn(batch_size, channel_count, knot_count, knot_count)
    return torch.as_tensor(functional.interpolate(knots, size, mode="bilinear", align_corners=True))


def add_reverberation(power: torch.Tensor) -> torch.Tensor:
    """Add an exponentially decaying tail to some sequences of (batch, n, BAND_COUNT) `power`."""
    batch_size, feature_count, _ = power.shape
    shape = (batch_size, 1, 1)
    delays = torch.arange(feature_count)[:, None] - torch.arange(feature_count)
    tails = (delays > 0) * (-(delays / sample_uniform(0.5, 2.5, *shape)).clamp(0, _MAX_LOG_DECAY)).exp()
    return power + (tails * 0.5 * torch.rand(shape) * sample_mask(0.3, *shape)) @ power


def warp_frequencies(log_energies: torch.Tensor) -> torch.Tensor:
    """Shift and stretch the bands of (batch, n, BAND_COUNT) `log_energies`, as another vocal tract would."""
    batch_size, _, band_count = log_energies.shape
    bands = torch.arange(band_count)
    sources = bands * sample_uniform(0.93, 1.07, batch_size, 1, 1) + sample_uniform(-0.7, 0.7, batch_size, 1, 1)
    return log_energies @ (1 - (bands[:, None] - sources.clamp(0, band_count - 1)).abs()).clamp(min=0)


def equalize_energies(log_energies: torch.Tensor) -> torch.Tensor:
    """Apply a random frequency response to (batch, n, BAND_COUNT) `log_energies`, with a low-pass filter or a notch."""
    batch_size, _, band_count = log_energies.shape
    shape = (batch_size, 1, 1)
    gains = 0.45 * functional.interpolate(torch.randn(batch_size, 1, 6), band_count, mode="linear")
    bands = torch.arange(band_count)
    gains -= (bands - sample_uniform(0.65, 1, *shape) * band_count).clamp(min=0) * sample_mask(0.2, *shape)
    gains -= 3 * ((bands - band_count * torch.rand(shape)).abs() < 2.5) * sample_mask(0.3, *shape)
    return log_energies + gains


def normalize_energies(log_energies: torch.Tensor) -> torch.Tensor:
    """Normalize (batch, n, BAND_COUNT) `log_energies`, as `normalize_log_energies` does."""
    radius = audio_features.LEVEL_RADIUS
    levels = functional.max_pool1d(log_energies.amax(dim=2), 2 * radius + 1, stride=1, padding=radius)
    levels = levels.clamp(min=audio_features.MIN_LOG_LEVEL)
    return (1 + (log_energies - levels[..., None]) / audio_features.DYNAMIC_RANGE).clamp(min=0)
