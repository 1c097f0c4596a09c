import numpy as np
import pytest

from tests.support.color_bars import RGB_COLORS, YUV_COLORS


@pytest.mark.parametrize(("color_space", "expected"), YUV_COLORS)
def test_rgb_to_yuv_matrix_matches_standard_values(color_space, expected):
    homogeneous_rgb = np.column_stack([RGB_COLORS / 255, np.ones(len(RGB_COLORS))])

    homogeneous_yuv = homogeneous_rgb @ color_space.get_rgb_to_yuv_matrix().T

    np.testing.assert_allclose(homogeneous_yuv[:, :3], expected, atol=0.501)
    np.testing.assert_array_equal(homogeneous_yuv[:, 3], 1)
