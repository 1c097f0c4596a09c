"""The settings that affect the tables, and the defaults and limits that several commands share."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import lru_cache
from typing import Any

from facetracks.models.registry import METHODS
from facetracks.transforms import storage
from facetracks.transforms.core.errors import UsageError

DEFAULT_SETTLE_SECONDS = 10.0  # for which a file in a watched directory must stay unchanged
DEFAULT_MIN_FACE_PIXELS = 20  # in still images, whose sizes vary too much for a fraction
MAX_IMAGE_PIXELS = 120_000_000
_FAST_STRIDE_SECONDS = 0.16


@dataclass(frozen=True)
class Settings:
    """The options of `facetracks index` that affect the tables. Invalid values raise `ValueError`."""

    min_face: float = 0.07  # the smallest face to detect, as a fraction of the image height
    min_score: float = 0.5  # the face probability that a track must sustain
    chunk_seconds: float = 20.0  # the duration of one unit of work
    skin_prescreen: bool = True  # whether skin color restricts the searches between full ones
    sound_track: int | None = None  # the audio track for speaker detection, from 1; None to find the speech
    embedder: storage.PathLike | None = None  # an ONNX face embedder for `person_id`
    model: storage.PathLike | None = None  # a model from `facetracks train`, instead of the bundled one
    method: str | None = None  # one of `METHODS`; None for the method of `model`, or else "default"
    fast: bool = False  # whether to process only some frames, interpolate between them, and ignore audio
    audio_channels: tuple[int, ...] | None = None  # the channels of that track to mix, from 1; None to find the speech
    caption_encoding: str | None = None  # of caption files that are not Unicode; None to detect it
    # Pairs of a user's model path and the path of its copy that cluster workers can read.
    staged_models: tuple[tuple[str, str], ...] = field(default=(), compare=False, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        self._validate()
        object.__setattr__(self, "audio_channels", normalize_audio_channels(self.audio_channels))
        for name in ("embedder", "model"):
            if path := getattr(self, name):
                object.__setattr__(self, name, storage.resolve_path(path))
        if self.method is None and not self.model:
            object.__setattr__(self, "method", "default")

    def _validate(self) -> None:
        if self.method not in (None, *METHODS):
            raise UsageError(f"method must be one of {', '.join(METHODS)}, got {self.method!r}")
        if not 0.01 <= self.min_face <= 1:
            raise UsageError(
                f"min_face (--min-face) must be a fraction of the image height from 0.01 to 1, got {self.min_face}"
            )
        if not 0.05 <= self.min_score < 1:
            raise UsageError(f"min_score (--min-score) must be at least 0.05 and below 1, got {self.min_score}")
        if not 1 <= self.chunk_seconds <= 3600:
            raise UsageError(f"chunk_seconds (--chunk-seconds) must be from 1 to 3600, got {self.chunk_seconds}")
        if self.fast and self.sound_track:
            raise UsageError("sound_track (--sound-track) cannot be used with fast (--fast), which reads no audio")
        if self.sound_track is not None and self.sound_track < 1:
            raise UsageError(f"sound_track (--sound-track) must be at least 1, got {self.sound_track}")
        if self.fast and self.audio_channels:
            raise UsageError(
                "audio_channels (--audio-channels) cannot be used with fast (--fast), which reads no audio"
            )
        try:
            b" ".decode(self.caption_encoding or "utf-8", errors="ignore")
        except LookupError:
            raise UsageError(
                f"caption_encoding (--caption-encoding) must be a name such as cp1250, got {self.caption_encoding!r}"
            ) from None

    def get_frame_stride(self, frame_rate: float) -> int:
        """Return the number of frames from one processed frame to the next."""
        return max(1, round(_FAST_STRIDE_SECONDS * frame_rate)) if self.fast else 1

    def to_json(self) -> str:
        """Return the text of the `settings` column. It is also part of the fingerprint."""
        values = {}
        for setting in fields(self):
            if setting.compare:
                value = getattr(self, setting.name)
                values[setting.name] = float(value) if setting.type is float else value  # 20 equals 20.0
        return json.dumps(values)

    @classmethod
    @lru_cache(maxsize=64)  # thousands of videos have the same settings
    def from_json(cls, text: str) -> Settings:
        return cls(**json.loads(text))


def normalize_audio_channels(channels: tuple[int, ...] | None) -> tuple[int, ...] | None:
    """Return `channels` sorted and without duplicates. Raise `UsageError` unless they are numbers from 1."""
    if channels is not None and min(channels, default=0) < 1:
        raise UsageError(f"audio_channels (--audio-channels) must be numbers from 1, got {channels}")
    return None if channels is None else tuple(sorted(set(channels)))


# A whole `Settings`, only the fields that the user named, or None for none. An index supplies the other fields.
type RequestedSettings = Settings | Mapping[str, Any] | None


def apply_overrides(stored: Settings, requested: RequestedSettings) -> Settings:
    """Return `stored` with the requested fields. A stored field that conflicts with a requested one is reset."""
    if isinstance(requested, Settings):
        return requested
    if not requested:
        return stored
    overrides = dict(requested)
    if unknown_names := overrides.keys() - {setting.name for setting in fields(Settings)}:
        raise UsageError(f"there is no setting {min(unknown_names)}")
    resets: dict[str, Any] = {}
    if overrides.get("fast"):
        resets["sound_track"] = None
    if overrides.get("fast") or "sound_track" in overrides:
        resets["audio_channels"] = None
    if overrides.get("sound_track") or overrides.get("audio_channels"):
        resets["fast"] = False
    if "model" in overrides:
        resets["method"] = None
    if "method" in overrides:
        resets["model"] = None
    return replace(stored, **resets | overrides)
