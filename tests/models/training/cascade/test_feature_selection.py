import numpy as np
import pytest
import scipy.stats

from facetracks.models.training.cascade.feature_selection import compute_bic_gain, compute_class_correlation


@pytest.fixture
def faces(rng):
    return rng.normal([0, 1, 0, 3], [1, 1, 3, 0.5], (300, 4))


@pytest.fixture
def negatives(rng):
    return rng.normal(size=(500, 4))


def compute_log_likelihood(features):
    return scipy.stats.norm(features.mean(axis=0), features.std(axis=0)).logpdf(features).sum(axis=0)


def test_bic_gain_is_twice_log_likelihood_gain(faces, negatives):
    separate = compute_log_likelihood(faces) + compute_log_likelihood(negatives)
    pooled = compute_log_likelihood(np.vstack([faces, negatives]))

    np.testing.assert_allclose(compute_bic_gain(faces, negatives), 2 * (separate - pooled), atol=1e-6)


def test_class_correlation_matches_linear_regression(faces, negatives):
    classes = np.repeat([1, -1], [len(faces), len(negatives)])
    predictions = [np.polyval(np.polyfit(column, classes, 1), column) for column in np.vstack([faces, negatives]).T]
    expected = [np.corrcoef(prediction, classes)[0, 1] for prediction in predictions]

    np.testing.assert_allclose(compute_class_correlation(faces, negatives), expected)
