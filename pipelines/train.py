"""`facetracks train`: training a model file from labeled images."""

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np

from facetracks.models.arrays import HEIGHT, LOGIT, WIDTH, Faces, FloatArray, Pixels
from facetracks.models.baselines.detector import BaselineDetector
from facetracks.models.baselines.skin import SkinGaussian
from facetracks.models.detection.cascade_model import CascadeModel
from facetracks.models.detection.skin import SkinModel, has_color
from facetracks.models.imaging.geometry import probability_to_logit, scale_faces
from facetracks.models.imaging.nms import exclude_known_faces
from facetracks.models.labels import IGNORE, LANDMARK_WEIGHT
from facetracks.models.loader import load_default_detector
from facetracks.models.serialization import serialize_model
from facetracks.models.training.data.labeled_image import (
    MIN_FACE_SIZE,
    NO_BACKGROUND_MESSAGE,
    LabeledImage,
    sample_skin_colors,
)
from facetracks.pipelines.labeled_images import read_labeled_images
from facetracks.pipelines.outputs import validate_output_file
from facetracks.transforms import storage
from facetracks.transforms.core.errors import UsageError
from facetracks.transforms.core.model_loader import load_model
from facetracks.transforms.core.settings import Settings
from facetracks.transforms.inputs.images import UnusableImageError, read_image

type _Model = CascadeModel | BaselineDetector
type _Trainer = Callable[[Sequence[LabeledImage]], _Model]
type _ProgressCallback = Callable[[float], object]

_MIN_FACE_COUNT = 5
_MIN_SKIN_FACE_COUNT = 10
_RECOMMENDED_BASELINE_FACE_COUNT = 200
_MAX_EFFORT = 1000
# Images are downscaled to the two maxima, but not so far that a face shrinks below the minimum.
_MAX_IMAGE_SIDE_PIXELS = 1280
_MAX_FACE_PIXELS = 160
_MIN_DOWNSCALED_FACE_PIXELS = 2 * MIN_FACE_SIZE
_MAX_DATASET_BYTES = 8e9  # all decoded images together
# In an image with labels, a further detection of at least this score and size is probably a face that was overlooked.
_UNLABELED_FACE_MIN_SCORE = 0.9
_UNLABELED_FACE_MIN_PIXELS = 1.5 * MIN_FACE_SIZE
_LOADING_PROGRESS_FRACTION = 0.2  # the part of the progress bar that loading the images takes

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trained:
    """The result of `train`."""

    output: str  # the path of the model file
    method: str
    images: int  # the number of images that were used
    faces: int  # the number of faces that were used
    failed: list[tuple[str, str]]  # (path, reason) for each unusable image


def train(
    folder: storage.PathLike,
    output: storage.PathLike,
    *,
    labels: storage.PathLike | None = None,
    method: str | None = None,
    model: storage.PathLike | None = None,
    skin_only: bool = False,
    effort: float = 1.0,
    seed: int = 0,
    progress: Callable[[float], object] | None = None,
) -> Trained:
    """Fine-tune the default model or train a baseline `method` on the images under `folder`, and write it to `output`.

    `labels` defaults to `faces.csv` in `folder`. `skin_only` refits only the skin model. It and fine-tuning start from
    the file `model`, or from the bundled weights. `effort` scales the number of fine-tuning steps. `progress` receives
    the completed fraction.
    """
    settings = Settings(model=model, method=method)
    output_path = storage.resolve_path(output)
    if not 0 < effort <= _MAX_EFFORT:
        raise UsageError(f"effort must be greater than 0 and at most {_MAX_EFFORT}, got {effort}")
    if seed < 0:
        raise UsageError(f"seed must be at least 0, got {seed}")
    validate_output_file(output_path, "npz")

    initial_model = load_model(settings)
    is_baseline = isinstance(initial_model, BaselineDetector)
    method_name = initial_model.method if isinstance(initial_model, BaselineDetector) else "default"
    if model and is_baseline and not skin_only:
        raise UsageError(f"method {method_name} is trained from scratch and cannot start from a model: omit --model")
    if skin_only:
        trainer = _create_skin_trainer(initial_model)
    else:
        training_progress = _scale_progress(progress, _LOADING_PROGRESS_FRACTION, 1.0)
        trainer = _create_detector_trainer(initial_model, effort, seed, training_progress)

    images, failed = _load_images(
        read_labeled_images(folder, labels),
        ignore_unlabeled_faces=not skin_only,
        progress=_scale_progress(progress, 0.0, _LOADING_PROGRESS_FRACTION),
    )
    face_count = sum(len(image.faces) for image in images)
    _validate_face_count(face_count, _MIN_SKIN_FACE_COUNT if skin_only else _MIN_FACE_COUNT, failed)
    if skin_only or _has_trainable_baseline_skin(initial_model):
        _validate_color(images)

    trained_model = _run_trainer(trainer, images)
    storage.write_atomically(
        output_path, serialize_model(trained_model), staging_directory=os.path.dirname(output_path)
    )
    if progress:
        progress(1.0)
    if is_baseline and not skin_only and face_count < _RECOMMENDED_BASELINE_FACE_COUNT:
        _logger.warning("Trained on only %d faces: evaluate the model on held-out images.", face_count)
    return Trained(storage.redact_path(output_path), method_name, len(images), face_count, failed)


def _scale_progress(progress: _ProgressCallback | None, start: float, end: float) -> _ProgressCallback:
    """Return a callback that maps the completed fraction of one phase to the range `start` to `end` of `progress`."""

    def report_progress(fraction: float) -> None:
        if progress:
            progress(start + (end - start) * fraction)

    return report_progress


def _create_detector_trainer(initial_model: _Model, effort: float, seed: int, progress: _ProgressCallback) -> _Trainer:
    """Return a function that fine-tunes `initial_model`, or retrains its method from scratch if it is a baseline.

    The optional dependencies are imported here, so that a missing one is reported before the images are loaded.
    """
    try:
        if isinstance(initial_model, CascadeModel):
            from facetracks.models.training.cnn.fine_tuning import fine_tune_model

            return lambda images: fine_tune_model(initial_model, images, effort, seed, progress)
        from facetracks.models.training.baselines.trainer import train_baseline

        return lambda images: train_baseline(initial_model.method, images, seed, progress)
    except ImportError as error:
        raise UsageError(f"training requires {error.name}: pip install '.[train]'") from None


def _create_skin_trainer(initial_model: _Model) -> _Trainer:
    """Return a function that refits the skin model of `initial_model`. Raise `UsageError` if it has none to fit."""
    if isinstance(initial_model, BaselineDetector) and not _has_trainable_baseline_skin(initial_model):
        raise UsageError(f"method {initial_model.method} has no skin model that can be trained")
    return partial(_refit_skin_model, initial_model)


def _has_trainable_baseline_skin(model: _Model) -> bool:
    return isinstance(model, BaselineDetector) and isinstance(model.skin_model, SkinGaussian)


def _refit_skin_model(model: _Model, images: Sequence[LabeledImage]) -> _Model:
    skin_colors = sample_skin_colors(images)
    if isinstance(model, CascadeModel):
        return replace(model, skin=SkinModel.fit(skin_colors))
    return replace(model, skin_model=SkinGaussian.fit(skin_colors))


def _run_trainer(trainer: _Trainer, images: Sequence[LabeledImage]) -> _Model:
    """Return `trainer(images)`. Raise `UsageError` if `images` lack background, which only shows during sampling."""
    try:
        return trainer(images)
    except ValueError as error:
        if str(error) == NO_BACKGROUND_MESSAGE:
            raise UsageError(NO_BACKGROUND_MESSAGE) from error
        raise


def _validate_face_count(face_count: int, min_face_count: int, failed: Sequence[tuple[str, str]]) -> None:
    """Raise `UsageError` if there are too few faces. The message names the first of `failed` as a likely cause."""
    if face_count >= min_face_count:
        return
    message = f"training requires {min_face_count} faces of at least {MIN_FACE_SIZE} pixels, got {face_count}"
    if failed:
        path, reason = failed[0]
        message += f"; {path}: {reason}"
    raise UsageError(message)


def _validate_color(images: Sequence[LabeledImage]) -> None:
    """Raise `UsageError` if none of `images` has a face in color to fit a skin model to."""
    if not any(len(image.faces) and has_color(image.image) for image in images):
        raise UsageError(
            "a skin model requires faces in color, but every image with a face is grayscale or tinted: try --method gmm"
        )


def _load_images(
    labels_by_image: Mapping[str, Faces], ignore_unlabeled_faces: bool, progress: _ProgressCallback
) -> tuple[list[LabeledImage], list[tuple[str, str]]]:
    """Return the usable images, downscaled for training, and the (path, reason) of each unusable one."""
    images = []
    failed = []
    total_bytes = 0
    for read_count, (path, labels) in enumerate(labels_by_image.items(), 1):
        try:
            bgr = read_image(path, labels)
        except UnusableImageError as error:
            failed.append((storage.redact_path(path), str(error)))
            continue
        image = _downscale_image(path, bgr, labels)
        total_bytes += sum(octave.nbytes for octave in image.octaves)
        if total_bytes > _MAX_DATASET_BYTES:
            raise UsageError(
                f"the first {read_count:,} images exceed the memory limit of {_MAX_DATASET_BYTES / 1e9:.0f} GB"
            )
        if ignore_unlabeled_faces and len(labels):
            image = _add_ignore_labels(image)
        images.append(image)
        progress(read_count / len(labels_by_image))
    return images, failed


def _add_ignore_labels(image: LabeledImage) -> LabeledImage:
    """Add an `IGNORE` label for each confident detection that has no label, so that it is not used as a negative."""
    detections = load_default_detector().detect_faces(image.image, _UNLABELED_FACE_MIN_PIXELS)
    is_confident = detections[:, LOGIT] > probability_to_logit(_UNLABELED_FACE_MIN_SCORE)
    unlabeled_faces = exclude_known_faces(detections[is_confident], image.labels)
    unlabeled_faces[:, LANDMARK_WEIGHT] = IGNORE
    return replace(image, labels=np.vstack([image.labels, unlabeled_faces]))


def _downscale_image(path: str, bgr: Pixels, labels: Faces) -> LabeledImage:
    """Return `bgr` and `labels` at training size. Faces below `MIN_FACE_SIZE` are marked `IGNORE`."""
    height, width = bgr.shape[:2]
    face_sizes = _get_face_sizes(labels[labels[:, LANDMARK_WEIGHT] >= 0])
    target_scale = min(_MAX_IMAGE_SIDE_PIXELS / max(height, width), _MAX_FACE_PIXELS / face_sizes.max(initial=1))
    min_scale = _MIN_DOWNSCALED_FACE_PIXELS / face_sizes.min(initial=np.inf)
    scale = min(max(target_scale, min_scale), 1.0)

    scaled_width = max(1, round(width * scale))
    scaled_height = max(1, round(height * scale))
    scaled_bgr = cv2.resize(bgr, (scaled_width, scaled_height), interpolation=cv2.INTER_AREA)
    scaled_labels = scale_faces(labels, scaled_width / width, scaled_height / height)
    scaled_labels[_get_face_sizes(scaled_labels) < MIN_FACE_SIZE, LANDMARK_WEIGHT] = IGNORE
    return LabeledImage.from_bgr("own", path, scaled_bgr, scaled_labels)


def _get_face_sizes(faces: Faces) -> FloatArray:
    """Return the longer side of each box, in pixels."""
    return np.maximum(faces[:, WIDTH], faces[:, HEIGHT])
