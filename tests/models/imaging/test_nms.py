import numpy as np
import pytest

from facetracks.models.arrays import BOX, FACE_COLUMN_COUNT, LOGIT
from facetracks.models.imaging.geometry import compute_iou
from facetracks.models.imaging.nms import get_new_face_mask, suppress_non_maxima

# A box, one that overlaps half of it, one that it contains, and a disjoint one.
BOXES = np.array([[0, 0, 10, 10], [5, 0, 10, 10], [1, 1, 3, 3], [40, 40, 5, 5]], np.float32)


@pytest.mark.parametrize(("max_iou", "max_containment", "expected"), [(0.3, 1.0, [0, 2, 3]), (0.5, 0.9, [0, 1, 3])])
def test_suppress_non_maxima_applies_iou_and_containment_limits(max_iou, max_containment, expected):
    assert suppress_non_maxima(BOXES, np.arange(4), max_iou, max_containment).tolist() == expected


@pytest.mark.parametrize("seed", range(3))
def test_suppress_non_maxima_matches_brute_force(seed):
    rng = np.random.default_rng(seed)
    origins = rng.uniform(-50, 900, (3000, 2))
    sizes = rng.lognormal(3, 0.9, (3000, 1))
    boxes = np.hstack([origins, sizes, sizes]).astype(np.float32)
    order = rng.permutation(len(boxes))
    iou = compute_iou(boxes, boxes)
    expected = []
    for index in order:
        if (iou[index, expected] <= 0.3).all():
            expected.append(index)

    assert suppress_non_maxima(boxes, order, 0.3, 2.0).tolist() == expected


@pytest.mark.parametrize(("logit", "is_new"), [(1.2, False), (8.0, True)])
def test_get_new_face_mask_keeps_overlapping_face_only_if_confident(logit, is_new):
    faces = np.zeros((2, FACE_COLUMN_COUNT), np.float32)
    faces[:, BOX] = [[100, 100, 90, 150], [110, 70, 60, 100]]  # a profile, and a box on its forehead
    faces[:, LOGIT] = 9.0, logit

    assert get_new_face_mask(faces[1:], faces[:1]).tolist() == [is_new]
