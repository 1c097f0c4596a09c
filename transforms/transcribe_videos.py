"""The `TranscribeVideos` transform, which adds the output of a speech recognizer to `captions`."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import apache_beam as beam

from facetracks.transforms import storage
from facetracks.transforms.execution.context import WorkerContext
from facetracks.transforms.execution.events import emit_event
from facetracks.transforms.execution.parallel_flat_map import ParallelFlatMap
from facetracks.transforms.execution.worker_pool import BASE_TIMEOUT_SECONDS, FunctionReference, WorkerError
from facetracks.transforms.tables.commit_log import get_source_id
from facetracks.transforms.tables.index_directory import IndexDirectory
from facetracks.transforms.transcription import WORKER_MODULE
from facetracks.transforms.transcription.commit import commit_transcripts
from facetracks.transforms.transcription.elements import AudioChunk, ChunkResult
from facetracks.transforms.transcription.model_cache import prepare_model, validate_installation
from facetracks.transforms.transcription.options import DEFAULT_MODEL, TranscriptionOptions

_PLAN_VIDEO = FunctionReference("plan_video", WORKER_MODULE)
_TRANSCRIBE_CHUNK = FunctionReference("transcribe_chunk", WORKER_MODULE)
_PLAN_TIMEOUT_SECONDS = 6 * 3600  # planning may scan a whole file, whose size only the worker knows
_TIMEOUT_SECONDS_PER_AUDIO_SECOND = 60


@beam.typehints.with_input_types(str)
@beam.typehints.with_output_types(str)
class TranscribeVideos(beam.PTransform):  # type: ignore[misc]
    """Transcribes the videos of `index` whose ids are the input, and outputs the id of each one that it commits.

    The input must be bounded, and its ids distinct. Videos that need no transcript are skipped, and a rerun resumes
    from checkpoints. An unreadable source, or a worker crash or timeout, fails only its video. The model is prepared
    when the pipeline is built, and again on each machine that lacks it.

    `processes` is the number of worker processes per machine, by default one per CPU, and `threads` the number of
    threads in each. `facetracks.transcribe` describes the other arguments.
    """

    def __init__(
        self,
        index: storage.PathLike,
        *,
        model: str | os.PathLike[str] = DEFAULT_MODEL,
        language: str | None = None,
        visible_speech_only: bool = False,
        force: bool = False,
        processes: int | None = None,
        threads: int = 1,
    ) -> None:
        super().__init__()
        validate_installation()
        self._index_directory = IndexDirectory(storage.resolve_path(index))
        self._options = TranscriptionOptions.from_arguments(model, language, visible_speech_only, force)
        self._processes = processes
        self._thread_count = threads

    def expand(self, video_ids: beam.PCollection) -> beam.PCollection:
        prepare_model(self._options)
        context = WorkerContext.from_pipeline(video_ids.pipeline, self._processes)
        job = _TranscriptionJob(context, self._index_directory, self._options, self._thread_count)
        plan = ParallelFlatMap(job.plan_video, context, key=str)
        transcribe = ParallelFlatMap(job.transcribe_chunk, context, key=_get_element_name)
        return (
            video_ids
            | "Plan" >> plan.with_output_types(Any)
            | "Transcribe" >> transcribe.with_output_types(tuple[str, ChunkResult])
            # The programs of one source share their files, so one step commits them all.
            | "Group by source" >> beam.GroupByKey()
            | "Commit" >> beam.FlatMapTuple(job.commit_source).with_output_types(str)
        )


@dataclass(frozen=True)
class _TranscriptionJob:
    context: WorkerContext
    index_directory: IndexDirectory
    options: TranscriptionOptions
    thread_count: int

    def plan_video(self, video_id: str) -> list[AudioChunk | ChunkResult]:
        arguments = self.index_directory, video_id, self.options
        try:
            return list(self.context.run_in_worker(_PLAN_VIDEO, *arguments, timeout_seconds=_PLAN_TIMEOUT_SECONDS))
        except WorkerError as error:
            return [ChunkResult(video_id, error=str(error))]

    def transcribe_chunk(self, chunk: AudioChunk | ChunkResult) -> list[tuple[str, ChunkResult]]:
        """Return the result of `chunk`, keyed by source. Emit the finished chunk as a progress event."""
        if isinstance(chunk, ChunkResult):
            return [(get_source_id(chunk.video_id), chunk)]
        arguments = self.index_directory, chunk, self.options, self.thread_count
        timeout_seconds = BASE_TIMEOUT_SECONDS + chunk.duration_seconds * _TIMEOUT_SECONDS_PER_AUDIO_SECOND
        try:
            result = self.context.run_in_worker(_TRANSCRIBE_CHUNK, *arguments, timeout_seconds=timeout_seconds)
        except WorkerError as error:
            result = ChunkResult(chunk.video_id, error=str(error))
        emit_event(get_progress_topic(self.index_directory), chunk)
        return [(get_source_id(chunk.video_id), result)]

    def commit_source(self, _source_id: str, results: Iterable[ChunkResult]) -> list[str]:
        with self.context.use_filesystems():
            return commit_transcripts(self.index_directory, results)


def get_progress_topic(index_directory: IndexDirectory) -> str:
    return f"transcribe:{index_directory.path}"


def _get_element_name(element: AudioChunk | ChunkResult) -> str:
    return element.name if isinstance(element, AudioChunk) else element.video_id
