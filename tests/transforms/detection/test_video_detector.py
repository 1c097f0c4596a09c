"""`VideoFaceDetector`: latency, dropped frames and the skin prescreen's counter."""

from dataclasses import replace

import numpy as np
import pytest

from facetracks import Settings
from facetracks.models.arrays import LANDMARKS
from facetracks.transforms.tracking.tracker import Tracker
from tests.support.tracking import FRAME_RATE, create_video_detector, decode_frames, detect_faces
from tests.support.videos import HEIGHT, WIDTH

FRAME_COUNT = 200


@pytest.fixture(scope="module")
def frames(sample_video):
    return decode_frames(sample_video)


@pytest.fixture(scope="module")
def unfiltered_observations(frames):
    return detect_faces(frames)


def track_faces(observations, **settings):
    """Return the frame numbers at which shots start, and the rows of each track."""
    tracker = Tracker(Settings(**settings), (WIDTH, HEIGHT), FRAME_RATE)
    results = [tracker.push(observations, np.zeros(len(observations.frame_records), bool)), tracker.flush()]
    shot_starts = np.flatnonzero(np.concatenate([result.starts_shot for result in results]))
    faces = np.concatenate([result.faces for result in results])
    return shot_starts.tolist(), [faces[faces["track"] == track_id] for track_id in np.unique(faces["track"])]


def get_first_and_last_frames(tracks):
    return [(int(track["frame"][0]), int(track["frame"][-1])) for track in tracks]


@pytest.mark.parametrize("kept_count", [FRAME_COUNT, 50])
def test_take_observations_lags_by_less_than_two_seconds(frames, kept_count):
    detector = create_video_detector()
    taken_count = 0

    for number, frame in enumerate(frames):
        add_frame = detector.push if number < kept_count else detector.drop
        add_frame(frame)
        taken_count += len(detector.take_observations().frame_records)
        assert number - taken_count < (2 if number < kept_count else 2.5) * FRAME_RATE
    detector.flush()

    assert taken_count + len(detector.take_observations().frame_records) == FRAME_COUNT


@pytest.mark.parametrize("step", [2, 5, 10])
def test_drop_between_regular_frames_keeps_shots_and_interpolates_tracks(frames, unfiltered_observations, step):
    expected_shot_starts, expected_tracks = track_faces(unfiltered_observations)

    observations = detect_faces(frames, lambda number: number % step == 0)
    shot_starts, tracks = track_faces(observations)

    assert observations.frame_records["is_dropped"].tolist() == [number % step != 0 for number in range(FRAME_COUNT)]
    assert not (observations.detections["frame"] % step).any()
    assert shot_starts == expected_shot_starts
    assert len(tracks) == len(expected_tracks) == 3
    for track, expected in zip(tracks, expected_tracks):
        assert track["frame"][0] == expected["frame"][0]
        assert track["frame"][-1] == pytest.approx(expected["frame"][-1], abs=step)
        assert track["interpolated"].tolist() == (track["frame"] % step != 0).tolist()
        assert track["lip_motion"][1:].any(axis=1).all()
        np.testing.assert_allclose(track["face"][:50, LANDMARKS], expected["face"][:50, LANDMARKS], atol=4)


def test_drop_in_fast_mode_keeps_tracks(frames):
    observations = detect_faces(frames, lambda number: number % 5 == 0, fast=True)

    _, tracks = track_faces(observations, fast=True)

    assert get_first_and_last_frames(tracks) == [(0, 55), *[(60, pytest.approx(140, abs=5))] * 2]


def test_drop_of_all_but_one_frame_per_second_gives_single_frame_tracks(frames):
    observations = detect_faces(frames, lambda number: number % FRAME_RATE == 0)

    _, tracks = track_faces(observations)

    assert [track["frame"].tolist() for track in tracks] == [[0], [25], [50], [75], [75], [100], [100], [125], [125]]


@pytest.mark.parametrize(
    ("dropped", "expected"), [(range(20, 31), [(0, 59)]), (range(20, 40), [(0, 19), (40, 59)])], ids=["short", "long"]
)
def test_drop_of_range_splits_track_only_beyond_max_gap(frames, dropped, expected):
    observations = detect_faces(frames[:60], lambda number: number not in dropped)

    _, tracks = track_faces(observations)

    assert get_first_and_last_frames(tracks) == expected
    assert not np.isin(observations.detections["frame"], dropped).any()


def test_drop_of_all_frames_keeps_frame_records_and_shots(frames, unfiltered_observations):
    expected_records = unfiltered_observations.frame_records.copy()
    expected_records["is_dropped"] = True
    expected_shot_starts, _ = track_faces(unfiltered_observations)

    observations = detect_faces(frames, lambda number: False)

    np.testing.assert_array_equal(observations.frame_records, expected_records)
    assert len(observations.detections) == len(observations.head_crops) == 0
    assert track_faces(observations) == (expected_shot_starts, [])


def test_drop_records_damage_and_caption_codes(frames):
    damaged_frame = replace(frames[1], damaged_frame_count=2, caption_codes=b"\xfc\x01\x02")

    observations = detect_faces([frames[0], damaged_frame], lambda number: number == 0)

    assert observations.frame_records["damage"].tolist() == [0, 2]
    assert observations.caption_codes["frame"].tolist() == [1]
    assert observations.caption_codes["code"].tolist() == [[0xFC, 1, 2]]


@pytest.mark.parametrize("skin_prescreen", [True, False])
def test_skin_rejected_window_count_is_positive_only_with_prescreen(frames, skin_prescreen):
    detector = create_video_detector(skin_prescreen=skin_prescreen)

    for frame in frames:
        detector.push(frame)
    detector.flush()

    assert isinstance(detector.skin_rejected_window_count, int)
    assert (detector.skin_rejected_window_count > 0) == skin_prescreen
