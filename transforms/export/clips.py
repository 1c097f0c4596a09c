"""The `Clip` record, its file names, and the schema of the `clips` table."""

import re
import unicodedata
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from facetracks.models.arrays import FloatArray, Indices
from facetracks.transforms.export.options import CLIP_FRAME_RATE
from facetracks.transforms.tables.file_reference import FileReference

type Row = dict[str, Any]  # a table row, by column name
type TrackKey = tuple[str, int]  # `video_id` and `track_id`

CLIPS_SCHEMA = pa.schema(
    {
        "clip_id": pa.string(),
        "status": pa.string(),
        "reason": pa.string(),
        "video_id": pa.string(),
        "path": pa.string(),
        "track_id": pa.int32(),
        "start_frame": pa.int32(),
        "end_frame": pa.int32(),
        "start_time": pa.float64(),
        "end_time": pa.float64(),
        "frames": pa.int32(),
        "av_offset": pa.float64(),
        "text": pa.string(),
        "split": pa.string(),
        "video_file": pa.string(),
        "sound_file": pa.string(),
        "speaking": pa.float32(),
        "overlap": pa.float32(),
        "text_confidence": pa.float32(),
        "yaw": pa.float32(),
        "face_height": pa.float32(),
        "language": pa.string(),
        "person_id": pa.int32(),
        "words": pa.list_(pa.struct({"start_time": pa.float64(), "end_time": pa.float64(), "text": pa.string()})),
        "identity_id": pa.int32(),
    }
)

_MAX_SLUG_LENGTH = 60
_TIE_BREAK_SECONDS = 1e-4  # resolves a time halfway between two source frames to the earlier one


@dataclass(frozen=True)
class Clip:
    """A clip to extract or, if `reason` is set, a clip, track or video that is rejected."""

    video_id: str
    track_id: int | None  # None for a whole video
    start_frame: int  # source frame number
    end_frame: int  # exclusive
    start_time: float
    end_time: float
    reason: str | None = None
    clip_id: str | None = None  # directory/file, without an extension; None if `reason` is set
    frame_count: int = 0  # at `CLIP_FRAME_RATE`
    av_offset: float = 0.0  # seconds by which the audio is moved earlier
    text: str | None = None
    faces_file: FileReference | None = None  # the file of the `faces` table that contains the clip's rows
    speaking: float | None = None  # the mean speaking probability
    overlap: float | None = None  # the fraction of the frames in which another face speaks
    text_confidence: float | None = None
    yaw: float | None = None  # the median, in degrees
    face_height: float | None = None  # the median, in source pixels
    language: str | None = None  # of `text`
    person_id: int | None = None
    speech_seconds: float = 0.0  # in which the face speaks
    words: list[Row] | None = None  # `start_time` and `end_time` are seconds from the start of the clip

    @property
    def track_key(self) -> TrackKey:
        return self.video_id, -1 if self.track_id is None else self.track_id

    def reject(self, reason: str) -> Clip:
        """Return a rejection that keeps this clip's times, text and measurements."""
        return replace(self, clip_id=None, reason=reason)

    @classmethod
    def from_rejected_track(cls, track: Row, reason: str) -> Clip:
        columns = "video_id", "track_id", "start_frame", "end_frame", "start_time", "end_time"
        speech_seconds = track["speaking_time"] or 0.0
        return cls(**{column: track[column] for column in columns}, reason=reason, speech_seconds=speech_seconds)

    @classmethod
    def from_rejected_video(cls, video: Row, reason: str) -> Clip:
        return cls(
            video["video_id"],
            track_id=None,
            start_frame=0,
            end_frame=video["frames"],
            start_time=0.0,
            end_time=video["duration"],
            reason=reason,
        )


def resample_frame_indices(source_times: FloatArray, start_time: float, frame_count: int) -> Indices:
    """Return an index into `source_times` for each of `frame_count` clip frames that begin at `start_time`.

    It is the source frame that is displayed at that time, or the next one if that is less than half a frame away.
    """
    source_interval = float(np.median(np.diff(source_times))) if len(source_times) > 1 else 0
    lookahead_seconds = min(0.5 / CLIP_FRAME_RATE, source_interval / 2) - _TIE_BREAK_SECONDS
    clip_times = start_time + np.arange(frame_count) / CLIP_FRAME_RATE
    return np.maximum(np.searchsorted(source_times, clip_times + lookahead_seconds, "right") - 1, 0)


def get_output_name(video: Row) -> str:
    """Return a unique name for the output of `video` that is safe in any file system and manifest."""
    file_name = re.split(r"[/\\]", video["path"])[-1]
    stem = file_name.rsplit(".", 1)[0]
    ascii_stem = unicodedata.normalize("NFKD", stem).encode("ascii", "ignore").decode()
    slug = re.sub(r"[^A-Za-z0-9]+", "_", ascii_stem)[:_MAX_SLUG_LENGTH].strip("_") or "video"
    return f"{slug}-{video['video_id']}"


def format_clip_id(video: Row, clip: Clip) -> str:
    """Return an id that sorts by start time. The file name begins with 0, because SyncNet ignores other files."""
    start_milliseconds = round(clip.start_time * 1000)
    return f"{get_output_name(video)}/0{start_milliseconds:09}_{clip.track_id}"
