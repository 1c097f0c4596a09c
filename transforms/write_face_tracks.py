"""`WriteFaceTracks`: face tracks to Parquet tables."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import apache_beam as beam

from facetracks.transforms import storage
from facetracks.transforms.decode_frames import attach_index_directory
from facetracks.transforms.execution.context import WorkerContext
from facetracks.transforms.execution.metrics import increment_counter
from facetracks.transforms.execution.parallel_flat_map import ParallelFlatMap
from facetracks.transforms.execution.worker_pool import BASE_TIMEOUT_SECONDS, FunctionReference, WorkerError
from facetracks.transforms.indexing.elements import CommitResult, FaceTracks, LazyPartitions, ScoredRun
from facetracks.transforms.indexing.file_state import FileResult
from facetracks.transforms.tables.index_directory import IndexDirectory

type ResultHandler = Callable[[FileResult], object]

_COMMIT_FILE = FunctionReference("commit_file")


@beam.typehints.with_input_types(FaceTracks)
@beam.typehints.with_output_types(dict[str, Any])
class WriteFaceTracks(beam.PTransform):  # type: ignore[misc]
    """Writes each `FaceTracks` to the index in `output`, and emits its rows of `videos` as dicts.

    A file's rows replace its earlier ones atomically, unless they are less complete. The earlier rows are then emitted
    with the status "failed" and the new error. Retries are safe. `on_result` runs on the workers, for each input file.
    """

    def __init__(
        self, output: storage.PathLike, *, processes: int | None = None, on_result: ResultHandler | None = None
    ) -> None:
        super().__init__()
        self._index_directory = IndexDirectory(storage.resolve_path(output))
        self._processes = processes
        self._on_result = on_result

    def expand(self, files: beam.PCollection[FaceTracks]) -> beam.PCollection[dict[str, Any]]:
        attach_index_directory(files, self._index_directory)  # changes the upstream steps, which need checkpoints
        context = WorkerContext.from_pipeline(files.pipeline, self._processes)
        commit = _CommitFile(self._index_directory, context, self._on_result)
        return files | "Commit" >> ParallelFlatMap(commit, context) | "Count" >> beam.FlatMapTuple(_update_counters)


@dataclass(frozen=True)
class _CommitFile:
    index_directory: IndexDirectory
    context: WorkerContext
    on_result: ResultHandler | None

    def __call__(self, tracks: FaceTracks) -> Iterator[tuple[list[dict[str, Any]], CommitResult]]:
        try:
            result = self._commit(tracks)
        except WorkerError as error:
            task = replace(tracks.task, source=replace(tracks.source, error=str(error)), chunk=None)
            result = self._commit(FaceTracks(task, LazyPartitions((ScoredRun(task),))))

        video_rows = self.index_directory.read_video_rows(result.source_id)
        if result.error:
            failure = {"path": tracks.path, "status": "failed", "error": result.error}
            video_rows = [row | failure for row in video_rows]
        if self.on_result:
            for file_result in tracks.task.plan.results:
                self.on_result(replace(file_result, source_id=result.source_id, error=result.error))
        yield video_rows, result

    def _commit(self, tracks: FaceTracks) -> CommitResult:
        timeout_seconds = BASE_TIMEOUT_SECONDS * (1 + tracks.task.chunk_count)
        result: CommitResult = self.context.run_in_worker(
            _COMMIT_FILE, tracks, self.index_directory, timeout_seconds=timeout_seconds
        )
        return result


def _update_counters(video_rows: list[dict[str, Any]], result: CommitResult) -> list[dict[str, Any]]:
    if result.face_count is not None:
        increment_counter("faces", result.face_count)
        increment_counter("frames", sum(row["frames"] for row in video_rows))
    if result.face_count is not None or result.error:
        increment_counter("failures", sum(row["status"] != "ok" for row in video_rows))
    return video_rows
