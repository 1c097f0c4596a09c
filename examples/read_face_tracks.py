"""Print each person's screen time, from an existing index: `read_face_tracks.py INDEX`."""

import sys

import apache_beam as beam

import facetracks

with beam.Pipeline(options=facetracks.beam_options()) as pipeline:
    (
        pipeline
        | facetracks.ReadFaceTracks(sys.argv[1], "tracks")
        | beam.Select("video_id", "person_id", "duration")
        | beam.GroupBy("video_id", "person_id").aggregate_field("duration", sum, "seconds")
        | beam.Map(lambda row: sys.stdout.write(f"{row.video_id} {row.person_id} {row.seconds:.2f}\n"))
    )
