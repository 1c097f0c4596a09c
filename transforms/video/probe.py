"""Describe a video stream from its container's metadata and its first decodable frame."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import av
import numpy as np
from av.stream import Disposition, Stream
from av.video.stream import VideoStream

from facetracks.transforms.video.container import (
    MAX_PIXELS,
    UnreadableVideoError,
    demux_packets,
    get_video_streams,
    open_container,
)
from facetracks.transforms.video.stream_info import (
    BYTE_STREAM_FORMATS,
    NO_CROP,
    AudioTrack,
    Crop,
    Orientation,
    VideoStreamInfo,
)
from facetracks.transforms.video.timecode import read_timecode

_DEFAULT_FRAME_RATE = 25
_IMX_WIDTH = 720
_IMX_VBI_ROWS = {608: 32, 512: 26}  # by coded height: the vertical blanking lines above the 576 or 486 active ones
_IMX_ASPECT_RATIOS = (4 / 3, 16 / 9)
_COMMENTARY_DISPOSITIONS = Disposition.visual_impaired | Disposition.descriptions | Disposition.comment
_AUDIO_DESCRIPTION_LANGUAGES = ("nar", "qad")  # the tags of British and of French broadcasters
_AUDIO_DESCRIPTION_TITLE = re.compile(r"audio.?des[ck]ri|descriptive|described", re.IGNORECASE)


def probe_stream_info(path: str, stream_index: int) -> VideoStreamInfo | None:
    """Describe stream `stream_index` from the start of the file. Return None if it does not decode there."""
    with open_container(path) as container:
        streams = get_video_streams(container)
        for stream in streams:
            if stream.index == stream_index:
                packets = filter(None, demux_packets(container, stream))
                return probe_packets(path, stream, packets, build_id_suffix(stream, streams))
    return None


def probe_packets(
    path: str, stream: VideoStream, packets: Iterable[av.Packet[Any]], id_suffix: str = ""
) -> VideoStreamInfo | None:
    """Describe `stream`, consuming its `packets` up to the first frame. Return None if none decodes."""
    stream_info = read_stream_metadata(path, stream, id_suffix)
    for packet in packets:
        if frames := try_decode(stream.cctx, packet):
            return add_frame_properties(stream_info, stream, frames[0])
    return None


def read_stream_metadata(path: str, stream: VideoStream, id_suffix: str) -> VideoStreamInfo:
    """Return what is known about `stream` without decoding. Raise `UnreadableVideoError` for oversized frames."""
    codec = stream.cctx
    if codec.width * codec.height > MAX_PIXELS:
        raise UnreadableVideoError(f"the frame size is {codec.width}x{codec.height}, over the limit of 8192x8192")
    container: Any = stream.container
    program, program_streams = get_program(stream)
    # Each program has its own clock.
    start_times = [_get_start_time(member) for member in program_streams if member.type in ("audio", "video")]
    return VideoStreamInfo(
        path=path,
        container_format=container.format.name,
        stream_index=stream.index,
        id_suffix=id_suffix,
        program=program,
        codec=codec.codec.canonical_name,
        frame_rate=float(stream.guessed_rate or _DEFAULT_FRAME_RATE),
        start_time=min((time for time in start_times if time is not None), default=0.0),
        audio_tracks=tuple(describe_audio_tracks(program_streams)),
    )


def add_frame_properties(stream_info: VideoStreamInfo, stream: VideoStream, frame: av.VideoFrame) -> VideoStreamInfo:
    """Return `stream_info` completed from `frame`, the first frame of `stream`, which must just have been decoded."""
    # The container's aspect ratio takes precedence. A byte stream has none, and FFmpeg reports some later frame's.
    aspect_source = stream.cctx if stream_info.container_format in BYTE_STREAM_FORMATS else stream
    timecode, timecode_rate = read_timecode(stream_info.path, stream, frame, stream_info.frame_rate)
    stream_info = replace(
        stream_info,
        coded_size=(frame.width, frame.height),
        pixel_aspect=float(aspect_source.sample_aspect_ratio or 1),
        orientation=_read_orientation(frame),
        interlaced=bool(frame.interlaced_frame),
        crop=_read_container_crop(stream, frame),
        timecode=timecode,
        timecode_rate=timecode_rate,
    )
    return _crop_vbi_rows(stream_info, frame)


def try_decode(codec: Any, packet: av.Packet[Any] | None) -> list[av.VideoFrame]:
    """Return the frames that `codec` outputs for `packet`, or none after a decode error. None flushes the codec."""
    try:
        return list(codec.decode(packet))
    except av.FFmpegError:
        return []


def get_program(stream: VideoStream) -> tuple[int | None, list[Stream]]:
    """Return the number and the streams of the program of `stream`, or None and all streams if it is in no program."""
    container: Any = stream.container
    for program in container.programs:
        if any(member.index == stream.index for member in program.streams):
            return program.program_num, list(program.streams)
    return None, list(container.streams)


def build_id_suffix(stream: VideoStream, all_streams: list[VideoStream]) -> str:
    """Return the suffix of `video_id` that distinguishes `stream` among the file's video streams, `all_streams`."""
    if len(all_streams) == 1:
        return ""
    program, _ = get_program(stream)
    programs = [get_program(other)[0] for other in all_streams]
    if programs.count(program) == 1:
        return f"-{program or 0}"
    return f"-{program or 0}-{stream.id}"


def _get_start_time(stream: Any) -> float | None:
    return None if stream.start_time is None else float(stream.start_time * stream.time_base)


def _read_container_crop(stream: VideoStream, frame: av.VideoFrame) -> Crop:
    """Return the clean aperture of MOV and MP4, or the pixel crop of Matroska, unless it leaves nothing of `frame`."""
    side_data = stream.cctx.coded_side_data.get("frame_cropping", b"")
    crop = Crop(*np.frombuffer(side_data, "<u4").tolist())
    return crop if crop.top + crop.bottom < frame.height and crop.left + crop.right < frame.width else NO_CROP


def _crop_vbi_rows(stream_info: VideoStreamInfo, frame: av.VideoFrame) -> VideoStreamInfo:
    """Return `stream_info` with a crop that hides the vertical blanking interval, if `frame` is IMX (D-10)."""
    is_imx = stream_info.codec == "mpeg2video" and frame.format.name == "yuv422p" and frame.width == _IMX_WIDTH
    vbi_rows = _IMX_VBI_ROWS.get(frame.height, 0) if is_imx else 0
    if not vbi_rows:
        return stream_info
    crop = stream_info.crop
    if crop.top + crop.bottom < vbi_rows:
        crop = crop._replace(top=vbi_rows)
    pixel_aspect = stream_info.pixel_aspect
    # The declared aspect ratio is that of the active lines, but FFmpeg applies it to all lines.
    if np.isclose(pixel_aspect * frame.width / frame.height, _IMX_ASPECT_RATIOS, rtol=1e-3).any():
        pixel_aspect *= 1 - vbi_rows / frame.height
    return replace(stream_info, crop=crop, pixel_aspect=pixel_aspect)


def _read_orientation(frame: av.VideoFrame) -> Orientation:
    side_data = frame.side_data.get("DISPLAYMATRIX")
    if side_data is None:
        return Orientation()
    # A stored point (x, y) is displayed at (a x + c y, b x + d y).
    a, b, _, c, d, *_ = np.frombuffer(bytes(side_data), np.int32).tolist()
    if abs(b) > abs(a):
        return Orientation(swap_axes=True, flip_rows=b < 0, flip_columns=c < 0)
    return Orientation(swap_axes=False, flip_rows=d < 0, flip_columns=a < 0)


def describe_audio_tracks(streams: list[Stream]) -> Iterator[AudioTrack]:
    audio_streams: list[Any] = [stream for stream in streams if stream.type == "audio" and stream.cctx]
    for number, stream in enumerate(audio_streams, 1):
        codec = stream.cctx
        language = None if stream.language == "und" else stream.language
        properties = [codec.codec.canonical_name, f"{codec.sample_rate} Hz", codec.layout.name, language]
        is_flagged = bool(stream.disposition & _COMMENTARY_DISPOSITIONS)
        is_tagged = (language or "").lower() in _AUDIO_DESCRIPTION_LANGUAGES
        is_titled = bool(_AUDIO_DESCRIPTION_TITLE.search(stream.metadata.get("title", "")))
        yield AudioTrack(
            number=number,
            stream_index=stream.index,
            stream_id=stream.id,
            description=", ".join(filter(None, properties)),
            language=language,
            start_time=_get_start_time(stream),
            channel_count=codec.layout.nb_channels if codec.sample_rate else 0,
            is_default=bool(stream.disposition & Disposition.default),
            is_commentary=is_flagged or is_tagged or is_titled,
        )
