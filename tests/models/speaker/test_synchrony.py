"""The evidence of synchrony, on embeddings whose offset is known."""

import numpy as np
import pytest

from facetracks.models.speaker.audio_features import BAND_COUNT, SILENCE_LOG_POWER, detect_recorded_features
from facetracks.models.speaker.encoders import EMBEDDING, FEATURES_PER_STEP, IS_RECORDED
from facetracks.models.speaker.synchrony import (
    MARGIN_FEATURES,
    OFFSETS,
    compute_log_bayes_factors,
    compute_sync_ratios,
    estimate_offset,
)

STEP_COUNT = 60
DELAY_FEATURES = 20  # 0.4 s


def create_audio(seed):
    feature_count = FEATURES_PER_STEP * (STEP_COUNT - 1) + len(OFFSETS)
    audio = np.random.default_rng(seed).standard_normal((feature_count, IS_RECORDED + 1), np.float32)
    audio[:, IS_RECORDED] = 1
    return audio


def get_matching_mouth(audio):
    """Return mouth outputs that `audio` follows by `DELAY_FEATURES`."""
    return audio[MARGIN_FEATURES + DELAY_FEATURES :: FEATURES_PER_STEP][:STEP_COUNT].copy()


def test_missing_audio_is_no_evidence_against_true_offset():
    audio = create_audio(0)
    mouth = get_matching_mouth(audio)
    missing_rows = np.s_[MARGIN_FEATURES + STEP_COUNT :]
    audio[missing_rows, EMBEDDING] *= -1  # contradicts the lips, as silence would
    audio[missing_rows, IS_RECORDED] = 0

    ratios = compute_sync_ratios(mouth, audio)

    assert not ratios[STEP_COUNT // 2 :, MARGIN_FEATURES + DELAY_FEATURES].any()
    offset_seconds, confidence = estimate_offset(ratios.sum(axis=0))
    assert offset_seconds == pytest.approx(0.4, abs=0.02)
    assert confidence > 0.5


def test_log_bayes_factor_is_positive_only_where_window_matches():
    audio = create_audio(0)
    mouth = get_matching_mouth(audio)
    mouth[STEP_COUNT // 2 :] = get_matching_mouth(create_audio(1))[STEP_COUNT // 2 :]
    ratios = compute_sync_ratios(mouth, audio)

    past_factors = compute_log_bayes_factors(ratios, 20, 0)
    future_factors = compute_log_bayes_factors(ratios, 0, 20)

    assert past_factors[STEP_COUNT // 2] > 3
    assert future_factors[STEP_COUNT // 2 + 3] < 0


def test_recording_includes_digital_silence_only_between_sounds():
    levels = np.array([SILENCE_LOG_POWER, -3, SILENCE_LOG_POWER, -6, SILENCE_LOG_POWER])

    is_recorded = detect_recorded_features(np.tile(levels[:, None], BAND_COUNT))

    assert is_recorded.tolist() == [False, True, True, True, False]
