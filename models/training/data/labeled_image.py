"""A labeled training image, and the geometry of its labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from facetracks.models.arrays import (
    HEIGHT,
    LANDMARKS,
    WIDTH,
    Array,
    Boxes,
    FloatArray,
    Mask,
    Pixels,
    Windows,
    X,
    Y,
)
from facetracks.models.detection.skin import has_color
from facetracks.models.imaging.geometry import compute_iou, to_complex_landmarks, to_square_boxes, to_windows
from facetracks.models.imaging.yuv_image import YuvImage, bgr_to_yuv
from facetracks.models.labels import LANDMARK_WEIGHT, Labels

BOX_CORNER = slice(X, Y + 1)
BOX_SIZE = slice(WIDTH, HEIGHT + 1)
LANDMARK_COUNT = 4
MIN_FACE_SIZE = 16  # pixels
NO_BACKGROUND_MESSAGE = "the images have no background to use as negative examples: add some images without faces"

_MIN_HALVED_SIZE = 24  # pixels: an octave with a shorter side is the last
_MAX_BACKGROUND_IOU = 0.22
_NOSE_BOX_SIZE = 0.8  # eye distances, as in the IBM paper
_NOSE_SAMPLES_PER_SIDE = 8
_MEAN_LANDMARKS = np.array([0.27, 0.4, 0.73, 0.4, 0.5, 0.6, 0.5, 0.78])  # (x, y) pairs, as fractions of the box
# Proportions of the mean face, in eye distances.
_EYES_TO_MOUTH = 1.12
_BOX_WIDTH = 2.2
_BOX_HEIGHT = 2.9


@dataclass(frozen=True)
class LabeledImage:
    source: str  # the name of the data set
    name: str
    octaves: list[Pixels]  # YUV, each half the size of the previous one
    labels: Labels

    @classmethod
    def from_bgr(cls, source: str, name: str, bgr: Pixels, labels: Labels) -> LabeledImage:
        octaves = [bgr_to_yuv(bgr)]
        while min(octaves[-1].shape[:2]) >= _MIN_HALVED_SIZE:
            octaves.append(cv2.resize(octaves[-1], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
        return cls(source, name, octaves, labels)

    @property
    def image(self) -> YuvImage:
        """A copy of the full-size image."""
        return YuvImage.from_yuv(self.octaves[0])

    @property
    def faces(self) -> Labels:
        """The labels that are not ignored."""
        return np.asarray(self.labels[self.labels[:, LANDMARK_WEIGHT] >= 0])

    def is_background(self, windows: Windows) -> Mask:
        """Return whether each of `windows` has a low IoU with every label, including the ignored ones."""
        ious = compute_iou(to_square_boxes(windows, 1.0), to_square_boxes(to_windows(self.labels), 1.0))
        return np.asarray((ious < _MAX_BACKGROUND_IOU).all(axis=1))

    def sample_nose_colors(self) -> FloatArray:
        """Return (3, n) YUV skin colors with centered chroma: equally many from around the nose of each face."""
        left_eye, right_eye, nose, _ = to_complex_landmarks(fill_missing_landmarks(self.faces)).T
        windows = np.column_stack([nose.real, nose.imag, abs(right_eye - left_eye)]).astype(np.float32)
        boxes = to_square_boxes(windows, _NOSE_BOX_SIZE)
        samples = self.image.sample_boxes(boxes, _NOSE_SAMPLES_PER_SIDE, _NOSE_SAMPLES_PER_SIDE)
        return np.moveaxis(samples, 1, 0).reshape(3, -1)


def fill_missing_landmarks(labels: Labels) -> Labels:
    """Return a copy of `labels` with each unknown landmark at its mean position in the box."""
    corners = np.tile(labels[:, BOX_CORNER], LANDMARK_COUNT)
    sizes = np.tile(labels[:, BOX_SIZE], LANDMARK_COUNT)
    landmarks = labels[:, LANDMARKS]
    filled = labels.copy()
    filled[:, LANDMARKS] = np.where(np.isnan(landmarks), corners + sizes * _MEAN_LANDMARKS, landmarks)
    return filled


def compute_eye_geometry(labels: Labels) -> tuple[Array, FloatArray]:
    """Return each face's eye midpoint as x + iy, and the eye distance in pixels that it would have in frontal view."""
    left_eye, right_eye, _, mouth = to_complex_landmarks(labels).T
    midpoints = (left_eye + right_eye) / 2
    eye_distances = np.fmax(abs(right_eye - left_eye), abs(mouth - midpoints) / _EYES_TO_MOUTH)
    return midpoints, np.maximum(eye_distances, 1.0)


def estimate_boxes_from_landmarks(labels: Labels) -> Boxes:
    """Return a box for each of `labels` from its eyes, and from its mouth if that is known."""
    midpoints, eye_distances = compute_eye_geometry(labels)
    _, _, _, mouths = to_complex_landmarks(labels).T
    mouths = np.where(np.isnan(mouths), midpoints + 1j * _EYES_TO_MOUTH * eye_distances, mouths)
    centers = 0.75 * midpoints + 0.25 * mouths
    widths = _BOX_WIDTH * eye_distances
    heights = _BOX_HEIGHT * eye_distances
    return np.column_stack([centers.real - widths / 2, centers.imag - heights / 2, widths, heights])


def sample_skin_colors(images: Sequence[LabeledImage]) -> FloatArray:
    """Return (3, n) YUV skin colors with centered chroma, from the faces in the color images among `images`."""
    color_images = [image for image in images if len(image.faces) and has_color(image.image)]
    if not color_images:
        raise ValueError(
            "a skin model needs faces in color, but every image with a face is grayscale or tinted: try the method gmm"
        )
    return np.hstack([image.sample_nose_colors() for image in color_images])
