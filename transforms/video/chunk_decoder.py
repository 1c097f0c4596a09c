"""Decode a chunk into exactly the frames that serial decoding of the file produces there."""

import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import av
import numpy as np

from facetracks.transforms.video.container import UnreadableVideoError
from facetracks.transforms.video.error_detection import MAX_REORDER
from facetracks.transforms.video.frame import Frame
from facetracks.transforms.video.frame_skipping import FrameSkipper, SkippedFrame
from facetracks.transforms.video.mpegts import detect_codec_change
from facetracks.transforms.video.packet_decoder import CAPTION_SIDE_DATA, DecodedFrame, DecodeResult, PacketDecoder
from facetracks.transforms.video.seeking import Packets, is_at_keyframe, open_packets_at
from facetracks.transforms.video.stream_info import Chunk, Keyframe, VideoStreamInfo
from facetracks.transforms.video.timestamps import OUTLIER_RADIUS_FRAMES, TimestampNormalizer, mask_outliers

# From this bit rate and height on, blocking artifacts are hardly visible without the loop filter.
_MIN_UNFILTERED_BITS_PER_PIXEL = 0.1
_MIN_UNFILTERED_HEIGHT = 720
_BATCH_SIZE = 16  # frames or packets
_MAX_BATCH_BYTES = 48_000_000  # of decoded frames, approximately


class _LostFrames(NamedTuple):
    frame_count: int


type _DecodeEvent = DecodedFrame | SkippedFrame | _LostFrames


def decode_chunk(chunk: Chunk, allow_shortcuts: bool = False) -> Iterator[Frame]:
    """Yield the frames of `chunk` in display order. Lost frames count as damage of the frame before them.

    `allow_shortcuts` is faster: it skips the loop filter in high-quality HD video and in non-reference frames, and it
    applies `chunk.skip_mode`. A skipped frame repeats the previous image.
    """
    if not chunk.packet_count:
        return
    frames: list[Frame] = []
    lost_frame_count = 0
    for batch in _batch_events(_decode_events(chunk, allow_shortcuts)):
        for event in batch:
            if isinstance(event, DecodedFrame):
                frames.append(event.to_frame(chunk.stream_info))
            elif isinstance(event, SkippedFrame):
                frames.append(Frame(frames[-1].picture, event.pts_seconds, position=event.position, is_skipped=True))
            else:
                lost_frame_count += event.frame_count
            if lost_frame_count and frames:
                frames[-1] = replace(frames[-1], damaged_frame_count=frames[-1].damaged_frame_count + lost_frame_count)
                lost_frame_count = 0
        batch.clear()  # frees the frames before the next batch is decoded
        yield from frames[:-1]  # the last one is kept, because a loss may still follow it
        del frames[:-1]
    if not frames and (chunk.start or chunk.end):
        offset = chunk.start.position if chunk.start else 0
        raise UnreadableVideoError(f"the chunk at byte offset {offset} cannot be decoded")
    yield from frames


def number_frames(frames: Iterable[Frame], chunk: Chunk) -> Iterator[Frame]:
    """Yield `frames`, the whole output of `decode_chunk(chunk)`, with `number` and `time` set as in the tables.

    `chunk` must come from `plan_chunks`. See `FrameTimeline` for the inputs on which its prediction is not exact.
    """
    stream_info = chunk.stream_info
    normalizer = TimestampNormalizer(stream_info.frame_rate, stream_info.is_broadcast, chunk.normalizer_state)
    for number, (frame, pts_seconds) in enumerate(_pair_with_valid_timestamps(frames), chunk.first_frame):
        yield replace(frame, number=number, time=normalizer.normalize_timestamp(pts_seconds))


def _pair_with_valid_timestamps(frames: Iterable[Frame]) -> Iterator[tuple[Frame, float]]:
    """Yield each frame with its timestamp, or with NaN if that is an outlier. This reads a few frames ahead."""
    pending: deque[Frame] = deque()
    previous_timestamps: deque[float] = deque(maxlen=OUTLIER_RADIUS_FRAMES)

    def pop_frame() -> tuple[Frame, float]:
        window = np.array([*previous_timestamps, *(frame.pts_seconds for frame in pending)])
        pts_seconds = float(mask_outliers(window)[len(previous_timestamps)])
        previous_timestamps.append(pending[0].pts_seconds)
        return pending.popleft(), pts_seconds

    for frame in frames:
        pending.append(frame)
        if len(pending) > OUTLIER_RADIUS_FRAMES:
            yield pop_frame()
    while pending:
        yield pop_frame()


def _batch_events(events: Iterator[_DecodeEvent]) -> Iterator[list[_DecodeEvent]]:
    """Group `events` into batches. Decoding evicts the CPU caches, and code that follows runs several times slower."""
    for first_event in events:
        extra_count = 0
        if isinstance(first_event, DecodedFrame):
            frame_bytes = sum(plane.buffer_size for plane in first_event.av_frame.planes)
            extra_count = min(_MAX_BATCH_BYTES // frame_bytes, _BATCH_SIZE - 1)
        yield [first_event, *itertools.islice(events, extra_count)]


def _decode_events(chunk: Chunk, allow_shortcuts: bool) -> Iterator[_DecodeEvent]:
    options = _get_loop_filter_options(chunk.stream_info) if allow_shortcuts else {}
    with open_packets_at(chunk.stream_info, chunk.start, options) as (stream, packets):
        if chunk.stream_info.container_format == "mpegts":
            if chunk.end:
                packets = _stop_at_codec_change(packets, chunk.end, stream.cctx.name)
            packets = _drop_late_packets(packets)
        yield from _ChunkDecoder(chunk, stream.cctx, may_skip=allow_shortcuts).decode_packets(_read_in_batches(packets))


def _get_loop_filter_options(stream_info: VideoStreamInfo) -> dict[str, str]:
    _, height = stream_info.coded_size
    is_high_quality = stream_info.bits_per_pixel >= _MIN_UNFILTERED_BITS_PER_PIXEL and height >= _MIN_UNFILTERED_HEIGHT
    return {"skip_loop_filter": "all" if is_high_quality else "noref"}


class _ChunkDecoder:
    """Select the frames from a chunk's keyframe up to the next chunk's keyframe, in the decoder's output order.

    In an open GOP, frames that are displayed before a keyframe are stored after it. They belong to the previous chunk.
    """

    def __init__(self, chunk: Chunk, codec: Any, may_skip: bool) -> None:
        start_position = chunk.start.position if chunk.start else 0
        self._codec = codec
        self._decoder = PacketDecoder(codec, chunk.stream_info, start_position, chunk.continuity_error_offsets)
        self._is_capture = chunk.stream_info.container_format == "mpegts"
        self._may_have_edit_list = chunk.stream_info.container_format.startswith("mov")
        self._end_keyframe = chunk.end
        self._end_index = math.inf  # the packet index of `_end_keyframe`, once it has been read
        self._has_started = chunk.start is None
        self._has_ended = False
        self._skipper = None
        if may_skip and chunk.skip_mode:
            self._skipper = FrameSkipper(chunk.skip_mode, chunk.stream_info.frame_rate)

    def decode_packets(self, packets: Packets) -> Iterator[_DecodeEvent]:
        """Yield the chunk's decoded, skipped and lost frames in display order."""
        end_marker: av.Packet[Any] = av.Packet()
        for packet, next_packet in itertools.pairwise(itertools.chain(packets, [end_marker])):
            if packet is None:
                self._decoder.skip_packet()
                yield _LostFrames(1)
                continue
            is_first = self._decoder.packet_count == 0
            ends_segment = self._may_have_edit_list and next_packet and _is_edit_boundary(packet, next_packet)
            result = self._decode_packet(packet, next_packet, is_last=next_packet is end_marker)
            yield from self._select_events(result, is_first)
            if ends_segment and not self._has_ended:
                # Without a reset, the HEVC decoder drops frames when an open GOP follows an unrelated one.
                yield from self._select_events(self._decoder.flush(), is_first=False)
                self._codec.flush_buffers()
            if self._has_ended:
                return
        self._codec.skip_frame = "DEFAULT"
        yield from self._select_events(self._decoder.flush(), is_first=self._decoder.packet_count == 0)

    def _decode_packet(self, packet: av.Packet[Any], next_packet: av.Packet[Any] | None, is_last: bool) -> DecodeResult:
        packet_index = self._decoder.packet_count
        if packet_index and self._end_keyframe and is_at_keyframe(packet, self._end_keyframe):
            self._end_index = packet_index
        if self._skipper:
            if is_last or next_packet is None:  # it may be truncated, which only decoding reveals
                self._codec.skip_frame = "DEFAULT"
            else:
                self._codec.skip_frame = self._skipper.select_skip_mode(packet, self._decoder.get_origin(packet))
        next_position = 0 if next_packet is None else next_packet.pos or 0
        return self._decoder.decode(packet, next_position, may_be_truncated=is_last and self._is_capture)

    def _select_events(self, result: DecodeResult, is_first: bool) -> Iterator[_DecodeEvent]:
        """Yield the part of `result` that belongs to this chunk. `is_first` marks the result of its first packet."""
        if result.lost_frame_count and (self._has_started or is_first):
            yield _LostFrames(result.lost_frame_count)
        for frame in result.frames:
            # A boundary keyframe may fail to decode. A frame beyond the reorder window then marks the boundary.
            packet_index = frame.origin.packet_index
            if packet_index == self._end_index or packet_index > self._end_index + MAX_REORDER:
                self._has_ended = True
                return
            if packet_index == 0 or packet_index > MAX_REORDER:
                self._has_started = True
            if not self._has_started:
                continue
            if self._skipper:
                has_captions = bool(frame.av_frame.side_data.get(CAPTION_SIDE_DATA))
                yield from self._skipper.take_skipped_frames(frame.origin, has_captions)
            yield frame


def _is_edit_boundary(packet: av.Packet[Any], next_packet: av.Packet[Any]) -> bool:
    """Return whether `next_packet` starts a segment of an edit list.

    The demuxer extends each segment to the next keyframe, which it marks as discarded, or else to the end of the track.
    The next segment then steps back, in time or in the file.
    """
    if not next_packet.is_keyframe:
        return False
    is_segment_end = packet.is_keyframe and packet.is_discard and (next_packet.pts or 0) <= (packet.pts or 0)
    return is_segment_end or (next_packet.pos or 0) <= (packet.pos or 0)


def _stop_at_codec_change(packets: Packets, end: Keyframe, codec_name: str) -> Packets:
    """Stop before `end` if it starts another codec, since no frame references one in a different codec."""
    for packet in packets:
        if packet and is_at_keyframe(packet, end) and detect_codec_change(packet, codec_name):
            return
        yield packet


def _drop_late_packets(packets: Packets) -> Packets:
    """Drop the last packet of a PID that has ended. The demuxer emits it only long after its time."""
    max_position = 0
    for packet in packets:
        if packet and packet.pos:
            if packet.pos < max_position:
                continue
            max_position = packet.pos
        yield packet


def _read_in_batches(packets: Packets) -> Packets:
    """Read ahead in batches, for the same reason as `_batch_events`."""
    return itertools.chain.from_iterable(itertools.batched(packets, _BATCH_SIZE))
