import cv2
import numpy as np

from facetracks.models.arrays import NOSE_X, NOSE_Y
from facetracks.models.detection.cnn import CROP_SCALE, OFFSET_UNIT
from facetracks.models.imaging.geometry import to_windows
from facetracks.models.training.data.augmentation import extract_augmented_crops
from facetracks.models.training.data.sampling import compute_geometry_targets, jitter_windows, sample_rotations
from tests.support.training import FACE_LABELS, create_labeled_image
from tests.support.videos import load_background

NOSE = [NOSE_X, NOSE_Y]
CROP_SIZE = 48


def locate_marker(luma):
    _, _, _, brightest_pixel = cv2.minMaxLoc(cv2.blur(luma, (3, 3)))
    return np.add(brightest_pixel, 0.5)


def test_geometry_targets_match_landmark_in_rotated_crop(rng):
    nose = FACE_LABELS[0, NOSE].astype(int).tolist()
    rgb = cv2.circle(np.zeros_like(load_background()), nose, 4, (255, 255, 255), -1)
    labels = FACE_LABELS.repeat(60, axis=0)
    images = [create_labeled_image(rgb, FACE_LABELS)] * len(labels)
    windows = jitter_windows(to_windows(labels), 0.1, rng)
    rotations = sample_rotations(len(labels), rng)

    crops = extract_augmented_crops(images, windows, rotations, CROP_SIZE, CROP_SCALE, rng)
    targets = compute_geometry_targets(labels, windows, rotations)

    marker_positions = np.array([locate_marker(luma) for luma in crops[:, 0]])
    target_positions = CROP_SIZE / 2 + targets[:, NOSE] * OFFSET_UNIT * CROP_SIZE / CROP_SCALE
    assert np.median(np.linalg.norm(marker_positions - target_positions, axis=1)) < 1
