import itertools

import numpy as np
import pyarrow as pa

from facetracks.transforms.identification.track_rows import list_overlaps


def test_list_overlaps_agrees_with_comparison_of_all_pairs():
    generator = np.random.default_rng(0)
    video_ids = sorted(generator.choice(list("abc"), 60).tolist())
    starts = generator.integers(0, 40, 60).astype(float)
    ends = starts + generator.integers(1, 6, 60)
    anchors = pa.StructArray.from_arrays([starts, ends], ["start_time", "end_time"])

    track_indices, moment_ids = list_overlaps(pa.table({"video_id": video_ids, "anchor": anchors}))

    for first, second in itertools.combinations(range(60), 2):
        expected = (
            video_ids[first] == video_ids[second] and starts[first] < ends[second] and starts[second] < ends[first]
        )
        assert np.isin(moment_ids[track_indices == first], moment_ids[track_indices == second]).any() == expected
