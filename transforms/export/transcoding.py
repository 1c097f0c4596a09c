"""Transcoding of a whole indexed video to an MP4 whose timestamps are those of the tables. This runs in a worker."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

import av
import cv2
import numpy as np

from facetracks.models.arrays import ByteArray
from facetracks.models.imaging.yuv_image import YuvImage
from facetracks.models.speaker.audio_features import SAMPLE_RATE
from facetracks.transforms.audio.reader import read_audio
from facetracks.transforms.audio.selection import select_audio
from facetracks.transforms.export.alignment import YUV420_SUBSAMPLING
from facetracks.transforms.export.clips import Row
from facetracks.transforms.export.encoding import create_audio_frame
from facetracks.transforms.export.source_decoding import (
    decode_indexed_chunk,
    deinterlace_source_frames,
    probe_source,
    restore_chunks,
)
from facetracks.transforms.export.sources import (
    SOURCE_CHANGED_ERROR,
    get_indexed_audio,
    get_source_clock_offset,
    split_at_discontinuities,
)
from facetracks.transforms.video.chunk_decoder import number_frames
from facetracks.transforms.video.container import UnreadableVideoError
from facetracks.transforms.video.conversion import get_color_tags
from facetracks.transforms.video.frame import Frame
from facetracks.transforms.video.stream_info import VideoStreamInfo

_TIME_BASE = Fraction(1, 90_000)
_FRAMES_PER_AUDIO_READ = 50


class EncodingProfile(NamedTuple):
    max_height: int  # pixels
    crf: int  # x264's constant rate factor
    keyframe_interval_seconds: float
    audio_bit_rate: int  # bits per second


_PROXY_PROFILE = EncodingProfile(max_height=360, crf=28, keyframe_interval_seconds=2, audio_bit_rate=32_000)


def write_proxy(video: Row, output_path: str) -> str | None:
    """Write a small copy of `video` that any browser can play. Return an error message if the source is unreadable."""
    return transcode_video(video, output_path, _PROXY_PROFILE)


def transcode_video(
    video: Row, output_path: str, profile: EncodingProfile, edit_frame: Callable[[list[ByteArray]], None] | None = None
) -> str | None:
    """Write the indexed frames and audio of `video`. Return an error message if the source cannot be read.

    `edit_frame` receives the resized yuv420p planes of each frame in turn, and may draw on them.
    """
    stream_info = probe_source(video)
    if isinstance(stream_info, str):
        return stream_info
    chunks = list(restore_chunks(stream_info, video["key_frames"], first_frame=0, video_frame_count=video["frames"]))
    frames = number_frames((frame for chunk in chunks for frame in decode_indexed_chunk(chunk)), chunks[0].chunk)
    with av.open(output_path, "w", "mp4", container_options={"movflags": "faststart"}) as container:
        writer = _Mp4Writer(container, video, stream_info, profile)
        try:
            for frame in deinterlace_source_frames(frames, stream_info):
                planes = _resize_planes(frame.picture, writer.width, writer.height)
                if edit_frame:
                    edit_frame(planes)
                writer.write_frame(planes, frame)
        except UnreadableVideoError as error:
            return str(error)
        if writer.frame_count != video["frames"]:
            return SOURCE_CHANGED_ERROR
        writer.flush()
    return None


class _Mp4Writer:
    """Encodes frames and the source's audio into an open output container."""

    def __init__(self, container: Any, video: Row, stream_info: VideoStreamInfo, profile: EncodingProfile) -> None:
        self._container = container
        self._video = video
        self._stream_info = stream_info
        scale = min(1, profile.max_height / video["height"])
        self.width = _round_to_even(video["width"] * scale)
        self.height = _round_to_even(video["height"] * scale)

        keyframe_interval = max(1, round(profile.keyframe_interval_seconds * video["fps"]))
        options = {"preset": "veryfast", "crf": str(profile.crf), "g": str(keyframe_interval)}
        self._video_stream = container.add_stream("libx264", None, options)
        encoder = self._video_stream.cctx
        encoder.width = self.width
        encoder.height = self.height
        encoder.thread_count = 1
        encoder.time_base = _TIME_BASE
        encoder.framerate = Fraction(stream_info.frame_rate).limit_denominator(1001)

        self._audio = select_audio(stream_info, *get_indexed_audio(video))
        self._audio_stream: Any = container.add_stream("aac", SAMPLE_RATE, layout="mono") if self._audio else None
        if self._audio_stream:
            self._audio_stream.cctx.bit_rate = profile.audio_bit_rate
        self._next_sample = 0
        self._positions: list[int] = []  # the byte offsets in the source of the frames whose audio is pending
        self.frame_count = 0

    def write_frame(self, planes: list[ByteArray], source_frame: Frame) -> None:
        """Encode yuv420p `planes` at the time of `source_frame`. The stream gets the colors of its first frame."""
        if len(self._positions) == _FRAMES_PER_AUDIO_READ:
            self._copy_audio(source_frame.time)
            self._positions.clear()
        encoder = self._video_stream.cctx
        if not encoder.is_open:
            encoder.colorspace, encoder.color_range = get_color_tags(source_frame.av_frame)
        frame = av.VideoFrame.from_ndarray(np.concatenate(planes, axis=None).reshape(-1, self.width), "yuv420p")
        frame.pts = round(source_frame.time / _TIME_BASE)
        frame.time_base = _TIME_BASE
        self._container.mux(self._video_stream.encode(frame))
        self._positions.append(source_frame.position)
        self.frame_count += 1

    def flush(self) -> None:
        self._copy_audio(self._video["duration"])
        self._container.mux(self._video_stream.encode())
        if self._audio_stream:
            self._container.mux(self._audio_stream.encode())

    def _copy_audio(self, end_time: float) -> None:
        """Encode the audio up to `end_time` seconds."""
        if not self._audio:
            return
        byte_range = self._positions[0], self._positions[-1]
        for start, end in split_at_discontinuities(self._video, self._next_sample / SAMPLE_RATE, end_time):
            if (sample_count := round(end * SAMPLE_RATE) - self._next_sample) > 0:
                source_time = start + get_source_clock_offset(self._video, start)
                samples = read_audio(self._stream_info, self._audio, source_time, sample_count, byte_range).samples
                self._container.mux(self._audio_stream.encode(create_audio_frame(samples, self._next_sample)))
                self._next_sample += sample_count


def _round_to_even(length: float) -> int:
    return max(2, round(length / 2) * 2)


def _resize_planes(image: YuvImage, width: int, height: int) -> list[ByteArray]:
    """Return new yuv420p planes of `image` at `width` x `height`."""
    return [
        cv2.resize(plane[:, :plane_width], (width // subsampling, height // subsampling), interpolation=cv2.INTER_AREA)
        for plane, plane_width, subsampling in zip(image.planes, image.plane_widths, YUV420_SUBSAMPLING)
    ]
