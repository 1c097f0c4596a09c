import numpy as np
import pytest

from facetracks.transforms.identification.linkage import Groups, merge_groups
from facetracks.transforms.tables.embeddings import Calibration


@pytest.mark.parametrize(("qualities", "group_count"), [((1.0, 0.1), 1), ((0.4, 0.1), 2)])
def test_merge_groups_requires_higher_score_if_both_are_poor(qualities, group_count):
    means = np.array([[1, 0], [0.6, 0.8]], np.float32)  # a cosine of 0.6
    groups = Groups(means, np.float32(qualities), np.ones(2, int), [None] * 2, np.zeros(2, bool), np.zeros(2, int))

    merged, _ = merge_groups(groups, np.ones(2, bool), Calibration(median=0.0, deviation=0.1), lambda _: 0.5)

    assert len(merged) == group_count
