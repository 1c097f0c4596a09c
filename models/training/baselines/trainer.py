"""Training of any baseline detector from labeled images."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from facetracks.models.arrays import FloatArray
from facetracks.models.baselines.detector import BaselineDetector, PatchClassifier, SkinClassifier
from facetracks.models.baselines.skin import SkinGaussian, SkinTable
from facetracks.models.baselines.template import Template
from facetracks.models.training.baselines.hmm import fit_hmm_centers
from facetracks.models.training.baselines.hos import create_oval_mask, fit_cluster_classifier
from facetracks.models.training.baselines.ibm import (
    IBM_CONFIGS,
    TEMPLATE_COLUMNS,
    fit_discriminant,
    fit_face_space,
    fit_gmm_classifier,
)
from facetracks.models.training.baselines.patches import (
    fit_template,
    mine_hard_negatives,
    sample_face_patches,
    sample_negative_patches,
)
from facetracks.models.training.cascade.calibration import fit_calibration
from facetracks.models.training.data.labeled_image import LabeledImage, sample_skin_colors

# Per round of hard negative mining.
_MINING_IMAGE_COUNT = 600
_HARD_NEGATIVE_COUNT = 10_000
_CALIBRATION_IMAGE_COUNT = 250
_UNIFORM_CALIBRATION_IMAGE_COUNT = 500
_CALIBRATION_MIN_SIZE = 32  # pixels
_FACELESS_IMAGE_WEIGHT = 3
# Fractions of the total training time.
_SAMPLING_TIME_FRACTION = 0.2
_FITTING_TIME_FRACTION = 0.6


def train_baseline(
    method: str,
    images: Sequence[LabeledImage],
    seed: int = 0,
    report_progress: Callable[[float], object] = lambda _: None,
) -> BaselineDetector:
    """Train and calibrate the baseline `method` on `images`. `report_progress` receives a fraction from 0 to 1."""
    rng = np.random.default_rng(seed)
    detector = fit_baseline(method, images, rng, report_progress)
    if method in IBM_CONFIGS and IBM_CONFIGS[method].calibrates_uniformly:
        calibration_images = list(images[:: max(len(images) // _UNIFORM_CALIBRATION_IMAGE_COUNT, 1)])
    else:
        calibration_images = _sample_images(images, _CALIBRATION_IMAGE_COUNT, rng)
    calibration = fit_calibration(detector, calibration_images, _CALIBRATION_MIN_SIZE)
    return replace(detector, calibration=np.array(calibration, np.float32))


def fit_baseline(
    method: str,
    images: Sequence[LabeledImage],
    rng: np.random.Generator,
    report_progress: Callable[[float], object] = lambda _: None,
) -> BaselineDetector:
    """Train the baseline `method` without calibration: its logits only rank the detections."""
    template = _fit_method_template(method, images)
    skin_model = _fit_skin_model(method, images)
    faces = sample_face_patches(images, template, rng)
    negatives = sample_negative_patches(images, template, rng)

    def mine_negatives(classifier: PatchClassifier) -> FloatArray:
        mining_images = _sample_images(images, _MINING_IMAGE_COUNT, rng)
        return mine_hard_negatives(mining_images, template, classifier, _HARD_NEGATIVE_COUNT, rng)

    def report_fitting_progress(fraction: float) -> None:
        report_progress(_SAMPLING_TIME_FRACTION + _FITTING_TIME_FRACTION * fraction)

    report_fitting_progress(0)
    classifier: PatchClassifier
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        if method == "hmm":
            classifier = fit_hmm_centers(faces, negatives, mine_negatives, rng)
        elif method not in IBM_CONFIGS:
            classifier = fit_cluster_classifier(method, faces, negatives, mine_negatives, report_fitting_progress)
        elif IBM_CONFIGS[method].round_count == 0:
            classifier = fit_discriminant(faces, negatives)
        else:
            classifier = fit_gmm_classifier(
                IBM_CONFIGS[method], faces, negatives, mine_negatives, rng, report_fitting_progress
            )
    face_space = fit_face_space(faces) if method in IBM_CONFIGS else None
    report_fitting_progress(1)

    identity_calibration = np.array([1.0, 0.0], np.float32)
    return BaselineDetector(method, template, classifier, skin_model, face_space, identity_calibration)


def _fit_method_template(method: str, images: Sequence[LabeledImage]) -> Template:
    if method in IBM_CONFIGS:
        return fit_template(images, np.ones((IBM_CONFIGS[method].template_rows, TEMPLATE_COLUMNS), np.bool_))
    # The paper of "euclidean" and "hos" specifies that there is no preprocessing.
    return fit_template(images, create_oval_mask(), normalize_contrast=method == "hmm")


def _fit_skin_model(method: str, images: Sequence[LabeledImage]) -> SkinClassifier | None:
    config = IBM_CONFIGS.get(method)
    if config is None or config.skin_model is None:
        return None
    if config.skin_model == "table":
        return SkinTable()
    gaussian = SkinGaussian.fit(sample_skin_colors(images))
    return replace(gaussian, whitening=gaussian.whitening / config.skin_variance_scale**0.5)


def _sample_images(images: Sequence[LabeledImage], count: int, rng: np.random.Generator) -> list[LabeledImage]:
    """Sample up to `count` distinct images. Large ones and those without faces yield more false positives."""
    weights = np.array(
        [image.octaves[0].size * (1 if len(image.faces) else _FACELESS_IMAGE_WEIGHT) for image in images]
    )
    indices = rng.choice(len(images), min(count, len(images)), replace=False, p=weights / weights.sum())
    return [images[index] for index in indices]
