"""Tracks through crossings, occlusions, head turns and fast motion."""

import cv2
import numpy as np
import pytest

from tests.support.commands import get_face_center, get_frame_ranges
from tests.support.tracking import FIRST_PERSON, get_interpolated_frames, group_faces_by_track, index_frames
from tests.support.videos import HEIGHT, WIDTH, render_scene


def rotate_head(frame, yaw_radians, center_x=240, radius=58):
    """Return `frame` with the columns within `radius` of `center_x` mapped onto a cylinder and rotated."""
    rows, columns = np.mgrid[:HEIGHT, :WIDTH].astype(np.float32)
    offsets = (columns - center_x) / radius
    source_angles = np.clip(np.arcsin(offsets.clip(-1, 1)) - yaw_radians, -np.pi / 2, np.pi / 2)
    source_columns = np.where(abs(offsets) < 1, center_x + radius * np.sin(source_angles), columns)
    return cv2.remap(frame, source_columns.astype(np.float32), rows, cv2.INTER_LINEAR)


@pytest.mark.parametrize(("vertical_distance", "max_rear_tracks"), [(0, 2), (70, 1)], ids=["occluded", "separate"])
def test_crossing_people_keep_separate_tracks(tmp_path, vertical_distance, max_rear_tracks):
    positions = np.array([(80 + 4 * i, 400 - 4 * i) for i in range(80)])  # x of the rear and the front person
    frames = [
        render_scene(("astronaut", rear_x, 100, 70), ("admiral", front_x, 100 + vertical_distance, 70))
        for rear_x, front_x in positions.tolist()
    ]

    tables = index_frames(tmp_path, frames)

    matched_people = []
    for faces in group_faces_by_track(tables):
        max_errors = np.abs([get_face_center(face)[0] - positions[face["frame"]] for face in faces]).max(axis=0)
        assert max_errors.min() < 35, "a track switched to the other person"
        matched_people.append(("rear", "front")[max_errors.argmin()])
    assert matched_people.count("front") == 1
    assert matched_people.count("rear") <= max_rear_tracks
    assert len(tables["faces"]) > 135


def test_brief_occlusion_is_interpolated(tmp_path):
    frames = [render_scene(("astronaut", 200 + i, 130, 90)) for i in range(70)]
    for frame in frames[30:38]:
        cv2.circle(frame, (234, 130), 55, (70, 50, 30), cv2.FILLED)

    tables = index_frames(tmp_path, frames)

    assert get_frame_ranges(tables["tracks"]) == [(0, 70)]
    assert get_interpolated_frames(tables) == list(range(30, 38))
    assert tables["tracks"][0]["interpolated_share"] == pytest.approx(8 / 70)


def test_brief_head_turn_keeps_track(tmp_path):
    frame = render_scene(FIRST_PERSON)
    turning_frames = [rotate_head(frame, yaw) for yaw in np.radians(70) * np.sin(np.linspace(0, np.pi, 20))]

    tables = index_frames(tmp_path, [frame] * 25 + turning_frames + [frame] * 25)

    assert get_frame_ranges(tables["tracks"]) == [(0, 70)]
    assert max(face["yaw"] for face in tables["faces"]) > 20


def test_smoothed_landmarks_do_not_lag_moving_head(tmp_path):
    centers_x = 240 + 120 * np.sin(np.arange(75) / 8)

    tables = index_frames(tmp_path, [render_scene(("astronaut", x, 130, 90)) for x in centers_x])

    assert np.ptp([face["nose_x"] for face in tables["faces"]] - centers_x) < 4
