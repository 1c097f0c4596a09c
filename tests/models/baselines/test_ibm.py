import math

import numpy as np
import pytest
import scipy.fft
import scipy.stats

from facetracks.models.baselines.ibm import compute_dct_matrix, compute_zigzag_order
from facetracks.models.detection.dct import compute_hamming_window
from tests.support.training import load_bundled_model


def compute_reference_window(size):
    return [0.54 + 0.46 * math.cos(math.pi * (index - (size - 1) / 2) / (size + 2)) for index in range(size)]


@pytest.mark.parametrize("use_hamming_window", [False, True])
def test_dct_matrix_matches_scipy(rng, use_hamming_window):
    patch = rng.normal(size=(14, 11))
    window = np.outer(compute_reference_window(14), compute_reference_window(11))
    expected = scipy.fft.dctn(patch * window if use_hamming_window else patch, norm="ortho")

    coefficients = compute_dct_matrix(14, 11, use_hamming_window) @ patch.ravel()

    np.testing.assert_allclose(coefficients, expected.ravel(), atol=1e-5)


def test_hamming_window_is_one_at_center():
    assert compute_hamming_window(11)[5] == 1


def test_zigzag_order_matches_jpeg_without_dc_term():
    assert compute_zigzag_order(8, 8)[:14].tolist() == [1, 8, 16, 9, 2, 3, 10, 17, 24, 32, 25, 18, 11, 4]
    assert sorted(compute_zigzag_order(14, 11)) == list(range(1, 154))


def test_gmm_classifier_uses_most_probable_component(rng):
    classifier = load_bundled_model("gmm").classifier
    (gmm,) = classifier.rounds
    patches = rng.normal(size=(20, 121)).astype(np.float32)
    coefficients = scipy.fft.dctn(patches.reshape(-1, 11, 11), axes=(1, 2), norm="ortho").reshape(20, -1)
    features = coefficients[:, None, compute_zigzag_order(11, 11)[:50]]
    log_densities = scipy.stats.norm(gmm.means, gmm.precisions**-0.5).logpdf(features).sum(axis=2) + gmm.log_weights
    expected = gmm.stage_weight * (log_densities[:, :50].max(axis=1) - log_densities[:, 50:].max(axis=1))

    np.testing.assert_allclose(classifier.score_patches(patches), expected, rtol=1e-3, atol=0.02)
