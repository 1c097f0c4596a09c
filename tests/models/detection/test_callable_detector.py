from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

from facetracks.models.arrays import BOX, FACE_COLUMN_COUNT, LANDMARKS, LOGIT, NO_FACES, Face, X
from facetracks.models.detection.callable_detector import CallableDetector, DetectionFunctionError
from facetracks.models.detection.protocol import VIDEO_THRESHOLDS
from facetracks.models.imaging.geometry import MIN_VALID_LOGIT, logit_to_probability
from facetracks.models.imaging.yuv_image import YuvImage


def create_image():
    return YuvImage.from_rgb(np.full((200, 400, 3), (200, 100, 50), np.uint8))


def create_detector(*faces):
    return CallableDetector(lambda rgb: iter(faces))


def test_detect_faces_passes_rgb_pixels():
    function = Mock(return_value=[])

    faces = CallableDetector(function).detect_faces(create_image(), 10)

    (rgb,) = function.call_args.args
    assert rgb.dtype == np.uint8
    np.testing.assert_allclose(rgb, np.full((200, 400, 3), (200, 100, 50)), atol=1)
    assert faces.shape == (0, FACE_COLUMN_COUNT)


def test_detect_faces_sorts_by_score_and_excludes_small_faces():
    detector = create_detector(Face(0, 0, 30, 40, score=0.6), Face(100, 0, 40, 40, score=0.9), Face(200, 0, 39, 39))

    faces = detector.detect_faces(create_image(), 40)

    assert faces.dtype == np.float32
    assert faces[:, X].tolist() == [100, 0]
    np.testing.assert_allclose(logit_to_probability(faces[:, LOGIT]), [0.9, 0.6], atol=1e-6)


def test_detect_faces_estimates_only_missing_landmarks():
    detector = create_detector(Face(10, 20, 100, 50, nose_x=1, nose_y=2))

    (face,) = detector.detect_faces(create_image(), 10)

    np.testing.assert_allclose(face[LANDMARKS], [37, 40, 83, 40, 1, 2, 60, 59])


@pytest.mark.parametrize(("score", "expected"), [(-1, 0), (0, 0), (1, 1), (np.float32(1), 1), (7, 1)])
def test_detect_faces_clips_score(score, expected):
    (face,) = create_detector(Face(0, 0, 50, 50, score=score)).detect_faces(create_image(), 10)

    assert np.isfinite(face[LOGIT])
    assert logit_to_probability(face[LOGIT]) == pytest.approx(expected, abs=1e-5)


def test_detect_faces_scales_to_fractional_display_size():
    image = replace(create_image(), width=533.3)

    (face,) = create_detector(Face(0, 0, 533, 200)).detect_faces(image, 10)

    np.testing.assert_allclose(face[BOX], [0, 0, 533.3, 200], rtol=1e-6)


@pytest.mark.parametrize(
    ("face", "error_type", "message"),
    [
        ((0, 0, 10, 10), TypeError, "Face objects, got tuple"),
        (Face(0, 0, -5, 10), ValueError, r"greater than 0, got \(0, 0, -5, 10\)"),
        (Face(np.nan, 0, 10, 10), ValueError, "finite boxes"),
        (Face(0, 0, 10, 10, score=np.nan), ValueError, "score from 0 to 1, got nan"),
    ],
)
def test_detect_faces_rejects_invalid_face(face, error_type, message):
    with pytest.raises(DetectionFunctionError, match=message) as raised:
        create_detector(face).detect_faces(create_image(), 10)

    assert isinstance(raised.value.__cause__, error_type)


def test_detect_new_faces_excludes_known_small_and_low_confidence_faces():
    image = create_image()
    known_faces = create_detector(Face(3, 2, 50, 50)).detect_faces(image, 20)
    detector = create_detector(
        Face(0, 0, 50, 50), Face(100, 0, 50, 50), Face(200, 0, 10, 10), Face(300, 0, 50, 50, score=0.4)
    )

    faces = detector.detect_new_faces(image, 20, known_faces, 0.0, VIDEO_THRESHOLDS, None)

    assert faces[:, X].tolist() == [100]


def test_refine_faces_matches_windows_by_iou():
    detector = create_detector(Face(0, 0, 50, 50), Face(20, 0, 50, 50, score=0.8))
    windows = np.array([[42, 25, 50], [300, 100, 40], [27, 25, 50]], np.float32)

    faces = detector.refine_faces(create_image(), windows)

    assert faces[:, BOX].tolist() == [[20, 0, 50, 50], [280, 80, 40, 40], [0, 0, 50, 50]]
    assert (faces[:, LOGIT] < MIN_VALID_LOGIT).tolist() == [False, True, False]


@pytest.mark.parametrize("faces", [(), (Face(300, 100, 50, 50),)])
@pytest.mark.parametrize("window_count", [0, 2])
def test_refine_faces_returns_invalid_row_per_unmatched_window(faces, window_count):
    refined = create_detector(*faces).refine_faces(create_image(), np.full((window_count, 3), 30, np.float32))

    assert refined.shape == (window_count, FACE_COLUMN_COUNT)
    assert np.isfinite(refined).all()
    assert (refined[:, LOGIT] < MIN_VALID_LOGIT).all()


def test_callable_detector_calls_function_once_per_image():
    function = Mock(return_value=[Face(0, 0, 50, 50)])
    detector = CallableDetector(function)

    for image in (create_image(), create_image()):
        detector.detect_faces(image, 10)[:] = 0  # must not modify the cache
        detector.refine_faces(image, np.array([[25, 25, 50]], np.float32))
        faces = detector.detect_new_faces(image, 10, NO_FACES, 0.0, VIDEO_THRESHOLDS, None)

    assert function.call_count == 2
    assert faces[:, BOX].tolist() == [[0, 0, 50, 50]]
