"""Pseudo-labeling with YuNet, which supplies the boxes and landmarks that the training sets lack."""

from pathlib import Path

import cv2
import numpy as np

from facetracks.models.arrays import GEOMETRY, LOGIT, NO_FACES, FaceRow, Faces, Pixels
from facetracks.models.imaging.geometry import compute_iou, to_windows
from facetracks.models.labels import LabelRow
from facetracks.models.training.data.labeled_image import LANDMARK_COUNT

SCORE = LOGIT  # in the faces of a `PseudoLabeler`, this column is YuNet's score, from 0 to 1

_MIN_SCORE = 0.35
_MIN_MATCH_IOU = 0.35
# Pixels. YuNet's landmarks are most accurate at this face size.
_CROP_SIZE = 160
_CROP_FACE_SIZE = 80
_ANTIALIAS_SCALE = 0.4  # an image is blurred before it is scaled by less than this
# Columns of YuNet's output.
_YUNET_BOX_EYES_NOSE = slice(0, 10)
_YUNET_LEFT_MOUTH_CORNER = slice(10, 12)
_YUNET_RIGHT_MOUTH_CORNER = slice(12, 14)
_YUNET_SCORE = 14


class PseudoLabeler:
    def __init__(self, model_path: Path) -> None:
        self._yunet = cv2.FaceDetectorYN.create(str(model_path), "", (32, 32), score_threshold=_MIN_SCORE)

    def detect_faces(self, bgr: Pixels) -> Faces:
        """Return YuNet's detections in `bgr`, with its score in the column `SCORE`."""
        height, width, _ = bgr.shape
        self._yunet.setInputSize((width, height))
        _, rows = self._yunet.detect(bgr)
        if rows is None:
            return NO_FACES
        mouths = (rows[:, _YUNET_LEFT_MOUTH_CORNER] + rows[:, _YUNET_RIGHT_MOUTH_CORNER]) / 2
        return np.column_stack([rows[:, _YUNET_BOX_EYES_NOSE], mouths, rows[:, _YUNET_SCORE]])

    def refine_face(self, bgr: Pixels, label: LabelRow) -> FaceRow | None:
        """Detect on a crop around the box of `label`. Return the face that overlaps it most, or None."""
        center_x, center_y, size = to_windows(label[None])[0]
        scale = _CROP_FACE_SIZE / size
        translation = _CROP_SIZE / 2 - scale * np.array([center_x, center_y])
        # The center of the first pixel is at 0 in OpenCV, and at 0.5 in the labels.
        affine = np.column_stack([scale * np.eye(2), translation + (scale - 1) / 2])
        if scale < _ANTIALIAS_SCALE:
            kernel_size = round(1 / scale)
            bgr = cv2.blur(bgr, (kernel_size, kernel_size))
        faces = self.detect_faces(cv2.warpAffine(bgr, affine, (_CROP_SIZE, _CROP_SIZE)))
        offsets = np.concatenate([translation, [0, 0], np.tile(translation, LANDMARK_COUNT)])  # 0 for the box's size
        faces[:, GEOMETRY] = (faces[:, GEOMETRY] - offsets) / scale
        ious = compute_iou(label[None], faces)[0]
        return np.asarray(faces[ious.argmax()]) if (ious > _MIN_MATCH_IOU).any() else None
