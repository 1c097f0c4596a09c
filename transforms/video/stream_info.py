"""Descriptors of video streams and their chunks. They are small, so that they can cross a shuffle."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from facetracks.transforms.captions.cues import Transcript
from facetracks.transforms.core.content_digest import StreamChecksum
from facetracks.transforms.video.timestamps import NormalizerState

# Formats without an index, which can be opened at any byte. They may be spliced, and their timestamps may wrap.
BYTE_STREAM_FORMATS = frozenset({"mpegts", "mpeg", "h264", "hevc", "mpegvideo"})
type SkipMode = Literal["NONREF", "BIDIR"]  # FFmpeg's names for non-reference frames, and for all B-frames
_MIN_FIELD_ASPECT_RATIO = 2.5  # one field of a 4:3 frame has 2.67


@dataclass(frozen=True)
class Orientation:
    """The operations that turn a decoded frame upright: first the swap of axes, then the flips."""

    swap_axes: bool = False
    flip_rows: bool = False
    flip_columns: bool = False


class Crop(NamedTuple):
    """The rows and columns at each edge of a decoded frame that are not displayed."""

    top: int = 0
    bottom: int = 0
    left: int = 0
    right: int = 0


NO_CROP = Crop()


@dataclass(frozen=True)
class AudioTrack:
    number: int  # among the audio tracks of its program, from 1
    stream_index: int  # among the file's streams
    stream_id: int  # the container's identifier, such as a PID
    description: str  # stored in the `sound` column
    language: str | None
    start_time: float | None  # the first timestamp, in seconds
    channel_count: int  # 0 if no packet of it was probed
    is_default: bool
    is_commentary: bool  # audio description, or a commentary
    is_scrambled: bool = False
    has_continuity_errors: bool = False


@dataclass(frozen=True)
class AudioSelection:
    """The audio that is mixed to mono, for speaker detection and export."""

    tracks: tuple[AudioTrack, ...]  # one, unless each of `channels` is a mono track
    channels: tuple[int, ...] | None = None  # from 1; None for the standard downmix
    has_signal: bool = True  # false if it is silent, scrambled or undecodable throughout
    is_silent: bool = False
    min_loss_seconds: float | None = None  # the shortest gap that counts as damage; None if no packet is missing


@dataclass(frozen=True)
class VideoStreamInfo:
    """One video stream of a file."""

    path: str
    container_format: str  # FFmpeg's name for the format
    stream_index: int  # among the file's streams
    id_suffix: str  # distinguishes it from the file's other video streams; empty if there are none
    program: int | None
    codec: str
    frame_rate: float  # nominal, in frames per second
    audio_tracks: tuple[AudioTrack, ...]
    start_time: float  # the timestamp that a player shows as 0, in seconds
    byte_rate: float = 0.0  # of the whole file, per second
    bits_per_pixel: float = 0.0
    coded_size: tuple[int, int] = (1, 1)  # width and height of the first decoded frame
    pixel_aspect: float = 1.0
    orientation: Orientation = Orientation()
    interlaced: bool = False
    timecode: str | None = None  # of the first frame
    demux_error: str | None = None  # describes the missing data that is detectable without decoding
    is_live: bool = False
    has_uncertain_frame_count: bool = False  # for export: release 0.4.0 may have decoded other frames
    crop: Crop = NO_CROP  # of frames that have `coded_size`
    timecode_rate: float | None = None  # in frames per second; None if it is `frame_rate`
    gap_position: int | None = None  # in an AVI file, the byte offset of the packet that missing data first follows
    audio_selection: AudioSelection | None = None  # from the content; see `get_audio_selection`

    @property
    def is_broadcast(self) -> bool:
        """Whether its timestamps may wrap or jump forward."""
        return self.is_live or self.container_format in BYTE_STREAM_FORMATS

    @property
    def display_size(self) -> tuple[int, int]:
        """The width and height at which a player displays it."""
        return self.compute_display_size(self.coded_size, self.pixel_aspect, self.interlaced)

    def compute_display_size(
        self, coded_size: tuple[int, int], pixel_aspect: float, is_interlaced: bool
    ) -> tuple[int, int]:
        """Return the displayed width and height of a frame whose decoded width and height are `coded_size`."""
        width, height = coded_size
        if coded_size == self.coded_size:
            width -= self.crop.left + self.crop.right
            height -= self.crop.top + self.crop.bottom
        if is_interlaced and self.is_field_size(coded_size, pixel_aspect):
            height *= 2
        width = max(1, round(width * pixel_aspect))
        return (height, width) if self.orientation.swap_axes else (width, height)

    def is_field_size(self, coded_size: tuple[int, int], pixel_aspect: float) -> bool:
        """Return whether an interlaced frame of `coded_size` is a single field, as the HEVC decoder outputs them.

        The shape is checked because encoders also flag whole frames as fields.
        """
        width, height = coded_size
        return self.codec == "hevc" and width * pixel_aspect > _MIN_FIELD_ASPECT_RATIO * height


@dataclass(frozen=True)
class Keyframe:
    """A packet at which decoding can start. The field names are stored in the `key_frames` column.

    Timestamps may repeat or be missing, so `position` and `size` identify it, with `timestamp` in MOV and MP4.
    """

    position: int  # byte offset in the file
    size: int  # bytes
    timestamp: int | None  # in the stream's time base


@dataclass(frozen=True)
class Chunk:
    """The frames from the keyframe `start` up to the keyframe `end`, in display order."""

    stream_info: VideoStreamInfo
    index: int
    start: Keyframe | None  # None at the start of the file
    end: Keyframe | None  # None at the end of the file
    packet_count: int
    continuity_error_offsets: tuple[int, ...] = ()  # ascending byte offsets before which TS packets are missing
    subtitles: tuple[Transcript, ...] = ()  # the first chunk has those of the whole file
    stream_checksums: tuple[StreamChecksum, ...] = ()  # likewise
    skip_mode: SkipMode | None = None  # the frames that the decoder may skip
    # The planner predicts these three from the packets, for `number_frames`.
    first_frame: int = 0  # the `frame` of its first frame in the tables
    start_time: float = 0.0  # the `time` of that frame, in seconds
    normalizer_state: NormalizerState | None = None  # just before that frame
