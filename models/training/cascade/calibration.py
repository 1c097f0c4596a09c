"""Platt scaling of a detector's scores."""

from collections.abc import Sequence

import numpy as np
from sklearn.linear_model import LogisticRegression

from facetracks.models.arrays import LOGIT, Faces, FloatArray, Mask
from facetracks.models.detection.protocol import FaceDetector
from facetracks.models.evaluation import match_detections
from facetracks.models.training.data.labeled_image import LabeledImage

MIN_SIZE = 20  # pixels
_MAX_EXTRA_DETECTIONS = 20  # per image: otherwise the many low-scoring false positives would determine the slope
_MIN_SLOPE = 1e-3  # positive, so that calibration preserves the ranking


def label_detections(detections: Faces, image: LabeledImage) -> tuple[FloatArray, Mask]:
    """Return the logits of the top scored `detections` in `image`, and whether each is a true positive."""
    result = match_detections(detections, image.labels)
    max_count = _MAX_EXTRA_DETECTIONS + len(image.faces)
    return detections[result.scored_indices[:max_count], LOGIT], result.is_true_positive[:max_count]


def fit_calibration(
    detector: FaceDetector, images: Sequence[LabeledImage], min_size: float = MIN_SIZE
) -> tuple[float, float]:
    """Return the slope and intercept that calibrate the logits of `detector` on `images`."""
    labeled = [label_detections(detector.detect_faces(image.image, min_size), image) for image in images]
    logits, is_true_positive = map(np.concatenate, zip(*labeled))
    if is_true_positive.all() or not is_true_positive.any():
        return 1.0, 0.0
    regression = LogisticRegression(alpha=1e-4).fit(logits[:, None], is_true_positive)
    return max(float(regression.coef_[0, 0]), _MIN_SLOPE), float(regression.intercept_[0])
