"""The default face detector: a sliding-window search, a proposal network and a refinement network."""

from dataclasses import replace

import numpy as np

from facetracks.models.arrays import LOGIT, SIZE, Boxes, Faces, FloatArray, Mask, Windows
from facetracks.models.detection.cascade_model import CascadeModel
from facetracks.models.detection.cnn import FaceNetwork
from facetracks.models.detection.dct import WINDOW_FACE_SIZE
from facetracks.models.detection.protocol import STILL_IMAGE_THRESHOLDS, CascadeThresholds
from facetracks.models.detection.search_region import SearchRegion
from facetracks.models.detection.sliding_window import Candidates
from facetracks.models.detection.still_search import find_still_candidates
from facetracks.models.imaging.geometry import (
    MIN_VALID_LOGIT,
    compute_iou,
    compute_relative_shift,
    to_square_boxes,
    to_windows,
)
from facetracks.models.imaging.nms import SAME_FACE_IOU, exclude_known_faces, suppress_duplicate_faces, suppress_faces
from facetracks.models.imaging.yuv_image import YuvImage
from facetracks.models.numeric.jit import jit_kernel

SIZE_TOLERANCE = 1.1  # a pyramid level also detects faces that are smaller than its face size by this factor
_MAX_PROPOSAL_IOU = 0.5
_MIN_ROWS_PER_CELL = 6.0  # in a still image; it keeps a large window from reading millions of pixels
_MAX_INTERMEDIATE_IOU = 0.6  # between passes of the refinement network
_MIN_INTERMEDIATE_LOGIT = MIN_VALID_LOGIT - 1
# A face is refined again if it is further than this from its window, in window sizes, and above this logit.
_MAX_CONVERGED_SHIFT = 0.12
_MIN_RETRY_LOGIT = 2 * MIN_VALID_LOGIT
_MIN_RETRY_PROPOSAL_LOGIT = -1.0  # a proposal above it gets an extra pass if the first one rejects it
# In a still image, a face below this logit is also scored in windows of these relative sizes.
_MIN_CERTAIN_LOGIT = 4.0
_RESCORING_SCALES = (0.85, 1.2)
# The size of the close-up windows, and the distance of their centers from the border, in shorter image sides.
_CLOSE_UP_SIZE = 0.85
_CLOSE_UP_INSET = 0.35
_MAX_CLOSE_UPS_PER_AXIS = 9


class CascadeDetector:
    """The `FaceDetector` for a `CascadeModel`. The caller applies `skin`, through the search region."""

    def __init__(self, model: CascadeModel) -> None:
        self.skin = model.skin
        self.cascade = model.cascade
        self.proposal_network = FaceNetwork(model.proposal_network)
        self.refinement_network = FaceNetwork(model.refinement_network)

    def detect_faces(self, image: YuvImage, min_size: float) -> Faces:
        """Return the faces of about `min_size` pixels or more, by descending logit, including low-confidence ones."""
        image = replace(image, min_rows_per_cell=min(image.min_rows_per_cell, _MIN_ROWS_PER_CELL))
        candidates = find_still_candidates(self.cascade, image, _get_first_level_face_size(min_size))
        proposals = self.score_proposals(image, add_close_ups(candidates, image, min_size), STILL_IMAGE_THRESHOLDS)
        faces = _prune_faces(self.refine_proposals(image, proposals))
        faces = self.refinement_network.predict_with_flip(image, to_windows(faces))
        faces = suppress_duplicate_faces(faces, MIN_VALID_LOGIT)
        is_uncertain = faces[:, LOGIT] < _MIN_CERTAIN_LOGIT
        faces[is_uncertain, LOGIT] = self._average_over_scales(image, faces[is_uncertain])
        return np.asarray(faces[np.argsort(-faces[:, LOGIT], kind="stable")])

    def detect_new_faces(
        self,
        image: YuvImage,
        min_size: float,
        known_faces: Faces,
        min_logit: float,
        thresholds: CascadeThresholds,
        region: SearchRegion | None,
    ) -> Faces:
        """Return the faces in a video frame that are above `min_logit` and not among `known_faces`."""
        candidates = self.find_candidates(image, min_size, thresholds, region)
        confident_faces = known_faces[known_faces[:, LOGIT] > 0]
        if not len(confident_faces):
            candidates = add_close_ups(candidates, image, min_size)

        # Known faces are excluded before each pass of a network, so that none spends time on them.
        windows, prior_logits = candidates
        iou = compute_iou(to_square_boxes(windows, 1.0), to_square_boxes(to_windows(confident_faces), 1.0))
        is_new = (iou <= SAME_FACE_IOU).all(axis=1)
        proposals = self.score_proposals(image, Candidates(windows[is_new], prior_logits[is_new]), thresholds)
        faces = self._center_proposals(image, exclude_known_faces(proposals, confident_faces))
        faces = self.refine_faces(image, to_windows(exclude_known_faces(faces, known_faces)))
        return exclude_known_faces(suppress_duplicate_faces(faces, min_logit), known_faces)

    def refine_faces(self, image: YuvImage, windows: Windows) -> Faces:
        """Return the face in or near each window. A face that is far from its window takes a second pass."""
        faces = self.refinement_network(image, windows)
        is_unconverged = _find_unconverged_faces(faces, to_square_boxes(windows, 1.0))
        if is_unconverged.any():
            faces[is_unconverged] = self.refinement_network(image, to_windows(faces[is_unconverged]))
        return faces

    def find_candidates(
        self, image: YuvImage, min_size: float, thresholds: CascadeThresholds, region: SearchRegion | None = None
    ) -> Candidates:
        """Return the windows that pass the sliding-window stages."""
        return self.cascade.find_candidates(image, _get_first_level_face_size(min_size), region, thresholds.margins)

    def score_proposals(self, image: YuvImage, candidates: Candidates, thresholds: CascadeThresholds) -> Faces:
        """Run the proposal network on `candidates`, and return the faces that pass its threshold and NMS."""
        proposals = self.proposal_network(image, candidates.windows)
        proposals[:, LOGIT] += candidates.prior_logits
        return suppress_faces(proposals, thresholds.min_proposal_logit, _MAX_PROPOSAL_IOU, max_containment=1.0)

    def refine_proposals(self, image: YuvImage, proposals: Faces) -> Faces:
        """Run the refinement network. The result can contain duplicates, and logits below `MIN_VALID_LOGIT`."""
        return self.refine_faces(image, to_windows(self._center_proposals(image, proposals)))

    def _center_proposals(self, image: YuvImage, proposals: Faces) -> Faces:
        """Run the first pass of the refinement network, and return the faces that are worth the next one."""
        faces = self.refinement_network(image, to_windows(proposals))
        # A confident proposal that is rejected is often an off-center profile, which an extra pass recovers.
        is_doubtful = (faces[:, LOGIT] > _MIN_RETRY_LOGIT) & (faces[:, LOGIT] < 0)
        is_retried = is_doubtful & (proposals[:, LOGIT] > _MIN_RETRY_PROPOSAL_LOGIT)
        return _prune_faces(np.concatenate([faces, self.refinement_network(image, to_windows(faces[is_retried]))]))

    def _average_over_scales(self, image: YuvImage, faces: Faces) -> FloatArray:
        """Return the mean of each face's logit and of those with less and more context. That is more accurate."""
        logits = [faces[:, LOGIT]]
        for scale in _RESCORING_SCALES:
            windows = to_windows(faces)
            windows[:, SIZE] *= scale
            logits.append(self.refinement_network.predict_with_flip(image, windows)[:, LOGIT])
        return np.asarray(np.mean(logits, axis=0))


def _get_first_level_face_size(min_size: float) -> float:
    """Return the face size, in pixels, that the pyramid starts at. The image is never upscaled."""
    return max(min_size * SIZE_TOLERANCE, WINDOW_FACE_SIZE)


def _prune_faces(faces: Faces) -> Faces:
    """Return the `faces` that are worth another pass of the refinement network."""
    return suppress_faces(faces, _MIN_INTERMEDIATE_LOGIT, _MAX_INTERMEDIATE_IOU, max_containment=1.0)


@jit_kernel
def _find_unconverged_faces(faces: Faces, window_boxes: Boxes) -> Mask:
    """Return which `faces` are plausible and far from the windows in which they were predicted."""
    is_unconverged = np.empty(len(faces), np.bool_)
    for index in range(len(faces)):
        shift = compute_relative_shift(faces[index], window_boxes[index])
        is_unconverged[index] = shift > _MAX_CONVERGED_SHIFT and faces[index, LOGIT] > _MIN_RETRY_LOGIT
    return is_unconverged


def add_close_ups(candidates: Candidates, image: YuvImage, min_size: float) -> Candidates:
    windows = _create_close_up_windows(image, min_size)
    prior_logits = np.zeros(len(windows), np.float32)
    return Candidates(*map(np.concatenate, zip(candidates, (windows, prior_logits))))


def _create_close_up_windows(image: YuvImage, min_size: float) -> Windows:
    """Return a coarse grid of windows for a face that fills `image`.

    The pyramid has few windows of that size, so the sliding-window stages can miss such a face.
    """
    short_side = min(image.width, image.height)
    if short_side < max(min_size, WINDOW_FACE_SIZE):
        return np.empty((0, 3), np.float32)
    centers_x = _get_close_up_centers(image.width, short_side)
    centers_y = _get_close_up_centers(image.height, short_side)
    return np.array([(x, y, _CLOSE_UP_SIZE * short_side) for x in centers_x for y in centers_y], np.float32)


def _get_close_up_centers(length: float, short_side: float) -> FloatArray:
    """Return the window centers on an axis of `length` pixels: three, plus five per `short_side` of extra length."""
    count = min(round(5 * length / short_side) - 2, _MAX_CLOSE_UPS_PER_AXIS)
    inset = _CLOSE_UP_INSET * short_side
    return np.linspace(inset, length - inset, count)
