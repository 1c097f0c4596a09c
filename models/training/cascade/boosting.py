"""Training of the sliding-window cascade: coefficient selection, the linear rejection stage and the boosted GMMs."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression, Ridge

from facetracks.models.arrays import FloatArray
from facetracks.models.detection.channels import POOLED_CHROMA_COUNT
from facetracks.models.detection.dct import CHANNEL_COUNT, FIRST_POOLED_CHANNEL, LinearRejectionStage
from facetracks.models.detection.gmm import compute_boosted_scores
from facetracks.models.detection.sliding_window import CandidateHead, SlidingWindowCascade
from facetracks.models.training.cascade.discriminative_gmm import ScoredFeatures, fit_gmm_round
from facetracks.models.training.cascade.examples import FaceWindows, mine_negatives, sample_face_windows
from facetracks.models.training.cascade.feature_selection import compute_bic_gain, compute_class_correlation
from facetracks.models.training.data.corpus import subsample_head_crops
from facetracks.models.training.data.labeled_image import LabeledImage
from facetracks.models.training.data.sampling import FaceSampler

logger = logging.getLogger(__name__)

type _Coefficient = tuple[int, int, int]  # channel, vertical frequency, horizontal frequency


class _RoundConfig(NamedTuple):
    dimension_count: int
    component_count: int
    false_positive_rate: float


_ROUND_CONFIGS = (
    _RoundConfig(16, 16, 0.45),
    _RoundConfig(32, 16, 0.5),
    _RoundConfig(48, 32, 0.6),
    _RoundConfig(64, 32, 0.7),
    _RoundConfig(64, 48, 0.55),
)
_LINEAR_STAGE_FALSE_POSITIVE_RATE = 0.5
_STRIDE = 4
# These four were chosen on the validation split, for the recall of `detect`. The trained thresholds are stored this
# many log-odds higher, since every search lowers them by its `ThresholdMargins`.
_LINEAR_THRESHOLD_INCREASE = 1.25
_BOOSTED_THRESHOLD_INCREASE = 1.35
# A window's prior logit is this multiple of its score's excess over the last trained threshold, plus this offset.
_PRIOR_SLOPE = 0.5
_PRIOR_OFFSET = -3.0
_CHROMA_CHANNELS = range(FIRST_POOLED_CHANNEL, FIRST_POOLED_CHANNEL + POOLED_CHROMA_COUNT)
_EDGE_CHANNELS = range(_CHROMA_CHANNELS.stop, CHANNEL_COUNT)
# The candidates of each group, and how many of them are selected.
_COEFFICIENT_GROUPS = (
    ([(0, v, u) for v in range(9) for u in range(9) if (v, u) != (0, 0)], 46),
    ([(c, v, u) for c in _CHROMA_CHANNELS for v in range(4) for u in range(3)], 14),
    ([(c, v, u) for c in _EDGE_CHANNELS for v in range(6) for u in range(5)], 68),
)
_SCENE_SOURCES = ("wider", "caltech", "nonface", "graphics", "video", "portraits", "dialogue")  # for negatives
# Examples per class, and steps per round. All are multiplied by `effort`.
_SELECTION_EXAMPLE_COUNT = 10_000
_LINEAR_STAGE_EXAMPLE_COUNT = 20_000
_FACE_COUNT = 280_000
_NEGATIVE_COUNT = 400_000
_MIN_EXAMPLE_COUNT = 2000
_STEP_COUNT = 3500
_MIN_STEP_COUNT = 50
_MIN_NEGATIVES_PER_COMPONENT = 10  # With fewer, the scenes are too few for another round.


def train_cascade(images: Sequence[LabeledImage], effort: float, rng: np.random.Generator) -> SlidingWindowCascade:
    """Train the linear stage, each boosted round and the box regression. `effort` scales the examples and steps."""

    def scale_count(count: int) -> int:
        return max(_MIN_EXAMPLE_COUNT, round(count * effort))

    sampler = FaceSampler(images)
    scenes = [image for image in subsample_head_crops(images) if image.source in _SCENE_SOURCES]
    coefficients = _select_coefficients(sampler, scenes, scale_count(_SELECTION_EXAMPLE_COUNT), rng)
    linear_stage = _fit_linear_stage(coefficients, sampler, scenes, scale_count(_LINEAR_STAGE_EXAMPLE_COUNT), rng)
    cascade = SlidingWindowCascade(linear_stage, (), _STRIDE)
    faces = sample_face_windows(cascade, sampler, scale_count(_FACE_COUNT), rng)
    logger.info("The linear stage passes %d faces", faces.face_count)
    step_count = max(_MIN_STEP_COUNT, round(_STEP_COUNT * effort))
    for config in _ROUND_CONFIGS:
        # Each round is trained on exactly the windows that will reach it.
        features = mine_negatives(cascade, scenes, scale_count(_NEGATIVE_COUNT), rng)
        indices, scores = compute_boosted_scores(cascade.rounds, features)
        if len(indices) < config.component_count * _MIN_NEGATIVES_PER_COMPONENT:
            break
        negatives = ScoredFeatures(features[indices], scores)
        gmm = fit_gmm_round(faces, negatives, config.dimension_count, config.component_count, step_count, rng)
        negative_scores = negatives.scores + gmm.stage_weight * gmm.compute_log_ratios(negatives.features)
        threshold = np.array(np.quantile(negative_scores, 1 - config.false_positive_rate), np.float32)
        cascade = replace(cascade, rounds=(*cascade.rounds, replace(gmm, threshold=threshold)))
        faces = faces.filter_survivors(cascade.rounds)
        logger.info("Round %d, on %d negatives, passes %d faces", len(cascade.rounds), len(indices), faces.face_count)
    return _raise_thresholds(replace(cascade, head=_fit_head(faces, float(cascade.rounds[-1].threshold))))


def _fit_head(faces: FaceWindows, last_threshold: float) -> CandidateHead:
    regression = Ridge().fit(faces.features, faces.box_offsets)
    return CandidateHead(
        box_weights=np.ascontiguousarray(regression.coef_.T, np.float32),
        box_bias=regression.intercept_.astype(np.float32),
        calibration=np.array([_PRIOR_SLOPE, _PRIOR_OFFSET - _PRIOR_SLOPE * last_threshold], np.float32),
    )


def _raise_thresholds(cascade: SlidingWindowCascade) -> SlidingWindowCascade:
    bias = np.array(cascade.linear_stage.bias - _LINEAR_THRESHOLD_INCREASE)
    rounds = (replace(gmm, threshold=np.array(gmm.threshold + _BOOSTED_THRESHOLD_INCREASE)) for gmm in cascade.rounds)
    return replace(cascade, linear_stage=replace(cascade.linear_stage, bias=bias), rounds=tuple(rounds))


def _select_coefficients(
    sampler: FaceSampler, scenes: Sequence[LabeledImage], example_count: int, rng: np.random.Generator
) -> list[_Coefficient]:
    """Return the best coefficients of each of `_COEFFICIENT_GROUPS`, sorted."""
    candidates = [coefficient for group, _ in _COEFFICIENT_GROUPS for coefficient in group]
    faces, negatives = _collect_examples(candidates, sampler, scenes, example_count, rng)
    scores = dict(zip(candidates, _score_coefficients(faces, negatives)))
    selected = [sorted(group, key=scores.__getitem__)[-count:] for group, count in _COEFFICIENT_GROUPS]
    return sorted(coefficient for group in selected for coefficient in group)


def _score_coefficients(faces: FloatArray, negatives: FloatArray) -> FloatArray:
    """Return the IBM paper's score for each feature column: the BIC gain times the class correlation.

    Mirroring cancels the mean of a horizontally antisymmetric coefficient, so its magnitude is also correlated.
    """
    correlation = np.maximum(
        compute_class_correlation(faces, negatives), compute_class_correlation(np.abs(faces), np.abs(negatives))
    )
    penalty = np.log(len(faces) + len(negatives))
    return np.asarray((compute_bic_gain(faces, negatives) / 2 - penalty) * correlation)


def _fit_linear_stage(
    coefficients: list[_Coefficient],
    sampler: FaceSampler,
    scenes: Sequence[LabeledImage],
    example_count: int,
    rng: np.random.Generator,
) -> LinearRejectionStage:
    """Fit a logistic regression, with the bias set for `_LINEAR_STAGE_FALSE_POSITIVE_RATE`."""
    faces, negatives = _collect_examples(coefficients, sampler, scenes, example_count, rng)
    features = np.vstack([faces, negatives])
    feature_std = features.std(axis=0) + 1e-6
    is_face = np.arange(len(features)) < len(faces)
    regression = LogisticRegression(alpha=1e-3, max_iter=500, class_weight="balanced")
    weights = regression.fit(features / feature_std, is_face).coef_[0] / feature_std
    bias = -np.quantile(negatives @ weights, 1 - _LINEAR_STAGE_FALSE_POSITIVE_RATE)
    return LinearRejectionStage(np.array(coefficients), weights.astype(np.float32), np.array(bias, np.float32))


def _collect_examples(
    coefficients: list[_Coefficient],
    sampler: FaceSampler,
    scenes: Sequence[LabeledImage],
    face_count: int,
    rng: np.random.Generator,
) -> tuple[FloatArray, FloatArray]:
    """Return the `coefficients` of the windows of `face_count` faces, and of as many background windows."""
    zero_weights = np.zeros(len(coefficients), np.float32)
    accept_all = LinearRejectionStage(np.array(coefficients), zero_weights, np.array(1, np.float32))
    cascade = SlidingWindowCascade(accept_all, (), _STRIDE)
    faces = sample_face_windows(cascade, sampler, face_count, rng).features
    return faces, mine_negatives(cascade, scenes, len(faces), rng)
