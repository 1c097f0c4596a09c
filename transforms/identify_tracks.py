"""The `IdentifyTracks` transform, which writes the tables `embeddings` and `identities`."""

from collections.abc import Iterable
from dataclasses import dataclass

import apache_beam as beam

from facetracks.transforms import storage
from facetracks.transforms.core.errors import InputError
from facetracks.transforms.execution.context import WorkerContext
from facetracks.transforms.execution.events import emit_event
from facetracks.transforms.execution.parallel_flat_map import ParallelFlatMap
from facetracks.transforms.execution.worker_pool import FunctionReference, WorkerError
from facetracks.transforms.identification import WORKER_MODULE
from facetracks.transforms.identification.embedder_selection import select_embedder
from facetracks.transforms.identification.job_result import JobResult
from facetracks.transforms.tables.commit_log import get_source_id
from facetracks.transforms.tables.index_directory import IndexDirectory

type _SourceError = tuple[str, str]  # a source id and a message

_EMBED_SOURCE = FunctionReference("embed_source", WORKER_MODULE)
_UPDATE_INDEX = FunctionReference("update_index", WORKER_MODULE)
_TIMEOUT_SECONDS = 6 * 3600  # only the worker knows the size of a source, or of the index
_GROUPING_KEY = "all"


@beam.typehints.with_input_types(str)
class IdentifyTracks(beam.PTransform):  # type: ignore[misc]
    """Embeds the tracks of the videos of `index` whose ids are the input, and then groups all embedded tracks.

    The input must be bounded, and may be empty. Sources are embedded in parallel, and those that have embeddings are
    skipped, so a rerun resumes. One worker then groups the tracks. The output is one `JobResult`, which lists each
    source that failed by a damaged table, or a worker crash or timeout.

    `processes` is the number of worker processes per machine. `facetracks.identify` describes the other arguments.
    """

    def __init__(
        self,
        index: storage.PathLike,
        *,
        embedder: storage.PathLike | None = None,
        regroup: bool = False,
        processes: int | None = None,
    ) -> None:
        super().__init__()
        self._index_directory = IndexDirectory(storage.resolve_path(index))
        self._embedder = embedder
        self._regroup = regroup
        self._processes = processes

    def expand(self, video_ids: beam.PCollection) -> beam.PCollection:
        context = WorkerContext.from_pipeline(video_ids.pipeline, self._processes)
        with context.use_filesystems():
            embedder_id = select_embedder(self._index_directory, self._embedder)
        job = _IdentificationJob(context, self._index_directory, embedder_id, self._regroup)
        errors = (
            video_ids
            | "Key by source" >> beam.Map(lambda video_id: (get_source_id(video_id), 0))
            | "Deduplicate" >> beam.GroupByKey()
            | beam.Keys()
            | "Embed" >> ParallelFlatMap(job.embed_source, context, key=str)
        )
        # Grouping must also run if there is no error.
        no_errors = video_ids.pipeline | "Start" >> beam.Create([(_GROUPING_KEY, [])], reshuffle=False)
        return (
            (errors, no_errors)
            | beam.Flatten().with_output_types(tuple[str, list[tuple[str, str]]])
            | "Wait for all sources" >> beam.GroupByKey()
            | beam.Values()
            | "Group" >> ParallelFlatMap(job.update_index, context).with_output_types(JobResult)
        )


@dataclass(frozen=True)
class _IdentificationJob:
    context: WorkerContext
    index_directory: IndexDirectory
    embedder_id: str
    regroup: bool

    def embed_source(self, source_id: str) -> list[tuple[str, list[_SourceError]]]:
        """Return the source's error, if it has one. Emit its id as a progress event."""
        errors = []
        try:
            arguments = self.index_directory, source_id, self.embedder_id
            self.context.run_in_worker(_EMBED_SOURCE, *arguments, timeout_seconds=_TIMEOUT_SECONDS)
        except (InputError, WorkerError) as error:
            errors.append((source_id, str(error)))
        emit_event(get_progress_topic(self.index_directory), source_id)
        return [(_GROUPING_KEY, errors)]

    def update_index(self, error_lists: Iterable[list[_SourceError]]) -> list[JobResult]:
        errors = dict(error for errors in error_lists for error in errors)
        thread_count = self.context.pool_handle.get_pool().size  # the other workers are idle now
        arguments = self.index_directory, self.embedder_id, self.regroup, errors, thread_count
        return [self.context.run_in_worker(_UPDATE_INDEX, *arguments, timeout_seconds=_TIMEOUT_SECONDS)]


def get_progress_topic(index_directory: IndexDirectory) -> str:
    return f"identify:{index_directory.path}"
