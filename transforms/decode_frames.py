"""`DecodeFrames`: paths to runs of frames."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import apache_beam as beam
from apache_beam.io.fileio import ReadableFile
from apache_beam.io.filesystem import FileMetadata

from facetracks.transforms import storage
from facetracks.transforms.core.model_loader import stage_models
from facetracks.transforms.core.settings import RequestedSettings, Settings, apply_overrides
from facetracks.transforms.core.source_file import SourceFile, to_absolute_path
from facetracks.transforms.execution.context import WorkerContext, is_local_runner
from facetracks.transforms.execution.parallel_flat_map import ParallelFlatMap, find_upstream_functions, redistribute
from facetracks.transforms.indexing.elements import FrameRun, LazyFrames
from facetracks.transforms.indexing.exclusions import is_excluded
from facetracks.transforms.indexing.identity import IdentifiedFile
from facetracks.transforms.indexing.job import JobPlanner
from facetracks.transforms.indexing.source_plan import IndexRequest
from facetracks.transforms.tables.catalog import Catalog, ReloadingCatalog
from facetracks.transforms.tables.index_directory import IndexDirectory
from facetracks.transforms.tables.stored_settings import read_exclusions, resolve_settings


@beam.typehints.with_output_types(FrameRun)
class DecodeFrames(beam.PTransform):  # type: ignore[misc]
    """Divides video files into `FrameRun`s, whose frames are decoded when they are used.

    The input is paths, or results of `fileio.MatchFiles` or `fileio.ReadMatches`. Unbounded input needs windows.
    Repeated paths count once, and so do identical files if the pipeline writes an index.

    `settings` travel with the elements, and govern all later transforms. If they are None or a mapping, the index of
    the downstream `WriteFaceTracks` supplies the rest. `processes` is the number of worker processes per machine.
    """

    def __init__(self, settings: RequestedSettings = None, *, processes: int | None = None) -> None:
        super().__init__()
        self._request = IndexRequest(settings)
        self._default_settings = apply_overrides(Settings(), settings)
        self._processes = processes

    def expand(self, paths: beam.PCollection[Any]) -> beam.PCollection[FrameRun]:
        context = WorkerContext.from_pipeline(paths.pipeline, self._processes)
        planner = JobPlanner(self._request, self._default_settings, None, context.run_in_worker)
        runs = (
            paths
            | "Key by path" >> beam.Map(_key_by_path).with_output_types(tuple[str, bytes])
            | "Group links" >> beam.GroupByKey()
            | "Identify" >> ParallelFlatMap(_IdentifyFile(planner, context), context).with_output_types(tuple[str, Any])
            | "Group copies" >> beam.GroupByKey()
            | "Plan" >> ParallelFlatMap(_PlanRecording(planner), context)
        )
        return redistribute(runs, lambda run: run.task.id)


def attach_index_directory(
    elements: beam.PCollection[Any], index_directory: IndexDirectory, request: IndexRequest | None = None
) -> None:
    """Set the index of each `DecodeFrames` upstream of `elements` that has none, and stage its models there.

    Settings, checkpoints and staged models are in that directory, but only the last of the six transforms is given it.
    `IndexVideos` also passes its `request`. It has no user steps, so it need not open files that are up to date.
    """
    for step in find_upstream_functions(elements):
        if isinstance(step, _IdentifyFile) and step.catalog is None:
            step.attach(index_directory, is_local_runner(elements.pipeline.options))
        elif isinstance(step, _PlanRecording) and step.planner.index_directory is None:
            step.attach(index_directory, request)


def _key_by_path(file: Any) -> tuple[str, bytes]:
    """Return the redacted real path, and the path as given. That is bytes, since Beam cannot encode non-UTF-8 text."""
    if isinstance(file, ReadableFile):
        file = file.metadata
    if isinstance(file, FileMetadata):
        file = file.path
    path = os.fsdecode(file)
    return storage.redact_path(storage.resolve_path(path)), os.fsencode(to_absolute_path(path))


@dataclass
class _IdentifyFile:
    planner: JobPlanner
    context: WorkerContext
    catalog: ReloadingCatalog | None = None
    exclusions: tuple[str, ...] = ()

    def attach(self, index_directory: IndexDirectory, is_local: bool) -> None:
        with self.context.use_filesystems():
            settings = resolve_settings(index_directory, self.planner.request.settings)
            if not is_local:
                settings = stage_models(index_directory.model_directory, settings)
            self.exclusions = read_exclusions(index_directory)
        self.planner = replace(self.planner, default_settings=settings, index_directory=index_directory)
        self.catalog = ReloadingCatalog(index_directory)

    def __call__(self, group: tuple[str, Iterable[bytes]]) -> Iterator[tuple[str, IdentifiedFile]]:
        resolved_path, encoded_paths = group
        paths = sorted(map(os.fsdecode, encoded_paths))
        if not is_excluded([resolved_path, *paths], self.exclusions):
            source = SourceFile.from_path(paths[0], self.planner.default_settings, paths)
            file = self.planner.identify_file(source, self.catalog.get_catalog() if self.catalog else Catalog(()))
            yield file.source.id, file


@dataclass
class _PlanRecording:
    planner: JobPlanner
    skip_indexed: bool = False

    def attach(self, index_directory: IndexDirectory, request: IndexRequest | None) -> None:
        self.planner = replace(self.planner, request=request or self.planner.request, index_directory=index_directory)
        self.skip_indexed = request is not None

    def __call__(self, group: tuple[str, Iterable[IdentifiedFile]]) -> Iterator[FrameRun]:
        _, files = group
        for task in self.planner.plan_tasks(list(files), self.skip_indexed):
            yield FrameRun(task, LazyFrames(task))
