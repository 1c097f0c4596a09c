"""Training of the cluster centers that define the HMM baseline's observations."""

import numpy as np

from facetracks.models.arrays import FloatArray
from facetracks.models.baselines.hmm import Hmm, compute_margins
from facetracks.models.baselines.hos import CLUSTERS_PER_CLASS, compute_squared_distances
from facetracks.models.training.baselines.hos import NegativeMiner, fit_kmeans_centers

_MINING_ROUNDS = 3
_MAX_RANDOM_NEGATIVES = 5000
_LVQ_STEPS = 400
_LEARNING_RATE = 3.0
_FACES_PER_BATCH = 256
_NEGATIVES_PER_BATCH = 512
_MARGIN_TEMPERATURE = 4.0  # squared distance per unit of log-odds


def fit_hmm_centers(
    faces: FloatArray, negatives: FloatArray, mine_negatives: NegativeMiner, rng: np.random.Generator
) -> Hmm:
    """Fit the centers to (n, pixels) patches: k-means, then learning vector quantization (LVQ) on mined negatives.

    The scheme accepts any window whose nearest center is a face center. With k-means alone, that is a tenth of a scene.
    """
    face_centers = fit_kmeans_centers(faces)
    # The initial hard negatives are the fifth of `negatives` that is nearest to a face center.
    order = np.argsort(compute_squared_distances(negatives, face_centers).min(axis=1))
    hard_negatives = negatives[order[: max(len(negatives) // 5, CLUSTERS_PER_CLASS)]]
    random_negatives = negatives[:: 1 + len(negatives) // _MAX_RANDOM_NEGATIVES]
    centers = np.vstack([face_centers, fit_kmeans_centers(hard_negatives)])
    for _ in range(_MINING_ROUNDS):
        centers = _run_lvq(centers, faces, np.vstack([hard_negatives, random_negatives]), rng)
        hard_negatives = np.vstack([hard_negatives, mine_negatives(Hmm(centers))])
    return Hmm(_run_lvq(centers, faces, np.vstack([hard_negatives, random_negatives]), rng))


def _run_lvq(centers: FloatArray, faces: FloatArray, negatives: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Return `centers` after LVQ.

    A patch attracts the nearest center of its own class and repels that of the other, in proportion to its error.
    """
    is_face = np.arange(_FACES_PER_BATCH + _NEGATIVES_PER_BATCH) < _FACES_PER_BATCH
    one_hot = np.eye(len(centers), dtype=np.float32)
    for step in range(_LVQ_STEPS):
        batch = np.vstack([rng.choice(faces, _FACES_PER_BATCH), rng.choice(negatives, _NEGATIVES_PER_BATCH)])
        distances = compute_squared_distances(batch, centers)
        logits = compute_margins(distances) / _MARGIN_TEMPERATURE
        errors = is_face - 0.5 - 0.5 * np.tanh(logits / 2)  # the label minus the logistic function
        nearest_face = distances[:, :CLUSTERS_PER_CLASS].argmin(axis=1)
        nearest_negative = CLUSTERS_PER_CLASS + distances[:, CLUSTERS_PER_CLASS:].argmin(axis=1)
        signs = one_hot[nearest_face] - one_hot[nearest_negative]
        step_sizes = signs * errors[:, None] * _LEARNING_RATE * (1 - step / _LVQ_STEPS) / len(batch)
        centers = (centers + step_sizes.T @ batch - step_sizes.sum(axis=0)[:, None] * centers).astype(np.float32)
    return centers
