from unittest.mock import Mock

import numpy as np
import pytest

from facetracks.models.arrays import LANDMARKS, X
from facetracks.models.loader import load_default_detector
from facetracks.transforms.detection.short_term_tracker import (
    INITIAL_TTL_SECONDS,
    MAX_TTL_SECONDS,
    ShortTermTracker,
    TrackletState,
)
from tests.support.videos import render_scene
from tests.support.yuv_images import to_yuv_image


def track_faces(detector, images, state):
    return ShortTermTracker(detector, 0.0, 25.0, 0.1).track_faces(images, np.arange(len(images)), state)


def test_tracker_runs_refinement_network_only_on_appearance_change(monkeypatch):
    detector = load_default_detector()
    people = [("astronaut", 240 + 5 * np.sin(index / 2), 135 + index / 3, 100 + index / 2) for index in range(16)]
    people[7] = ("admiral", 230, 140, 90)
    images = [to_yuv_image(render_scene(person)) for person in people]
    expected = np.vstack([detector.detect_faces(image, 50)[:1] for image in images])
    predict_crops = Mock(wraps=detector.refinement_network.predict_crops)
    monkeypatch.setattr(detector.refinement_network, "predict_crops", predict_crops)

    result = track_faces(detector, images, TrackletState(expected[:1], np.array([MAX_TTL_SECONDS])))

    crop_count = sum(len(call.args[0]) for call in predict_crops.call_args_list)
    assert 0 < crop_count <= 6
    np.testing.assert_allclose(result.faces[:, 0, LANDMARKS], expected[1:, LANDMARKS], atol=2)


@pytest.mark.parametrize(("max_stride", "expected_image_count"), [(3, 1), (1, 5)])
def test_fast_face_ends_batch_only_if_stride_can_be_reduced(max_stride, expected_image_count):
    detector = load_default_detector()
    images = [to_yuv_image(render_scene(("admiral", 150 + 18 * index, 135, 100))) for index in range(6)]
    state = TrackletState(detector.detect_faces(images[0], 50)[:1], np.array([MAX_TTL_SECONDS]), max_stride)

    result = ShortTermTracker(detector, 0.0, 25.0, 0.1).track_faces(images, 3 * np.arange(len(images)), state)

    assert len(result.faces) == expected_image_count


def test_tracker_terminates_only_lost_and_duplicate_tracklets():
    detector = load_default_detector()
    images = []
    for index in range(20):
        people = [("astronaut", 120 + 2 * index, 135, 100)]
        if index < 5:
            people.append(("admiral", 360, 135, 90))
        images.append(to_yuv_image(render_scene(*people)))
    moving_face, disappearing_face = sorted(detector.detect_faces(images[0], 50)[:2], key=lambda face: face[X])
    state = TrackletState().add_faces(np.array([disappearing_face, moving_face, moving_face]))

    result = track_faces(detector, images, state)

    assert result.is_visible.sum(axis=0).tolist() == [4, 19, 0]
    assert result.active_indices.tolist() == [1]
    np.testing.assert_allclose(result.faces[:, 1, X] - moving_face[X], 2 * np.arange(1, 20), atol=2)


def test_tracker_measures_background_faces_of_crowd_at_longer_intervals(monkeypatch):
    detector = load_default_detector()
    people = [("admiral", 50 + 95 * (index % 5), 70 + 130 * (index // 5), 50) for index in range(10)]
    image = to_yuv_image(render_scene(*people))
    faces = detector.detect_faces(image, 30)[:10]
    refine_faces = Mock(wraps=detector.refine_faces)
    monkeypatch.setattr(detector, "refine_faces", refine_faces)

    track_faces(detector, [image] * 11, TrackletState().add_faces(faces))

    assert [len(call.args[1]) for call in refine_faces.call_args_list] == [8, 10]


@pytest.mark.parametrize(("ttl_seconds", "tracked_frame_count"), [(INITIAL_TTL_SECONDS, 1), (MAX_TTL_SECONDS, 5)])
def test_tracker_terminates_vanished_face_at_once_only_if_tentative(ttl_seconds, tracked_frame_count):
    detector = load_default_detector()
    image = to_yuv_image(render_scene(("admiral", 240, 135, 90)))
    state = TrackletState(detector.detect_faces(image, 50)[:1], np.array([ttl_seconds]))

    result = track_faces(detector, [image] + [to_yuv_image(render_scene())] * 5, state)

    assert len(result.faces) == tracked_frame_count
