"""Encoding of a batch's clips as MP4 files. This runs in a worker process."""

import heapq
import logging
from collections.abc import Iterator
from contextlib import ExitStack
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np

from facetracks.models.arrays import ByteArray
from facetracks.models.imaging.color import NEUTRAL_CHROMA
from facetracks.models.imaging.yuv_image import YuvImage
from facetracks.transforms.audio.selection import select_requested_audio
from facetracks.transforms.editing.clip_audio import ClipAudio
from facetracks.transforms.editing.clip_batches import ClipBatch
from facetracks.transforms.editing.clip_frames import decode_batch_frames
from facetracks.transforms.editing.segments import get_frame_rate
from facetracks.transforms.export.alignment import YUV420_SUBSAMPLING
from facetracks.transforms.export.clips import Row
from facetracks.transforms.export.sources import SOURCE_CHANGED_ERROR, get_indexed_audio, validate_source
from facetracks.transforms.storage import format_error
from facetracks.transforms.video.container import UnreadableVideoError
from facetracks.transforms.video.conversion import get_color_tags
from facetracks.transforms.video.frame import Frame
from facetracks.transforms.video.stream_info import VideoStreamInfo

# Without force-cfr, the stream's header would declare `_TIME_BASE` as its frame rate. Timestamps are kept.
# With B-frames, an MP4's duration follows the decoding times, which lag behind if the frame rate varies.
_H264_OPTIONS = {"preset": "veryfast", "crf": "18", "bf": "0", "x264-params": "force-cfr=1"}
_KEYFRAME_INTERVAL_SECONDS = 2
_AAC_OPTIONS = {"aac_coder": "fast"}  # at this bit rate, it is as good as the default
_AUDIO_BITS_PER_SAMPLE = 3  # per channel: 288 kbit/s for stereo at 48 kHz
_TIME_BASE = Fraction(1, 120_000)  # every broadcast frame rate has a whole number of ticks per frame
_TIME_TOLERANCE_SECONDS = 0.002  # Matroska rounds timestamps to 1 ms
_MAX_ASPECT_ERROR = 0.02  # a frame that differs more from the clip's aspect ratio gets black bars
_BLACK = (16, NEUTRAL_CHROMA, NEUTRAL_CHROMA)

_logger = logging.getLogger(__name__)


def encode_batch(batch: ClipBatch, stream_info: VideoStreamInfo) -> str | None:
    """Write the clips of `batch`. Return an error message if the source cannot be read; a write error is raised."""
    with batch.directory.open_staging_directory() as staging_directory:
        try:
            validate_source(stream_info.path, batch.video)
            _write_clips(batch, stream_info, staging_directory)
            validate_source(stream_info.path, batch.video)
        except Exception as error:
            if isinstance(error, OSError) and str(error.filename).startswith(str(staging_directory)):
                raise OSError(error.errno, error.strerror, batch.directory.path) from error
            _logger.debug("Encoding failed.", exc_info=True)
            return format_error(error, stream_info.path)
        for segment in batch.segments:
            batch.directory.commit_clip(staging_directory / segment["file"], segment["file"])
    return None


def _write_clips(batch: ClipBatch, stream_info: VideoStreamInfo, directory: Path) -> None:
    """Encode the video of all clips in one decoding pass, and then add each one's audio."""
    options = batch.options
    indexed_audio = get_indexed_audio(batch.video)
    selection = select_requested_audio(stream_info, indexed_audio, options.sound_track, options.audio_channels)
    encoders = [_VideoEncoder(directory / f"{segment['file']}.video", segment) for segment in batch.segments]
    with ExitStack() as stack:
        for encoder in encoders:
            stack.callback(encoder.close)
        for frame in decode_batch_frames(batch, stream_info):
            for encoder in encoders:
                encoder.add_frame(frame)
    for encoder, segment in zip(encoders, batch.segments):
        if not encoder.times:
            raise UnreadableVideoError(SOURCE_CHANGED_ERROR)
        audio = None
        if selection:
            times = [*encoder.times, segment["end_time"]]
            positions = [*encoder.positions, encoder.positions[-1]]
            audio = ClipAudio(batch.video, stream_info, selection, times, positions)
            audio = audio.detect_format(may_add_partner=not options.sound_track)
        _mux_clip(encoder.path, audio, _get_clip_timecode(segment), directory / segment["file"])
        encoder.path.unlink()


class _VideoEncoder:
    """Writes the frames of one segment to an MP4 without audio. The first frame sets its size and colors."""

    def __init__(self, path: Path, segment: Row) -> None:
        self.path = path
        self.times: list[float] = []  # of the frames written
        self.positions: list[int] = []  # their byte offsets in the source
        self._start_time = segment["start_time"]
        self._end_time = segment["end_time"]
        self._frame_rate = Fraction(get_frame_rate(segment)).limit_denominator(1001)
        self._stream: Any = None

    def add_frame(self, source_frame: Frame) -> None:
        """Encode `source_frame` if it is within the segment."""
        if source_frame.time >= self._end_time - _TIME_TOLERANCE_SECONDS:
            self.close()
        elif source_frame.time >= self._start_time - _TIME_TOLERANCE_SECONDS:
            self._stream = self._stream or self._open_stream(source_frame)
            self.times.append(source_frame.time)
            self.positions.append(source_frame.position)
            width, height = self._stream.cctx.width, self._stream.cctx.height
            planes = _fit_planes(source_frame.picture, width, height)
            frame = av.VideoFrame.from_ndarray(np.concatenate(planes, axis=None).reshape(-1, width), "yuv420p")
            frame.pts = self._get_timestamp(source_frame.time - self.times[0])
            frame.time_base = _TIME_BASE
            self._mux_packets(self._stream.encode(frame))

    def close(self) -> None:
        if self._stream:
            with self._stream.container:
                self._mux_packets(self._stream.encode())
            self._stream = None

    def _open_stream(self, source_frame: Frame) -> Any:
        keyframe_interval = max(1, round(_KEYFRAME_INTERVAL_SECONDS * self._frame_rate))
        container = av.open(str(self.path), "w", "mp4")
        stream: Any = container.add_stream("libx264", self._frame_rate, _H264_OPTIONS | {"g": str(keyframe_interval)})
        stream.time_base = _TIME_BASE
        encoder = stream.cctx
        image = source_frame.picture
        encoder.width, encoder.height = (max(2, int(length) // 2 * 2) for length in (image.width, image.height))
        encoder.sample_aspect_ratio = Fraction(1)
        encoder.thread_count = 1
        encoder.time_base = _TIME_BASE
        encoder.colorspace, encoder.color_range = get_color_tags(source_frame.av_frame)
        encoder.color_primaries = source_frame.av_frame.color_primaries
        encoder.color_trc = source_frame.av_frame.color_trc
        return stream

    def _get_timestamp(self, seconds: float) -> int:
        """Return `seconds` in `_TIME_BASE`. A time that is nearly a whole number of frames is made exact."""
        grid_seconds = round(seconds * self._frame_rate) / self._frame_rate
        is_first_of_interval = len(self.times) < 2 or self.times[-1] - self.times[-2] > 2 * _TIME_TOLERANCE_SECONDS
        is_on_grid = is_first_of_interval and abs(seconds - grid_seconds) < _TIME_TOLERANCE_SECONDS
        return round((grid_seconds if is_on_grid else seconds) / _TIME_BASE)

    def _mux_packets(self, packets: list[av.Packet[Any]]) -> None:
        end_timestamp = self._get_timestamp(self._end_time - self.times[0])
        for packet in packets:
            packet.duration = max(end_timestamp - (packet.pts or 0), 1)  # it applies only to the last one
            self._stream.container.mux(packet)


def _fit_planes(image: YuvImage, width: int, height: int) -> list[ByteArray]:
    """Return yuv420p planes of `width` x `height`. An image of another shape is centered between black bars."""
    aspect_ratio_factor = image.width / image.height * height / width
    inner_width, inner_height = width, height
    if abs(aspect_ratio_factor - 1) > _MAX_ASPECT_ERROR:
        inner_width = max(2, round(width * min(aspect_ratio_factor, 1) / 2) * 2)
        inner_height = max(2, round(height / max(aspect_ratio_factor, 1) / 2) * 2)
    left, top = (width - inner_width) // 4 * 2, (height - inner_height) // 4 * 2
    planes = []
    for plane, plane_width, subsampling, black in zip(image.planes, image.plane_widths, YUV420_SUBSAMPLING, _BLACK):
        size = inner_width // subsampling, inner_height // subsampling
        interpolation = cv2.INTER_CUBIC if size[0] > plane_width or size[1] > len(plane) else cv2.INTER_AREA
        resized = cv2.resize(plane[:, :plane_width], size, interpolation=interpolation)
        if (inner_width, inner_height) != (width, height):
            borders = top, height - inner_height - top, left, width - inner_width - left
            top_rows, bottom_rows, left_columns, right_columns = (border // subsampling for border in borders)
            resized = np.pad(resized, ((top_rows, bottom_rows), (left_columns, right_columns)), constant_values=black)
        planes.append(resized)
    return planes


def _get_clip_timecode(segment: Row) -> str:
    """Return the source timecode of a segment's first frame, counted at the clip's frame rate."""
    timecode = segment["start_timecode"]
    frames_per_label = segment["frames_per_label"]
    extra_frames = round(segment["start_time"] * get_frame_rate(segment)) - segment["start_count"] * frames_per_label
    return f"{timecode[:9]}{int(timecode[9:]) * frames_per_label + max(extra_frames, 0):02}"


def _mux_clip(video_path: Path, audio: ClipAudio | None, timecode: str, output_path: Path) -> None:
    """Write the packets of `video_path`, interleaved with `audio`, and a timecode track."""
    with (
        av.open(str(video_path)) as video_container,
        av.open(str(output_path), "w", "mp4", container_options={"movflags": "faststart"}) as container,
    ):
        source_stream = video_container.streams.video[0]
        video_stream = container.add_stream_from_template(source_stream)
        video_stream.metadata["timecode"] = timecode

        def copy_video_packets() -> Iterator[av.Packet[Any]]:
            for packet in video_container.demux(source_stream):
                if packet.size:
                    packet.stream = video_stream
                    yield packet

        audio_packets = _encode_audio(_add_audio_stream(container, audio), audio) if audio else iter(())
        for packet in heapq.merge(copy_video_packets(), audio_packets, key=_get_decode_time):
            container.mux(packet)


def _get_decode_time(packet: Any) -> float:
    return float(packet.dts * packet.time_base)


def _add_audio_stream(container: Any, audio: ClipAudio) -> Any:
    stream = container.add_stream("aac", audio.sample_rate, _AAC_OPTIONS, layout=audio.layout)
    stream.cctx.bit_rate = _AUDIO_BITS_PER_SAMPLE * audio.sample_rate * audio.channel_count
    if language := audio.selection.tracks[0].language:
        stream.metadata["language"] = language
    return stream


def _encode_audio(stream: Any, audio: ClipAudio) -> Iterator[av.Packet[Any]]:
    sample_count = 0
    for samples in filter(len, audio.read_blocks()):
        signals = np.ascontiguousarray(np.nan_to_num(samples.T, posinf=1, neginf=-1))  # damage can decode to NaN
        frame = av.AudioFrame.from_ndarray(signals, "fltp", audio.layout)
        frame.sample_rate = audio.sample_rate
        frame.pts = sample_count
        sample_count += len(samples)
        yield from stream.encode(frame)
    yield from stream.encode()
