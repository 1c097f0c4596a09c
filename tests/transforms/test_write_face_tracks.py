from dataclasses import replace

import apache_beam as beam
import pyarrow.compute as pc
import pytest
from apache_beam.testing.util import assert_that, equal_to

import facetracks
from tests.support.commands import read_tables
from tests.support.pipelines import SETTINGS, create_pipeline, decode_videos, run_six_transforms


def add_area_column(part):
    faces = part["faces"]
    return part | {"faces": faces.append_column("area", pc.multiply(faces["w"], faces["h"]))}


def add_area_column_in_place(file):
    for part in file.parts:
        part["faces"] = add_area_column(part)["faces"]
    return file


def test_bad_file_is_written_as_failed_beside_a_good_one(sample_video, tmp_path):
    (tmp_path / "junk.mp4").write_text("junk")

    with create_pipeline() as pipeline:
        rows = (
            decode_videos(pipeline, sample_video, tmp_path / "junk.mp4")
            | facetracks.ScoreFaces()
            | facetracks.TrackFaces()
            | facetracks.WriteFaceTracks(tmp_path / "out")
            | beam.Map(lambda video: (video["status"], video["track_count"]))
        )
        assert_that(rows, equal_to([("ok", 3), ("failed", 0)]))


@pytest.mark.parametrize(
    "tracks_step",
    [
        beam.Map(lambda file: file.map_parts(add_area_column)),
        beam.Map(lambda file: replace(file, parts=[add_area_column(part) for part in file.parts])),
        beam.Map(add_area_column_in_place),
    ],
    ids=["map_parts", "list of parts", "in place"],
)
def test_added_column_replaces_standard_rows_until_a_forced_index(sample_video, tmp_path, tracks_step):
    facetracks.index(sample_video, tmp_path, SETTINGS)
    standard_tables = read_tables(tmp_path)

    run_six_transforms(sample_video, tmp_path, tracks_step=tracks_step)
    facetracks.index(sample_video, tmp_path, SETTINGS)

    areas = facetracks.Index(tmp_path).sql("SELECT area, w * h AS expected FROM faces")
    assert len(areas) == len(standard_tables["faces"])
    assert areas["area"] == areas["expected"]
    facetracks.index(sample_video, tmp_path, SETTINGS, force=True)
    assert read_tables(tmp_path) == standard_tables


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda part: part | {"faces": part["faces"].drop_columns("yaw")}, "faces lacks the columns yaw"),
        (lambda part: part | {"mine": part["faces"]}, "must have the tables"),
    ],
)
def test_part_that_cannot_be_stored_fails_and_keeps_the_stored_rows(sample_video, tmp_path, function, message):
    run_six_transforms(sample_video, tmp_path)
    expected = read_tables(tmp_path)

    with pytest.raises(RuntimeError, match=message):
        run_six_transforms(sample_video, tmp_path, tracks_step=beam.Map(lambda file: file.map_parts(function)))

    assert read_tables(tmp_path) == expected
