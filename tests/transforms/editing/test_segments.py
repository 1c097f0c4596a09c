"""Joining of tracks into segments."""

import pyarrow as pa
import pytest

from facetracks import Index, UsageError
from facetracks.transforms.editing.options import SegmentOptions
from facetracks.transforms.editing.segments import select_segments
from facetracks.transforms.tables.identities import IDENTITIES_SCHEMA, Identities, write_identities
from tests.support.editing import add_video

# Person 0 continues across a cut, is absent for 1 s and then for 4 s. Person 2 directly follows person 1.
TRACKS = [(0, 10, 50), (1, 25, 75), (0, 50, 75), (2, 75, 100), (0, 100, 150), (0, 250, 90_000)]


def get_segments(index_directory, *columns, **options):
    segments = select_segments(Index(index_directory), SegmentOptions("edl", **options))
    return [tuple(segment[column] for column in columns) for segment in segments]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [([0, 2, 4], 0.4, 6), ([1], 1, 3), ([3], 3, 4), ([5], 10, 3600)]),
        ({"where": "person_id = 0 -- host", "max_gap": 0}, [([0, 2], 0.4, 3), ([4], 4, 6), ([5], 10, 3600)]),
        ({"where": "person_id = 0", "handles": 0.99}, [([0, 2, 4], 0, 7), ([5], 9, 3600)]),
        ({"where": "person_id = 0", "handles": 2}, [([0, 2, 4, 5], 0, 3600)]),
        ({"where": "person_id = 9"}, []),
    ],
)
def test_select_segments_joins_adjacent_tracks_of_one_person(tmp_path, options, expected):
    add_video(tmp_path, "/tv/a.mxf", 25, None, TRACKS)

    assert get_segments(tmp_path, "track_ids", "start_time", "end_time", **options) == expected


def test_select_segments_joins_by_identity_where_there_is_one(tmp_path):
    video_id = add_video(tmp_path, "/tv/a.mxf", 25, None, TRACKS)
    identities = [(8, None), (7, "Presenter"), (None, None), (7, "Presenter"), (8, None), (None, None)]
    rows = [
        {"video_id": video_id, "track_id": track["track_id"], "identity_id": identity_id, "name": name, "anchor": track}
        for track, (identity_id, name) in zip(Index(tmp_path).table("tracks").to_pylist(), identities)
    ]
    write_identities(str(tmp_path), Identities(pa.Table.from_pylist(rows, IDENTITIES_SCHEMA)))

    expected = [([0, 2, 4], "Identity 8"), ([1, 3], "Presenter"), ([5], "Person 0")]
    assert get_segments(tmp_path, "track_ids", "person") == expected
    assert get_segments(tmp_path, "track_ids", where="person_name = 'Presenter'") == [([1, 3],)]


@pytest.mark.parametrize("options", [{"handles": -1}, {"max_gap": float("nan")}, {"sound_track": 2}])
def test_segment_options_reject_invalid_value(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        SegmentOptions("edl", **options)
