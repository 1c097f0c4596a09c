import numpy as np

from facetracks.models.arrays import CENTER_X, CENTER_Y
from facetracks.models.detection.search_region import SearchRegion
from facetracks.models.detection.window_pyramid import build_pyramid
from tests.support.videos import HEIGHT, WIDTH, load_background
from tests.support.yuv_images import to_yuv_image


def test_select_windows_intersects_both_masks_and_counts_rejected_windows():
    image = to_yuv_image(load_background())
    level = next(build_pyramid(image, 25, stride=4))
    is_top, is_left = np.indices((36, 64)) < [[[18]], [[32]]]
    region = SearchRegion(change_mask=is_top, skin_mask=is_left)

    is_selected = region.select_windows(level, image)

    centers = level.get_windows(np.argwhere(is_selected))[:, [CENTER_X, CENTER_Y]]
    np.testing.assert_allclose(centers.max(axis=0), [WIDTH / 2, HEIGHT / 2], atol=8)
    changed_count = SearchRegion(is_top).select_windows(level, image).sum()
    assert region.skin_rejected_window_count == changed_count - is_selected.sum() > 0.4 * changed_count
