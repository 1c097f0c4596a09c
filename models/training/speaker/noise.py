"""Background audio for augmentation: laughter from the clips, and synthesized music, babble and noise."""

from collections.abc import Sequence

import numpy as np
import scipy.fft
from scipy.ndimage import find_objects, label

from facetracks.models.arrays import FloatArray
from facetracks.models.speaker.audio_features import HOP_SAMPLES, SAMPLE_RATE
from facetracks.models.training.speaker.clips import INT16_SCALE, Clip, compute_voice_targets, detect_audible_features

_PIECE_SAMPLES = 4 * SAMPLE_RATE  # of one kind of background
_MIN_LAUGHTER_FEATURES = 25
_MAJOR_SCALE = np.array([0, 2, 4, 5, 7, 9, 11])


def build_backgrounds(clips: Sequence[Clip], piece_count: int, rng: np.random.Generator) -> FloatArray:
    """Return float32 samples of `piece_count` consecutive backgrounds, each with an RMS of 1."""
    voices = np.concatenate([normalize_rms(clip.samples / INT16_SCALE) for clip in clips])
    laughter = _collect_laughter(clips)
    pieces = []
    for index in range(piece_count):
        match index % 7:
            case 0 | 1:
                piece = sum(_take_excerpt(voices, rng) for _ in range(rng.integers(4, 10)))
            case 2 | 3:
                piece = synthesize_music(_PIECE_SAMPLES, rng)
            case 4 | 5 if len(laughter):
                piece = sum(_take_excerpt(laughter, rng) for _ in range(rng.integers(1, 3)))
            case _:
                piece = _synthesize_noise(_PIECE_SAMPLES, rng)
        pieces.append(normalize_rms(np.asarray(piece)))
    return np.concatenate(pieces)


def normalize_rms(samples: FloatArray) -> FloatArray:
    return np.asarray(samples / (samples.std() + 1e-6), np.float32)


def synthesize_music(sample_count: int, rng: np.random.Generator) -> FloatArray:
    """Return a few instruments that play random notes of one scale, and drums, to a common beat."""
    music = np.zeros(sample_count)
    beat_samples = int(SAMPLE_RATE * rng.uniform(0.11, 0.3))
    for _ in range(rng.integers(2, 6)):
        note_samples = beat_samples * 2 ** int(rng.integers(0, 4))
        times = np.arange(note_samples) / SAMPLE_RATE
        envelope = (1 - np.exp(-times / 10 ** rng.uniform(-2.7, -1))) * np.exp(-times * 10 ** rng.uniform(-0.5, 1.2))
        cycle = np.arange(256) / 256
        harmonics = np.arange(1, 13)[:, None]
        amplitudes = rng.uniform(0.2, 1, (12, 1)) * harmonics ** -rng.uniform(0.5, 2.5)
        waveform = (amplitudes * np.sin(2 * np.pi * harmonics * cycle)).sum(axis=0)
        root_hz = 55 * 2 ** rng.uniform(0, 3.5)
        is_drum = rng.random() < 0.25
        drum = _synthesize_noise(note_samples, rng) * np.exp(-times * rng.uniform(10, 50))
        for start in range(0, sample_count, note_samples):
            frequency = root_hz * 2 ** (rng.choice(_MAJOR_SCALE) / 12)
            note = drum if is_drum else envelope * waveform[(256 * frequency * times).astype(np.int64) % 256]
            music[start : start + note_samples] += rng.uniform(0.3, 1) * note[: sample_count - start]
    return music


def _synthesize_noise(sample_count: int, rng: np.random.Generator) -> FloatArray:
    """Return stationary noise with a random spectral slope."""
    spectrum = scipy.fft.rfft(rng.normal(size=sample_count))
    gains = np.linspace(0.01, 1, len(spectrum)) ** -rng.uniform(0, 1.2)
    return normalize_rms(scipy.fft.irfft(spectrum * gains, sample_count))


def _collect_laughter(clips: Sequence[Clip]) -> FloatArray:
    """Return the audio of the pauses that are not silent. In a sitcom, that is mostly laughter."""
    excerpts = [np.empty(0, np.float32)]
    for clip in clips:
        is_audible = detect_audible_features(clip.samples)
        for (run,) in find_objects(label((compute_voice_targets(clip, is_audible) == 0) & (is_audible == 1))[0]):
            if run.stop - run.start >= _MIN_LAUGHTER_FEATURES:
                excerpts.append(normalize_rms(clip.samples[run.start * HOP_SAMPLES : run.stop * HOP_SAMPLES]))
    return np.concatenate(excerpts)


def _take_excerpt(samples: FloatArray, rng: np.random.Generator) -> FloatArray:
    return samples.take(rng.integers(len(samples)) + np.arange(_PIECE_SAMPLES), mode="wrap")
