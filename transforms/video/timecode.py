"""Read a video's start timecode, and the frame rate at which it counts."""

import re
from typing import Any

import av
from av.video.stream import VideoStream

from facetracks.transforms import storage
from facetracks.transforms.video import mov

_TIMECODE = re.compile(r"(?P<clock>\d\d:[0-5]\d:[0-5]\d)(?P<separator>[:;.,])(?P<frames>\d{2,3})")
_MXF_HEADER_BYTES = 1 << 20
# The key of a timecode component (SMPTE 377), and the value of its RoundedTimecodeBase.
_MXF_TIMECODE_BASE = re.compile(
    rb"\x06\x0e\x2b\x34\x02\x53\x01\x01\x0d\x01\x01\x01\x01\x01\x14\x00.{0,200}?\x15\x02\x00\x02(..)", re.DOTALL
)


def read_timecode(
    path: str, stream: VideoStream, frame: av.VideoFrame, frame_rate: float
) -> tuple[str | None, float | None]:
    """Return the timecode of `frame`, the first of `stream`, and its rate if that differs from `frame_rate`.

    The format is HH:MM:SS:FF, or HH:MM:SS;FF for drop-frame. The container's value takes precedence over the codec's.
    """
    container: Any = stream.container
    for source in (stream, container, *container.streams.data, frame):
        tags = {name.lower(): value for name, value in source.metadata.items()}
        if match := _TIMECODE.fullmatch(tags.get("timecode", "")):
            separator = ":" if match["separator"] == ":" else ";"
            is_file = (container.size or 0) > 0  # the header of a live stream cannot be read again
            has_track = is_file and source is not frame
            rate = _read_track_rate(path, container.format.name, frame_rate) if has_track else None
            return f"{match['clock']}{separator}{match['frames']}", rate
    return None, None


def _read_track_rate(path: str, format_name: str, frame_rate: float) -> float | None:
    """Return the rate of the timecode track, which PyAV does not expose, if it differs from `frame_rate`."""
    rate = None
    if format_name == "mxf":
        rate = _read_mxf_rate(path, frame_rate)
    elif format_name.startswith("mov"):
        rate = mov.read_timecode_rate(path)
    return rate if rate and round(rate) != round(frame_rate) else None


def _read_mxf_rate(path: str, frame_rate: float) -> float | None:
    with storage.open_file(path) as file:
        match = _MXF_TIMECODE_BASE.search(file.read(_MXF_HEADER_BYTES))
    if not match:
        return None
    # The base is rounded: 30 means 29.97 in a video at 59.94 frames per second.
    return int.from_bytes(match[1]) * frame_rate / max(round(frame_rate), 1)
