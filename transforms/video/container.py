"""Open a media file so that FFmpeg reads nothing else, and demux it past damaged data."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import av
from av.container import InputContainer
from av.stream import Disposition, Stream
from av.video.stream import VideoStream

from facetracks.transforms import storage

MAX_PIXELS = 8192 * 8192
_TEXT_FORMATS = frozenset({"tty", "bin", "xbin", "adf", "idf"})  # FFmpeg would render text files as video
_HEIF_IMAGE_BRANDS = frozenset({"avif", "heic", "heix", "mif1"})  # FFmpeg opens them as MP4
_MAX_CONSECUTIVE_ERRORS = 100  # read errors, after which the file is assumed to have ended
_DEMUXER_OPTIONS = {
    "protocol_whitelist": "none",  # a playlist disguised as video cannot open another file or a URL
    "correct_ts_overflow": "0",  # FFmpeg would correct a timestamp wrap differently in each chunk
    "merge_pmt_versions": "1",  # a program that moves to other PIDs continues as the same streams
    "max_pixels": str(MAX_PIXELS),
}

type ReadCallback = Callable[[int, bytes], object]  # receives a byte offset and the data read there


class UnreadableVideoError(ValueError):
    """The input is not a video that can be indexed. The message gives the cause."""


@contextmanager
def open_container(
    path: str, format_name: str | None = None, skip_bytes: int = 0, on_read: ReadCallback | None = None
) -> Iterator[InputContainer]:
    """Open the local or remote file `path`, starting at byte `skip_bytes`. `on_read` is called for each read."""
    with (
        storage.open_file(path) as file,
        open_file_object(_AnonymousFile(file, on_read), format_name, skip_bytes) as container,
    ):
        yield container


def open_file_object(file: Any, format_name: str | None = None, skip_bytes: int = 0) -> InputContainer:
    """Open `file`, which may be any object with a `read` method."""
    # This loads Numba, which commands that only import this module do not need.
    from facetracks.transforms.video.mpegts import DuplicatePacketFilter

    options = _DEMUXER_OPTIONS | {"skip_initial_bytes": str(skip_bytes)}
    filtered_file: Any = DuplicatePacketFilter(file, format_name == "mpegts" if format_name else None)
    try:
        container: InputContainer = av.open(filtered_file, "r", format_name, options)
    except av.FFmpegError as error:
        raise UnreadableVideoError(f"not a video, or its header is damaged ({error.strerror})") from error
    filtered_file.is_enabled = container.format.name == "mpegts"
    return container


def get_video_streams(container: InputContainer, decoder_options: Mapping[str, str] = {}) -> list[VideoStream]:
    """Return the decodable video streams, without cover art and thumbnails, and configure their decoders."""
    format_name = container.format.name
    is_heif_image = container.metadata.get("major_brand") in _HEIF_IMAGE_BRANDS
    if format_name == "image2" or format_name.endswith("_pipe") or is_heif_image:
        raise UnreadableVideoError("a still image, not a video: use `facetracks detect`")
    still_image_flags = Disposition.attached_pic | Disposition.timed_thumbnails
    streams = [stream for stream in container.streams.video if not stream.disposition & still_image_flags]
    decodable_streams = [stream for stream in streams if stream.cctx]
    if streams and not decodable_streams:
        raise UnreadableVideoError("there is no decoder for its video codec")
    if format_name in _TEXT_FORMATS:
        return []
    for stream in decodable_streams:
        configure_decoder(stream.cctx, **decoder_options)
    return decodable_streams


def configure_decoder(codec: Any, **options: str) -> None:
    """Apply `options` to `codec`, and limit it to one thread and to frames of `MAX_PIXELS`."""
    codec.thread_count = 1
    codec.options = options | {"max_pixels": str(MAX_PIXELS)}


def demux_packets(container: InputContainer, *streams: Stream) -> Iterator[av.Packet[Any] | None]:
    """Yield the non-empty packets of `streams` (by default, of all streams), and None for each read error."""
    error_count = 0
    while error_count < _MAX_CONSECUTIVE_ERRORS:
        try:
            for packet in container.demux(*streams):
                if packet.size:
                    error_count = 0
                    yield packet
            return
        except av.FFmpegError:
            error_count += 1
            yield None


def get_packet_timestamp(packet: av.Packet[Any]) -> int | None:
    return packet.dts if packet.pts is None else packet.pts


class _AnonymousFile:
    """A file wrapper with no name, so that FFmpeg detects the format from the content and not from the extension."""

    def __init__(self, file: Any, on_read: ReadCallback | None) -> None:
        self._file = file
        self._on_read = on_read
        self._has_failed = False
        self.tell = file.tell

    def read(self, size: int) -> bytes:
        if self._has_failed:  # PyAV raises the first exception when FFmpeg returns, but prints it if another follows
            return b""
        try:
            data: bytes = self._file.read(size)
        except OSError:
            self._has_failed = True
            raise
        if self._on_read:
            self._on_read(self.tell() - len(data), data)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_SET and offset < 0:
            return -1  # FFmpeg expects an error code, not an exception
        return int(self._file.seek(offset, whence))
