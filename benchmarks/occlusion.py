"""Measure the network that detects a covered mouth, on validation faces behind synthetic objects."""

import argparse
from pathlib import Path

import numpy as np
from markdown_table import print_header, print_row

from facetracks.models.arrays import LOGIT
from facetracks.models.detection.occlusion import load_occlusion_network
from facetracks.models.imaging.geometry import logit_to_probability
from facetracks.models.training.occlusion import generate_examples, read_mouth_patches, read_textures
from facetracks.transforms.export.landmarks import COVERED_PROBABILITY

EXAMPLE_COUNT = 4000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the training data directory")
    data_directory = parser.parse_args().data

    patches = list(read_mouth_patches(data_directory, held_out=True))
    textures = list(read_textures(data_directory, held_out=True))
    crops, labels = generate_examples(patches, textures, EXAMPLE_COUNT, np.random.default_rng(0))
    outputs = load_occlusion_network().predict_crops(np.float32(crops), np.ones((len(crops), 3), np.float32))
    is_flagged = logit_to_probability(outputs[:, LOGIT]) > COVERED_PROBABILITY
    print_header(f"Mouth ({len(patches)} faces)", "Images", "Flagged")
    for name, is_selected in (("Covered", labels == 1), ("Visible", labels == 0)):
        print_row(name, is_selected.sum(), f"{is_flagged[is_selected].mean():.1%}")


if __name__ == "__main__":
    main()
