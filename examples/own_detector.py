"""Index with another face detector, here scikit-image's LBP cascade: `own_detector.py OUTPUT VIDEO...`."""

import sys
from functools import cached_property

import apache_beam as beam
import numpy as np
import skimage

import facetracks

output, *videos = sys.argv[1:]


class LbpDetector:
    @cached_property
    def cascade(self) -> skimage.feature.Cascade:
        """The model, which each worker process loads once. It cannot be pickled, so `__init__` must not load it."""
        return skimage.feature.Cascade(skimage.data.lbp_frontal_face_cascade_filename())

    def __call__(self, rgb: np.ndarray) -> list[facetracks.Face]:
        height = len(rgb)
        boxes = self.cascade.detect_multi_scale(
            rgb, scale_factor=1.15, step_ratio=1, min_size=(height // 6,) * 2, max_size=(height,) * 2
        )
        return [facetracks.Face(box["c"], box["r"], box["width"], box["height"]) for box in boxes]


with beam.Pipeline(options=facetracks.beam_options()) as pipeline:
    (
        pipeline
        | beam.Create(videos)
        | facetracks.DecodeFrames()
        | facetracks.ScoreFaces(detector=LbpDetector())
        | facetracks.TrackFaces()
        | facetracks.SelectBestFace()
        | facetracks.WriteFaceTracks(output)
    )
