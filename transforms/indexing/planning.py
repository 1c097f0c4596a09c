"""The work of `DecodeFrames`: division of a file into chunks."""

import itertools
import logging
from dataclasses import replace

from facetracks.transforms import storage
from facetracks.transforms.audio.analysis import AudioAnalyzer
from facetracks.transforms.audio.selection import add_audio_selection
from facetracks.transforms.core.source_file import SourceFile
from facetracks.transforms.indexing.task import ChunkTask
from facetracks.transforms.video.chunk_planner import plan_chunks
from facetracks.transforms.video.container import UnreadableVideoError, get_video_streams, open_container
from facetracks.transforms.video.frame_skipping import enable_frame_skipping
from facetracks.transforms.video.stream_info import Chunk


def plan_file(file_task: ChunkTask) -> list[ChunkTask]:
    """Return a copy of `file_task` for each chunk of its file, or one copy whose source has an error."""
    source = file_task.source
    try:
        chunks = _plan_chunks(source)
    except Exception as error:  # whatever one unusual file raises, the others go on
        return [replace(file_task, source=replace(source, error=storage.format_error(error, source.path)))]
    file_task = replace(file_task, source=replace(source, stream_checksums=chunks[0].stream_checksums))
    packet_count = sum(chunk.packet_count for chunk in chunks)
    return [
        replace(file_task, chunk=chunk, chunk_count=len(chunks), file_fraction=chunk.packet_count / packet_count)
        for chunk in chunks
    ]


def _plan_chunks(source: SourceFile) -> list[Chunk]:
    settings = source.settings
    chunks = []
    analyzer = AudioAnalyzer()
    all_chunks = plan_chunks(source.path, settings.chunk_seconds, None if settings.fast else analyzer.add_packet)
    for stream_info, group in itertools.groupby(all_chunks, lambda chunk: chunk.stream_info):
        stream_chunks = list(group)
        if settings.fast:
            chunks += enable_frame_skipping(stream_chunks)
            continue
        duration_seconds = sum(chunk.packet_count for chunk in stream_chunks) / stream_info.frame_rate
        completed_info = add_audio_selection(stream_info, settings, analyzer, duration_seconds)
        if completed_info.audio_selection and completed_info.audio_selection.is_silent:
            message = "%s: the audio is digital silence throughout, so `speaking` is null"
            logging.getLogger(__name__).warning(message, storage.redact_path(source.path))
        chunks += [replace(chunk, stream_info=completed_info) for chunk in stream_chunks]
    return chunks


def contains_video(path: str) -> bool:
    """Return whether the content of `path` is video. An unreadable file counts as video, so that it is reported."""
    try:
        with open_container(path) as container:
            return container.format.name == "mpegts" or bool(get_video_streams(container))
    except UnreadableVideoError:
        return False
    except OSError:
        return True
