"""The evidence that two tracks of one video show the same person.

Its unit is the standard deviation of the embedder's similarity between different people, so that one threshold suits
any embedder. The clothes and the shot context move that threshold, but cannot match faces that are unalike.
"""

import math
from typing import NamedTuple

import numpy as np

from facetracks.models.appearance.context import CLOTHES_SIZE, LAYOUT_SIZE
from facetracks.models.appearance.embedder import fit_distances
from facetracks.models.arrays import FloatArray, Mask, Records

# The distribution of the cosine distance between different people, unless the video contradicts it.
_PRIOR_MEDIAN = 0.95
_PRIOR_RELATIVE_DEVIATION = 0.13  # of the median
_MIN_RELATIVE_DEVIATION = 0.1
_MIN_MEDIAN = 1e-4
_MIN_DEVIATION_PAIRS = 20
# The relative differences from a sample of one pair that are attributed to chance.
_MEDIAN_TOLERANCE = 0.6
_DEVIATION_TOLERANCE = 2.0

_FACE_THRESHOLD = 3.6
_UNCLEAR_PAIR_PENALTY = 1.5  # the embeddings of two poor faces are often alike
_NEARBY_FRAMES = 500  # two tracks that are this close in time are probably in one scene
_NEARBY_WEIGHT = 0.6
_MAX_SUPPORT = 1.0  # of `_CLOTHES_CUE` and `_LAYOUT_CUE` together: a caption or a uniform can explain both


class _Cue(NamedTuple):
    """Evidence that changes linearly from 0 at the value `start` to `weight` at the value `end`."""

    start: float
    end: float
    weight: float

    def compute_evidence(self, values: FloatArray) -> FloatArray:
        return np.asarray(self.weight * ((values - self.start) / (self.end - self.start)).clip(0, 1))


_CLOTHES_CUE = _Cue(0.7, 0.95, 1.5)
_LAYOUT_CUE = _Cue(0.5, 0.9, 1.0)
_OTHER_CLOTHES_CUE = _Cue(0.7, 0.4, -2.0)


class DistanceDistribution(NamedTuple):
    median: float
    deviation: float


def get_descriptor_dtype(embedding_dimension: int) -> np.dtype[np.void]:
    """Return the dtype of a track's descriptor. Its vectors have unit length."""
    return np.dtype(
        [
            ("start_frame", "i8"),
            ("end_frame", "i8"),  # exclusive
            ("person_id", "i8"),
            ("is_clear", "?"),  # otherwise the embedding is unreliable
            ("embedding", "f4", (embedding_dimension,)),
            ("clothes", "f4", (CLOTHES_SIZE,)),
            ("layout", "f4", (LAYOUT_SIZE,)),
        ]
    )


def estimate_distribution(different_distances: FloatArray) -> DistanceDistribution:
    """Return the distribution nearest to the prior that agrees with a non-empty sample of different people."""
    sample_median, sample_deviation = fit_distances(different_distances)
    relative_error = 1 / math.sqrt(len(different_distances))
    median = _limit_ratio(_PRIOR_MEDIAN, sample_median, 1 + _MEDIAN_TOLERANCE * relative_error)
    median = min(max(median, _MIN_MEDIAN), 1.0)
    deviation = _PRIOR_RELATIVE_DEVIATION * median
    if len(different_distances) >= _MIN_DEVIATION_PAIRS:
        # Many pairs of the same two people have a small deviation, which says nothing about other people.
        sample_deviation = max(sample_deviation, _MIN_RELATIVE_DEVIATION * median)
        deviation = _limit_ratio(deviation, sample_deviation, 1 + _DEVIATION_TOLERANCE * relative_error)
    return DistanceDistribution(median, deviation)


def _limit_ratio(value: float, reference: float, max_ratio: float) -> float:
    """Return the number nearest to `value` that is within a factor of `max_ratio` of `reference`."""
    return min(max(value, reference / max_ratio), reference * max_ratio)


def detect_overlaps(first: Records, second: Records) -> Mask:
    """Return the (m, n) mask of the pairs of descriptors whose tracks are on screen together."""
    return _compute_frame_gaps(first, second) < 0


def compute_face_scores(first: Records, second: Records, distribution: DistanceDistribution) -> FloatArray:
    """Return (m, n) scores of pairs of descriptors: positive for one person, and -inf if on screen together."""
    distances = 1 - first["embedding"] @ second["embedding"].T
    scores = (distribution.median - distances) / distribution.deviation - _FACE_THRESHOLD
    scores -= _UNCLEAR_PAIR_PENALTY * np.outer(~first["is_clear"], ~second["is_clear"])
    return np.where(detect_overlaps(first, second), -np.inf, scores)


def compute_context_scores(first: Records, second: Records) -> FloatArray:
    """Return the (m, n) evidence of the clothes and the shot context, which is added to the face scores."""
    clothes_similarities = first["clothes"] @ second["clothes"].T
    layout_similarities = first["layout"] @ second["layout"].T
    support = _CLOTHES_CUE.compute_evidence(clothes_similarities) + _LAYOUT_CUE.compute_evidence(layout_similarities)

    # Within a scene, there are few people, and nobody changes clothes.
    are_clothes_visible = np.outer(first["clothes"].any(axis=1), second["clothes"].any(axis=1))
    scene_scores = _NEARBY_WEIGHT + are_clothes_visible * _OTHER_CLOTHES_CUE.compute_evidence(clothes_similarities)
    is_nearby = _compute_frame_gaps(first, second) < _NEARBY_FRAMES
    return np.asarray(np.minimum(support, _MAX_SUPPORT) + is_nearby * scene_scores)


def _compute_frame_gaps(first: Records, second: Records) -> FloatArray:
    """Return the (m, n) numbers of frames between two tracks, which are negative if they overlap."""
    later_starts = np.maximum.outer(first["start_frame"], second["start_frame"])
    return np.asarray(later_starts - np.minimum.outer(first["end_frame"], second["end_frame"]))
