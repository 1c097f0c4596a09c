"""Rows of `shots`, `tracks` and `faces` from the tracker's arrays."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from facetracks.models.arrays import Array, FloatArray, Indices, Mask, Records
from facetracks.models.imaging.geometry import estimate_pose
from facetracks.models.speaker.model import load_default_speaker_model
from facetracks.transforms.tables.quantization import quantize, to_face_columns
from facetracks.transforms.tables.schemas import SCHEMAS, TablePartition
from facetracks.transforms.tables.track_statistics import summarize_tracks
from facetracks.transforms.tracking.active_speaker import (
    SPEAKING_THRESHOLD,
    AudioFeatures,
    TrackFrames,
    detect_speakers,
)
from facetracks.transforms.tracking.best_face import compute_prominence, select_best_faces

_MIN_SPEECH_SECONDS = 0.5  # for a track to have an audio offset
_SPEAKING_STEPS = 512  # the resolution of `speaking`; most listeners are below 0.01


def create_empty_partition() -> TablePartition:
    return {name: pa.Table.from_batches([], schema) for name, schema in SCHEMAS.items()}


def build_partition(
    video_id: str,
    first_frame: int,
    first_shot_id: int,
    frame_intervals: FloatArray,
    is_shot_start: Mask,
    tracked_faces: Records,
    audio: AudioFeatures | None,
) -> TablePartition:
    """Return the rows for consecutive frames, of which the first starts a shot.

    `frame_intervals` is (frames, 2): each frame's start and end time. `tracked_faces` is sorted by track, then frame.
    """

    def get_interval_columns(starts: Indices, ends: Indices) -> dict[str, Array]:
        return {
            "start_frame": first_frame + starts,
            "end_frame": first_frame + ends,
            "start_time": frame_intervals[starts, 0],
            "end_time": frame_intervals[ends - 1, 1],
        }

    frame_count = len(is_shot_start)
    frame_indices = tracked_faces["frame"] - first_frame
    shot_starts = np.flatnonzero(is_shot_start)
    shots = get_interval_columns(shot_starts, np.append(shot_starts[1:], frame_count))
    shots["shot_id"] = first_shot_id + np.arange(len(shot_starts))
    shots["max_faces"] = np.maximum.reduceat(np.bincount(frame_indices, minlength=frame_count), shot_starts)

    track_ids, first_rows, row_counts = np.unique(tracked_faces["track"], return_index=True, return_counts=True)
    track_slices = [slice(first_row, first_row + row_count) for first_row, row_count in zip(first_rows, row_counts)]
    face_intervals = frame_intervals[frame_indices]
    faces = _build_face_columns(tracked_faces, face_intervals[:, 0])

    track_starts = frame_indices[first_rows]
    tracks = get_interval_columns(track_starts, track_starts + row_counts)
    tracks["track_id"] = track_ids
    tracks["shot_id"] = first_shot_id + np.searchsorted(shot_starts, track_starts, "right") - 1
    tracks["duration"] = (tracks["end_time"] - tracks["start_time"]).round(6)
    faces["speaking"], speech_columns = _build_speech_columns(
        tracked_faces, face_intervals, track_slices, tracks["shot_id"], audio
    )
    tracks |= summarize_tracks(faces, tracked_faces, track_slices) | speech_columns
    tracks["person_id"] = np.full(len(track_ids), -1)  # a placeholder until the track has ended

    tables = {"shots": shots, "tracks": tracks, "faces": faces}
    return create_empty_partition() | {name: _to_table(name, video_id, columns) for name, columns in tables.items()}


def mark_best_faces(partition: TablePartition) -> TablePartition:
    """Return `partition` with `is_best` set on one face in each frame."""
    faces = partition["faces"]
    prominence = compute_prominence(np.array(faces["h"]), np.array(faces["score"]), np.array(faces["yaw"]))
    speaking = np.nan_to_num(np.array(faces["speaking"]))
    is_best = select_best_faces(np.array(faces["time"]), np.array(faces["track_id"]), prominence, speaking)
    return partition | {"faces": replace_column(faces, "is_best", is_best)}


def replace_column(table: pa.Table, name: str, values: Array) -> pa.Table:
    return table.set_column(table.schema.get_field_index(name), name, _to_arrow(values, table[name].type))


def _build_face_columns(tracked_faces: Records, times: FloatArray) -> dict[str, Array]:
    yaw, roll = estimate_pose(tracked_faces["face"])
    return to_face_columns(tracked_faces["face"]) | {
        "track_id": tracked_faces["track"],
        "frame": tracked_faces["frame"],
        "time": times,
        "is_best": np.zeros(len(tracked_faces), np.bool_),
        "interpolated": tracked_faces["interpolated"],
        "yaw": quantize(yaw, 2),
        "roll": quantize(roll, 2),
        "sharpness": quantize(tracked_faces["sharpness"], 256),
    }


def _build_speech_columns(
    tracked_faces: Records,
    face_intervals: FloatArray,
    track_slices: Sequence[slice],
    shot_ids: Indices,
    audio: AudioFeatures | None,
) -> tuple[FloatArray, dict[str, Array]]:
    """Return the `speaking` column of `faces`, and the speech columns of `tracks`. NaN stands for null.

    `track_slices` and `shot_ids` have one value per track.
    """
    speaking = np.full(len(tracked_faces), np.nan, np.float32)
    columns = {name: np.full(len(track_slices), np.nan) for name in ("speaking_time", "av_offset", "av_confidence")}
    if audio is None:
        return speaking, columns
    durations = face_intervals[:, 1] - face_intervals[:, 0]
    for shot_id in np.unique(shot_ids):
        rows_by_track = {index: track_slices[index] for index in np.flatnonzero(shot_ids == shot_id).tolist()}
        tracks = [TrackFrames(face_intervals[rows, 0], tracked_faces[rows]) for rows in rows_by_track.values()]
        results = detect_speakers(tracks, audio, load_default_speaker_model())
        for (track_index, rows), speech in zip(rows_by_track.items(), results):
            speaking[rows] = quantize(speech.probabilities, _SPEAKING_STEPS)
            speaking_time = round(durations[rows][speaking[rows] > SPEAKING_THRESHOLD].sum(), 3)
            columns["speaking_time"][track_index] = speaking_time
            if speaking_time >= _MIN_SPEECH_SECONDS:
                columns["av_offset"][track_index] = round(speech.offset_seconds, 3)
                columns["av_confidence"][track_index] = round(speech.offset_confidence, 3)
    return speaking, columns


def _to_table(table_name: str, video_id: str, columns: Mapping[str, Array]) -> pa.Table:
    schema = SCHEMAS[table_name]
    arrays = {name: _to_arrow(values, schema.field(name).type) for name, values in columns.items()}
    row_count = len(next(iter(arrays.values())))
    return pa.table(arrays | {"video_id": pa.repeat(video_id, row_count), "wall_time": pa.nulls(row_count)}, schema)


def _to_arrow(values: Array, arrow_type: pa.DataType) -> pa.Array:
    """Convert `values`, with null for NaN."""
    return pa.array(np.ascontiguousarray(values), from_pandas=True).cast(arrow_type, safe=False)
