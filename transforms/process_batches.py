"""The `ProcessBatches` transform, the base of those that cut clips from indexed sources."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import apache_beam as beam

from facetracks.transforms.execution.context import WorkerContext
from facetracks.transforms.execution.parallel_flat_map import ParallelFlatMap
from facetracks.transforms.execution.worker_pool import (
    BASE_TIMEOUT_SECONDS,
    MIN_READ_BYTES_PER_SECOND,
    FunctionReference,
    WorkerError,
)
from facetracks.transforms.export.clips import Row
from facetracks.transforms.video.stream_info import VideoStreamInfo

_PROBE_SOURCE = FunctionReference("probe_source", "facetracks.transforms.export.source_decoding")

type BatchFunction = Callable[[WorkerContext, Any, VideoStreamInfo | str], list[str]]


@dataclass(frozen=True)
class _ProbedBatch:
    batch: Any
    stream_info_or_error: VideoStreamInfo | str


class ProcessBatches(beam.PTransform):  # type: ignore[misc]
    """Probe each video's source once, and call `process_batch` with each of its batches and its stream or an error.

    Each input element is the list of batches of one video. A batch has the attributes `name` and `video`. `processes`
    is the number of worker processes per machine; the default is one per CPU.
    """

    def __init__(self, process_batch: BatchFunction, processes: int | None) -> None:
        super().__init__()
        self._process_batch = process_batch
        self._processes = processes

    def expand(self, batch_lists: beam.PCollection) -> beam.PCollection:
        context = WorkerContext.from_pipeline(batch_lists.pipeline, self._processes)
        process_probed_batch = partial(_process_probed_batch, self._process_batch, context)
        probe = ParallelFlatMap(partial(_probe_video, context), context, key=lambda batches: batches[0].name)
        process = ParallelFlatMap(process_probed_batch, context, key=lambda probed: probed.batch.name)
        return (
            batch_lists
            | "Probe" >> probe.with_input_types(list[Any]).with_output_types(_ProbedBatch)
            | "Process" >> process.with_input_types(_ProbedBatch).with_output_types(str)
        )


def _probe_in_worker(context: WorkerContext, video: Row) -> VideoStreamInfo | str:
    """Return the stream that was indexed as `video`, or an error message. This may scan the whole file."""
    timeout_seconds = BASE_TIMEOUT_SECONDS + video["source_size"] / MIN_READ_BYTES_PER_SECOND
    try:
        stream_info: VideoStreamInfo | str = context.run_in_worker(
            _PROBE_SOURCE, video, timeout_seconds=timeout_seconds
        )
    except WorkerError as error:
        return str(error)
    return stream_info


def _probe_video(context: WorkerContext, batches: list[Any]) -> list[_ProbedBatch]:
    stream_info_or_error = _probe_in_worker(context, batches[0].video)
    return [_ProbedBatch(batch, stream_info_or_error) for batch in batches]


def _process_probed_batch(process_batch: BatchFunction, context: WorkerContext, probed: _ProbedBatch) -> list[str]:
    return process_batch(context, probed.batch, probed.stream_info_or_error)
