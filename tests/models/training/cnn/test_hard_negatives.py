import cv2
import numpy as np
import pytest

from facetracks.models.arrays import FACE_COLUMN_COUNT
from facetracks.models.imaging.geometry import to_windows
from facetracks.models.loader import load_default_detector
from facetracks.models.training.cnn.hard_negatives import HardNegatives, mine_hard_negatives, rescore_negatives
from facetracks.models.training.data.labeled_image import LabeledImage
from tests.support.training import create_labeled_image
from tests.support.videos import load_background, render_scene


def find_marker(image, min_size):
    rows, columns = np.nonzero(image.planes[0])
    return np.array([[columns.mean() + 0.5, rows.mean() + 0.5, 20]], np.float32), np.ones(1)


def test_mine_hard_negatives_maps_rotated_windows_to_upright_image():
    image = create_labeled_image(cv2.circle(np.zeros_like(load_background()), (100, 40), 1, (255, 255, 255), -1))

    negatives = mine_hard_negatives([image], find_marker, ["wider"], seed=0)

    assert negatives.quarter_turns.tolist() == [0, 1, 2, 3]
    np.testing.assert_allclose(negatives.windows, [[100.5, 40.5, 20]] * 4)


@pytest.mark.parametrize("quarter_turns", range(4))
def test_rescore_negatives_moves_plausible_window_in_rotated_view(quarter_turns):
    """The unlabeled face is upright only in the view that is rotated by `quarter_turns`."""
    detector = load_default_detector()
    bgr = render_scene(("admiral", 150, 100, 80))[..., ::-1].copy()
    no_labels = np.empty((0, FACE_COLUMN_COUNT), np.float32)
    x, y, size = to_windows(detector.detect_faces(LabeledImage.from_bgr("", "", bgr, no_labels).image, 40))[0]
    for _ in range(quarter_turns):
        x, y = len(bgr) - y, x
        bgr = np.rot90(bgr, -1).copy()
    windows = np.array([[x + 8, y - 6, size], [20, 20, 30]], np.float32)
    negatives = HardNegatives(np.zeros(2, int), windows, np.full(2, quarter_turns), np.full(2, 0.5, np.float32))

    images = [LabeledImage.from_bgr("nonface", "", bgr, no_labels)]
    rescored = rescore_negatives(images, negatives, detector.refinement_network)

    np.testing.assert_allclose(rescored.windows, [[x, y, size], [20, 20, 30]], atol=4)
    assert rescored.face_probabilities.round(1).tolist() == [1, 0]
