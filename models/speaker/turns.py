"""The classifiers that decide whose turn it is to speak, from the encoders' outputs for all faces of a shot.

A turn is an utterance with its pauses. One classifier judges each face alone. A second one also sees the first one's
results for the other faces.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from facetracks.models.arrays import FloatArray
from facetracks.models.imaging.geometry import logit_to_probability
from facetracks.models.numeric.jit import jit_kernel
from facetracks.models.speaker.encoders import AUDIBLE_LOGIT, FEATURES_PER_STEP, SPEECH_LOGIT, STEP_RATE
from facetracks.models.speaker.synchrony import (
    OFFSETS,
    compute_log_bayes_factors,
    compute_step_offset_probabilities,
    compute_sync_ratios,
    get_offset_windows,
)

# Each signal is averaged over the past and over the future with these time constants, so that a classifier can both
# pool weak evidence and locate the end of a turn.
_DECAYS = np.exp(-1 / (STEP_RATE * np.array([0.25, 1.0, 4.0]))).astype(np.float32)
_LOGIT_SCALE = 3.0
# The steps before and after a step in which synchrony is tested. Each window must match at a single offset.
_SYNC_WINDOWS = ((10, 10), (25, 25), (100, 100), (50, 0), (0, 50))
_BAYES_FACTOR_SCALE = 2.0  # larger logarithms are compressed


class EncodedMouth(NamedTuple):
    first_step: int  # in the shot
    outputs: FloatArray  # of `Encoders.encode_mouth`


@dataclass(frozen=True)
class FaceEvidence:
    """What n steps of one face show, without regard to the other faces."""

    steps: slice  # in the shot
    sync_ratios: FloatArray  # (n, len(OFFSETS))
    voice: FloatArray  # (n,) probabilities that the audio has a voice, at this face's offset
    audible_logits: FloatArray  # (n,) log-odds that the audio is not silent, at this face's offset
    lip_logits: FloatArray  # (n,) log-odds that the lips are speaking
    sync: FloatArray  # (n,) log-likelihood ratios of a match with the audio, at this face's offset
    features: FloatArray  # (n, k) inputs of the first classifier


class Perceptron(NamedTuple):
    """A binary classifier with one hidden layer."""

    hidden_weights: FloatArray  # (features, units)
    hidden_biases: FloatArray  # (units,)
    output_weights: FloatArray  # (units,)
    output_bias: FloatArray  # ()

    def predict_logits(self, features: FloatArray) -> FloatArray:
        hidden = np.maximum(features @ self.hidden_weights + self.hidden_biases, 0)
        return np.asarray(hidden @ self.output_weights + self.output_bias)


def compute_face_evidence(mouth: EncodedMouth, audio: FloatArray) -> FaceEvidence:
    """Compare `mouth` with the shot's encoded `audio`, which extends `MARGIN_FEATURES` beyond the shot at each end."""
    steps = slice(mouth.first_step, mouth.first_step + len(mouth.outputs))
    audio = audio[FEATURES_PER_STEP * steps.start : FEATURES_PER_STEP * (steps.stop - 1) + len(OFFSETS)]
    sync_ratios = compute_sync_ratios(mouth.outputs, audio)
    offset_probabilities = compute_step_offset_probabilities(sync_ratios)
    voice = _average_over_offsets(logit_to_probability(audio[:, SPEECH_LOGIT]), offset_probabilities)
    audible_logits = _average_over_offsets(audio[:, AUDIBLE_LOGIT], offset_probabilities)
    sync = np.log((offset_probabilities * np.exp(sync_ratios)).sum(axis=1) + 1e-3)
    lip_logits = mouth.outputs[:, SPEECH_LOGIT]
    lips = logit_to_probability(lip_logits)
    scaled_logits = lip_logits / _LOGIT_SCALE
    signals = [np.ones_like(voice), voice, lips, lips * voice, scaled_logits, scaled_logits * voice, sync, sync * voice]
    pooled_signals = _pool_signals(np.column_stack(signals).astype(np.float32), _DECAYS)
    speech_ratios = sync_ratios * lips[:, None]
    log_bayes_factors = np.column_stack([compute_log_bayes_factors(speech_ratios, *window) for window in _SYNC_WINDOWS])
    features = np.column_stack([pooled_signals, np.arcsinh(log_bayes_factors / _BAYES_FACTOR_SCALE)])
    return FaceEvidence(steps, sync_ratios, voice, audible_logits, lip_logits, sync, features)


def _average_over_offsets(values: FloatArray, offset_probabilities: FloatArray) -> FloatArray:
    """Return, for each step, the expectation of `values`, which has one value per audio feature vector."""
    return np.asarray((offset_probabilities * get_offset_windows(values)).sum(axis=1))


def add_context_features(faces: Sequence[FaceEvidence], classifier: Perceptron) -> list[FloatArray]:
    """Return each face's inputs of the second classifier. `classifier` is the first one."""
    logits = np.full((len(faces) + 1, max(face.steps.stop for face in faces)), -np.inf, np.float32)
    for row, face in zip(logits, faces):
        row[face.steps] = classifier.predict_logits(face.features)
    runner_up, highest = np.sort(logits, axis=0)[-2:]
    features = []
    for row, face in zip(logits, faces):
        own = row[face.steps]
        rival = np.where(own < highest[face.steps], highest[face.steps], runner_up[face.steps])
        signals = np.column_stack([np.isfinite(rival), logit_to_probability(rival), logit_to_probability(rival - own)])
        signals = signals.astype(np.float32)
        features.append(np.column_stack([face.features, own / _LOGIT_SCALE, _pool_signals(signals, _DECAYS)]))
    return features


@jit_kernel
def _pool_signals(signals: FloatArray, decays: FloatArray) -> FloatArray:
    """Return (n, k) `signals` beside their forward and backward exponential averages for each of `decays`."""
    step_count, signal_count = signals.shape
    pooled = np.empty((step_count, 1 + 2 * len(decays), signal_count), np.float32)
    pooled[:, 0] = signals
    for index in range(2 * len(decays)):
        decay = decays[index // 2]
        averages = np.zeros(signal_count, np.float32)
        for count in range(step_count):
            step = step_count - 1 - count if index % 2 else count
            for column in range(signal_count):
                averages[column] = signals[step, column] + decay * (averages[column] - signals[step, column])
                pooled[step, 1 + index, column] = averages[column]
    return pooled.reshape(step_count, -1)
