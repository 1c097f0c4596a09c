"""Finds, downloads and converts Whisper models. This is the only module in facetracks that downloads anything."""

import importlib.util
import logging
import os
import shutil
from collections.abc import Collection
from fnmatch import fnmatch
from pathlib import Path

import filelock

from facetracks.transforms.core.errors import InputError, UsageError
from facetracks.transforms.transcription.options import TranscriptionOptions

_ENGINE_WEIGHTS = "model.bin"
# The file patterns that each format requires, in order of preference. None of the files is a pickle.
_FORMATS = (
    (_ENGINE_WEIGHTS, "config.json", "tokenizer.json", "vocabulary.*"),
    ("model.safetensors", "config.json", "tokenizer.json", "generation_config.json"),
    ("model-*.safetensors", "config.json", "tokenizer.json", "generation_config.json"),
)
_OPTIONAL_FILE = "preprocessor_config.json"
_LISTING_TIMEOUT_SECONDS = 60
_MAX_SOCKET_TIMEOUT_SECONDS = 2_000_000  # poll() takes milliseconds as a 32-bit integer

_logger = logging.getLogger(__name__)


def validate_installation() -> None:
    if not all(map(importlib.util.find_spec, ("faster_whisper", "safetensors"))):
        raise UsageError("transcription needs the extra `transcribe`: pip install '.[transcribe]'")


def prepare_model(options: TranscriptionOptions) -> Path:
    """Return a directory with the model of `options` in the engine's format. Download and convert it on first use."""
    cache_directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "facetracks", "whisper")
    converted_directory = cache_directory / options.model_id.replace("/", "--")
    if converted_directory.is_dir():
        return converted_directory
    source_directory = Path(options.model) if os.path.isabs(options.model) else _download_model(options.model)
    if _ENGINE_WEIGHTS in _select_files(options.model, os.listdir(source_directory)):
        return source_directory

    cache_directory.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(f"{converted_directory}.lock"):
        if not converted_directory.is_dir():
            _logger.warning("Converting %s, once, to %s", options.model, converted_directory)
            _convert_atomically(options.model, source_directory, converted_directory)
    return converted_directory


def _select_files(model: str, file_names: Collection[str]) -> list[str]:
    """Return those of `file_names` that make up the model. Raise `InputError` if one is missing."""
    for patterns in _FORMATS:
        matches = {pattern: [name for name in file_names if fnmatch(name, pattern)] for pattern in patterns}
        if matches[patterns[0]]:
            if missing_patterns := [pattern for pattern, names in matches.items() if not names]:
                raise InputError(f"the model {model} lacks {', '.join(missing_patterns)}")
            return [name for name in file_names if any(fnmatch(name, item) for item in (*patterns, _OPTIONAL_FILE))]
    raise InputError(f"{model} is not a Whisper model: it has neither {_ENGINE_WEIGHTS} nor model.safetensors")


def _download_model(name: str) -> Path:
    """Return the directory of `name` in Hugging Face's cache. Use the network only if files are missing there."""
    import huggingface_hub
    from huggingface_hub import constants, errors

    if directory := _find_downloaded_model(name):
        return directory
    # A larger value, which stands for "no timeout" in some environments, makes the HTTP client raise OverflowError.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_SOCKET_TIMEOUT_SECONDS)
    try:
        info = huggingface_hub.model_info(name, files_metadata=True, timeout=_LISTING_TIMEOUT_SECONDS)
        sizes = {file.rfilename: file.size or 0 for file in info.siblings or ()}
        file_names = _select_files(name, sizes)
        megabytes = sum(sizes[file_name] for file_name in file_names) / 1e6
        message = "Downloading %s (%.0f MB) from %s to %s"
        _logger.warning(message, name, megabytes, constants.ENDPOINT, constants.HF_HUB_CACHE)
        return Path(huggingface_hub.snapshot_download(name, allow_patterns=file_names))
    except InputError:
        raise
    except errors.RepositoryNotFoundError as error:
        raise InputError(f"the model {name} is neither a directory nor available at {constants.ENDPOINT}") from error
    except Exception as error:  # the exception types depend on the HTTP client that huggingface_hub uses
        raise OSError(
            f"cannot download the model {name} from {constants.ENDPOINT} ({_format_cause(error)}): "
            "check the name and the network, or give a model directory with --model"
        ) from error


def _find_downloaded_model(name: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    config_path = try_to_load_from_cache(name, "config.json")
    if not isinstance(config_path, str):
        return None
    directory = Path(config_path).parent
    try:
        file_names = _select_files(name, os.listdir(directory))
    except InputError:  # an interrupted download
        return None
    shard_names = [file_name for file_name in file_names if "-of-" in file_name]
    has_all_shards = all(shard.endswith(f"-of-{len(shard_names):05}.safetensors") for shard in shard_names)
    return directory if has_all_shards else None


def _convert_atomically(model: str, source_directory: Path, output_directory: Path) -> None:
    from facetracks.transforms.transcription.conversion import convert_model

    staging_directory = Path(f"{output_directory}.partial")
    shutil.rmtree(staging_directory, ignore_errors=True)
    staging_directory.mkdir()
    try:
        convert_model(source_directory, staging_directory)
        staging_directory.rename(output_directory)
    except OSError:
        raise
    except Exception as error:  # safetensors and tokenizers raise plain `Exception`s
        raise InputError(f"cannot convert the model {model}: {_format_cause(error)}") from error
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


def _format_cause(error: Exception) -> str:
    first_line, _, _ = str(error).strip().partition("\n")
    return f"{type(error).__name__}: {first_line}"
