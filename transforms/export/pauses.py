"""Fitting of a transcript's times to the pauses in the audio, which are the valleys of its level."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from facetracks.models.arrays import FloatArray
from facetracks.transforms.export.audio_levels import LEVEL_RATE
from facetracks.transforms.export.units import Unit

_SMOOTHING_STEPS = 5
_VALLEY_TOLERANCE_DECIBELS = 6  # a valley extends as far as the level is this close to its minimum
_PEAK_RADIUS_STEPS = LEVEL_RATE // 2  # a valley's depth is relative to the peaks this near
_MIN_PAUSE_DECIBELS = 15  # the depth at which a valley is a pause
_MIN_EDGE_DECIBELS = 5  # at the start or the end of the audio
_MIN_GAP_SECONDS = 0.15  # a gap in the transcript that is a pause at any depth, as under laughter or music
_CUE_RANGE = (-0.25, 0.25)  # where a valley is searched, in seconds from a cue's start or end
_MIN_WORD_SECONDS = 0.04
_MIN_LEAD_SECONDS = 0.06
_MIN_TRAIL_SECONDS = 0.04


class _WordRules(NamedTuple):
    """How the words of one type of transcript are fitted."""

    # Where a valley is searched, in seconds from the word's start and from its end.
    start_range: tuple[float, float]
    end_range: tuple[float, float]
    # The depth of a valley at which a clip may start, and at which it may end.
    min_start_decibels: float
    min_end_decibels: float
    min_silence_decibels: float  # the depth at which a valley overrides an earlier start


_ALIGNED_RULES = _WordRules((-0.08, 0.04), (-0.06, 0.08), 10, 10, 25)
# Whisper's own word times are early by about 0.1 s, and only a deep valley shows where a word really starts.
_UNALIGNED_RULES = _WordRules((-0.15, 0.13), (0.02, 0.35), 20, _MIN_PAUSE_DECIBELS, 0)


class _Valley(NamedTuple):
    start: float  # seconds
    end: float
    depth: float  # decibels


def fit_units_to_audio(units: Sequence[Unit], levels: FloatArray) -> list[Unit]:
    """Return sorted `units`, ending and starting where the valleys between them do. `levels` are at `LEVEL_RATE`."""
    if len(levels) < _SMOOTHING_STEPS:
        return list(units)
    padded_levels = np.pad(levels, _SMOOTHING_STEPS // 2, "edge")
    levels = np.convolve(padded_levels, np.full(_SMOOTHING_STEPS, 1 / _SMOOTHING_STEPS), "valid")
    fitted_units = []
    duration = len(levels) / LEVEL_RATE
    for previous, unit, following in zip([None, *units], units, [*units[1:], None]):
        start_range, end_range = _get_search_ranges(previous, unit)[1], _get_search_ranges(unit, following)[0]
        before, after = _find_valley(levels, *start_range), _find_valley(levels, *end_range)
        if not unit.is_word:
            fitted_units.append(_fit_cue(unit, before, after))
            continue
        rules = _get_rules(unit)
        gap_before = unit.start - (previous.end if previous else 0)
        gap_after = (following.start if following else duration) - unit.end
        can_start = _is_pause(before, gap_before, rules.min_start_decibels if previous else _MIN_EDGE_DECIBELS)
        can_end = _is_pause(after, gap_after, rules.min_end_decibels if following else _MIN_EDGE_DECIBELS)
        word = _fit_word(unit, before, after, duration)
        fitted_units.append(replace(word, can_start_clip=can_start, can_end_clip=can_end))
    return fitted_units


def _get_rules(word: Unit) -> _WordRules:
    return _ALIGNED_RULES if word.is_aligned else _UNALIGNED_RULES


def _fit_word(word: Unit, before: _Valley, after: _Valley, audio_seconds: float) -> Unit:
    is_silence = before.depth >= _get_rules(word).min_silence_decibels
    start = min(before.end, word.end - _MIN_WORD_SECONDS if is_silence else word.start)
    end = max(after.start, word.end)
    min_lead = min(_MIN_LEAD_SECONDS, start)
    min_trail = min(_MIN_TRAIL_SECONDS, audio_seconds - end)
    return replace(word, start=start, end=end, min_lead=min_lead, min_trail=min_trail)


def _fit_cue(cue: Unit, before: _Valley, after: _Valley) -> Unit:
    """Move each end of `cue` that has a pause near it. The other is trusted, since a person usually timed it."""
    has_start, has_end = (valley.depth >= _MIN_PAUSE_DECIBELS for valley in (before, after))
    start = min(before.end, cue.start + _CUE_RANGE[1]) if has_start else cue.start
    end = max(after.start, cue.end + _CUE_RANGE[0]) if has_end else cue.end
    return replace(cue, start=start, end=end, is_fitted=has_start and has_end) if end > start else cue


def _is_pause(valley: _Valley, gap_seconds: float, min_depth: float) -> bool:
    return valley.depth >= min_depth or gap_seconds > _MIN_GAP_SECONDS


def _get_search_ranges(first: Unit | None, second: Unit | None) -> tuple[tuple[float, float], tuple[float, float]]:
    """Return the times between which to search the valley that ends `first`, and the one that starts `second`."""
    earliest = latest_end = -math.inf
    latest = earliest_start = math.inf
    if first:
        end_range = _get_rules(first).end_range if first.is_word else _CUE_RANGE
        earliest, latest_end = (first.end + offset for offset in end_range)
    if second:
        start_range = _get_rules(second).start_range if second.is_word else _CUE_RANGE
        earliest_start, latest = (second.start + offset for offset in start_range)
        latest = min(latest, max(second.end, second.start + 2 * _MIN_WORD_SECONDS) - _MIN_WORD_SECONDS / 2)
    return (earliest, min(latest_end, latest)), (max(earliest_start, earliest), latest)


def _find_valley(levels: FloatArray, start_time: float, end_time: float) -> _Valley:
    """Return the valley around the lowest of `levels` between the two times."""
    first = min(max(int(start_time * LEVEL_RATE), 0), len(levels) - 1)
    bottom = first + int(levels[first : max(int(end_time * LEVEL_RATE), first) + 1].argmin())
    # Both sides begin at the bottom.
    sides = levels[max(bottom - _PEAK_RADIUS_STEPS, 0) : bottom + 1][::-1], levels[bottom:][: _PEAK_RADIUS_STEPS + 1]
    left_width, right_width = (
        int(np.append(side > levels[bottom] + _VALLEY_TOLERANCE_DECIBELS, True).argmax()) for side in sides
    )
    # A side that stays in the valley is silence, or the end of the audio.
    peaks = [side.max() for side, width in zip(sides, (left_width, right_width)) if width < len(side)]
    depth = float(min(peaks, default=levels[bottom]) - levels[bottom])
    return _Valley((bottom + 1 - left_width) / LEVEL_RATE, (bottom + right_width) / LEVEL_RATE, depth)
