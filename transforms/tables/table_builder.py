"""Rows of `shots`, `tracks`, `faces` and `thumbnails`, from a stream of observations."""

import math
from typing import Any

import numpy as np

from facetracks.models.arrays import FloatArray, Mask
from facetracks.models.imaging.geometry import scale_faces
from facetracks.transforms.audio.selection import get_audio_selection
from facetracks.transforms.captions.cea608 import Cea608Decoder
from facetracks.transforms.core.model_loader import get_method_name
from facetracks.transforms.core.settings import Settings
from facetracks.transforms.detection.observations import Observations
from facetracks.transforms.tables.damage import DamageLog
from facetracks.transforms.tables.partition_buffer import PartitionBuffer
from facetracks.transforms.tables.schemas import TablePartition
from facetracks.transforms.tracking.active_speaker import AudioFeatures
from facetracks.transforms.tracking.person_clustering import PersonClusterer
from facetracks.transforms.tracking.tracker import Tracker
from facetracks.transforms.video.stream_info import VideoStreamInfo
from facetracks.transforms.video.timestamps import PTS_WRAP_SECONDS, TimestampNormalizer


class TableBuilder:
    """A push-and-flush object that files and live streams share. It leaves `is_best` false."""

    def __init__(
        self,
        video_id: str,
        settings: Settings,
        stream_info: VideoStreamInfo,
        display_size: tuple[int, int],
        clusterer: PersonClusterer,
        partition_seconds: tuple[float, float],
    ) -> None:
        """Coordinates are scaled to `display_size`. For `partition_seconds`, see `PartitionBuffer`."""
        self._stream_info = stream_info
        self._display_size = display_size
        self._audio = get_audio_selection(stream_info, settings)
        uses_appearance = get_method_name(settings) == "default"
        self._tracker = Tracker(settings, display_size, stream_info.frame_rate, uses_appearance)
        has_audio = self._audio is not None and self._audio.has_signal and not settings.fast
        self._buffer = PartitionBuffer(video_id, stream_info.frame_rate, has_audio, clusterer, partition_seconds)
        self.timestamps = TimestampNormalizer(stream_info.frame_rate, stream_info.is_broadcast)
        self.damage = DamageLog(stream_info.is_broadcast)
        self.captions = Cea608Decoder()

    @property
    def finalized_frame_count(self) -> int:
        """The number of frames whose shots and tracks can no longer change."""
        return self._buffer.first_frame + self._buffer.frame_count

    @property
    def track_count(self) -> int:
        """The number of tracks in the completed partitions."""
        return self._buffer.track_count

    @property
    def first_pts_seconds(self) -> float:
        """The source's timestamp at time 0."""
        time_map = self.timestamps.time_map
        return time_map[0]["source_time"] - time_map[0]["time"] if time_map else self._stream_info.start_time

    def push(self, observations: Observations) -> tuple[FloatArray, Mask, list[TablePartition]]:
        """Add frames. Return their times, which of them follow a discontinuity or gap, and completed partitions."""
        first_frame = self.timestamps.frame_count
        records = observations.frame_records
        times, is_discontinuity, follows_gap = self.timestamps.normalize_timestamps(records["pts_seconds"])
        self.damage.add_frames(times, records["damage"] + follows_gap, is_discontinuity)
        caption_codes = observations.caption_codes
        self.captions.push_codes(times[caption_codes["frame"]], caption_codes["code"])

        head_crops = observations.head_crops.copy()
        head_crops["frame"] += first_frame
        head_crops["face"] = scale_faces(head_crops["face"], *self._display_size)
        audio = AudioFeatures.from_records(observations.audio_features, times)
        self.damage.add_missing_audio(audio.times[observations.audio_features["is_missing"]])
        self._buffer.add_observed_frames(times, audio, head_crops, first_frame + np.flatnonzero(follows_gap))

        forces_new_shot = is_discontinuity | follows_gap
        finalized_frames = self._tracker.push(observations, forces_new_shot)
        return times, forces_new_shot, self._buffer.add_finalized_frames(finalized_frames)

    def flush(self) -> list[TablePartition]:
        """Finalize all frames so far, and return completed partitions. Tracks can continue into later frames."""
        return self._buffer.add_finalized_frames(self._tracker.flush())

    def build_open_partition(self, is_final: bool) -> TablePartition:
        """Return the rows of the finalized frames that are in no partition yet. Unless `is_final`, keep them too."""
        buffer = self._buffer if is_final else self._buffer.copy()
        return buffer.take_last_partition(end_time=round(self.timestamps.duration, 6))

    def get_video_metadata(self) -> dict[str, Any]:
        """Return the columns of `videos` that the stream's headers and first frames determine."""
        stream_info = self._stream_info
        width, height = self._display_size if self.timestamps.frame_count else (None, None)
        metadata: dict[str, Any] = {
            "width": width,
            "height": height,
            "programme": stream_info.program,
            "stream": stream_info.stream_index,
            "codec": stream_info.codec,
            "interlaced": stream_info.interlaced,
            "start_time": _subtract_timestamps(self.first_pts_seconds, stream_info.start_time),
            "timecode": stream_info.timecode,
            "timecode_rate": stream_info.timecode_rate or stream_info.frame_rate,
        }
        if selection := self._audio:
            track = selection.tracks[0]
            audio_pts_seconds = self.first_pts_seconds if track.start_time is None else track.start_time
            metadata["sound"] = track.description + (", silent" if selection.is_silent else "")
            metadata["sound_channels"] = list(selection.channels) if selection.channels else None
            metadata["sound_track"] = track.number
            metadata["sound_language"] = track.language
            metadata["sound_start"] = _subtract_timestamps(audio_pts_seconds, self.first_pts_seconds)
        return metadata


def _subtract_timestamps(later_seconds: float, earlier_seconds: float) -> float:
    return round(math.remainder(later_seconds - earlier_seconds, PTS_WRAP_SECONDS), 6)
