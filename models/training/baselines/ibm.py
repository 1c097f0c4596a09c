"""Training of the IBM paper's classifiers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from sklearn.mixture import GaussianMixture

from facetracks.models.arrays import FloatArray, Indices, Mask
from facetracks.models.baselines.ibm import (
    FaceSpace,
    GmmClassifier,
    LinearDiscriminant,
    compute_dct_matrix,
    compute_zigzag_order,
)
from facetracks.models.detection.gmm import GmmRound
from facetracks.models.training.cascade.feature_selection import compute_bic_gain, compute_class_correlation

TEMPLATE_COLUMNS = 11
_COEFFICIENT_COUNT = 50
_MAX_COMPONENT_COUNT = 50
_MIN_SAMPLES_PER_COMPONENT = 100
_MAX_SAMPLES_PER_CLASS = 30_000  # for EM
_EIGENFACE_COUNT = 20
_FACE_SPACE_RECALL = 0.99
# A window skips the later rounds if it scores `_REJECTION_MARGIN` log-odds below this quantile of the training faces.
_REJECTION_QUANTILE = 0.001
_REJECTION_MARGIN = 10.0
_MINED_WEIGHT_FRACTION = 0.6  # of the total weight of the negatives, for newly mined ones


@dataclass(frozen=True)
class IbmConfig:
    """A row of the paper's Table 2."""

    template_rows: int = 14
    skin_model: Literal["table", "trained"] | None = "trained"
    use_hamming_window: bool = True
    select_coefficients: bool = False  # by equation 5, instead of in zigzag order
    reselect_each_round: bool = False
    round_count: int = 1  # 0 selects the linear discriminant instead of GMMs
    # The paper trains and tests on one program. None of these is in it, and all serve photos from other cameras.
    mining_round_count: int = 0  # the first rounds, after each of which its false positives join the negatives
    skin_variance_scale: float = 1.0
    calibrates_uniformly: bool = False  # on a uniform sample of the images, not one that favors false positives


IBM_CONFIGS = {
    "lda": IbmConfig(template_rows=11, skin_model=None, use_hamming_window=False, round_count=0),
    "gmm": IbmConfig(template_rows=11, skin_model=None, use_hamming_window=False),
    "gmm-st": IbmConfig(template_rows=11, skin_model="table", use_hamming_window=False),
    "gmm-ts": IbmConfig(template_rows=11, use_hamming_window=False),
    "gmm-ts-14": IbmConfig(use_hamming_window=False),
    "gmm-ts-hw": IbmConfig(),
    "gmm-ts-hw-ds": IbmConfig(select_coefficients=True),
    "gmm-ts-hw-bst": IbmConfig(round_count=5),
    "ibm": IbmConfig(
        select_coefficients=True,
        round_count=5,
        mining_round_count=3,
        skin_variance_scale=3.0,
        calibrates_uniformly=True,
    ),
    "ibm-rounds": IbmConfig(select_coefficients=True, reselect_each_round=True, round_count=5),
}


def fit_discriminant(faces: FloatArray, negatives: FloatArray) -> LinearDiscriminant:
    """Fit Fisher's discriminant, with a small ridge, to two sets of (n, pixels) patches."""
    scatter = np.cov(faces.T) + np.cov(negatives.T)
    scatter += (1e-3 * np.trace(scatter) / len(scatter) + 1e-9) * np.eye(len(scatter))
    weights = np.linalg.solve(scatter, faces.mean(axis=0) - negatives.mean(axis=0))
    return LinearDiscriminant(weights.astype(np.float32))


def fit_face_space(faces: FloatArray) -> FaceSpace:
    """Fit eigenfaces to the first half of `faces`, and the distance limit to the second half.

    With few faces, a limit from the same half would be too low.
    """
    training_faces, validation_faces = np.array_split(faces, 2)
    _, eigenvectors = np.linalg.eigh(np.cov(training_faces.T))
    axes = eigenvectors[:, ::-1].T[:_EIGENFACE_COUNT].astype(np.float32)
    face_space = FaceSpace(training_faces.mean(axis=0), axes, np.array(np.inf))
    limit = np.quantile(face_space.compute_distances(validation_faces), _FACE_SPACE_RECALL)
    return replace(face_space, limit=np.array(limit, np.float32))


def select_coefficients(faces: FloatArray, negatives: FloatArray) -> Indices:
    """Return the indices of the best DCT coefficients by equation 5, excluding the DC term at index 0."""
    scores = compute_bic_gain(faces, negatives) * compute_class_correlation(faces, negatives)
    return np.asarray(1 + np.argsort(-scores[1:])[:_COEFFICIENT_COUNT])


def update_adaboost_weights(sample_weights: FloatArray, is_correct: Mask) -> tuple[float, FloatArray]:
    """Return a weak learner's stage weight and the next sample weights, by equations 6 and 7."""
    error = float(np.clip(sample_weights[~is_correct].sum(), 1e-4, 0.499))
    stage_weight = 0.25 * np.log((1 - error) / error)
    sample_weights = sample_weights * np.exp(np.where(is_correct, -stage_weight, stage_weight))
    return float(stage_weight), sample_weights / sample_weights.sum()


def fit_gmm_classifier(
    config: IbmConfig,
    faces: FloatArray,
    negatives: FloatArray,
    mine_negatives: Callable[[GmmClassifier], FloatArray],
    rng: np.random.Generator,
    report_progress: Callable[[float], object],
) -> GmmClassifier:
    """Run AdaBoost on (n, pixels) patches. Each round is fitted to a sample drawn by the current weights."""
    dct_matrix = compute_dct_matrix(config.template_rows, TEMPLATE_COLUMNS, config.use_hamming_window)
    selected = compute_zigzag_order(config.template_rows, TEMPLATE_COLUMNS)[:_COEFFICIENT_COUNT]
    patches = np.vstack([faces, negatives])
    is_face = np.arange(len(patches)) < len(faces)
    sample_weights = np.full(len(patches), 1 / len(patches))
    face_scores = np.zeros(len(faces))
    rounds = []
    for round_index in range(config.round_count):
        face_dct = _resample_patches(patches[is_face], sample_weights[is_face], rng) @ dct_matrix.T
        negative_dct = _resample_patches(patches[~is_face], sample_weights[~is_face], rng) @ dct_matrix.T
        if config.select_coefficients and (config.reselect_each_round or round_index == 0):
            selected = select_coefficients(face_dct, negative_dct)
        priors = (sample_weights[is_face].sum(), sample_weights[~is_face].sum())
        gmm = _fit_round(dct_matrix[selected], face_dct[:, selected], negative_dct[:, selected], priors, rng)
        log_ratios = gmm.compute_log_ratios(patches)
        stage_weight, sample_weights = update_adaboost_weights(sample_weights, (log_ratios > 0) == is_face)
        face_scores += stage_weight * log_ratios[is_face]
        threshold = -np.inf
        if round_index < config.round_count - 1:
            threshold = np.quantile(face_scores, _REJECTION_QUANTILE) - stage_weight * _REJECTION_MARGIN
        rounds.append(
            replace(gmm, stage_weight=np.array(stage_weight, np.float32), threshold=np.array(threshold, np.float32))
        )
        if round_index < config.mining_round_count and len(mined := mine_negatives(GmmClassifier(tuple(rounds)))):
            mined_weight = _MINED_WEIGHT_FRACTION * sample_weights[~is_face].sum()
            sample_weights[~is_face] *= 1 - _MINED_WEIGHT_FRACTION
            sample_weights = np.append(sample_weights, np.full(len(mined), mined_weight / len(mined)))
            patches = np.vstack([patches, mined])
            is_face = np.arange(len(patches)) < len(faces)
        report_progress((round_index + 1) / config.round_count)
    return GmmClassifier(tuple(rounds))


def _fit_round(
    transform: FloatArray,
    face_features: FloatArray,
    negative_features: FloatArray,
    priors: tuple[float, float],
    rng: np.random.Generator,
) -> GmmRound:
    """Fit one GMM per class. The caller sets the round's stage weight and threshold."""
    sample_count = min(len(face_features), len(negative_features))
    component_count = int(np.clip(sample_count // _MIN_SAMPLES_PER_COMPONENT, 1, _MAX_COMPONENT_COUNT))
    mixtures = [_fit_mixture(features, component_count, rng) for features in (face_features, negative_features)]
    component_weights = np.concatenate([mixture.weights_ for mixture in mixtures])
    log_weights = np.log(component_weights) + np.log(priors).repeat(component_count)
    return GmmRound(
        transform=transform,
        means=np.concatenate([mixture.means_ for mixture in mixtures]).astype(np.float32),
        precisions=np.concatenate([mixture.precisions_ for mixture in mixtures]).astype(np.float32),
        log_weights=log_weights.astype(np.float32),
        stage_weight=np.array(1, np.float32),
        threshold=np.array(0, np.float32),
    )


def _resample_patches(patches: FloatArray, weights: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Apply systematic resampling. With uniform `weights` and a class below the size limit, each patch occurs once."""
    count = min(len(patches), _MAX_SAMPLES_PER_CLASS)
    positions = (np.arange(count) + rng.uniform(0.1, 0.9)) / count * weights.sum()
    return np.asarray(patches[np.searchsorted(np.cumsum(weights), positions)])


def _fit_mixture(features: FloatArray, component_count: int, rng: np.random.Generator) -> GaussianMixture:
    variance_floor = 0.01 * float(features.var(axis=0).min()) + 1e-5
    mixture = GaussianMixture(
        component_count,
        covariance_type="diag",
        tol=0.02,
        reg_covar=variance_floor,
        init_params="k-means++",
        random_state=int(rng.integers(2**31)),
    )
    return mixture.fit(features.astype(np.float64))
