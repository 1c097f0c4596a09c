"""The evidence that a mouth matches the audio at each candidate offset, and the estimate of that offset."""

import numpy as np

from facetracks.models.arrays import FloatArray
from facetracks.models.imaging.geometry import logit_to_probability
from facetracks.models.numeric.filters import compute_moving_minimum, compute_moving_sum
from facetracks.models.numeric.jit import jit_kernel
from facetracks.models.speaker.audio_features import FEATURE_RATE
from facetracks.models.speaker.encoders import EMBEDDING, EMBEDDING_SIZE, FEATURES_PER_STEP, IS_RECORDED

MARGIN_FEATURES = 40  # audio feature vectors by which the audio may be early or late
OFFSETS = np.arange(-MARGIN_FEATURES, MARGIN_FEATURES + 1) / FEATURE_RATE  # seconds; positive if the audio is late
POOLING_STEPS = 5  # the encoders are trained on similarities that are averaged over this many steps

# Consecutive steps overlap in what they see, so their log-likelihood ratios are discounted before they are summed.
_EVIDENCE_WEIGHT = 0.15
_EXCLUDED_STEPS = 15  # around a step, which do not count towards the offset at which that step is scored
# That the audio belongs to the face. It is low since the evidence is summed only where the face appears to speak,
# which favors a match. Less than 0.5% of dubbed video reaches a confidence of 0.9.
_MATCH_PRIOR_LOGIT = -4.5

# The prior on the offset is a mixture of a Gaussian, for recordings that are roughly in sync, and a uniform term.
_IN_SYNC_PRIOR = 0.7
_IN_SYNC_SIGMA_SECONDS = 0.06
_GAUSSIAN = np.exp(-0.5 * (OFFSETS / _IN_SYNC_SIGMA_SECONDS) ** 2)
_PRIOR = _IN_SYNC_PRIOR * _GAUSSIAN / _GAUSSIAN.sum() + (1 - _IN_SYNC_PRIOR) / len(OFFSETS)
_LOG_PRIOR = np.log(_PRIOR).astype(np.float32)
_OFFSET_TOLERANCE_FEATURES = 2
_EPSILON = 1e-9


def compute_sync_ratios(mouth: FloatArray, audio: FloatArray) -> FloatArray:
    """Return the (n, len(OFFSETS)) log-likelihood ratios of a match at each offset, against unrelated audio.

    `mouth` is the encoder's output for n steps. That of the `audio` extends `MARGIN_FEATURES` further at each end.
    The ratio is 0 where an offset leads outside the recording. As silence, that would count against the true offset.
    """
    products = _compute_dot_products(*(np.ascontiguousarray(outputs[:, EMBEDDING]) for outputs in (mouth, audio)))
    similarities = compute_moving_sum(products, POOLING_STEPS) / (POOLING_STEPS * EMBEDDING_SIZE**0.5)
    similarities -= similarities.max(axis=1, keepdims=True)
    is_recorded = compute_moving_minimum(audio[:, IS_RECORDED], FEATURES_PER_STEP * POOLING_STEPS - 1)
    weights = get_offset_windows(is_recorded)
    mean_likelihoods = np.average(np.exp(similarities), axis=1, weights=weights + _EPSILON, keepdims=True)
    return np.asarray(weights * (similarities - np.log(mean_likelihoods)))


def get_offset_windows(values: FloatArray) -> FloatArray:
    """Return a view of `values`, one per audio feature vector, with a row per step and a column per offset."""
    return np.lib.stride_tricks.sliding_window_view(values, len(OFFSETS))[::FEATURES_PER_STEP]


def compute_step_offset_probabilities(sync_ratios: FloatArray) -> FloatArray:
    """Return, for each step of `sync_ratios`, the posterior of `OFFSETS` given the steps that are not near it.

    At an offset that was chosen to fit a step, even unrelated audio would appear to match that step.
    """
    nearby_sums = compute_moving_sum(sync_ratios, _EXCLUDED_STEPS)
    return _compute_softmax(_EVIDENCE_WEIGHT * (sync_ratios.sum(axis=0) - nearby_sums) + _LOG_PRIOR)


def compute_log_bayes_factors(sync_ratios: FloatArray, steps_before: int, steps_after: int) -> FloatArray:
    """Return the (n,) evidence that the window around each step matches the audio, at any one of `OFFSETS`."""
    cumulative_sums = _EVIDENCE_WEIGHT * np.cumulative_sum(sync_ratios, axis=0, include_initial=True)
    steps = np.arange(len(sync_ratios))
    starts, ends = np.clip([steps - steps_before, steps + steps_after + 1], 0, len(steps))
    log_joint = cumulative_sums[ends] - cumulative_sums[starts] + _LOG_PRIOR
    maxima = log_joint.max(axis=1)
    # `np.logaddexp.reduce` is several times slower. The lower limit avoids denormal numbers, which are slow too.
    likelihoods = np.exp(np.maximum(log_joint - maxima[:, None], np.log(np.float32(_EPSILON))))
    return np.asarray(maxima + np.log(likelihoods.sum(axis=1)))


def estimate_offset(ratio_sums: FloatArray) -> tuple[float, float]:
    """Return the offset in seconds, and the probability that the audio matches the face within 40 ms of it.

    `ratio_sums` is the sum of `compute_sync_ratios` over the steps in which the face speaks.
    """
    log_posterior = _EVIDENCE_WEIGHT * ratio_sums + _LOG_PRIOR
    probabilities = _compute_softmax(log_posterior)
    is_near_mode = np.abs(np.arange(len(OFFSETS)) - probabilities.argmax()) <= _OFFSET_TOLERANCE_FEATURES
    offset_seconds = np.average(OFFSETS[is_near_mode], weights=probabilities[is_near_mode])
    match_probability = logit_to_probability(np.logaddexp.reduce(log_posterior) + _MATCH_PRIOR_LOGIT)
    return float(offset_seconds), float(match_probability * probabilities[is_near_mode].sum())


def _compute_softmax(log_weights: FloatArray) -> FloatArray:
    """Return probabilities along the last axis that are proportional to `exp(log_weights)`."""
    weights = np.exp(log_weights - log_weights.max(axis=-1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


@jit_kernel
def _compute_dot_products(mouth: FloatArray, audio: FloatArray) -> FloatArray:
    """Return the (n, len(OFFSETS)) dot products of each of n `mouth` embeddings with the `audio` ones around it."""
    products = np.empty((len(mouth), 2 * MARGIN_FEATURES + 1), np.float32)
    for step in range(len(mouth)):
        for offset_index in range(products.shape[1]):
            total = np.float32(0)
            for column in range(EMBEDDING_SIZE):
                total += mouth[step, column] * audio[FEATURES_PER_STEP * step + offset_index, column]
            products[step, offset_index] = total
    return products
