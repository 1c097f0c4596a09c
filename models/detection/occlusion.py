"""A network that detects a covered mouth."""

from functools import cache

import numpy as np

from facetracks.models.arrays import CENTER_X, CENTER_Y, LOGIT, MOUTH, SIZE, Faces, FloatArray, Windows
from facetracks.models.detection.cnn import CROP_SCALE, FaceNetwork
from facetracks.models.imaging.geometry import logit_to_probability, to_windows
from facetracks.models.imaging.yuv_image import YuvImage
from facetracks.models.registry import get_weights_path

_WINDOW_SIZE = 0.42  # in face sizes


def get_mouth_windows(faces: Faces) -> Windows:
    windows = to_windows(faces)
    windows[:, [CENTER_X, CENTER_Y]] = faces[:, MOUTH]
    windows[:, SIZE] *= _WINDOW_SIZE
    return windows


def predict_occlusion(image: YuvImage, faces: Faces) -> FloatArray:
    """Return the probability that the mouth of each of `faces` is covered.

    The network takes the black outside `image` for an object, so near the border only a mouth outside it is covered.
    """
    windows = get_mouth_windows(faces)
    border_distances = np.minimum(faces[:, MOUTH], image.size - faces[:, MOUTH]).min(axis=1)
    probabilities = logit_to_probability(load_occlusion_network()(image, windows)[:, LOGIT])
    return np.where(border_distances < windows[:, SIZE] * CROP_SCALE / 2, border_distances < 0, probabilities)


@cache
def load_occlusion_network() -> FaceNetwork:
    """Return the bundled network, of whose outputs only the logit is trained."""
    with np.load(get_weights_path("occlusion")) as weights:
        return FaceNetwork(weights["graph"].tobytes())
