from dataclasses import replace

import numpy as np
import pytest

from facetracks.models.arrays import CENTER_X
from facetracks.models.detection import sliding_window
from facetracks.models.detection.protocol import VIDEO_THRESHOLDS
from facetracks.models.loader import load_default_detector
from tests.support.videos import load_test_face, render_scene
from tests.support.yuv_images import to_yuv_image


@pytest.mark.parametrize("windows_per_band", [1, 700])
def test_find_candidates_is_independent_of_band_size(monkeypatch, windows_per_band):
    cascade = load_default_detector().cascade
    image = to_yuv_image(load_test_face("astronaut"))
    expected, _ = cascade.find_candidates(image, 30, None, VIDEO_THRESHOLDS.margins)
    monkeypatch.setattr(sliding_window, "_MAX_WINDOWS_PER_BAND", windows_per_band)

    windows, _ = cascade.find_candidates(image, 30, None, VIDEO_THRESHOLDS.margins)

    assert len(expected) > 3
    np.testing.assert_array_equal(windows, expected)


def test_box_regression_moves_windows_toward_the_face():
    cascade = load_default_detector().cascade
    errors = {False: [], True: []}  # by whether the head is absent
    for center_x in range(230, 254, 3):
        image = to_yuv_image(render_scene(("admiral", center_x, 135, 90)))
        for variant in (cascade, replace(cascade, head=None)):
            windows, _ = variant.find_candidates(image, 80)
            errors[variant.head is None].append(abs(windows[0, CENTER_X] - center_x))

    assert np.mean(errors[False]) < 0.8 * np.mean(errors[True])


@pytest.mark.parametrize("stride", [0, 17])
def test_cascade_rejects_invalid_stride(stride):
    with pytest.raises(ValueError, match=f"stride must be from 1 to 16, got {stride}"):
        replace(load_default_detector().cascade, stride=stride)
