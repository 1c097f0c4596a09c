"""The training sequence of the default cascade, with a checkpoint for each stage."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import torch

from facetracks.models.arrays import Array
from facetracks.models.detection.cascade import CascadeDetector
from facetracks.models.detection.cascade_model import CascadeModel
from facetracks.models.detection.cnn import FaceNetwork
from facetracks.models.detection.skin import SkinModel
from facetracks.models.detection.sliding_window import SlidingWindowCascade
from facetracks.models.serialization import pack_cascade, unpack_cascade
from facetracks.models.training.cascade.boosting import train_cascade
from facetracks.models.training.cascade.calibration import fit_calibration
from facetracks.models.training.cnn.hard_negatives import (
    CandidateFinder,
    HardNegatives,
    create_cascade_finder,
    create_proposal_finder,
    mine_hard_negatives,
    rescore_negatives,
)
from facetracks.models.training.cnn.onnx_conversion import export_network
from facetracks.models.training.cnn.quantization import quantize_graph
from facetracks.models.training.cnn.trainer import PROPOSAL_CONFIG, REFINEMENT_CONFIG, TrainingConfig, train_network
from facetracks.models.training.data.corpus import is_held_out, load_corpus, load_skin_colors, subsample_head_crops
from facetracks.models.training.data.labeled_image import LabeledImage

logger = logging.getLogger(__name__)

# The stages' checkpoint names. The first is also part of a random seed, so changing it changes the weights.
_SLIDING_WINDOW_STAGE = "search"
_PROPOSAL_STAGE = "screen"
_REFINEMENT_STAGE = "verifier"
_RESCORED_STAGE = "verifier_rescored"
_RESCORING_STEP_FRACTION = 0.65
_ROTATED_SOURCES = ("wider", "nonface")  # also searched in the other three orientations, for more hard negatives
# The attribute of `HardNegatives` for each key in its checkpoint.
_NEGATIVES_KEY_TABLE = {
    "owners": "image_indices",
    "windows": "windows",
    "quarters": "quarter_turns",
    "belief": "face_probabilities",
}


def train_default_model(
    data_directory: Path, label_cache_path: Path, checkpoint_directory: Path, effort: float, seed: int
) -> CascadeModel:
    """Train every stage on the training split, and calibrate the score on the validation split.

    This resumes from `checkpoint_directory`, and limits PyTorch and OpenCV to one thread in this process.
    """
    # One compute thread and one loader thread give the same weights on any number of cores.
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    checkpoint_directory.mkdir(parents=True, exist_ok=True)
    corpus = load_corpus(data_directory, label_cache_path)
    images = [image for image in corpus if not is_held_out(image.source, image.name)]
    validation_images = [image for image in corpus if is_held_out(image.source, image.name)]
    logger.info("Training on %d images with %d faces", len(images), sum(len(image.faces) for image in images))

    trainer = _StageTrainer(images, checkpoint_directory, effort, seed)
    calibration_images = subsample_head_crops(images)
    cascade = trainer.train_sliding_window_stage()
    proposal_network = trainer.train_proposal_network(create_cascade_finder(cascade))
    proposal_graph = export_network(proposal_network, PROPOSAL_CONFIG.architecture.input_size)
    refinement_network = trainer.train_refinement_network(create_proposal_finder(cascade, FaceNetwork(proposal_graph)))

    input_size = REFINEMENT_CONFIG.architecture.input_size
    uncalibrated_model = CascadeModel(
        SkinModel.fit(load_skin_colors(data_directory)),
        cascade,
        quantize_graph(proposal_graph, calibration_images),
        quantize_graph(export_network(refinement_network, input_size), calibration_images),
    )
    slope, intercept = fit_calibration(CascadeDetector(uncalibrated_model), subsample_head_crops(validation_images))
    logger.info("Logit calibration: slope %.3f, intercept %.3f", slope, intercept)
    calibrated_graph = quantize_graph(
        export_network(refinement_network, input_size, slope, intercept), calibration_images
    )
    return replace(uncalibrated_model, refinement_network=calibrated_graph)


@dataclass(frozen=True)
class _StageTrainer:
    """Trains one stage at a time, or loads it from its checkpoint."""

    images: Sequence[LabeledImage]
    checkpoint_directory: Path
    effort: float
    seed: int

    def train_sliding_window_stage(self) -> SlidingWindowCascade:
        def compute_arrays() -> dict[str, Array]:
            rng = np.random.default_rng([self.seed, *_SLIDING_WINDOW_STAGE.encode()])
            return pack_cascade(train_cascade(self.images, self.effort, rng))

        return unpack_cascade(self._load_or_compute_arrays(_SLIDING_WINDOW_STAGE, compute_arrays))

    def train_proposal_network(self, finder: CandidateFinder) -> torch.nn.Sequential:
        negatives = self._mine_negatives(_PROPOSAL_STAGE, finder)
        config = self._scale_steps(PROPOSAL_CONFIG)
        return train_network(config, self.images, negatives, self._get_checkpoint_path(_PROPOSAL_STAGE), self.seed)

    def train_refinement_network(self, finder: CandidateFinder) -> torch.nn.Sequential:
        """Train in two parts. In between, the network finds which of the negatives are the hardest."""
        config = self._scale_steps(REFINEMENT_CONFIG)
        rescoring_step = round(_RESCORING_STEP_FRACTION * config.step_count)
        negatives = self._mine_negatives(_REFINEMENT_STAGE, finder)
        path = self._get_checkpoint_path(_REFINEMENT_STAGE)
        network = train_network(config, self.images, negatives, path, self.seed, step_range=range(rescoring_step))

        def rescore() -> HardNegatives:
            graph = export_network(network, config.architecture.input_size)
            graph = quantize_graph(graph, subsample_head_crops(self.images))
            return rescore_negatives(self.images, negatives, FaceNetwork(graph))

        rescored = self._load_or_compute_negatives(_RESCORED_STAGE, rescore)
        path = self._get_checkpoint_path(_RESCORED_STAGE)
        step_range = range(rescoring_step, config.step_count)
        return train_network(config, self.images, rescored, path, self.seed, network.train(), step_range=step_range)

    def _scale_steps(self, config: TrainingConfig) -> TrainingConfig:
        return replace(config, step_count=round(config.step_count * self.effort))

    def _get_checkpoint_path(self, stage: str) -> Path:
        return self.checkpoint_directory / f"{stage}.pt"

    def _mine_negatives(self, stage: str, finder: CandidateFinder) -> HardNegatives:
        return self._load_or_compute_negatives(
            stage, lambda: mine_hard_negatives(self.images, finder, _ROTATED_SOURCES, self.seed)
        )

    def _load_or_compute_negatives(self, stage: str, compute_negatives: Callable[[], HardNegatives]) -> HardNegatives:
        def compute_arrays() -> dict[str, Array]:
            negatives = compute_negatives()
            return {key: getattr(negatives, attribute) for key, attribute in _NEGATIVES_KEY_TABLE.items()}

        arrays = self._load_or_compute_arrays(f"{stage}_negatives", compute_arrays)
        negatives = HardNegatives(**{attribute: arrays[key] for key, attribute in _NEGATIVES_KEY_TABLE.items()})
        logger.info("Stage %s has %d hard negatives", stage, len(negatives))
        return negatives

    def _load_or_compute_arrays(self, name: str, compute_arrays: Callable[[], dict[str, Array]]) -> dict[str, Array]:
        path = self.checkpoint_directory / f"{name}.npz"
        if not path.exists():
            np.savez(path, allow_pickle=False, **compute_arrays())
            logger.info("Wrote %s", path)
        return dict(np.load(path))
