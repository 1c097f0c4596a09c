"""The options that define an export for editors."""

import math
from dataclasses import dataclass

from facetracks.transforms.core.errors import UsageError
from facetracks.transforms.core.settings import normalize_audio_channels

EDITING_FORMATS = ("clips", "edl", "otio")


@dataclass(frozen=True)
class SegmentOptions:
    """The format, and how tracks become segments. An invalid value raises `UsageError`."""

    format: str
    where: str | None = None  # an SQL condition on the view `appearances`
    handles: float = 0.0  # seconds added before and after each segment
    max_gap: float = 1.0  # the longest absence of a person within a segment, in seconds
    sound_track: int | None = None  # for "clips": the audio track number, from 1; None for the indexed track
    audio_channels: tuple[int, ...] | None = None  # for "clips": the channels to keep, from 1

    def __post_init__(self) -> None:
        if self.format not in EDITING_FORMATS:
            raise UsageError(f"format must be one of {', '.join(EDITING_FORMATS)}, got {self.format!r}")
        for name, seconds in (("handles (--handles)", self.handles), ("max_gap (--max-gap)", self.max_gap)):
            if not 0 <= seconds < math.inf:
                raise UsageError(f"{name} must be a finite number of seconds, at least 0, got {seconds}")
        if self.sound_track is not None and self.sound_track < 1:
            raise UsageError(f"sound_track must be at least 1, got {self.sound_track}")
        if self.format != "clips" and (self.sound_track or self.audio_channels):
            raise UsageError(f"sound_track and audio_channels apply only to the format clips, got {self.format}")
        object.__setattr__(self, "audio_channels", normalize_audio_channels(self.audio_channels))
