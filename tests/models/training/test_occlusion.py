import numpy as np

from facetracks.models.detection.cnn import FaceNetwork
from facetracks.models.training.data.occluders import PATCH_SIZE
from facetracks.models.training.occlusion import fit_network, generate_examples


def test_fit_network_exports_a_graph_that_reads_the_generated_examples():
    rng = np.random.default_rng(0)
    images = list(rng.integers(0, 256, (2, PATCH_SIZE, PATCH_SIZE, 3), np.uint8))
    crops, labels = generate_examples(images, images, 20, rng)

    network = FaceNetwork(fit_network(images, images, 128, rng))

    assert set(labels) == {0, 1}
    assert np.isfinite(network.predict_crops(np.float32(crops), np.ones((20, 3), np.float32))).all()
