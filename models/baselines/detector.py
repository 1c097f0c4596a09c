"""A baseline as a `FaceDetector`: a skin test, a classifier and a face space check on every window of a pyramid."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from facetracks.models.arrays import (
    CENTER_X,
    CENTER_Y,
    FACE_COLUMN_COUNT,
    LOGIT,
    NO_FACES,
    FaceRow,
    Faces,
    FloatArray,
    Indices,
    Mask,
    Windows,
)
from facetracks.models.baselines.hmm import Hmm
from facetracks.models.baselines.hos import EuclideanClassifier, HosClassifier
from facetracks.models.baselines.ibm import FaceSpace, GmmClassifier, LinearDiscriminant
from facetracks.models.baselines.skin import SkinGaussian, SkinTable, find_skin_windows, yuv_to_rgb
from facetracks.models.baselines.template import Template
from facetracks.models.detection.protocol import CascadeThresholds
from facetracks.models.detection.search_region import SearchRegion
from facetracks.models.detection.skin import has_color
from facetracks.models.imaging.geometry import to_windows
from facetracks.models.imaging.nms import exclude_known_faces, suppress_duplicate_faces
from facetracks.models.imaging.pyramid import generate_scaled_images
from facetracks.models.imaging.yuv_image import YuvImage

# These are not `type` statements, because deserialization inspects the unions in the field annotations.
PatchClassifier = LinearDiscriminant | GmmClassifier | EuclideanClassifier | HosClassifier | Hmm
SkinClassifier = SkinTable | SkinGaussian

LEVELS_PER_OCTAVE = 4
_MAX_DETECTIONS = 300  # per pyramid level, and per image
_REFINEMENT_RADIUS = 2  # template pixels
_REFINEMENT_SCALES = np.array([1.0, 1.06, 1 / 1.06])
_NO_FACE_LOGIT = -20.0


@dataclass(frozen=True)
class BaselineDetector:
    method: str
    template: Template
    classifier: PatchClassifier
    skin_model: SkinClassifier | None
    face_space: FaceSpace | None
    calibration: FloatArray  # (2,): the slope and intercept that convert a score to a logit

    def detect_faces(self, image: YuvImage, min_size: float) -> Faces:
        """Return the faces of about `min_size` pixels or more, by descending logit, including low-confidence ones."""
        skin_model = self._select_skin_model(image)
        faces = [NO_FACES]
        for planes, scales in generate_pyramid_levels(image, self.template, min_size):
            luma = planes[0]
            if isinstance(self.classifier, Hmm):  # it decodes a whole level, while the others score windows one by one
                scores = self.classifier.score_level(self.template, luma)
            else:
                scores = self._score_windows(planes, skin_model)
            cells = _find_local_maxima(scores)[:_MAX_DETECTIONS]
            cells = cells[self._is_in_face_space(luma, cells)]
            corners = cells[:, ::-1] * scales
            faces.append(self.template.to_faces(corners, scales, self._to_logits(scores[*cells.T])))
        return suppress_duplicate_faces(np.vstack(faces), -np.inf)[:_MAX_DETECTIONS]

    def detect_new_faces(
        self,
        image: YuvImage,
        min_size: float,
        known_faces: Faces,
        min_logit: float,
        thresholds: CascadeThresholds,
        region: SearchRegion | None,
    ) -> Faces:
        """Return the faces above `min_logit` that are not among `known_faces`.

        A baseline always runs its full search, so it ignores `thresholds` and `region`.
        """
        faces = self.detect_faces(image, min_size)
        return exclude_known_faces(faces[faces[:, LOGIT] > min_logit], known_faces)

    def refine_faces(self, image: YuvImage, windows: Windows) -> Faces:
        """Return, for each of `windows`, the best face of a local search over position and scale."""
        skin_model = self._select_skin_model(image)
        faces = np.empty((len(windows), FACE_COLUMN_COUNT), np.float32)
        for index, window in enumerate(windows):
            faces[index] = self._search_near_window(image, window, skin_model)
        return faces

    def _search_near_window(self, image: YuvImage, window: FloatArray, skin_model: SkinClassifier | None) -> FaceRow:
        """Return the best face near `window`, or a row with `_NO_FACE_LOGIT` if every position is rejected."""
        *center, size = window
        rows, columns = np.add(self.template.mask.shape, 2 * _REFINEMENT_RADIUS)
        center_in_crop = to_windows(self.template.geometry[None])[0, [CENTER_X, CENTER_Y]] + _REFINEMENT_RADIUS
        best_face = np.zeros(FACE_COLUMN_COUNT, np.float32)
        best_face[LOGIT] = _NO_FACE_LOGIT
        for scale in size / self.template.face_size * _REFINEMENT_SCALES:
            crop_corner = center - center_in_crop * scale
            crop_box = np.array([[*crop_corner, columns * scale, rows * scale]])
            (planes,) = image.sample_boxes(crop_box, rows, columns)
            scores = self._score_windows(planes, skin_model)
            cells = np.array([np.unravel_index(scores.argmax(), scores.shape)])
            logits = self._to_logits(scores[*cells.T])
            if logits[0] > best_face[LOGIT] and self._is_in_face_space(planes[0], cells)[0]:
                (best_face,) = self.template.to_faces(crop_corner + cells[:, ::-1] * scale, (scale, scale), logits)
        return best_face

    def _select_skin_model(self, image: YuvImage) -> SkinClassifier | None:
        """Return `skin_model`, or None if `image` is grayscale or tinted."""
        return self.skin_model if self.skin_model and has_color(image) else None

    def _score_windows(self, planes: FloatArray, skin_model: SkinClassifier | None) -> FloatArray:
        """Return the grid of scores of the windows in (3, rows, columns) YUV `planes`, with -inf for rejected ones."""
        luma = planes[0]
        scores = np.full(self.template.get_grid_shape(luma), -np.inf, np.float32)
        if skin_model:
            search_mask = find_skin_windows(skin_model.is_skin(yuv_to_rgb(planes)), *self.template.mask.shape)
        else:
            search_mask = np.ones(scores.shape, np.bool_)
        if search_mask.any():
            batches = self.template.generate_patch_batches(luma, np.argwhere(search_mask))
            scores[search_mask] = np.concatenate([self.classifier.score_patches(patches) for patches in batches])
        return scores

    def _is_in_face_space(self, luma: FloatArray, cells: Indices) -> Mask:
        """Return whether the window at each of the (n, 2) `cells` passes the face space check, if there is one."""
        if self.face_space is None:
            return np.ones(len(cells), np.bool_)
        distances = self.face_space.compute_distances(self.template.extract_patches(luma, cells))
        return np.asarray(distances <= self.face_space.limit)

    def _to_logits(self, scores: FloatArray) -> FloatArray:
        slope, intercept = self.calibration
        return np.asarray(scores * slope + intercept)


def generate_pyramid_levels(
    image: YuvImage, template: Template, min_size: float
) -> Iterator[tuple[FloatArray, tuple[float, float]]]:
    """Yield each level's (3, rows, columns) YUV planes, and its image pixels per level pixel along x and y.

    On the first level, `template` matches a face of `min_size` image pixels.
    """
    first_scale = min_size / template.face_size
    for planes in generate_scaled_images(image, first_scale, LEVELS_PER_OCTAVE, max(template.mask.shape)):
        _, rows, columns = planes.shape
        yield planes, (image.width / columns, image.height / rows)


def _find_local_maxima(scores: FloatArray) -> Indices:
    """Return the (n, 2) rows and columns of the finite 3x3 maxima of `scores`, by descending score."""
    is_maximum = scores == cv2.dilate(scores, np.ones((3, 3), np.uint8))
    cells = np.argwhere(is_maximum & (scores > -np.inf))
    return np.asarray(cells[np.argsort(-scores[*cells.T], kind="stable")])
