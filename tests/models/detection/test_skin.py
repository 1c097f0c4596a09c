from facetracks.models.arrays import NO_FACES
from facetracks.models.loader import load_default_detector
from tests.support.videos import render_scene
from tests.support.yuv_images import to_yuv_image

GRID_SHAPE = (27, 48)


def test_compute_mask_selects_face_and_rejects_sky():
    image = to_yuv_image(render_scene(("astronaut", 240, 135, 120)))

    mask = load_default_detector().skin.compute_mask(image, GRID_SHAPE, NO_FACES)

    assert mask[12:16, 22:26].mean() > 0.8
    assert mask[:8, :12].mean() < 0.2


def test_compute_mask_selects_all_of_grayscale_image():
    gray = render_scene(("astronaut", 240, 135, 120))[..., [1, 1, 1]]

    mask = load_default_detector().skin.compute_mask(to_yuv_image(gray), GRID_SHAPE, NO_FACES)

    assert mask.all()
