"""Shot boundary detection on frame thumbnails: cuts, wipes, pushes, dissolves and fades, but not flashes.

Unless stated otherwise, a distance is the `compute_motion_compensated_distance` of two normalized thumbnails.
"""

from typing import NamedTuple

import cv2
import numpy as np

from facetracks.models.arrays import ByteArray, FloatArray, Indices, Mask
from facetracks.transforms.detection.descriptors import (
    compute_mean_absolute_difference,
    compute_motion_compensated_distance,
    normalize_contrast,
)
from facetracks.transforms.tracking.dissolves import (
    MAX_RADIUS_SECONDS,
    find_blend_intervals,
    find_peaks,
    to_frame_count,
)
from facetracks.transforms.tracking.pushes import crop_static_borders, fit_push
from facetracks.transforms.tracking.wipes import ChangeInterval, find_change_intervals, locate_wipes

# The distance across a cut is at least this minimum plus this weight times the motion around the cut.
_MIN_CUT_DISTANCE = 0.25
_MOTION_WEIGHT = 1.35
_NEIGHBORHOOD_SECONDS = 0.16  # the radius within which motion is measured, and the longest flash
_MAX_NEIGHBORHOOD_EXPANSION = 4  # the factor by which skipped frames may widen that radius
_MAX_FLASH_DISTANCE_RATIO = 0.5  # the distance across a whole flash, relative to the distance at its edge

# The distance between the ends of a gradual transition. A lighting change fails the luma test.
_MIN_TRANSITION_DISTANCE = 0.35
_MIN_TRANSITION_LUMA_DISTANCE = 0.22
# The limit on a transition's `BlendInterval.residual` grows with the distance between its ends.
_BASE_RESIDUAL = 0.15
_RESIDUAL_PER_DISTANCE = 0.15
_MAX_RESIDUAL = 0.32
_MIN_TRANSLATION_ENERGY_FRACTION = 0.4
_MAX_FADE_CONTRAST_RATIO = 0.3  # between the two ends of a fade
_BLANK_CONTRAST_FRACTION = 0.05  # of a fade's contrast range

_MIN_WIPE_DISTANCE = 0.5  # between the ends of a wipe or a push
# A passerby or a banner leaves a fraction of the cells unchanged. That area is added to the residuals.
_MAX_UNCHANGED_RATIO = 0.25  # of an unchanged cell's change to the mean change
_MAX_UNCHANGED_AREA = 0.45
_WIPE_RESIDUAL_PER_UNCHANGED_AREA = 2.0
_PUSH_RESIDUAL_PER_UNCHANGED_AREA = 0.6
_MAX_WIPE_RESIDUAL = 0.95
_MAX_WIPE_MIXING = 0.76
_MAX_WIPE_STEP = 0.8  # the fraction of a wipe's change that occurs across its middle frame
_MAX_PUSH_MARGIN_CHANGE = 0.25  # a push stops after one frame width, whereas a pan continues
_MAX_PUSH_RESIDUAL = 0.45
_MAX_PUSH_RESIDUAL_PER_SEAM_CONTRAST = 0.7  # a pan by one frame width has a low residual too, but no seam

# A change is global if this quantile of the cells' changes exceeds this fraction of their mean.
_GLOBAL_CHANGE_QUANTILE = 0.6
_GLOBAL_CHANGE_RATIO = 0.45
_MAX_BLACK_LUMA = 24


class ShotBoundaries(NamedTuple):
    starts_shot: Mask
    is_mixed: Mask  # whether a frame is part of a wipe or a push, and so shows two shots


def get_context_frames(frame_rate: float) -> int:
    """Return the number of frames on each side of a frame that can affect whether it starts a shot."""
    return 3 * to_frame_count(MAX_RADIUS_SECONDS, frame_rate) + 2


def detect_shot_boundaries(thumbnails: ByteArray, is_skipped: Mask, frame_rate: float) -> ShotBoundaries:
    """Return the boundaries in (n, 3, *THUMBNAIL_SHAPE) `thumbnails`. Skipped frames repeat a thumbnail."""
    normalized = normalize_contrast(thumbnails)
    radius = to_frame_count(_NEIGHBORHOOD_SECONDS, frame_rate)
    is_cut = _detect_cuts(thumbnails, normalized, np.flatnonzero(~is_skipped), radius)
    wipes = _detect_wipes(thumbnails, normalized, frame_rate)
    starts_shot = (is_cut & ~wipes.is_mixed) | wipes.starts_shot  # one step of a fast wipe can resemble a cut
    starts_shot |= _detect_gradual_transitions(thumbnails, normalized, starts_shot, frame_rate)
    return ShotBoundaries(starts_shot, wipes.is_mixed)


def _is_global_change(first: ByteArray, second: ByteArray) -> bool:
    """Return whether two thumbnails differ in two fifths of their non-black area. A caption or inset covers less."""
    is_content = np.maximum(first[0], second[0]) > _MAX_BLACK_LUMA
    changes = np.abs(first.astype(np.int16) - second).sum(axis=0)[is_content]
    if not changes.size:
        return True
    return bool(np.quantile(changes, _GLOBAL_CHANGE_QUANTILE) > _GLOBAL_CHANGE_RATIO * changes.mean())


def _detect_cuts(thumbnails: ByteArray, normalized: FloatArray, decoded_frames: Indices, radius: int) -> Mask:
    """Return which frames follow a hard cut. `radius` is `_NEIGHBORHOOD_SECONDS` in frames."""
    frame_count = len(normalized)
    is_cut = np.zeros(frame_count, np.bool_)
    frame_steps = np.ones(frame_count)  # from the previous decoded frame
    frame_steps[decoded_frames[1:]] = np.diff(decoded_frames)
    for frame in range(1, frame_count):
        # The plain difference is an upper bound on the distance, at a thirtieth of the cost.
        if compute_mean_absolute_difference(normalized[frame - 1], normalized[frame]) <= _MIN_CUT_DISTANCE:
            continue
        distance = compute_motion_compensated_distance(normalized[frame - 1], normalized[frame])
        if distance < _MIN_CUT_DISTANCE or not _is_global_change(thumbnails[frame - 1], thumbnails[frame]):
            continue
        motion = _estimate_local_motion(normalized, decoded_frames, frame_steps, frame, radius)
        if distance >= _MIN_CUT_DISTANCE + _MOTION_WEIGHT * motion:
            is_cut[frame] = not _is_flash(normalized, frame, distance, radius)
    is_cut[:-1] &= ~is_cut[1:]  # a single frame between two shots is a mix of their fields, or a flash
    return is_cut


def _estimate_local_motion(
    normalized: FloatArray, decoded_frames: Indices, frame_steps: FloatArray, frame: int, radius: int
) -> float:
    """Return the second-largest distance between consecutive decoded frames within `radius` of `frame`.

    The largest may be another cut. A distance over fewer `frame_steps` than that of `frame` is scaled up to match.
    """
    position = np.searchsorted(decoded_frames, frame)
    distances = [0.0, 0.0]
    for neighbor in decoded_frames[max(position - radius, 0) : position + radius + 1]:
        if neighbor > 0 and 0 < abs(neighbor - frame) <= _MAX_NEIGHBORHOOD_EXPANSION * radius:
            distance = compute_motion_compensated_distance(normalized[neighbor - 1], normalized[neighbor])
            distances.append(distance * max(frame_steps[frame] / frame_steps[neighbor], 1))
    return sorted(distances)[-2]


def _is_flash(normalized: FloatArray, frame: int, distance: float, radius: int) -> bool:
    """Return whether the change of `distance` at `frame` is reversed within `radius` frames before or after it."""
    pairs = [(earlier, frame) for earlier in range(max(frame - radius - 1, 0), frame - 1)]
    pairs += [(frame - 1, later) for later in range(frame + 1, min(frame + radius + 1, len(normalized)))]
    max_distance = _MAX_FLASH_DISTANCE_RATIO * distance
    return any(
        compute_motion_compensated_distance(normalized[first], normalized[last]) <= max_distance
        for first, last in pairs
    )


def _detect_wipes(thumbnails: ByteArray, normalized: FloatArray, frame_rate: float) -> ShotBoundaries:
    """Return the wipes and pushes. Each starts a shot at its midpoint."""
    scored_intervals = [
        (_score_wipe(thumbnails, normalized, interval), interval)
        for interval in find_change_intervals(thumbnails, frame_rate)
    ]
    return ShotBoundaries(*locate_wipes(thumbnails, scored_intervals, frame_rate))


def _score_wipe(thumbnails: ByteArray, normalized: FloatArray, interval: ChangeInterval) -> float:
    """Return a score that is positive if `interval` holds a wipe or a push, and highest if it fits that exactly."""
    before, after = normalized[interval.first], normalized[interval.last]
    if compute_mean_absolute_difference(before, after) < _MIN_WIPE_DISTANCE:
        return 0
    distance = compute_motion_compensated_distance(before, after)
    if distance < _MIN_WIPE_DISTANCE:
        return 0
    images = crop_static_borders(thumbnails[[interval.first, interval.middle, interval.last]])
    changes = np.abs(images[0].astype(np.int16) - images[-1]).sum(axis=0)
    unchanged_area = float(np.mean(changes <= _MAX_UNCHANGED_RATIO * changes.mean()))
    if unchanged_area > _MAX_UNCHANGED_AREA:
        return 0
    residual = interval.wipe_residual + _WIPE_RESIDUAL_PER_UNCHANGED_AREA * unchanged_area
    if (
        interval.mixing < _MAX_WIPE_MIXING
        and residual < _MAX_WIPE_RESIDUAL
        and compute_motion_compensated_distance(before[:1], after[:1]) > _MIN_TRANSITION_LUMA_DISTANCE
        and not _is_camera_motion(normalized, interval)
        and not _is_abrupt(thumbnails, interval)
    ):
        return distance / (1 + residual + interval.margin_change)
    if interval.margin_change > _MAX_PUSH_MARGIN_CHANGE:
        return 0
    push = fit_push(images)
    residual = push.residual + _PUSH_RESIDUAL_PER_UNCHANGED_AREA * unchanged_area
    if residual < min(_MAX_PUSH_RESIDUAL, _MAX_PUSH_RESIDUAL_PER_SEAM_CONTRAST * push.seam_contrast):
        return distance / (1 + residual + interval.margin_change)
    return 0


def _is_abrupt(thumbnails: ByteArray, interval: ChangeInterval) -> bool:
    """Return whether `interval` is a cut with one mixed frame, as when a graphic changes a frame before the image."""
    # Normalized thumbnails would overstate the step, because a mixed frame has its own contrast.
    indices = [interval.first, interval.middle - 1, interval.middle + 1, interval.last]
    first, before, after, last = thumbnails[indices].astype(np.int16)
    return bool(np.abs(after - before).sum() > _MAX_WIPE_STEP * np.abs(last - first).sum())


def _is_camera_motion(normalized: FloatArray, interval: ChangeInterval) -> bool:
    """Return whether a translation explains the change around the midpoint. A pan across one edge resembles a wipe."""
    step = max((interval.last - interval.first) // 12, 1)
    return _is_small_translation(normalized[interval.middle - step], normalized[interval.middle + step])


def _detect_gradual_transitions(thumbnails: ByteArray, normalized: FloatArray, is_cut: Mask, frame_rate: float) -> Mask:
    """Return which frames start a shot within a dissolve or fade. Frames in `is_cut` may be marked too."""
    cut_counts = np.cumsum(is_cut)
    scores = np.zeros(len(thumbnails))
    for first, last, residual in find_blend_intervals(thumbnails, frame_rate, _MAX_RESIDUAL):
        if cut_counts[first] != cut_counts[last]:
            continue
        before, after = normalized[first], normalized[last]
        if compute_mean_absolute_difference(before, after) < _MIN_TRANSITION_DISTANCE:
            continue
        distance = compute_motion_compensated_distance(before, after)
        if (
            distance > _MIN_TRANSITION_DISTANCE
            and residual < _BASE_RESIDUAL + _RESIDUAL_PER_DISTANCE * distance
            and compute_motion_compensated_distance(before[:1], after[:1]) > _MIN_TRANSITION_LUMA_DISTANCE
            and not _is_small_translation(before, after)
            and _is_global_change(thumbnails[first], thumbnails[last])
        ):
            contrasts = thumbnails[first : last + 1, 0].std(axis=(1, 2))
            boundary = first + _locate_boundary(contrasts)
            scores[boundary] = max(scores[boundary], distance * (1 - residual))
    scores[is_cut] = np.inf  # a transition next to a cut is the same boundary
    return find_peaks(scores, frame_rate)


def _is_small_translation(before: FloatArray, after: FloatArray) -> bool:
    """Return whether a translation by less than one cell explains the change between two normalized thumbnails.

    Halfway through such a translation, the image is also close to the mean of the ends. The thumbnails are blurred,
    because their gradients do not predict the change of a fine texture, such as a crowd.
    """
    before, after = (cv2.GaussianBlur(cv2.merge(list(thumbnail)), (3, 3), 0) for thumbnail in (before, after))
    gradients = np.stack([gradient.ravel() for gradient in np.gradient((before + after) / 2, axis=(0, 1))])
    change = (after - before).ravel()
    projections = np.einsum("ik,k->i", gradients, change)
    structure_tensor = np.einsum("ik,jk->ij", gradients, gradients) + 1e-3 * np.eye(2)
    explained_energy = projections @ np.linalg.solve(structure_tensor, projections)
    return bool(explained_energy > _MIN_TRANSLATION_ENERGY_FRACTION * (change * change).sum())


def _locate_boundary(contrasts: FloatArray) -> int:
    """Return the index at which the new shot starts, given the luma contrast of each frame of a transition.

    That is the midpoint of a dissolve. In a fade it is the edge of the blank frames, so that no track is split.
    """
    low, high = sorted(contrasts[[0, -1]])
    if low > _MAX_FADE_CONTRAST_RATIO * high:
        return len(contrasts) // 2
    is_blank = contrasts <= low + _BLANK_CONTRAST_FRACTION * (high - low)
    return int((is_blank != is_blank[0]).argmax())
