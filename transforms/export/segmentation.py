"""Clip boundaries within an interval of a track: around whole captions or, without captions, around speech.

`times` and `speaking` have one value per frame: its start time in seconds, and its speaking probability.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from facetracks.models.arrays import FloatArray
from facetracks.models.numeric.runs import find_runs
from facetracks.transforms.export.units import Loss, Unit
from facetracks.transforms.tracking.active_speaker import SPEAKING_THRESHOLD

MARGIN_SECONDS = 0.3  # kept before and after the speech

_MAX_PAUSE_SECONDS = 1.5  # within a clip
_SUFFICIENT_PAUSE_SECONDS = 0.5  # a longer pause is no better as a split point
# By how much a unit may extend beyond the interval.
_MAX_WORD_OVERHANG_SECONDS = 0.001
_MAX_FITTED_OVERHANG_SECONDS = 0.02
# A cue is usually displayed for longer than it is spoken, so it may overhang by the smaller of these.
_MAX_CUE_OVERHANG_SECONDS = 0.25
_MAX_CUE_OVERHANG_FRACTION = 0.25
# The mean of `speaking` from which a unit is attributed to the face.
_MIN_CUE_SPEAKING = 0.4
_MIN_WORD_SPEAKING = 0.15


class Segment(NamedTuple):
    """Consecutive units with their margins, or without margins if `loss` says why they are in no clip."""

    start: float
    end: float
    units: Sequence[Unit]
    loss: Loss | None = None


def find_speech_units(times: FloatArray, speaking: FloatArray, end_time: float, max_seconds: float) -> Iterator[Unit]:
    """Yield the runs of speech, without text. A run over `max_seconds` is split at low `speaking` near its middle."""
    frame_edges = np.append(times, end_time)
    stack = find_runs(speaking > SPEAKING_THRESHOLD)[::-1]
    while stack:
        first, end = stack.pop()
        if frame_edges[end] - frame_edges[first] <= max_seconds or end - first < 2:
            yield Unit(float(frame_edges[first]), float(min(frame_edges[end], frame_edges[first] + max_seconds)))
        else:
            costs = speaking[first + 1 : end] + 2 * _get_distances_from_middle(frame_edges[first : end + 1]) ** 2
            split_index = first + 1 + int(np.argmin(costs))
            stack += [(split_index, end), (first, split_index)]


def attribute_units(units: Sequence[Unit], times: FloatArray, speaking: FloatArray, end_time: float) -> Iterator[Unit]:
    """Yield `units`, with a `loss` unless this face speaks all of it, and a unit for any speech between them."""
    sentences = (list(words) for _, words in itertools.groupby(units, attrgetter("cue_index")))
    attributed_units = [unit for words in sentences for unit in _attribute_sentence(words, times, speaking, end_time)]
    for previous, unit in itertools.pairwise([None, *attributed_units]):
        assert unit
        if previous and _has_speech_in_gap(previous.end, unit.start, times, speaking):
            yield Unit(previous.end + MARGIN_SECONDS, unit.start - MARGIN_SECONDS, loss=Loss.NO_TEXT)
        yield unit


def _attribute_sentence(units: list[Unit], times: FloatArray, speaking: FloatArray, end_time: float) -> list[Unit]:
    """Return `units` with their losses. If this face speaks few of the visible ones, it speaks none.

    `speaking` changes more slowly than the speaker does, so it still marks the first words of an off-screen reply.
    """
    losses = [unit.loss or _find_attribution_loss(unit, times, speaking, end_time) for unit in units]
    is_other_speaker = losses.count(Loss.UNCERTAIN_SPEAKER) > losses.count(None)
    default_loss = Loss.UNCERTAIN_SPEAKER if is_other_speaker else None
    return [replace(unit, loss=loss or default_loss) for unit, loss in zip(units, losses)]


def _has_speech_in_gap(start_time: float, end_time: float, times: FloatArray, speaking: FloatArray) -> bool:
    """Return whether this face speaks for most of the gap, apart from its margins."""
    if end_time - start_time <= 2 * MARGIN_SECONDS:
        return False
    gap_speaking = speaking[_get_frame_slice(start_time + MARGIN_SECONDS, end_time - MARGIN_SECONDS, times)]
    return bool((gap_speaking > SPEAKING_THRESHOLD).mean() > 0.5)


def _find_attribution_loss(unit: Unit, times: FloatArray, speaking: FloatArray, end_time: float) -> Loss | None:
    """Return None if the frames cover `unit`, and this face speaks during it without a long pause."""
    max_overhang = _get_max_overhang(unit)
    if unit.start - unit.min_lead < times[0] - max_overhang or unit.end + unit.min_trail > end_time + max_overhang:
        return Loss.PARTLY_VISIBLE
    frames = _get_frame_slice(unit.start, unit.end, times)
    pauses = np.diff([unit.start, *times[frames][speaking[frames] > SPEAKING_THRESHOLD], unit.end])
    is_speaking = speaking[frames].mean() > (_MIN_WORD_SPEAKING if unit.is_word else _MIN_CUE_SPEAKING)
    return None if is_speaking and pauses.max() <= _MAX_PAUSE_SECONDS else Loss.UNCERTAIN_SPEAKER


def _get_max_overhang(unit: Unit) -> float:
    if unit.is_word:
        return _MAX_WORD_OVERHANG_SECONDS
    if unit.is_fitted:
        return _MAX_FITTED_OVERHANG_SECONDS
    return min(_MAX_CUE_OVERHANG_SECONDS, (unit.end - unit.start) * _MAX_CUE_OVERHANG_FRACTION)


def _get_frame_slice(start_time: float, end_time: float, times: FloatArray) -> slice:
    """Return the frames that are displayed from `start_time` to `end_time`, or else the nearest frame."""
    first, end = np.searchsorted(times, [start_time, max(start_time, end_time)], "right")
    return slice(max(first - 1, 0), max(end, 1))


def merge_units(units: Sequence[Unit], start_time: float, end_time: float, max_seconds: float) -> Iterator[Segment]:
    """Yield segments between `start_time` and `end_time` that together contain each of `units` once.

    A segment without a `loss` starts and ends at a pause, and is at most `max_seconds` long.
    """
    starts = np.clip([unit.start for unit in units], start_time, end_time)
    ends = np.maximum.accumulate(np.clip([unit.end for unit in units], start_time, end_time))
    pauses = starts[1:] - ends[:-1]
    # A margin extends to the middle of a pause.
    boundaries = np.concatenate([[start_time], starts[1:] - np.maximum(pauses, 0) / 2, [end_time]])
    can_split = np.array([first.can_end_clip and second.can_start_clip for first, second in itertools.pairwise(units)])

    def create_lost_segment(index: int, loss: Loss) -> Segment:
        return Segment(float(starts[index]), float(ends[index]), units[index : index + 1], loss)

    stack = _group_units(units, pauses)[::-1]
    while stack:
        first, end = stack.pop()
        if first == end:
            continue
        spare_seconds = max_seconds - (ends[end - 1] - starts[first])
        if units[first].loss or not units[first].can_start_clip:
            yield create_lost_segment(first, units[first].loss or Loss.NO_PAUSE)
            stack.append((first + 1, end))
        elif not units[end - 1].can_end_clip:
            yield create_lost_segment(end - 1, Loss.NO_PAUSE)
            stack.append((first, end - 1))
        elif spare_seconds >= 0:
            margin = min(MARGIN_SECONDS, spare_seconds / 2)
            # In a short pause, a margin passes its middle, since a clipped word is worse than a trace of the next.
            earliest_start = min(boundaries[first], starts[first] - units[first].min_lead)
            latest_end = max(boundaries[end], ends[end - 1] + units[end - 1].min_trail)
            segment_start = max(starts[first] - margin, earliest_start, start_time)
            segment_end = min(ends[end - 1] + margin, latest_end, end_time)
            yield Segment(float(segment_start), float(segment_end), units[first:end])
        elif end - first == 1:
            yield create_lost_segment(first, Loss.TOO_LONG)
        else:
            # Split at a long pause that is not near either end.
            pause_scores = np.minimum(pauses[first : end - 1], _SUFFICIENT_PAUSE_SECONDS) + can_split[first : end - 1]
            scores = pause_scores - _get_distances_from_middle(boundaries[first : end + 1]) ** 4
            split_index = first + 1 + int(scores.argmax())
            stack += [(split_index, end), (first, split_index)]


def _group_units(units: Sequence[Unit], pauses: FloatArray) -> list[tuple[int, int]]:
    """Return the index range of each run of one speaker's units without a long pause. A lost unit is alone.

    `pauses[i]` follows unit i.
    """
    starts = [
        index
        for index, unit in enumerate(units)
        if not index or unit.loss or units[index - 1].loss or unit.starts_turn or pauses[index - 1] > _MAX_PAUSE_SECONDS
    ]
    return list(itertools.pairwise([*starts, len(units)]))


def _get_distances_from_middle(times: FloatArray) -> FloatArray:
    """Return a value for each of `times[1:-1]`: 0 halfway between the first and last time, and 1 at either."""
    return np.asarray(np.abs(2 * (times[1:-1] - times[0]) / (times[-1] - times[0]) - 1))
