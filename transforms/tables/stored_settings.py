"""The settings and exclusion patterns that an index remembers."""

import json
from collections import Counter
from collections.abc import Iterable
from typing import Any

from facetracks.transforms import storage
from facetracks.transforms.core.errors import InputError
from facetracks.transforms.core.settings import RequestedSettings, Settings, apply_overrides
from facetracks.transforms.tables.catalog import load_catalog
from facetracks.transforms.tables.index_directory import IndexDirectory


def resolve_settings(index_directory: IndexDirectory, requested: RequestedSettings) -> Settings:
    """Return the settings for a new video: the requested fields, and the remembered values of the others."""
    if isinstance(requested, Settings):
        return requested
    if values := _read_document(index_directory).get("settings"):
        return apply_overrides(Settings(**values), requested)
    # Release 0.4.0 stored settings only with each video.
    sources = load_catalog(index_directory, may_write_cache=False).sources.values()
    counts = Counter(source.settings_json for source in sources if source.has_frames)
    return apply_overrides(Settings.from_json(counts.most_common(1)[0][0]) if counts else Settings(), requested)


def remember_settings(index_directory: IndexDirectory, requested: RequestedSettings) -> None:
    """Make `requested` the default for later jobs. Call this only once it has produced rows."""
    _update_document(index_directory, "settings", json.loads(resolve_settings(index_directory, requested).to_json()))


def read_exclusions(index_directory: IndexDirectory) -> tuple[str, ...]:
    return tuple(_read_document(index_directory).get("exclude", ()))


def write_exclusions(index_directory: IndexDirectory, patterns: Iterable[str]) -> None:
    _update_document(index_directory, "exclude", list(dict.fromkeys(patterns)))


def _read_document(index_directory: IndexDirectory) -> dict[str, Any]:
    path = index_directory.settings_path
    try:
        return dict(json.loads(storage.read_bytes(path)))
    except FileNotFoundError, NotADirectoryError:
        return {}
    except (ValueError, TypeError) as error:
        raise InputError(f"{storage.redact_path(path)} is not a JSON object ({error}): repair or delete it") from error


def _update_document(index_directory: IndexDirectory, key: str, value: object) -> None:
    with index_directory.commit_log.lock():
        document = _read_document(index_directory)
        if document.get(key, []) != value:
            data = json.dumps(document | {key: value}, indent=2).encode()
            storage.write_atomically(index_directory.settings_path, data, index_directory.commit_log.directory)
