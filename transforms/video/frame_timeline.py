"""Predict the number and time of each chunk's first frame from the packets, without decoding them."""

import math
from array import array
from collections import deque
from dataclasses import dataclass
from typing import Any, NamedTuple

import av
import numpy as np
from av.video.stream import VideoStream

from facetracks.transforms.video.bitstream import is_reordered_frame
from facetracks.transforms.video.error_detection import MAX_REORDER
from facetracks.transforms.video.packet_decoder import is_timed_by_dts
from facetracks.transforms.video.stream_info import VideoStreamInfo
from facetracks.transforms.video.timestamps import (
    MAX_FIELD_DURATION_FRAMES,
    MAX_GAP_SECONDS,
    NormalizerState,
    TimestampNormalizer,
    subtract_timestamps,
)

_REORDER_BUFFER_SIZE = 2 * MAX_REORDER
_PROGRESSIVE_FIELD_ORDER = 1  # AV_FIELD_PROGRESSIVE; the interlaced orders are greater


class ChunkStart(NamedTuple):
    first_frame: int
    start_time: float
    normalizer_state: NormalizerState | None


@dataclass(slots=True)
class _PredictedFrame:
    packet_index: int
    pts_seconds: float
    starts_chunk: bool
    is_discarded: bool  # by an edit list
    run_index: int  # frames are reordered only within a run, which starts at a keyframe or a discontinuity


class FrameTimeline:
    """Model a decoder: each packet gives one frame, and frames leave in display order.

    The timestamps are then normalized chunk by chunk, as for the tables. Memory is bounded by one chunk's timestamps.

    The decoder's real output differs from this model if a packet after the first frame does not decode (damage,
    scrambling, a codec change) or contains several frames. Frame numbers in later chunks are then off by that count.
    """

    def __init__(self, stream: VideoStream, stream_info: VideoStreamInfo) -> None:
        codec = stream.cctx
        # The caller updates this from the frames that it decodes.
        self.is_interlaced = codec.field_order > _PROGRESSIVE_FIELD_ORDER
        self._stream_info = stream_info
        self._time_base = float(stream.time_base)
        self._frame_seconds = 1 / float(codec.framerate or stream_info.frame_rate)
        self._max_reorder_seconds = MAX_GAP_SECONDS if stream_info.is_broadcast else math.inf
        self._normalizer = TimestampNormalizer(stream_info.frame_rate, stream_info.is_broadcast)
        self._is_transport_stream = stream_info.container_format == "mpegts"
        self._is_timed_by_dts = is_timed_by_dts(stream_info, codec)
        self._reorder_depth = codec.reorder_depth
        self._dts_queue: deque[float] = deque()  # with `_is_timed_by_dts`, the timestamps of the next frames to leave
        self._reorder_buffer: list[_PredictedFrame] = []  # in display order
        self._first_packet_index: int | None = None
        self._has_started = False
        self._run_index = 0
        self._last_dts_seconds = math.nan
        self._max_position = 0
        self._awaits_second_field = False
        self._was_keyframe = False
        self._chunk_timestamps = array("d")
        self._chunk_starts: list[ChunkStart] = []

    def set_first_frame(self, packet_index: int) -> None:
        """Name the packet of the decoder's first output. A capture may start with packets that do not decode."""
        self._first_packet_index = packet_index

    def add_packet(self, packet: av.Packet[Any], packet_index: int, codec_name: str, starts_chunk: bool) -> None:
        """Add the next packet in storage order."""
        if (self._is_late(packet) or self._is_second_field(packet, codec_name)) and not starts_chunk:
            return
        dts_seconds = math.nan if packet.dts is None else packet.dts * self._time_base
        pts_seconds = math.nan if packet.pts is None else packet.pts * self._time_base
        if self._is_timed_by_dts:
            pts_seconds = math.nan
            if packet_index >= self._reorder_depth:
                self._dts_queue.append(dts_seconds - self._reorder_depth / self._stream_info.frame_rate)
        is_discontinuity = self._stream_info.is_broadcast and (
            subtract_timestamps(dts_seconds, self._last_dts_seconds) < -self._frame_seconds
        )
        self._last_dts_seconds = dts_seconds
        if packet.is_keyframe or is_discontinuity:
            self._run_index += 1
        frame = _PredictedFrame(packet_index, pts_seconds, starts_chunk, packet.is_discard, self._run_index)
        self._reorder_buffer.insert(self._find_display_index(frame, packet, codec_name), frame)
        if len(self._reorder_buffer) > _REORDER_BUFFER_SIZE:
            self._output_frame(self._reorder_buffer.pop(0))

    def finish(self) -> list[ChunkStart]:
        """Return the start of each chunk. Call this once, after the last packet."""
        while self._reorder_buffer:
            self._output_frame(self._reorder_buffer.pop(0))
        self._finish_chunk()
        return self._chunk_starts

    def _is_late(self, packet: av.Packet[Any]) -> bool:
        """Return whether `packet` is the last one of a PID that has ended, which the chunk decoder drops."""
        if not self._is_transport_stream or not packet.pos:
            return False
        self._max_position = max(self._max_position, packet.pos)
        return packet.pos < self._max_position

    def _is_second_field(self, packet: av.Packet[Any], codec_name: str) -> bool:
        """Return whether `packet` completes the previous one's frame. Only H.264 has a packet for each field."""
        if codec_name != "h264":
            return False
        is_short = 0 < (packet.duration or 0) * self._time_base < MAX_FIELD_DURATION_FRAMES * self._frame_seconds
        starts_gop = packet.is_keyframe and not self._was_keyframe
        is_second_field = is_short and self._awaits_second_field and not starts_gop
        self._awaits_second_field = is_short and self.is_interlaced and not is_second_field
        self._was_keyframe = packet.is_keyframe
        return is_second_field

    def _find_display_index(self, frame: _PredictedFrame, packet: av.Packet[Any], codec_name: str) -> int:
        """Return the index in the reorder buffer at which `frame` belongs."""
        index = len(self._reorder_buffer)
        while index and self._reorder_buffer[index - 1].run_index == frame.run_index:
            lead_seconds = subtract_timestamps(self._reorder_buffer[index - 1].pts_seconds, frame.pts_seconds)
            if math.isnan(lead_seconds):
                is_last = index == len(self._reorder_buffer)
                return index - 1 if is_last and is_reordered_frame(packet, codec_name) else index
            if not 0 < lead_seconds <= self._max_reorder_seconds:
                break
            index -= 1
        return index

    def _output_frame(self, frame: _PredictedFrame) -> None:
        pts_seconds = self._dts_queue.popleft() if self._dts_queue else frame.pts_seconds
        if frame.starts_chunk:
            self._finish_chunk()
        if frame.starts_chunk or frame.packet_index == self._first_packet_index:
            self._has_started = True
        if self._has_started and not frame.is_discarded:
            self._chunk_timestamps.append(pts_seconds)

    def _finish_chunk(self) -> None:
        first_frame = self._normalizer.frame_count
        state = self._normalizer.state
        times, _, _ = self._normalizer.normalize_timestamps(np.array(self._chunk_timestamps))
        start_time = float(times[0]) if len(times) else self._normalizer.duration
        self._chunk_starts.append(ChunkStart(first_frame, start_time, state))
        self._chunk_timestamps = array("d")
