"""`export --format clips`: resuming, failures and the command."""

import csv
from pathlib import Path

import pytest
from typer.testing import CliRunner

import facetracks
from facetracks.pipelines.cli.main import create_app
from tests.support.editing import index_with_tracks, read_frame_numbers
from tests.support.videos import render_frame_number, write_video

pytestmark = pytest.mark.usefixtures("shared_pool")


@pytest.fixture
def source(tmp_path):
    return write_video(tmp_path / "=news.mp4", [render_frame_number(number) for number in range(60)])


@pytest.fixture
def index_directory(source):
    return index_with_tracks(source, [(0, 5, 15), (0, 15, 20), (1, 40, 50)])


def export_clips(index_directory, **options):
    return facetracks.export_segments(index_directory, index_directory.parent / "out", "clips", processes=1, **options)


def test_export_resumes_and_deletes_only_exported_clips(index_directory, source):
    first_path, second_path = map(Path, export_clips(index_directory).files)
    assert first_path.name.endswith("_00-00-00-05_Person_0_t0.mp4")
    modification_time = first_path.stat().st_mtime_ns
    own_file = first_path.with_name("mine.mp4")
    second_path.rename(own_file)

    assert export_clips(index_directory).reused == 1
    assert first_path.stat().st_mtime_ns == modification_time
    assert read_frame_numbers(second_path) == [*range(40, 50)]

    shorter = export_clips(index_directory, where="track_id = 0")
    assert (shorter.reused, shorter.deleted) == (0, 1)
    assert read_frame_numbers(first_path) == [*range(5, 15)]
    assert set(first_path.parent.glob("*.mp4")) == {first_path, own_file}

    source.unlink()
    failed = export_clips(index_directory, handles=0.2)
    assert [(path, "moved or deleted" in message) for path, message in failed.failed] == [(str(source), True)]
    assert first_path.exists()


def test_export_writes_clips_to_s3_and_deletes_stale_ones(index_directory, mock_s3, tmp_path):
    def export_to_s3(**options):
        arguments = {"processes": 1, "beam_arguments": mock_s3.arguments}
        return facetracks.export_segments(index_directory, "s3://news/out", "clips", **arguments, **options)

    first_key, second_key = (url.removeprefix("s3://news/") for url in export_to_s3().files)
    (tmp_path / "download.mp4").write_bytes(mock_s3.objects[second_key])
    assert read_frame_numbers(tmp_path / "download.mp4") == [*range(40, 50)]

    result = export_to_s3(where="person_id = 0")

    assert (result.reused, result.deleted) == (1, 1)
    assert {key for key in mock_s3.objects if key.endswith((".mp4", ".csv"))} == {first_key, "out/segments.csv"}


def test_export_command_summarizes_and_validates(index_directory, tmp_path):
    def run_export(format, *arguments):
        arguments = ["export", str(index_directory), "--format", format, "--output", str(tmp_path / "out"), *arguments]
        return CliRunner().invoke(create_app(), arguments)

    assert run_export("clips", "--dry-run").stdout == "Would export 2 clips from 1 video, 1 s, 0 failed\n"
    assert not (tmp_path / "out").exists()
    assert "segments-25fps.edl: 2 events" in run_export("edl", "--where", "track_id <> 1", "--max-gap", "0").stdout
    rows = list(csv.DictReader((tmp_path / "out" / "segments.csv").open()))
    assert [(row["name"], row["start_timecode"], row["end_timecode"]) for row in rows] == [
        ("'=news.mp4", "00:00:00:05", "00:00:00:15"),
        ("'=news.mp4", "00:00:01:15", "00:00:02:00"),
    ]
    assert "is in use" in run_export("clips", "--dry-run").stderr
    assert "--min-height cannot be used" in run_export("edl", "--min-height", "9").stderr
    assert "--handles cannot be used" in run_export("lhotse", "--handles", "1").stderr
