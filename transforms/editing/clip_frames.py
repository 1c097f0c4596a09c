"""The source frames of a batch of clips, with the times that the index gave them."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

from facetracks.transforms.editing.clip_batches import ClipBatch
from facetracks.transforms.export.source_decoding import decode_indexed_chunk, deinterlace_source_frames, restore_chunks
from facetracks.transforms.export.sources import get_source_clock_offset
from facetracks.transforms.video.chunk_decoder import number_frames
from facetracks.transforms.video.frame import Frame
from facetracks.transforms.video.stream_info import VideoStreamInfo
from facetracks.transforms.video.timestamps import NormalizerState, subtract_timestamps

_CONTEXT_FRAMES = 1.5  # the deinterlacer reads one frame on each side


def decode_batch_frames(batch: ClipBatch, stream_info: VideoStreamInfo) -> Iterator[Frame]:
    """Yield the deinterlaced frames in and next to the segments of `batch`, with their `time`."""
    context_seconds = _CONTEXT_FRAMES / stream_info.frame_rate
    intervals = [(item["start_time"] - context_seconds, item["end_time"] + context_seconds) for item in batch.segments]
    end_time = max(end for _, end in intervals)
    frames = itertools.takewhile(lambda frame: frame.time < end_time, _decode_timed_frames(batch, stream_info))
    selected_frames = (frame for frame in frames if any(start <= frame.time < end for start, end in intervals))
    return deinterlace_source_frames(selected_frames, stream_info)


def _decode_timed_frames(batch: ClipBatch, stream_info: VideoStreamInfo) -> Iterator[Frame]:
    video = batch.video
    chunks = list(restore_chunks(stream_info, video["key_frames"], batch.first_frame, video["frames"]))
    frames = (frame for chunk in chunks for frame in decode_indexed_chunk(chunk))
    if first_frame := next(frames, None):
        state = _restore_normalizer_state(batch, first_frame, stream_info) if batch.first_frame else None
        yield from number_frames(
            itertools.chain([first_frame], frames), replace(chunks[0].chunk, normalizer_state=state)
        )


def _restore_normalizer_state(batch: ClipBatch, first_frame: Frame, stream_info: VideoStreamInfo) -> NormalizerState:
    """Return the state that indexing had just before `first_frame`, the first of the batch's chunk."""
    time = batch.estimated_start_time
    offset_seconds = get_source_clock_offset(batch.video, time)
    if not math.isnan(first_frame.pts_seconds):
        time += subtract_timestamps(first_frame.pts_seconds, time + offset_seconds)
        offset_seconds = first_frame.pts_seconds - time
    return NormalizerState(time - 1 / stream_info.frame_rate, offset_seconds)
