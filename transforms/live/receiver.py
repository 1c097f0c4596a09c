"""A thread that stays connected to a stream and queues its packets, so that slow analysis loses no data."""

import itertools
import queue
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

import requests

from facetracks.transforms import storage
from facetracks.transforms.audio.selection import get_audio_selection
from facetracks.transforms.live.block import Block, StreamInterruptedError
from facetracks.transforms.live.block_reader import BlockReader
from facetracks.transforms.live.clock import Clock
from facetracks.transforms.live.events import (
    AudioPacketReceived,
    ConnectionClosed,
    ConnectionOpened,
    StreamEvent,
    VideoPacketReceived,
)
from facetracks.transforms.live.hls import HlsClient, HlsPosition
from facetracks.transforms.live.hls_audio import RenditionReader
from facetracks.transforms.live.hls_loader import Downloader
from facetracks.transforms.live.hls_playlist import is_playlist
from facetracks.transforms.live.http import open_response, read_body, read_http_blocks
from facetracks.transforms.live.stream_source import StreamSource
from facetracks.transforms.live.udp import read_udp_blocks
from facetracks.transforms.video.container import (
    UnreadableVideoError,
    demux_packets,
    get_video_streams,
    open_file_object,
)
from facetracks.transforms.video.mpegts import detect_codec_change
from facetracks.transforms.video.probe import get_program, probe_packets
from facetracks.transforms.video.stream_info import VideoStreamInfo

MAX_BACKLOG_BYTES = 128_000_000  # almost six minutes at 3 Mb/s
_PACKET_OVERHEAD_BYTES = 1000  # the memory of a queued packet, apart from its data
_BACKLOG_POLL_SECONDS = 0.1
# Bounds of the exponential backoff from the start of one connection to the start of the next.
_MIN_RECONNECT_SECONDS = 0.25
_MAX_RECONNECT_SECONDS = 2.0
_DECODER_OPTIONS = {"skip_loop_filter": "noref"}


class Receiver:
    """Demuxes `source` on its own thread, and reconnects until `stop` is called or an HLS playlist ends."""

    def __init__(self, source: StreamSource, hls_position: HlsPosition | None) -> None:
        """Start the thread. An HLS stream resumes at `hls_position`, if that is given."""
        self._source = source
        self._hls_position = hls_position
        self._session = requests.Session()
        self._hls_client: HlsClient | None = None
        self._events: queue.SimpleQueue[StreamEvent] = queue.SimpleQueue()
        # Each counter is written by only one thread, so they need no lock.
        self._enqueued_bytes = 0
        self._dequeued_bytes = 0
        self._stop = threading.Event()
        threading.Thread(target=self._run, daemon=True).start()

    @property
    def is_empty(self) -> bool:
        return self._events.empty()

    @property
    def _backlog_bytes(self) -> int:
        return self._enqueued_bytes - self._dequeued_bytes

    def stop(self) -> None:
        """Disconnect. A final `ConnectionClosed` follows the packets that have been received."""
        self._stop.set()

    def take_event(self, wait_seconds: float) -> StreamEvent | None:
        """Return the next event, or None if there is none after `wait_seconds`.

        An empty queue is not checked again for the full `wait_seconds`. Packets are therefore processed in batches,
        with warm CPU caches.
        """
        if self.is_empty:
            time.sleep(wait_seconds)
        if self.is_empty:
            return None
        event = self._events.get()
        if isinstance(event, (VideoPacketReceived, AudioPacketReceived)):
            self._dequeued_bytes += event.packet.size + _PACKET_OVERHEAD_BYTES
        return event

    def _run(self) -> None:
        backoff_seconds = 0.0
        reconnect_at = 0.0
        while not self._stop.wait(max(reconnect_at - time.monotonic(), 0)):
            if self._hls_client and self._hls_client.has_ended:
                break
            connected_at = time.monotonic()
            previous_bytes = self._enqueued_bytes
            with closing(self._read_blocks_with_backpressure()) as blocks:
                self._events.put(self._run_connection(BlockReader(blocks)))
            if self._enqueued_bytes > previous_bytes:
                backoff_seconds = _MIN_RECONNECT_SECONDS
            else:
                backoff_seconds = min(max(2 * backoff_seconds, _MIN_RECONNECT_SECONDS), _MAX_RECONNECT_SECONDS)
            reconnect_at = connected_at + backoff_seconds
            self._wait_for_backlog_to_drain()
        self._events.put(ConnectionClosed(None, is_final=True))

    def _read_blocks_with_backpressure(self) -> Generator[Block]:
        for block in self._read_blocks():
            yield block
            if self._stop.is_set():
                return
            if self._backlog_bytes > MAX_BACKLOG_BYTES:
                if not self._hls_client:
                    raise StreamInterruptedError("indexing fell too far behind")
                self._wait_for_backlog_to_drain()  # the server keeps HLS segments for a while

    def _read_blocks(self) -> Iterator[Block]:
        """Yield the blocks of one connection. The first response of an HTTP URL shows whether it is HLS."""
        url = self._source.url
        if self._source.is_udp:
            yield from read_udp_blocks(url)
            return
        if not self._hls_client:
            with open_response(self._session, url) as response:
                prefix = next(read_body(response), b"")
                if not is_playlist(prefix):
                    yield from read_http_blocks(response, prefix)
                    return
                downloader = Downloader(self._session, Clock(self._stop))
                first_response = response.url, prefix + downloader.read_response(response)
            sound_track = self._source.settings.sound_track
            self._hls_client = HlsClient(downloader, url, first_response, self._hls_position, sound_track)
        yield from self._hls_client.read_blocks()

    def _wait_for_backlog_to_drain(self) -> None:
        while self._backlog_bytes > MAX_BACKLOG_BYTES / 2 and not self._stop.is_set():
            self._stop.wait(_BACKLOG_POLL_SECONDS)

    def _run_connection(self, reader: BlockReader) -> ConnectionClosed:
        """Queue the packets of one connection, and return the event that closes it."""
        demux_error = None
        try:
            with open_file_object(reader) as container:
                self._demux_container(container, reader)
        except Exception as error:  # invalid data can raise anything, and the next connection may succeed
            if reader.bytes_read and not self._stop.is_set():
                demux_error = error
        cause = _redact_transport_error(reader.last_error) or demux_error
        if cause is None:
            return ConnectionClosed(None)
        is_unreadable = not isinstance(cause, StreamInterruptedError)
        return ConnectionClosed(storage.format_error(cause, self._source.path), is_unreadable)

    def _demux_container(self, container: Any, reader: BlockReader) -> None:
        """Queue a `ConnectionOpened`, then the selected video and audio packets from the first keyframe on."""
        video_stream, other_programs = _select_video_stream(container, self._source.program)
        stream_info, packets = _probe_from_keyframe(container, video_stream, self._source.path)
        rendition = self._hls_client.audio_reader if self._hls_client else None
        if rendition:
            stream_info, packets = _open_rendition(rendition, stream_info, packets)
        selection = get_audio_selection(stream_info, self._source.settings)
        if selection and len(selection.tracks) > 1:
            raise UnreadableVideoError("audio_channels names several mono tracks, but a live stream can use only one")
        audio_index = selection.tracks[0].stream_index if selection else None
        rendition_codec = rendition.codec if rendition else None
        if rendition_codec:
            audio_index, audio_codec = None, rendition_codec
        else:
            audio_codec = None if audio_index is None else container.streams[audio_index].cctx
        self._events.put(
            ConnectionOpened(stream_info, video_stream.cctx, audio_codec, other_programs, bool(rendition_codec))
        )

        codec_name = video_stream.cctx.name
        is_mpegts = stream_info.container_format == "mpegts"
        for packet in packets:
            if packet.stream_index == video_stream.index:
                if is_mpegts and packet.is_keyframe and detect_codec_change(packet, codec_name):
                    raise StreamInterruptedError("the video codec changed")
                for audio_packet in rendition.take_packets(packet) if rendition else ():
                    self._enqueue_packet(AudioPacketReceived(audio_packet))
                self._enqueue_packet(reader.create_video_event(packet))
            elif packet.stream_index == audio_index:
                self._enqueue_packet(AudioPacketReceived(packet))

    def _enqueue_packet(self, event: VideoPacketReceived | AudioPacketReceived) -> None:
        self._enqueued_bytes += event.packet.size + _PACKET_OVERHEAD_BYTES
        self._events.put(event)


def _redact_transport_error(error: Exception | None) -> Exception | None:
    """Drop the message of a library's exception, which may quote a URL from the user, a playlist or a redirect."""
    if error is None or isinstance(error, StreamInterruptedError | UnreadableVideoError):
        return error
    return UnreadableVideoError(f"a URL or a playlist entry is invalid ({type(error).__name__})")


def _select_video_stream(container: Any, program: int | None) -> tuple[Any, tuple[int, ...]]:
    """Return the video stream of `program`. If that is None, return the first one and the other programs' numbers."""
    programs_by_stream = {}
    for stream in get_video_streams(container, _DECODER_OPTIONS):
        programs_by_stream[stream], *_ = get_program(stream)

    if program is not None:
        for stream, stream_program in programs_by_stream.items():
            if stream_program == program:
                return stream, ()
        raise UnreadableVideoError(f"the stream has no video in program {program}")
    if not programs_by_stream:
        raise UnreadableVideoError("the stream has no video")
    first_stream, first_program = next(iter(programs_by_stream.items()))
    numbers = programs_by_stream.values()
    return first_stream, tuple(number for number in numbers if number is not None and number != first_program)


def _open_rendition(
    rendition: RenditionReader, stream_info: VideoStreamInfo, packets: Iterator[Any]
) -> tuple[VideoStreamInfo, Iterator[Any]]:
    """Return `stream_info` with the tracks of `rendition`, if that is available, and all of `packets`."""
    keyframe = next(packets)
    rendition.open_stream(keyframe)
    audio_tracks = rendition.tracks or stream_info.audio_tracks
    return replace(stream_info, audio_tracks=audio_tracks), itertools.chain([keyframe], packets)


def _probe_from_keyframe(container: Any, video_stream: Any, name: str) -> tuple[VideoStreamInfo, Iterator[Any]]:
    """Probe `video_stream`. Return its properties and all packets from its first keyframe on, the probed ones too."""

    def is_video(packet: Any) -> bool:
        return bool(packet.stream_index == video_stream.index)

    all_packets = filter(None, demux_packets(container))
    from_keyframe = itertools.dropwhile(lambda packet: not (is_video(packet) and packet.is_keyframe), all_packets)
    # `lookahead` must not outlive this function, or `tee` would buffer the entire stream for it.
    packets, lookahead = itertools.tee(from_keyframe)
    stream_info = probe_packets(name, video_stream, filter(is_video, lookahead))
    if stream_info is None:
        raise StreamInterruptedError("no frame of the stream can be decoded")
    video_stream.cctx.flush_buffers()
    return replace(stream_info, is_live=True), packets
