"""Add a column to `faces`, computed from each face's pixels: `face_column.py OUTPUT PATTERN`."""

import sys

import apache_beam as beam
from apache_beam.io import fileio

import facetracks

output, pattern = sys.argv[1:]


def compute_brightness(frame: facetracks.Frame, face: facetracks.Face) -> float:
    rows = slice(max(round(face.y), 0), round(face.y + face.h))
    columns = slice(max(round(face.x), 0), round(face.x + face.w))
    return float(frame.rgb[rows, columns].mean())


with beam.Pipeline(options=facetracks.beam_options()) as pipeline:
    (
        pipeline
        | fileio.MatchFiles(pattern)
        | facetracks.DecodeFrames()
        | facetracks.PrescreenSkin()
        | facetracks.ScoreFaces(face_columns={"brightness": compute_brightness})
        | facetracks.TrackFaces()
        | facetracks.SelectBestFace()
        | facetracks.WriteFaceTracks(output)
    )
