import numpy as np
import pytest

from facetracks.models.detection.still_search import plan_level_scan
from facetracks.models.detection.window_pyramid import PyramidLevel


def create_level(size, stride=4):
    return PyramidLevel(np.empty((3, size, size), np.float32), 1.0, 1.0, stride)


@pytest.mark.parametrize(("size", "stride", "expected_stride"), [(200, 4, 2), (300, 4, 4), (200, 1, 1)])
def test_plan_level_scan_scans_only_small_levels_densely(size, stride, expected_stride):
    level, _ = plan_level_scan(create_level(size, stride))

    assert level.stride == expected_stride


def test_plan_level_scan_raises_thresholds_with_area_up_to_limit():
    small, large, huge = (plan_level_scan(create_level(size))[1] for size in (300, 1000, 3000))

    assert small.boosted_stages > large.boosted_stages > 0
    assert huge == large
