"""Runs each script in examples/."""

import subprocess
import sys

import pytest

import facetracks
from tests.support.commands import ROOT, get_face_center, get_frame_ranges, read_tables


def run_example(name, *arguments):
    command = [sys.executable, ROOT / "examples" / name, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_separate_stages_gives_the_tables_of_index(sample_video, sample_video_index, tmp_path):
    output = run_example("separate_stages.py", tmp_path, sample_video)

    assert output == f"ok 3 {sample_video}\n"
    assert read_tables(tmp_path) == read_tables(sample_video_index[0])


def test_filter_frames_gives_clips_of_the_right_frames(sample_video, tmp_path):
    run_example("filter_frames.py", tmp_path / "index", 3, 5, sample_video)

    assert get_frame_ranges(read_tables(tmp_path / "index")["tracks"]) == [(75, 125)] * 2
    options = facetracks.ExportOptions("syncnet", speaking_only=False, min_height=1)
    result = facetracks.export(tmp_path / "index", tmp_path / "corpus", options)
    assert result.ok
    assert set(get_frame_ranges(result.clips.to_pylist())) == {(75, 125)}


def test_face_column_adds_the_brightness(sample_video, tmp_path):
    run_example("face_column.py", tmp_path, sample_video.parent / "*.mp4")

    rows = facetracks.Index(tmp_path).sql("SELECT min(brightness), max(brightness), count(brightness) FROM faces")
    minimum, maximum, count = rows.to_pylist()[0].values()
    assert 60 < minimum < maximum < 200
    assert count > 200


def test_own_detector_tracks_the_moving_face(sample_video, sample_video_index, tmp_path):
    run_example("own_detector.py", tmp_path, sample_video)

    faces = [face for face in read_tables(tmp_path)["faces"] if face["track_id"] == 0]
    assert len(faces) > 50
    for face in faces:
        assert get_face_center(face) == pytest.approx((150 + face["frame"], 130), abs=15)
        assert face["w"] == pytest.approx(face["h"], abs=1)  # the LBP cascade's boxes are square, unlike ours


def test_read_face_tracks_prints_the_screen_time(sample_video_index):
    index_directory, _ = sample_video_index

    lines = run_example("read_face_tracks.py", index_directory).splitlines()

    query = "SELECT round(sum(duration), 2) AS seconds FROM tracks GROUP BY person_id"
    expected = facetracks.Index(index_directory).sql(query)["seconds"].to_pylist()
    assert sorted(float(line.split()[2]) for line in lines) == sorted(expected)
