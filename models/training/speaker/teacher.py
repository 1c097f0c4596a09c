"""LR-ASD (Liao et al.), a much larger active speaker detector, as the source of frame-level labels."""

from pathlib import Path

import numpy as np
import onnxruntime
import scipy.fft
from scipy.ndimage import uniform_filter1d

from facetracks.models.arrays import Array, ByteArray, FloatArray
from facetracks.models.speaker.audio_features import (
    SAMPLE_RATE,
    WINDOW_SAMPLES,
    build_triangular_filters,
    compute_mel_frequencies,
)

# The teacher's crops: their side in pixels, and their side and downward shift in face sizes.
CROP_SIZE = 112
CROP_SCALE = 0.7
CROP_SHIFT = 0.2

_FRAME_RATE = 25
_MAX_WINDOW_FRAMES = 150
_SMOOTHING_FRAMES = 5
# The teacher's audio features are HTK-style MFCCs.
_MFCC_PER_FRAME = 4
_MFCC_COUNT = 13
_FILTER_COUNT = 26
_MFCC_WINDOW_SAMPLES = 400
_PRE_EMPHASIS = 0.97
_LIFTER = 22


class Teacher:
    def __init__(self, directory: Path) -> None:
        """`directory` contains audio_frontend.onnx, visual_frontend.onnx and av_backend.onnx."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._audio_session, self._visual_session, self._backend_session = (
            onnxruntime.InferenceSession(directory / f"{name}.onnx", options)
            for name in ("audio_frontend", "visual_frontend", "av_backend")
        )

    def predict_logits(self, times: FloatArray, crops: ByteArray, samples: Array) -> FloatArray:
        """Return the (n,) log-odds of speaking for n grayscale `crops` at `times`. The int16 `samples` start at 0."""
        frames = np.arange(round(times[0] * _FRAME_RATE), round(times[-1] * _FRAME_RATE) + 1)
        crop_indices = np.rint(np.interp(frames / _FRAME_RATE, times, np.arange(len(times)))).astype(np.int64)
        mfcc = _compute_mfcc(np.pad(samples, (0, SAMPLE_RATE)))
        logits = []
        for window in np.array_split(np.arange(len(frames)), -(-len(frames) // _MAX_WINDOW_FRAMES)):
            audio = mfcc[_MFCC_PER_FRAME * frames[window[0]] : _MFCC_PER_FRAME * (frames[window[-1]] + 1)]
            images = crops[crop_indices[window]].astype(np.float32)
            embeddings = {
                "audio_embed": self._audio_session.run(None, {"audio_feature": audio[None]})[0],
                "visual_embed": self._visual_session.run(None, {"visual_feature": images[None]})[0],
            }
            logits.append(self._backend_session.run(None, embeddings)[0])
        smoothed = uniform_filter1d(np.concatenate(logits), _SMOOTHING_FRAMES, mode="nearest")
        return np.asarray(np.interp(times, frames / _FRAME_RATE, smoothed), np.float32)


def _compute_mfcc(samples: Array) -> FloatArray:
    """Return (n, _MFCC_COUNT) cepstra of int16 `samples`. The first coefficient is the log energy."""
    emphasized = samples - _PRE_EMPHASIS * np.append(0, samples[:-1])
    hop_samples = SAMPLE_RATE // _FRAME_RATE // _MFCC_PER_FRAME
    windows = np.lib.stride_tricks.sliding_window_view(emphasized, _MFCC_WINDOW_SAMPLES)[::hop_samples]
    power = np.abs(scipy.fft.rfft(windows, WINDOW_SAMPLES)) ** 2 / WINDOW_SAMPLES + np.finfo(float).eps
    edges_hz = compute_mel_frequencies(_FILTER_COUNT + 2, 0, SAMPLE_RATE / 2)
    filters = build_triangular_filters(np.floor(edges_hz * (WINDOW_SAMPLES + 1) / SAMPLE_RATE))
    cepstra = scipy.fft.dct(np.log(power @ filters), norm="ortho")[:, :_MFCC_COUNT]
    cepstra *= 1 + _LIFTER / 2 * np.sin(np.pi * np.arange(_MFCC_COUNT) / _LIFTER)
    cepstra[:, 0] = np.log(power.sum(axis=1))
    return np.asarray(cepstra, np.float32)
