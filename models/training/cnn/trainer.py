"""Training of the proposal and refinement networks, on faces and on the false positives of the earlier stages."""

import logging
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from facetracks.models.arrays import BOX, FACE_COLUMN_COUNT, GEOMETRY, LANDMARKS, LOGIT, FloatArray, Indices, Windows
from facetracks.models.detection.cnn import CROP_SCALE, normalize_crops
from facetracks.models.imaging.geometry import compute_iou, to_square_boxes, to_windows
from facetracks.models.labels import LANDMARK_WEIGHT, Labels
from facetracks.models.training.cnn.architecture import HAS_BFLOAT16, Architecture
from facetracks.models.training.cnn.hard_negatives import QUARTER_TURN_MATRICES, HardNegatives
from facetracks.models.training.cnn.optimizer import MuonWithAdam
from facetracks.models.training.data.augmentation import extract_augmented_crops
from facetracks.models.training.data.labeled_image import LabeledImage
from facetracks.models.training.data.sampling import (
    FaceSampler,
    compute_geometry_targets,
    jitter_windows,
    sample_rotations,
)

logger = logging.getLogger(__name__)

_FACES_PER_BATCH = 104
_NEGATIVES_PER_BATCH = 88
_FACE_ROWS = slice(0, _FACES_PER_BATCH)
_NEGATIVE_ROWS = slice(_FACES_PER_BATCH, None)
_STEPS_PER_CHECKPOINT = 250
_MAX_WARMUP_STEPS = 100
_DECAY_SLOPE = 1.3  # the learning rate decays linearly over the last 1 / 1.3 of the steps
_NEGATIVE_JITTER_STD = 0.035  # window sizes
_MIN_POSITIVE_IOU = 0.45  # a window with a lower IoU with its face trains the geometry, but not the score
_BOX_LOSS_WEIGHT = 0.6
_LANDMARK_LOSS_WEIGHT = 1.5
_SMOOTH_L1_BETA = 0.05


@dataclass(frozen=True)
class TrainingConfig:
    architecture: Architecture
    step_count: int
    jitter_stds: tuple[float, ...]  # face sizes; each face window uses one at random
    geometry_loss_weight: float
    learning_rate_scale: float = 1.0


PROPOSAL_CONFIG = TrainingConfig(
    Architecture(input_size=24, convolutions=((16, 2), (32, 2), (32, 1), (48, 2)), hidden_size=64),
    step_count=10_000,
    jitter_stds=(0.08, 0.14),
    geometry_loss_weight=0.7,
)
REFINEMENT_CONFIG = TrainingConfig(
    Architecture(input_size=48, convolutions=((16, 2), (48, 2), (48, 1), (96, 2), (96, 1), (128, 2)), hidden_size=160),
    step_count=20_000,
    jitter_stds=(0.03, 0.06, 0.13),
    geometry_loss_weight=1.5,
)


class _Batch(NamedTuple):
    crops: torch.Tensor  # (n, 3, size, size): the faces, then the negatives
    geometry_targets: torch.Tensor  # (_FACES_PER_BATCH, 12)
    loss_weights: torch.Tensor  # (n, FACE_COLUMN_COUNT)
    negative_indices: Indices


def train_network(
    config: TrainingConfig,
    images: Sequence[LabeledImage],
    negatives: HardNegatives,
    checkpoint_path: Path,
    seed: int,
    initial_network: nn.Sequential | None = None,
    report_progress: Callable[[float], object] = lambda _: None,
    step_range: range | None = None,
) -> nn.Sequential:
    """Train a new network or `initial_network`, resuming from `checkpoint_path` if it exists.

    `step_range` selects a part of the schedule. This updates `negatives.face_probabilities` in place.
    """
    step_range = range(config.step_count) if step_range is None else step_range
    torch.manual_seed(seed)
    network = initial_network or config.architecture.build_network()
    first_step = _load_checkpoint(checkpoint_path, network, negatives) if checkpoint_path.exists() else step_range.start
    for parameter in network.parameters():
        if parameter.ndim == 4:
            parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)
    sampler = FaceSampler(images)
    optimizer = MuonWithAdam(network.parameters())
    # A single loader thread uses `rng` in a deterministic order.
    with ThreadPoolExecutor(1) as loader:
        for start_step in range(first_step, step_range.stop, _STEPS_PER_CHECKPOINT):
            steps = range(start_step, min(start_step + _STEPS_PER_CHECKPOINT, step_range.stop))
            rng = np.random.default_rng([seed, start_step])
            pending_batches = deque(
                loader.submit(_build_batch, config, sampler, images, negatives, negative_indices, rng)
                for negative_indices in negatives.sample_indices((len(steps), _NEGATIVES_PER_BATCH), rng)
            )
            losses = []
            for step in steps:
                batch = pending_batches.popleft().result()
                outputs = _run_forward_pass(network, batch.crops)
                score_loss, geometry_loss = _compute_losses(outputs, batch)
                torch.autograd.backward(score_loss + config.geometry_loss_weight * geometry_loss)
                optimizer.step(_compute_learning_rate_scale(config, step))
                negatives.update_probabilities(batch.negative_indices, outputs[_NEGATIVE_ROWS, LOGIT].detach().numpy())
                losses.append((score_loss.item(), geometry_loss.item()))
                report_progress((step + 1) / config.step_count)
            _save_checkpoint(checkpoint_path, network, negatives, steps.stop)
            mean_losses = np.mean(losses, axis=0)
            logger.info(
                "%s step %d: score loss %.4f, geometry loss %.4f", checkpoint_path.stem, steps.stop, *mean_losses
            )
    return network.eval()


def _run_forward_pass(network: nn.Sequential, crops: torch.Tensor) -> torch.Tensor:
    """Run the hidden layers in bfloat16 where it is native, and the output layer in float32."""
    with torch.autocast("cpu", torch.bfloat16, enabled=HAS_BFLOAT16):
        hidden = network[:-1](crops)
    outputs: torch.Tensor = network[-1](hidden.float())
    return outputs


def _compute_losses(outputs: torch.Tensor, batch: _Batch) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the logistic loss of all scores, and the smooth L1 loss of the faces' geometry."""
    geometry_errors = nn.functional.smooth_l1_loss(
        outputs[_FACE_ROWS, GEOMETRY], batch.geometry_targets, reduction="none", beta=_SMOOTH_L1_BETA
    )
    wrong_class_logits = torch.cat([-outputs[_FACE_ROWS, LOGIT], outputs[_NEGATIVE_ROWS, LOGIT]])
    geometry_loss = (geometry_errors * batch.loss_weights[_FACE_ROWS, GEOMETRY]).mean()
    score_loss = (nn.functional.softplus(wrong_class_logits) * batch.loss_weights[:, LOGIT]).mean()
    return score_loss, geometry_loss


def _compute_learning_rate_scale(config: TrainingConfig, step: int) -> float:
    """Return the value at `step` of a trapezoidal schedule: linear warmup, a plateau, and linear decay."""
    warmup = (step + 1) / min(_MAX_WARMUP_STEPS, config.step_count / 10)
    decay = _DECAY_SLOPE * (1 - step / config.step_count)
    return config.learning_rate_scale * min(warmup, decay, 1)


def _load_checkpoint(path: Path, network: nn.Sequential, negatives: HardNegatives) -> int:
    """Restore `network` and `negatives` in place, and return the number of completed steps."""
    state = torch.load(path, weights_only=True)
    network.load_state_dict(state["network"])
    negatives.face_probabilities[:] = state["belief"].numpy()
    return int(state["done"])


def _save_checkpoint(path: Path, network: nn.Sequential, negatives: HardNegatives, completed_steps: int) -> None:
    """Write the checkpoint atomically."""
    state = {
        "network": network.state_dict(),
        "belief": torch.from_numpy(negatives.face_probabilities),
        "done": completed_steps,
    }
    temporary_path = path.with_suffix(".part")
    torch.save(state, temporary_path)
    temporary_path.replace(path)


def _build_batch(
    config: TrainingConfig,
    sampler: FaceSampler,
    images: Sequence[LabeledImage],
    negatives: HardNegatives,
    negative_indices: Indices,
    rng: np.random.Generator,
) -> _Batch:
    """Return augmented crops of random faces and of the `negatives` at `negative_indices`, with their targets."""
    face_images, labels = sampler.sample_faces(_FACES_PER_BATCH, rng)
    face_windows = jitter_windows(to_windows(labels), rng.choice(config.jitter_stds, _FACES_PER_BATCH), rng)
    negative_images = [images[index] for index in negatives.image_indices[negative_indices]]
    negative_windows = jitter_windows(negatives.windows[negative_indices], _NEGATIVE_JITTER_STD, rng)
    windows = np.vstack([face_windows, negative_windows])
    rotations = sample_rotations(len(windows), rng)
    mining_rotations = QUARTER_TURN_MATRICES[negatives.quarter_turns[negative_indices]]
    rotations[_NEGATIVE_ROWS] = mining_rotations @ rotations[_NEGATIVE_ROWS]
    crop_size = config.architecture.input_size
    crops = extract_augmented_crops(face_images + negative_images, windows, rotations, crop_size, CROP_SCALE, rng)
    normalize_crops(crops)
    targets = compute_geometry_targets(labels, face_windows, rotations[_FACE_ROWS])
    return _Batch(
        crops=torch.from_numpy(crops).contiguous(memory_format=torch.channels_last),
        geometry_targets=torch.from_numpy(np.nan_to_num(targets)),
        loss_weights=torch.from_numpy(_compute_loss_weights(labels, face_windows, targets)),
        negative_indices=negative_indices,
    )


def _compute_loss_weights(labels: Labels, face_windows: Windows, targets: FloatArray) -> FloatArray:
    """Return the loss weight of every output of a batch. A landmark whose target is NaN has weight 0."""
    is_known = ~np.isnan(targets[:, LANDMARKS])
    ious = compute_iou(to_square_boxes(face_windows, 1.0), to_square_boxes(to_windows(labels), 1.0)).diagonal()
    weights = np.ones((_FACES_PER_BATCH + _NEGATIVES_PER_BATCH, FACE_COLUMN_COUNT), np.float32)
    weights[_FACE_ROWS, BOX] = _BOX_LOSS_WEIGHT
    weights[_FACE_ROWS, LANDMARKS] = np.where(is_known, _LANDMARK_LOSS_WEIGHT * labels[:, LANDMARK_WEIGHT, None], 0)
    weights[_FACE_ROWS, LOGIT] = ious > _MIN_POSITIVE_IOU
    return weights
