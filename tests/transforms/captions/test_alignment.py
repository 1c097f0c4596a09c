"""Cues on a program's timecode."""

import pytest

from facetracks.transforms.captions.alignment import find_timecode_origin
from facetracks.transforms.captions.cues import Cue, Transcript
from tests.support.captions import EXPECTED_CUES, SRT_TEXT, get_cues
from tests.support.commands import index_in_process


@pytest.mark.parametrize(
    ("starts", "duration", "timecode", "expected_origin"),
    [
        ([36001, 36005], 60, "10:00:00:00", 36000),
        ([36001, 36005], 60, "09:59:30:05", 35970.2),
        ([0, 36001, 36005], 60, "10:00:00:00", 36000),
        ([36001, 36305, 37000], 60, "10:05:00:00", 36300),
        ([3601, 3700], 7200, "01:00:00:00", 3600),
        ([3601, 3605], 60, None, 3600),
        ([1, 5], 60, "10:00:00:00", None),
        ([12, 20], 60, "00:00:10:00", None),
        ([1, 1800, 3700, 5000], 7200, "01:00:00:00", None),
        ([3601, 3700], 7200, None, None),
        ([36001, 36005], 60, "14:00:00:00", None),
    ],
)
def test_find_timecode_origin_selects_clock_that_fits_video(starts, duration, timecode, expected_origin):
    transcript = Transcript("a.srt", None, tuple(Cue(start, start + 1, "text") for start in starts))

    assert find_timecode_origin(transcript, duration, timecode, 25) == expected_origin


def test_cues_on_timecode_are_stored_in_video_time(clip):
    clip.with_suffix(".srt").write_text(SRT_TEXT.replace("00:00:0", "10:00:0"))

    assert get_cues(index_in_process(clip)) == EXPECTED_CUES
