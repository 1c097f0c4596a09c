import numpy as np
import pytest
from scipy import ndimage

from facetracks.models.numeric.filters import compute_moving_maximum, compute_moving_minimum, compute_moving_sum


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [1, 5, 151])
@pytest.mark.parametrize("length", [1, 2, 3, 4, 200])
def test_filters_match_scipy(length, size, dtype):
    rows = np.random.default_rng(0).normal(size=(length, 3)).astype(dtype)
    values = rows[:, 1]

    np.testing.assert_array_equal(compute_moving_maximum(values, size), ndimage.maximum_filter1d(values, size))
    np.testing.assert_array_equal(compute_moving_minimum(values, size), ndimage.minimum_filter1d(values, size))
    expected_sums = size * ndimage.uniform_filter1d(rows, size, axis=0, mode="constant")
    np.testing.assert_allclose(compute_moving_sum(rows, size), expected_sums, atol=1e-4)
