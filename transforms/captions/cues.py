"""Timed text, and its normalization to single lines."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from facetracks.transforms.captions.speakers import find_speaker_name, has_speaker_change, join_lines

# A cue that is this short, or starts this close to the previous one's end, is part of the same roll-up text.
_ROLL_UP_TOLERANCE_SECONDS = 0.05


class CaptionFormatError(ValueError):
    """A caption file is malformed. The message gives the cause."""


@dataclass(frozen=True)
class Cue:
    start: float  # seconds
    end: float  # infinite if a caption file gives none
    text: str  # without markup
    words: tuple[Cue, ...] = ()
    speaker: str | None = None
    confidence: float | None = None
    no_speech_probability: float | None = None
    separator: str = " "  # what joins `text` to the previous cue's

    def has_other_speaker(self, other: Cue) -> bool:
        """Return whether both cues name their speakers, and the names differ."""
        return bool(self.speaker and other.speaker and self.speaker != other.speaker)

    def shift_times(self, offset_seconds: float) -> Cue:
        """Return this cue with `offset_seconds` added to all of its times, rounded to milliseconds."""
        words = tuple(word.shift_times(offset_seconds) for word in self.words)
        start = round(self.start + offset_seconds, 3)
        return replace(self, start=start, end=round(self.end + offset_seconds, 3), words=words)


@dataclass(frozen=True)
class TimecodeFormat:
    rate: float  # frames per second
    is_drop_frame: bool = False
    program_start: str | None = None  # the timecode of the program's first frame, if the file declares it


@dataclass(frozen=True)
class Transcript:
    source: str  # a file name, "stream N" or "CEA-608"
    language: str | None
    cues: tuple[Cue, ...]
    timecode_format: TimecodeFormat | None = None  # set if the file gives its times as SMPTE timecode


@dataclass(frozen=True)
class ParsedCaptions:
    """The content of a caption file, before normalization."""

    cues: list[Cue]
    language: str | None = None
    malformed_count: int = 0  # the cues that were skipped
    timecode_format: TimecodeFormat | None = None
    is_roll_up: bool = False


def normalize_cues(cues: Iterable[Cue], is_roll_up: bool = False) -> Iterator[Cue]:
    """Yield `cues` in time order, each as one line. A roll-up line is kept where it first appears.

    A speaker may say the same thing twice. So unless `is_roll_up` is set, a cue that only repeats the previous one is
    dropped only if it is very short.
    """
    previous_lines: list[str] = []
    previous_end = 0.0
    for cue in sorted(cues, key=lambda cue: cue.start):
        lines = [" ".join(line.split()) for line in cue.text.replace("\0", "").splitlines() if line.strip()]
        new_lines = lines
        if abs(cue.start - previous_end) < _ROLL_UP_TOLERANCE_SECONDS and not cue.words:
            may_drop_all = is_roll_up or cue.end - cue.start <= _ROLL_UP_TOLERANCE_SECONDS
            new_lines = lines[_count_repeated_lines(previous_lines, lines if may_drop_all else lines[:-1]) :]
        if new_lines and (cue.end > cue.start or cue.words):  # Whisper gives some words no duration
            text = join_lines(new_lines)
            named_speaker = None if has_speaker_change(text) else find_speaker_name(text)
            yield replace(cue, text=text, speaker=cue.speaker or named_speaker)
        previous_lines = lines
        previous_end = cue.end


def _count_repeated_lines(previous_lines: list[str], lines: list[str]) -> int:
    """Return the length of the longest prefix of `lines` that is a suffix of `previous_lines`."""
    previous_lines = [line.removeprefix(">> ") for line in previous_lines]
    lines = [line.removeprefix(">> ") for line in lines]  # a color change marks a line only below another one
    for count in range(len(lines), 0, -1):
        if previous_lines[-count:] == lines[:count]:
            return count
    return 0
