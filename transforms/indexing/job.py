"""The planning of a job, from paths to tasks. `DecodeFrames` runs it in a pipeline, and a dry run runs it directly."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from facetracks.transforms import storage
from facetracks.transforms.core.content_digest import Relation, compute_content_digest
from facetracks.transforms.core.errors import UsageError
from facetracks.transforms.core.model_loader import get_model_name
from facetracks.transforms.core.settings import Settings
from facetracks.transforms.core.source_file import SourceFile
from facetracks.transforms.execution.worker_pool import (
    BASE_TIMEOUT_SECONDS,
    MIN_READ_BYTES_PER_SECOND,
    FunctionReference,
    WorkerError,
)
from facetracks.transforms.indexing.identity import IdentifiedFile, identify_file
from facetracks.transforms.indexing.source_plan import IndexRequest, plan_source
from facetracks.transforms.indexing.task import ChunkTask
from facetracks.transforms.tables.catalog import Catalog
from facetracks.transforms.tables.index_directory import IndexDirectory
from facetracks.transforms.tables.indexed_source import IndexedSource

_PLAN_FILE = FunctionReference("plan_file")
_COMPARE_PACKETS = FunctionReference("compare_packets", "facetracks.transforms.video.packet_checksums")
_COMPARE_WITH_ROWS = FunctionReference("compare_with_stored_rows", "facetracks.transforms.indexing.legacy_match")


@dataclass(frozen=True)
class JobPlanner:
    request: IndexRequest
    default_settings: Settings  # for recordings that are not in the index
    index_directory: IndexDirectory | None
    run_in_worker: Callable[..., Any]  # as `WorkerPool.run`

    def identify_file(self, source: SourceFile, catalog: Catalog) -> IdentifiedFile:
        if self.index_directory is None:
            return IdentifiedFile(source)
        return identify_file(source, catalog, self._compare_video)

    def plan_tasks(self, files: Sequence[IdentifiedFile], skip_indexed: bool) -> list[ChunkTask]:
        """Return the tasks for `files`, which have one source id. With `skip_indexed`, only new work gets chunks."""
        task = self._create_file_task(files)
        if task.source.error or (skip_indexed and not task.plan.needs_analysis):
            return [task]
        try:
            get_model_name(task.source.settings)  # raises if a remembered model file is gone
            task = replace(task, source=self._add_content_digest(task.source))
            tasks: list[ChunkTask] = self._run_on_file(_PLAN_FILE, task.source, task)
            error_message = tasks[0].source.error
        except (OSError, UsageError, WorkerError) as error:
            error_message = storage.format_error(error, task.source.path)
        return list(self._create_failed_tasks(files, error_message)) if error_message else tasks

    def _create_file_task(self, files: Sequence[IdentifiedFile]) -> ChunkTask:
        if self.index_directory is None:
            return ChunkTask(files[0].source, storage_options=storage.get_options())
        source, plan = plan_source(files, self.request, self.index_directory.has_all_tables)
        return ChunkTask(source, self.index_directory, plan, storage_options=storage.get_options())

    def _create_failed_tasks(self, files: Sequence[IdentifiedFile], error_message: str) -> Iterable[ChunkTask]:
        """Yield a task for each file, since files without rows are not copies of a recording."""
        for file in files:
            source = replace(file.source, recording_id=None, content=None, error=error_message)
            predecessor = file.stored or file.predecessor
            yield self._create_file_task(
                [IdentifiedFile(source, predecessor=predecessor, obsolete_ids=file.obsolete_ids)]
            )

    def _add_content_digest(self, source: SourceFile) -> SourceFile:
        """Return `source` with its digest, which an unchanged file from release 0.4.0 lacks."""
        if source.content or self.index_directory is None:
            return source
        return replace(source, content=compute_content_digest(source.path, source.location.size)[0])

    def _compare_video(self, source: SourceFile, stored: IndexedSource) -> Relation:
        assert self.index_directory is not None
        function: FunctionReference = _COMPARE_PACKETS
        evidence: object = stored.stream_checksums
        if not evidence:
            function, evidence = _COMPARE_WITH_ROWS, self.index_directory.commit_log.read_files(stored.id)
        try:
            relation: Relation = self._run_on_file(function, source, source.path, evidence)
        except WorkerError:
            return "different"  # planning then meets the same error, and reports it
        return relation

    def _run_on_file(self, function: FunctionReference, source: SourceFile, *arguments: Any) -> Any:
        """Run a function that reads all of `source` in a worker process."""
        timeout_seconds = BASE_TIMEOUT_SECONDS + source.location.size / MIN_READ_BYTES_PER_SECOND
        return self.run_in_worker(function, *arguments, timeout_seconds=timeout_seconds)
