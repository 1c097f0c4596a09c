import numpy as np
import pytest

from facetracks.models.training.data.labeled_image import LabeledImage

# The eyes are 50 pixels apart, so the box around the nose at (100, 110) is 40 pixels wide.
LABELS = np.array([[45, 20, 110, 145, 75, 80, 125, 80, 100, 110, 100, 135, 1]], np.float32)


def sample_nose_luma(bgr):
    luma, _, _ = LabeledImage.from_bgr("", "", bgr, LABELS).sample_nose_colors()
    return luma


def test_sample_nose_colors_covers_exactly_the_nose_box():
    bgr = np.zeros((200, 200, 3), np.uint8)
    bgr[90:130, 80:120] = 200
    assert sample_nose_luma(bgr) == pytest.approx(200, abs=0.1)

    bgr[90:130, 80:82] = 0
    assert sample_nose_luma(bgr).min() < 150
