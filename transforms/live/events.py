"""The events that a `Receiver` queues for a `StreamIndexer`."""

from dataclasses import dataclass
from typing import Any

from facetracks.transforms.video.stream_info import VideoStreamInfo


@dataclass(frozen=True)
class ConnectionOpened:
    """The start of a run of packets from one demuxer."""

    stream_info: VideoStreamInfo
    video_codec: Any  # av.VideoCodecContext
    audio_codec: Any  # av.AudioCodecContext, or None without audio
    other_programs: tuple[int, ...]  # of a multiplex, unless the URL selects a program
    has_audio_rendition: bool = False  # its packets precede the video packets of the same time, or never come


@dataclass(frozen=True, slots=True)
class VideoPacketReceived:
    packet: Any
    received_at: float  # time.monotonic()
    wall_time: float  # Unix time at which it was broadcast
    segment_number: int | None
    may_be_truncated: bool  # by the end of the connection


@dataclass(frozen=True, slots=True)
class AudioPacketReceived:
    packet: Any


@dataclass(frozen=True)
class ConnectionClosed:
    """The end of a connection, or a failure to open one."""

    cause: str | None  # None if there was no error
    is_unreadable: bool = False  # the data is not a video that can be indexed
    is_final: bool = False  # no event follows


type StreamEvent = ConnectionOpened | VideoPacketReceived | AudioPacketReceived | ConnectionClosed
