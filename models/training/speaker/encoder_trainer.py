"""Training of the encoders. The main task is to tell a mouth's own audio from shifted copies of it."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from facetracks.models.speaker.audio_features import FEATURE_RATE
from facetracks.models.speaker.encoders import EMBEDDING, EMBEDDING_SIZE, FEATURES_PER_STEP, SPEECH_LOGIT, STEP_RATE
from facetracks.models.speaker.synchrony import POOLING_STEPS
from facetracks.models.training.cnn.optimizer import MuonWithAdam
from facetracks.models.training.speaker import augmentation
from facetracks.models.training.speaker.architecture import EncoderNetworks
from facetracks.models.training.speaker.batches import WINDOW_MARGIN_FEATURES, Batch, BatchSampler
from facetracks.models.training.speaker.clips import (
    INT16_SCALE,
    Clip,
    Track,
    compute_clip_energies,
    compute_turn_targets,
)

_WARMUP_FRACTION = 0.02
# Training runs in stages. A checkpoint follows each, and the clips' own offsets are estimated after some.
_STAGE_LENGTHS = (2, 2, 2, 2, 2, 2, 2, 1, 1, 1)  # relative; the stages with the lowest learning rates are shorter
_ALIGNMENT_STAGES = (0, 2)
_MAX_CLIP_OFFSET_FEATURES = 12
_OFFSET_PRIOR_SIGMA = 3.0  # feature vectors
# The width of the target distribution over offsets, in feature vectors, before and after the first alignment.
_TARGET_SIGMAS = (2.0, 0.7)

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingConfig:
    step_count: int = 14_000
    batch_size: int = 16  # windows
    seed: int = 0


def train_encoders(clips: Sequence[Clip], config: TrainingConfig, checkpoint_path: Path) -> EncoderNetworks:
    """Return the trained networks. Training resumes from `checkpoint_path` if that exists."""
    torch.manual_seed(config.seed)
    networks = EncoderNetworks()
    sampler = BatchSampler(clips, np.random.default_rng(config.seed))
    stage_count = len(_STAGE_LENGTHS)
    first_stage = 0
    if checkpoint_path.exists():
        checkpoint = torch.load(checkpoint_path, weights_only=True)
        networks.load_state_dict(checkpoint["networks"])
        sampler.offsets = checkpoint["offsets"]
        first_stage = checkpoint["stage"] + 1

    for stage in range(first_stage, stage_count):
        losses = _train_stage(networks, sampler, stage, config)
        _logger.info("stage %d of %d: losses %.3f, %.3f, %.3f", stage + 1, stage_count, *losses)
        if stage in _ALIGNMENT_STAGES:
            sampler.offsets = _estimate_clip_offsets(networks.eval(), clips)
        partial_path = checkpoint_path.with_suffix(".partial")
        torch.save({"networks": networks.state_dict(), "offsets": sampler.offsets, "stage": stage}, partial_path)
        partial_path.replace(checkpoint_path)
    return networks.eval()


def _train_stage(networks: EncoderNetworks, sampler: BatchSampler, stage: int, config: TrainingConfig) -> list[float]:
    """Return the mean losses. A stage has its own seed and optimizer, so a resumed run equals an uninterrupted one."""
    stage_count = len(_STAGE_LENGTHS)
    torch.manual_seed(config.seed * stage_count + stage + 1)
    optimizer = MuonWithAdam(networks.train().parameters())
    step_count = math.ceil(config.step_count * _STAGE_LENGTHS[stage] / sum(_STAGE_LENGTHS))
    loss_sums = torch.zeros(3)
    for step in range(step_count):
        losses = _compute_losses(networks, sampler.sample_batch(config.batch_size), _TARGET_SIGMAS[stage > 0])
        torch.autograd.backward(losses.sum())
        progress = (stage + (step + 0.5) / step_count) / stage_count
        optimizer.step(min(progress / _WARMUP_FRACTION, 1, 1.5 * (1 - progress)))
        loss_sums += losses.detach()
    return (loss_sums / step_count).tolist()


def _compute_losses(networks: EncoderNetworks, batch: Batch, target_sigma: float) -> torch.Tensor:
    """Return the losses for synchrony, for speech from the lips, and for speech from the audio."""
    mouth = networks.encode_mouth(batch.patch_inputs, batch.is_visible)
    audio = networks.encode_audio(batch.energies)
    is_visible = batch.is_visible.float()
    similarities = _compute_similarities(mouth, audio) * is_visible[..., None]
    log_probabilities = functional.avg_pool1d(similarities.mT, POOLING_STEPS, 1).log_softmax(dim=1)
    speaking, weights = (
        functional.avg_pool1d(values[:, None], POOLING_STEPS, 1)
        for values in (batch.speaking * batch.has_own_audio, is_visible)
    )
    # A face that is not speaking matches all offsets equally.
    offsets = torch.arange(-WINDOW_MARGIN_FEATURES, WINDOW_MARGIN_FEATURES + 1)[:, None]
    targets = speaking * (-0.5 * (offsets / target_sigma) ** 2).softmax(dim=0) + (1 - speaking) / len(offsets)
    weights = weights * batch.has_own_audio[..., None] * (0.25 + 0.75 * speaking)
    sync_loss = -(weights * targets * log_probabilities).sum() / weights.sum().clamp(min=1)

    compute_loss = functional.binary_cross_entropy_with_logits
    lip_loss = compute_loss(mouth[..., SPEECH_LOGIT], batch.speaking, is_visible)
    voice_loss = compute_loss(audio[..., SPEECH_LOGIT], batch.voice.nan_to_num(), batch.voice.isfinite().float())
    return torch.stack([sync_loss, 2 * lip_loss, voice_loss])


def _compute_similarities(mouth: torch.Tensor, audio: torch.Tensor) -> torch.Tensor:
    """Return the (batch, steps, offsets) dot products of two encoders' outputs. `audio` includes its margins."""
    products: torch.Tensor = mouth[..., EMBEDDING] @ audio[..., EMBEDDING].mT / EMBEDDING_SIZE**0.5
    columns = FEATURES_PER_STEP * torch.arange(mouth.shape[1])[:, None] + torch.arange(2 * WINDOW_MARGIN_FEATURES + 1)
    return products.gather(2, columns.expand(len(mouth), -1, -1))


@torch.no_grad()
def _estimate_clip_offsets(networks: EncoderNetworks, clips: Sequence[Clip]) -> torch.Tensor:
    """Return the seconds by which each clip's audio is late. Most clips are synchronized, so the median is zero."""
    offsets = torch.arange(-WINDOW_MARGIN_FEATURES, WINDOW_MARGIN_FEATURES + 1)
    scores = (-0.5 * (offsets / _OFFSET_PRIOR_SIGMA) ** 2).repeat(len(clips), 1)
    for index, clip in enumerate(clips):
        for track in clip.tracks:
            if (turn := compute_turn_targets(track).mean()) > 0.5:
                scores[index] += turn * _compute_track_similarities(networks, clip, track).sum(dim=0) / POOLING_STEPS
    scores[:, offsets.abs() > _MAX_CLIP_OFFSET_FEATURES] = -torch.inf
    estimates = scores.softmax(dim=1) @ offsets.float() / FEATURE_RATE
    return estimates - estimates.median()


def _compute_track_similarities(networks: EncoderNetworks, clip: Clip, track: Track) -> torch.Tensor:
    """Return the (steps, offsets) similarities of a whole `track` with the audio of its `clip`."""
    steps = np.arange(round(track.times[0] * STEP_RATE), round(track.times[-1] * STEP_RATE) + 1)
    frames = np.rint(np.interp(steps / STEP_RATE, track.times, np.arange(len(track.times)))).astype(np.int64)
    inputs = augmentation.build_patch_inputs(torch.tensor(track.patches[frames])[None].float())
    log_energies = compute_clip_energies(clip.samples / INT16_SCALE)
    rows = np.arange(FEATURES_PER_STEP * len(steps) + 2 * WINDOW_MARGIN_FEATURES) + FEATURES_PER_STEP * steps[0]
    log_energies = log_energies.take(rows - WINDOW_MARGIN_FEATURES, axis=0, mode="clip")
    audio = networks.encode_audio(augmentation.normalize_energies(torch.tensor(log_energies)[None]))
    return _compute_similarities(networks.encode_mouth(inputs, torch.ones(inputs.shape[:2])), audio)[0]
