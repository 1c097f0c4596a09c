"""Labeled images and bundled models for the tests of training and of the baselines."""

import numpy as np

from facetracks.models.arrays import NO_FACES
from facetracks.models.registry import get_weights_path
from facetracks.models.serialization import deserialize_model
from facetracks.models.training.data.labeled_image import LabeledImage
from tests.support.videos import TEST_FACES, render_scene

# The label of a face that `render_scene` draws at FACE_WINDOW.
FACE_WINDOW = (240, 135, 90)
FACE_LABELS = np.array([[205, 90, 70, 90, 222, 122, 258, 122, 240, 140, 240, 158, 1]], np.float32)


def create_labeled_image(rgb, labels=NO_FACES):
    return LabeledImage.from_bgr("wider", "name", np.ascontiguousarray(rgb[..., ::-1]), labels)


def create_training_images():
    """Return each test face on each of three backgrounds."""
    return [
        create_labeled_image(render_scene((person, *FACE_WINDOW), background=background), FACE_LABELS)
        for person in TEST_FACES
        for background in ("rocket.jpg", "coffee.png", "motorcycle_left.png")
    ]


def load_bundled_model(method):
    return deserialize_model(get_weights_path(method).read_bytes())
