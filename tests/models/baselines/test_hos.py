import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
import scipy.stats
from numpy.polynomial.hermite_e import hermeval

from facetracks.models.baselines.hos import Cluster, compute_hermite_term, compute_squared_distances


def test_hermite_term_matches_sum_over_polynomials(rng):
    samples = rng.gamma(2, 1, (2000, 4)) @ rng.normal(size=(4, 4))
    whitened = (samples - samples.mean(axis=0)) @ np.linalg.cholesky(np.linalg.inv(np.cov(samples.T, bias=True)))
    skew = np.einsum("ni,nj,nk->ijk", whitened, whitened, whitened) / len(whitened)
    expected = np.zeros(len(whitened))
    for orders in itertools.product(range(4), repeat=4):
        if sum(orders) == 3:
            factors = [
                hermeval(column, np.eye(4)[order]) / math.sqrt(math.factorial(order))
                for column, order in zip(whitened.T, orders)
            ]
            polynomial = np.prod(factors, axis=0)
            expected += polynomial.mean() * polynomial

    np.testing.assert_allclose(compute_hermite_term(whitened, skew), expected, atol=1e-8)


@pytest.fixture
def skewed_samples(rng):
    return rng.gamma(12, 1, (20_000, 2)).astype(np.float32)


def test_cluster_without_skew_is_gaussian(skewed_samples):
    cluster = replace(Cluster.fit(skewed_samples, 2), skew=np.zeros((2, 2, 2)))
    gaussian = scipy.stats.multivariate_normal(skewed_samples.mean(axis=0), np.cov(skewed_samples.T) * 1.01)
    points = skewed_samples[:50]

    np.testing.assert_allclose(cluster.compute_distances(points), -gaussian.logpdf(points), atol=0.01)


def test_cluster_fits_skewed_samples_better_than_gaussian(skewed_samples):
    cluster = Cluster.fit(skewed_samples, 2)
    gaussian = replace(cluster, skew=np.zeros_like(cluster.skew))

    assert cluster.compute_distances(skewed_samples).mean() < gaussian.compute_distances(skewed_samples).mean() - 0.02


def test_cluster_density_integrates_to_one_with_clamping(skewed_samples):
    cluster = Cluster.fit(skewed_samples, 2)
    spacing = 0.25
    axis = np.arange(-10, 40, spacing)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)

    densities = np.exp(-cluster.compute_distances(grid))

    assert densities.sum() * spacing**2 == pytest.approx(1, abs=0.02)
    hermite_terms = compute_hermite_term((grid - cluster.mean) @ cluster.whitening, cluster.skew)
    assert hermite_terms.min() < -1, "the grid must include points where the unclamped density is negative"


def test_squared_distances_match_naive_computation(rng):
    points = rng.normal(500, 20, (3, 12))
    centers = rng.normal(500, 20, (2, 12))

    expected = np.square(points[:, None] - centers).sum(axis=2)
    np.testing.assert_allclose(compute_squared_distances(points, centers), expected)
