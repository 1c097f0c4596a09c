"""The `MeasureAudioLevels` transform, which prepares an export to cut at the pauses in the audio."""

from contextlib import suppress
from functools import partial

import apache_beam as beam

from facetracks.transforms.execution.context import WorkerContext
from facetracks.transforms.execution.events import emit_event
from facetracks.transforms.execution.parallel_flat_map import ParallelFlatMap
from facetracks.transforms.execution.worker_pool import (
    BASE_TIMEOUT_SECONDS,
    MIN_READ_BYTES_PER_SECOND,
    FunctionReference,
    WorkerError,
)
from facetracks.transforms.export.audio_levels import LevelRequest

_MEASURE_LEVELS = FunctionReference("measure_levels", "facetracks.transforms.export.level_measurement")


@beam.typehints.with_input_types(LevelRequest)
@beam.typehints.with_output_types(str)
class MeasureAudioLevels(beam.PTransform):  # type: ignore[misc]
    """Cache the audio levels of each request's video in its corpus, and output the video's id.

    An unreadable source gets no levels, and `ExtractClips` reports it. Processing a request again is safe. Each
    finished request is also emitted as an event whose topic is the corpus path.
    """

    def __init__(self, processes: int | None = None) -> None:
        super().__init__()
        self._processes = processes

    def expand(self, requests: beam.PCollection) -> beam.PCollection:
        context = WorkerContext.from_pipeline(requests.pipeline, self._processes)
        measure = ParallelFlatMap(partial(_measure, context), context, key=lambda request: request.video["video_id"])
        return requests | "Measure" >> measure.with_input_types(LevelRequest).with_output_types(str)


def _measure(context: WorkerContext, request: LevelRequest) -> list[str]:
    video = request.video
    timeout_seconds = BASE_TIMEOUT_SECONDS + video["source_size"] / MIN_READ_BYTES_PER_SECOND + video["duration"]
    with suppress(WorkerError):
        context.run_in_worker(_MEASURE_LEVELS, request, timeout_seconds=timeout_seconds)
    emit_event(request.corpus.path, request)
    return [video["video_id"]]
