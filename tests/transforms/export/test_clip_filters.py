import pytest

from facetracks import ExportOptions
from facetracks.transforms.core.errors import UsageError
from facetracks.transforms.export.clip_filters import find_other_language_clips, find_unmatched_clips
from facetracks.transforms.export.clips import Clip


@pytest.mark.parametrize(
    ("language", "expected_ids"),
    [(None, {"en"}), ("all", set()), ("eng", {"de", "und"}), ("en, German", {"und"}), ("und", {"en", "de"})],
)
def test_find_other_language_clips_keeps_the_main_or_the_named_languages(language, expected_ids):
    clips = [
        Clip("video", 0, 0, 1, 0, 1, clip_id=code or "und", frame_count=frame_count, text="text", language=code)
        for code, frame_count in [("en", 30), ("de", 50), (None, 90)]
    ]

    assert find_other_language_clips(clips, ExportOptions("syncnet", language=language)) == expected_ids


def test_export_options_reject_unknown_language():
    with pytest.raises(UsageError, match="such as en,de, got 'en,'"):
        ExportOptions("syncnet", language="en,")


def test_find_unmatched_clips_treats_null_as_false_and_reports_invalid_sql():
    rows = [{"clip_id": "a", "yaw": 5}, {"clip_id": "b", "yaw": -40}, {"clip_id": "c"}]

    assert find_unmatched_clips(rows, "abs(yaw) < 30 -- frontal") == {"b", "c"}
    with pytest.raises(UsageError, match=r"clip_where: .*split"):
        find_unmatched_clips(rows, "split = 'train'")
