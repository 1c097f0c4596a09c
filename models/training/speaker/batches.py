"""Random windows of the training clips, augmented."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from facetracks.models.arrays import Array
from facetracks.models.speaker.audio_features import FEATURE_RATE, SILENCE_LOG_POWER
from facetracks.models.speaker.encoders import FEATURES_PER_STEP, STEP_RATE
from facetracks.models.training.speaker import augmentation
from facetracks.models.training.speaker.augmentation import sample_mask, sample_uniform
from facetracks.models.training.speaker.clips import (
    Clip,
    compute_clip_energies,
    compute_speaking_targets,
    compute_voice_targets,
    detect_audible_features,
)
from facetracks.models.training.speaker.noise import build_backgrounds, normalize_rms

WINDOW_STEPS = 40
WINDOW_MARGIN_FEATURES = 32  # by which a window's audio extends beyond its video at each end

_MIN_TRACK_FRAMES = 8
_BACKGROUNDS_PER_CLIP = 1
_MAX_LOG_SPEED = 0.2


class Batch(NamedTuple):
    patch_inputs: torch.Tensor  # (batch, WINDOW_STEPS, 3, size, size)
    is_visible: torch.Tensor  # (batch, WINDOW_STEPS); false beyond the ends of the track
    speaking: torch.Tensor  # (batch, WINDOW_STEPS) probabilities that the lips are speaking
    has_own_audio: torch.Tensor  # (batch, 1); false if the clip's audio is muted
    energies: torch.Tensor  # (batch, n, BAND_COUNT), normalized, with `WINDOW_MARGIN_FEATURES` more at each end
    voice: torch.Tensor  # (batch, n) probabilities, or NaN if unknown


class _Sequences:
    """Arrays of different lengths in one tensor, which can be read at fractional indices."""

    def __init__(self, arrays: Sequence[Array]) -> None:
        self._values = torch.tensor(np.concatenate(arrays))
        self.lengths = torch.tensor([len(array) for array in arrays])
        self._starts = self.lengths.cumsum(0) - self.lengths

    def contains(self, indices: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        return (positions > -0.5) & (positions < self.lengths[indices, None] - 0.5)

    def interpolate(self, indices: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        """Return the values at (batch, n) `positions` in the (batch,) arrays `indices`, clamped to their ends."""
        last = self.lengths[indices, None] - 1
        positions = positions.clamp(min=0).minimum(last)
        lower = positions.long()
        first, second = (self._values[self._starts[indices, None] + row] for row in (lower, last.minimum(lower + 1)))
        weights = (positions - lower).view(*positions.shape, *[1] * (self._values.ndim - 1))
        return first.float().lerp(second.float(), weights)


class BatchSampler:
    def __init__(self, clips: Sequence[Clip], rng: np.random.Generator) -> None:
        audible = [detect_audible_features(clip.samples) for clip in clips]
        clip_indices, tracks = zip(
            *(
                (clip_index, track)
                for clip_index, clip in enumerate(clips)
                for track in clip.tracks
                if len(track.times) >= _MIN_TRACK_FRAMES
            )
        )
        targets = [
            compute_speaking_targets(clips[index], track, audible[index]) for index, track in zip(clip_indices, tracks)
        ]
        self._clip_indices = torch.tensor(clip_indices)
        self._start_times = torch.tensor([float(track.times[0]) for track in tracks])
        self._durations = torch.tensor([float(np.ptp(track.times)) for track in tracks])
        self._patches = _Sequences([track.patches for track in tracks])
        self._speaking = _Sequences(targets)
        self._log_energies = _Sequences([compute_clip_energies(normalize_rms(clip.samples)) for clip in clips])
        self._voice = _Sequences([compute_voice_targets(*pair) for pair in zip(clips, audible)])
        backgrounds = build_backgrounds(clips, _BACKGROUNDS_PER_CLIP * len(clips), rng)
        self._background_power = torch.tensor(10 ** compute_clip_energies(backgrounds))
        self.offsets = torch.zeros(len(clips))  # seconds by which each clip's audio is late; the caller estimates them

    def sample_batch(self, batch_size: int) -> Batch:
        track_indices = torch.multinomial(self._durations, batch_size, replacement=True)
        speeds = sample_uniform(-_MAX_LOG_SPEED, _MAX_LOG_SPEED, batch_size, 1).exp()
        durations = self._durations[track_indices, None]
        # A window may extend a little beyond either end of its track.
        slack = durations - 0.9 * speeds * WINDOW_STEPS / STEP_RATE
        starts = torch.rand(batch_size, 1) * slack - 0.05 * speeds * WINDOW_STEPS / STEP_RATE
        frame_rates = (self._patches.lengths[track_indices, None] - 1) / durations
        positions = (starts + speeds * torch.arange(WINDOW_STEPS) / STEP_RATE) * frame_rates
        is_visible = self._patches.contains(track_indices, positions)
        speaking = self._speaking.interpolate(track_indices, positions)

        # Some sequences have half the frame rate. Some are frozen, so that no person's face implies speech.
        positions = torch.where(sample_mask(0.08, batch_size, 1), (positions / 2).round() * 2, positions)
        is_frozen = sample_mask(0.04, batch_size, 1)
        positions = torch.where(is_frozen, positions[:, WINDOW_STEPS // 2, None], positions)
        patches = augmentation.augment_patches(self._patches.interpolate(track_indices, positions))

        clip_indices = self._clip_indices[track_indices]
        audio_starts = self._start_times[track_indices, None] + starts + self.offsets[clip_indices, None]
        has_own_audio = sample_mask(0.95, batch_size, 1)
        energies, voice = self._sample_audio(clip_indices, audio_starts, speeds, has_own_audio)
        patch_inputs = augmentation.build_patch_inputs(patches)
        return Batch(patch_inputs, is_visible, speaking * ~is_frozen, has_own_audio, energies, voice)

    def _sample_audio(
        self, clip_indices: torch.Tensor, starts: torch.Tensor, speeds: torch.Tensor, has_own_audio: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return `Batch.energies` and `Batch.voice` for windows whose first steps are at the times `starts`."""
        batch_size = len(clip_indices)
        shape = (batch_size, 1, 1)
        feature_count = FEATURES_PER_STEP * WINDOW_STEPS + 2 * WINDOW_MARGIN_FEATURES
        feature_indices = torch.arange(feature_count)
        positions = starts * FEATURE_RATE + speeds * (feature_indices - WINDOW_MARGIN_FEATURES)
        is_present = self._voice.contains(clip_indices, positions) & has_own_audio
        voice = torch.where(is_present, self._voice.interpolate(clip_indices, positions), 0)
        # Independent sources add in power, so they can be mixed without their waveforms.
        power = 10 ** self._log_energies.interpolate(clip_indices, positions) * is_present[..., None]

        # A second speaker, at an SNR from 0 to 10 dB.
        has_second_speaker = sample_mask(0.12, batch_size, 1)
        power = power + power.roll(1, 0) * has_second_speaker[..., None] * 10 ** sample_uniform(-1, 0, *shape)
        voice = torch.where(has_second_speaker, voice.maximum(voice.roll(1, 0)), voice)
        # A background, at an SNR from 0 to 30 dB.
        rows = (torch.randint(len(self._background_power), (batch_size, 1)) + feature_indices) % len(
            self._background_power
        )
        power = power + self._background_power[rows] * 10 ** (-3 * torch.rand(shape) ** 1.5) * sample_mask(0.55, *shape)
        power = augmentation.add_reverberation(power) * 10 ** sample_uniform(-5, -2, *shape)
        log_energies = augmentation.warp_frequencies(torch.log10(power + 10**SILENCE_LOG_POWER))
        return augmentation.normalize_energies(augmentation.equalize_energies(log_energies)), voice
