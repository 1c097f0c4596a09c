"""Random faces, windows and rotations for training crops, and the regression targets that they imply."""

from collections.abc import Sequence

import numpy as np

from facetracks.models.arrays import CENTER_X, CENTER_Y, HEIGHT, LANDMARKS, SIZE, FloatArray, Windows
from facetracks.models.detection.cnn import OFFSET_UNIT
from facetracks.models.imaging.geometry import to_windows
from facetracks.models.labels import Labels
from facetracks.models.training.data.labeled_image import BOX_SIZE, LANDMARK_COUNT, LabeledImage

WINDOW_CENTER = slice(CENTER_X, CENTER_Y + 1)

_SOURCE_FRACTIONS = {
    "wider": 0.42,
    "portraits": 0.2,
    "caltech": 0.11,
    "dialogue": 0.1,
    "lfw": 0.08,
    "helen": 0.06,
    "video": 0.02,
    "fairface": 0.01,
}
_FULL_WEIGHT_HEIGHT = 64  # pixels: smaller faces show less detail, and are sampled in proportion to their height
_MAX_JITTER_STDS = 2.5
_SIZE_JITTER_RATIO = 1.5
_ROTATION_STDS_DEGREES = (5, 12, 25)
_ROTATION_STD_PROBABILITIES = (0.5, 0.35, 0.15)
_LOG_ASPECT_STD = 0.06
_MIRRORED_POINT_ORDER = [0, 2, 1, 3, 4]  # of the box center and the landmarks: the eyes are swapped


class FaceSampler:
    """Samples labeled faces, weighted by data set and by size."""

    def __init__(self, images: Sequence[LabeledImage]) -> None:
        self._images = [image for image in images for _ in image.faces]
        self._labels = np.concatenate([image.faces for image in images])
        sources = np.array([image.source for image in self._images])
        weights = np.minimum(self._labels[:, HEIGHT], _FULL_WEIGHT_HEIGHT).astype(np.float64)
        for source, fraction in _SOURCE_FRACTIONS.items():
            is_from_source = sources == source
            weights[is_from_source] *= fraction / max(weights[is_from_source].sum(), 1)
        self._probabilities = weights / weights.sum()

    def sample_faces(self, count: int, rng: np.random.Generator) -> tuple[list[LabeledImage], Labels]:
        """Return the image and the label of each of `count` faces, sampled with replacement."""
        indices = rng.choice(len(self._labels), count, p=self._probabilities)
        return [self._images[index] for index in indices], self._labels[indices]


def jitter_windows(windows: Windows, std: FloatArray | float, rng: np.random.Generator) -> Windows:
    """Randomly move and resize `windows`. `std`, a scalar or (n,), is that of the translation, in window sizes."""
    noise = np.clip(rng.standard_normal((len(windows), 3)), -_MAX_JITTER_STDS, _MAX_JITTER_STDS)
    noise = noise * np.reshape(std, (-1, 1))
    centers = windows[:, WINDOW_CENTER] + noise[:, WINDOW_CENTER] * windows[:, SIZE, None]
    sizes = windows[:, SIZE] * np.exp(_SIZE_JITTER_RATIO * noise[:, SIZE])
    return np.column_stack([centers, sizes]).astype(np.float32)


def sample_rotations(count: int, rng: np.random.Generator) -> FloatArray:
    """Return (count, 2, 2) maps from crop axes to image axes: rotations, slightly anisotropic and half mirrored."""
    noise = rng.standard_normal(count)
    angles = np.radians(noise * rng.choice(_ROTATION_STDS_DEGREES, count, p=_ROTATION_STD_PROBABILITIES))
    rotations = np.stack([np.cos(angles), -np.sin(angles), np.sin(angles), np.cos(angles)], axis=1).reshape(-1, 2, 2)
    flips = rng.choice([-1, 1], count)
    aspects = rng.lognormal(0, _LOG_ASPECT_STD, count)
    rotations[:, :, 0] *= (flips * aspects)[:, None]
    return rotations


def compute_geometry_targets(labels: Labels, windows: Windows, rotations: FloatArray) -> FloatArray:
    """Return the (n, 12) network outputs expected for `labels` in crops at `windows` with (n, 2, 2) `rotations`.

    The columns are the box center, the log box size and the landmarks, relative to the window, in `OFFSET_UNIT`.
    """
    window_sizes = windows[:, SIZE, None]
    points = np.hstack([to_windows(labels)[:, WINDOW_CENTER], labels[:, LANDMARKS]]).reshape(-1, 1 + LANDMARK_COUNT, 2)
    points = points - windows[:, None, WINDOW_CENTER]
    points = np.einsum("nij,npj->npi", np.linalg.inv(rotations), points) / window_sizes[:, None]
    is_mirrored = np.linalg.det(rotations) < 0
    points[is_mirrored] = points[is_mirrored][:, _MIRRORED_POINT_ORDER]
    centers = points[:, 0]
    landmarks = points[:, 1:].reshape(-1, 2 * LANDMARK_COUNT)
    log_sizes = np.log(labels[:, BOX_SIZE] / window_sizes / np.linalg.norm(rotations, axis=1))
    return np.hstack([centers, log_sizes, landmarks]).astype(np.float32) / np.float32(OFFSET_UNIT)
