import cv2
import numpy as np
import pytest

from facetracks.models.arrays import GEOMETRY
from facetracks.models.imaging.geometry import to_complex_landmarks
from facetracks.models.imaging.yuv_image import YuvImage
from facetracks.models.loader import load_default_detector
from facetracks.transforms.export.landmarks import FaceSequence
from tests.support.videos import HEIGHT, WIDTH, render_scene

SCENE = render_scene(("admiral", 240, 125, 130))


def measure_faces(frames, indexed_offsets):
    """Measure `frames`, starting from the face in `SCENE` moved right by each of `indexed_offsets`."""
    faces = np.repeat(load_default_detector().detect_faces(YuvImage.from_rgb(SCENE), 60)[:1], len(frames), axis=0)
    faces[:, GEOMETRY][:, [0, 4, 6, 8, 10]] += np.array(indexed_offsets)[:, None]
    sequence = FaceSequence(faces)
    for frame in frames:
        sequence.locate_next_face(YuvImage.from_rgb(frame), (WIDTH, HEIGHT))
    return sequence


def test_stabilized_faces_follow_fast_motion_that_the_index_missed():
    offsets = np.rint(20 * np.sin(np.arange(20))).astype(int)

    sequence = measure_faces([np.roll(SCENE, offset, axis=1) for offset in offsets], offsets / 2)

    errors = to_complex_landmarks(sequence.get_stabilized_faces()).mean(axis=1) - offsets
    assert np.abs(np.diff(errors)).mean() < 0.3


@pytest.mark.parametrize(("covered_frame_count", "is_expected"), [(0, False), (5, False), (10, True)])
@pytest.mark.parametrize("first_frame", range(5))
def test_mouth_is_covered_only_by_a_lasting_occlusion(first_frame, covered_frame_count, is_expected):
    covered_scene = cv2.circle(SCENE.copy(), (240, 162), 24, (30, 30, 40), cv2.FILLED)
    frames = [SCENE] * first_frame + [covered_scene] * covered_frame_count + [SCENE] * 10

    assert measure_faces(frames, np.zeros(len(frames))).is_mouth_covered() == is_expected
