"""Helpers for tests of the Beam transforms."""

import apache_beam as beam

import facetracks

SETTINGS = facetracks.Settings(chunk_seconds=2)  # divides `sample_video` into four runs, of 50, 60, 50 and 40 frames


def create_pipeline():
    return beam.Pipeline(options=facetracks.beam_options())


def decode_videos(pipeline, *videos, settings=SETTINGS):
    return pipeline | beam.Create(videos) | facetracks.DecodeFrames(settings)


def run_six_transforms(video, output, *, frame_step=None, tracks_step=None, settings=SETTINGS, **score_options):
    """Index `video`, with a user's transform after `DecodeFrames` or before `WriteFaceTracks`. Return the counters."""
    with create_pipeline() as pipeline:
        runs = decode_videos(pipeline, video, settings=settings)
        if frame_step:
            runs = runs | "Frame step" >> frame_step
        scored_runs = runs | facetracks.PrescreenSkin() | facetracks.ScoreFaces(**score_options)
        tracks = scored_runs | facetracks.TrackFaces() | facetracks.SelectBestFace()
        if tracks_step:
            tracks = tracks | "Tracks step" >> tracks_step
        tracks | facetracks.WriteFaceTracks(output)
    return get_counters(pipeline)


def get_counters(pipeline):
    return {counter.key.metric.name: counter.result for counter in pipeline.result.metrics().query()["counters"]}
