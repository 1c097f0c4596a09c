"""Training of the baselines' bundled weights."""

import logging
from pathlib import Path

from facetracks.models.serialization import serialize_model
from facetracks.models.training.baselines.trainer import train_baseline
from facetracks.models.training.data.corpus import is_held_out, load_corpus

logger = logging.getLogger(__name__)

_SOURCES = ("lfw", "helen", "caltech", "nonface")  # the sets with human-annotated eyes, and scenes without faces


def train_bundled_baselines(
    data_directory: Path, label_cache_path: Path, output_paths: dict[str, Path], seed: int
) -> None:
    """Train each method in `output_paths` on the training split, and write its model file."""
    corpus = load_corpus(data_directory, label_cache_path, _SOURCES)
    images = [image for image in corpus if not is_held_out(image.source, image.name)]
    for method, output_path in output_paths.items():
        output_path.write_bytes(serialize_model(train_baseline(method, images, seed)))
        logger.info("Wrote %s", output_path)
