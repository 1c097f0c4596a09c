"""Index only the frames from START to END seconds, with brighter shadows: `filter_frames.py OUTPUT START END VIDEO...`.

The rows keep the source's frame numbers and times, so `facetracks export` cuts the right frames.
"""

import sys

import apache_beam as beam
import numpy as np

import facetracks

output, start, end, *videos = sys.argv[1:]
GAMMA_TABLE = (255 * np.linspace(0, 1, 256) ** 0.8).astype(np.uint8)


def is_in_range(frame: facetracks.Frame) -> bool:
    return float(start) <= frame.time < float(end)


def brighten(frame: facetracks.Frame) -> facetracks.Frame:
    return frame.with_rgb(GAMMA_TABLE[frame.rgb])


with beam.Pipeline(options=facetracks.beam_options()) as pipeline:
    (
        pipeline
        | beam.Create(videos)
        | facetracks.DecodeFrames()
        | beam.Map(lambda run: run.filter_frames(is_in_range).map_frames(brighten))
        | facetracks.PrescreenSkin()
        | facetracks.ScoreFaces()
        | facetracks.TrackFaces()
        | facetracks.SelectBestFace()
        | facetracks.WriteFaceTracks(output)
    )
