import numpy as np
import pytest

from facetracks.models.arrays import LOGIT, NO_FACES, WIDTH, X
from facetracks.models.detection import cascade
from facetracks.models.detection.protocol import VIDEO_THRESHOLDS
from facetracks.models.detection.sliding_window import Candidates
from facetracks.models.imaging.yuv_image import YuvImage
from facetracks.models.loader import load_default_detector
from tests.support.videos import render_scene
from tests.support.yuv_images import to_yuv_image


@pytest.mark.parametrize("center_x", [150, 240, 310])
def test_detect_new_faces_finds_close_up_without_candidates(monkeypatch, center_x):
    detector = load_default_detector()
    monkeypatch.setattr(detector, "find_candidates", lambda *_: Candidates(np.empty((0, 3), np.float32), np.empty(0)))
    image = to_yuv_image(render_scene(("admiral", center_x, 135, 220)))

    (face,) = detector.detect_new_faces(image, 19, NO_FACES, 0.0, VIDEO_THRESHOLDS, None)

    assert abs(face[X] + face[WIDTH] / 2 - center_x) < 20


@pytest.mark.parametrize("shape", [(1, 1), (2, 900), (900, 2), (9, 9), (17, 33)])
def test_detect_faces_accepts_any_image_shape(shape):
    noise = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)

    faces = load_default_detector().detect_faces(YuvImage.from_yuv(noise), 5)

    assert (faces[:, LOGIT] < 0).all()


def test_detect_faces_sorts_rescored_faces_by_logit(monkeypatch):
    detector = load_default_detector()
    monkeypatch.setattr(cascade, "_MIN_CERTAIN_LOGIT", np.inf)
    monkeypatch.setattr(detector, "_average_over_scales", lambda _, faces: np.arange(len(faces)))
    image = to_yuv_image(render_scene(("admiral", 100, 135, 90), ("astronaut", 300, 135, 90)))

    logits = detector.detect_faces(image, 40)[:, LOGIT]

    assert logits[-2:].tolist() == [1, 0]
