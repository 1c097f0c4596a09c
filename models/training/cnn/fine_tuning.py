"""Fine-tuning of the default cascade's two networks on a user's images."""

import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from facetracks.models.detection.cascade_model import CascadeModel
from facetracks.models.detection.cnn import FaceNetwork
from facetracks.models.training.cnn.hard_negatives import (
    CandidateFinder,
    create_cascade_finder,
    create_proposal_finder,
    mine_hard_negatives,
)
from facetracks.models.training.cnn.onnx_conversion import export_network, import_network
from facetracks.models.training.cnn.quantization import quantize_graph
from facetracks.models.training.cnn.trainer import PROPOSAL_CONFIG, REFINEMENT_CONFIG, TrainingConfig, train_network
from facetracks.models.training.data.labeled_image import NO_BACKGROUND_MESSAGE, LabeledImage

_STEP_COUNT = 400  # at an effort of 1
_LEARNING_RATE_SCALE = 0.1  # low, to limit catastrophic forgetting
_PROPOSAL_TIME_FRACTION = 0.3


def fine_tune_model(
    model: CascadeModel,
    images: Sequence[LabeledImage],
    effort: float,
    seed: int,
    report_progress: Callable[[float], object],
) -> CascadeModel:
    """Return `model` with both networks fine-tuned on `images`. Its skin model and sliding-window stages are kept."""
    # PyTorch would import this GPU compiler, which prints errors at exit.
    sys.modules.setdefault("triton", None)  # type: ignore[arg-type]
    step_count = max(1, round(_STEP_COUNT * effort))

    def fine_tune_graph(
        graph: bytes, config: TrainingConfig, finder: CandidateFinder, report_stage_progress: Callable[[float], object]
    ) -> bytes:
        negatives = mine_hard_negatives(images, finder, (), seed)
        if not negatives:  # without false positives, use the windows that pass the linear stage alone
            negatives = mine_hard_negatives(images, create_cascade_finder(replace(model.cascade, rounds=())), (), seed)
        if not negatives:
            raise ValueError(NO_BACKGROUND_MESSAGE)
        config = replace(config, step_count=step_count, learning_rate_scale=_LEARNING_RATE_SCALE)
        network = import_network(graph, config.architecture)
        with tempfile.TemporaryDirectory() as directory:
            checkpoint_path = Path(directory, "network.pt")
            network = train_network(config, images, negatives, checkpoint_path, seed, network, report_stage_progress)
        face_images = [image for image in images if len(image.faces)]
        return quantize_graph(export_network(network, config.architecture.input_size), face_images)

    proposal_graph = fine_tune_graph(
        model.proposal_network,
        PROPOSAL_CONFIG,
        create_cascade_finder(model.cascade),
        lambda fraction: report_progress(_PROPOSAL_TIME_FRACTION * fraction),
    )
    refinement_graph = fine_tune_graph(
        model.refinement_network,
        REFINEMENT_CONFIG,
        create_proposal_finder(model.cascade, FaceNetwork(model.proposal_network)),
        lambda fraction: report_progress(_PROPOSAL_TIME_FRACTION + (1 - _PROPOSAL_TIME_FRACTION) * fraction),
    )
    return replace(model, proposal_network=proposal_graph, refinement_network=refinement_graph)
