import cv2
import numpy as np
import pytest

from facetracks.models.tracking.lucas_kanade import LucasKanadeTracker
from tests.support.videos import render_scene
from tests.support.yuv_images import to_yuv_image

INITIAL_WINDOW = (240, 135, 100)


def warp_frame(frame, window):
    """Shift and scale `frame` so that `INITIAL_WINDOW` moves to `window`."""
    initial_x, initial_y, initial_size = INITIAL_WINDOW
    x, y, size = window
    scale = size / initial_size
    matrix = np.array([[scale, 0, x - initial_x * scale], [0, scale, y - initial_y * scale]])
    height, width, _ = frame.shape
    return cv2.warpAffine(frame, matrix, (width, height))


@pytest.mark.parametrize("seed", range(5))
def test_tracker_follows_shift_and_zoom_with_subpixel_accuracy(seed):
    frame = render_scene(("astronaut", *INITIAL_WINDOW))
    dx, dy, zoom = np.random.default_rng(seed).normal(0, 1, 3)
    velocity = np.array([dx, dy, zoom / 6]) * 2 / np.hypot(dx, dy)  # a shift of two pixels per frame
    expected = np.arange(30)[:, None] * velocity + INITIAL_WINDOW
    images = [to_yuv_image(warp_frame(frame, window)) for window in expected]
    tracker = LucasKanadeTracker(images, expected[:1].astype(np.float32))

    for image_index in range(1, len(images)):
        tracker.match_templates(image_index, np.array([True]))

    np.testing.assert_allclose(tracker.windows[:, 0], expected, atol=0.8)
