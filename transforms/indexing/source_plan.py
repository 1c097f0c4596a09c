"""Decides what a job must do for the input files of one recording."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from facetracks.models.registry import get_bundled_model_name
from facetracks.transforms.captions.sidecar import find_sidecar_files
from facetracks.transforms.core.errors import UsageError
from facetracks.transforms.core.model_loader import get_model_name
from facetracks.transforms.core.settings import RequestedSettings, Settings, apply_overrides
from facetracks.transforms.core.source_file import ALGORITHM_VERSION, SourceFile, restore_path, stat_location
from facetracks.transforms.indexing.file_state import FileResult, FileState
from facetracks.transforms.indexing.identity import REWRITTEN, IdentifiedFile, has_content, is_truncated
from facetracks.transforms.tables.indexed_source import IndexedSource

_MODEL_PATH_SETTINGS = ("model", "embedder")  # compared by content, through the model name


@dataclass(frozen=True)
class IndexRequest:
    """What the user asked of a job."""

    settings: RequestedSettings = None
    upgrade: bool = False  # whether to replace outdated rows
    force: bool = False  # whether to replace all rows


@dataclass(frozen=True)
class SourcePlan:
    """The work on one recording, apart from its chunks."""

    request: IndexRequest = field(default_factory=IndexRequest)
    needs_analysis: bool = True
    needs_update: bool = False  # whether its location, copies or caption files have changed
    results: tuple[FileResult, ...] = ()  # for each input file, if the work succeeds
    predecessor: IndexedSource | None = None  # see `IdentifiedFile`
    obsolete_ids: tuple[str, ...] = ()


def plan_source(
    files: Sequence[IdentifiedFile], request: IndexRequest, has_all_tables: Callable[[str], bool]
) -> tuple[SourceFile, SourcePlan]:
    """Return the file that stands for `files`, which have one source id, and the plan for it.

    `has_all_tables` is that method of the `IndexDirectory`, or an equivalent.
    """
    file = _select_primary_file(files)
    source, stored = file.source, file.stored
    if stored:
        source = replace(source, settings=_select_settings(stored, request, source.settings))
    state, detail = _get_state(replace(file, source=source), request, has_all_tables)

    path = source.location.path
    results = [
        FileResult(path, state, detail, source.id)
        if other.source.path == source.path
        else FileResult(other.source.location.path, FileState.COPY, f"same as {path}", source.id)
        for other in files
    ]
    obsolete_ids = {obsolete_id for other in files for obsolete_id in other.obsolete_ids} - {source.id}
    needs_update = stored is not None and (
        not source.location.matches(stored.location)
        or (source.copies, source.link_paths) != (stored.copies, stored.link_paths)
        or source.captions_fingerprint != stored.captions_fingerprint
    )
    plan = SourcePlan(request, state.needs_analysis, needs_update, tuple(results), file.predecessor, (*obsolete_ids,))
    return source, plan


def _rank_file(file: IdentifiedFile) -> tuple[bool, int, bool, str]:
    """Sort first the files that have changed, then the longest, then those with captions."""
    return not file.change, -file.source.location.size, not file.source.sidecar_files, file.source.path


def _select_primary_file(files: Sequence[IdentifiedFile]) -> IdentifiedFile:
    """Return the file whose path goes in `videos`, with the others as its copies. An indexed path keeps that role."""
    file = min(files, key=_rank_file)
    if file.source.error:
        return file
    sources_by_path = {other.source.location.path: other.source for other in files}
    source = file.source
    content = source.content or next((other.source.content for other in files if other.source.content), None)
    locations = [other.location for other in sources_by_path.values()]

    if (stored := file.stored) and not file.change:
        stored_path = stored.location.path
        link_paths = {*stored.link_paths, *(link for other in files for link in other.source.link_paths)}
        if stored_path in sources_by_path:
            source = sources_by_path[stored_path]
        elif has_content(stored.location, content):
            source = SourceFile.from_path(restore_path(stored_path), source.settings)
        if link_paths != set(source.link_paths):
            source = SourceFile.from_path(source.path, source.settings, link_paths)
        if source.location.size != stored.location.size:  # only a copy with other bytes is left
            file, content = replace(file, change=REWRITTEN), None
        known_paths = {*sources_by_path, source.location.path}
        for location in (location for location in stored.locations if location.path not in known_paths):
            if has_content(location, content):
                locations.append(stat_location(location.path) or location)
            elif is_truncated(location, content):  # otherwise the next job would take it for a new recording
                locations.append(location)

    copies = tuple(sorted(location for location in locations if location.path != source.location.path))
    sidecars_of_copies = (find_sidecar_files(restore_path(copy.path)) for copy in copies)
    sidecar_files = source.sidecar_files or next(filter(None, sidecars_of_copies), ())
    source = replace(source, recording_id=file.source.id, content=content, copies=copies, sidecar_files=sidecar_files)
    return replace(file, source=source)


def _select_settings(stored: IndexedSource, request: IndexRequest, default_settings: Settings) -> Settings:
    """Return the settings for an indexed recording: its own, except for those that the user named."""
    settings = apply_overrides(stored.settings, request.settings)
    if settings.fast and not stored.settings.fast:
        settings = stored.settings
    staged_models = default_settings.staged_models
    return settings if settings.staged_models == staged_models else replace(settings, staged_models=staged_models)


def _get_state(
    file: IdentifiedFile, request: IndexRequest, has_all_tables: Callable[[str], bool]
) -> tuple[FileState, str | None]:
    """Return the state of the primary file, and a description of what has changed."""
    source, stored = file.source, file.stored
    if file.predecessor and source.error:
        return FileState.OFFLINE, None
    if file.predecessor:
        return FileState.CHANGED, f"a different recording; {file.predecessor.id} stays until `remove --missing`"
    if stored is None:
        return FileState.RETRY if file.obsolete_ids else FileState.NEW, None
    if file.change:
        return FileState.CHANGED, file.change
    if stored.fingerprint is None or not has_all_tables(stored.id):
        return FileState.RETRY, None
    if changes := _list_setting_changes(stored, source.settings):
        return FileState.CHANGED, ", ".join(changes)
    is_outdated = _is_outdated(stored)
    if request.force or (request.upgrade and is_outdated):
        return FileState.CHANGED, "--force" if request.force else "--upgrade"
    if source.location.path != stored.location.path:
        return FileState.MOVED, f"from {stored.location.path}"
    if source.captions_fingerprint != stored.captions_fingerprint:
        return FileState.CAPTIONS, None
    if not source.location.matches(stored.location):
        return FileState.TOUCHED, None
    is_fast_declined = apply_overrides(stored.settings, request.settings).fast and not source.settings.fast
    detail = "--fast never replaces full rows" if is_fast_declined else None
    return FileState.OUTDATED if is_outdated else FileState.DONE, detail


def _list_setting_changes(stored: IndexedSource, settings: Settings) -> list[str]:
    if settings == stored.settings and not (settings.model or settings.embedder):  # the usual case, which must be fast
        return []
    old_values = json.loads(stored.settings.to_json())
    new_values = json.loads(settings.to_json())
    del new_values["caption_encoding"]  # it needs no decoding, and is part of the captions fingerprint
    changed_names = [name for name in new_values if new_values[name] != old_values[name]]
    try:
        has_same_models = get_model_name(settings).split("+")[1:] == stored.model_name.split("+")[1:]
    except UsageError:  # a remembered model file is gone, which matters only if it is needed
        has_same_models = not set(changed_names) & set(_MODEL_PATH_SETTINGS)
    if has_same_models:
        changed_names = [name for name in changed_names if name not in _MODEL_PATH_SETTINGS]
    changes = [f"{name} {old_values[name]} -> {new_values[name]}" for name in changed_names]
    return changes or ([] if has_same_models else ["the model file has changed"])


def _is_outdated(stored: IndexedSource) -> bool:
    bundled_name = stored.model_name.partition("+")[0]
    method = bundled_name.rpartition("-")[0]
    return stored.algorithm_version != ALGORITHM_VERSION or bundled_name != get_bundled_model_name(method)
