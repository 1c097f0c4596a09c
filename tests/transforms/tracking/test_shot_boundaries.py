"""Shot boundaries in synthetic video, and their effect on tracks."""

import cv2
import numpy as np
import pytest

from tests.support.commands import get_frame_ranges
from tests.support.synthetic_speech import generate_syllables, render_talking_frames
from tests.support.tracking import FIRST_PERSON, SECOND_PERSON, get_interpolated_frames, index_frames
from tests.support.videos import HEIGHT, WIDTH, render_dissolve, render_scene


def test_cut_splits_shot_and_track(tmp_path):
    frames = [render_scene(FIRST_PERSON)] * 33 + [render_scene(SECOND_PERSON, background="brick.png")] * 30

    tables = index_frames(tmp_path, frames)

    assert get_frame_ranges(tables["shots"]) == get_frame_ranges(tables["tracks"]) == [(0, 33), (33, 63)]


def test_cut_with_same_background_splits_track(tmp_path):
    tables = index_frames(tmp_path, [render_scene(FIRST_PERSON)] * 33 + [render_scene(SECOND_PERSON)] * 30)

    assert get_frame_ranges(tables["tracks"]) == [(0, 33), (33, 63)]


@pytest.mark.parametrize("dissolve_frames", [6, 15, 30])
@pytest.mark.parametrize("second_background", ["brick.png", "rocket.jpg"], ids=["new background", "same background"])
def test_dissolve_splits_track(tmp_path, dissolve_frames, second_background):
    before = render_scene(FIRST_PERSON)
    after = render_scene(SECOND_PERSON, background=second_background)

    tables = index_frames(tmp_path, [before] * 40 + render_dissolve(before, after, dissolve_frames) + [after] * 40)

    (first_start, first_end), (second_start, second_end) = get_frame_ranges(tables["tracks"])
    assert (first_start, second_end) == (0, 80 + dissolve_frames)
    assert 40 <= first_end <= second_start <= 40 + dissolve_frames
    if second_background == "brick.png":
        expected_boundary = pytest.approx(40 + dissolve_frames / 2, abs=dissolve_frames / 2)
        assert [shot["start_frame"] for shot in tables["shots"]] == [0, expected_boundary]


def test_fade_through_black_ends_shot(tmp_path):
    scene = render_scene(FIRST_PERSON, background="coffee.png")
    black = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    fade = render_dissolve(scene, black, 15) + [black] * 20 + render_dissolve(black, scene, 15)

    tables = index_frames(tmp_path, [scene] * 30 + fade + [scene] * 30)

    first_shot, *_, last_shot = tables["shots"]
    assert first_shot["max_faces"] == last_shot["max_faces"] == 1
    assert [track["shot_id"] for track in tables["tracks"]] == [0, len(tables["shots"]) - 1]


@pytest.mark.parametrize(("flash_frames", "brightness"), [(1, 90), (2, 255), (4, 255)])
def test_flash_is_not_a_cut(tmp_path, flash_frames, brightness):
    frame = render_scene(FIRST_PERSON)
    flash = cv2.add(frame, (brightness,) * 3)

    tables = index_frames(tmp_path, [frame] * 30 + [flash] * flash_frames + [frame] * 30)

    assert get_frame_ranges(tables["shots"]) == get_frame_ranges(tables["tracks"]) == [(0, 60 + flash_frames)]
    if brightness == 255:
        assert get_interpolated_frames(tables) == list(range(30, 30 + flash_frames))


def test_caption_overlay_is_not_a_cut(tmp_path):
    frame = render_scene(("astronaut", 240, 100, 90))
    captioned = cv2.rectangle(frame.copy(), (20, 200), (460, 255), (250, 250, 250), cv2.FILLED)
    cv2.putText(captioned, "BREAKING NEWS", (40, 240), cv2.FONT_HERSHEY_SIMPLEX, 1.3, (200, 0, 0), 3)
    frames = [frame] * 30 + [captioned] * 30 + render_dissolve(captioned, frame, 10) + [frame] * 30

    tables = index_frames(tmp_path, frames)

    assert get_frame_ranges(tables["shots"]) == get_frame_ranges(tables["tracks"]) == [(0, 100)]


def test_fast_pan_is_not_a_cut(tmp_path):
    panorama = np.hstack([render_scene(background=name) for name in ("coffee.png", "rocket.jpg", "brick.png")])
    offsets = [0] * 10 + list(range(0, 960, 24))

    tables = index_frames(tmp_path, [panorama[:, x : x + WIDTH] for x in offsets])

    assert len(tables["shots"]) == 1


@pytest.mark.parametrize("pixels_per_frame", [1, 2])
def test_slow_pan_over_fine_texture_is_not_a_dissolve(tmp_path, pixels_per_frame):
    spots = np.random.default_rng(0).integers(256, size=(27, 70, 3), dtype=np.uint8)
    texture = cv2.resize(spots, (WIDTH + 200, HEIGHT))

    tables = index_frames(tmp_path, [texture[:, x : x + WIDTH] for x in pixels_per_frame * np.arange(50)])

    assert len(tables["shots"]) == 1


def test_camera_sway_is_not_a_dissolve(tmp_path):
    silence = generate_syllables(0)
    people = [("astronaut", 125, 105, 90, silence), ("admiral", 355, 105, 90, silence)]
    frames = list(render_talking_frames(4 + np.arange(200) / 25, *people, bust=True))

    tables = index_frames(tmp_path, frames)

    assert get_frame_ranges(tables["shots"]) == [(0, 200)]
