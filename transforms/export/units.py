"""The intervals of speech that clips are built from, and the reasons for which speech is not exported."""

from dataclasses import dataclass
from enum import StrEnum


class Loss(StrEnum):
    """Why some of the speech of an accepted track is in no clip."""

    HIDDEN = "hidden or damaged"
    OVERLAP = "overlapping speech"
    NO_TEXT = "missing from the transcript"
    MUSIC = "music or sound effects"
    UNSPELLED = "number cannot be spelled out"
    CENSORED = "censored word"
    PARTLY_VISIBLE = "word or caption only partly visible"
    UNCERTAIN_SPEAKER = "speaker in doubt"
    NO_PAUSE = "no pause to cut at"
    TOO_LONG = "caption too long"
    TOO_SHORT = "speaks too briefly"


@dataclass(frozen=True)
class Unit:
    """An interval that no clip may split: a timed word, a cue, or a run of speech without text."""

    start: float  # seconds
    end: float
    text: str = ""  # normalized
    separator: str = " "  # what joins `text` to the previous unit's
    language: str | None = None
    confidence: float | None = None
    is_word: bool = False
    is_aligned: bool = False  # it is a word from `transcribe`, whose times are more accurate than others
    cue_index: int = 0  # equal for the words of one sentence or cue
    starts_turn: bool = False  # the speaker or the language differs from the previous unit's
    is_fitted: bool = False  # it is a cue whose `start` and `end` are measured in the audio
    can_start_clip: bool = True  # false if no pause precedes it
    can_end_clip: bool = True
    # The seconds that a clip must include before and after it, for the error of its times.
    min_lead: float = 0.0
    min_trail: float = 0.0
    loss: Loss | None = None  # set if no clip may contain it
