import colorsys

import numpy as np
import pytest
import scipy.stats

from facetracks.models.baselines.skin import SkinGaussian, SkinTable, find_skin_windows, yuv_to_rgb


def is_in_published_ranges(rgb):
    hue, _, _ = colorsys.rgb_to_hsv(*rgb)
    hue_from_blue = (360 * hue + 120) % 360
    return 35 <= hue_from_blue <= 240 and 6 <= max(rgb) - min(rgb) <= 240 and sum(rgb) >= 60


def test_skin_table_matches_published_ranges(rng):
    colors = rng.integers(0, 256, (3000, 3))
    expected = np.array([is_in_published_ranges(rgb) for rgb in colors.tolist()])

    assert (SkinTable().is_skin(colors) != expected).mean() < 0.01


@pytest.mark.parametrize(
    ("rgb", "expected"), [((224, 172, 140), True), ((90, 56, 40), True), ((90, 140, 230), False), ((9, 2, 2), False)]
)
def test_skin_table_classifies_typical_colors(rgb, expected):
    assert SkinTable().is_skin(np.array([rgb])).tolist() == [expected]


def test_skin_gaussian_thresholds_mahalanobis_distance(rng):
    yuv = rng.normal([120, -15, 20], [20, 4, 5], (20_000, 3)).T.astype(np.float32)
    rgb = yuv_to_rgb(yuv)
    centered = rgb - rgb.mean(axis=0)
    squared_distances = np.einsum("ni,ij,nj->n", centered, np.linalg.inv(np.cov(rgb.T)), centered)

    is_skin = SkinGaussian.fit(yuv).is_skin(rgb)

    assert (is_skin != (squared_distances <= 6)).mean() < 0.001
    assert is_skin.mean() == pytest.approx(scipy.stats.chi2(3).cdf(6), abs=0.01)


def test_find_skin_windows_requires_thirty_percent(rng):
    skin_mask = rng.random((30, 40)) < 0.3
    skin_fractions = np.lib.stride_tricks.sliding_window_view(skin_mask, (14, 11)).mean(axis=(2, 3))

    np.testing.assert_array_equal(find_skin_windows(skin_mask, 14, 11), skin_fractions >= 0.3)
