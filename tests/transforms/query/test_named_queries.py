"""Suggestions for a mistyped query name."""

import pytest

from facetracks.transforms.query.named_queries import find_similar_names


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("screen-time-by-persn", ["screen-time-by-person"]),
        ("screentime_by_video", ["screen-time-by-video"]),
        ("Group Shots", ["group-shots"]),
        ("faceat", ["faces-at"]),
        ("talking", ["talking-heads"]),
        ("weather", []),
    ],
)
def test_find_similar_names_tolerates_spelling_and_separators(text, expected):
    assert find_similar_names(text) == expected
