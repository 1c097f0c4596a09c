"""Tracks known faces through a short sequence of frames, forward or backward in time.

Each tracklet has a time to live (TTL): the seconds for which it may be tracked on low-confidence measurements.
Confident measurements increase the TTL, and it expires quickly while the face is lost.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from facetracks.models.arrays import (
    CENTER_X,
    CENTER_Y,
    FACE_COLUMN_COUNT,
    HEIGHT,
    LOGIT,
    NO_FACES,
    SIZE,
    WIDTH,
    Faces,
    FloatArray,
    Indices,
    Mask,
    Windows,
)
from facetracks.models.detection.protocol import FaceDetector
from facetracks.models.imaging.geometry import MIN_VALID_LOGIT, find_background_faces, to_windows
from facetracks.models.imaging.nms import get_unique_face_indices
from facetracks.models.imaging.yuv_image import YuvImage
from facetracks.models.numeric.jit import jit_helper, jit_kernel
from facetracks.models.tracking.lucas_kanade import MATCH_FAILURE_ERROR, LucasKanadeTracker, interpolate_faces

INITIAL_TTL_SECONDS = 0.5
MAX_TTL_SECONDS = 2.0  # a tracklet with a lower TTL is tentative
_TENTATIVE_MEASUREMENT_INTERVAL_SECONDS = 0.19  # applies even if the face's appearance is unchanged
_APPEARANCE_CHANGE_ERROR = 0.2  # of `LucasKanadeTracker.match_templates`
_BACKGROUND_TOLERANCE = 2.0  # multiplies both of those limits for the background faces of a crowd
_MAX_DISPLACEMENT = 0.1  # in face sizes; a face that moves further between two images needs a smaller stride
_MIN_SIZE_FRACTION = 0.7  # of the minimum face size; a tracklet that shrinks below it is terminated


class TrackletState(NamedTuple):
    """The state of k tracklets at their last measurement."""

    faces: Faces = NO_FACES
    ttl_seconds: FloatArray = np.empty(0)  # (k,)
    max_stride: int = 1  # the largest frame step that the faces' current speed allows

    def add_faces(self, new_faces: Faces) -> TrackletState:
        """Return this state with a new tracklet for each of `new_faces`."""
        ttl_seconds = np.append(self.ttl_seconds, np.full(len(new_faces), INITIAL_TTL_SECONDS))
        return TrackletState(np.concatenate([self.faces, new_faces]), ttl_seconds)

    def mark_tentative(self) -> TrackletState:
        """Return this state with each TTL capped at `INITIAL_TTL_SECONDS`, for use after a possible cut."""
        return TrackletState(self.faces, np.minimum(self.ttl_seconds, INITIAL_TTL_SECONDS))


class TrackletResult(NamedTuple):
    """The paths of k tracklets through n images."""

    faces: Faces  # (n, k, FACE_COLUMN_COUNT); a lost face keeps its last position, and a terminated one is zero
    is_visible: Mask  # (n, k): whether the tracklet is active and its face is visible
    ttl_seconds: FloatArray  # (n, k)
    active_indices: Indices  # the tracklets that are still active in the last image
    max_stride: int

    def get_final_state(self, tracklet_indices: Indices) -> TrackletState:
        """Return the state of the selected tracklets in the last image."""
        return TrackletState(self.faces[-1, tracklet_indices], self.ttl_seconds[-1, tracklet_indices], self.max_stride)


@dataclass(frozen=True)
class ShortTermTracker:
    """Tracks faces by optical flow, and measures them with `detector` only when necessary."""

    detector: FaceDetector
    logit_threshold: float
    frame_rate: float
    min_face: float  # a fraction of the image height

    def track_faces(self, images: Sequence[YuvImage], frame_offsets: Indices, state: TrackletState) -> TrackletResult:
        """Track the faces of `state` from `images[0]`, and return their paths through the images after it.

        `frame_offsets` is each image's distance from the first, in frames. Tracking stops early if a face moves too
        fast for the stride, or if every tracklet is terminated. A face is measured when its appearance changes, at
        regular intervals while it is tentative, and in the last image.
        """
        times = frame_offsets / self.frame_rate
        tracklet_count = len(state.faces)
        min_size = _MIN_SIZE_FRACTION * (self.min_face * images[0].height)
        faces = np.zeros((len(times), tracklet_count, FACE_COLUMN_COUNT), np.float32)
        faces[0] = state.faces
        ttl_seconds = np.zeros((len(times), tracklet_count))
        ttl_seconds[0] = state.ttl_seconds
        flow = LucasKanadeTracker(images, to_windows(state.faces))
        last_measured = np.zeros(tracklet_count, np.int64)  # an image index per tracklet
        is_active = np.ones(tracklet_count, np.bool_)
        tolerances = np.where(find_background_faces(state.faces), _BACKGROUND_TOLERANCE, 1.0)
        max_errors = _APPEARANCE_CHANGE_ERROR * tolerances

        def measure_faces(index: int, selected: Mask) -> None:
            """Run the detector on the `selected` tracklets in `images[index]`, and fill in the images before it."""
            faces[index, selected] = self.detector.refine_faces(images[index], flow.windows[index, selected])
            interpolate_faces(faces, flow.windows, last_measured, index, selected)
            _update_ttls(faces, ttl_seconds, times, last_measured, index, selected, self.logit_threshold, min_size)
            last_measured[selected] = index
            is_active[selected] = ttl_seconds[index, selected] > 0
            flow.reset_templates(index, selected, to_windows(faces[index, selected]))

        for index in range(1, len(times)):
            errors = flow.match_templates(index, is_active)
            # The previous image was the last with the old appearance, so measure there and match again.
            is_stale = (errors > max_errors) & (last_measured < index - 1)
            if is_stale.any():
                measure_faces(index - 1, is_stale)
                errors[is_stale] = flow.match_templates(index, is_stale)[is_stale]
            is_changed = errors > max_errors
            is_due = _select_due_tracklets(is_active, is_changed, tolerances, ttl_seconds, times, last_measured, index)
            if is_due.any():
                measure_faces(index, is_due)
                _terminate_vanished_tracklets(faces[index], errors, ttl_seconds[index], is_active)
            stride = frame_offsets[index] - frame_offsets[index - 1]
            displacement = _compute_max_displacement(
                flow.windows, faces, last_measured, is_active, index, self.logit_threshold
            )
            max_stride = int(1 + _MAX_DISPLACEMENT / (displacement / stride + 1e-6))
            # A stride above `state.max_stride` spans skipped or dropped frames, so a new batch could not reduce it.
            if max_stride < min(stride, state.max_stride) or not is_active.any():
                break

        is_unmeasured = is_active & (last_measured < index)
        if is_unmeasured.any():
            measure_faces(index, is_unmeasured)
        visited = slice(1, index + 1)
        is_visible, active_indices = _prune_tracklets(faces[visited], ttl_seconds[visited])
        return TrackletResult(faces[visited], is_visible, ttl_seconds[visited], active_indices, max_stride)


@jit_kernel
def _select_due_tracklets(
    is_active: Mask,
    is_changed: Mask,
    tolerances: FloatArray,
    ttl_seconds: FloatArray,
    times: FloatArray,
    last_measured: Indices,
    index: int,
) -> Mask:
    """Return which tracklets must be measured in image `index`.

    `ttl_seconds` is (images, tracklets), `times` is (images,), and the other arrays are (tracklets,). `is_changed`
    marks those that no longer match their template, and `last_measured` is the image of each one's last measurement.
    """
    is_due = np.empty(len(last_measured), np.bool_)
    for tracklet, measured_index in enumerate(last_measured):
        is_tentative = ttl_seconds[measured_index, tracklet] < MAX_TTL_SECONDS
        max_interval = tolerances[tracklet] * _TENTATIVE_MEASUREMENT_INTERVAL_SECONDS
        is_overdue = times[index] - times[measured_index] > max_interval
        is_due[tracklet] = is_active[tracklet] and (is_changed[tracklet] or (is_tentative and is_overdue))
    return is_due


@jit_kernel
def _update_ttls(
    faces: Faces,
    ttl_seconds: FloatArray,
    times: FloatArray,
    last_measured: Indices,
    last_index: int,
    selected: Mask,
    logit_threshold: float,
    min_size: float,
) -> None:
    """Fill in `ttl_seconds` for the `selected` tracklets, after `last_measured` and up to image `last_index`.

    An expired TTL stays expired. A lost face is given its geometry from the previous image.
    """
    for tracklet in np.flatnonzero(selected):
        for index in range(last_measured[tracklet] + 1, last_index + 1):
            face = faces[index, tracklet]
            elapsed_seconds = times[index] - times[index - 1]
            fast_change = elapsed_seconds * MAX_TTL_SECONDS / INITIAL_TTL_SECONDS
            is_lost = face[LOGIT] <= MIN_VALID_LOGIT
            if face[LOGIT] > logit_threshold:
                change = fast_change
            elif is_lost:
                change = -fast_change
            else:
                change = -elapsed_seconds
            if is_lost:
                for column in range(LOGIT):
                    face[column] = faces[index - 1, tracklet, column]
            if ttl_seconds[index - 1, tracklet] > 0 and max(face[WIDTH], face[HEIGHT]) > min_size:
                ttl_seconds[index, tracklet] = min(ttl_seconds[index - 1, tracklet] + change, MAX_TTL_SECONDS)


@jit_kernel
def _terminate_vanished_tracklets(faces: Faces, errors: FloatArray, ttl_seconds: FloatArray, is_active: Mask) -> None:
    """Terminate each tracklet with little TTL that both optical flow and the detector have lost, as after a cut."""
    for tracklet, error in enumerate(errors):
        is_lost = error >= MATCH_FAILURE_ERROR and faces[tracklet, LOGIT] <= MIN_VALID_LOGIT
        if is_lost and ttl_seconds[tracklet] < INITIAL_TTL_SECONDS:
            ttl_seconds[tracklet] = 0
            is_active[tracklet] = False


@jit_kernel
def _prune_tracklets(faces: Faces, ttl_seconds: FloatArray) -> tuple[Mask, Indices]:
    """Terminate each tracklet where its TTL expires or it overlaps one with a higher logit, by zeroing its `faces`.

    Return the (n, k) visibility mask, and the indices of the tracklets that are active in the last image.
    """
    is_visible = np.zeros(ttl_seconds.shape, np.bool_)
    is_active = np.ones(ttl_seconds.shape[1], np.bool_)
    for index in range(len(faces)):
        order = _sort_by_descending_logit(faces[index], is_active & (ttl_seconds[index] > 0))
        active_indices = get_unique_face_indices(faces[index], order)
        is_active[:] = False
        for tracklet in active_indices:
            is_active[tracklet] = True
            is_visible[index, tracklet] = faces[index, tracklet, LOGIT] > MIN_VALID_LOGIT
        for tracklet in range(len(is_active)):
            if not is_active[tracklet]:
                faces[index, tracklet] = 0
    return is_visible, active_indices


@jit_kernel
def _compute_max_displacement(
    windows: Windows, faces: Faces, last_measured: Indices, is_active: Mask, index: int, logit_threshold: float
) -> float:
    """Return the largest displacement into image `index`, in face sizes, of a face last measured with confidence."""
    max_displacement = 0.0
    for tracklet, measured_index in enumerate(last_measured):
        if is_active[tracklet] and faces[measured_index, tracklet, LOGIT] > logit_threshold:
            for column in (CENTER_X, CENTER_Y, SIZE):
                change = abs(windows[index, tracklet, column] - windows[index - 1, tracklet, column])
                max_displacement = max(max_displacement, change / windows[index, tracklet, SIZE])
    return max_displacement


@jit_helper
def _sort_by_descending_logit(faces: Faces, selected: Mask) -> Indices:
    """Return the indices of the `selected` faces. It is an insertion sort, since `argsort` takes seconds to compile."""
    order = np.empty(len(faces), np.int64)
    count = 0
    for index in range(len(faces)):
        if selected[index]:
            position = count
            while position and faces[order[position - 1], LOGIT] < faces[index, LOGIT]:
                order[position] = order[position - 1]
                position -= 1
            order[position] = index
            count += 1
    return order[:count]
