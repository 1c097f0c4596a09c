"""The options that define a corpus."""

import re
from dataclasses import dataclass

from facetracks.transforms.captions.languages import is_language_tag
from facetracks.transforms.core.errors import UsageError
from facetracks.transforms.core.settings import normalize_audio_channels

CLIP_FRAME_RATE = 25  # frames per second
# By corpus format.
MAX_CLIP_SECONDS = {"auto-avsr": 16.0, "av-hubert": 20.0, "syncnet": 30.0, "lhotse": 20.0, "webdataset": 20.0}
MIN_CLIP_SECONDS = 12 / CLIP_FRAME_RATE  # auto_avsr rejects clips of fewer than 12 frames
ANNOTATION_FORMATS = ("overlay", "mot", "ava", "vtt", "csv")  # the formats that are not corpora
ALL_LANGUAGES = "all"
SPLITS = ("train", "val", "test")
DEFAULT_SPLIT_WEIGHTS = (90.0, 5.0, 5.0)

_MAX_SPLIT_WEIGHT = 1e9
_RESERVED_NAMES = ("labels", "clips")  # other top-level directories of a corpus


@dataclass(frozen=True)
class ExportOptions:
    """The corpus format, and the filters that select its clips. An invalid value raises `UsageError`."""

    format: str
    min_height: float = 60.0  # median face height, in source pixels
    max_yaw: float = 45.0  # degrees
    min_sharpness: float = 0.4
    min_confidence: float = 0.9  # minimum `av_confidence` of a speaker
    min_seconds: float = 1.0  # minimum clip duration
    max_seconds: float | None = None  # maximum clip duration; None for the format's limit
    where: str | None = None  # an SQL condition on the view `appearances`
    speaking_only: bool = True
    need_text: bool = False  # reject videos that have no transcript
    captions: str | None = None  # the language or source of the transcript, if a video has several
    sound_track: int | None = None  # audio track number, from 1; None for the indexed track
    correct_offset: bool = True
    split: tuple[float, float, float] | None = None  # weights of training, validation and test; None for automatic
    sentencepiece: str | None = None  # path of a SentencePiece model; None to train one
    name: str = "facetracks"  # dataset name in auto_avsr's layout
    audio_channels: tuple[int, ...] | None = None  # the channels to mix, from 1; None for the indexed ones
    language: str | None = None  # a comma-separated list, or `ALL_LANGUAGES`; None for the most frequent one
    clip_where: str | None = None  # an SQL condition on the columns of `clips`
    keep_overlap: bool = False  # keep speech during which another face also speaks
    keep_covered_mouths: bool = False

    def __post_init__(self) -> None:
        if self.format not in MAX_CLIP_SECONDS:
            raise UsageError(f"format must be one of {', '.join(MAX_CLIP_SECONDS)}, got {self.format!r}")
        format_limit = MAX_CLIP_SECONDS[self.format]
        if not MIN_CLIP_SECONDS <= self.min_seconds <= self.max_clip_seconds <= format_limit:
            raise UsageError(
                f"min_seconds and max_seconds must be a range within {MIN_CLIP_SECONDS} to {format_limit:g} "
                f"for {self.format}, got {self.min_seconds:g} to {self.max_clip_seconds:g}"
            )
        are_weights_in_range = all(0 <= weight < _MAX_SPLIT_WEIGHT for weight in self.split_weights)
        if len(self.split_weights) != len(SPLITS) or not are_weights_in_range or not sum(self.split_weights):
            raise UsageError(
                "split must be three non-negative weights for training, validation and test, with a positive sum, "
                f"such as 90,5,5, got {self.split}"
            )
        if not 0 <= self.min_confidence <= 1:
            raise UsageError(f"min_confidence (--min-confidence) must be from 0 to 1, got {self.min_confidence}")
        if self.sound_track is not None and self.sound_track < 1:
            raise UsageError(f"sound_track must be at least 1, got {self.sound_track}")
        if self.language not in (None, ALL_LANGUAGES) and not all(map(is_language_tag, self.language_tags)):
            raise UsageError(f"language must be {ALL_LANGUAGES!r} or codes such as en,de, got {self.language!r}")
        object.__setattr__(self, "audio_channels", normalize_audio_channels(self.audio_channels))
        if not re.fullmatch(r"[A-Za-z0-9][\w-]{0,63}", self.name) or self.name in _RESERVED_NAMES:
            raise UsageError(
                "name must be 1 to 64 letters, digits, '-' and '_', start with a letter or digit, "
                f"and be neither 'labels' nor 'clips', got {self.name!r}"
            )

    @property
    def split_weights(self) -> tuple[float, float, float]:
        return DEFAULT_SPLIT_WEIGHTS if self.split is None else self.split

    @property
    def language_tags(self) -> list[str]:
        return [] if self.language is None else [tag.strip() for tag in self.language.split(",")]

    @property
    def max_clip_seconds(self) -> float:
        """`max_seconds`, or the format's limit if that is None."""
        return MAX_CLIP_SECONDS[self.format] if self.max_seconds is None else self.max_seconds
