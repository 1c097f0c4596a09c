"""Divides a recording's rows into partitions, so that memory does not grow with its duration."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facetracks.models.arrays import FloatArray, Indices, Mask, Records
from facetracks.transforms.detection.observations import HEAD_CROP_DTYPE, TRACKED_FACE_DTYPE
from facetracks.transforms.tables.rows import build_partition, replace_column
from facetracks.transforms.tables.schemas import SCHEMAS, TablePartition
from facetracks.transforms.tables.track_statistics import detect_still_tracks, merge_continued_rows
from facetracks.transforms.tracking.active_speaker import AudioFeatures
from facetracks.transforms.tracking.person_clustering import PersonClusterer
from facetracks.transforms.tracking.tracker import FinalizedFrames

PARTITION_FACE_COUNT = 50_000  # after which a partition ends at the next shot boundary
_MID_SHOT_FACTOR = 1.2  # times that many, after which it ends within a shot


@dataclass
class PartitionBuffer:
    """The frames since the last partition. Rows are built as shots end, so that little work remains at the end."""

    video_id: str
    frame_rate: float
    has_audio: bool
    clusterer: PersonClusterer
    partition_seconds: tuple[float, float]  # after which a partition ends at a shot boundary, and within a shot
    first_frame: int = 0  # the first that has no rows yet
    shot_count: int = 0  # before that frame
    track_count: int = 0  # in earlier partitions
    # Of observed frames, which are ahead of the finalized ones.
    _times: list[FloatArray] = field(default_factory=list)
    _audio: list[AudioFeatures] = field(default_factory=list)
    _head_crops: Records = field(default_factory=lambda: np.empty(0, HEAD_CROP_DTYPE))
    _frames_after_gaps: list[int] = field(default_factory=list)
    # Of finalized frames.
    _is_shot_start: list[Mask] = field(default_factory=list)
    _faces: list[Records] = field(default_factory=lambda: [np.empty(0, TRACKED_FACE_DTYPE)])
    # The rows of this partition before `first_frame`, and the time at which they start.
    _built_rows: list[TablePartition] = field(default_factory=list)
    _start_time: float = math.inf
    # The rows so far of the shot and the tracks that continue at `first_frame`.
    _open_rows: TablePartition = field(default_factory=dict)

    @property
    def frame_count(self) -> int:
        """The number of finalized frames from `first_frame` on."""
        return sum(map(len, self._is_shot_start))

    def add_observed_frames(
        self, times: FloatArray, audio: AudioFeatures, head_crops: Records, frames_after_gaps: Indices
    ) -> None:
        self._times.append(times)
        self._audio.append(audio)
        self._head_crops = np.concatenate([self._head_crops, head_crops])
        self._frames_after_gaps += frames_after_gaps.tolist()

    def add_finalized_frames(self, finalized: FinalizedFrames) -> list[TablePartition]:
        """Add the tracker's output, and return the partition that it completes, if any."""
        self._is_shot_start.append(finalized.starts_shot)
        self._faces.append(finalized.faces)
        is_finalized = self._head_crops["frame"] < self.first_frame + self.frame_count
        self.clusterer.add_faces(finalized.faces, self._head_crops[is_finalized])
        self._head_crops = self._head_crops[~is_finalized]
        if len(finalized.starts_shot) < 2:
            return []

        is_boundary = finalized.starts_shot[1:]
        is_full = self._is_full(has_shot_boundary=bool(is_boundary.any()))
        if is_full or is_boundary.any():
            # Keep the frames from the last shot boundary on or, without one, only the last frame.
            kept_frame_count = 1 + int(is_boundary[::-1].argmax())
            self._build_rows(self.frame_count - kept_frame_count)
        return [self._take_partition()] if is_full else []

    def copy(self) -> PartitionBuffer:
        """Return a buffer from which a partition can be taken without changing this one."""
        return replace(
            self,
            clusterer=self.clusterer.copy(),
            _times=list(self._times),
            _built_rows=list(self._built_rows),
            _open_rows=dict(self._open_rows),
        )

    def take_last_partition(self, end_time: float) -> TablePartition:
        """Remove and return all finalized frames. `end_time` is when the last observed frame ends."""
        self._times.append(np.array([end_time]))
        self._build_rows(self.frame_count)
        return self._take_partition()

    def _is_full(self, has_shot_boundary: bool) -> bool:
        max_seconds = self.partition_seconds[0 if has_shot_boundary else 1]
        max_face_count = PARTITION_FACE_COUNT * (1 if has_shot_boundary else _MID_SHOT_FACTOR)
        times = np.concatenate(self._times)[: self.frame_count]
        duration = times[-1] - min(self._start_time, times[0])
        face_count = sum(map(len, self._faces)) + sum(len(rows["faces"]) for rows in self._built_rows)
        return bool(duration >= max_seconds or face_count >= max_face_count)

    def _build_rows(self, frame_count: int) -> None:
        """Remove the first `frame_count` frames, and add their rows to `_built_rows`."""
        times = np.concatenate(self._times)
        audio = AudioFeatures.concatenate(self._audio)
        is_shot_start = np.concatenate(self._is_shot_start)
        faces = np.concatenate(self._faces)
        is_taken = faces["frame"] < self.first_frame + frame_count
        self._times = [times[frame_count:]]
        self._audio = [audio.slice_from(times[frame_count])]
        self._is_shot_start = [is_shot_start[frame_count:]]
        self._faces = [faces[~is_taken]]

        order = np.lexsort((faces["frame"][is_taken], faces["track"][is_taken]))
        rows = build_partition(
            self.video_id,
            self.first_frame,
            self.shot_count,
            self._get_frame_intervals(times[: frame_count + 1]),
            np.append(True, is_shot_start[1:frame_count]),
            faces[np.flatnonzero(is_taken)[order]],
            audio if self.has_audio else None,
        )
        ends_within_shot = frame_count < len(is_shot_start) and not is_shot_start[frame_count]
        open_shot_ids = [self.shot_count + len(rows["shots"]) - 1] if ends_within_shot else []
        open_track_ids = np.unique(self._faces[0]["track"]).tolist()
        rows["shots"] = self._close_rows("shots", rows["shots"], "shot_id", open_shot_ids)
        rows["tracks"] = self._close_rows("tracks", rows["tracks"], "track_id", open_track_ids)
        self.clusterer.describe_tracks(rows["tracks"]["track_id"].to_pylist())

        self._built_rows.append(rows)
        self._start_time = min(self._start_time, times[0])
        self.first_frame += frame_count
        self.shot_count += len(rows["shots"])

    def _take_partition(self) -> TablePartition:
        """Remove `_built_rows`, and return them as one partition."""
        partition = {
            name: pa.concat_tables(rows[name] for rows in self._built_rows).combine_chunks() for name in SCHEMAS
        }
        self._built_rows = []
        self._start_time = math.inf
        self.track_count += len(partition["tracks"])
        return partition | self._finish_tracks(partition["tracks"])

    def _get_frame_intervals(self, times: FloatArray) -> FloatArray:
        """Return the (n, 2) start and end times of n frames, from n + 1 times. No frame extends over a gap."""
        intervals = np.column_stack([times[:-1], times[1:]])
        for frame in self._frames_after_gaps:
            previous_index = frame - 1 - self.first_frame
            if 0 <= previous_index < len(intervals):
                intervals[previous_index, 1] = (intervals[previous_index, 0] + 1 / self.frame_rate).round(6)
        return intervals

    def _close_rows(self, table_name: str, rows: pa.Table, id_column: str, open_ids: list[int]) -> pa.Table:
        """Merge `rows` with their open rows, keep those of `open_ids`, which continue, and return the rest."""
        rows = merge_continued_rows(self._open_rows.get(table_name), rows, id_column)
        is_open = pc.is_in(rows[id_column], pa.array(open_ids, pa.int32()))
        self._open_rows[table_name] = rows.filter(is_open)
        return rows.filter(pc.invert(is_open))

    def _finish_tracks(self, tracks: pa.Table) -> TablePartition:
        """Fill in what is known only when a track has ended: its person, its thumbnail and `is_still`."""
        person_ids, thumbnails = self.clusterer.finish_tracks(tracks["track_id"].to_pylist())
        tracks = replace_column(tracks, "person_id", np.array(person_ids))
        tracks = replace_column(tracks, "is_still", detect_still_tracks(tracks))
        thumbnail_rows = [
            {"video_id": self.video_id, "track_id": track_id, "frame": frame, "jpeg": jpeg, "other_faces": other_faces}
            for track_id, frame, jpeg, other_faces in thumbnails
        ]
        return {"tracks": tracks, "thumbnails": pa.Table.from_pylist(thumbnail_rows, SCHEMAS["thumbnails"])}
