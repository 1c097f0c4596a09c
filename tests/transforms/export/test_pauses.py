import numpy as np
import pytest

from facetracks.transforms.export.audio_levels import compute_levels
from facetracks.transforms.export.pauses import fit_units_to_audio
from facetracks.transforms.export.units import Unit


def fit_words(word_times, loud_intervals, is_aligned=False):
    """Fit words at `word_times` to four seconds of audio that is loud during `loud_intervals`."""
    times = np.arange(4 * 16000) / 16000
    is_loud = np.any([(start <= times) & (times < end) for start, end in loud_intervals], axis=0)
    waveform = np.random.default_rng(0).normal(size=len(times)) * np.where(is_loud, 0.1, 0.001)
    words = [Unit(start, end, "word", is_word=True, is_aligned=is_aligned) for start, end in word_times]
    return fit_units_to_audio(words, compute_levels(waveform).astype(np.float32))


def test_fit_units_moves_early_word_times_to_the_pauses():
    first, second = fit_words([(0.3, 1.05), (1.45, 2.3)], [(0.5, 1.2), (1.6, 2.5)])

    assert (first.start, first.end, second.start, second.end) == pytest.approx((0.5, 1.2, 1.6, 2.5), abs=0.04)
    assert all(word.can_start_clip and word.can_end_clip for word in (first, second))


def test_fit_units_allows_no_cut_in_continuous_speech_or_inside_a_word():
    first, second = fit_words([(0.5, 1.5), (1.5, 2.5)], [(0.5, 0.8), (0.92, 2.5)])

    assert (first.can_end_clip, second.can_start_clip) == (False, False)


def test_fit_units_allows_a_cut_in_noise_after_the_last_word():
    (word,) = fit_words([(0.5, 1.0)], [(0.5, 1.9)])

    assert word.can_end_clip
    assert 1.0 <= word.end < 1.4


def test_fit_units_keeps_aligned_words_whole_despite_stop_consonant():
    loud_intervals = [(0.5, 0.62), (0.7, 1.2), (1.26, 2.0)]

    first, second = fit_words([(0.5, 1.22), (1.24, 2.0)], loud_intervals, is_aligned=True)

    assert (first.start, first.end, second.start) == pytest.approx((0.5, 1.22, 1.26), abs=0.03)
    assert first.can_end_clip and second.can_start_clip
