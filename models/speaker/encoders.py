"""The networks that embed mouth patches and audio in one space, where a dot product measures their synchrony.

A step is 1 / `STEP_RATE` seconds. Audio has `FEATURES_PER_STEP` feature vectors per step.
"""

from typing import NamedTuple

import numpy as np
import onnxruntime

from facetracks.models.arrays import ByteArray, FloatArray
from facetracks.models.numeric.jit import jit_kernel
from facetracks.models.speaker.audio_features import (
    FEATURE_RATE,
    compute_audible_logits,
    detect_recorded_features,
    normalize_log_energies,
)

STEP_RATE = 25
FEATURES_PER_STEP = FEATURE_RATE // STEP_RATE
EMBEDDING_SIZE = 48
# The columns of an encoder's output: the embedding, and the log-odds of speech from that modality alone.
EMBEDDING = slice(0, EMBEDDING_SIZE)
SPEECH_LOGIT = EMBEDDING_SIZE
# Only in the output of `Encoders.encode_audio`.
AUDIBLE_LOGIT = EMBEDDING_SIZE + 1
IS_RECORDED = EMBEDDING_SIZE + 2  # 0 before the start of the audio and after its end, and otherwise 1
INPUT_NAME = "input"

CONTRAST_FLOOR = 4.0  # gray levels; limits the amplification of noise in a flat patch
DIFFERENCE_GAIN = 3.0  # brings the differences between steps to about the amplitude of a patch
MAX_INPUT = 4.0  # standard deviations
SEQUENCE_RADIUS = 8  # steps on each side that affect an output of the sequence network

_BATCH_SIZE = 64  # patches; the activations of a larger batch would not fit in the CPU cache
_LOG_ERRORS_ONLY = 3  # an ONNX Runtime severity level


class EncoderGraphs(NamedTuple):
    """Serialized ONNX graphs."""

    patch: bytes  # (n, 3, size, size) inputs to (n, channels, 1, 1) features
    sequence: bytes  # (1, channels, 1, n) features to (1, EMBEDDING_SIZE + 1, 1, n)
    audio: bytes  # (1, BAND_COUNT, 1, n) energies to (1, EMBEDDING_SIZE + 1, 1, n)


class Encoders:
    def __init__(self, graphs: EncoderGraphs) -> None:
        self._patch_session = _create_session(graphs.patch)
        self._sequence_session = _create_session(graphs.sequence)
        self._audio_session = _create_session(graphs.audio)

    def encode_mouth(self, patches: ByteArray, positions: FloatArray) -> FloatArray:
        """Return (n, EMBEDDING_SIZE + 1) outputs for n steps, whose `positions` are fractional indices of `patches`."""
        features = [
            _run_session(self._patch_session, build_patch_inputs(patches, positions, start, start + _BATCH_SIZE))
            for start in range(0, len(positions), _BATCH_SIZE)
        ]
        # In training, the features beyond the ends of a track are zero.
        sequence = np.pad(np.concatenate(features)[:, :, 0, 0].T, ((0, 0), (SEQUENCE_RADIUS, SEQUENCE_RADIUS)))
        outputs = _run_session(self._sequence_session, sequence[None, :, None])
        return outputs[0, :, 0, SEQUENCE_RADIUS:-SEQUENCE_RADIUS].T

    def encode_audio(self, log_energies: FloatArray) -> FloatArray:
        """Return (n, EMBEDDING_SIZE + 3) outputs for (n, BAND_COUNT) `log_energies`."""
        energies = normalize_log_energies(log_energies)
        outputs = _run_session(self._audio_session, energies.T[None, :, None])[0, :, 0].T
        audible_logits = compute_audible_logits(log_energies).astype(np.float32)
        return np.column_stack([outputs, audible_logits, detect_recorded_features(log_energies)])


@jit_kernel
def build_patch_inputs(patches: ByteArray, positions: FloatArray, start: int, end: int) -> FloatArray:
    """Return the (n, 3, size, size) inputs of the steps `positions[start:end]`, which are indices of `patches`.

    The channels are a step's normalized patch, and its differences from the previous and the next step's.
    """
    end = min(end, len(positions))
    size = patches.shape[1]
    pixels = patches.reshape(len(patches), size * size)
    normalized = np.empty((end - start + 2, size * size), np.float32)
    for row in range(len(normalized)):
        position = positions[min(max(start + row - 1, 0), len(positions) - 1)]
        first = pixels[int(position)]
        second = pixels[min(int(position) + 1, len(patches) - 1)]
        weight = np.float32(position - int(position))
        values = normalized[row]
        total = square_total = np.float32(0)
        for i in range(len(values)):
            values[i] = np.float32(first[i]) * (np.float32(1) - weight) + np.float32(second[i]) * weight
            total += values[i]
            square_total += values[i] * values[i]
        mean = np.float32(total / len(values))
        gain = np.float32(1 / (np.sqrt(abs(square_total / len(values) - mean * mean)) + CONTRAST_FLOOR))
        for i in range(len(values)):
            values[i] = (values[i] - mean) * gain

    inputs = np.empty((end - start, 3, size * size), np.float32)
    limit = np.float32(MAX_INPUT)
    for row in range(len(inputs)):
        previous, current, following = normalized[row], normalized[row + 1], normalized[row + 2]
        for i in range(size * size):
            inputs[row, 0, i] = min(max(current[i], -limit), limit)
            inputs[row, 1, i] = min(max(np.float32(DIFFERENCE_GAIN) * (current[i] - previous[i]), -limit), limit)
            inputs[row, 2, i] = min(max(np.float32(DIFFERENCE_GAIN) * (following[i] - current[i]), -limit), limit)
    return inputs.reshape(len(inputs), 3, size, size)


def _create_session(graph: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.enable_mem_pattern = False  # It would retain an allocation plan for every input length.
    options.log_severity_level = _LOG_ERRORS_ONLY
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def _run_session(session: onnxruntime.InferenceSession, values: FloatArray) -> FloatArray:
    return np.asarray(session.run(None, {INPUT_NAME: np.ascontiguousarray(values)})[0])
