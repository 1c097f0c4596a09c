"""The `ExtractClips` transform, which does the decoding and encoding of an export."""

import apache_beam as beam

from facetracks.transforms.execution.context import WorkerContext
from facetracks.transforms.execution.events import emit_event
from facetracks.transforms.execution.worker_pool import (
    BASE_TIMEOUT_SECONDS,
    FunctionReference,
    WorkerError,
)
from facetracks.transforms.export import EXTRACTION_MODULE
from facetracks.transforms.export.batches import Batch, BatchResult
from facetracks.transforms.export.corpus import INCOMPLETE_ERROR
from facetracks.transforms.process_batches import ProcessBatches
from facetracks.transforms.video.stream_info import VideoStreamInfo

_EXTRACT_BATCH = FunctionReference("extract_batch", EXTRACTION_MODULE)
_TIMEOUT_SECONDS_PER_CLIP_SECOND = 60


@beam.typehints.with_input_types(list[Batch])
@beam.typehints.with_output_types(str)
class ExtractClips(ProcessBatches):
    """Write the clips and the status file of each batch, and output the batch's name.

    An unreadable source, or a worker crash or timeout, is recorded in the status file and does not fail the pipeline.
    Processing a batch again is safe. Each finished batch is also emitted as an event whose topic is the corpus path.
    """

    def __init__(self, processes: int | None = None) -> None:
        super().__init__(_process_batch, processes)


def _process_batch(context: WorkerContext, batch: Batch, stream_info_or_error: VideoStreamInfo | str) -> list[str]:
    if isinstance(stream_info_or_error, str):
        result = BatchResult(stream_info_or_error)
    else:
        # The paths are recorded first, so that a later export can delete the files of an interrupted batch.
        batch.corpus.write_status(batch.name, batch.output_paths, INCOMPLETE_ERROR)
        result = _extract_in_worker(context, batch, stream_info_or_error)
    written_clips = [clip for clip in batch.clips if clip.clip_id not in result.covered_clip_ids]
    paths = [path for clip in written_clips for path in batch.get_output_paths(clip)]
    batch.corpus.write_status(batch.name, paths, result.error, result.covered_clip_ids)
    emit_event(batch.corpus.path, batch)
    return [batch.name]


def _extract_in_worker(context: WorkerContext, batch: Batch, stream_info: VideoStreamInfo) -> BatchResult:
    timeout_seconds = BASE_TIMEOUT_SECONDS + batch.duration_seconds * _TIMEOUT_SECONDS_PER_CLIP_SECOND
    try:
        result: BatchResult = context.run_in_worker(_EXTRACT_BATCH, batch, stream_info, timeout_seconds=timeout_seconds)
    except WorkerError as error:
        return BatchResult(str(error))
    return result
