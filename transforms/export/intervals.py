"""The intervals of a track in which its mouth is visible and no other face speaks."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from facetracks.models.arrays import Array, FloatArray, Mask
from facetracks.models.numeric.runs import find_runs
from facetracks.transforms.export.clips import Row
from facetracks.transforms.export.options import ExportOptions
from facetracks.transforms.export.units import Loss
from facetracks.transforms.tracking.active_speaker import SPEAKING_THRESHOLD

# A clip ends where the face is undetected, or turned this far beyond `max_yaw`, for more than this long.
_YAW_MARGIN_DEGREES = 20.0
_MAX_HIDDEN_SECONDS = 0.2
_MAX_OVERLAP_SECONDS = 0.2  # another face's speech is noise up to this duration
_DAMAGE_PROPAGATION_SECONDS = 2.0  # how long decoding errors may stay visible after a damaged interval
_FACE_COLUMNS = ("frame", "time", "speaking", "is_best", "interpolated", "yaw", "h")


@dataclass(frozen=True)
class TrackInterval:
    """Consecutive frames of one track."""

    track: Row
    columns: dict[str, Array]  # `_FACE_COLUMNS` and `has_other_speaker`, with one value per frame
    frame_edges: FloatArray  # the start time of each frame, and the end time of the last
    loss: Loss | None = None  # set if no clip may contain these frames

    @property
    def times(self) -> FloatArray:
        return self.frame_edges[:-1]

    @property
    def end_time(self) -> float:
        return float(self.frame_edges[-1])

    @property
    def speech_durations(self) -> FloatArray:
        """The seconds for which each frame is displayed, or 0 if the face does not speak in it."""
        return np.asarray(np.diff(self.frame_edges) * (self.columns["speaking"] > SPEAKING_THRESHOLD))

    def slice_frames(self, first: int, end: int, loss: Loss | None) -> TrackInterval:
        columns = {name: values[first:end] for name, values in self.columns.items()}
        return replace(self, columns=columns, frame_edges=self.frame_edges[first : end + 1], loss=loss)


def split_tracks(
    faces: pa.Table, tracks: dict[int, Row], damaged_intervals: list[Row], options: ExportOptions, has_transcript: bool
) -> Iterator[TrackInterval]:
    """Yield intervals that cover each of `tracks` in `faces`, whose rows are sorted by track and frame."""
    for track in _read_tracks(faces, tracks):
        is_hidden = _find_hidden_frames(track, damaged_intervals, options.max_yaw)
        is_overlapped = _find_overlapped_frames(track, options.keep_overlap) & ~is_hidden
        if not options.speaking_only and not (has_transcript and track.track["speaking_time"]):
            is_overlapped[:] = False  # without a label, it does not matter who speaks
        masks = {Loss.HIDDEN: is_hidden, Loss.OVERLAP: is_overlapped, None: ~is_hidden & ~is_overlapped}
        for loss, mask in masks.items():
            yield from (track.slice_frames(first, end, loss) for first, end in find_runs(mask))


def _read_tracks(faces: pa.Table, tracks: dict[int, Row]) -> Iterator[TrackInterval]:
    track_ids = np.array(faces["track_id"])
    all_columns = {name: np.array(faces[name]) for name in _FACE_COLUMNS}
    all_columns["speaking"] = np.nan_to_num(all_columns["speaking"])
    is_speaking = all_columns["speaking"] > SPEAKING_THRESHOLD
    _, frame_indices = np.unique(all_columns["frame"], return_inverse=True)
    all_columns["has_other_speaker"] = np.bincount(frame_indices, is_speaking)[frame_indices] > is_speaking
    for track_id in sorted(tracks.keys() & set(np.unique(track_ids).tolist())):
        track = tracks[track_id]
        rows = slice(*np.searchsorted(track_ids, [track_id, track_id + 1]))
        columns = {name: values[rows] for name, values in all_columns.items()}
        # A very long track continues in the next file of `faces`.
        ends_in_this_file = columns["frame"][-1] + 1 == track["end_frame"]
        end_time = track["end_time"] if ends_in_this_file else columns["time"][-1]
        yield TrackInterval(track, columns, np.append(columns["time"], end_time))


def _find_hidden_frames(track: TrackInterval, damaged_intervals: list[Row], max_yaw: float) -> Mask:
    is_turned = np.abs(track.columns["yaw"]) > max_yaw + _YAW_MARGIN_DEGREES
    is_hidden = _keep_long_runs(track.columns["interpolated"] | is_turned, track.frame_edges, _MAX_HIDDEN_SECONDS)
    for damage in damaged_intervals:
        first, end = np.searchsorted(
            track.times, [damage["start_time"], damage["end_time"] + _DAMAGE_PROPAGATION_SECONDS]
        )
        is_hidden[first:end] = True
    return is_hidden


def _find_overlapped_frames(track: TrackInterval, keep_overlap: bool) -> Mask:
    """Return the frames in which another face speaks. With `keep_overlap`, such speech belongs to the best face."""
    is_overlapped = track.columns["has_other_speaker"].copy()
    if keep_overlap:
        is_overlapped &= ~(track.columns["is_best"] & (track.columns["speaking"] > SPEAKING_THRESHOLD))
    return _keep_long_runs(is_overlapped, track.frame_edges, _MAX_OVERLAP_SECONDS)


def _keep_long_runs(mask: Mask, frame_edges: FloatArray, max_ignored_seconds: float) -> Mask:
    result = np.zeros(len(mask), np.bool_)
    for first, end in find_runs(mask):
        result[first:end] = frame_edges[end] - frame_edges[first] > max_ignored_seconds
    return result
