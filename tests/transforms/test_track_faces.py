import apache_beam as beam
import pytest
from apache_beam.testing.util import assert_that, equal_to

import facetracks
from tests.support.commands import read_tables
from tests.support.pipelines import create_pipeline, decode_videos, run_six_transforms


def test_parts_have_the_tracks_of_all_runs(sample_video):
    with create_pipeline() as pipeline:
        tracks = (
            decode_videos(pipeline, sample_video)
            | facetracks.ScoreFaces()
            | facetracks.TrackFaces()
            | beam.FlatMap(lambda file: file.parts)
            | beam.FlatMap(lambda part: part["tracks"].to_pylist())
            | beam.Map(lambda track: (track["track_id"], track["shot_id"], track["start_frame"]))
        )
        assert_that(tracks, equal_to([(0, 0, 0), (1, 1, 60), (2, 1, 60)]))


def test_repeated_run_is_refused(sample_video, tmp_path):
    with pytest.raises(RuntimeError, match="split or repeated"):
        run_six_transforms(sample_video, tmp_path, frame_step=beam.FlatMap(lambda run: [run, run]))


def test_windows_do_not_split_a_file(sample_video, tmp_path):
    add_timestamps = beam.Map(lambda run: beam.window.TimestampedValue(run, run.task.chunk.start_time))

    run_six_transforms(sample_video, tmp_path, frame_step=add_timestamps | beam.WindowInto(beam.window.FixedWindows(2)))

    assert [track["start_frame"] for track in read_tables(tmp_path)["tracks"]] == [0, 60, 60]
