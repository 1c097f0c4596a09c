"""The search for new faces: late entries, face sizes and color."""

import cv2
import numpy as np
import pytest

from tests.support.commands import get_face_center, get_frame_ranges
from tests.support.tracking import FIRST_PERSON, group_faces_by_track, index_frames
from tests.support.videos import render_scene

SMALL_PERSON = ("admiral", 420, 200, 30)


def test_new_face_is_tracked_back_to_first_frame(tmp_path):
    frames = [render_scene(FIRST_PERSON)] * 23 + [render_scene(FIRST_PERSON, SMALL_PERSON)] * 40

    tables = index_frames(tmp_path, frames)

    assert get_frame_ranges(tables["tracks"]) == [(0, 63), (23, 63)]
    assert [shot["max_faces"] for shot in tables["shots"]] == [2]


@pytest.mark.parametrize("first_frame", [21, 25, 29])
def test_face_that_is_visible_for_half_a_second_is_found(tmp_path, first_frame):
    frames = [render_scene(FIRST_PERSON)] * 50
    frames[first_frame : first_frame + 13] = [render_scene(FIRST_PERSON, SMALL_PERSON)] * 13

    tables = index_frames(tmp_path, frames)

    assert get_frame_ranges(tables["tracks"]) == [(0, 50), (first_frame, first_frame + 13)]


def test_skin_prescreen_keeps_face_without_skin_color(tmp_path):
    frames = [render_scene(("astronaut", min(8 * i - 340, 200), 130, 70)) for i in range(110)]
    blue_frames = [frame[..., ::-1] for frame in frames]

    with_prescreen = get_frame_ranges(index_frames(tmp_path, blue_frames)["tracks"])
    without_prescreen = get_frame_ranges(index_frames(tmp_path, blue_frames, skin_prescreen=False)["tracks"])

    assert without_prescreen == [(pytest.approx(43, abs=5), 110)]
    assert with_prescreen == [(pytest.approx(without_prescreen[0][0], abs=1), 110)]


@pytest.mark.parametrize(("height_fraction", "settings"), [(0.075, {}), (1.0, {}), (0.05, {"min_face": 0.04})])
def test_faces_from_min_size_to_full_frame_are_detected(tmp_path, height_fraction, settings):
    scale = height_fraction * 540 / 80
    matrix = np.array([[scale, 0, 480 - 240 * scale], [0, scale, 270 - 135 * scale]])
    frame = cv2.warpAffine(render_scene(("admiral", 240, 135, 80)), matrix, (960, 540))

    tables = index_frames(tmp_path, [frame] * 12, **settings)

    assert [track["height"] / 540 for track in tables["tracks"]] == [pytest.approx(height_fraction, rel=0.2)]


def test_min_face_excludes_smaller_faces(tmp_path):
    tables = index_frames(tmp_path, [render_scene(FIRST_PERSON, SMALL_PERSON)] * 12, min_face=0.25)

    centers_x = [get_face_center(faces[0])[0] for faces in group_faces_by_track(tables)]
    assert [round(x, -2) for x in centers_x] == [200]


@pytest.mark.parametrize("tint", [(1, 1, 1), (0.6, 0.8, 1.2), (0.25, 0.25, 0.25)], ids=["gray", "tinted", "dark"])
def test_face_in_monochrome_video_is_detected(tmp_path, tint):
    frames = [render_scene(("admiral", min(8 * i - 200, 200), 130, 70)) for i in range(70)]
    monochrome_frames = [(frame.mean(axis=2, keepdims=True) * tint).clip(0, 255).astype(np.uint8) for frame in frames]

    tables = index_frames(tmp_path, monochrome_frames)

    assert get_frame_ranges(tables["tracks"]) == [(pytest.approx(26, abs=4), 70)]
