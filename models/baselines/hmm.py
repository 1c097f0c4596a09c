"""The second scheme of "Finding faces in photographs": a hidden Markov model fitted to the input image itself.

The observation of a window is its 12 squared distances to the cluster centers. The sequence is the raster order.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from facetracks.models.arrays import FloatArray, Indices, Mask
from facetracks.models.baselines.hos import CLUSTERS_PER_CLASS, compute_squared_distances
from facetracks.models.baselines.template import Template
from facetracks.models.numeric.jit import jit_kernel

_MAX_SEQUENCE_LENGTH = 1_000_000  # windows per HMM; a larger level is split into horizontal bands
_MAX_STATE_COUNT = 32
_VITERBI_ITERATIONS = 5
_KMEANS_SAMPLE_SIZE = 2000
_KMEANS_ITERATIONS = 6
_RIDGE_FRACTION = 1e-3  # of the variance of all observations
_LOG_ZERO = -1e30
# The paper's structuring elements: (rows, columns) and the anchor's (x, y). Its 2x2 elements are omitted, since they
# keep no window that a 2x1 element removes.
_STRUCTURING_ELEMENTS = (((2, 1), (0, 0)), ((2, 1), (0, 1)), ((1, 2), (0, 0)), ((1, 2), (1, 0)))


@dataclass(frozen=True)
class Hmm:
    centers: FloatArray  # (12, pixels): the paper's "knowledge base" of face and face-like cluster centers

    def score_patches(self, patches: FloatArray) -> FloatArray:
        """Return the margin of each of the (n, pixels) `patches`, without fitting an HMM."""
        return compute_margins(compute_squared_distances(patches, self.centers))

    def score_level(self, template: Template, luma: FloatArray) -> FloatArray:
        """Fit an HMM to the windows of `luma`. Return their grid of margins, with -inf outside the face states."""
        scores = np.empty(template.get_grid_shape(luma), np.float32)
        row_count, column_count = scores.shape
        band_count = min(1 + scores.size // _MAX_SEQUENCE_LENGTH, row_count)
        for band_rows in np.array_split(np.arange(row_count), band_count):
            band_shape = (len(band_rows), column_count)
            cells = np.argwhere(np.ones(band_shape)) + np.array([band_rows[0], 0])
            batches = template.generate_patch_batches(luma, cells)
            observations = np.vstack([compute_squared_distances(patches, self.centers) for patches in batches])
            margins = compute_margins(observations).reshape(band_shape)
            scores[band_rows] = np.where(compute_face_mask(observations, band_shape), margins, -np.inf)
        return scores


def compute_margins(observations: FloatArray) -> FloatArray:
    """Return how much closer each of the (n, 12) `observations` is to a face center than to a face-like center.

    The paper defines no score. The margin ranks its detections.
    """
    face_distances = observations[:, :CLUSTERS_PER_CLASS].min(axis=1)
    negative_distances = observations[:, CLUSTERS_PER_CLASS:].min(axis=1)
    return np.asarray(negative_distances - face_distances)


def compute_face_mask(observations: FloatArray, grid_shape: tuple[int, int]) -> Mask:
    """Return the windows of a grid that are in a face state, given (n, 12) `observations` in raster order."""
    centroids = find_state_centroids(observations)
    if centroids is None:
        return np.zeros(grid_shape, np.bool_)
    initial_states = compute_squared_distances(observations, centroids).argmin(axis=1)
    states = run_viterbi_training(observations, initial_states, len(centroids))
    is_face_state = compute_margins(centroids) > 0
    return erode_mask(is_face_state[states].reshape(grid_shape))


def find_state_centroids(observations: FloatArray) -> FloatArray | None:
    """Run k-means with increasing k until a centroid has a positive margin. Return the centroids, or None."""
    sample_size = min(len(observations), _KMEANS_SAMPLE_SIZE)
    sample = observations[np.linspace(0, len(observations) - 1, sample_size).astype(int)]
    centroids = sample.mean(axis=0, keepdims=True)
    # Each new centroid starts at the most face-like observation. Faces are so rare that random initialization would
    # need hundreds of centroids to reach one.
    best_observation = observations[np.argmax(compute_margins(observations))]
    if compute_margins(best_observation[None])[0] <= 0:
        return None
    sample = np.vstack([sample, best_observation])
    while len(centroids) < min(_MAX_STATE_COUNT, len(sample)):
        centroids = _run_kmeans(sample, np.vstack([centroids, best_observation]))
        if (compute_margins(centroids) > 0).any():
            return centroids
    return None


def _run_kmeans(points: FloatArray, centroids: FloatArray) -> FloatArray:
    """Return `centroids` after Lloyd iterations on `points`. The centroid of an empty cluster does not move."""
    for _ in range(_KMEANS_ITERATIONS):
        assignments = compute_squared_distances(points, centroids).argmin(axis=1)
        one_hot = np.eye(len(centroids), dtype=np.float32)[assignments]
        counts = one_hot.sum(axis=0)[:, None]
        centroids = np.where(counts > 0, one_hot.T @ points / np.maximum(counts, 1), centroids)
    return centroids


def run_viterbi_training(observations: FloatArray, states: Indices, state_count: int) -> Indices:
    """Alternate between estimating an HMM from `states` and decoding `observations`. Return the final states."""
    centered = observations - observations.mean(axis=0)
    ridge = (_RIDGE_FRACTION * centered.var() + 1e-6) * np.eye(centered.shape[1])
    for _ in range(_VITERBI_ITERATIONS):
        log_emissions = _estimate_log_emissions(centered, states, state_count, ridge)
        log_transitions = _estimate_log_transitions(states, state_count)
        previous_states = states
        states = decode_viterbi(log_emissions, log_transitions)
        if (states == previous_states).all():
            break
    return states


def _estimate_log_emissions(
    observations: FloatArray, states: Indices, state_count: int, ridge: FloatArray
) -> FloatArray:
    """Fit a Gaussian to each state, and return the (n, state_count) log densities, up to a constant."""
    log_emissions = np.full((len(observations), state_count), _LOG_ZERO, np.float32)
    for state in np.unique(states):
        members = observations[states == state]
        covariance = np.cov(members.T, bias=True) + ridge
        whitening = np.linalg.cholesky(np.linalg.inv(covariance)).astype(np.float32)
        whitened = observations @ whitening - members.mean(axis=0) @ whitening
        log_emissions[:, state] = np.log(whitening.diagonal()).sum() - np.einsum("nd,nd->n", whitened, whitened) / 2
    return log_emissions


def _estimate_log_transitions(states: Indices, state_count: int) -> FloatArray:
    """Return the (from, to) log transition probabilities of the sequence `states`, with add-one smoothing."""
    counts = np.bincount(states[:-1] * state_count + states[1:], minlength=state_count**2)
    smoothed = counts.reshape(state_count, state_count) + 1.0
    return np.asarray(np.log(smoothed / smoothed.sum(axis=1, keepdims=True)))


@jit_kernel
def decode_viterbi(log_emissions: FloatArray, log_transitions: FloatArray) -> Indices:
    """Return the most probable state path, given (n, k) `log_emissions`, (from, to) transitions and a uniform prior."""
    step_count, state_count = log_emissions.shape
    backpointers = np.zeros((step_count, state_count), np.uint8)
    scores = log_emissions[0].astype(np.float64)
    next_scores = np.empty(state_count)
    for step in range(1, step_count):
        for state in range(state_count):
            best_score = -np.inf
            best_previous = 0
            for previous in range(state_count):
                score = scores[previous] + log_transitions[previous, state]
                if score > best_score:
                    best_score = score
                    best_previous = previous
            next_scores[state] = best_score + log_emissions[step, state]
            backpointers[step, state] = best_previous
        scores, next_scores = next_scores, scores
    path = np.full(step_count, scores.argmax())
    for step in range(step_count - 1, 0, -1):
        path[step - 1] = backpointers[step, path[step]]
    return path


def erode_mask(mask: Mask) -> Mask:
    """Return the union of the erosions of `mask` by each of `_STRUCTURING_ELEMENTS`."""
    erosions = [
        cv2.erode(mask.view(np.uint8), np.ones(shape, np.uint8), anchor=anchor, borderValue=(0,))
        for shape, anchor in _STRUCTURING_ELEMENTS
    ]
    return np.asarray(np.any(erosions, axis=0))
