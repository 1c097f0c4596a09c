"""`--fast`, compared with the default mode on the same files."""

from pathlib import Path

import numpy as np
import pytest

import facetracks
from tests.support.commands import get_frame_ranges, index_in_process, run_command
from tests.support.synthetic_speech import (
    generate_syllables,
    render_talking_frames,
    synthesize_voice,
    write_speaker_video,
    write_video_with_audio,
)
from tests.support.tracking import index_frames
from tests.support.versions import update_video_row
from tests.support.videos import render_frame_number, render_scene, write_video

FIXED_B_FRAMES = "b-adapt=0:bframes=3:scenecut=0"
TS_PACKET_BYTES = 188


@pytest.mark.parametrize("cut_frame", [45, 46, 47])
def test_fast_mode_matches_default_tracks_and_interpolates_most_rows(tmp_path, cut_frame):
    frames = [render_scene(("astronaut", 150 + i, 130, 90)) for i in range(cut_frame)]
    frames += [render_scene(("admiral", 300 - i / 2, 120, 100), background="brick.png") for i in range(50)]
    path = write_video(tmp_path / "clip.mp4", frames, options={"x264-params": FIXED_B_FRAMES, "g": "100"})
    expected_ranges = [(0, cut_frame), (cut_frame, cut_frame + 50)]

    default = index_in_process(path)
    fast = index_in_process(path, fast=True)

    assert get_frame_ranges(default["tracks"]) == expected_ranges
    assert get_frame_ranges(fast["shots"]) == get_frame_ranges(fast["tracks"]) == expected_ranges
    assert [face["time"] for face in fast["faces"]] == [face["time"] for face in default["faces"]]
    for face, expected_face in zip(fast["faces"], default["faces"]):
        assert abs(face["nose_x"] - expected_face["nose_x"]) < 3
    assert not any(face["interpolated"] for face in default["faces"])
    assert 0.55 < np.mean([face["interpolated"] for face in fast["faces"]]) < 0.85


@pytest.mark.parametrize(("pixels_per_frame", "motion_start_frame"), [(14, 26), (16, 30)])
def test_fast_mode_keeps_track_of_accelerating_face(tmp_path, pixels_per_frame, motion_start_frame):
    elapsed_frames = np.maximum(np.arange(110) - motion_start_frame, 0)
    centers_x = 240 + 150 * np.sin(elapsed_frames * pixels_per_frame / 150)

    tables = index_frames(tmp_path, [render_scene(("astronaut", x, 130, 70)) for x in centers_x], fast=True)

    assert get_frame_ranges(tables["tracks"]) == [(0, 110)]


@pytest.mark.parametrize(
    ("codec", "options", "frame_rate"),
    [("libx264", {"x264-params": FIXED_B_FRAMES}, 2), ("mpeg2video", {"bf": "15"}, 25)],
)
def test_fast_mode_keeps_track_through_long_run_of_b_frames(tmp_path, codec, options, frame_rate):
    frames = [render_scene(("astronaut", 150 + i / 2, 130, 90)) for i in range(80)]
    path = write_video(tmp_path / "clip.mkv", frames, codec, options | {"g": "80"}, frame_rate)

    tables = index_in_process(path, fast=True)

    assert get_frame_ranges(tables["tracks"]) == [(0, 80)]


@pytest.mark.parametrize("damage", ["missing packets", "truncated"])
@pytest.mark.parametrize(("file_name", "codec"), [("clip.ts", "libx264"), ("clip.mpg", "mpeg2video")])
def test_fast_mode_matches_default_frame_count_and_status_on_damaged_file(tmp_path, file_name, codec, damage):
    frames = [render_frame_number(number) for number in range(120)]
    path = write_video(tmp_path / file_name, frames, codec, {"bf": "2", "g": "60"})
    data = path.read_bytes()
    damage_start = len(data) * 2 // 3 // TS_PACKET_BYTES * TS_PACKET_BYTES
    damage_end = len(data) if damage == "truncated" else damage_start + 12 * TS_PACKET_BYTES
    path.write_bytes(data[:damage_start] + data[damage_end:])

    (default_video,) = index_in_process(path)["videos"]
    (fast_video,) = index_in_process(path, fast=True)["videos"]

    for column in ("frames", "status", "error"):
        assert fast_video[column] == default_video[column]


def test_fast_mode_measures_no_speech_and_cannot_be_exported(tmp_path):
    speech = generate_syllables(1, (0, 4))
    times = np.arange(100) / 25
    frames = list(render_talking_frames(times, ("admiral", 240, 95, 105, speech), bust=True))
    video_path = write_video_with_audio(tmp_path / "clip.mp4", times, frames, synthesize_voice(speech, 4))
    index_directory = tmp_path / "index"
    all_tracks = facetracks.ExportOptions("syncnet")
    no_tracks = facetracks.ExportOptions("syncnet", where="height > 1000")

    result = run_command("index", video_path, "--output", index_directory, "--fast")

    assert result.returncode == 0, result.stderr
    index = facetracks.Index(index_directory)
    assert index.table("faces")["speaking"].null_count == 100
    assert index.table("thumbnails").num_rows == 1
    assert index.table("videos")["sound"].null_count == 0
    assert "no speech was measured in 1 video" in run_command("query", index_directory, "talking-heads").stderr
    assert len(facetracks.convert(index_directory, tmp_path / "ava", "ava").failed) == 1
    export_summary = facetracks.export(index_directory, tmp_path / "corpus", all_tracks, dry_run=True)
    assert export_summary.failed == [(str(video_path), "indexed with --fast, which measures too few frames")]
    assert facetracks.export(index_directory, tmp_path / "corpus", no_tracks, dry_run=True).ok


@pytest.mark.parametrize("change", ["fast", "invalid captions", "unreadable"])
def test_export_keeps_earlier_files_of_video_that_is_no_longer_exportable(tmp_path, change):
    video_path = write_speaker_video(tmp_path / "clip.mp4", 2)
    index_directory = tmp_path / "index"
    options = facetracks.ExportOptions("syncnet", speaking_only=False)
    facetracks.index(video_path, index_directory)
    facetracks.export(index_directory, tmp_path / "corpus", options)
    annotation_files = facetracks.convert(index_directory, tmp_path / "ava", "ava").files
    earlier_files = [*annotation_files, *tmp_path.glob("corpus/**/*.avi")]
    assert len(earlier_files) == 4
    (marker_path,) = index_directory.glob("videos/*")
    if change == "invalid captions":
        video_path.with_suffix(".srt").write_text("not a caption file")
        facetracks.index(video_path, index_directory)
    elif change == "fast":  # release 0.4.0 replaced good rows with these, and with failed ones
        update_video_row(index_directory, marker_path.stem, settings=facetracks.Settings(fast=True).to_json())
    else:
        update_video_row(index_directory, marker_path.stem, status="failed", frames=0, track_count=0)

    summary = facetracks.export(index_directory, tmp_path / "corpus", options)
    facetracks.convert(index_directory, tmp_path / "ava", "ava")

    assert len(summary.failed) == 1
    assert len((tmp_path / "corpus/train.list").read_text().splitlines()) == 1
    assert all(Path(path).exists() for path in earlier_files)


def test_fast_mode_rejects_audio_track_selection():
    with pytest.raises(ValueError, match="cannot be used with fast"):
        facetracks.Settings(fast=True, sound_track=1)
