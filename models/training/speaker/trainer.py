"""Training of the whole speaker model."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

from facetracks.models.arrays import FloatArray
from facetracks.models.speaker.encoders import EncoderGraphs, Encoders
from facetracks.models.speaker.model import SpeakerModel
from facetracks.models.speaker.turns import FaceEvidence, Perceptron, add_context_features, compute_face_evidence
from facetracks.models.training.speaker.clips import Clip, split_by_speaker
from facetracks.models.training.speaker.encoder_trainer import TrainingConfig, train_encoders
from facetracks.models.training.speaker.onnx_conversion import export_encoders
from facetracks.models.training.speaker.scenes import Scene, encode_clip, encode_scene_audio, generate_scenes

_STEP_STRIDE = 4  # consecutive steps have nearly the same features, so the classifiers train on a subset
_MIN_REFERENCE_CONFIDENCE = 0.9
_CLASSIFIER_EPOCHS = 4
_HIDDEN_UNITS = 24
_CLASSIFIER_BATCH_SIZE = 512
_CLASSIFIER_LEARNING_RATE = 0.01
_CLASSIFIER_WEIGHT_DECAY = 0.5

type ScoredScene = tuple[Scene, list[FaceEvidence]]


def train_encoder_graphs(clips: Sequence[Clip], config: TrainingConfig, checkpoint_path: Path) -> EncoderGraphs:
    """Train on a part of the speakers in `clips`, so that the classifiers also see speakers new to the encoders."""
    training_clips, _ = split_by_speaker(clips)
    return export_encoders(train_encoders(training_clips, config, checkpoint_path), training_clips)


def train_speaker_model(
    clips: Sequence[Clip], reference_clips: Sequence[Clip], graphs: EncoderGraphs, seed: int
) -> SpeakerModel:
    """Return a model with the encoders `graphs`, and with classifiers that are trained on `clips`.

    The median audio offset of `reference_clips` is defined as zero. Without any, that of `clips` is.
    """
    scenes = score_scenes(clips, Encoders(graphs), np.random.default_rng(seed))
    model = SpeakerModel(graphs, *train_classifiers(scenes, seed))
    return replace(model, zero_offset_seconds=measure_median_offset(model, reference_clips))


def measure_median_offset(model: SpeakerModel, clips: Sequence[Clip]) -> float:
    """Return the median of the offsets in seconds that `model` finds with confidence, or 0 if there is none."""
    offsets = []
    for scene in (encode_clip(clip, model.encoders) for clip in clips):
        predictions = model.predict(scene.mouths, encode_scene_audio(scene, model.encoders))
        ratio_sums = np.concatenate([prediction.turn_ratios for prediction in predictions]).sum(axis=0)
        offset_seconds, confidence = model.estimate_offset(ratio_sums)
        if confidence >= _MIN_REFERENCE_CONFIDENCE:
            offsets.append(offset_seconds)
    return float(np.median(offsets)) if offsets else 0.0


def score_scenes(clips: Sequence[Clip], encoders: Encoders, rng: np.random.Generator) -> list[ScoredScene]:
    scored_scenes = []
    for scene in generate_scenes(clips, encoders, rng):
        if scene.mouths:
            audio = encode_scene_audio(scene, encoders)
            scored_scenes.append((scene, [compute_face_evidence(mouth, audio) for mouth in scene.mouths]))
    return scored_scenes


def train_classifiers(scenes: Sequence[ScoredScene], seed: int) -> tuple[Perceptron, Perceptron]:
    """Return the classifier for a face alone, and the one that also sees the other faces."""
    targets = [targets for scene, _ in scenes for targets in scene.targets]
    weights = [np.full(len(targets), scene.weight) for scene, _ in scenes for targets in scene.targets]
    features = [face.features for _, faces in scenes for face in faces]
    face_classifier = _train_perceptron(features, targets, weights, seed)
    features = [rows for _, faces in scenes for rows in add_context_features(faces, face_classifier)]
    return face_classifier, _train_perceptron(features, targets, weights, seed)


def _train_perceptron(
    features: list[FloatArray], targets: list[FloatArray], weights: list[FloatArray], seed: int
) -> Perceptron:
    """Minimize the weighted cross-entropy, which calibrates the output. The lists have one array per face."""
    inputs, labels, sampling_weights = (
        torch.tensor(np.concatenate([rows[::_STEP_STRIDE] for rows in arrays]), dtype=torch.float32)
        for arrays in (features, targets, weights)
    )
    std, mean = torch.std_mean(inputs, dim=0)
    std += 1e-3
    inputs = (inputs - mean) / std
    step_count = math.ceil(_CLASSIFIER_EPOCHS * len(inputs) / _CLASSIFIER_BATCH_SIZE)
    torch.manual_seed(seed)
    hidden, output = nn.Linear(inputs.shape[1], _HIDDEN_UNITS), nn.Linear(_HIDDEN_UNITS, 1)
    network = nn.Sequential(hidden, nn.ReLU(), output, nn.Flatten(0))
    optimizer = torch.optim.AdamW(
        network.parameters(), _CLASSIFIER_LEARNING_RATE, weight_decay=_CLASSIFIER_WEIGHT_DECAY
    )
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, step_count)
    rows = torch.multinomial(sampling_weights, step_count * _CLASSIFIER_BATCH_SIZE, replacement=True)
    for batch in rows.view(step_count, _CLASSIFIER_BATCH_SIZE):
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.binary_cross_entropy_with_logits(network(inputs[batch]), labels[batch]))
        optimizer.step()
        schedule.step()
    hidden_weights = hidden.weight / std
    tensors = (hidden_weights.T, hidden.bias - hidden_weights @ mean, output.weight[0], output.bias[0])
    return Perceptron(*(tensor.detach().contiguous().numpy() for tensor in tensors))
