"""Decides which frames, and which regions of them, are searched for new faces."""

import itertools
from enum import IntEnum

import cv2
import numpy as np

from facetracks.models.arrays import BOX, LOGIT, NO_FACES, ByteArray, Faces, Mask
from facetracks.models.detection.cascade import CascadeDetector
from facetracks.models.detection.protocol import (
    GRAYSCALE_THRESHOLDS,
    HIGH_RECALL_THRESHOLDS,
    VIDEO_THRESHOLDS,
    FaceDetector,
)
from facetracks.models.detection.search_region import SearchRegion
from facetracks.models.imaging.geometry import scale_faces
from facetracks.models.imaging.yuv_image import YuvImage
from facetracks.transforms.core.settings import Settings
from facetracks.transforms.detection.observations import THUMBNAIL_SHAPE


class SearchScope(IntEnum):
    """The region that a search covers. Each scope includes the ones before it."""

    SKIN = 0  # regions that have changed and have the color of skin
    CHANGED = 1  # regions that have changed
    FULL = 2


_BASE_INTERVAL_SECONDS = 0.4  # so that a face that is visible for half a second is in a searched frame
# The interval between two searches of each scope, in base intervals.
_INTERVALS = {SearchScope.SKIN: 1, SearchScope.CHANGED: 4, SearchScope.FULL: 24}
# A scene's last frame is searched if this much time has passed since its start and its last search that ignored color.
# A face that has appeared since then would hardly be long enough for a track.
_MIN_FINAL_INTERVAL_SECONDS = 0.3
# Successive searches scale the pyramid by these factors, so that a static face cannot stay between its windows.
_PYRAMID_SCALES = (1.0, 1.08, 0.94)
# The 8-bit difference above which a thumbnail cell has changed. The frequent searches are for abrupt entries.
_CHANGE_THRESHOLDS = {SearchScope.SKIN: 10, SearchScope.CHANGED: 4}
_SMALL_MASK_FRACTION = 0.2  # of the frame's area
_SEED_LOGIT_MARGIN = 1.5  # a face this far below the detection threshold is still tracked
_MASK_UPSCALE = 2  # mask cells per thumbnail cell, on each axis
_MASK_SHAPE = (_MASK_UPSCALE * THUMBNAIL_SHAPE[0], _MASK_UPSCALE * THUMBNAIL_SHAPE[1])


class DetectionScheduler:
    """Schedules and runs the searches for new faces in one video. A scene is the frames between two possible cuts."""

    def __init__(self, detector: FaceDetector, settings: Settings, logit_threshold: float, frame_rate: float) -> None:
        self.skin_rejected_window_count = 0
        self._detector = detector
        self._min_face = settings.min_face
        self._min_logit = logit_threshold - _SEED_LOGIT_MARGIN
        self._skin_model = detector.skin if settings.skin_prescreen and isinstance(detector, CascadeDetector) else None
        self._pyramid_scales = itertools.cycle(_PYRAMID_SCALES)
        base_interval_frames = max(1, round(_BASE_INTERVAL_SECONDS * frame_rate))
        self._interval_frames = {scope: base_interval_frames * count for scope, count in _INTERVALS.items()}
        self._min_final_interval_frames = _MIN_FINAL_INTERVAL_SECONDS * frame_rate
        # For each scope, the frame of this scene that was last searched with that scope or a wider one.
        self._last_frame_numbers = dict.fromkeys(SearchScope, 0)
        self._last_thumbnails: dict[SearchScope, ByteArray] = {}
        self._frame_after_gap: int | None = None

    def start_scene(self, frame_number: int, follows_gap: bool) -> None:
        """Restart every interval. The next search of each scope treats the whole frame as changed.

        A frame that `follows_gap` may be the only one of its scene, so its search ignores color.
        """
        self._frame_after_gap = frame_number if follows_gap else None
        self._last_frame_numbers = dict.fromkeys(SearchScope, frame_number)
        self._last_thumbnails.clear()

    def get_due_scope(self, frame_number: int) -> SearchScope | None:
        """Return the search that a frame needs, if any."""
        if SearchScope.SKIN not in self._last_thumbnails:
            return SearchScope.SKIN
        return max((scope for scope in SearchScope if self._is_due(scope, frame_number)), default=None)

    def get_scene_end_scope(self, frame_number: int) -> SearchScope | None:
        """Return the search that the last frame of a scene needs, if any."""
        elapsed_frames = frame_number - self._last_frame_numbers[SearchScope.CHANGED]
        return SearchScope.CHANGED if elapsed_frames > self._min_final_interval_frames else None

    def detect_new_faces(
        self,
        scope: SearchScope,
        frame_number: int,
        image: YuvImage,
        thumbnail: ByteArray,
        known_faces: Faces,
        *,
        is_grayscale: bool,
    ) -> Faces:
        """Search `scope` in a frame, and return the faces that are not among `known_faces`."""
        change_mask = np.ones(_MASK_SHAPE, np.bool_)
        is_whole_frame = scope is SearchScope.FULL or scope not in self._last_thumbnails
        if not is_whole_frame:
            change_mask = _compute_change_mask(thumbnail, self._last_thumbnails[scope], scope)
            _clear_face_interiors(change_mask, known_faces[known_faces[:, LOGIT] > 0], image)
        for covered_scope in SearchScope:
            if covered_scope <= scope:
                self._last_frame_numbers[covered_scope] = frame_number
                self._last_thumbnails[covered_scope] = thumbnail
        if not change_mask.any():
            return NO_FACES

        skin_mask = None
        if scope is SearchScope.SKIN and self._skin_model and frame_number != self._frame_after_gap:
            skin_mask = self._skin_model.compute_mask(image, _MASK_SHAPE, known_faces)
        region = SearchRegion(change_mask, skin_mask)
        is_frequent = scope is SearchScope.SKIN and not is_whole_frame
        if is_grayscale:  # faces score lower without color
            thresholds = GRAYSCALE_THRESHOLDS
        elif is_frequent and change_mask.mean() >= _SMALL_MASK_FRACTION:  # lower ones cost little in a small region
            thresholds = VIDEO_THRESHOLDS
        else:
            thresholds = HIGH_RECALL_THRESHOLDS
        min_size = self._min_face * next(self._pyramid_scales) * image.height
        faces = self._detector.detect_new_faces(image, min_size, known_faces, self._min_logit, thresholds, region)
        self.skin_rejected_window_count += region.skin_rejected_window_count
        return faces

    def _is_due(self, scope: SearchScope, frame_number: int) -> bool:
        return frame_number - self._last_frame_numbers[scope] >= self._interval_frames[scope]


def _compute_change_mask(thumbnail: ByteArray, previous_thumbnail: ByteArray, scope: SearchScope) -> Mask:
    """Return the `_MASK_SHAPE` cells in which two frame thumbnails differ, and for `CHANGED` their neighbors too."""
    difference = np.abs(thumbnail.astype(np.int16) - previous_thumbnail)
    is_changed = np.asarray((difference > _CHANGE_THRESHOLDS[scope]).any(axis=0))
    if scope is SearchScope.CHANGED:
        is_changed = cv2.dilate(is_changed.view(np.uint8), np.ones((3, 3), np.uint8)).view(np.bool_)
    return is_changed.repeat(_MASK_UPSCALE, axis=0).repeat(_MASK_UPSCALE, axis=1)


def _clear_face_interiors(mask: Mask, faces: Faces, image: YuvImage) -> None:
    """Clear the cells of `mask`, a grid over `image`, that lie entirely inside one of `faces`."""
    row_count, column_count = mask.shape
    for x, y, width, height in scale_faces(faces, column_count / image.width, row_count / image.height)[:, BOX]:
        rows = slice(int(max(y + 1, 0)), int(max(y + height, 0)))
        columns = slice(int(max(x + 1, 0)), int(max(x + width, 0)))
        mask[rows, columns] = False
