import numpy as np
import pyarrow as pa
import pytest

from facetracks import ExportOptions
from facetracks.transforms.export.intervals import split_tracks
from facetracks.transforms.export.units import Loss


@pytest.mark.parametrize(
    ("keep_overlap", "expected_intervals"),
    [
        (False, [(0, 1, None), (1, 3, Loss.OVERLAP), (3, 4, None)]),
        (True, [(0, 2, None), (2, 3, Loss.OVERLAP), (3, 4, None)]),
    ],
)
def test_split_tracks_ends_interval_where_another_face_speaks(keep_overlap, expected_intervals):
    frames = np.arange(100)
    speaking = [np.repeat([0.9, 0.9, 0.1, 0.9], 25), np.repeat([0.1, 0.9, 0.9, 0.1], 25)]
    speaking[1][90:92] = 0.9  # too short to count
    columns = {"track_id": np.repeat([0, 1], 100), "frame": np.tile(frames, 2), "time": np.tile(frames / 25, 2)}
    columns |= {"speaking": np.concatenate(speaking), "is_best": columns["track_id"] == 0}
    columns |= {"interpolated": np.zeros(200, bool), "yaw": np.zeros(200), "h": np.full(200, 100)}
    tracks = {0: {"end_frame": 100, "end_time": 4.0, "speaking_time": 3.0}}
    options = ExportOptions("syncnet", keep_overlap=keep_overlap)

    intervals = split_tracks(pa.table(columns), tracks, [], options, has_transcript=True)

    assert sorted((item.times[0], item.end_time, item.loss) for item in intervals) == expected_intervals
