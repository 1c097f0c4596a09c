"""Training of the Euclidean and higher-order statistics (HOS) classifiers."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from sklearn.cluster import KMeans
from sklearn.neural_network import MLPClassifier

from facetracks.models.arrays import FloatArray, Indices, Mask
from facetracks.models.baselines.detector import PatchClassifier
from facetracks.models.baselines.hos import (
    CLUSTERS_PER_CLASS,
    Cluster,
    EuclideanClassifier,
    HosClassifier,
    Perceptron,
    compute_hos_distances,
    compute_squared_distances,
)
from facetracks.models.training.baselines.ibm import fit_discriminant

type NegativeMiner = Callable[[PatchClassifier], FloatArray]  # returns the patches of a classifier's false positives

_TEMPLATE_SIZE = 13
# Radii of the template's mask in pixels. The lower corners contain more background than the upper ones.
_UPPER_MASK_RADIUS = 7.5
_LOWER_MASK_RADIUS = 6.8
_SKEW_AXIS_COUNT = 12
_HIDDEN_UNIT_COUNT = 6
_INNER_ITERATIONS = 2
_OUTER_ITERATIONS = 4
_MIN_CLUSTER_SIZE = 20  # a smaller cluster keeps its previous parameters
_MAX_SAMPLES_PER_CLASS = 30_000
_FIRST_PASS_RECALL = 0.98


def create_oval_mask() -> Mask:
    """Return the template mask, which excludes the background in the window's corners."""
    y, x = np.mgrid[:_TEMPLATE_SIZE, :_TEMPLATE_SIZE] - _TEMPLATE_SIZE // 2
    return np.asarray(np.hypot(x, y) <= np.where(y > 0, _LOWER_MASK_RADIUS, _UPPER_MASK_RADIUS))


def fit_kmeans_centers(patches: FloatArray) -> FloatArray:
    kmeans = KMeans(CLUSTERS_PER_CLASS, n_init=1, random_state=0).fit(patches)
    return np.asarray(kmeans.cluster_centers_, np.float32)


def fit_hos_clusters(patches: FloatArray, initial_centers: FloatArray) -> tuple[Cluster, ...]:
    """Run k-means under the HOS distance (section III.B.1).

    The inner loop updates only the means, and the outer loop all moments.
    """
    assignments = compute_squared_distances(patches, initial_centers).argmin(axis=1)
    clusters = (Cluster.fit(patches, _SKEW_AXIS_COUNT),) * len(initial_centers)
    clusters = _update_clusters(clusters, patches, assignments, means_only=False)
    for _ in range(_OUTER_ITERATIONS):
        for _ in range(_INNER_ITERATIONS):
            clusters = _update_clusters(clusters, patches, assignments, means_only=True)
            previous_assignments = assignments
            assignments = compute_hos_distances(patches, clusters).argmin(axis=1)
            if (assignments == previous_assignments).all():
                break
        clusters = _update_clusters(clusters, patches, assignments, means_only=False)
        previous_assignments = assignments
        assignments = compute_hos_distances(patches, clusters).argmin(axis=1)
        if (assignments == previous_assignments).all():
            break
    return clusters


def _update_clusters(
    clusters: tuple[Cluster, ...], patches: FloatArray, assignments: Indices, means_only: bool
) -> tuple[Cluster, ...]:
    """Refit each cluster to the `patches` that are assigned to it."""
    updated = []
    for index, cluster in enumerate(clusters):
        members = patches[assignments == index]
        if len(members) < _MIN_CLUSTER_SIZE:
            updated.append(cluster)
        elif means_only:
            updated.append(replace(cluster, mean=members.mean(axis=0)))
        else:
            updated.append(Cluster.fit(members, _SKEW_AXIS_COUNT))
    return tuple(updated)


def fit_perceptron(face_distances: FloatArray, negative_distances: FloatArray) -> Perceptron:
    """Fit a perceptron to the (n, 12) cluster distances of each class.

    The distances are strongly correlated, so it is trained on whitened ones. The whitening is then folded into the
    hidden layer.
    """
    distances = np.vstack([face_distances, negative_distances]).astype(np.float64)
    is_face = np.arange(len(distances)) < len(face_distances)
    mean = distances.mean(axis=0)
    variances, axes = np.linalg.eigh(np.cov(distances.T))
    whitening = axes / np.sqrt(variances + 1e-6 * variances.max() + 1e-12)
    network = MLPClassifier((_HIDDEN_UNIT_COUNT,), "logistic", solver="lbfgs", alpha=1.0, max_iter=150, random_state=0)
    network.fit((distances - mean) @ whitening, is_face)
    hidden_weights, output_weights = network.coefs_
    hidden_bias, output_bias = network.intercepts_
    hidden_weights = whitening @ hidden_weights
    return Perceptron(
        np.array(hidden_weights, np.float32),
        np.array(hidden_bias - mean @ hidden_weights, np.float32),
        np.array(output_weights[:, 0], np.float32),
        np.array(output_bias[0], np.float32),
    )


def fit_cluster_classifier(
    method: str,
    faces: FloatArray,
    negatives: FloatArray,
    mine_negatives: NegativeMiner,
    report_progress: Callable[[float], object],
) -> EuclideanClassifier | HosClassifier:
    """Fit the classifier of `method`, "euclidean" or "hos", to (n, pixels) patches.

    The face-like clusters are fitted to the false positives of a linear discriminant and of each later classifier.
    """
    faces = faces[:: 1 + len(faces) // _MAX_SAMPLES_PER_CLASS]
    negatives = negatives[:: 1 + len(negatives) // _MAX_SAMPLES_PER_CLASS]
    face_centers = fit_kmeans_centers(faces)
    # A few random negatives give k-means enough samples even if mining finds none.
    hard_negatives = negatives[: 2 * CLUSTERS_PER_CLASS]
    hard_negatives = np.vstack([hard_negatives, mine_negatives(fit_discriminant(faces, negatives))])
    report_progress(0.2)

    euclidean = _fit_euclidean_classifier(face_centers, faces, hard_negatives, negatives)
    hard_negatives = np.vstack([hard_negatives, mine_negatives(euclidean)])
    euclidean = _fit_euclidean_classifier(face_centers, faces, hard_negatives, negatives)
    if method == "euclidean":
        return euclidean

    face_clusters = fit_hos_clusters(faces, face_centers)
    for progress in (0.5, 0.75):
        report_progress(progress)
        classifier = _fit_hos_classifier(euclidean, face_clusters, faces, hard_negatives, negatives)
        hard_negatives = np.vstack([hard_negatives, mine_negatives(classifier)])
    return _fit_hos_classifier(euclidean, face_clusters, faces, hard_negatives, negatives)


def _fit_euclidean_classifier(
    face_centers: FloatArray, faces: FloatArray, hard_negatives: FloatArray, negatives: FloatArray
) -> EuclideanClassifier:
    centers = np.vstack([face_centers, fit_kmeans_centers(hard_negatives)])
    face_distances = compute_squared_distances(faces, centers)
    negative_distances = compute_squared_distances(np.vstack([hard_negatives, negatives]), centers)
    return EuclideanClassifier(centers, fit_perceptron(face_distances, negative_distances))


def _fit_hos_classifier(
    first_pass: EuclideanClassifier,
    face_clusters: tuple[Cluster, ...],
    faces: FloatArray,
    hard_negatives: FloatArray,
    negatives: FloatArray,
) -> HosClassifier:
    clusters = face_clusters + fit_hos_clusters(hard_negatives, fit_kmeans_centers(hard_negatives))
    face_distances = compute_hos_distances(faces, clusters)
    negative_distances = compute_hos_distances(np.vstack([hard_negatives, negatives]), clusters)
    perceptron = fit_perceptron(face_distances, negative_distances)
    min_first_pass_score = np.quantile(first_pass.score_patches(faces), 1 - _FIRST_PASS_RECALL)
    return HosClassifier(clusters, perceptron, first_pass, np.array(min_first_pass_score, np.float32))
