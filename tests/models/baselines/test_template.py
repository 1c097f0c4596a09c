import numpy as np

from facetracks.models.baselines.template import Template
from facetracks.models.detection.dct import MIN_CONTRAST
from facetracks.models.training.baselines.hos import create_oval_mask


def test_extract_patches_masks_and_normalizes_window(rng):
    luma = rng.uniform(0, 255, (30, 40)).astype(np.float32)
    mask = create_oval_mask()
    pixels = luma[5:18, 7:20][mask]
    template = Template(mask, np.zeros(12, np.float32), np.array(True))

    (patch,) = template.extract_patches(luma, np.array([[5, 7]]))

    np.testing.assert_allclose(patch, (pixels - pixels.mean()) / (pixels.std() + MIN_CONTRAST), atol=1e-4)
