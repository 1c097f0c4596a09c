import numpy as np
from sklearn.metrics import adjusted_rand_score

from facetracks.models.baselines.hos import compute_hos_distances, compute_squared_distances
from facetracks.models.training.baselines.hos import create_oval_mask, fit_hos_clusters, fit_perceptron
from tests.support.training import load_bundled_model


def test_oval_mask_excludes_corner():
    mask = create_oval_mask()

    assert mask.shape == (13, 13)
    assert not mask[0, 0]


def test_hos_clustering_separates_elongated_cluster(rng):
    elongated = rng.normal([0, 0], [10, 0.3], (500, 2))
    isotropic = rng.normal([12, 6], [1, 1], (500, 2))
    points = np.vstack([elongated, isotropic]).astype(np.float32)
    centers = np.array([[-3, 0], [11, 4]], np.float32)
    expected = np.repeat([0, 1], 500)

    clusters = fit_hos_clusters(points, centers)

    assert adjusted_rand_score(expected, compute_hos_distances(points, clusters).argmin(axis=1)) > 0.97
    assert adjusted_rand_score(expected, compute_squared_distances(points, centers).argmin(axis=1)) < 0.7


def test_perceptron_learns_nonlinear_boundary_from_correlated_inputs(rng):
    distances = rng.normal(size=(2000, 12)) + 20 * rng.normal(size=(2000, 1)) + 500
    is_face = np.abs(distances[:, 0] - distances[:, 1]) < 1

    perceptron = fit_perceptron(distances[is_face], distances[~is_face])

    assert perceptron.hidden.shape == load_bundled_model("hos").classifier.perceptron.hidden.shape == (12, 6)
    assert ((perceptron.predict_logits(distances) > 0) == is_face).mean() > 0.95
