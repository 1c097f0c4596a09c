from dataclasses import replace

import numpy as np
import torch

from facetracks.models.arrays import LOGIT
from facetracks.models.detection.cnn import FaceNetwork
from facetracks.models.training.cnn.hard_negatives import mine_hard_negatives
from facetracks.models.training.cnn.onnx_conversion import export_network
from facetracks.models.training.cnn.trainer import PROPOSAL_CONFIG, train_network
from tests.support.training import FACE_WINDOW, create_training_images

INPUT_SIZE = PROPOSAL_CONFIG.architecture.input_size
BACKGROUND_WINDOW = (90, 150, 60)


def find_random_windows(image, min_size):
    windows = np.random.default_rng(0).uniform([0, 0, min_size], [image.width, image.height, 90], (200, 3))
    return windows.astype(np.float32), np.full(200, 0.1, np.float32)


def train_proposal_network(images, checkpoint_path):
    negatives = mine_hard_negatives(images, find_random_windows, ["wider"], seed=0)
    return train_network(replace(PROPOSAL_CONFIG, step_count=120), images, negatives, checkpoint_path, seed=0)


def test_train_network_learns_reproducibly_and_exports_same_function(tmp_path, single_thread):
    images = create_training_images()
    windows = np.array([FACE_WINDOW, BACKGROUND_WINDOW], np.float32)

    network = train_proposal_network(images, tmp_path / "first.pt")
    retrained = train_proposal_network(images, tmp_path / "second.pt")
    resumed = train_proposal_network(images, tmp_path / "first.pt")

    graph = export_network(network, INPUT_SIZE)
    assert export_network(retrained, INPUT_SIZE) == graph
    assert export_network(resumed, INPUT_SIZE) == graph

    calibrated = FaceNetwork(export_network(network, INPUT_SIZE, slope=2, intercept=1))
    face_logit, background_logit = calibrated(images[0].image, windows)[:, LOGIT]
    assert face_logit > background_logit + 2
    crops = torch.from_numpy(calibrated.extract_crops(images[0].image, windows))
    torch_logits = network(crops)[:, LOGIT].detach().numpy()
    np.testing.assert_allclose([face_logit, background_logit], 2 * torch_logits + 1, atol=1e-3)
