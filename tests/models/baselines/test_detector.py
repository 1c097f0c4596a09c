import numpy as np
import pytest

import facetracks
from facetracks.models.registry import METHODS
from tests.support.videos import render_scene


@pytest.mark.parametrize("method", METHODS)
def test_method_detects_frontal_face(method):
    rgb = np.ascontiguousarray(render_scene(("admiral", 240, 135, 110))[20:250, 140:340])
    expected = facetracks.find_faces(rgb).to_pylist()[0]

    best_face = facetracks.find_faces(rgb, method=method, min_score=0.05, min_face=60).to_pylist()[0]

    for column in ("left_eye_x", "left_eye_y", "right_eye_x", "mouth_y"):
        assert best_face[column] == pytest.approx(expected[column], abs=11)
    assert best_face["h"] == pytest.approx(expected["h"], abs=22)


@pytest.mark.parametrize("method", ["gmm-st", "ibm", "hos", "hmm"])
@pytest.mark.parametrize("shape", [(1, 1), (13, 400), (21, 21), (60, 60)])
def test_method_detects_nothing_in_small_uniform_image(method, shape):
    rgb = np.full((*shape, 3), (200, 150, 120), np.uint8)

    assert len(facetracks.find_faces(rgb, method=method)) == 0
