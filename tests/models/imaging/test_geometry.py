import numpy as np
import pytest

from facetracks.models.arrays import FACE_COLUMN_COUNT, LANDMARKS
from facetracks.models.imaging.geometry import compute_iou, estimate_pose

# A box, one that overlaps half of it, one that it contains, and a disjoint one.
BOXES = np.array([[0, 0, 10, 10], [5, 0, 10, 10], [1, 1, 3, 3], [40, 40, 5, 5]], np.float32)


def test_compute_iou_matches_known_values():
    np.testing.assert_allclose(compute_iou(BOXES[:1], BOXES)[0], [1, 1 / 3, 0.09, 0], atol=1e-6)


@pytest.mark.parametrize(("yaw", "roll"), [(0, 0), (30, 0), (-60, 20), (85, -35)])
def test_estimate_pose_recovers_rotation_of_model_head(yaw, roll):
    x, y, z = np.array([[-0.5, 0, 0], [0.5, 0, 0], [0, 0.55, 0.5], [0, 1.1, 0]]).T
    projected = x * np.cos(np.radians(yaw)) + z * np.sin(np.radians(yaw)) + 1j * y
    landmarks = 100 + 40 * projected * np.exp(1j * np.radians(roll))
    faces = np.zeros((1, FACE_COLUMN_COUNT))
    faces[0, LANDMARKS] = np.column_stack([landmarks.real, landmarks.imag]).ravel()

    np.testing.assert_allclose(np.ravel(estimate_pose(faces)), [yaw, roll], atol=0.1)
