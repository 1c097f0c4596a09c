"""Conversion of the times in a caption file to the video's."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

from facetracks.transforms.captions.cues import CaptionFormatError, Cue, TimecodeFormat, Transcript

_CONVENTIONAL_START_TIMECODES = ("01:00:00:00", "10:00:00:00")
_MAX_LEADING_SILENCE_SECONDS = 1800  # captions that count from the video's start begin before this


def find_timecode_origin(
    transcript: Transcript, duration: float, timecode: str | None, timecode_rate: float
) -> float | None:
    """Return the time in `transcript` of the video's first frame, or None if it does not follow the timecode.

    `timecode` is that frame's. A proxy often has lost it, so then the start timecode that the file declares and the
    conventional ones are tried.
    """
    cues = transcript.cues
    uses_timecode = transcript.timecode_format is not None
    unshifted_count = _count_cues_within(cues, 0, duration)
    nearly_all_count = max(len(cues) - max(len(cues) // 10, 1), 1)  # the first cue may be a title at 00:00:00
    if timecode and (origin := _to_seconds(timecode, timecode_rate, transcript.timecode_format)):
        shifted_count = _count_cues_within(cues, origin, origin + duration)
        starts_at_origin = _count_cues_within(cues, origin, math.inf) >= nearly_all_count
        wins_tie = uses_timecode or origin > _MAX_LEADING_SILENCE_SECONDS
        fits_better = shifted_count > unshifted_count or (wins_tie and shifted_count == unshifted_count)
        is_plausible = uses_timecode or starts_at_origin or not unshifted_count
        return origin if shifted_count and fits_better and is_plausible else None
    declared_timecode = transcript.timecode_format.program_start if transcript.timecode_format else None
    for start_timecode in filter(None, (declared_timecode, *_CONVENTIONAL_START_TIMECODES)):
        origin = _to_seconds(start_timecode, timecode_rate, transcript.timecode_format)
        if _count_cues_within(cues, origin, origin + duration) >= max(nearly_all_count, unshifted_count + 1):
            return origin
    return None


def align_transcript(transcript: Transcript, offset_seconds: float, duration: float) -> Transcript:
    """Add `offset_seconds` to all times. Raise `CaptionFormatError` if no cue then overlaps the video."""
    cues = [_end_open_cue(cue.shift_times(offset_seconds), duration) for cue in transcript.cues]
    if cues and not _count_cues_within(cues, 0, duration):
        start, end = (timedelta(seconds=round(cue.start)) for cue in (transcript.cues[0], transcript.cues[-1]))
        raise CaptionFormatError(
            f"all cues are outside the video: they start from {start} to {end}, and it lasts {duration:g} s"
        )
    return replace(transcript, cues=tuple(cue for cue in cues if cue.end >= 0))


def _end_open_cue(cue: Cue, duration: float) -> Cue:
    """Return `cue`, with an infinite end replaced by the video's."""
    words = tuple(_end_open_cue(word, duration) for word in cue.words)
    return replace(cue, end=max(cue.start, duration) if math.isinf(cue.end) else cue.end, words=words)


def _count_cues_within(cues: Sequence[Cue], start: float, end: float) -> int:
    """Return the number of `cues` that overlap the interval. One without an end must start in it."""
    return sum(cue.start < end and (cue.start >= start or start < cue.end < math.inf) for cue in cues)


def _to_seconds(timecode: str, rate: float, timecode_format: TimecodeFormat | None) -> float:
    """Return the time that a caption file in `timecode_format` means by `timecode`, whose frames are at `rate`.

    An hour of non-drop-frame timecode at 29.97 frames per second lasts 3603.6 s.
    """
    hours, minutes, seconds, frames = map(int, re.split(r"\D", timecode))
    total_minutes = hours * 60 + minutes
    clock_seconds = total_minutes * 60 + seconds + frames / max(round(rate), 1)
    if timecode_format is None:
        return clock_seconds
    if timecode_format.is_drop_frame:  # nine of ten minutes skip the labels of 1/15 s
        clock_seconds -= (total_minutes - total_minutes // 10) / 15
    return clock_seconds * round(timecode_format.rate) / timecode_format.rate
