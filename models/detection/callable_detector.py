"""An adapter from a user's detection function to the `FaceDetector` protocol."""

from collections.abc import Callable, Iterable

import numpy as np

from facetracks.models.arrays import (
    BOX,
    FACE_COLUMN_COUNT,
    GEOMETRY,
    HEIGHT,
    LANDMARKS,
    LOGIT,
    SIZE,
    WIDTH,
    Boxes,
    Face,
    FaceRow,
    Faces,
    FloatArray,
    Pixels,
    Windows,
    X,
    Y,
)
from facetracks.models.detection.protocol import CascadeThresholds
from facetracks.models.detection.search_region import SearchRegion
from facetracks.models.imaging.geometry import (
    compute_iou,
    probability_to_logit,
    scale_faces,
    to_square_boxes,
    to_windows,
)
from facetracks.models.imaging.nms import exclude_known_faces
from facetracks.models.imaging.yuv_image import YuvImage

type DetectionFunction = Callable[[Pixels], Iterable[Face]]

# The (x, y) of the left eye, right eye, nose and mouth, as fractions of the box.
_MEAN_LANDMARKS = np.array([[0.27, 0.4], [0.73, 0.4], [0.5, 0.6], [0.5, 0.78]])
_SCORE_EPSILON = 1e-6  # keeps the logit of a score of 0 or 1 finite
_MIN_MATCH_IOU = 0.3
_NO_FACE_LOGIT = -20.0  # far below MIN_VALID_LOGIT


class DetectionFunctionError(RuntimeError):
    """A user's detection function raised an exception, or returned something other than valid faces."""


class CallableDetector:
    """A `FaceDetector` that calls `function` on the whole image, as uint8 (height, width, RGB).

    The faces of the last image are cached, so consecutive calls on one image run `function` once.
    """

    def __init__(self, function: DetectionFunction) -> None:
        self._function = function
        self._last_result: tuple[YuvImage, Faces] | None = None

    def detect_faces(self, image: YuvImage, min_size: float) -> Faces:
        """Return the faces whose longer side is at least `min_size` pixels, by descending logit."""
        faces = self._get_faces(image)
        return faces[to_windows(faces)[:, SIZE] >= min_size]

    def detect_new_faces(
        self,
        image: YuvImage,
        min_size: float,
        known_faces: Faces,
        min_logit: float,
        thresholds: CascadeThresholds,
        region: SearchRegion | None,
    ) -> Faces:
        """Return the faces above `min_logit` that are not among `known_faces`. The last two arguments are ignored."""
        faces = self.detect_faces(image, min_size)
        return exclude_known_faces(faces[faces[:, LOGIT] > min_logit], known_faces)

    def refine_faces(self, image: YuvImage, windows: Windows) -> Faces:
        """Return the face with the highest IoU for each window, or the window itself with a very low logit."""
        window_boxes = to_square_boxes(windows, 1.0)
        refined = np.empty((len(windows), FACE_COLUMN_COUNT), np.float32)
        refined[:, BOX] = window_boxes
        refined[:, LANDMARKS] = _estimate_landmarks(window_boxes)
        refined[:, LOGIT] = _NO_FACE_LOGIT

        faces = self._get_faces(image)
        if len(faces):
            iou = compute_iou(window_boxes, to_square_boxes(to_windows(faces), 1.0))
            is_matched = iou.max(axis=1) >= _MIN_MATCH_IOU
            refined[is_matched] = faces[iou.argmax(axis=1)[is_matched]]
        return refined

    def _get_faces(self, image: YuvImage) -> Faces:
        """Return all the faces of `image`, by descending logit. Callers must not modify the cached array."""
        result = self._last_result
        if result is None or result[0] is not image:
            result = (image, self._run_function(image))
            self._last_result = result
        return result[1]

    def _run_function(self, image: YuvImage) -> Faces:
        rgb = image.to_rgb()
        try:
            rows = [_to_face_row(face) for face in self._function(rgb)]
        except Exception as error:
            raise DetectionFunctionError(f"the detector failed: {error!r}") from error
        faces = np.array(rows, np.float32).reshape(-1, FACE_COLUMN_COUNT)
        faces = faces[np.argsort(-faces[:, LOGIT], kind="stable")]
        # `to_rgb` rounds the display size, which is fractional if the pixels are not square.
        rgb_height, rgb_width = rgb.shape[:2]
        return scale_faces(faces, image.width / rgb_width, image.height / rgb_height)


def _to_face_row(face: Face) -> FaceRow:
    """Validate `face`, replace its missing landmarks by estimates, and convert its score to a logit."""
    if not isinstance(face, Face):
        raise TypeError(f"the detector must return Face objects, got {type(face).__name__}")
    row = np.empty(FACE_COLUMN_COUNT, np.float32)
    row[GEOMETRY] = face[GEOMETRY]
    if not np.isfinite(row[BOX]).all() or min(face.w, face.h) <= 0:
        raise ValueError(f"the detector must return finite boxes with w and h greater than 0, got {face[BOX]}")
    if np.isnan(face.score):
        raise ValueError(f"the detector must return a score from 0 to 1, got {face.score}")

    landmarks = row[LANDMARKS]
    row[LANDMARKS] = np.where(np.isfinite(landmarks), landmarks, _estimate_landmarks(row[None, BOX])[0])
    row[LOGIT] = probability_to_logit(min(max(float(face.score), _SCORE_EPSILON), 1 - _SCORE_EPSILON))
    return row


def _estimate_landmarks(boxes: Boxes) -> FloatArray:
    """Return the (n, 8) `LANDMARKS` columns of an average frontal face in each box."""
    origins = boxes[:, None, [X, Y]]
    sizes = boxes[:, None, [WIDTH, HEIGHT]]
    landmarks: FloatArray = origins + sizes * _MEAN_LANDMARKS
    return landmarks.reshape(len(boxes), _MEAN_LANDMARKS.size)
