"""The options of a transcription."""

import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

from facetracks.transforms.captions.languages import is_major_language, normalize_language
from facetracks.transforms.core.errors import UsageError

DEFAULT_MODEL = "openai/whisper-small"

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_OPENAI_SIZE = re.compile(r"(tiny|base|small|medium)(\.en)?|large-v[23]|large-v3-turbo")


@dataclass(frozen=True)
class TranscriptionOptions:
    model: str  # a Hugging Face name, or the absolute path of a directory
    model_id: str  # changes when the files in the directory change
    language: str | None  # an ISO 639 code; None to detect it
    visible_speech_only: bool
    force: bool  # whether to transcribe videos that have captions, or a transcript made with other options

    @classmethod
    def from_arguments(
        cls, model: str | os.PathLike[str], language: str | None, visible_speech_only: bool, force: bool
    ) -> TranscriptionOptions:
        """Validate and normalize a user's arguments. Raise `UsageError` if one is invalid."""
        if language is not None and not is_major_language(language):
            raise UsageError(f"language must be a language code such as en or de, got {language!r}")
        model = _resolve_model(os.fspath(model))
        return cls(model, _compute_model_id(model), normalize_language(language), visible_speech_only, force)


def _resolve_model(model: str) -> str:
    if os.path.isdir(model):
        return os.path.abspath(model)
    if os.path.isfile(model):
        raise UsageError(
            f"model must be a directory or a Hugging Face name, but {model} is a file "
            f"(a .pt file is a pickle, and is never loaded: use its Hugging Face name, such as {DEFAULT_MODEL})"
        )
    if _OPENAI_SIZE.fullmatch(model):
        return f"openai/whisper-{model}"
    if not _HUB_NAME.fullmatch(model):
        raise UsageError(f"model must be a directory or a Hugging Face name such as {DEFAULT_MODEL}, got {model!r}")
    return model


def _compute_model_id(model: str) -> str:
    if not os.path.isabs(model):
        return model
    paths = sorted(path for path in Path(model).iterdir() if path.is_file())
    file_states = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in paths]
    return f"{Path(model).name}-{hashlib.sha256(repr(file_states).encode()).hexdigest()[:16]}"
