"""`facetracks index`: video files to Parquet tables."""

import json
import os
from collections.abc import Sequence
from contextlib import ExitStack

from facetracks.pipelines.index_job import IndexJob
from facetracks.pipelines.inputs import Inputs, expand_inputs, to_path_list
from facetracks.pipelines.metadata import attach_metadata, match_metadata
from facetracks.pipelines.progress import ProgressCallback
from facetracks.pipelines.runners import create_job_options
from facetracks.pipelines.schedule import attach_schedule, match_schedule
from facetracks.pipelines.summary import Summary as Summary
from facetracks.transforms import storage
from facetracks.transforms.core.errors import UsageError
from facetracks.transforms.core.settings import RequestedSettings, Settings, apply_overrides
from facetracks.transforms.core.source_file import SourceFile, to_absolute_path
from facetracks.transforms.execution.worker_pool import FunctionReference, WorkerPool, get_cpu_count, open_worker_pool
from facetracks.transforms.identification.reindexing import transfer_identities
from facetracks.transforms.indexing.exclusions import is_excluded, normalize_pattern
from facetracks.transforms.indexing.file_state import FileResult, FileState
from facetracks.transforms.indexing.job import JobPlanner
from facetracks.transforms.indexing.source_plan import IndexRequest
from facetracks.transforms.inputs.media_type import is_video
from facetracks.transforms.storage.locks import lock_directory
from facetracks.transforms.tables.catalog import Catalog, load_catalog
from facetracks.transforms.tables.commit_log import get_source_id
from facetracks.transforms.tables.index_directory import IndexDirectory
from facetracks.transforms.tables.stored_settings import read_exclusions, resolve_settings, write_exclusions

_MODEL_LOAD_TIMEOUT_SECONDS = 600


def index(
    inputs: Inputs,
    output: storage.PathLike,
    settings: RequestedSettings = None,
    *,
    metadata: storage.PathLike | None = None,
    schedule: storage.PathLike | None = None,
    exclude: Inputs = (),
    reset_settings: bool = False,
    upgrade: bool = False,
    force: bool = False,
    processes: int | None = None,
    beam_arguments: Sequence[str] = (),
    dry_run: bool = False,
    progress: ProgressCallback | None = None,
) -> Summary:
    """Index files, directories and glob patterns into the directory `output`. Files that are up to date are skipped.

    A bad input raises nothing: it is reported in the summary, and never costs rows that the index has. `settings` is a
    `Settings`, or a mapping of some of its fields; the index remembers the others, and the patterns in `exclude`,
    until `reset_settings`. `metadata` is a sheet of the user's own columns, and `schedule` one of the programs within
    each video; with either, `inputs` may be empty.
    `upgrade` replaces rows from an earlier algorithm, and `force` all rows. With `dry_run`, nothing is written.
    """
    index_directory = open_index_directory(output, processes)
    named_settings = apply_overrides(Settings(), settings)  # raises if one is invalid
    request = IndexRequest(named_settings if reset_settings else settings, upgrade, force)
    input_names = to_path_list(inputs)
    if not (input_names or metadata or schedule or exclude):
        raise UsageError("inputs (INPUT) must name at least one file, directory or pattern")
    with ExitStack() as stack:
        pool = stack.enter_context(open_worker_pool(processes or get_cpu_count()))
        options = create_job_options(beam_arguments)
        stack.enter_context(storage.use_options(storage.get_storage_options(options)))

        paths, ignored_paths = expand_inputs(
            input_names, lambda path: is_video(path, index_directory.work_directory, pool)
        )
        if not paths and input_names:
            raise UsageError(f"there is no video among the inputs ({len(ignored_paths)} other files)")
        default_settings = resolve_settings(index_directory, request.settings)
        if paths:
            validate_models(default_settings, pool, settings)
        exclusions = [] if reset_settings else list(read_exclusions(index_directory))
        exclusions += map(normalize_pattern, to_path_list(exclude))
        sources, excluded_paths = _create_sources(paths, default_settings, exclusions)
        job = IndexJob(JobPlanner(request, default_settings, index_directory, pool.run), index_directory)

        results = job.predict_results(sources) if dry_run or metadata or schedule else []
        sheet = schedule_sheet = None
        final_catalog = Catalog(())  # a dry run reports no totals
        if metadata or schedule:  # before the work, so that an unusable sheet fails at once
            catalog = load_catalog(index_directory, may_write_cache=False)
            sheet = match_metadata(metadata, catalog, results) if metadata else None
            schedule_sheet = match_schedule(schedule, catalog, results) if schedule else None
        if not dry_run:
            stack.enter_context(lock_directory(index_directory.work_directory))
            write_exclusions(index_directory, exclusions)
            results, final_catalog = job.run(sources, options, processes, progress)
            replaced_ids = {result.source_id for result in results if result.source_id and result.state.needs_analysis}
            transfer_identities(index_directory, replaced_ids)
            sheet = attach_metadata(metadata, index_directory, results) if metadata else None
            schedule_sheet = attach_schedule(schedule, index_directory, results) if schedule else None

        caption_paths = {file.path for source in sources for file in source.sidecar_files}
        ignored_paths -= {storage.redact_path(storage.resolve_path(path)) for path in caption_paths}
        summary = Summary(storage.redact_path(index_directory.path), {}, len(ignored_paths))
        summary.remembered_settings = _get_differences(default_settings, named_settings)
        _add_results(summary, results, final_catalog)
    summary.states |= dict.fromkeys(excluded_paths, FileState.EXCLUDED)
    if sheet:
        matched_ids = {get_source_id(key) for key in sheet.rows}
        summary.paths_without_metadata = [result.path for result in results if result.source_id not in matched_ids]
        summary.metadata_video_count = len(sheet.rows)
        summary.unmatched_metadata_rows = sheet.unmatched_rows
    if schedule_sheet:
        summary.schedule_row_count = sum(map(len, schedule_sheet.rows.values()))
        summary.unmatched_schedule_rows = sorted(schedule_sheet.unmatched_rows)
    return summary


def open_index_directory(output: storage.PathLike, processes: int | None) -> IndexDirectory:
    """Validate the arguments that `index` and `watch` share, and return the output directory."""
    path = storage.resolve_path(output)
    if os.path.exists(path) and not os.path.isdir(path):
        raise UsageError(f"output must be a directory, but {path} is a file")
    if processes is not None and processes < 1:
        raise UsageError(f"processes (--workers) must be at least 1, got {processes}")
    return IndexDirectory(path)


def validate_models(settings: Settings, pool: WorkerPool, requested: RequestedSettings) -> None:
    """Raise `UsageError` if one of the user's models is unusable. The index supplied those not in `requested`."""
    try:
        if settings.model or settings.embedder:
            pool.run(FunctionReference("warm_up"), settings, timeout_seconds=_MODEL_LOAD_TIMEOUT_SECONDS)
    except UsageError as error:
        named_settings = apply_overrides(Settings(), requested)
        if (settings.model, settings.embedder) == (named_settings.model, named_settings.embedder):
            raise
        raise UsageError(f"{error} (the index remembers its models: name others, or pass --reset-settings)") from error


def _create_sources(paths: list[str], settings: Settings, exclusions: list[str]) -> tuple[list[SourceFile], list[str]]:
    """Return a source for each file, with its symbolic links, and the redacted paths of the excluded files."""
    names_by_path: dict[str, list[str]] = {}
    for path in paths:
        names_by_path.setdefault(storage.redact_path(storage.resolve_path(path)), []).append(to_absolute_path(path))
    excluded_paths = [path for path, names in names_by_path.items() if is_excluded([path, *names], exclusions)]
    for path in excluded_paths:
        del names_by_path[path]

    def create_source(path: str) -> SourceFile:
        return SourceFile.from_path(names_by_path[path][0], settings, names_by_path[path])

    sources_by_path = storage.map_concurrently(create_source, names_by_path, any(map(storage.is_url, paths)))
    return list(sources_by_path.values()), excluded_paths


def _get_differences(settings: Settings, reference: Settings) -> dict[str, object]:
    reference_values = json.loads(reference.to_json())
    return {name: value for name, value in json.loads(settings.to_json()).items() if value != reference_values[name]}


def _add_results(summary: Summary, results: list[FileResult], catalog: Catalog) -> None:
    """Add `results` to `summary`, and once the totals of each of their recordings that `catalog` has."""
    counted_ids = set()
    for result in results:
        summary.states[result.path] = result.state
        if result.detail:
            summary.details[result.path] = result.detail
    for result in sorted(results, key=lambda result: result.state is FileState.COPY):
        if result.error:
            summary.failed.append((result.path, result.error))
        elif (stored := catalog.sources.get(result.source_id or "")) and stored.id not in counted_ids:
            counted_ids.add(stored.id)
            summary.add_rows(result.path, stored.totals, is_skipped=not result.state.needs_analysis)
