"""The `EncodeClips` transform, which writes the full-frame clips of an export for editors."""

import apache_beam as beam

from facetracks.transforms.editing import ENCODING_MODULE
from facetracks.transforms.editing.clip_batches import ClipBatch
from facetracks.transforms.editing.clip_directory import INCOMPLETE_ERROR
from facetracks.transforms.execution.context import WorkerContext
from facetracks.transforms.execution.events import emit_event
from facetracks.transforms.execution.worker_pool import BASE_TIMEOUT_SECONDS, FunctionReference, WorkerError
from facetracks.transforms.process_batches import ProcessBatches
from facetracks.transforms.video.stream_info import VideoStreamInfo

_ENCODE_BATCH = FunctionReference("encode_batch", ENCODING_MODULE)
_TIMEOUT_SECONDS_PER_CLIP_SECOND = 120


@beam.typehints.with_input_types(list[ClipBatch])
@beam.typehints.with_output_types(str)
class EncodeClips(ProcessBatches):
    """Write the MP4 file and the status file of each clip, and output the names of the clips that were written.

    An unreadable source, or a worker crash or timeout, is recorded in the status files and does not fail the pipeline.
    Processing a batch again is safe. Each finished batch is also emitted as an event whose topic is the output
    directory.
    """

    def __init__(self, processes: int | None = None) -> None:
        super().__init__(_encode_batch, processes)


def _encode_batch(context: WorkerContext, batch: ClipBatch, stream_info_or_error: VideoStreamInfo | str) -> list[str]:
    error: str | None
    if isinstance(stream_info_or_error, str):
        error = stream_info_or_error
    else:
        for segment in batch.segments:  # so that a later export can delete the clips of an interrupted batch
            batch.write_status(segment, INCOMPLETE_ERROR)
        timeout_seconds = BASE_TIMEOUT_SECONDS + batch.duration_seconds * _TIMEOUT_SECONDS_PER_CLIP_SECOND
        try:
            arguments = batch, stream_info_or_error
            error = context.run_in_worker(_ENCODE_BATCH, *arguments, timeout_seconds=timeout_seconds)
        except WorkerError as worker_error:
            error = str(worker_error)
    for segment in batch.segments:
        batch.write_status(segment, error)
    emit_event(batch.directory.path, batch)
    return [] if error else [segment["file"] for segment in batch.segments]
