"""The location of a clip's face in each of its frames, more precise than that in the index.

The refinement network does not drift, but is noisy. Optical flow is precise, but drifts. So the flow gives the motion
from frame to frame, and the network gives the mean position over `SMOOTHING_RADIUS_FRAMES`.
"""

import io
from dataclasses import replace

import cv2
import numpy as np

from facetracks.models.arrays import CENTER_X, CENTER_Y, LANDMARKS, LOGIT, SIZE, ByteArray, Faces, FloatArray
from facetracks.models.detection.occlusion import predict_occlusion
from facetracks.models.imaging.geometry import (
    compute_relative_shift,
    scale_faces,
    to_square_boxes,
    to_windows,
)
from facetracks.models.imaging.yuv_image import YuvImage
from facetracks.models.loader import load_default_detector
from facetracks.models.registry import LANDMARK_NAMES
from facetracks.transforms.export.alignment import SMOOTHING_RADIUS_FRAMES

_MEASUREMENT_INTERVAL_FRAMES = 5  # the networks make similar errors in consecutive frames
_MAX_SHIFT = 0.25  # from the indexed face, in face sizes; a measurement beyond it is of something else
# The flow is measured around the nose, at the center of a patch of the face's size. These are in patch pixels.
_PATCH_SIZE = 64
_FLOW_WINDOW_SIZE = 21
_MAX_FLOW = 6
_MAX_UNMEASURED_FLOW = 1  # a larger flow shows that the indexed faces have missed a motion
_PATCH_CENTER = np.full((1, 1, 2), (_PATCH_SIZE - 1) / 2, np.float32)
# A mouth is covered if its mean probability over this many consecutive frames exceeds this.
_COVERED_FRAME_COUNT = 10
COVERED_PROBABILITY = 0.85


class FaceSequence:
    """The face in each frame of a clip. Located faces replace the indexed ones in order."""

    def __init__(self, indexed_faces: Faces) -> None:
        self.located_count = 0
        self._faces = indexed_faces.copy()
        self._offset = np.zeros_like(indexed_faces[:1])  # from the indexed face to the located one, in the last frame
        self._flows = np.zeros((len(indexed_faces), 2))  # the motion into each frame that its face missed
        self._occlusions = np.zeros(len(indexed_faces))
        self._previous_patch = np.zeros((_PATCH_SIZE, _PATCH_SIZE), np.uint8)

    def locate_next_face(self, image: YuvImage, display_size: tuple[int, int]) -> None:
        """Locate the next frame's face in `image`. Faces are in pixels of an image of `display_size`."""
        index = self.located_count
        indexed_faces = self._faces[index, None]
        faces = indexed_faces + self._offset
        needs_measurement = index % _MEASUREMENT_INTERVAL_FRAMES == 0
        if not needs_measurement:
            patch, size = _sample_patch(image, display_size, faces)
            flow = _measure_flow(self._previous_patch, patch)
            needs_measurement = flow is None or np.abs(flow).max() > _MAX_UNMEASURED_FLOW
        if needs_measurement:
            faces, occlusion = _measure_face(image, display_size, indexed_faces)
            self._occlusions[index:] = occlusion  # until the next measurement
            self._offset = faces - indexed_faces
            patch, size = _sample_patch(image, display_size, faces)
            flow = _measure_flow(self._previous_patch, patch) if index else None
        self._faces[index] = faces[0]
        self._flows[index] = 0 if flow is None else flow * size / _PATCH_SIZE
        self._previous_patch = patch
        self.located_count += 1

    def get_stabilized_faces(self, first_index: int = 0) -> Faces:
        """Return the located faces from `first_index`. Each is final if its smoothing radius is among them."""
        frames = slice(first_index, self.located_count)
        drifts = np.cumsum(self._flows[frames], axis=0)
        indices = np.arange(len(drifts))
        is_neighbor = np.abs(indices - indices[:, None]) <= SMOOTHING_RADIUS_FRAMES
        corrections = drifts - is_neighbor @ drifts / is_neighbor.sum(axis=1, keepdims=True)
        faces = self._faces[frames].copy()
        faces[:, LANDMARKS] += np.tile(corrections, len(LANDMARK_NAMES))
        return faces

    def is_mouth_covered(self) -> bool:
        window = np.full(_COVERED_FRAME_COUNT, 1 / _COVERED_FRAME_COUNT)
        return bool(np.convolve(self._occlusions, window, "valid").max() > COVERED_PROBABILITY)


def _sample_patch(image: YuvImage, display_size: tuple[int, int], faces: Faces) -> tuple[ByteArray, float]:
    """Return the luma patch around the landmarks of the one row of `faces`, and its size in displayed pixels."""
    windows = to_windows(faces)
    windows[0, CENTER_X : CENTER_Y + 1] = faces[0, LANDMARKS].reshape(-1, 2).mean(axis=0)
    image = replace(image, width=display_size[0], height=display_size[1])
    patch = image.sample_boxes(to_square_boxes(windows, 1.0), _PATCH_SIZE, _PATCH_SIZE, channels=1)[0, 0]
    return patch.astype(np.uint8), windows[0, SIZE]


def _measure_flow(previous_patch: ByteArray, patch: ByteArray) -> FloatArray | None:
    """Return how far the center of `previous_patch` has moved in `patch`, or None if it is lost."""
    points, is_found, _ = cv2.calcOpticalFlowPyrLK(
        previous_patch, patch, _PATCH_CENTER, _PATCH_CENTER.copy(), winSize=(_FLOW_WINDOW_SIZE,) * 2, maxLevel=0
    )
    flow = (points - _PATCH_CENTER).ravel()
    return flow if is_found.item() and np.abs(flow).max() <= _MAX_FLOW else None


def _measure_face(image: YuvImage, display_size: tuple[int, int], indexed_faces: Faces) -> tuple[Faces, float]:
    """Return the network's face for the one row of `indexed_faces`, and the probability that its mouth is covered."""
    scale_x, scale_y = image.width / display_size[0], image.height / display_size[1]
    faces = scale_faces(indexed_faces, scale_x, scale_y)
    measured_faces = load_default_detector().refinement_network.predict_with_flip(image, to_windows(faces))
    if measured_faces[0, LOGIT] > 0 and compute_relative_shift(measured_faces[0], faces[0]) <= _MAX_SHIFT:
        faces = measured_faces
    return scale_faces(faces, 1 / scale_x, 1 / scale_y), predict_occlusion(image, faces)[0]


def encode_landmarks(faces: Faces) -> bytes:
    """Return a NumPy file of float32 (frames, 4, 2): the x and y of each of `LANDMARK_NAMES`, in source pixels."""
    buffer = io.BytesIO()
    np.save(buffer, faces[:, LANDMARKS].reshape(len(faces), -1, 2).astype(np.float32))
    return buffer.getvalue()
