"""Decode video packets into frames and count decode errors, for files and live streams alike."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import av

from facetracks.transforms.video.conversion import to_planar_frame, to_yuv_image
from facetracks.transforms.video.error_detection import DecodeErrorDetector
from facetracks.transforms.video.frame import Frame
from facetracks.transforms.video.stream_info import VideoStreamInfo

CAPTION_SIDE_DATA = "A53_CC"
_CAPTION_CODE_BYTES = 3
_CAPTION_TYPE_MASK = 0b111  # cc_valid and cc_type
_VALID_FIELD_1 = 0b100
_CAPTION_PADDING = b"\x80\x80"
_MIN_ROWS_PER_CELL = 3.0  # see `YuvImage`; fewer rows make the landmarks jitter
_MAX_ORIGIN_AGE_PACKETS = 10_000  # bounds the memory used for packets that never produce a frame


class PacketOrigin(NamedTuple):
    """The packet that a frame was decoded from."""

    packet_index: int  # `PacketDecoder.packet_count` just before the packet was passed in
    pts_seconds: float  # NaN if it has no timestamp
    position: int  # byte offset in the input


class DecodedFrame(NamedTuple):
    """A decoder's output frame. `to_frame` is a separate step, so that callers can convert in batches."""

    av_frame: av.VideoFrame
    origin: PacketOrigin
    pixel_aspect: float
    is_corrupt: bool

    def to_frame(self, stream_info: VideoStreamInfo, damaged_frame_count: int | None = None) -> Frame:
        """Convert to a `Frame`. `damaged_frame_count` defaults to 1 if this frame is corrupt, and otherwise to 0."""
        planar_frame = to_planar_frame(self.av_frame)
        return Frame(
            picture=to_yuv_image(planar_frame, stream_info, self.pixel_aspect, _MIN_ROWS_PER_CELL),
            pts_seconds=self.origin.pts_seconds,
            damaged_frame_count=int(self.is_corrupt) if damaged_frame_count is None else damaged_frame_count,
            position=self.origin.position,
            caption_codes=_extract_caption_codes(self.av_frame),
            av_frame=planar_frame,
        )


class DecodeResult(NamedTuple):
    frames: list[DecodedFrame]  # in display order
    lost_frame_count: int  # frames newly known to be lost, before `frames`


class PacketDecoder:
    """Decode one stream's packets in order. A decode error is counted, never raised."""

    def __init__(
        self,
        codec: Any,
        stream_info: VideoStreamInfo,
        start_position: int = 0,
        continuity_error_offsets: Iterable[int] = (),
    ) -> None:
        """Wrap `codec`, a PyAV codec context.

        `start_position` is the byte offset reported until a packet has one. `continuity_error_offsets` are the
        ascending byte offsets before which TS packets are missing.
        """
        self.packet_count = 0
        self._codec = codec
        self._frame_rate = stream_info.frame_rate
        self._is_timed_by_dts = is_timed_by_dts(stream_info, codec)
        self._error_detector = DecodeErrorDetector(continuity_error_offsets)
        self._position = start_position
        self._gap_position = stream_info.gap_position or math.inf
        self._time_base = 0.0
        self._origins: dict[int, PacketOrigin] = {}

    def get_origin(self, packet: av.Packet[Any]) -> PacketOrigin:
        """Return the origin that frames of `packet` will have if it is decoded next."""
        if not self._time_base:
            self._time_base = float(packet.time_base or 0)  # converted once, because Fraction arithmetic is slow
        pts_seconds = math.nan if packet.pts is None else packet.pts * self._time_base
        return PacketOrigin(self.packet_count, pts_seconds, packet.pos or self._position)

    def decode(self, packet: av.Packet[Any], next_position: int = 0, may_be_truncated: bool = False) -> DecodeResult:
        """Decode `packet`, and overwrite its `pts` and `dts`.

        `next_position` is the byte offset of the next packet, which locates continuity errors. `may_be_truncated` marks
        the last packet of a capture: from there on, decode errors are expected and not counted.
        """
        origin = self.get_origin(packet)
        dts_seconds = math.nan if packet.dts is None else packet.dts * self._time_base
        self._position = origin.position
        self._origins[origin.packet_index] = origin
        self._origins.pop(origin.packet_index - _MAX_ORIGIN_AGE_PACKETS, None)
        # A frame inherits its packet's timestamp. Real ones may repeat or be missing, so the index is used instead.
        packet.pts = packet.dts = origin.packet_index
        av_frames = self._run_codec(packet)
        lost_frame_count = self._error_detector.count_lost_frames(packet, av_frames, next_position, may_be_truncated)
        result = DecodeResult(self._attach_origins(av_frames or [], dts_seconds), lost_frame_count)
        self.packet_count += 1
        return result

    def skip_packet(self) -> None:
        """Advance `packet_count` past a packet that the demuxer could not read."""
        self.packet_count += 1

    def flush(self) -> DecodeResult:
        """Return the frames that the codec still buffers at the end of the stream."""
        av_frames = self._run_codec(None)
        lost_frame_count = self._error_detector.count_lost_frames_at_end(av_frames)
        return DecodeResult(self._attach_origins(av_frames or [], math.nan), lost_frame_count)

    def _run_codec(self, packet: av.Packet[Any] | None) -> list[av.VideoFrame] | None:
        """Return the codec's output for `packet`, or None on a decode error."""
        try:
            av_frames: list[av.VideoFrame] = self._codec.decode(packet)
        except av.FFmpegError:
            return None
        return av_frames

    def _attach_origins(self, av_frames: list[av.VideoFrame], dts_seconds: float) -> list[DecodedFrame]:
        """Pair each frame with its packet. `dts_seconds` belongs to the packet that made the codec output them."""
        frames = []
        for av_frame in av_frames:
            packet_index = self.packet_count if av_frame.pts is None else av_frame.pts
            origin = self._origins.pop(packet_index, None) or PacketOrigin(packet_index, math.nan, self._position)
            if self._is_timed_by_dts:
                origin = origin._replace(pts_seconds=dts_seconds - self._codec.reorder_depth / self._frame_rate)
                dts_seconds = math.nan
            pixel_aspect = float(self._codec.sample_aspect_ratio or 1)
            # After a gap in an AVI file, frames no longer match the times of the audio and the captions.
            is_corrupt = self._error_detector.is_corrupt(av_frame) or origin.position >= self._gap_position
            frames.append(DecodedFrame(av_frame, origin, pixel_aspect, is_corrupt))
        return frames


def is_timed_by_dts(stream_info: VideoStreamInfo, codec: Any) -> bool:
    """Return whether a frame's time must come from the DTS of the packet that makes `codec` output it.

    AVI stores no PTS, and those that FFmpeg generates for reordered frames are wrong.
    """
    return stream_info.container_format == "avi" and bool(codec.has_b_frames)


def _extract_caption_codes(av_frame: av.VideoFrame) -> bytes:
    """Return the frame's CEA-608 codes for field 1, which carries the main captions, without padding."""
    data = bytes(av_frame.side_data.get(CAPTION_SIDE_DATA) or b"")
    if not data:
        return data
    offsets = range(0, len(data) - _CAPTION_CODE_BYTES + 1, _CAPTION_CODE_BYTES)
    codes = (data[offset : offset + _CAPTION_CODE_BYTES] for offset in offsets)
    return b"".join(
        code for code in codes if code[0] & _CAPTION_TYPE_MASK == _VALID_FIELD_1 and code[1:] != _CAPTION_PADDING
    )
