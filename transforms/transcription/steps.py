"""The functions that worker processes run for `TranscribeVideos`."""

from functools import lru_cache

import av

from facetracks.models.speaker.audio_features import SAMPLE_RATE
from facetracks.transforms import storage
from facetracks.transforms.captions.languages import normalize_language
from facetracks.transforms.core.errors import InputError
from facetracks.transforms.tables.captions import build_caption_rows
from facetracks.transforms.tables.index_directory import IndexDirectory
from facetracks.transforms.tables.schemas import serialize_table
from facetracks.transforms.transcription.elements import AudioChunk, ChunkResult, Interval
from facetracks.transforms.transcription.model_cache import prepare_model
from facetracks.transforms.transcription.options import TranscriptionOptions
from facetracks.transforms.transcription.planning import plan_chunks
from facetracks.transforms.transcription.recognizer import Recognizer
from facetracks.transforms.transcription.voice_activity import SampleRange, detect_speech
from facetracks.transforms.transcription.work_files import WorkFiles
from facetracks.transforms.video.container import UnreadableVideoError

_SOURCE_ERRORS = (OSError, UnreadableVideoError, av.FFmpegError)  # these fail one video, and not the job


def plan_video(
    index_directory: IndexDirectory, video_id: str, options: TranscriptionOptions
) -> list[AudioChunk] | list[ChunkResult]:
    """Return the chunks of `video_id`, or one result with an error."""
    try:
        return plan_chunks(index_directory, video_id, options)
    except _SOURCE_ERRORS as error:
        return [ChunkResult(video_id, error=storage.format_error(error, index_directory.path))]


def transcribe_chunk(
    index_directory: IndexDirectory, chunk: AudioChunk, options: TranscriptionOptions, thread_count: int
) -> ChunkResult:
    """Return the rows of `chunk`, from its checkpoint if an earlier job wrote one."""
    work_files = WorkFiles(index_directory, chunk.video_id)
    if checkpoint := work_files.read_file(chunk.name):
        return ChunkResult(chunk.video_id, chunk.record, checkpoint)
    try:
        waveform = chunk.audio.read_waveform(*chunk.interval)
    except _SOURCE_ERRORS as error:
        return ChunkResult(chunk.video_id, error=storage.format_error(error, chunk.audio.stream_info.path))

    start_time, _ = chunk.interval
    speech_ranges = detect_speech(waveform)
    if chunk.visible_speech is not None:
        speech_ranges = [item for item in speech_ranges if _overlaps_any(item, start_time, chunk.visible_speech)]
    audio_language = normalize_language(chunk.audio.video["sound_language"])
    recognizer = _load_recognizer(options, thread_count)
    transcripts = recognizer.transcribe_speech(waveform, speech_ranges, options.language, audio_language)
    data = serialize_table("captions", build_caption_rows(chunk.video_id, transcripts, start_time))
    work_files.write_file(chunk.name, data)
    return ChunkResult(chunk.video_id, chunk.record, data)


def _overlaps_any(speech_range: SampleRange, chunk_start_time: float, intervals: tuple[Interval, ...]) -> bool:
    """Ranges are kept whole, because a cut within one would be within a word."""
    start_time, end_time = (chunk_start_time + sample / SAMPLE_RATE for sample in speech_range)
    return any(start < end_time and end > start_time for start, end in intervals)


@lru_cache(maxsize=1)
def _load_recognizer(options: TranscriptionOptions, thread_count: int) -> Recognizer:
    model_directory = prepare_model(options)
    try:
        return Recognizer(model_directory, thread_count)
    except Exception as error:  # the engine and its tokenizer raise several types
        raise InputError(f"cannot load the model in {model_directory}: {error}") from error
