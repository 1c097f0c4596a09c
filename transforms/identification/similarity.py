"""The similarity of two groups of tracks, and the threshold from which they are one person.

A group is the weighted mean of its unit embeddings. The dot product of two means is the average similarity of their
pairs of tracks. The score is that product less its median for different people, divided by the groups' norms. It is
the cosine of the centroids, after the part that all faces share has been removed. Noise shortens a mean, so a group of
varied views is not penalized, as it is by average linkage.
"""

import itertools
from statistics import NormalDist

import numpy as np
import pyarrow as pa

from facetracks.models.arrays import Array, FloatArray, Indices
from facetracks.transforms.identification.track_rows import list_overlaps
from facetracks.transforms.tables.embeddings import CODE_SCALE, Calibration, get_codes

NO_GROUP = -1
MIN_RELIABLE_QUALITY = 0.3  # a group with a lower mean can join an identity, but cannot be one
BUNDLED_CALIBRATION = Calibration(median=0.06, deviation=0.115)  # see benchmarks/identities.py

_EXPECTED_FALSE_MATCHES = 0.03  # per group, among all of its candidates
_MIN_CANDIDATE_COUNT = 100
_MAX_THRESHOLD = 0.9
_MIN_NORM_FRACTION = 0.2  # bounds the score of a group whose tracks have little in common
_TRACKS_PER_BLOCK = 2**14
_MAX_CALIBRATION_PAIRS = 100_000
_DEFAULT_CALIBRATION = Calibration(median=0.0, deviation=0.145)  # gives the usual threshold of a cosine of 0.5


def decode_codes(codes: Array) -> FloatArray:
    return np.asarray(codes * np.float32(1 / CODE_SCALE), np.float32)


def compute_means(labels: Indices, codes: Array, qualities: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the mean embedding and the total quality of the tracks with each label from 0."""
    group_count = labels.max() + 1
    sums = np.zeros((group_count, codes.shape[1]), np.float32)
    rows = np.argsort(labels, kind="stable")[np.count_nonzero(labels == NO_GROUP) :]
    for start in range(0, len(rows), _TRACKS_PER_BLOCK):
        block = rows[start : start + _TRACKS_PER_BLOCK]
        block_labels, offsets = np.unique(labels[block], return_index=True)
        sums[block_labels] += np.add.reduceat(decode_codes(codes[block]) * qualities[block, None], offsets)
    weights = np.maximum(np.bincount(labels[rows], qualities[rows], group_count), 1e-6).astype(np.float32)
    sums /= weights[:, None]
    return sums, weights


def compute_norms(means: FloatArray, calibration: Calibration) -> FloatArray:
    """Return the norm of each of (..., dimension) `means`, without the part that all faces share."""
    squared_norms = np.vecdot(means, means) - calibration.median
    return np.asarray(np.sqrt(np.maximum(squared_norms, _MIN_NORM_FRACTION * (1 - calibration.median))))


def compute_scores(first: FloatArray, second: FloatArray, calibration: Calibration) -> FloatArray:
    """Return the (m, n) scores between two arrays of means. Different people score about 0, and equal means 1."""
    norms = np.outer(compute_norms(first, calibration), compute_norms(second, calibration))
    return np.asarray((first @ second.T - calibration.median) / norms)


def get_threshold(calibration: Calibration, candidate_count: int) -> float:
    """Return the score of a match. It rises with `candidate_count`, since a larger archive has more lookalikes."""
    false_match_rate = _EXPECTED_FALSE_MATCHES / max(candidate_count, _MIN_CANDIDATE_COUNT)
    return min(-NormalDist().inv_cdf(false_match_rate) * get_score_deviation(calibration), _MAX_THRESHOLD)


def get_score_deviation(calibration: Calibration) -> float:
    return calibration.deviation / max(1 - calibration.median, 1e-6)


def calibrate_embedder(tracks: pa.Table) -> Calibration:
    """Measure a user's model on the `tracks` of a search index that are on screen together."""
    from facetracks.models.appearance.embedder import calibrate_threshold

    tracks_with_codes = tracks.select(["video_id", "anchor"]).append_column("row", pa.array(np.arange(len(tracks))))
    reliable_tracks = tracks_with_codes.filter(tracks["quality"].to_numpy() >= MIN_RELIABLE_QUALITY)
    track_indices, moment_ids = list_overlaps(reliable_tracks)
    order = np.argsort(moment_ids, kind="stable")
    rows = reliable_tracks["row"].to_numpy()[track_indices[order]]
    is_pair = np.diff(moment_ids[order]) == 0
    pairs = np.unique(np.column_stack([rows[:-1], rows[1:]])[is_pair], axis=0)
    pairs = pairs[:: len(pairs) // _MAX_CALIBRATION_PAIRS + 1]

    codes = get_codes(tracks)
    similarities = (np.vecdot(*decode_codes(codes[block.T])) for block in np.array_split(pairs, 16))
    distances = 1 - np.fromiter(itertools.chain.from_iterable(similarities), np.float32)
    # The deviation is the one that reproduces a typical threshold, which is higher for a small sample.
    false_match_rate = _EXPECTED_FALSE_MATCHES / _MIN_CANDIDATE_COUNT
    max_distance = calibrate_threshold(distances, false_match_rate)
    if max_distance is None:
        return _DEFAULT_CALIBRATION
    median_distance = float(np.median(distances))
    return Calibration(1 - median_distance, (max_distance - median_distance) / NormalDist().inv_cdf(false_match_rate))
