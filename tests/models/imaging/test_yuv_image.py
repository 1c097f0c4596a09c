from dataclasses import replace

import numpy as np
import pytest

from facetracks.models.imaging.yuv_image import YuvImage, sample_boxes_per_image
from tests.support.color_bars import RGB_COLORS, YUV_COLORS


@pytest.mark.parametrize(("color_space", "expected"), YUV_COLORS)
def test_from_rgb_matches_standard_values(color_space, expected):
    image = YuvImage.from_rgb(RGB_COLORS[None], color_space)

    assert image.color_space == color_space
    # OpenCV applies the matrix in fixed point, so a value can be off by one level.
    np.testing.assert_allclose(np.dstack(image.planes)[0], expected, atol=1)


@pytest.mark.parametrize(("color_space", "yuv"), YUV_COLORS)
def test_to_rgb_matches_standard_values(color_space, yuv):
    image = replace(YuvImage.from_yuv(np.array([yuv], np.uint8)), color_space=color_space)

    rgb = image.to_rgb()

    assert rgb.dtype == np.uint8
    np.testing.assert_allclose(rgb[0].astype(int), RGB_COLORS, atol=1)


def test_to_rgb_scales_planes_to_display_size_and_ignores_padding():
    def create_padded_plane(value, height, width):
        return np.pad(np.full((height, width), value, np.uint8), ((0, 0), (0, 3)))

    red_planes = create_padded_plane(76, 4, 6), create_padded_plane(85, 2, 3), create_padded_plane(255, 2, 3)
    image = YuvImage(red_planes, (6, 3, 3), width=7.8, height=4)

    np.testing.assert_allclose(image.to_rgb(), np.full((4, 8, 3), (255, 0, 0)), atol=1)


def test_from_bgr_matches_from_rgb():
    rgb = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)

    image = YuvImage.from_bgr(np.ascontiguousarray(rgb[..., ::-1]))

    np.testing.assert_allclose(np.array(image.planes, int), YuvImage.from_rgb(rgb).planes, atol=1)


def test_sample_boxes_per_image_pairs_boxes_and_images_by_index():
    dark, bright = (YuvImage.from_yuv(np.full((8, 8, 3), level, np.uint8)) for level in (10, 200))
    boxes = np.full((4, 4), 2, np.float32)

    crops = sample_boxes_per_image([dark, dark, bright, dark], boxes, 1, 1, channels=1)

    np.testing.assert_allclose(crops.ravel(), [10, 10, 200, 10], atol=0.01)
