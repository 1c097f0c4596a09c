from dataclasses import replace
from datetime import date
from unittest import mock

import apache_beam as beam
import pyarrow as pa
import pytest
from apache_beam.testing.util import assert_that, equal_to

import facetracks
from facetracks.transforms.indexing.partitions import build_partitions
from facetracks.transforms.indexing.prebuilding import prebuild_rows, read_prebuilt_partitions
from facetracks.transforms.indexing.user_code import UserCode, UserFunction
from facetracks.transforms.tables import partition_buffer
from facetracks.transforms.tables.index_directory import IndexDirectory
from tests.support.commands import read_tables, score_in_process
from tests.support.pipelines import SETTINGS, create_pipeline, decode_videos


@pytest.fixture
def runs(sample_video, tmp_path):
    scored_runs = score_in_process(sample_video, tmp_path, SETTINGS)
    return [replace(run, rows_checkpoint_name="rows") for run in scored_runs]


@pytest.mark.parametrize(("processes", "is_prebuilt"), [(1, False), (2, True), (4, False)])
def test_rows_are_prebuilt_if_chunks_outnumber_several_workers(sample_video, tmp_path, processes, is_prebuilt):
    has_prebuilt_rows = beam.Map(lambda tracks: (read_prebuilt_partitions(tracks.parts.runs) is not None, tracks))
    with create_pipeline() as pipeline:
        scored_runs = decode_videos(pipeline, sample_video) | facetracks.ScoreFaces(processes=processes)
        pairs = scored_runs | facetracks.TrackFaces() | has_prebuilt_rows
        pairs | beam.Values() | facetracks.WriteFaceTracks(tmp_path)
        assert_that(pairs | beam.Keys(), equal_to([is_prebuilt]))

    assert [track["start_frame"] for track in read_tables(tmp_path)["tracks"]] == [0, 60, 60]


def test_run_that_is_removed_after_scoring_has_no_faces(sample_video, tmp_path):
    with create_pipeline() as pipeline:
        (
            decode_videos(pipeline, sample_video)
            | facetracks.ScoreFaces(processes=2)
            | beam.Filter(lambda run: run.task.chunk.index != 1)
            | facetracks.TrackFaces()
            | facetracks.WriteFaceTracks(tmp_path)
        )

    frames = {face["frame"] for face in read_tables(tmp_path)["faces"]}
    assert {0, 49, 110} <= frames
    assert not frames & set(range(50, 110))


def test_prebuilt_partitions_equal_those_of_the_commit(runs, monkeypatch):
    monkeypatch.setattr(partition_buffer, "PARTITION_FACE_COUNT", 50)
    expected = list(build_partitions(runs, ()))

    for run in runs:
        prebuild_rows(run)

    assert len(expected) > 1
    assert list(read_prebuilt_partitions(runs)) == expected


def test_prebuilt_partitions_keep_the_types_of_face_columns(runs):
    column = pa.field("day", pa.date64()), UserFunction.from_callable(lambda frame, face: date(2020, 1, 1))
    runs = [replace(run, user_code=UserCode(face_columns=(column,)), checkpoint_name=None) for run in runs]

    for run in runs:
        prebuild_rows(run)

    assert next(read_prebuilt_partitions(runs))["faces"]["day"].type == pa.date64()


def test_truncated_checkpoint_is_ignored(runs):
    for run in runs:
        prebuild_rows(run)
    index_directory, source_id = runs[0].task.index_directory, runs[0].task.source.id
    index_directory.write_checkpoint(source_id, "rows", index_directory.read_checkpoint(source_id, "rows")[:-100])

    (partition,) = build_partitions(runs, ())

    assert partition["tracks"]["start_frame"].to_pylist() == [0, 60, 60]


def test_failed_run_prevents_the_checkpoint(runs):
    prebuild_rows(runs[0])
    with mock.patch.object(IndexDirectory, "read_checkpoint", side_effect=TimeoutError), pytest.raises(TimeoutError):
        prebuild_rows(runs[1])

    for run in runs[2:]:
        with pytest.raises(KeyError):
            prebuild_rows(run)

    assert read_prebuilt_partitions(runs) is None
