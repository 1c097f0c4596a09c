"""Runs `IndexVideos` on the files that need it, in batches, and collects a result for every file."""

import json
import os
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

from facetracks.pipelines.index_progress import IndexProgress
from facetracks.pipelines.progress import ProgressCallback
from facetracks.pipelines.runners import run_pipeline
from facetracks.transforms import storage
from facetracks.transforms.core.content_digest import compute_header_hashes
from facetracks.transforms.core.settings import apply_overrides
from facetracks.transforms.core.source_file import SourceFile, compute_digest
from facetracks.transforms.execution.worker_pool import get_cpu_count
from facetracks.transforms.indexing.file_state import FileResult, FileState
from facetracks.transforms.indexing.identity import IdentifiedFile, identify_by_location
from facetracks.transforms.indexing.job import JobPlanner
from facetracks.transforms.indexing.source_plan import SourcePlan, plan_source
from facetracks.transforms.tables.catalog import Catalog, load_catalog
from facetracks.transforms.tables.index_directory import IndexDirectory
from facetracks.transforms.tables.stored_settings import remember_settings

# A job commits after each batch, which bounds its memory and checkpoints. One process plans each file and one commits
# it, so a batch must grow with the number of processes.
_FILES_PER_PROCESS = 100
_BYTES_PER_PROCESS = 10e9
_MAX_CATALOG_LOADS = 20  # each batch loads the catalog, so batches of small files also grow with the index
_MIN_LISTED_FRACTION = 0.01  # of the index; the tables of fewer recordings are checked faster one by one
_ASSUMED_CLUSTER_PROCESSES = 200  # not every runner reports its size


@dataclass(frozen=True)
class IndexJob:
    planner: JobPlanner
    index_directory: IndexDirectory

    def predict_results(self, sources: list[SourceFile]) -> list[FileResult]:
        """Return the results of a dry run, in the order of `sources`. Only files that may be known are read."""
        catalog = load_catalog(self.index_directory, may_write_cache=False)
        files = [identify_by_location(source, catalog) for source in sources]
        size_counts = Counter(source.location.size for source in sources)
        for position, file in enumerate(files):
            if not file.stored and (size_counts[file.source.location.size] > 1 or _may_be_known(file.source, catalog)):
                files[position] = self.planner.identify_file(file.source, catalog)
        results = {
            result.path: replace(result, error=source.error)
            for source, plan in self._plan_recordings(files, len(catalog.sources))
            for result in plan.results
        }
        return [results[source.location.path] for source in sources]

    def run(
        self, sources: list[SourceFile], options: Any, processes: int | None, progress: ProgressCallback | None
    ) -> tuple[list[FileResult], Catalog]:
        """Index `sources`. Return their results in the same order, and the new catalog. The caller holds the lock."""
        self.index_directory.commit_log.finish_all_commits()
        catalog = load_catalog(self.index_directory)
        files = [identify_by_location(source, catalog) for source in sources]
        request = self.planner.request
        results: dict[str, FileResult] = {}
        is_request_stored = False
        for source, plan in self._plan_recordings((file for file in files if file.stored), len(catalog.sources)):
            if not (plan.needs_analysis or plan.needs_update or plan.obsolete_ids):
                results |= {result.path: result for result in plan.results}
                self._delete_leftover_checkpoints(source)
                is_request_stored |= source.settings == apply_overrides(source.settings, request.settings)
        if is_request_stored and request.settings:  # a commit does this too, but there may be none
            remember_settings(self.index_directory, request.settings)

        pending_sources = [source for source in sources if source.location.path not in results]
        new_results = self._run_batches(pending_sources, len(catalog.sources), options, processes, progress)
        results |= {result.path: result for result in new_results}
        ordered_results = [
            results.get(path) or FileResult(path, FileState.RETRY, error="the runner finished without indexing it")
            for path in (source.location.path for source in sources)
        ]
        return ordered_results, load_catalog(self.index_directory) if pending_sources else catalog

    def _plan_recordings(
        self, files: Iterable[IdentifiedFile], indexed_count: int
    ) -> Iterator[tuple[SourceFile, SourcePlan]]:
        files_by_id = defaultdict(list)
        for file in files:
            files_by_id[file.source.id].append(file)
        has_all_tables: Callable[[str], bool] = self.index_directory.has_all_tables
        if len(files_by_id) > _MIN_LISTED_FRACTION * indexed_count > 0:
            has_all_tables = self.index_directory.list_complete_sources(files_by_id).__contains__
        for recording_files in files_by_id.values():
            yield plan_source(recording_files, self.planner.request, has_all_tables)

    def _delete_leftover_checkpoints(self, source: SourceFile) -> None:
        """Clean up after a job that was killed just after its commit. On an object store, another may be running."""
        if not storage.is_url(self.index_directory.path):
            self.index_directory.delete_checkpoints(source.id)

    def _run_batches(
        self,
        sources: list[SourceFile],
        indexed_count: int,
        options: Any,
        processes: int | None,
        progress: ProgressCallback | None,
    ) -> list[FileResult]:
        import apache_beam as beam

        from facetracks.transforms.execution.context import is_local_runner
        from facetracks.transforms.index_videos import IndexVideos

        # A cluster returns no elements to this process, so the workers write each result to a file.
        results_directory = self.index_directory.get_work_directory("results")
        if storage.is_url(results_directory):  # without a lock, other jobs may be using it too
            results_directory = storage.join_path(results_directory, uuid.uuid4().hex)
        storage.delete_directory(results_directory)
        request = self.planner.request
        process_count = (processes or get_cpu_count()) if is_local_runner(options) else _ASSUMED_CLUSTER_PROCESSES
        results: list[FileResult] = []
        index_progress = IndexProgress(sources, progress)
        for batch in split_into_batches(sources, process_count, indexed_count):
            paths = [os.fsencode(path) for source in batch for path in (source.path, *source.link_paths)]
            transform = IndexVideos(
                self.index_directory.path,
                request.settings,
                processes,
                upgrade=request.upgrade,
                force=request.force,
                on_result=partial(_write_result, results_directory),
            )
            with index_progress.track_batch(batch, self.index_directory, is_local_runner(options)):
                run_pipeline(options, beam.Create(paths, reshuffle=False) | transform)
            results += _take_results(results_directory)
        return results


def _may_be_known(source: SourceFile, catalog: Catalog) -> bool:
    path, size, _ = source.location
    if catalog.find_by_path(path) or catalog.find_unhashed(size):
        return True
    try:
        return bool(catalog.find_by_header(compute_header_hashes(source.path, size)))
    except OSError:
        return True  # so that the error is reported


def _write_result(directory: str, result: FileResult) -> None:
    data = json.dumps(asdict(result) | {"state": result.state.value}).encode()
    storage.write_atomically(storage.join_path(directory, f"{compute_digest(result.path)}.json"), data, directory)


def _take_results(directory: str) -> list[FileResult]:
    paths = [path for path in storage.list_files(directory) if path.endswith(".json")]
    documents = [json.loads(storage.read_bytes(path)) for path in paths]
    storage.delete_directory(directory)
    return [FileResult(**document | {"state": FileState(document["state"])}) for document in documents]


def split_into_batches(
    sources: list[SourceFile], process_count: int, indexed_count: int = 0
) -> Iterator[list[SourceFile]]:
    max_file_count = max(process_count * _FILES_PER_PROCESS, (indexed_count + len(sources)) // _MAX_CATALOG_LOADS)
    batch = []
    batch_bytes = 0
    for source in sources:
        batch.append(source)
        batch_bytes += source.size or 0
        if len(batch) == max_file_count or batch_bytes >= process_count * _BYTES_PER_PROCESS:
            yield batch
            batch = []
            batch_bytes = 0
    if batch:
        yield batch
