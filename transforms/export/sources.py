"""Properties of an indexed video's source file. Each `video` is a row of the `videos` table."""

import itertools
import json
import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from facetracks.transforms import storage
from facetracks.transforms.core.source_file import restore_path
from facetracks.transforms.export.clips import Row
from facetracks.transforms.video.container import UnreadableVideoError

SOURCE_CHANGED_ERROR = (
    "the file has changed since it was indexed: run `facetracks index` on it again, "
    "and then `facetracks remove --missing` if it is a different recording"
)
LIVE_STREAM_REASON = "a live stream, which was not recorded"

_MODIFIED_TOLERANCE_MICROSECONDS = 2


@dataclass(frozen=True)
class AudioLocation:
    """Which audio of a source to read, and where in the file each time is."""

    indexed_audio: tuple[int | None, tuple[int, ...] | None]  # from `get_indexed_audio`
    # The times and byte offsets of the start of the file, its indexed keyframes, and its end.
    seek_times: list[float]
    seek_offsets: list[int]
    requested_track: int | None = None  # these replace the indexed audio
    requested_channels: tuple[int, ...] | None = None

    @classmethod
    def from_video(
        cls, video: Row, shots: pa.Table, track_number: int | None = None, channels: tuple[int, ...] | None = None
    ) -> AudioLocation:
        keyframes = video["key_frames"] or []
        shot_frames = [*sorted(shots["start_frame"].to_pylist()), video["frames"]]
        shot_times = [*sorted(shots["start_time"].to_pylist()), video["duration"]]
        keyframe_times = np.interp([keyframe["frame"] for keyframe in keyframes], shot_frames, shot_times)
        seek_times = [0.0, *keyframe_times.tolist(), video["duration"]]
        seek_offsets = [0, *(keyframe["position"] for keyframe in keyframes), video["source_size"]]
        return cls(get_indexed_audio(video), seek_times, seek_offsets, track_number, channels)


def get_player_start_time(video: Row) -> float:
    """Return the time, in seconds, that a player displays at the first frame.

    For the containers that browsers play, this is the file's own timestamp.
    """
    if video["time_map"] and re.search(r"\.(m4v|mkv|mov|mp4|webm)$", video["path"], re.IGNORECASE):
        first_entry = video["time_map"][0]
        return float(first_entry["source_time"] - first_entry["time"])
    return float(video["start_time"] or 0)


def split_at_discontinuities(video: Row, start_time: float, end_time: float) -> list[tuple[float, float]]:
    """Divide an interval, in seconds, into parts that each have one `get_source_clock_offset`."""
    split_times = (entry["time"] for entry in video["time_map"] or () if start_time < entry["time"] < end_time)
    return list(itertools.pairwise([start_time, *split_times, end_time]))


def get_source_clock_offset(video: Row, time: float) -> float:
    """Return the seconds to add to `time`, a time in the tables, to get the source's own timestamp."""
    time_map = video["time_map"] or [{"time": 0.0, "source_time": 0.0}]
    entry = next((entry for entry in reversed(time_map) if entry["time"] <= time + 1e-6), time_map[0])
    return float(entry["source_time"] - entry["time"])


def validate_source(path: str, video: Row) -> None:
    """Raise `UnreadableVideoError` if the size or modification time of `path` differs from the indexed one."""
    size, modified_seconds = storage.stat_file(path)
    is_modified = abs(modified_seconds * 1e6 - video["source_modified"]) > _MODIFIED_TOLERANCE_MICROSECONDS
    if size != video["source_size"] or is_modified:
        raise UnreadableVideoError(SOURCE_CHANGED_ERROR)


def is_source_available(video: Row) -> bool:
    """Return whether the source exists, unchanged, at its indexed path."""
    try:
        validate_source(restore_path(video["path"]), video)
    except OSError, ValueError:
        return False
    return True


def get_indexed_audio(video: Row) -> tuple[int | None, tuple[int, ...] | None]:
    """Return the audio track number and the channels that were indexed, as `select_audio` takes them."""
    return video["sound_track"], tuple(video["sound_channels"] or ()) or None


def is_fast_indexed(video: Row) -> bool:
    """Return whether the video was indexed with `--fast`."""
    return bool(json.loads(video["settings"]).get("fast"))
