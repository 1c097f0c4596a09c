"""Training of the network that detects a covered mouth, on real mouths behind synthetic objects."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
import torch

from facetracks.models.arrays import HEIGHT, LOGIT, Array, FloatArray, Pixels
from facetracks.models.detection.cnn import CROP_SCALE, normalize_crops
from facetracks.models.detection.occlusion import get_mouth_windows
from facetracks.models.imaging.yuv_image import YuvImage
from facetracks.models.loader import load_default_detector
from facetracks.models.training.cnn.architecture import Architecture
from facetracks.models.training.cnn.onnx_conversion import export_network
from facetracks.models.training.data.corpus import is_held_out, read_sources
from facetracks.models.training.data.occluders import PATCH_SIZE, draw_occluder

logger = logging.getLogger(__name__)

_ARCHITECTURE = Architecture(32, ((16, 2), (24, 1), (32, 2), (48, 2)), hidden_size=48)
_FACE_SOURCES = ("lfw", "helen", "fairface", "wider", "video")
_MIN_FACE_HEIGHT = 56  # pixels
_MIN_FACE_LOGIT = 3.0
_PATCH_MARGIN = 1.25  # a patch is this much larger than the network's input region, for the random shifts
_MAX_TEXTURE_SIZE = 256
# An example whose lips are covered by a fraction between these is ambiguous, and is not used.
_MAX_UNCOVERED_FRACTION = 0.2
_MIN_COVERED_FRACTION = 0.7
_EXAMPLE_COUNT = 120_000
_EPOCH_COUNT = 5
_BATCH_SIZE = 128
_LEARNING_RATE = 4e-3


def train_occlusion_network(data_directory: Path, effort: float, seed: int) -> dict[str, Array]:
    """Return the arrays of the weights file. `effort` scales the number of examples."""
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    patches = list(read_mouth_patches(data_directory, held_out=False))
    textures = list(read_textures(data_directory, held_out=False))
    logger.info("Training on %d mouths", len(patches))
    return {"graph": np.frombuffer(fit_network(patches, textures, round(effort * _EXAMPLE_COUNT), rng), np.uint8)}


def read_mouth_patches(data_directory: Path, held_out: bool) -> Iterator[Pixels]:
    """Yield a BGR patch around the mouth of each large, confidently detected face of one split."""
    detector = load_default_detector()
    for source, name, bgr, _ in read_sources(data_directory, _FACE_SOURCES):
        if is_held_out(source, name) == held_out:
            faces = detector.detect_faces(YuvImage.from_bgr(bgr), max(_MIN_FACE_HEIGHT, min(bgr.shape[:2]) / 6))
            faces = faces[(faces[:, LOGIT] > _MIN_FACE_LOGIT) & (faces[:, HEIGHT] > _MIN_FACE_HEIGHT)]
            for center_x, center_y, size in get_mouth_windows(faces).tolist():
                side = round(size * CROP_SCALE * _PATCH_MARGIN)
                patch = cv2.getRectSubPix(bgr, (side, side), (center_x - 0.5, center_y - 0.5))
                yield cv2.resize(patch, (PATCH_SIZE, PATCH_SIZE), interpolation=cv2.INTER_AREA)


def read_textures(data_directory: Path, held_out: bool) -> Iterator[Pixels]:
    for _, name, bgr, _ in read_sources(data_directory, ("nonface",)):
        if is_held_out("nonface", name) == held_out:
            yield cv2.resize(bgr, (_MAX_TEXTURE_SIZE, _MAX_TEXTURE_SIZE), interpolation=cv2.INTER_AREA)


def generate_examples(
    patches: Sequence[Pixels], textures: Sequence[Pixels], count: int, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """Return `count` normalized network inputs, and for each 1 if its mouth is covered, or else 0."""
    crops = np.empty((count, 3, _ARCHITECTURE.input_size, _ARCHITECTURE.input_size), np.float16)
    labels: list[float] = []
    while len(labels) < count:
        patch, fraction = patches[int(rng.integers(len(patches)))], 0.0
        if rng.random() < 0.55:
            patch, fraction = draw_occluder(patch, textures[int(rng.integers(len(textures)))], rng)
        if not _MAX_UNCOVERED_FRACTION < fraction < _MIN_COVERED_FRACTION:
            crops[len(labels)] = _augment_patch(patch, rng)
            labels.append(fraction >= _MIN_COVERED_FRACTION)
    return crops, np.array(labels, np.float32)


def _augment_patch(patch: Pixels, rng: np.random.Generator) -> FloatArray:
    """Return a network input from `patch`, with a random pose, exposure, blur and compression."""
    center = PATCH_SIZE / 2
    matrix: FloatArray = cv2.getRotationMatrix2D((center, center), rng.normal(0, 8), rng.uniform(0.9, 1.15))
    matrix[:, 2] += rng.normal(0, 1.5, 2)
    patch = cv2.warpAffine(
        cv2.flip(patch, 1) if rng.random() < 0.5 else patch, matrix, patch.shape[:2], borderMode=cv2.BORDER_REFLECT
    )
    patch = cv2.convertScaleAbs(patch, alpha=rng.uniform(0.4, 1.15), beta=rng.uniform(0, 20))
    patch = cv2.GaussianBlur(patch, (0, 0), 0.2 + rng.exponential(0.6), sigmaY=0.2 + rng.exponential(0.6))
    _, jpeg = cv2.imencode(".jpg", patch, [cv2.IMWRITE_JPEG_QUALITY, int(rng.uniform(30, 95))])
    image = YuvImage.from_bgr(np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR)))
    side = PATCH_SIZE / _PATCH_MARGIN
    box = np.array([[center - side / 2, center - side / 2, side, side]])
    crops = image.sample_boxes(box, _ARCHITECTURE.input_size, _ARCHITECTURE.input_size)
    crops[:, 1:] *= rng.choice([0, rng.uniform(0.6, 1.4)], p=[0.05, 0.95])  # saturation
    normalize_crops(crops)
    return np.asarray(crops[0])


def fit_network(
    patches: Sequence[Pixels], textures: Sequence[Pixels], example_count: int, rng: np.random.Generator
) -> bytes:
    """Return the ONNX graph of a network that is trained on `example_count` generated examples."""
    crops, labels = map(torch.from_numpy, generate_examples(patches, textures, example_count, rng))
    network = _ARCHITECTURE.build_network()
    optimizer = torch.optim.AdamW(network.parameters(), _LEARNING_RATE, weight_decay=0.05)
    batch_count = example_count // _BATCH_SIZE
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, _LEARNING_RATE, _EPOCH_COUNT * batch_count)
    for epoch in range(_EPOCH_COUNT):
        losses = []
        for batch in torch.randperm(example_count).tensor_split(batch_count):
            logits = network(crops[batch].float().contiguous(memory_format=torch.channels_last))[:, LOGIT]
            loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, labels[batch])
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
            schedule.step()
            losses.append(loss.item())
        logger.info("Epoch %d: loss %.4f", epoch + 1, np.mean(losses))
    return export_network(network.eval(), _ARCHITECTURE.input_size)
