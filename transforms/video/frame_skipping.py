"""Let the decoder skip B-frames, and account for the frames that it then does not output."""

import itertools
import math
import zlib
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import av

from facetracks.transforms.video.conversion import to_planar_frame, to_yuv_image
from facetracks.transforms.video.error_detection import MAX_REORDER
from facetracks.transforms.video.packet_decoder import PacketOrigin
from facetracks.transforms.video.seeking import open_packets_at
from facetracks.transforms.video.stream_info import BYTE_STREAM_FORMATS, Chunk, SkipMode
from facetracks.transforms.video.timestamps import MAX_FIELD_DURATION_FRAMES, subtract_timestamps

_SKIPPABLE_CODECS = frozenset({"h264", "hevc", "mpeg1video", "mpeg2video"})  # one packet is one frame
_TRIAL_CHUNK_COUNT = 3
_TRIAL_PACKET_COUNT = 20
_CHECKSUM_ROW_STEP = 4
# An anchor may follow a cut if its size is outside these multiples of the previous anchor's, or close to a keyframe's.
_MIN_ANCHOR_SIZE_RATIO = 0.3
_MAX_ANCHOR_SIZE_RATIO = 1.5
_MAX_KEYFRAME_SIZE_RATIO = 0.8
_MAX_ANCHOR_INTERVAL_SECONDS = 0.25  # skipping for longer would break tracks
_MAX_CONSECUTIVE_B_FRAMES = 16


def enable_frame_skipping(chunks: list[Chunk]) -> list[Chunk]:
    """Return the `chunks` of one stream, set to skip every frame that the remaining frames do not depend on.

    Nothing is skipped where data is known to be lost, because the loss of a skipped frame cannot be detected.
    """
    stream_info = chunks[0].stream_info
    has_no_pts = stream_info.container_format == "avi"
    if stream_info.codec not in _SKIPPABLE_CODECS or has_no_pts or stream_info.demux_error:
        return chunks
    # A byte stream may be spliced from the output of several encoders, so no trial is valid for all of it.
    is_trial_valid = stream_info.codec == "h264" and stream_info.container_format not in BYTE_STREAM_FORMATS
    skip_mode: SkipMode = "NONREF"
    if is_trial_valid and _can_skip_all_b_frames(chunks[1 : 1 + _TRIAL_CHUNK_COUNT]):
        skip_mode = "BIDIR"
    return [chunk if chunk.continuity_error_offsets else replace(chunk, skip_mode=skip_mode) for chunk in chunks]


def _can_skip_all_b_frames(trial_chunks: list[Chunk]) -> bool:
    """Test by decoding whether the anchors are independent of B-frames, which in H.264 may be reference frames."""
    for chunk in trial_chunks:
        reference_checksums = _compute_frame_checksums(chunk, "NONREF")
        if len(reference_checksums) > _TRIAL_PACKET_COUNT / 4:  # a static image proves nothing
            anchor_checksums = _compute_frame_checksums(chunk, "BIDIR")
            return bool(anchor_checksums) and anchor_checksums < reference_checksums
    return False


def _compute_frame_checksums(chunk: Chunk, skip_mode: SkipMode) -> set[int]:
    """Return the luma checksums of the first frames of `chunk` that `skip_mode` keeps, or none after an error."""
    with open_packets_at(chunk.stream_info, chunk.start, {}) as (stream, packets), suppress(av.FFmpegError):
        stream.cctx.skip_frame = skip_mode
        trial_packets = list(filter(None, itertools.islice(packets, _TRIAL_PACKET_COUNT)))
        checksums = set()
        for packet in [*trial_packets, None]:
            for av_frame in stream.cctx.decode(packet):
                image = to_yuv_image(to_planar_frame(av_frame), chunk.stream_info)
                luma_rows = image.planes[0][::_CHECKSUM_ROW_STEP, : image.plane_widths[0]]
                checksums.add(zlib.crc32(luma_rows.tobytes()))
        return checksums
    return set()


class SkippedFrame(NamedTuple):
    pts_seconds: float
    position: int  # the byte offset of its packet
    anchor_index: int  # the packet index of the anchor that is displayed after it


class FrameSkipper:
    """Choose the packets to skip, and report the skipped frames in display order.

    An anchor is a frame that is displayed after all frames stored before it. The B-frames that are displayed before it
    are stored after it. They are decoded if a cut may lie among them, so that the cut is located exactly.
    """

    def __init__(self, skip_mode: SkipMode, frame_rate: float) -> None:
        self._skip_mode: SkipMode | None = skip_mode
        self._frame_seconds = 1 / frame_rate
        self._anchor = PacketOrigin(0, math.nan, 0)
        self._anchor_size = 0
        self._keyframe_size = 0
        self._may_skip_before_anchor = False
        self._last_output_pts_seconds = math.nan
        self._candidates: dict[int, SkippedFrame] = {}  # by packet index; the decoder may still output them

    def select_skip_mode(self, packet: av.Packet[Any], origin: PacketOrigin) -> SkipMode | Literal["DEFAULT"]:
        """Return the decoder's `skip_frame` setting for `packet`."""
        seconds_before_anchor = subtract_timestamps(self._anchor.pts_seconds, origin.pts_seconds)
        is_b_frame = 0 < seconds_before_anchor <= _MAX_CONSECUTIVE_B_FRAMES * self._frame_seconds
        if packet.is_keyframe or not is_b_frame:
            self._set_anchor(packet, origin)
            return "DEFAULT"
        if not self._skip_mode or not self._may_skip_before_anchor or packet.is_discard:
            return "DEFAULT"
        duration_seconds = (packet.duration or 0) * float(packet.time_base or 0)
        is_field = 0 < duration_seconds < MAX_FIELD_DURATION_FRAMES * self._frame_seconds
        follows_last_output = subtract_timestamps(origin.pts_seconds, self._last_output_pts_seconds) > 0
        if is_field or not follows_last_output:
            return "DEFAULT"
        self._candidates[origin.packet_index] = SkippedFrame(
            origin.pts_seconds, origin.position, self._anchor.packet_index
        )
        return self._skip_mode

    def take_skipped_frames(self, origin: PacketOrigin, has_captions: bool) -> list[SkippedFrame]:
        """Return the frames that were skipped just before the output frame from `origin`, in display order."""
        if has_captions:  # every frame carries a part of them
            self._skip_mode = None
        self._last_output_pts_seconds = origin.pts_seconds
        self._candidates.pop(origin.packet_index, None)
        skipped_frames = []
        for packet_index, candidate in list(self._candidates.items()):
            is_earlier = subtract_timestamps(origin.pts_seconds, candidate.pts_seconds) > 0
            is_overdue = origin.packet_index > packet_index + MAX_REORDER
            if is_overdue or (is_earlier and candidate.anchor_index <= origin.packet_index):
                skipped_frames.append(self._candidates.pop(packet_index))
        return sorted(skipped_frames, key=lambda frame: subtract_timestamps(frame.pts_seconds, origin.pts_seconds))

    def _set_anchor(self, packet: av.Packet[Any], origin: PacketOrigin) -> None:
        if packet.is_keyframe:
            self._may_skip_before_anchor = False
            self._keyframe_size = packet.size
        else:
            min_size = _MIN_ANCHOR_SIZE_RATIO * self._anchor_size
            max_size = min(_MAX_ANCHOR_SIZE_RATIO * self._anchor_size, _MAX_KEYFRAME_SIZE_RATIO * self._keyframe_size)
            interval_seconds = subtract_timestamps(origin.pts_seconds, self._anchor.pts_seconds)
            self._may_skip_before_anchor = (
                min_size < packet.size < max_size
                and interval_seconds <= _MAX_ANCHOR_INTERVAL_SECONDS
                and not packet.is_discard  # an edit list hides it, so no frame would follow the skipped ones
            )
            self._anchor_size = packet.size
        self._anchor = origin
