import numpy as np
import pytest

from facetracks.transforms.export.segmentation import attribute_units, merge_units
from facetracks.transforms.export.units import Loss, Unit


@pytest.mark.parametrize("seed", range(20))
def test_merge_units_includes_each_whole_unit_once_within_max_seconds(seed):
    rng = np.random.default_rng(seed)
    time_ranges = np.cumsum(rng.exponential(1.0, 80) + 0.01).reshape(-1, 2)
    losses = [None if value < 0.8 else Loss.MUSIC for value in rng.random(len(time_ranges))]
    units = [Unit(start, end, str(index), loss=losses[index]) for index, (start, end) in enumerate(time_ranges)]
    max_seconds = 4.0

    segments = list(merge_units(units, 0, time_ranges.max(), max_seconds))

    clips = [segment for segment in segments if not segment.loss]
    assert sum(len(segment.units) for segment in segments) == len(units)
    expected_units = [unit for unit in units if not unit.loss and unit.end - unit.start <= max_seconds]
    assert [unit for clip in clips for unit in clip.units] == expected_units
    for clip in clips:
        assert clip.end - clip.start <= max_seconds + 1e-9
        assert [unit for unit in units if unit.start < clip.end and unit.end > clip.start] == clip.units
        assert clip.start <= clip.units[0].start <= clip.units[-1].end <= clip.end


def test_merge_units_drops_edge_words_until_a_pause():
    units = [
        Unit(0.0, 0.5, "a", can_start_clip=False),
        Unit(0.7, 1.0, "b", can_end_clip=False),
        Unit(1.0, 1.5, "c", can_start_clip=False),
        Unit(1.7, 2.0, "d", can_end_clip=False),
    ]

    *lost_segments, clip = merge_units(units, 0, 2, max_seconds=16)

    assert [segment.loss for segment in lost_segments] == [Loss.NO_PAUSE] * 2
    assert (clip.start, clip.end, clip.units) == (pytest.approx(0.6), pytest.approx(1.6), units[1:3])


def test_merge_units_includes_min_lead_or_drops_first_word():
    words = [Unit(start, start + 0.5, "word", is_word=True, min_lead=0.06) for start in (1.02, 1.52, 2.02)]
    times = np.arange(25, 100) / 25

    units = list(attribute_units(words, times, np.ones(len(times)), end_time=4))
    lost_segment, clip = merge_units(units, 1, 4, max_seconds=16)

    assert lost_segment.loss == Loss.PARTLY_VISIBLE
    assert (clip.start, clip.units) == (pytest.approx(1.46), words[1:])


def test_attribute_units_rejects_the_start_of_an_offscreen_reply():
    words = [Unit(index / 2, (index + 1) / 2, "word", is_word=True, cue_index=index // 5) for index in range(10)]
    times = np.arange(125) / 25
    speaking = np.where(times < 3.2, 0.9, 0.0)  # the reply starts at 2.5 s

    units = list(attribute_units(words, times, speaking, end_time=5))

    assert [unit.loss for unit in units] == [None] * 5 + [Loss.UNCERTAIN_SPEAKER] * 5
