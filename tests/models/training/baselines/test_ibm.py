import math
from dataclasses import replace
from types import NoneType

import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from facetracks.models.baselines.ibm import compute_dct_matrix, compute_zigzag_order
from facetracks.models.baselines.skin import SkinGaussian, SkinTable
from facetracks.models.registry import METHODS
from facetracks.models.training.baselines.ibm import (
    IBM_CONFIGS,
    IbmConfig,
    fit_discriminant,
    fit_face_space,
    fit_gmm_classifier,
    select_coefficients,
    update_adaboost_weights,
)
from tests.support.training import load_bundled_model


def test_select_coefficients_ranks_columns_and_skips_dc_term(rng):
    faces = rng.normal([0, 1, 0, 3], [1, 1, 3, 0.5], (300, 4))
    negatives = rng.normal(size=(500, 4))

    assert select_coefficients(faces, negatives).tolist() == [3, 1, 2]


def test_adaboost_update_uses_quarter_factor():
    is_correct = np.arange(10) > 0

    stage_weight, sample_weights = update_adaboost_weights(np.full(10, 0.1), is_correct)

    assert stage_weight == pytest.approx(0.25 * math.log(9))
    # The usual factor of 1/2 gives the errors half of the weight. The factor 1/4 gives them odds of 1 to sqrt(9).
    np.testing.assert_allclose(sample_weights, [0.25] + [0.75 / 9] * 9)


def test_configs_cover_ibm_methods():
    assert tuple(IBM_CONFIGS) == METHODS[1:11]


@pytest.mark.parametrize("method", IBM_CONFIGS)
def test_bundled_model_matches_config(method):
    config = IBM_CONFIGS[method]
    dct_matrix = compute_dct_matrix(config.template_rows, 11, config.use_hamming_window)
    zigzag_selection = frozenset(compute_zigzag_order(config.template_rows, 11)[:50])
    skin_types = {None: NoneType, "table": SkinTable, "trained": SkinGaussian}

    model = load_bundled_model(method)

    rounds = getattr(model.classifier, "rounds", ())
    selections = {frozenset(np.abs(gmm.transform[:, None] - dct_matrix).sum(axis=2).argmin(axis=1)) for gmm in rounds}
    assert model.template.mask.shape == (config.template_rows, 11)
    assert type(model.skin_model) is skin_types[config.skin_model]
    assert [gmm.means.shape for gmm in rounds] == [(100, 50)] * config.round_count
    assert (len(selections) > 1) == config.reselect_each_round
    assert (zigzag_selection in selections) == (bool(rounds) and not config.select_coefficients)


def test_fit_discriminant_matches_scikit_learn(rng):
    mixing = rng.normal(size=(5, 5)) + 3 * np.eye(5)
    faces = rng.normal(1, 1, (400, 5)) @ mixing
    negatives = rng.normal(size=(400, 5)) @ mixing
    (expected,) = LinearDiscriminantAnalysis().fit(np.vstack([faces, negatives]), np.repeat([1, 0], 400)).coef_

    assert np.corrcoef(fit_discriminant(faces, negatives).weights, expected)[0, 1] > 0.999


def test_face_space_distance_is_reconstruction_error(rng):
    faces = rng.normal(size=(1000, 40)) * np.linspace(3, 0.1, 40)

    face_space = fit_face_space(faces)

    _, residuals, _, _ = np.linalg.lstsq(face_space.axes.T.astype(float), (faces - face_space.mean).T)
    np.testing.assert_allclose(face_space.compute_distances(faces), residuals, atol=1e-3)
    assert (residuals[500:] > face_space.limit).sum() == 5


def test_fit_gmm_classifier_learns_to_reject_mined_negatives(rng):
    config = IbmConfig(template_rows=11, use_hamming_window=False, round_count=2)
    face_pattern, offset = rng.normal(size=(2, 121))
    faces, negatives, hard_negatives = (
        rng.normal(mean, 1, (150, 121)).astype(np.float32) for mean in (face_pattern, 0, face_pattern + 0.6 * offset)
    )

    def compute_margin(mining_round_count):
        mining_config = replace(config, mining_round_count=mining_round_count)
        classifier = fit_gmm_classifier(mining_config, faces, negatives, lambda _: hard_negatives, rng, lambda _: None)
        return np.median(classifier.score_patches(faces)) - np.median(classifier.score_patches(hard_negatives))

    assert compute_margin(1) > 2 * abs(compute_margin(0))
