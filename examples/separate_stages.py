"""The index built from the separate Beam transforms: `python separate_stages.py OUTPUT VIDEO...`."""

import sys

import apache_beam as beam

import facetracks

output, *videos = sys.argv[1:]

with beam.Pipeline(options=facetracks.beam_options()) as pipeline:
    (
        pipeline
        | beam.Create(videos)
        | facetracks.DecodeFrames(facetracks.Settings(min_face=0.07))
        | facetracks.PrescreenSkin()
        | facetracks.ScoreFaces()
        | facetracks.TrackFaces()
        | facetracks.SelectBestFace()
        | facetracks.WriteFaceTracks(output)
        | beam.Map(lambda video: print(video["status"], video["track_count"], video["path"]))
    )
