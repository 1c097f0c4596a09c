"""The functions that run in the workers of `detect` and `evaluate`. Their fork server preloads this module."""

import numpy as np

from facetracks.models.arrays import LOGIT, Array, Faces, Pixels
from facetracks.models.imaging.geometry import probability_to_logit
from facetracks.models.imaging.yuv_image import YuvImage
from facetracks.models.numeric.jit import log_compilation
from facetracks.transforms.core.model_loader import load_detector
from facetracks.transforms.core.settings import Settings
from facetracks.transforms.inputs.images import read_image
from facetracks.transforms.tables.quantization import to_face_columns


@log_compilation()
def warm_up(settings: Settings | None = None) -> None:
    """Load the detector and its kernels. Raise `UsageError` if the user's model file is unusable."""
    load_detector(settings or Settings())


def detect_faces_in_pixels(bgr: Pixels, settings: Settings, min_logit: float, min_face_pixels: float) -> Faces:
    """Return the faces in `bgr` whose logit is at least `min_logit`, highest first."""
    faces = load_detector(settings).detect_faces(YuvImage.from_bgr(bgr), min_face_pixels)
    return np.asarray(faces[faces[:, LOGIT] >= min_logit])


def detect_faces_in_file(path: str, labels: Faces, settings: Settings, min_face_pixels: float) -> Faces:
    """Return the faces in the image at `path`, whatever their score. `read_image` may raise `UnusableImageError`."""
    image = YuvImage.from_bgr(read_image(path, labels))  # The BGR pixels are freed before the search.
    return load_detector(settings).detect_faces(image, min_face_pixels)


def detect_columns_in_file(path: str, labels: Faces, settings: Settings, min_face_pixels: float) -> dict[str, Array]:
    """Return the output columns of those faces of `detect_faces_in_file` that reach `settings.min_score`."""
    faces = detect_faces_in_file(path, labels, settings, min_face_pixels)
    return to_face_columns(faces[faces[:, LOGIT] >= probability_to_logit(settings.min_score)])
