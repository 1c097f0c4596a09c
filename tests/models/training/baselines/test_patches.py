import numpy as np
import pytest

from facetracks.models.training.baselines.patches import fit_template, sample_face_patches, sample_negative_patches
from tests.support.training import FACE_LABELS, FACE_WINDOW, create_labeled_image
from tests.support.videos import render_scene

# The 14x11 template on FACE_LABELS, whose eyes are 36 pixels apart and centered at (240, 122).
SCALE = 36 / 5.5
CORNER = (240 - 5.5 * SCALE, 122 - 4.2 * SCALE)


@pytest.fixture(scope="module")
def image():
    return create_labeled_image(render_scene(("astronaut", *FACE_WINDOW)), FACE_LABELS)


@pytest.fixture(scope="module")
def template(image):
    return fit_template([image], np.ones((14, 11), np.bool_))


def test_fit_template_reproduces_label(template):
    np.testing.assert_allclose(template.to_faces(np.array([CORNER]), (SCALE, SCALE), [1]), FACE_LABELS, atol=0.01)


def test_sample_face_patches_returns_ten_jittered_copies(image, template, rng):
    aligned = image.image.sample_boxes(np.array([[*CORNER, 11 * SCALE, 14 * SCALE]]), 14, 11, 1)

    patches = sample_face_patches([image], template, rng)

    assert patches.shape == (10, 154)
    unmirrored = patches[1::2]
    correlations = [np.corrcoef(patch, aligned.ravel())[0, 1] for patch in unmirrored]
    assert 0.7 < min(correlations) < max(correlations) < 0.9999


def test_sample_negative_patches_returns_ten_per_image(image, template, rng):
    assert sample_negative_patches([image], template, rng).shape == (10, 154)
