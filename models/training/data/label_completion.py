"""Completion of each data set's annotations with pseudo-labels, to a box and four landmarks per face.

An annotation has the columns of a label, with the data set's `ignore` flag in the last one.
"""

import numpy as np

from facetracks.models.arrays import (
    BOX,
    GEOMETRY,
    HEIGHT,
    LANDMARKS,
    LOGIT,
    NO_FACES,
    NOSE_X,
    NOSE_Y,
    FaceRow,
    Pixels,
)
from facetracks.models.labels import IGNORE, LANDMARK_WEIGHT, LabelRow, Labels
from facetracks.models.training.data.labeled_image import (
    BOX_SIZE,
    LANDMARK_COUNT,
    MIN_FACE_SIZE,
    estimate_boxes_from_landmarks,
)
from facetracks.models.training.data.pseudo_labeler import SCORE, PseudoLabeler

_IGNORE_FLAG = LOGIT
_NOSE = slice(NOSE_X, NOSE_Y + 1)
_PSEUDO_LANDMARK_WEIGHT = 0.3
# Thresholds on YuNet's score.
_HIGH_CONFIDENCE_SCORE = 0.85
_MIN_LANDMARK_SCORE = 0.6
_MIN_UNLABELED_FACE_SCORE = 0.5
_MIN_FACE_SCORE_BY_VIDEO_SOURCE = {"video": _HIGH_CONFIDENCE_SCORE, "dialogue": 0.75}  # profiles have lower scores
# Minimum size in pixels of a face that is used without landmarks. A small face that YuNet misses too is a blur.
_MIN_LOW_SCORE_FACE_SIZE = 20
_MIN_UNDETECTED_FACE_SIZE = 32
_FAIRFACE_BOX = (0.15, 0.05, 0.7, 0.9)  # fractions of the image size: FairFace images are aligned crops


def complete_labels(labeler: PseudoLabeler, source: str, bgr: Pixels, annotations: Labels) -> Labels:
    """Return the labels of the image `bgr` from the data set `source`, given that set's own `annotations`."""
    if source == "graphics":
        return NO_FACES
    if source == "wider":
        labels = [_add_landmarks(labeler, bgr, row) for row in annotations if min(row[BOX_SIZE]) > 0]
        return np.vstack([NO_FACES, *labels])
    detections = labeler.detect_faces(bgr)
    if source in ("fairface", "portraits"):
        labels = [_label_central_face(labeler, bgr)]
    elif source in _MIN_FACE_SCORE_BY_VIDEO_SOURCE:
        is_reliable = (detections[:, SCORE] > _MIN_FACE_SCORE_BY_VIDEO_SOURCE[source]) & (
            detections[:, HEIGHT] >= MIN_FACE_SIZE
        )
        labels = [_to_label(face, _PSEUDO_LANDMARK_WEIGHT) for face in detections[is_reliable]]
    else:
        labels = [_add_box(labeler, bgr, row, has_nose_tip=source != "caltech") for row in annotations]
    # These sets leave some faces unlabeled, so every detection becomes an ignored region. In the set that should
    # contain no faces, only a high-confidence detection does.
    min_score = _HIGH_CONFIDENCE_SCORE if source == "nonface" else _MIN_UNLABELED_FACE_SCORE
    ignored = detections[detections[:, SCORE] > min_score]
    ignored[:, LANDMARK_WEIGHT] = IGNORE
    return np.vstack([*labels, ignored])


def _to_label(face: FaceRow, landmark_weight: float) -> LabelRow:
    return np.append(face[GEOMETRY], landmark_weight)


def _label_central_face(labeler: PseudoLabeler, bgr: Pixels) -> LabelRow:
    """Return the label of a FairFace image, or an ignored region if YuNet detects no face."""
    unknown_landmarks = np.full(2 * LANDMARK_COUNT, np.nan)
    expected_face = np.array([*_FAIRFACE_BOX, *unknown_landmarks, 0], np.float32) * len(bgr)
    face = labeler.refine_face(bgr, expected_face)
    if face is None:
        return _to_label(expected_face, IGNORE)
    return _to_label(face, _PSEUDO_LANDMARK_WEIGHT)


def _add_landmarks(labeler: PseudoLabeler, bgr: Pixels, annotation: LabelRow) -> LabelRow:
    """Return the label for an `annotation` that has only a box."""
    label = _to_label(annotation, IGNORE)
    size = max(annotation[BOX_SIZE])
    if annotation[_IGNORE_FLAG] or size < MIN_FACE_SIZE:
        return label
    face = labeler.refine_face(bgr, annotation)
    if face is not None and face[SCORE] > _MIN_LANDMARK_SCORE:
        label[LANDMARKS] = face[LANDMARKS]
        label[LANDMARK_WEIGHT] = _PSEUDO_LANDMARK_WEIGHT
    elif size >= (_MIN_UNDETECTED_FACE_SIZE if face is None else _MIN_LOW_SCORE_FACE_SIZE):
        label[LANDMARK_WEIGHT] = 0
    return label


def _add_box(labeler: PseudoLabeler, bgr: Pixels, annotation: LabelRow, has_nose_tip: bool) -> LabelRow:
    """Return the label for an `annotation` that has only landmarks. Without `has_nose_tip`, replace its nose."""
    label = _to_label(annotation, 1).astype(np.float32)
    label[BOX] = estimate_boxes_from_landmarks(label[None])[0]
    face = labeler.refine_face(bgr, label)
    if face is not None:
        label[BOX] = face[BOX]
    if not has_nose_tip:
        label[_NOSE] = np.nan if face is None else face[_NOSE]
    if annotation[_IGNORE_FLAG] or label[HEIGHT] < MIN_FACE_SIZE:
        label[LANDMARK_WEIGHT] = IGNORE
    return label
