"""Distills the teacher into the embedder.

The loss is the squared distance to the teacher's embedding, plus a hint as in FitNets: a hidden layer must predict
one of the teacher's feature maps. The hint's weight falls to 0 during training. A cosine loss would let the
outputs of poor faces grow without bound, which makes them all alike and defeats quantization.
"""

import logging
import time
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from facetracks.models.training.cnn.optimizer import MuonWithAdam
from facetracks.models.training.embedder import augmentation
from facetracks.models.training.embedder.architecture import DIMENSION, HINT_CHANNELS, INPUT_SIZE, build_network
from facetracks.models.training.embedder.dataset import FaceDataset
from facetracks.models.training.embedder.targets import compute_embedding_targets, compute_hint_targets
from facetracks.models.training.embedder.teacher import TeacherOutputs

logger = logging.getLogger(__name__)

_VALIDATION_STRIDE = 50  # one group in this many is held out
_PROFILE_DEGREES = 35
_PROFILE_SAMPLING_WEIGHT = 1.5
_CLOSE_UP_SAMPLING_WEIGHT = 0.8
_HINT_WEIGHT = 0.5
_HINT_FRACTION = 0.8  # of the schedule
_WARMUP_FRACTION = 0.01
_DECAY_FRACTION = 0.7
_CHECKPOINT_COUNT = 20


@dataclass(frozen=True)
class TrainingConfig:
    step_count: int
    batch_size: int
    seed: int
    max_seconds: float  # the schedule is shortened to fit in this time


class TrainingSet:
    """The faces at `INPUT_SIZE`, with their targets."""

    def __init__(self, dataset: FaceDataset, teacher_outputs: TeacherOutputs) -> None:
        size = INPUT_SIZE, INPUT_SIZE
        images = [cv2.resize(image, size, interpolation=cv2.INTER_AREA) for image in dataset.images]
        self._rgb_planes = torch.from_numpy(np.array(images)).permute(0, 3, 1, 2).flip(1).contiguous()
        self.targets = compute_embedding_targets(teacher_outputs.embeddings, dataset.groups)
        self.hints = compute_hint_targets(teacher_outputs.feature_maps)
        self._yaw_degrees = torch.from_numpy(dataset.yaw_degrees)
        self._is_close_up = torch.from_numpy(dataset.is_close_up)
        self.is_held_out = torch.from_numpy(dataset.groups % _VALIDATION_STRIDE == _VALIDATION_STRIDE - 1)
        self._weights = torch.where(self._yaw_degrees > _PROFILE_DEGREES, _PROFILE_SAMPLING_WEIGHT, 1.0)
        self._weights *= torch.where(self._is_close_up, _CLOSE_UP_SAMPLING_WEIGHT, 1.0) * ~self.is_held_out

    def get_images(self, indices: Tensor) -> Tensor:
        """Return float (n, 3, INPUT_SIZE, INPUT_SIZE) RGB images from -1 to 1."""
        return self._rgb_planes[indices] / 127.5 - 1

    def sample_batch(self, size: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return `size` augmented images, the index of each, and the mask of those that are mirrored."""
        indices = self._sample_indices(self._weights, size)
        donors = self.get_images(self._sample_indices(self._weights * ~self._is_close_up, size))
        images = augmentation.replace_foreheads(self.get_images(indices), donors, self._is_close_up[indices])
        is_mirrored = torch.rand(size) < 0.5
        images[is_mirrored] = images[is_mirrored].flip(3)
        return augmentation.degrade_faces(images), indices, is_mirrored

    def _sample_indices(self, weights: Tensor, size: int) -> Tensor:
        """Return `size` random face indices, sorted by yaw."""
        indices = torch.multinomial(weights, size, replacement=True)
        return indices[self._yaw_degrees[indices].argsort()]


class _Student(nn.Module):
    """The embedder, with the layer that predicts the hints."""

    def __init__(self, hint_size: int) -> None:
        super().__init__()
        # The teacher's feature maps are not symmetric, so mirrored images have their own half of the outputs.
        self.hint_layer = nn.Linear(HINT_CHANNELS, 2 * hint_size)
        self.network = build_network()

    def forward(self, images: Tensor, is_mirrored: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (n, DIMENSION) embeddings and the (n, rows, columns, hint_size) hints."""
        *early_stages, last_stage, head = self.network
        features = nn.Sequential(*early_stages)(images.contiguous(memory_format=torch.channels_last))
        hints, mirrored_hints = self.hint_layer(features.permute(0, 2, 3, 1)).chunk(2, dim=3)
        hints = torch.where(is_mirrored.view(-1, 1, 1, 1), mirrored_hints.flip(2), hints)
        return head(last_stage(features)).flatten(1), hints


def train_network(training_set: TrainingSet, config: TrainingConfig, checkpoint_path: Path) -> nn.Sequential:
    """Return the trained network. Training resumes from `checkpoint_path` if it exists."""
    torch.manual_seed(config.seed)
    student = _Student(training_set.hints.shape[-1])
    step, progress = _load_checkpoint(student, checkpoint_path)
    torch.manual_seed(config.seed + step)
    student.to(memory_format=torch.channels_last)
    optimizer = MuonWithAdam(student.parameters())
    first_step, first_progress, start_time = step, progress, time.monotonic()
    while progress < 1:
        images, indices, is_mirrored = training_set.sample_batch(config.batch_size)
        embeddings, hints = student(images, is_mirrored)
        embedding_loss = functional.mse_loss(embeddings, DIMENSION**0.5 * training_set.targets[indices])
        hint_loss = functional.mse_loss(hints, training_set.hints[indices].float())
        torch.autograd.backward(_HINT_WEIGHT * max(1 - progress / _HINT_FRACTION, 0) * hint_loss + embedding_loss)
        warmup_scale = (progress - first_progress) / _WARMUP_FRACTION + 0.1
        optimizer.step(min(warmup_scale, (1 - progress) / _DECAY_FRACTION, 1))

        step += 1
        step_fraction = (step - first_step) / max(config.step_count - first_step, 1)
        time_fraction = (time.monotonic() - start_time) / config.max_seconds
        previous_progress = progress
        progress = 1 - (1 - first_progress) * (1 - max(step_fraction, time_fraction))
        if int(progress * _CHECKPOINT_COUNT) > int(previous_progress * _CHECKPOINT_COUNT):
            _save_checkpoint(student, step, progress, checkpoint_path)
            losses = embedding_loss.item(), hint_loss.item(), _validate_network(student.network, training_set)
            logger.info("Step %d: loss %.3f, hint loss %.3f, held-out cosine %.4f", step, *losses)
    return student.network.eval()


@torch.no_grad()
def _validate_network(network: nn.Sequential, training_set: TrainingSet) -> float:
    """Return the mean cosine between the embeddings of the held-out faces and their targets."""
    embeddings = network.eval()(training_set.get_images(training_set.is_held_out)).flatten(1)
    network.train()
    return float(functional.cosine_similarity(embeddings, training_set.targets[training_set.is_held_out]).mean())


def _save_checkpoint(student: _Student, step: int, progress: float, path: Path) -> None:
    temporary_path = path.with_suffix(".tmp")
    torch.save({"weights": student.state_dict(), "step": step, "progress": progress}, temporary_path)
    temporary_path.replace(path)


def _load_checkpoint(student: _Student, path: Path) -> tuple[int, float]:
    """Load the weights at `path`, if any, and return their step and the completed fraction of the schedule."""
    if not path.exists():
        return 0, 0.0
    checkpoint = torch.load(path, weights_only=True)
    student.load_state_dict(checkpoint["weights"])
    return checkpoint["step"], checkpoint["progress"]
