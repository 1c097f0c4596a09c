"""The `index` command and Python call."""

import json
import os
import shutil
import subprocess
import sys

import duckdb
import numpy as np
import pyarrow.parquet as pq
import pytest

import facetracks
from facetracks import SCHEMAS
from tests.support.commands import ROOT, get_face_center, get_frame_ranges, index_in_process, read_tables, run_command
from tests.support.videos import CARPHONE, HEIGHT, WIDTH, load_test_face, render_scene, write_audio_only, write_video


def read_videos_by_name(index_directory):
    return {os.path.basename(video["path"]): video for video in read_tables(index_directory)["videos"]}


def test_summary_and_video_row_describe_the_sample(sample_video, sample_video_index):
    index_directory, result = sample_video_index

    (video,) = read_tables(index_directory)["videos"]

    assert (result.returncode, result.stderr) == (0, "")
    assert "Indexed 1 video, 8 s, 3 tracks, 0 failed" in result.stdout
    assert str(index_directory) in result.stdout
    expected = {"path": str(sample_video), "status": "ok", "error": None, "width": WIDTH, "height": HEIGHT}
    expected |= {"frames": 200, "duration": 8.0, "fps": 25.0, "codec": "h264", "sound": None}
    assert {name: video[name] for name in expected} == expected
    assert facetracks.Settings(**json.loads(video["settings"])) == facetracks.Settings()


def test_shots_tracks_and_faces_match_the_sample(sample_video_index):
    tables = read_tables(sample_video_index[0])

    dissolve_frame = tables["shots"][2]["start_frame"]
    assert 141 <= dissolve_frame <= 149
    assert get_frame_ranges(tables["shots"]) == [(0, 60), (60, dissolve_frame), (dissolve_frame, 200)]
    assert [(track["shot_id"], track["start_frame"]) for track in tables["tracks"]] == [(0, 0), (1, 60), (1, 60)]
    for face in tables["faces"]:
        assert face["time"] == pytest.approx(face["frame"] / 25)
        if face["frame"] < 140:
            expected_centers = (150 + face["frame"], 130), (120, 105 + face["frame"] / 4), (350, 140)
            assert get_face_center(face) == pytest.approx(expected_centers[face["track_id"]], abs=9)
            assert face["is_best"] == (face["track_id"] != 2)
            assert face["x"] < face["left_eye_x"] < face["nose_x"] < face["right_eye_x"] < face["x"] + face["w"]
            assert face["y"] < face["left_eye_y"] < face["nose_y"] < face["mouth_y"] < face["y"] + face["h"]


def test_files_are_plain_parquet(sample_video_index):
    index_directory, _ = sample_video_index

    for name, schema in SCHEMAS.items():
        (path,) = (index_directory / name).iterdir()
        assert pq.read_schema(path).equals(schema)
        assert pq.read_schema(path).metadata[b"facetracks.format_version"] == b"1"
        assert pq.read_metadata(path).row_group(0).column(0).compression == "ZSTD"
    face_keys = [(row["track_id"], row["frame"]) for row in pq.read_table(index_directory / "faces").to_pylist()]
    assert face_keys == sorted(face_keys)
    best_faces_per_frame = f"SELECT DISTINCT sum(is_best::INT) FROM '{index_directory}/faces/*.parquet' GROUP BY frame"
    assert duckdb.sql(best_faces_per_frame).fetchall() == [(1,)]
    assert [path.name for path in (index_directory / "_work").iterdir() if path.name != "lock"] == []


def test_manual_defines_every_column():
    manual = (ROOT / "docs/tables.md").read_text()

    assert [name for schema in SCHEMAS.values() for name in schema.names if f"| `{name}` |" not in manual] == []


def test_process_count_and_chunk_length_do_not_change_tracks(sample_video, sample_video_index, tmp_path):
    facetracks.index(sample_video, tmp_path / "one", facetracks.Settings(chunk_seconds=2), processes=1)
    arguments = "--chunk-seconds", 2, "--runner", "DirectRunner", "--direct_num_workers=3", sample_video
    assert run_command("index", "--output", tmp_path / "three", *arguments).returncode == 0

    chunked_tables = read_tables(tmp_path / "one")
    default_tables = read_tables(sample_video_index[0])
    assert read_tables(tmp_path / "three") == chunked_tables
    assert chunked_tables["shots"] == default_tables["shots"]
    assert get_frame_ranges(chunked_tables["tracks"]) == get_frame_ranges(default_tables["tracks"])


def test_real_talking_head_is_one_shot_and_one_track(tmp_path):
    tables = index_in_process(shutil.copy(CARPHONE, tmp_path))

    assert get_frame_ranges(tables["shots"]) == get_frame_ranges(tables["tracks"]) == [(0, 120)]
    assert not any(face["interpolated"] for face in tables["faces"])


def test_bad_inputs_fail_individually_with_a_reason(sample_video, tmp_path):
    shutil.copy(sample_video, tmp_path / "a.mp4")
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "text.mp4").write_text("Not a video.\n" * 500)
    (tmp_path / "noise.ts").write_bytes(np.random.default_rng(0).bytes(100_000))
    (tmp_path / "playlist.mp4").write_text("ffconcat version 1.0\nfile a.mp4\n")
    shutil.copy(ROOT / "LICENSE", tmp_path / "license.txt")
    image = load_test_face("astronaut")
    write_video(tmp_path / "still.png", [image], "png", setup=lambda stream: setattr(stream.cctx, "pix_fmt", "rgb24"))
    write_audio_only(tmp_path / "radio.ts")
    write_audio_only(tmp_path / "album.flac", cover=image)
    os.mkfifo(tmp_path / "pipe.mp4")
    expected_reasons = {
        "missing.mp4": "No such file",
        "empty.mp4": "empty",
        **dict.fromkeys(("text.mp4", "noise.ts", "playlist.mp4", "license.txt"), "not a video"),
        "still.png": "still image",
        **dict.fromkeys(("radio.ts", "album.flac"), "audio only"),
        "pipe.mp4": "not a regular file",
    }

    result = run_command("index", *expected_reasons, "a.mp4", "--output", "out", cwd=tmp_path)

    assert result.returncode == 1
    assert len(result.stderr.splitlines()) == len(expected_reasons)
    videos = read_videos_by_name(tmp_path / "out")
    assert (videos["a.mp4"]["status"], videos["a.mp4"]["track_count"]) == ("ok", 3)
    for name, reason in expected_reasons.items():
        assert videos[name]["status"] == "failed"
        assert reason in videos[name]["error"]
        assert f"{name}: {videos[name]['error']}" in result.stderr


def test_url_credentials_are_redacted_in_tables_and_messages(tmp_path):
    result = run_command("index", "nowhere://user:hunter2@host/a.mp4?token=hunter2", "--output", tmp_path)

    (video,) = read_tables(tmp_path)["videos"]
    assert (video["status"], video["path"]) == ("failed", "nowhere://host/a.mp4")
    assert "hunter2" not in f"{video}{result.stdout}{result.stderr}"


def test_video_without_faces_has_valid_empty_tables(tmp_path):
    backgrounds = "coffee.png", "rocket.jpg", "motorcycle_left.png"
    frames = [render_scene(background=name) for name in backgrounds for _ in range(20)]

    summary = facetracks.index([write_video(tmp_path / "scenery.mp4", frames)], tmp_path / "out")

    assert (summary.ok, summary.videos, summary.tracks) == (True, 1, 0)
    for name in ("tracks", "faces"):
        assert pq.read_table(tmp_path / "out" / name).equals(SCHEMAS[name].empty_table())


def test_directories_patterns_and_unusual_names_are_expanded(tmp_path):
    frame = render_scene(("admiral", 240, 130, 90))
    names = ["-dash.mp4", "é [1] 'a' \"b\".MP4", "12:30.mov", "a/same.mp4", "a/b/same.mp4", "no_extension"]
    if sys.platform == "linux":
        names.append(os.fsdecode(b"caf\xe9.mp4"))
    for frame_count, name in enumerate(names, 10):
        clip = write_video(tmp_path / "clip.mp4", [frame] * frame_count)
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(clip, tmp_path / "in" / name)
    for name in ("notes.txt", "a/same.srt", "a/same.eaf"):
        (tmp_path / "in" / name).write_text("1\n00:00:00,100 --> 00:00:00,300\nHello\n")

    result = run_command("index", "-dash.mp4", names[1], "a/**/*.mp4", ".", "--output", "out", cwd=tmp_path / "in")

    assert (result.returncode, result.stderr) == (0, "")
    assert "2 files ignored" in result.stdout  # the SRT file is used
    videos = read_tables(tmp_path / "in/out")["videos"]
    assert len({video["video_id"] for video in videos}) == len(videos) == len(names)
    assert {video["track_count"] for video in videos} == {1}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--min-face", 7], "fraction of the image height"),
        (["--min_face=0.1"], "--min_face"),
        (["--min-score", 1], "below 1"),
        (["--sound-track", 0], "must be at least 1, got 0"),
    ],
)
def test_usage_error_exits_with_2(sample_video, tmp_path, arguments, message):
    result = run_command("index", sample_video, "--output", tmp_path / "out", *arguments)

    assert result.returncode == 2
    assert message in result.stderr
    assert not (tmp_path / "out").exists()


def test_local_job_opens_no_socket(sample_video, tmp_path):
    program = f"""
import sys
import grpc
import facetracks
sys.addaudithook(lambda event, _: event in ("socket.connect", "urllib.Request") and print("SOCKET", event))
grpc.server = lambda *arguments, **options: print("SOCKET grpc")
print(facetracks.index({str(sample_video)!r}, "out", beam_arguments=["--runner=DirectRunner"]).ok)
"""

    result = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)

    assert (result.stdout, result.stderr) == ("True\n", "")
