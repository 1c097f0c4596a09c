import os
from dataclasses import replace

import apache_beam as beam
import pyarrow as pa
import pytest
from apache_beam.testing.util import assert_that, equal_to

import facetracks
from tests.support.commands import get_face_center, get_frame_ranges, read_tables, score_in_process
from tests.support.pipelines import SETTINGS, create_pipeline, decode_videos, run_six_transforms


def is_after_frame_70(frame):
    return frame.number >= 70


def delete_frames_before_70(run):
    run.frames[:] = filter(is_after_frame_70, run.frames)
    return run


def blank_in_place(frame):
    frame.picture.planes[0][:] = 0
    return frame


def test_faces_have_named_columns_and_source_frame_numbers(sample_video):
    with create_pipeline() as pipeline:
        faces = (
            decode_videos(pipeline, sample_video)
            | facetracks.ScoreFaces()
            | beam.FlatMap(lambda run: run.faces.to_pylist())
            | beam.Filter(lambda face: face["frame"] == 110)
            | beam.Map(lambda face: (face["time"], get_face_center(face)[0] // 100, face["score"] > 0.9))
        )
        assert_that(faces, equal_to([(4.4, 1, True), (4.4, 3, True)]))


@pytest.mark.parametrize(
    "frame_step",
    [
        beam.Map(lambda run: run.filter_frames(is_after_frame_70)),
        beam.Map(lambda run: replace(run, frames=[frame for frame in run.frames if is_after_frame_70(frame)])),
        beam.Map(lambda run: run.filter_frames(is_after_frame_70)) | beam.Filter(lambda run: bool(run.frames)),
        beam.Map(delete_frames_before_70),
    ],
    ids=["filter_frames", "list of frames", "dropped run", "in place"],
)
def test_dropped_frames_do_not_renumber_the_rest(sample_video, sample_video_index, tmp_path, frame_step):
    expected = read_tables(sample_video_index[0])

    run_six_transforms(sample_video, tmp_path, frame_step=frame_step)

    tables = read_tables(tmp_path)
    assert (tables["videos"][0]["status"], tables["videos"][0]["frames"]) == ("ok", 200)
    assert tables["videos"][0]["fingerprint"] is None
    assert get_frame_ranges(tables["shots"]) == get_frame_ranges(expected["shots"])
    assert get_frame_ranges(tables["tracks"]) == [(70, track["end_frame"]) for track in expected["tracks"][1:]]
    assert all(face["time"] == pytest.approx(face["frame"] / 25) for face in tables["faces"])


def test_detector_receives_mapped_pixels(sample_video, tmp_path):
    def mask_right_half(frame):
        rgb = frame.rgb
        rgb[:, 280:] = 0
        return frame.with_rgb(rgb)

    run_six_transforms(sample_video, tmp_path, frame_step=beam.Map(lambda run: run.map_frames(mask_right_half)))

    assert [track["start_frame"] for track in read_tables(tmp_path)["tracks"]] == [0, 60]


def test_face_columns_belong_to_their_own_face_and_frame(sample_video, tmp_path):
    columns = {
        "center_x": lambda frame, face: face.x + face.w / 2,
        pa.field("label", pa.string()): lambda frame, face: f"frame {frame.number}",
    }

    run_six_transforms(sample_video, tmp_path, face_columns=columns)

    measured_faces = [face for face in read_tables(tmp_path)["faces"] if not face["interpolated"]]
    assert len(measured_faces) > 200
    for face in measured_faces:
        assert face["center_x"] == pytest.approx(get_face_center(face)[0], abs=5)
        assert face["label"] == f"frame {face['frame']}"


def test_face_column_with_a_standard_name_is_refused():
    with pytest.raises(facetracks.UsageError, match="already has a column Score"):
        facetracks.ScoreFaces(face_columns={"Score": len})


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda frame: 1 / 0, "ZeroDivisionError"),
        (lambda frame: None, "needs a Frame"),
        (blank_in_place, "read-only"),
        (lambda frame: frame.with_rgb(frame.rgb[:100]), "aspect ratio"),
    ],
)
def test_error_in_a_user_function_fails_the_pipeline_and_writes_no_rows(sample_video, tmp_path, function, message):
    with pytest.raises(RuntimeError, match=message):
        run_six_transforms(sample_video, tmp_path, frame_step=beam.Map(lambda run: run.map_frames(function)))

    assert not (tmp_path / "videos").exists()


@pytest.mark.parametrize("detector", [lambda rgb: [(1, 2, 3, 4)], lambda rgb: ({}["bug"] for _ in rgb)])
def test_error_in_a_user_detector_fails_the_pipeline(sample_video, tmp_path, detector):
    with pytest.raises(RuntimeError, match="detect"):
        run_six_transforms(sample_video, tmp_path, detector=detector)

    assert not (tmp_path / "videos").exists()


def test_frame_list_with_repeated_numbers_is_refused(sample_video, tmp_path):
    def rebuild_frames(run):
        return replace(run, frames=[facetracks.Frame(frame.picture, frame.pts_seconds) for frame in run.frames])

    with pytest.raises(RuntimeError, match="frame numbers repeat"):
        run_six_transforms(sample_video, tmp_path, frame_step=beam.Map(rebuild_frames))


def test_crash_fails_only_one_run(sample_video, tmp_path):
    def crash_at_frame_160(frame):
        return frame.number != 160 or os.abort()

    run_six_transforms(sample_video, tmp_path, frame_step=beam.Map(lambda run: run.filter_frames(crash_at_frame_160)))

    (video,) = read_tables(tmp_path)["videos"]
    assert (video["status"], video["frames"], video["track_count"]) == ("partial", 200, 3)
    assert "crashed in score_run" in video["error"]


def test_checkpoints_of_an_interrupted_job_are_used(sample_video, tmp_path):
    score_in_process(sample_video, tmp_path, SETTINGS)
    checkpoints = sorted(tmp_path.glob("_work/*/*.npz"))
    checkpoints[0].write_bytes(checkpoints[-1].read_bytes())  # the last chunk has 40 frames and no faces

    run_six_transforms(sample_video, tmp_path)

    assert min(face["frame"] for face in read_tables(tmp_path)["faces"]) == 40


def test_second_job_scores_nothing_unless_it_has_user_code(sample_video, tmp_path):
    assert run_six_transforms(sample_video, tmp_path)["chunks"] == 4
    assert run_six_transforms(sample_video, tmp_path) == {}
    assert run_six_transforms(sample_video, tmp_path, face_columns={"one": lambda *_: 1})["chunks"] == 4
    assert run_six_transforms(sample_video, tmp_path, face_columns={"one": lambda *_: 2})["chunks"] == 4
    assert {face["one"] for face in read_tables(tmp_path)["faces"]} <= {2, None}


def test_fast_mode_gives_the_tables_of_the_command(sample_video, tmp_path):
    settings = facetracks.Settings(fast=True)
    facetracks.index(sample_video, tmp_path / "command", settings)

    run_six_transforms(sample_video, tmp_path / "transforms", settings=settings)

    assert read_tables(tmp_path / "transforms") == read_tables(tmp_path / "command")
