"""The audio features of the speaker model: log energies in mel bands."""

import numpy as np

from facetracks.models.arrays import FloatArray, Mask
from facetracks.models.numeric.filters import compute_moving_maximum

SAMPLE_RATE = 16_000
FEATURE_RATE = 50  # feature vectors per second
HOP_SAMPLES = SAMPLE_RATE // FEATURE_RATE
WINDOW_SAMPLES = 512
BAND_COUNT = 32
SILENCE_LOG_POWER = -8.0  # log10 power

# The network sees each band relative to the loudest band within this many feature vectors on each side.
LEVEL_RADIUS = 75
MIN_LOG_LEVEL = -2.5  # log10 power; quieter audio, below about -70 dBFS, is not amplified
DYNAMIC_RANGE = 6.0  # log10 power

# Audio is silent this far, in log10 power, below the loudest band within this many feature vectors on each side.
_SILENCE_DEPTH = 2.5
_SILENCE_RADIUS = 150
_LOGITS_PER_LOG_POWER = 4.0
_MIN_SIGNAL_MARGIN = 0.1  # log10 power above digital silence

HANN_WINDOW = np.hanning(WINDOW_SAMPLES).astype(np.float32)


def compute_mel_frequencies(count: int, low_hz: float, high_hz: float) -> FloatArray:
    """Return `count` frequencies in Hz that are equally spaced on the mel scale."""
    return np.asarray(np.geomspace(700 + low_hz, 700 + high_hz, count) - 700)


def build_triangular_filters(edge_bins: FloatArray) -> FloatArray:
    """Return the (FFT bins, n) weights of n overlapping filters, whose corners are at the n + 2 `edge_bins`."""
    bins = np.arange(WINDOW_SAMPLES // 2 + 1)
    filters = [np.interp(bins, edge_bins[band : band + 3], [0, 1, 0]) for band in range(len(edge_bins) - 2)]
    return np.column_stack(filters).astype(np.float32)


MEL_FILTERS = build_triangular_filters(compute_mel_frequencies(BAND_COUNT + 2, 60, 7600) * WINDOW_SAMPLES / SAMPLE_RATE)


def compute_log_band_energies(samples: FloatArray) -> FloatArray:
    """Return the (n, BAND_COUNT) log10 power of mono float32 `samples`, in windows that start `HOP_SAMPLES` apart."""
    windows = np.lib.stride_tricks.sliding_window_view(samples, WINDOW_SAMPLES)[::HOP_SAMPLES]
    spectra = np.fft.rfft(windows * HANN_WINDOW)
    return np.asarray(np.log10((spectra.real**2 + spectra.imag**2) @ MEL_FILTERS + 10**SILENCE_LOG_POWER))


def compute_audible_logits(log_energies: FloatArray) -> FloatArray:
    """Return the (n,) log-odds that each row of (n, BAND_COUNT) `log_energies` is not part of a silence."""
    levels = log_energies.max(axis=1)
    depths = compute_moving_maximum(levels, 2 * _SILENCE_RADIUS + 1) - levels
    return np.asarray(_LOGITS_PER_LOG_POWER * (_SILENCE_DEPTH - depths))


def detect_recorded_features(log_energies: FloatArray) -> Mask:
    """Return which rows of (n, BAND_COUNT) `log_energies` lie between the first and the last that has any signal."""
    has_signal = log_energies.max(axis=1) > SILENCE_LOG_POWER + _MIN_SIGNAL_MARGIN
    return np.asarray(np.maximum.accumulate(has_signal) & np.maximum.accumulate(has_signal[::-1])[::-1])


def normalize_log_energies(log_energies: FloatArray) -> FloatArray:
    """Map (n, BAND_COUNT) `log_energies` to the range from 0, for silence, to 1, for the loudest band nearby."""
    levels = np.maximum(compute_moving_maximum(log_energies.max(axis=1), 2 * LEVEL_RADIUS + 1), MIN_LOG_LEVEL)
    return np.asarray(np.maximum(1 + (log_energies - levels[:, None]) / DYNAMIC_RANGE, 0), np.float32)
