"""The active speaker model, and its weights file."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from facetracks.models.arrays import Array, FloatArray
from facetracks.models.imaging.geometry import logit_to_probability
from facetracks.models.numeric.filters import compute_moving_maximum, compute_moving_minimum
from facetracks.models.registry import get_weights_path
from facetracks.models.speaker import synchrony
from facetracks.models.speaker.encoders import EncoderGraphs, Encoders
from facetracks.models.speaker.turns import (
    EncodedMouth,
    FaceEvidence,
    Perceptron,
    add_context_features,
    compute_face_evidence,
)

SPEAKER_WEIGHTS_PATH = get_weights_path("speaker")

# The factor on the probability of a turn during its pauses. It is below 0.5, so a pause never counts as speech.
_PAUSE_FACTOR = 0.48
_MIN_PAUSE_STEPS = 11  # a shorter gap in the voice, such as one between words, belongs to the speech
# The log-odds of speech within a turn are linear in the evidence. The voice alone would often mistake laughter for
# speech. The weights are rounded from a logistic regression on the times of the words in the training dialogues.
_SPEECH_BIAS = 0.5  # above the fitted value, since a false pause splits a clip and the turn is already discounted
_VOICE_WEIGHT = 0.45
_LIP_WEIGHT = 0.5
_SYNC_WEIGHT = 0.5
_AUDIBLE_WEIGHT = 3.0
_MIN_VOICE_PROBABILITY = 1e-5  # keeps its log-odds finite

# The keys in the weights file, in the order of the fields.
_GRAPH_KEYS = ("patch_graph", "sequence_graph", "audio_graph")
_LAYER_NAMES = ("hidden_weights", "hidden_biases", "output_weights", "output_bias")
_CLASSIFIER_KEYS = [[f"{classifier}_{name}" for name in _LAYER_NAMES] for classifier in ("face", "context")]
_ZERO_OFFSET_KEY = "zero_offset_seconds"


class SpeechPrediction(NamedTuple):
    speaking: FloatArray  # (n,) probabilities, one per step of the face
    turn_ratios: FloatArray  # (n, len(OFFSETS)); their sum over a track's steps is the input of `estimate_offset`


@dataclass(frozen=True)
class SpeakerModel:
    graphs: EncoderGraphs
    face_classifier: Perceptron
    context_classifier: Perceptron
    # What the encoders measure on synchronized video. Their own zero is the median of the training clips.
    zero_offset_seconds: float = 0.0

    @cached_property
    def encoders(self) -> Encoders:
        return Encoders(self.graphs)

    def predict(self, mouths: Sequence[EncodedMouth], audio: FloatArray) -> list[SpeechPrediction]:
        """Return a prediction for each of the `mouths` of one shot. For `audio`, see `compute_face_evidence`."""
        faces = [compute_face_evidence(mouth, audio) for mouth in mouths]
        predictions = []
        for face, features in zip(faces, add_context_features(faces, self.face_classifier)):
            turn = logit_to_probability(self.context_classifier.predict_logits(features))
            speaking = turn * np.maximum(_detect_speech(face), _PAUSE_FACTOR)
            predictions.append(SpeechPrediction(speaking, turn[:, None] * face.sync_ratios))
        return predictions

    def estimate_offset(self, ratio_sums: FloatArray) -> tuple[float, float]:
        """Return the seconds by which the audio is late, and the confidence of `synchrony.estimate_offset`."""
        offset_seconds, confidence = synchrony.estimate_offset(ratio_sums)
        return offset_seconds - self.zero_offset_seconds, confidence

    def save(self, path: Path) -> None:
        arrays: dict[str, Array] = {key: np.frombuffer(graph, np.uint8) for key, graph in zip(_GRAPH_KEYS, self.graphs)}
        for keys, classifier in zip(_CLASSIFIER_KEYS, (self.face_classifier, self.context_classifier)):
            arrays |= zip(keys, classifier)
        arrays[_ZERO_OFFSET_KEY] = np.array(self.zero_offset_seconds)
        with path.open("wb") as file:
            np.savez(file, allow_pickle=False, **arrays)


def _detect_speech(face: FaceEvidence) -> FloatArray:
    """Return the probability that each step is not in a pause, given that it is within a turn of `face`."""
    voice = face.voice.clip(_MIN_VOICE_PROBABILITY, 1 - _MIN_VOICE_PROBABILITY)
    voice_logits = np.log(voice / (1 - voice))
    logits = _SPEECH_BIAS + _VOICE_WEIGHT * voice_logits + _LIP_WEIGHT * face.lip_logits + _SYNC_WEIGHT * face.sync
    logits = np.minimum(logits, _AUDIBLE_WEIGHT * face.audible_logits)  # silence is a pause, whatever the lips do
    closed_logits = compute_moving_minimum(compute_moving_maximum(logits, _MIN_PAUSE_STEPS), _MIN_PAUSE_STEPS)
    return logit_to_probability(closed_logits)


def load_speaker_model(path: Path) -> SpeakerModel:
    with np.load(path, allow_pickle=False) as archive:
        graphs = EncoderGraphs(*(archive[key].tobytes() for key in _GRAPH_KEYS))
        face_classifier, context_classifier = (Perceptron(*(archive[key] for key in keys)) for keys in _CLASSIFIER_KEYS)
        return SpeakerModel(graphs, face_classifier, context_classifier, float(archive[_ZERO_OFFSET_KEY]))


@cache
def load_default_speaker_model() -> SpeakerModel:
    return load_speaker_model(SPEAKER_WEIGHTS_PATH)
