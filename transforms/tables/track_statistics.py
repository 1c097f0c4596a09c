"""The columns of `tracks` that summarize a track's faces."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from facetracks.models.arrays import Array, FloatArray, Mask, Records
from facetracks.models.imaging.geometry import to_complex_landmarks
from facetracks.transforms.tables.quantization import quantize
from facetracks.transforms.tracking.still_faces import MIN_STILL_SECONDS, is_rigid_track

_MOTION_INTERVAL_SECONDS = 0.4
_MAX_MOTION_SAMPLES = 2000  # intervals measured per track
_AVERAGED_COLUMNS = ("score", "height", "eye_distance", "yaw", "sharpness", "interpolated_share", "motion")


def summarize_tracks(
    face_columns: Mapping[str, Array], tracked_faces: Records, track_slices: Sequence[slice]
) -> dict[str, Array]:
    """Return columns of `tracks`. `track_slices` select each track's rows of `face_columns` and `tracked_faces`."""
    eye_distances = np.hypot(
        face_columns["right_eye_x"] - face_columns["left_eye_x"],
        face_columns["right_eye_y"] - face_columns["left_eye_y"],
    )

    def compute_medians(values: Array) -> Array:
        return np.array([np.median(values[rows]) for rows in track_slices])

    track_frames = [(tracked_faces[rows], face_columns["time"][rows]) for rows in track_slices]
    motions = [_compute_motion(*frames) for frames in track_frames]
    return {
        "score": compute_medians(face_columns["score"]),
        "height": compute_medians(face_columns["h"]),
        "eye_distance": quantize(compute_medians(eye_distances), 8),
        "yaw": compute_medians(face_columns["yaw"]),
        "sharpness": compute_medians(face_columns["sharpness"]),
        "interpolated_share": np.array([face_columns["interpolated"][rows].mean() for rows in track_slices]),
        "motion": np.array(motions),
        # Provisional, until `detect_still_tracks` sees the whole track.
        "is_still": np.array([is_rigid_track(*frames, motion) for frames, motion in zip(track_frames, motions)], bool),
    }


def detect_still_tracks(tracks: pa.Table) -> Mask:
    """Return which rows of `tracks` show a photo. Their `is_still` is as `summarize_tracks` left it."""
    is_silent = np.nan_to_num(np.array(tracks["speaking_time"])) == 0
    # A single frame cannot show motion, however long it lasts.
    frame_counts = np.array(tracks["end_frame"]) - np.array(tracks["start_frame"])
    is_long_enough = (frame_counts > 1) & (np.array(tracks["duration"]) >= MIN_STILL_SECONDS)
    return np.asarray(np.array(tracks["is_still"]) & is_silent & is_long_enough)


def merge_continued_rows(open_rows: pa.Table | None, rows: pa.Table, id_column: str) -> pa.Table:
    """Return rows of `shots` or `tracks`, each merged with its first part if that is in `open_rows`."""
    if not open_rows:
        return rows
    first_parts = {row[id_column]: row for row in open_rows.to_pylist()}
    merge = _merge_shot_rows if id_column == "shot_id" else _merge_track_rows
    merged_rows = [
        merge(first_parts[row[id_column]], row) if row[id_column] in first_parts else row for row in rows.to_pylist()
    ]
    return pa.Table.from_pylist(merged_rows, rows.schema)


def _merge_shot_rows(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    max_faces = max(first["max_faces"], second["max_faces"])
    return first | {"end_frame": second["end_frame"], "end_time": second["end_time"], "max_faces": max_faces}


def _merge_track_rows(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    row = first | {"end_frame": second["end_frame"], "end_time": second["end_time"]}
    row["duration"] = round(row["end_time"] - row["start_time"], 6)
    row["is_still"] = first["is_still"] and second["is_still"]
    frame_counts = [part["end_frame"] - part["start_frame"] for part in (first, second)]
    for name in _AVERAGED_COLUMNS:
        row[name] = float(np.average([first[name], second[name]], weights=frame_counts))
    if row["speaking_time"] is not None:
        part_with_most_speech = max(first, second, key=lambda part: part["speaking_time"])
        row["av_offset"] = part_with_most_speech["av_offset"]
        row["av_confidence"] = part_with_most_speech["av_confidence"]
        row["speaking_time"] = first["speaking_time"] + second["speaking_time"]
    return row


def _compute_motion(track: Records, times: FloatArray) -> float:
    """Return the `motion` column: the larger of the landmarks' and the lips' deformation over short intervals.

    Panning, rotating or zooming a photo changes neither.
    """
    start_count = max(1, int(np.searchsorted(times, times[-1] - _MOTION_INTERVAL_SECONDS)))
    starts = np.arange(0, start_count, 1 + start_count // _MAX_MOTION_SAMPLES)
    ends = np.minimum(np.searchsorted(times, times[starts] + _MOTION_INTERVAL_SECONDS), len(times) - 1)

    # The Procrustes angle between the landmarks at the two ends of each interval.
    shapes = np.stack([to_complex_landmarks(track["face"][rows]) for rows in (starts, ends)]).astype(np.complex128)
    shapes -= shapes.mean(axis=2, keepdims=True)
    shapes /= np.linalg.norm(shapes, axis=2, keepdims=True) + 1e-9
    similarities = np.abs((shapes[0] * shapes[1].conj()).sum(axis=1))
    landmark_motion = np.median(np.arccos(np.minimum(similarities, 1)))

    # A steady zoom moves the lips apart at a constant speed, so only the second difference counts.
    lip_positions = np.cumsum(track["lip_motion"], axis=0, dtype=np.float64)
    half_lengths = (ends - starts) // 2
    chord_midpoints = (lip_positions[starts] + lip_positions[starts + 2 * half_lengths]) / 2
    lip_motion = np.linalg.norm(chord_midpoints - lip_positions[starts + half_lengths], axis=1).mean()
    return round(float(max(landmark_motion, lip_motion)), 4)
