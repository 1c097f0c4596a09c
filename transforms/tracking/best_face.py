"""Selects one face per frame: the speaker, or else the most prominent face, with a penalty for each switch."""

import numpy as np

from facetracks.models.arrays import FloatArray, Indices, Mask
from facetracks.models.numeric.jit import jit_kernel

# For each second that it is selected, a face scores its log prominence plus this weight times its speaking probability.
_SPEECH_WEIGHT = 24.0
_SWITCH_COST = 1.0
_SPEECH_DECAY_SECONDS = 3.0  # the time constant with which the speech score decays before and after speech
_FIRST_FRAME_SECONDS = 0.04  # the duration assumed for a frame that has no predecessor
_MAX_FRAME_SECONDS = 1.0


def compute_prominence(heights: FloatArray, scores: FloatArray, yaw_degrees: FloatArray) -> FloatArray:
    """Return a value per face that increases with its height, its detection score and how frontal it is."""
    return np.asarray(heights * (1 + scores) * (2 + np.cos(np.radians(yaw_degrees))))


def select_best_faces(times: FloatArray, track_ids: Indices, prominences: FloatArray, speaking: FloatArray) -> Mask:
    """Return which rows are the best face of their frame.

    The arrays have one value per row of `faces`, sorted by track and time. Rows of the same frame have equal `times`.
    """
    scores = np.log(prominences + 1e-6) + _SPEECH_WEIGHT * _extend_speech(times, track_ids, speaking)
    order = np.argsort(times, kind="stable")
    is_best = np.empty(len(order), np.bool_)
    is_best[order] = _find_best_path(times[order], track_ids[order], scores[order])
    return is_best


@jit_kernel
def _extend_speech(times: FloatArray, track_ids: Indices, speaking: FloatArray) -> FloatArray:
    """Extend `speaking` forward and backward within each track, with exponential decay, so that it bridges pauses."""
    extended = speaking.astype(np.float64)
    for step in (1, -1):
        rows = range(1, len(extended)) if step == 1 else range(len(extended) - 2, -1, -1)
        for row in rows:
            if track_ids[row] == track_ids[row - step]:
                decay = np.exp(-abs(times[row] - times[row - step]) / _SPEECH_DECAY_SECONDS)
                extended[row] = max(extended[row], extended[row - step] * decay)
    return extended


@jit_kernel
def _find_best_path(times: FloatArray, track_ids: Indices, scores: FloatArray) -> Mask:
    """Return the rows on the Viterbi path. Rows are sorted by time and track, and `scores` are per second."""
    path_scores = np.empty(len(times))  # relative to the best path into the previous frame
    predecessors = np.empty(len(times), np.int64)
    previous_start = 0  # the previous frame's rows are previous_start:start, and the current frame's start:end
    start = 0
    best_row = -1
    while start < len(times):
        end = np.searchsorted(times, times[start], side="right")
        duration = min(times[start] - times[previous_start], _MAX_FRAME_SECONDS) if start else _FIRST_FRAME_SECONDS
        for row in range(start, end):
            previous_row = previous_start + np.searchsorted(track_ids[previous_start:start], track_ids[row])
            is_continued = previous_row < start and track_ids[previous_row] == track_ids[row]
            if is_continued and path_scores[previous_row] - path_scores[best_row] >= -_SWITCH_COST:
                predecessors[row] = previous_row
                path_scores[row] = path_scores[previous_row] - path_scores[best_row]
            else:
                predecessors[row] = best_row
                path_scores[row] = -_SWITCH_COST
            path_scores[row] += duration * scores[row]
        best_row = start + int(path_scores[start:end].argmax())
        previous_start = start
        start = end

    is_best = np.zeros(len(times), np.bool_)
    while best_row >= 0:
        is_best[best_row] = True
        best_row = predecessors[best_row]
    return is_best
