"""Encoding of a clip's frames and audio samples as files in memory."""

import io
import wave
from collections.abc import Sequence
from typing import Any

import av

from facetracks.models.arrays import Array, ByteArray
from facetracks.models.speaker.audio_features import SAMPLE_RATE
from facetracks.transforms.export.options import CLIP_FRAME_RATE

SAMPLES_PER_FRAME = SAMPLE_RATE // CLIP_FRAME_RATE

_H264_OPTIONS = {"crf": "18", "preset": "veryfast", "colorspace": "smpte170m", "color_range": "tv"}
_MPEG4_OPTIONS = {"qmin": "2", "qmax": "2"}


def encode_wav(samples: Array) -> bytes:
    """Return a mono WAV file of int16 `samples` at `SAMPLE_RATE`."""
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as writer:
        writer.setnchannels(1)
        writer.setsampwidth(2)
        writer.setframerate(SAMPLE_RATE)
        writer.writeframes(samples.astype("<i2").tobytes())
    return buffer.getvalue()


def encode_video(crops: Sequence[ByteArray], samples: Array, container_format: str) -> bytes:
    """Return a video file of `crops`, which are square yuv420p images of shape (size * 3 / 2, size).

    "mp4" is H.264 without audio. "avi" is MPEG-4 with the int16 `samples`, as SyncNet requires.
    """
    buffer = io.BytesIO()
    is_avi = container_format == "avi"
    codec, codec_options = ("mpeg4", _MPEG4_OPTIONS) if is_avi else ("libx264", _H264_OPTIONS)
    with av.open(buffer, "w", container_format) as container:
        video_stream: Any = container.add_stream(codec, CLIP_FRAME_RATE, codec_options)
        video_stream.cctx.width = video_stream.cctx.height = crops[0].shape[1]
        video_stream.cctx.thread_count = 1
        audio_stream: Any = container.add_stream("pcm_s16le", SAMPLE_RATE, layout="mono") if is_avi else None
        for frame_index, planes in enumerate(crops):
            frame = av.VideoFrame.from_numpy_buffer(planes, "yuv420p")
            frame.pts = frame_index
            container.mux(video_stream.encode(frame))
            if audio_stream and frame_index % CLIP_FRAME_RATE == 0:  # interleave one second of audio at a time
                first_sample = frame_index * SAMPLES_PER_FRAME
                audio_frame = create_audio_frame(samples[first_sample : first_sample + SAMPLE_RATE], first_sample)
                container.mux(audio_stream.encode(audio_frame))
        container.mux(video_stream.encode())
    return buffer.getvalue()


def create_audio_frame(samples: Array, first_sample: int) -> av.AudioFrame:
    """Wrap int16 mono `samples` that begin at sample number `first_sample` of their stream."""
    frame = av.AudioFrame.from_ndarray(samples[None], "s16", "mono")
    frame.sample_rate = SAMPLE_RATE
    frame.pts = first_sample
    return frame
