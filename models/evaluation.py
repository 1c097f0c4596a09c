"""Matching of detections to labels, for recall, false positives and the IBM paper's localization accuracy."""

from dataclasses import dataclass

import numpy as np

from facetracks.models.arrays import EYES, Faces, Indices, Mask
from facetracks.models.imaging.geometry import compute_iou, to_complex_landmarks
from facetracks.models.labels import LANDMARK_WEIGHT, Labels

MATCH_IOU = 0.3  # low enough to tolerate boxes that follow other annotation conventions
EYE_TOLERANCE = 0.2  # fraction of the labeled distance between the eyes
_NO_LABEL = -1


@dataclass(frozen=True)
class MatchResult:
    """The result for one image."""

    scored_indices: Indices  # the detections that count as true or false positives
    is_true_positive: Mask  # one per element of `scored_indices`
    is_localized: bool | None  # whether the best detection is within `EYE_TOLERANCE`; None without eye labels


def match_detections(detections: Faces, labels: Labels) -> MatchResult:
    """Greedily match `detections`, which are sorted by descending score, to `labels`.

    Each label matches at most once. A detection that matches only an ignored label is not scored.
    """
    is_ignored = labels[:, LANDMARK_WEIGHT] < 0
    is_unmatched = ~is_ignored
    matches: dict[int, int] = {}  # from detection index to label index
    for detection_index, ious in enumerate(compute_iou(detections, labels)):
        unmatched_ious = ious * is_unmatched
        if unmatched_ious.max(initial=0) >= MATCH_IOU:
            label_index = int(unmatched_ious.argmax())
            matches[detection_index] = label_index
            is_unmatched[label_index] = False
        elif ious[is_ignored].max(initial=0) < MATCH_IOU:
            matches[detection_index] = _NO_LABEL
    return MatchResult(
        scored_indices=np.array(list(matches), np.int64),
        is_true_positive=np.array(list(matches.values())) != _NO_LABEL,
        is_localized=_is_best_detection_localized(detections, labels, matches),
    )


def _is_best_detection_localized(detections: Faces, labels: Labels, matches: dict[int, int]) -> bool | None:
    """Compare the eye midpoint of the first detection in `matches` with its label's. Return None if unlabeled."""
    has_eyes = ~np.isnan(labels[:, EYES]).any(axis=1)
    if not has_eyes[labels[:, LANDMARK_WEIGHT] >= 0].any():
        return None
    if not matches:
        return False
    detection_index, label_index = next(iter(matches.items()))
    if label_index == _NO_LABEL:
        return False
    if not has_eyes[label_index]:
        return None
    left_eye, right_eye, _, _ = to_complex_landmarks(labels)[label_index]
    detected_left_eye, detected_right_eye, _, _ = to_complex_landmarks(detections)[detection_index]
    error = abs((detected_left_eye + detected_right_eye) / 2 - (left_eye + right_eye) / 2)
    return bool(error <= EYE_TOLERANCE * abs(right_eye - left_eye))
