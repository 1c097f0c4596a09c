"""Recognition of a recording from rows without a content hash."""

import os
import shutil
from pathlib import Path

import cv2
import pyarrow.parquet as pq
import pytest

import facetracks
from facetracks.transforms.indexing.legacy_match import compare_with_stored_rows
from facetracks.transforms.tables.commit_log import CommitLog
from tests.support.commands import run_steps
from tests.support.videos import render_frame_number, render_scene, write_video

RELEASE_DIRECTORY = Path(__file__).parents[2] / "fixtures" / "release_0_4_0"


def write_dv(path, frames):
    return write_video(path, [cv2.resize(frame, (720, 576)) for frame in frames], "dvvideo")


def render_presenter(name, background="rocket.jpg"):
    return [render_scene((name, 240, 130, 90), background=background)] * 15


def write_prefix(source, destination, fraction):
    data = source.read_bytes()
    destination.write_bytes(data[: int(len(data) * fraction)])
    return destination


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("videos")
    write_dv(directory / "faces.dv", render_presenter("astronaut") + render_presenter("admiral", "brick.png"))
    write_dv(directory / "no_faces.dv", [render_scene()] * 60)
    stream = write_video(directory / "whole.ts", [render_frame_number(number) for number in range(150)])
    write_prefix(stream, directory / "partial.ts", 0.6)
    return directory


@pytest.fixture(scope="module")
def stored_files(directory, tmp_path_factory):
    """The Parquet files of each video in `directory`, by its name."""
    index_directory = tmp_path_factory.mktemp("index")
    facetracks.index(directory, index_directory, facetracks.Settings(chunk_seconds=1))
    log = CommitLog(str(index_directory))
    markers = (index_directory / "videos").glob("*.parquet")
    return {Path(pq.read_table(marker)["path"][0].as_py()).name: log.read_files(marker.stem) for marker in markers}


def test_compare_recognizes_copy_from_rows_of_release_0_4_0(tmp_path):
    copy = shutil.copyfile(RELEASE_DIRECTORY / "news" / "talk.mp4", tmp_path / "renamed.mp4")
    log = CommitLog(str(RELEASE_DIRECTORY / "index"))

    assert compare_with_stored_rows(str(copy), log.read_files("8070d348640d87d3")) == "same"
    assert compare_with_stored_rows(str(copy), log.read_files("bb2e195ea8d6b008")) == "different"  # a failed file


@pytest.mark.parametrize(
    ("name", "stored_name", "expected"),
    [
        ("faces.dv", "faces.dv", "same"),
        ("whole.ts", "whole.ts", "same"),
        ("partial.ts", "whole.ts", "truncated"),
        ("whole.ts", "partial.ts", "extended"),
        ("whole.ts", "faces.dv", "different"),
        ("no_faces.dv", "faces.dv", "different"),
        pytest.param("no_faces.dv", "no_faces.dv", "edited", id="no evidence"),
    ],
)
def test_compare_classifies_copy_with_new_time(directory, stored_files, tmp_path, name, stored_name, expected):
    copy = shutil.copyfile(directory / name, tmp_path / name)

    assert compare_with_stored_rows(str(copy), stored_files[stored_name]) == expected


def test_compare_needs_no_thumbnail_if_the_size_depends_on_the_content(tmp_path):
    path = write_video(tmp_path / "a.mp4", [render_frame_number(number) for number in range(10)])
    result = run_steps(path, tmp_path / "index", facetracks.Settings())
    files = CommitLog(str(tmp_path / "index")).read_files(result.source_id)
    os.utime(path, (1e9, 1e9))

    assert compare_with_stored_rows(str(path), files) == "same"


def test_compare_rejects_longer_mp4_with_same_opening(tmp_path):
    opening = render_presenter("admiral") * 3
    path = write_video(tmp_path / "a.mp4", opening)
    result = run_steps(path, tmp_path / "index", facetracks.Settings())
    files = CommitLog(str(tmp_path / "index")).read_files(result.source_id)
    write_video(path, opening + render_presenter("astronaut", "brick.png"))

    assert compare_with_stored_rows(str(path), files) == "different"


def test_compare_accepts_modification_time_as_evidence(directory, stored_files, tmp_path):
    moved = shutil.copy2(directory / "no_faces.dv", tmp_path / "no_faces.dv")

    assert compare_with_stored_rows(str(moved), stored_files["no_faces.dv"]) == "same"


def test_compare_rejects_recording_with_same_size_and_opening(directory, stored_files, tmp_path):
    other = write_dv(tmp_path / "faces.dv", render_presenter("astronaut") + render_presenter("admiral", "coffee.png"))

    assert os.path.getsize(other) == os.path.getsize(directory / "faces.dv")
    assert compare_with_stored_rows(str(other), stored_files["faces.dv"]) == "different"


def test_compare_rejects_shorter_recording_with_other_content(stored_files, tmp_path):
    other = write_video(tmp_path / "whole.ts", [render_frame_number(500 + number) for number in range(100)])

    assert compare_with_stored_rows(str(other), stored_files["whole.ts"]) == "different"


@pytest.mark.parametrize("content", [None, b"", b"not a video"])
def test_compare_rejects_unreadable_file(stored_files, tmp_path, content):
    path = tmp_path / "whole.ts"
    if content is not None:
        path.write_bytes(content)

    assert compare_with_stored_rows(str(path), stored_files["whole.ts"]) == "different"
