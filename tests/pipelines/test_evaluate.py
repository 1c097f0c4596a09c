"""The matching of detections to labels, on which the figures of `evaluate` are based."""

import numpy as np
import pytest

from facetracks.models.arrays import NO_FACES
from facetracks.models.evaluation import match_detections
from facetracks.models.labels import IGNORE


def create_face(x, last_column, eye_offset=0.0):
    """Return a 100-pixel face whose eyes are 50 pixels apart. `last_column` is a logit or a label's weight."""
    box = [x, 0, 100, 100]
    eyes = [x + 25 + eye_offset, 40, x + 75 + eye_offset, 40]
    nose_and_mouth = [x + 50, 60, x + 50, 80]
    return np.array([*box, *eyes, *nose_and_mouth, last_column], np.float32)


LABELS = np.stack([create_face(0, 1), create_face(200, IGNORE), create_face(400, 1)])


def test_match_detections_skips_ignored_labels_and_counts_duplicates_as_false():
    on_ignored_label = create_face(200, 9)
    true_positive = create_face(0, 8, eye_offset=9)
    duplicate = create_face(5, 7)
    on_background = create_face(600, 6)

    match = match_detections(np.stack([on_ignored_label, true_positive, duplicate, on_background]), LABELS)

    assert match.scored_indices.tolist() == [1, 2, 3]
    assert match.is_true_positive.tolist() == [True, False, False]
    assert match.is_localized is True


@pytest.mark.parametrize(
    ("detections", "labels", "expected"),
    [
        pytest.param(np.stack([create_face(0, 8, eye_offset=11)]), LABELS, False, id="eyes beyond tolerance"),
        pytest.param(NO_FACES, LABELS, False, id="no detection"),
        pytest.param(LABELS[:1], NO_FACES, None, id="no label"),
    ],
)
def test_match_detections_reports_missing_localization(detections, labels, expected):
    assert match_detections(detections, labels).is_localized is expected
