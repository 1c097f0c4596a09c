"""Seek to a keyframe, which is identified by its byte offset and size, and read the packets from there."""

import itertools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import av
from av.container import InputContainer
from av.video.stream import VideoStream

from facetracks.transforms.video.container import (
    UnreadableVideoError,
    demux_packets,
    get_packet_timestamp,
    get_video_streams,
    open_container,
)
from facetracks.transforms.video.stream_info import BYTE_STREAM_FORMATS, Keyframe, VideoStreamInfo

# How much earlier the second attempt starts, if a seek lands after the keyframe.
_PREROLL_SECONDS = 5
_PREROLL_BYTES = 4_000_000

type Packets = Iterator[av.Packet[Any] | None]  # None is a read error


@contextmanager
def open_packets_at(
    stream_info: VideoStreamInfo, start: Keyframe | None, decoder_options: dict[str, str]
) -> Iterator[tuple[VideoStream, Packets]]:
    """Open the stream, and return it with its packets from `start` on. None is the start of the file.

    A seek that misses `start` is retried with a preroll. If that misses too, the file is read from its beginning.
    """
    if start:
        for use_preroll in (False, True):
            with ExitStack() as stack:
                try:
                    packets = stack.enter_context(_open_packets_near(stream_info, start, use_preroll, decoder_options))
                    first_packet = _find_keyframe(packets, start, stream_info)
                except av.FFmpegError, UnreadableVideoError:
                    continue
                if first_packet and first_packet.stream:
                    other_packets = _filter_by_stream(packets, first_packet.stream_index)
                    yield first_packet.stream, itertools.chain([first_packet], other_packets)
                    return
    with open_container(stream_info.path) as container:
        stream = _get_stream(container, stream_info, decoder_options)
        packets = demux_packets(container, stream)
        if start:
            _prime_decoder(stream, packets)
            packets = itertools.dropwhile(lambda packet: not (packet and is_at_keyframe(packet, start)), packets)
        yield stream, packets


def is_at_keyframe(packet: av.Packet[Any], keyframe: Keyframe) -> bool:
    if packet.pos != keyframe.position or packet.size != keyframe.size:
        return False
    if packet.stream and packet.stream.container.format.name.startswith("mov"):
        # An edit list repeats a packet for each segment that displays it or needs it as a reference.
        return not packet.is_discard and get_packet_timestamp(packet) == keyframe.timestamp
    return True


@contextmanager
def _open_packets_near(
    stream_info: VideoStreamInfo, start: Keyframe, use_preroll: bool, decoder_options: dict[str, str]
) -> Iterator[Packets]:
    """Seek to `start` by byte offset in a byte stream, and otherwise by timestamp."""
    if stream_info.container_format in BYTE_STREAM_FORMATS:
        skip_bytes = max(0, start.position - _PREROLL_BYTES) if use_preroll else start.position
        with open_container(stream_info.path, stream_info.container_format, skip_bytes) as container:
            # Stream indices may differ when a byte stream is opened at an offset, so all video streams are read.
            yield demux_packets(container, *get_video_streams(container, decoder_options))
        return
    with open_container(stream_info.path) as container:
        stream = _get_stream(container, stream_info, decoder_options)
        _prime_decoder(stream, demux_packets(container, stream))
        if start.timestamp is not None:
            preroll = round(_PREROLL_SECONDS / float(stream.time_base)) if use_preroll else 0
            container.seek(start.timestamp - preroll, stream=stream)
        yield demux_packets(container, stream)


def _find_keyframe(packets: Packets, keyframe: Keyframe, stream_info: VideoStreamInfo) -> av.Packet[Any] | None:
    """Consume `packets` up to `keyframe` and return its packet, or return None once they have passed it."""
    max_position = keyframe.position
    if stream_info.id_suffix:  # in a multiplex, packets that start after the keyframe may be complete before it
        max_position += _PREROLL_BYTES
    for packet in filter(None, packets):
        if is_at_keyframe(packet, keyframe):
            return packet
        if (packet.pos or 0) > max_position:
            break
    return None


def _filter_by_stream(packets: Packets, stream_index: int) -> Packets:
    return (packet for packet in packets if packet is None or packet.stream_index == stream_index)


def _prime_decoder(stream: VideoStream, packets: Packets) -> None:
    """Decode the file's first packet. It may name the encoder version, whose bugs the decoder then works around."""
    with suppress(av.FFmpegError):
        stream.cctx.decode(next(packets, None))
    stream.cctx.flush_buffers()


def _get_stream(
    container: InputContainer, stream_info: VideoStreamInfo, decoder_options: dict[str, str]
) -> VideoStream:
    for stream in get_video_streams(container, decoder_options):
        if stream.index == stream_info.stream_index:
            return stream
    raise UnreadableVideoError("the file changed while it was being read")
