import apache_beam as beam
import pytest
from apache_beam.testing.util import assert_that, equal_to

import facetracks
from tests.support.commands import ROOT, read_tables
from tests.support.pipelines import create_pipeline, run_six_transforms
from tests.support.videos import CARPHONE

RELEASE_DIRECTORY = ROOT / "tests/fixtures/release_0_4_0"


def test_select_works_on_the_schema(sample_video_index):
    index_directory, _ = sample_video_index
    expected = [(face["frame"], face["x"], face["speaking"]) for face in read_tables(index_directory)["faces"]]

    with create_pipeline() as pipeline:
        rows = pipeline | facetracks.ReadFaceTracks(index_directory, "faces") | beam.Select("frame", "x", "speaking")
        assert_that(rows | beam.Reshuffle() | beam.Map(tuple), equal_to(expected))


@pytest.mark.parametrize("index_name", ["index", "live_index"])
def test_every_table_crosses_a_shuffle_with_the_row_coder(index_name):
    with create_pipeline() as pipeline:
        for name, stored_rows in read_tables(RELEASE_DIRECTORY / index_name).items():
            rows = pipeline | f"Read {name}" >> facetracks.ReadFaceTracks(RELEASE_DIRECTORY / index_name, name)
            assert isinstance(beam.coders.registry.get_coder(rows.element_type), beam.coders.RowCoder)
            ids = rows | f"Shuffle {name}" >> beam.Reshuffle() | f"Id {name}" >> beam.Map(lambda row: row.video_id)
            assert_that(ids, equal_to([row["video_id"] for row in stored_rows]), label=name)


def test_nested_values_and_timestamps_are_converted():
    with create_pipeline() as pipeline:
        values = (
            pipeline
            | facetracks.ReadFaceTracks(RELEASE_DIRECTORY / "index", "videos")
            | beam.Reshuffle()
            | beam.Filter(lambda video: video.status == "ok")
            | beam.Map(lambda video: ([key.frame for key in video.key_frames], video.source_modified.seconds()))
        )
        assert_that(values, equal_to([([50, 100], 1_700_000_000)]))


def test_added_column_is_null_for_other_videos(sample_video, tmp_path):
    facetracks.index(CARPHONE, tmp_path)
    run_six_transforms(sample_video, tmp_path, face_columns={"one": lambda *_: 1})

    with create_pipeline() as pipeline:
        rows = pipeline | facetracks.ReadFaceTracks(tmp_path) | beam.Filter(lambda face: face.frame == 0)
        assert_that(rows | beam.Map(lambda face: str(face.one)), equal_to(["1.0", "None"]))
