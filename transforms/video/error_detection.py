"""Detect missing data, from a file's packets and from the decoder's output."""

from array import array
from collections import deque
from collections.abc import Iterable
from typing import Any

import av
from av.container import InputContainer
from av.video.stream import VideoStream

from facetracks.transforms.video.avi import find_packet_before_gap
from facetracks.transforms.video.container import get_packet_timestamp
from facetracks.transforms.video.mpegts import is_whole_packet_count

MAX_REORDER = 32  # the most packets by which a decoder delays a frame
_DURATION_TOLERANCE_SECONDS = 1.0  # by which the header of an intact file may overstate its duration
# In these formats a timestamp gap may be a held frame. It is data loss only if more bytes than this were skipped too.
_MAX_SKIPPED_BYTES = {"matroska,webm": 1000, "asf": 10_000}
_MIN_GAP_SECONDS = 0.5
_MAX_REPORTED_GAPS = 5


class DemuxErrorDetector:
    """Inspect all packets of a file for truncation, and for data that the demuxer skips without an error."""

    def __init__(self, container: InputContainer, video_stream: VideoStream | None) -> None:
        self._container = container
        self._video_stream = video_stream
        self._max_skipped_bytes = _MAX_SKIPPED_BYTES.get(container.format.name)
        self._end_timestamps: dict[int, int] = {}  # by stream index, in that stream's time base
        self._position = 0  # of the last packet
        self._expected_position = 0  # the last video packet's position, plus the sizes of all packets from there on
        self._gap_times: list[float] = []  # seconds
        is_avi = container.format.name == "avi"
        self._avi_stream_index = video_stream.index if video_stream and is_avi else None
        self._avi_positions = array("q")  # of its packets
        self._avi_sizes = array("q")
        self._avi_end_dts = 0  # counts empty packets too, as the header does

    def add_packet(self, packet: av.Packet[Any]) -> None:
        stream_index = packet.stream_index
        timestamp = get_packet_timestamp(packet)
        self._position = packet.pos or self._position
        if stream_index == self._avi_stream_index:
            self._avi_positions.append(self._position)
            self._avi_sizes.append(packet.size)
            self._avi_end_dts = (packet.dts or 0) + 1
        if timestamp is not None:
            previous_end = self._end_timestamps.get(stream_index, timestamp)
            self._end_timestamps[stream_index] = max(previous_end, timestamp + (packet.duration or 0))
            video_stream = self._video_stream
            if self._max_skipped_bytes and video_stream and stream_index == video_stream.index:
                time_base = float(video_stream.time_base)
                has_time_gap = (timestamp - previous_end) * time_base > _MIN_GAP_SECONDS
                if has_time_gap and self._position - self._expected_position > self._max_skipped_bytes:
                    self._gap_times.append((previous_end - (video_stream.start_time or 0)) * time_base)
                self._expected_position = self._position
        self._expected_position += packet.size

    def find_avi_gap(self, path: str) -> int | None:
        """Return `VideoStreamInfo.gap_position`. The file is read again only if it has fewer frames than declared."""
        stream = self._video_stream
        if not stream or not self._avi_positions:
            return None
        if self._avi_end_dts >= stream.frames:
            return None
        index = find_packet_before_gap(path, self._avi_positions, self._avi_sizes)
        return None if index is None else self._avi_positions[index]

    def format_errors(self) -> str | None:
        """Describe the missing data, or return None if there is none. Call this after the last packet."""
        errors = []
        if self._gap_times:
            times = ", ".join(f"{time:.1f} s" for time in self._gap_times[:_MAX_REPORTED_GAPS])
            errors.append(f"data is missing after {times}")
        if truncation := self._describe_truncation():
            errors.append(truncation)
        return "; ".join(errors) or None

    def _describe_truncation(self) -> str | None:
        container = self._container
        if container.format.name == "mpegts":
            tail_bytes = (container.size or self._position) - self._position
            return None if is_whole_packet_count(tail_bytes) else "the file ends in the middle of a packet"
        if container.duration_estimation_method != "stream" or not container.duration or not self._end_timestamps:
            return None
        declared_seconds = container.duration / av.time_base
        if container.format.name == "avi" and self._video_stream:
            # FFmpeg scales the duration of an AVI file to the bytes that are present.
            declared_seconds = self._video_stream.frames * float(self._video_stream.time_base)
        # Some formats measure duration from the first timestamp, and some from zero. Use the longer result.
        actual_seconds = max(
            end * float(container.streams[index].time_base) for index, end in self._end_timestamps.items()
        )
        actual_seconds -= min(container.start_time or 0, 0) / av.time_base
        if declared_seconds - actual_seconds <= _DURATION_TOLERANCE_SECONDS:
            return None
        return f"the file contains {actual_seconds:.1f} s of the {declared_seconds:.1f} s that its header declares"


class DecodeErrorDetector:
    """Count lost frames, except where errors are normal: a capture starts in mid-GOP and ends in mid-frame."""

    def __init__(self, continuity_error_offsets: Iterable[int]) -> None:
        self._continuity_error_offsets = deque(continuity_error_offsets)
        self._has_seen_keyframe = False
        self._truncated_packet_pts: int | None = None
        self._packets_without_output = 0  # consecutive packets that produced neither a frame nor an error

    def count_lost_frames(
        self, packet: av.Packet[Any], frames: list[av.VideoFrame] | None, next_position: int, may_be_truncated: bool
    ) -> int:
        """Return how many frames are newly known to be lost. See `PacketDecoder.decode` for the last two parameters.

        `frames` is the decoder's output for `packet`, or None after a decode error.
        """
        self._has_seen_keyframe |= packet.is_keyframe
        if may_be_truncated:
            self._truncated_packet_pts = packet.pts
        has_error = frames is None
        while self._continuity_error_offsets and self._continuity_error_offsets[0] <= next_position:
            self._continuity_error_offsets.popleft()
            has_error = True
        lost_frame_count = int(has_error and self._is_error_unexpected())
        if frames:
            lost_frame_count += self._take_silent_losses()
        elif frames is not None and self._has_seen_keyframe and not packet.is_discard:
            self._packets_without_output += 1
        return lost_frame_count

    def count_lost_frames_at_end(self, frames: list[av.VideoFrame] | None) -> int:
        """Return how many more frames are lost, given the `frames` that flushing produced, or None after an error."""
        return int(frames is None and self._is_error_unexpected()) + self._take_silent_losses()

    def is_corrupt(self, frame: av.VideoFrame) -> bool:
        return frame.is_corrupt and self._has_seen_keyframe and frame.pts != self._truncated_packet_pts

    def _is_error_unexpected(self) -> bool:
        return self._has_seen_keyframe and self._truncated_packet_pts is None

    def _take_silent_losses(self) -> int:
        """End a run of packets without output, and return its length if reordering cannot explain it."""
        packet_count = self._packets_without_output
        self._packets_without_output = 0
        return packet_count if packet_count > MAX_REORDER else 0
