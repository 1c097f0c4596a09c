from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import norm

from facetracks.models.detection.gmm import compute_boosted_scores
from facetracks.models.detection.window_pyramid import build_pyramid
from facetracks.models.loader import load_default_detector
from tests.support.videos import load_test_face
from tests.support.yuv_images import to_yuv_image


def test_compute_log_ratios_matches_most_probable_components():
    for gmm_round in load_default_detector().cascade.rounds:
        features = np.random.default_rng(0).normal(0, 0.1, (1500, gmm_round.transform.shape[1])).astype(np.float32)
        projected = (features @ gmm_round.transform.T)[:, None]
        log_densities = norm.logpdf(projected, gmm_round.means, gmm_round.precisions**-0.5).sum(axis=2)
        face, background = np.split(log_densities + gmm_round.log_weights, 2, axis=1)

        log_ratios = gmm_round.compute_log_ratios(features)

        np.testing.assert_allclose(log_ratios, face.max(axis=1) - background.max(axis=1), atol=0.02)


def test_compute_log_ratios_rejects_wrong_feature_count():
    gmm_round = load_default_detector().cascade.rounds[0]

    with pytest.raises(ValueError, match="features must have 128 columns, got 5"):
        gmm_round.compute_log_ratios(np.zeros((1, 5), np.float32))


@pytest.mark.parametrize("name", ["means", "precisions"])
def test_gmm_round_rejects_wrong_shape(name):
    gmm_round = load_default_detector().cascade.rounds[0]

    with pytest.raises(ValueError, match=rf"{name} must have shape .*, got \(2, 3\)"):
        replace(gmm_round, **{name: np.ones((2, 3), np.float32)})


def test_compute_boosted_scores_rejects_90_percent_of_linear_stage_output():
    cascade = load_default_detector().cascade
    input_count = 0
    survivor_count = 0

    for level in build_pyramid(to_yuv_image(load_test_face("astronaut")), 30, cascade.stride):
        _, features = cascade.linear_stage.scan_level(level.pixels, level.stride, np.ones(level.grid_shape, bool))
        survivors, _ = compute_boosted_scores(cascade.rounds, features)
        input_count += len(features)
        survivor_count += len(survivors)

    assert len(cascade.rounds) >= 2
    assert 0 < survivor_count < 0.1 * input_count
