"""Loading, naming and staging of the models that `Settings` select. Each model is loaded once per process."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple, cast

from facetracks.models.registry import EMBEDDER_PATH, get_bundled_model_name, get_weights_path
from facetracks.transforms import storage
from facetracks.transforms.core.errors import UsageError
from facetracks.transforms.core.settings import Settings

if TYPE_CHECKING:
    from facetracks.models.appearance.embedder import Embedder
    from facetracks.models.baselines.detector import BaselineDetector
    from facetracks.models.detection.cascade import CascadeDetector
    from facetracks.models.detection.cascade_model import CascadeModel

_MAX_MODEL_BYTES = 2_000_000_000  # the limit of the ONNX format
_MAX_MESSAGE_LENGTH = 200


class _LoadedModel(NamedTuple):
    model: CascadeModel | BaselineDetector
    detector: CascadeDetector | BaselineDetector
    method: str


def load_model(settings: Settings) -> CascadeModel | BaselineDetector:
    """Return the detection model. Raise `UsageError` if the user's model file is unusable."""
    return _load_selected_model(settings).model


def load_detector(settings: Settings) -> CascadeDetector | BaselineDetector:
    """Return the face detector. Raise `UsageError` if the user's model file is unusable."""
    return _load_selected_model(settings).detector


def get_method_name(settings: Settings) -> str:
    return settings.method or _load_selected_model(settings).method


def load_embedder(settings: Settings) -> Embedder:
    """Return the user's face embedder, or else the bundled one. Raise `UsageError` if the user's file is unusable."""
    from facetracks.models.appearance.embedder import Embedder

    return _parse_model_file(settings, str(settings.embedder or EMBEDDER_PATH), Embedder)


def get_embedder_hash(settings: Settings) -> str:
    """Return a content hash of the embedder that `load_embedder` returns."""
    return _parse_model_file(settings, str(settings.embedder or EMBEDDER_PATH), _hash_model)


def get_model_name(settings: Settings) -> str:
    """Return the text of the `model` column: content hashes of all weights in use."""
    bundled_name = get_bundled_model_name("default" if settings.model else str(settings.method))
    user_hashes = [_parse_model_file(settings, path, _hash_model) for path in _get_user_model_paths(settings)]
    return "+".join([bundled_name, *user_hashes])


def stage_models(directory: str, settings: Settings) -> Settings:
    """Copy the user's model files to `directory`, and return settings that load them from there."""
    staged_models = []
    for path in _get_user_model_paths(settings):
        staged_path = storage.join_path(directory, _parse_model_file(settings, path, _hash_model))
        if not storage.exists(staged_path):
            storage.write_atomically(staged_path, storage.read_bytes(path), staging_directory=directory)
        staged_models.append((path, staged_path))
    return replace(settings, staged_models=tuple(staged_models))


def _load_selected_model(settings: Settings) -> _LoadedModel:
    path = str(settings.model or get_weights_path(str(settings.method)))
    loaded = _parse_model_file(settings, path, _load_and_validate_model)
    if settings.method not in (None, loaded.method):
        raise UsageError(
            f"{storage.redact_path(path)} is a model for the method {loaded.method}, not {settings.method}"
        )
    return loaded


def _load_and_validate_model(data: bytes) -> _LoadedModel:
    """Deserialize a model and run it once, since some damage shows only in use."""
    from facetracks.models.imaging.yuv_image import create_noise_image
    from facetracks.models.loader import create_detector
    from facetracks.models.serialization import deserialize_model

    try:
        model = deserialize_model(data)
        detector = create_detector(model)
        detector.detect_faces(create_noise_image(), 40)
    except Exception as error:  # zipfile, NumPy and ONNX Runtime each raise their own types
        cause = f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
        raise ValueError(f"not a usable model: {cause[:_MAX_MESSAGE_LENGTH]}") from error
    return _LoadedModel(model, detector, getattr(model, "method", "default"))


def _get_user_model_paths(settings: Settings) -> list[str]:
    return [str(path) for path in (settings.model, settings.embedder) if path]


def _parse_model_file[Result](settings: Settings, path: str, parse: Callable[[bytes], Result]) -> Result:
    """Return `parse` of the file at `path`, or of its staged copy. The result is cached until the file changes."""
    staged_path = dict(settings.staged_models).get(path)
    try:
        if staged_path:  # its name is its content hash, so it cannot change
            return cast(Result, _read_and_parse(staged_path, parse, None))
        size, modification_time = storage.stat_file(path)
        if size > _MAX_MODEL_BYTES:
            raise ValueError(f"the file is over the limit of {_MAX_MODEL_BYTES // 10**9} GB")
        return cast(Result, _read_and_parse(path, parse, (size, modification_time)))
    except (OSError, ValueError) as error:
        raise UsageError(f"{storage.redact_path(path)}: {storage.format_error(error, path)}") from error


@lru_cache(maxsize=8)
def _read_and_parse(path: str, parse: Callable[[bytes], object], cache_key: object) -> object:
    return parse(storage.read_bytes(path))


def _hash_model(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]
