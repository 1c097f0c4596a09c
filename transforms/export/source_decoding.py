"""Decoding of an indexed video's source, with the frame numbers that the index gave it."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import av

from facetracks.transforms.core.source_file import restore_path
from facetracks.transforms.export.clips import Row
from facetracks.transforms.export.sources import SOURCE_CHANGED_ERROR, validate_source
from facetracks.transforms.storage import format_error
from facetracks.transforms.video.chunk_decoder import decode_chunk
from facetracks.transforms.video.chunk_planner import plan_chunks
from facetracks.transforms.video.container import UnreadableVideoError
from facetracks.transforms.video.conversion import deinterlace_frames, to_yuv_image
from facetracks.transforms.video.frame import Frame
from facetracks.transforms.video.mov import has_several_edits
from facetracks.transforms.video.probe import probe_stream_info
from facetracks.transforms.video.stream_info import NO_CROP, Chunk, Keyframe, VideoStreamInfo

_SOURCE_MISSING_ERROR = "the file was moved or deleted after it was indexed: restore it, or index it at its new path"
_OUTDATED_INDEX_ERROR = "its frames do not match the index: run `facetracks index` on it again"
_PROBE_CHUNK_SECONDS = 3600  # the chunks of a full scan are discarded, so few suffice


class IndexedChunk(NamedTuple):
    chunk: Chunk
    start_frame: int
    end_frame: int  # exclusive


class SourceFrame(NamedTuple):
    number: int  # the `frame` column of the tables
    av_frame: av.VideoFrame


def probe_source(video: Row) -> VideoStreamInfo | str:
    """Return the stream that was indexed as `video`, with its indexed geometry, or else an error message."""
    stream_info = _find_indexed_stream(video)
    if isinstance(stream_info, str):
        return stream_info
    has_edits = stream_info.container_format.startswith("mov") and has_several_edits(stream_info.path)
    stream_info = replace(stream_info, has_uncertain_frame_count=has_edits or bool(video["damage"]))
    indexed_size = (video["width"], video["height"])
    # Release 0.4.0 did not crop.
    for candidate in (stream_info, replace(stream_info, crop=NO_CROP)):
        if candidate.display_size == indexed_size:
            return candidate
    return _OUTDATED_INDEX_ERROR


def _find_indexed_stream(video: Row) -> VideoStreamInfo | str:
    """Return the stream that was indexed as `video`, or an error message if it cannot be read."""
    path = restore_path(video["path"])
    try:
        validate_source(path, video)
        if stream_info := probe_stream_info(path, video["stream"]):
            return replace(stream_info, byte_rate=video["source_size"] / video["duration"])
        # The header does not describe the stream, so scan the file as indexing did.
        for chunk in plan_chunks(path, _PROBE_CHUNK_SECONDS):
            if chunk.stream_info.stream_index == video["stream"]:
                return chunk.stream_info
        return SOURCE_CHANGED_ERROR
    except FileNotFoundError:
        return _SOURCE_MISSING_ERROR
    except Exception as error:
        return format_error(error, path)


def restore_chunks(
    stream_info: VideoStreamInfo, keyframes: list[Row], first_frame: int, video_frame_count: int
) -> Iterator[IndexedChunk]:
    """Yield the chunks that begin at `keyframes`, entries of `videos.key_frames`. The last runs to the end of the file.

    If no keyframe is at or before `first_frame`, the first chunk begins at the start of the file.
    """
    boundaries: list[tuple[Keyframe | None, int]] = [
        (Keyframe(entry["position"], entry["size"], entry["timestamp"]), entry["frame"]) for entry in keyframes
    ]
    if not keyframes or keyframes[0]["frame"] > first_frame:
        boundaries.insert(0, (None, 0))
    boundaries.append((None, video_frame_count))
    for (start, start_frame), (end, end_frame) in itertools.pairwise(boundaries):
        chunk = Chunk(stream_info, index=0, start=start, end=end, packet_count=end_frame - start_frame)
        yield IndexedChunk(chunk, start_frame, end_frame)


def decode_indexed_chunk(indexed_chunk: IndexedChunk) -> Iterator[Frame]:
    """Yield the frames of a chunk. Raise `UnreadableVideoError` instead of yielding more than were indexed."""
    for frame_number, frame in enumerate(decode_chunk(indexed_chunk.chunk), indexed_chunk.start_frame):
        if frame_number == indexed_chunk.end_frame:
            raise UnreadableVideoError(_OUTDATED_INDEX_ERROR)
        yield frame


def deinterlace_source_frames(frames: Iterable[Frame], stream_info: VideoStreamInfo) -> Iterator[Frame]:
    """Yield `frames`, each with a progressive `picture`."""
    # The deinterlacer reads one frame ahead and returns new frames, so the originals wait in a queue.
    pending_frames: deque[Frame] = deque()

    def enqueue_frames() -> Iterator[av.VideoFrame]:
        for frame in frames:
            pending_frames.append(frame)
            yield frame.av_frame

    for av_frame in deinterlace_frames(enqueue_frames(), stream_info):
        frame = pending_frames.popleft()
        if av_frame is not frame.av_frame:
            image = to_yuv_image(av_frame, stream_info)
            # Only the decoder knew this frame's pixel aspect ratio.
            frame = replace(frame, picture=replace(image, width=frame.picture.width, height=frame.picture.height))
        yield frame


def decode_frame_range(
    stream_info: VideoStreamInfo, chunks: Iterator[IndexedChunk], first_frame: int, end_frame: int
) -> Iterator[SourceFrame]:
    """Yield the deinterlaced frames of `chunks` from `first_frame` up to `end_frame`.

    With `has_uncertain_frame_count`, the last chunk is decoded to its end, which validates its frame numbers.
    """
    # The deinterlacer reads one frame ahead and returns new frames, so their numbers wait in a queue.
    pending_numbers: deque[int] = deque()

    def decode_av_frames() -> Iterator[av.VideoFrame]:
        for chunk in chunks:
            frame_number = chunk.start_frame
            for frame in decode_indexed_chunk(chunk):
                if first_frame <= frame_number < end_frame:
                    pending_numbers.append(frame_number)
                    yield frame.av_frame
                frame_number += 1
                if frame_number == end_frame and not stream_info.has_uncertain_frame_count:
                    return
            if frame_number != chunk.end_frame:
                raise UnreadableVideoError(_OUTDATED_INDEX_ERROR)
            if frame_number >= end_frame:
                return

    for av_frame in deinterlace_frames(decode_av_frames(), stream_info):
        yield SourceFrame(pending_numbers.popleft(), av_frame)
