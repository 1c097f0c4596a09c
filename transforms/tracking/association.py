"""Builds tracks from detections: links them into tracklets, confirms segments, interpolates gaps and smooths."""

import heapq

import numpy as np

from facetracks.models.arrays import (
    GEOMETRY,
    HEIGHT,
    LOGIT,
    SIZE,
    WIDTH,
    Array,
    ByteArray,
    FloatArray,
    Indices,
    Mask,
    Records,
    Windows,
    X,
    Y,
)
from facetracks.models.imaging.geometry import to_windows
from facetracks.models.numeric.jit import jit_kernel
from facetracks.models.speaker.lip_motion import compute_lip_motions
from facetracks.transforms.detection.descriptors import APPEARANCE_SCALE
from facetracks.transforms.detection.observations import MAX_GAP_SECONDS, TRACKED_FACE_DTYPE, get_max_gap_frames
from facetracks.transforms.tracking.dissolves import find_blend_intervals, find_peaks
from facetracks.transforms.tracking.wipes import ChangeInterval, find_change_intervals, locate_wipes

# Two detections can be linked if their shift, in face sizes, and their appearance distance are within limits that
# grow with the time between them.
_MAX_SHIFT = 0.55
_MAX_SHIFT_PER_SECOND = 1.0
_MAX_APPEARANCE_DISTANCE = 0.7
_MAX_APPEARANCE_DISTANCE_PER_SECOND = 0.6
_APPEARANCE_COST_WEIGHT = 2

# A dissolve or a wipe from one person to another.
_MIN_TRANSITION_DISTANCE = 0.9  # the appearance distance between its ends
_MAX_DISSOLVE_RESIDUAL = 0.2  # see `find_blend_intervals`
_MAX_WIPE_RESIDUAL = 0.7  # see `ChangeInterval`

# Confirmation. A detection's margin is its logit minus the threshold; its evidence is that margin, clipped.
_MAX_EVIDENCE = 3.0
_REQUIRED_EVIDENCE_SECONDS = 0.25  # at `_MAX_EVIDENCE` per frame
_MAX_REQUIRED_SHOT_FRACTION = 0.5  # a very short shot cannot give much evidence, so less is required
_POOLING_RADIUS_SECONDS = 0.5
_MIN_MARGIN = -2.0  # at or below it, a detection is discarded
_LOW_CONFIDENCE_RADIUS_SECONDS = 0.8  # low-confidence detections are kept this close to a confirmed one

_SMOOTHING_RADIUS_SECONDS = 0.08
_MAX_SMOOTHING_SHIFT = 0.04  # in face heights; the limit keeps fast motion from being attenuated


def get_context_frames(frame_rate: float) -> int:
    """Return the number of frames on each side of a frame whose detections can affect its tracks."""
    seconds = _LOW_CONFIDENCE_RADIUS_SECONDS + MAX_GAP_SECONDS + _POOLING_RADIUS_SECONDS + _SMOOTHING_RADIUS_SECONDS
    return round(seconds * frame_rate) + 2


def build_tracks(
    detections: Records,
    display_size: tuple[int, int],
    shot_ids: Indices,
    frame_records: Records,
    frame_rate: float,
    logit_threshold: float,
    stride: int,
) -> Records:
    """Return `TRACKED_FACE_DTYPE` rows, sorted by track and frame, from `detections` in `display_size` pixels.

    `shot_ids` and `frame_records` have one value per frame. Faces were detected about every `stride` frames, except in
    dropped frames. A track has a row for every frame from its first to its last. Track ids are local to this call.
    """
    shot_lengths = np.bincount(shot_ids)
    dropped_after = _count_following_dropped_frames(frame_records["is_dropped"], get_max_gap_frames(frame_rate))
    tracklets = []
    for tracklet in _associate_detections(detections, shot_ids, frame_rate):
        if _has_constant_appearance(tracklet["appearance"]):
            tracklets.append(tracklet)
            continue
        typical_step = max(stride, 1 + int(np.median(dropped_after[tracklet["frame"]])))
        detection_rate = frame_rate / typical_step
        for part in _split_at_dissolves(tracklet, detection_rate):
            tracklets += _split_at_wipes(part, frame_records["thumbnail"], display_size, detection_rate)

    tracks = [np.empty(0, TRACKED_FACE_DTYPE)]
    for tracklet in tracklets:
        frames = tracklet["frame"]
        shot_length = shot_lengths[shot_ids[frames[0]]]
        required_frames = min(_REQUIRED_EVIDENCE_SECONDS * frame_rate, _MAX_REQUIRED_SHOT_FRACTION * shot_length)
        margins = tracklet["face"][:, LOGIT] - logit_threshold
        weights = _compute_evidence_weights(frames, dropped_after[frames], stride)
        for segment in _confirm_segments(frames, margins, weights, _MAX_EVIDENCE * required_frames, frame_rate):
            track = _interpolate_track(tracklet[segment], frame_rate)
            track["track"] = len(tracks)
            _fill_lip_motions(track, tracklet[segment], dropped_after[frames[segment]], stride)
            tracks.append(track)
    return np.concatenate(tracks)


def _count_following_dropped_frames(is_dropped: Mask, max_count: int) -> Indices:
    """Return, for each frame that is not dropped, the number of dropped frames right after it, up to `max_count`."""
    kept_frames = np.flatnonzero(~is_dropped)
    counts = np.zeros(len(is_dropped), np.int64)
    counts[kept_frames] = np.minimum(np.diff(kept_frames, append=len(is_dropped)) - 1, max_count)
    return counts


def _associate_detections(detections: Records, shot_ids: Indices, frame_rate: float) -> list[Records]:
    """Group `detections`, which are sorted by frame, into tracklets. `shot_ids` has one value per frame."""
    if not len(detections):
        return []
    frames = np.ascontiguousarray(detections["frame"])
    templates = np.ascontiguousarray(detections["appearance"])
    windows = to_windows(detections["face"])
    tracklet_ids = _assign_tracklet_ids(
        frames, shot_ids[frames], windows, templates, get_max_gap_frames(frame_rate), frame_rate
    )
    order = np.argsort(tracklet_ids, kind="stable")
    return np.split(detections[order], np.flatnonzero(np.diff(tracklet_ids[order])) + 1)


@jit_kernel
def _compute_appearance_distance(first: Array, second: Array) -> float:
    """Return the mean absolute difference of two int8 appearance templates, summed over their 3 channels."""
    total = 0
    for i in range(len(first)):
        total += abs(np.int64(first[i]) - second[i])
    return 3 * total / len(first) / APPEARANCE_SCALE


@jit_kernel
def _assign_tracklet_ids(
    frames: Indices, shot_ids: Indices, windows: Windows, templates: Array, max_gap_frames: int, frame_rate: float
) -> Indices:
    """Return, for each detection, the index of the first detection of its tracklet.

    The arrays have one row per detection. In each frame, detections are linked to the tails of tracklets greedily, in
    order of increasing cost.
    """
    tracklet_ids = np.arange(len(frames))
    is_tail = np.ones(len(frames), np.bool_)
    oldest = 0
    start = 0  # the current frame's detections are start:end
    while start < len(frames):
        end = np.searchsorted(frames, frames[start], side="right")
        while frames[oldest] < frames[start] - max_gap_frames:
            oldest += 1
        candidates = []
        for tail in range(oldest, start):
            if not is_tail[tail] or shot_ids[tail] != shot_ids[start]:
                continue
            gap_seconds = (frames[start] - frames[tail]) / frame_rate
            for current in range(start, end):
                mean_size = (windows[tail, SIZE] + windows[current, SIZE]) / 2
                squared_shift = 0.0
                for column in range(3):  # center and size
                    squared_shift += (windows[tail, column] - windows[current, column]) ** 2
                shift = np.sqrt(squared_shift) / mean_size
                if shift < _MAX_SHIFT + _MAX_SHIFT_PER_SECOND * gap_seconds:
                    distance = _compute_appearance_distance(templates[tail], templates[current])
                    if distance < _MAX_APPEARANCE_DISTANCE + _MAX_APPEARANCE_DISTANCE_PER_SECOND * gap_seconds:
                        cost = shift + _APPEARANCE_COST_WEIGHT * distance + gap_seconds
                        candidates.append((cost, tail, current))
        heapq.heapify(candidates)  # `sort` takes seconds to compile
        while candidates:
            _, tail, current = heapq.heappop(candidates)
            if is_tail[tail] and tracklet_ids[current] == current:
                tracklet_ids[current] = tracklet_ids[tail]
                is_tail[tail] = False
        start = end
    return tracklet_ids


def _has_constant_appearance(templates: Array) -> bool:
    """Return whether `templates` vary too little for any two of them to be the ends of a transition."""
    return _compute_appearance_distance(templates.min(axis=0), templates.max(axis=0)) <= _MIN_TRANSITION_DISTANCE


def _split_at_dissolves(tracklet: Records, detection_rate: float) -> list[Records]:
    """Split `tracklet` where one face dissolves into another. With an unchanged background, that starts no new shot.

    `detection_rate` is the number of its detections per second.
    """
    templates = tracklet["appearance"]
    scores = np.zeros(len(tracklet))
    for first, last, residual in find_blend_intervals(templates, detection_rate, _MAX_DISSOLVE_RESIDUAL):
        distance = _compute_appearance_distance(templates[first], templates[last])
        if distance > _MIN_TRANSITION_DISTANCE:
            scores[(first + last) // 2] = distance * (1 - residual)
    return np.split(tracklet, np.flatnonzero(find_peaks(scores, detection_rate)))


def _split_at_wipes(
    tracklet: Records, thumbnails: ByteArray, display_size: tuple[int, int], detection_rate: float
) -> list[Records]:
    """Split `tracklet` where a wipe replaces little but the face, and discard the detections that mix both faces.

    The wipe is measured in the frames' `thumbnails`, since a mixed face displaces the box of its template.
    """
    templates = tracklet["appearance"]
    distances = {
        (first, last): distance
        for first, last, *_ in find_change_intervals(templates, detection_rate)
        if (distance := _compute_appearance_distance(templates[first], templates[last])) > _MIN_TRANSITION_DISTANCE
    }
    if not distances:
        return [tracklet]
    images = thumbnails[tracklet["frame"]]
    scored_intervals = [
        (distances[interval.first, interval.last] / (1 + interval.wipe_residual + interval.margin_change), interval)
        for interval in find_change_intervals(images, detection_rate, min_change=0.0)
        if (interval.first, interval.last) in distances
        and interval.wipe_residual < _MAX_WIPE_RESIDUAL
        and _is_face_wiped(images, tracklet["face"][interval.first], display_size, interval, detection_rate)
    ]
    _, is_mixed = locate_wipes(images, scored_intervals, detection_rate)
    kept = np.flatnonzero(~is_mixed)
    return [tracklet[run] for run in np.split(kept, np.flatnonzero(np.diff(kept) > 1) + 1) if len(run)]


def _is_face_wiped(
    images: ByteArray, face: FloatArray, display_size: tuple[int, int], interval: ChangeInterval, detection_rate: float
) -> bool:
    """Return whether `interval` is a wipe within the box of `face` too. A ticker may wipe while a head turns."""
    cells_per_pixel = np.divide(images.shape[:1:-1], display_size)
    left, top = np.floor(face[[X, Y]] * cells_per_pixel).astype(int).clip(0)
    right, bottom = np.ceil((face[[X, Y]] + face[[WIDTH, HEIGHT]]) * cells_per_pixel).astype(int)
    return any(
        (other.first, other.last) == (interval.first, interval.last) and other.wipe_residual < _MAX_WIPE_RESIDUAL
        for other in find_change_intervals(images[:, :, top:bottom, left:right], detection_rate)
    )


def _compute_evidence_weights(frames: Indices, dropped_after: Indices, stride: int) -> Indices:
    """Return the number of frames that each detection of a tracklet represents.

    That is the frames up to the next detection, but at most about one stride, so that one detection is not enough to
    confirm a track. The `dropped_after` frames that follow each detection are exempt from this limit.
    """
    max_step = stride + 1 if stride > 1 else 1  # skipped frames make a stride irregular
    last_step = max(stride, 1 + dropped_after[-1])
    steps = np.diff(frames, append=frames[-1] + last_step)
    return np.asarray(np.minimum(steps, max_step + dropped_after))


def _confirm_segments(
    frames: Indices, margins: FloatArray, weights: Indices, required_evidence: float, frame_rate: float
) -> list[slice]:
    """Return the ranges of a tracklet's detections that become tracks. The arrays have one value per detection.

    A detection is confirmed if its margin is positive and the weighted evidence around it is at least
    `required_evidence`. A low-confidence detection is kept near a confirmed one, since it is probably the same face.
    """
    evidence = weights * np.clip(margins, -_MAX_EVIDENCE, _MAX_EVIDENCE)
    cumulative_evidence = np.append(0, np.cumsum(evidence, dtype=np.float64))
    pooling_radius = max(1, round(_POOLING_RADIUS_SECONDS * frame_rate))
    starts, ends = _find_neighborhoods(frames, frames, pooling_radius)
    pooled_evidence = cumulative_evidence[ends] - cumulative_evidence[starts]
    is_confirmed = (margins > 0) & (pooled_evidence >= required_evidence)

    low_confidence_radius = max(_LOW_CONFIDENCE_RADIUS_SECONDS * frame_rate, 1)
    starts, ends = _find_neighborhoods(frames[is_confirmed], frames, low_confidence_radius)
    is_near_confirmed = ends > starts
    kept_indices = np.flatnonzero(is_near_confirmed & (margins > _MIN_MARGIN))
    is_long_gap = np.diff(frames[kept_indices]) > max(MAX_GAP_SECONDS * frame_rate, 2)
    return [
        slice(indices[0], indices[-1] + 1)
        for indices in np.split(kept_indices, np.flatnonzero(is_long_gap) + 1)
        if is_confirmed[indices].any()
    ]


def _find_neighborhoods(sorted_values: Indices, centers: Indices, radius: float) -> tuple[Indices, Indices]:
    """Return the start and end indices of the `sorted_values` within `radius` of each of `centers`."""
    return np.searchsorted(sorted_values, centers - radius), np.searchsorted(sorted_values, centers + radius, "right")


def _interpolate_track(detections: Records, frame_rate: float) -> Records:
    """Return a smoothed row for each frame that `detections` span. `track` and `lip_motion` are left at zero."""
    detected_frames = detections["frame"]
    frames = np.arange(detected_frames[0], detected_frames[-1] + 1)
    faces = np.column_stack([np.interp(frames, detected_frames, column) for column in detections["face"].T])
    faces[:, GEOMETRY] = _smooth_geometry(faces[:, GEOMETRY], max(1, round(_SMOOTHING_RADIUS_SECONDS * frame_rate)))
    track = np.zeros(len(frames), TRACKED_FACE_DTYPE)
    track["frame"] = frames
    track["face"] = faces
    track["sharpness"] = np.interp(frames, detected_frames, detections["sharpness"])
    track["mouth"] = detections["mouth"][np.searchsorted(detected_frames, frames, "right") - 1]
    track["interpolated"] = True
    track["interpolated"][detected_frames - frames[0]] = False
    return track


def _fill_lip_motions(track: Records, detections: Records, dropped_after: Indices, stride: int) -> None:
    """Distribute the lip motion between consecutive `detections` evenly over the rows of `track` between them.

    The motion stays zero across a gap in which the face was missed: one that `stride` and the `dropped_after` frames
    that follow each detection do not explain.
    """
    steps = np.diff(detections["frame"])
    is_consecutive = steps < 2 * stride + dropped_after[:-1]
    if is_consecutive.any():
        face_sizes = to_windows(detections["face"])[:, SIZE].copy()
        motions = compute_lip_motions(np.ascontiguousarray(detections["mouth"]), face_sizes)
        track["lip_motion"][1:] = np.repeat(motions * (is_consecutive / steps)[:, None], steps, axis=0)


def _smooth_geometry(geometry: FloatArray, radius: int) -> FloatArray:
    """Apply a triangular filter over time to the `GEOMETRY` columns of a track. It is symmetric, so it adds no lag."""
    weights = radius + 1 - np.abs(np.arange(-radius, radius + 1))
    padded = np.pad(geometry, ((radius, radius), (0, 0)), mode="reflect", reflect_type="odd")
    smoothed = np.lib.stride_tricks.sliding_window_view(padded, len(weights), axis=0) @ (weights / weights.sum())
    max_shift = _MAX_SMOOTHING_SHIFT * geometry[:, HEIGHT, None]
    return np.asarray(geometry + np.clip(smoothed - geometry, -max_shift, max_shift))
