from dataclasses import replace

import cv2
import numpy as np
import pytest

from facetracks.models.imaging.yuv_image import YuvImage
from tests.support.videos import render_scene
from tests.support.yuv_images import to_yuv_image

ZERO_LEVELS = [0, 128, 128]


def test_sample_boxes_averages_cells_and_pads_with_black():
    pixels = np.random.default_rng(0).integers(0, 256, (60, 90, 3), np.uint8)
    boxes = np.array([[6.0, 12, 30, 20], [-30, 12, 60, 20]])

    inside, half_outside = YuvImage.from_yuv(pixels).sample_boxes(boxes, 5, 10)

    expected = pixels[12:32, 6:36].reshape(5, 4, 10, 3, 3).mean(axis=(1, 3)) - ZERO_LEVELS
    np.testing.assert_allclose(inside, expected.transpose(2, 0, 1), atol=0.01)
    assert np.abs(half_outside[:, :, :5]).max() < 0.01
    assert np.abs(half_outside[:, :, 5:]).min() > 0.01


@pytest.mark.parametrize("seed", range(20))
def test_sample_boxes_matches_block_mean_of_upscaled_image(seed):
    rng = np.random.default_rng(seed)
    pixels = rng.integers(0, 256, (*rng.integers(1, 70, 2), 3), np.uint8)
    rows, columns = rng.integers(1, 40, 2)
    # The cell size and the origin are in half pixels, which are the pixels of `upscaled`.
    cell_height, cell_width = rng.integers(2, 9, 2)
    x, y = rng.integers(-30, 30, 2)
    box = np.array([[x, y, columns * cell_width, rows * cell_height]]) / 2
    upscaled = (pixels - ZERO_LEVELS).repeat(2, axis=0).repeat(2, axis=1)
    padded = np.pad(upscaled, ((30, 400), (30, 400), (0, 0)))
    region = padded[y + 30 :, x + 30 :][: rows * cell_height, : columns * cell_width]
    expected = region.reshape(rows, cell_height, columns, cell_width, 3).mean(axis=(1, 3))

    (crop,) = YuvImage.from_yuv(pixels).sample_boxes(box, rows, columns)

    np.testing.assert_allclose(crop, expected.transpose(2, 0, 1), atol=0.01)


@pytest.mark.parametrize("cell_height", [6, 7.5, 9, 13, 20])
def test_row_skipping_does_not_shift_crop(cell_height):
    ramp = YuvImage.from_yuv(np.tile(np.arange(251, dtype=np.uint8)[:, None, None], (1, 40, 3)))
    box = np.array([[5, 20.3, 30, 10 * cell_height]])

    crop = replace(ramp, min_rows_per_cell=3.0).sample_boxes(box, 10, 4)

    np.testing.assert_allclose(crop, ramp.sample_boxes(box, 10, 4), atol=0.25)


@pytest.mark.parametrize("height", [720, 1080, 1081, 2160])
def test_row_skipping_preserves_uniform_image(height):
    image = replace(YuvImage.from_yuv(np.full((height, 64, 3), 200, np.uint8)), min_rows_per_cell=3.0)

    np.testing.assert_allclose(image.resize(36, 8)[0], 200, atol=0.01)


def test_row_skipping_reads_one_field_within_plane_bounds():
    buffer = np.full((70, 24), 255, np.uint8)
    plane = buffer[:61]
    plane[::2] = 100
    image = YuvImage((plane,) * 3, (24,) * 3, 24, 61, min_rows_per_cell=3.0)

    luma = image.sample_boxes(np.array([[0, 6, 24, 72]]), 12, 2)[0, 0, :, 0]

    np.testing.assert_allclose(luma, [100] * 9 + [25, 0, 0], atol=0.01)


@pytest.mark.parametrize(("height", "width"), [(18, 32), (54, 96), (270, 1248)])
def test_downsample_sparse_approximates_resize(height, width):
    blurred = cv2.GaussianBlur(render_scene(), (0, 0), 5)
    image = to_yuv_image(cv2.resize(blurred, (width, height)))

    np.testing.assert_allclose(image.downsample_sparse(18, 32), image.resize(18, 32), atol=1.5)
