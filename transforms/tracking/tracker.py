"""Converts a stream of observations to shots and tracks, independently of how the stream is batched."""

from dataclasses import dataclass

import numpy as np

from facetracks.models.arrays import Mask, Records, X
from facetracks.models.imaging.geometry import compute_iou, probability_to_logit, scale_faces
from facetracks.transforms.core.settings import Settings
from facetracks.transforms.detection.observations import TRACKED_FACE_DTYPE, Observations
from facetracks.transforms.tracking import association, shot_boundaries

_MIN_CONTINUATION_IOU = 0.5


@dataclass(frozen=True)
class FinalizedFrames:
    """The results for consecutive frames, which no later input can change."""

    starts_shot: Mask  # one value per frame
    faces: Records  # `TRACKED_FACE_DTYPE`; frames and tracks are numbered from the start of the stream


class Tracker:
    """Every decision depends on a few seconds of context, so only that much is buffered."""

    def __init__(
        self, settings: Settings, display_size: tuple[int, int], frame_rate: float, use_appearance: bool = True
    ) -> None:
        """Output is in pixels of `display_size`. Without `use_appearance`, faces are linked by position alone."""
        self._display_size = display_size
        self._frame_rate = frame_rate
        self._use_appearance = use_appearance
        self._logit_threshold = probability_to_logit(settings.min_score)
        self._stride = settings.get_frame_stride(frame_rate)
        shot_context_frames = shot_boundaries.get_context_frames(frame_rate)
        self._context_frames = shot_context_frames + association.get_context_frames(frame_rate)
        self._buffer = Observations.create_lost_frames(0)
        self._is_discontinuity = np.empty(0, np.bool_)  # one value per buffered frame
        self._first_frame = 0  # the stream's number for the first buffered frame
        self._finalized_count = 0  # frames since the start of the stream
        self._open_faces = np.empty(0, TRACKED_FACE_DTYPE)  # those of the last finalized frame
        self._next_track_id = 0

    def push(self, observations: Observations, is_discontinuity: Mask) -> FinalizedFrames:
        """Add frames, and return those that now have enough context.

        A frame that is marked in `is_discontinuity`, such as one after a timestamp jump, always starts a shot.
        """
        tracking_input = Observations(observations.frame_records, observations.detections)
        self._buffer = Observations.concatenate([self._buffer, tracking_input])
        self._is_discontinuity = np.concatenate([self._is_discontinuity, is_discontinuity])
        return self._finalize_frames(len(self._is_discontinuity) - self._context_frames)

    def flush(self) -> FinalizedFrames:
        """Finalize all remaining frames. More frames may follow, and tracks continue into them."""
        return self._finalize_frames(len(self._is_discontinuity))

    def _finalize_frames(self, end: int) -> FinalizedFrames:
        """Finalize the frames before buffer index `end`."""
        start = self._finalized_count - self._first_frame
        if end <= start:
            return FinalizedFrames(np.empty(0, np.bool_), np.empty(0, TRACKED_FACE_DTYPE))
        starts_shot, is_mixed = self._detect_shot_boundaries()
        all_faces = self._build_tracks(starts_shot, is_mixed)
        faces = all_faces[(all_faces["frame"] >= start) & (all_faces["frame"] < end)]
        continued_ids = self._match_open_tracks(all_faces[all_faces["frame"] == start - 1])
        self._assign_track_ids(faces, continued_ids)
        self._open_faces = faces[faces["frame"] == end - 1]
        faces["frame"] += self._first_frame
        self._finalized_count = self._first_frame + end
        self._evict_frames(max(0, end - self._context_frames))
        return FinalizedFrames(starts_shot[start:end], faces)

    def _detect_shot_boundaries(self) -> shot_boundaries.ShotBoundaries:
        """Return the shot boundaries of the buffered frames."""
        thumbnails = np.ascontiguousarray(self._buffer.frame_records["thumbnail"])
        is_skipped = np.ascontiguousarray(self._buffer.frame_records["is_skipped"])
        starts_shot, is_mixed = shot_boundaries.detect_shot_boundaries(thumbnails, is_skipped, self._frame_rate)
        starts_shot |= self._is_discontinuity
        if self._first_frame == 0:
            starts_shot[0] = True
        return shot_boundaries.ShotBoundaries(starts_shot, is_mixed)

    def _build_tracks(self, starts_shot: Mask, is_mixed: Mask) -> Records:
        """Return the tracked faces of all buffered frames, with buffer indices as frame numbers and local track ids."""
        # A face in a mixed frame may belong to either shot, or be part of one person and part of another.
        detections = self._buffer.detections[~is_mixed[self._buffer.detections["frame"]]]
        detections["face"] = scale_faces(detections["face"], *self._display_size)
        if not self._use_appearance:
            detections["appearance"] = 0
        frame_records = self._buffer.frame_records
        return association.build_tracks(
            detections,
            self._display_size,
            np.cumsum(starts_shot),
            frame_records,
            self._frame_rate,
            self._logit_threshold,
            self._stride,
        )

    def _match_open_tracks(self, recomputed_faces: Records) -> dict[int, int]:
        """Map local track ids to stream track ids, given the `recomputed_faces` of the last finalized frame."""
        track_ids = {}
        iou = compute_iou(
            np.ascontiguousarray(recomputed_faces["face"]), np.ascontiguousarray(self._open_faces["face"])
        )
        while iou.size and iou.max() > _MIN_CONTINUATION_IOU:
            row, column = np.unravel_index(iou.argmax(), iou.shape)
            track_ids[int(recomputed_faces["track"][row])] = int(self._open_faces["track"][column])
            iou[row, :] = 0
            iou[:, column] = 0
        return track_ids

    def _assign_track_ids(self, faces: Records, continued_ids: dict[int, int]) -> None:
        """Replace the local track ids in `faces`. New tracks are numbered by first frame, then from left to right."""
        track_ids = dict(continued_ids)
        order = np.lexsort((faces["face"][:, X], faces["frame"]))
        for local_id in dict.fromkeys(faces["track"][order].tolist()):
            if local_id not in track_ids:
                track_ids[local_id] = self._next_track_id
                self._next_track_id += 1
        faces["track"] = [track_ids[local_id] for local_id in faces["track"].tolist()]

    def _evict_frames(self, count: int) -> None:
        self._buffer = self._buffer.slice_from(count)
        self._is_discontinuity = self._is_discontinuity[count:]
        self._first_frame += count
