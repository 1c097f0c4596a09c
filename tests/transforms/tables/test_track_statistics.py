"""The `motion`, `sharpness` and `is_still` columns of `tracks`."""

import shutil

import cv2
import numpy as np
import pyarrow as pa
import pytest

from facetracks.transforms.tables.track_statistics import detect_still_tracks
from tests.support.commands import index_in_process
from tests.support.synthetic_speech import generate_syllables, render_talking_frames
from tests.support.tracking import index_frames
from tests.support.videos import CARPHONE, render_scene, write_video


def test_motion_separates_person_from_photo_and_sharpness_detects_blur(tmp_path):
    photo_frames = [render_scene(("astronaut", 200 + i, 130, 90 + i / 3)) for i in range(60)]
    blurred_path = write_video(tmp_path / "blurred.mp4", [cv2.blur(frame, (7, 7)) for frame in photo_frames])
    person_path = shutil.copy(CARPHONE, tmp_path / "person.mp4")

    (photo_track,) = index_frames(tmp_path, photo_frames)["tracks"]
    (blurred_track,) = index_in_process(blurred_path)["tracks"]
    (person_track,) = index_in_process(person_path)["tracks"]

    assert photo_track["motion"] < 0.01 < person_track["motion"]
    assert blurred_track["sharpness"] < 0.6 * photo_track["sharpness"]


@pytest.mark.parametrize("fast", [False, True])
def test_is_still_is_false_for_silent_lip_motion_and_true_for_zoomed_photo(tmp_path, fast):
    talking_person = ("admiral", 240, 95, 105, generate_syllables(1, (0, 3)))
    talking_frames = list(render_talking_frames(np.arange(75) / 25, talking_person, bust=True))
    photo_frames = [
        render_scene(("astronaut", 200 + i / 2, 130, 90 + i / 4), background="brick.png", bust=True) for i in range(75)
    ]

    tables = index_frames(tmp_path, talking_frames + photo_frames, fast=fast)

    assert [track["is_still"] for track in tables["tracks"]] == [False, True]


def test_is_still_is_false_for_person_who_only_sways(tmp_path):
    frames = [render_scene(("admiral", 240 + np.sin(i / 8), 95, 105), bust=True) for i in range(60)]

    (track,) = index_frames(tmp_path, frames)["tracks"]

    assert track["motion"] < 0.006
    assert not track["is_still"]


def test_detect_still_tracks_rejects_single_frame_at_low_frame_rate():
    columns = {"is_still": [True, True], "speaking_time": [0.0, 0.0], "duration": [2.0, 2.0]}
    tracks = pa.table(columns | {"start_frame": [5, 5], "end_frame": [6, 7]})

    assert detect_still_tracks(tracks).tolist() == [False, True]
