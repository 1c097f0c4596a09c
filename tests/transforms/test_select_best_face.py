import apache_beam as beam
from apache_beam.testing.util import assert_that, equal_to

import facetracks
from tests.support.pipelines import create_pipeline, decode_videos


def get_best_tracks_at_frame_100(file):
    faces = [face for part in file.parts for face in part["faces"].to_pylist()]
    return [face["track_id"] for face in faces if face["is_best"] and face["frame"] == 100]


def test_larger_face_is_best_only_after_the_transform(sample_video):
    with create_pipeline() as pipeline:
        files = decode_videos(pipeline, sample_video) | facetracks.ScoreFaces() | facetracks.TrackFaces()
        selected = files | facetracks.SelectBestFace()

        assert_that(files | "Before" >> beam.Map(get_best_tracks_at_frame_100), equal_to([[]]), label="Check before")
        assert_that(selected | "After" >> beam.Map(get_best_tracks_at_frame_100), equal_to([[1]]), label="Check after")
