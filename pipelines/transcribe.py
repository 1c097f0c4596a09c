"""`facetracks transcribe`: add Whisper's transcripts to an index."""

import math
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial

from facetracks.pipelines.progress import ProgressCallback, ProgressReporter
from facetracks.pipelines.runners import create_job_options, run_pipeline
from facetracks.transforms import storage
from facetracks.transforms.execution.worker_pool import get_cpu_count, open_worker_pool
from facetracks.transforms.export.clips import Row
from facetracks.transforms.tables.index_directory import IndexDirectory
from facetracks.transforms.tables.reader import IndexReader, read_consistently, read_table, to_video_dicts
from facetracks.transforms.tables.transcripts import RECOGNIZER_SOURCE
from facetracks.transforms.transcription import MAX_CHUNK_SECONDS, WORKER_MODULE
from facetracks.transforms.transcription.model_cache import validate_installation
from facetracks.transforms.transcription.options import DEFAULT_MODEL, TranscriptionOptions
from facetracks.transforms.transcription.selection import UP_TO_DATE_REASON, get_skip_reason
from facetracks.transforms.transcription.work_files import ERROR_FILE_NAME, WorkFiles

# A pipeline commits its transcripts at its end, so a local job is a series of pipelines of bounded size.
_SECONDS_PER_LOCAL_WORKER = 2 * 3600
_MAX_VIDEOS_PER_LOCAL_PIPELINE = 500
_CHANGED_ERROR = "another job changed or removed it during transcription"


@dataclass
class Transcribed:
    """The result of a transcription. After a dry run, `video_ids` and `seconds` are those that it would transcribe."""

    video_ids: list[str] = field(default_factory=list)
    seconds: float = 0.0  # the duration of those videos
    languages: Counter[str] = field(default_factory=Counter)  # the number of words in each language
    skipped: Counter[str] = field(default_factory=Counter)  # the number of videos for each reason
    failed: list[tuple[str, str]] = field(default_factory=list)  # source path and error message

    @property
    def ok(self) -> bool:
        return not self.failed


def transcribe(
    index: storage.PathLike,
    *,
    model: str | os.PathLike[str] = DEFAULT_MODEL,
    language: str | None = None,
    visible_speech_only: bool = False,
    force: bool = False,
    processes: int | None = None,
    beam_arguments: Sequence[str] = (),
    dry_run: bool = False,
    progress: ProgressCallback | None = None,
) -> Transcribed:
    """Transcribe the videos of `index` that have no transcript, and add the text to its `captions` table.

    `model` is a Hugging Face name, which is downloaded on first use, or a directory. `language` is detected by default.
    `visible_speech_only` skips speech during which no visible face speaks. `force` includes videos that have captions,
    or a transcript made with other options. An unreadable source raises no exception: it is listed in the result's
    `failed`. `progress` is called with the completed fraction and the seconds of video transcribed.
    """
    validate_installation()
    options = TranscriptionOptions.from_arguments(model, language, visible_speech_only, force)
    with ExitStack() as stack:
        if beam_arguments:
            stack.enter_context(storage.use_options(storage.get_storage_options(create_job_options(beam_arguments))))
        index_directory = IndexDirectory(storage.resolve_path(index))
        videos, skipped = read_consistently(IndexReader(index), partial(_select_videos, options), download=False)
        if dry_run or not videos:
            return Transcribed([video["video_id"] for video in videos], _sum_durations(videos), skipped=skipped)

        _run_pipelines(index_directory, videos, options, processes or get_cpu_count(), beam_arguments, progress)
        summarize = partial(_summarize_job, videos, options)
        result = read_consistently(IndexReader(index), summarize, download=False)
    result.skipped = skipped
    return result


def _select_videos(options: TranscriptionOptions, reader: IndexReader) -> tuple[list[Row], Counter[str]]:
    """Return the videos that need a transcript, and the number of others for each reason."""
    videos = to_video_dicts(reader.videos)
    reasons = [_read_skip_reason(reader, video, options) for video in videos]
    return [video for video, reason in zip(videos, reasons) if not reason], Counter(filter(None, reasons))


def _read_skip_reason(reader: IndexReader, video: Row, options: TranscriptionOptions) -> str | None:
    paths = reader.get_video_files("captions", video["video_id"])
    return get_skip_reason(video, [read_table("captions", path, keep_metadata=True) for path in paths], options)


def _run_pipelines(
    index_directory: IndexDirectory,
    videos: list[Row],
    options: TranscriptionOptions,
    cpu_count: int,
    beam_arguments: Sequence[str],
    progress: ProgressCallback | None,
) -> None:
    # With fewer chunks than CPUs, threads use the rest.
    process_count = min(cpu_count, sum(math.ceil(video["duration"] / MAX_CHUNK_SECONDS) for video in videos))
    with open_worker_pool(process_count, WORKER_MODULE):  # the workers start while this process imports Beam
        pipeline_options = create_job_options(beam_arguments)
        import apache_beam as beam

        from facetracks.transforms.execution.context import is_local_runner
        from facetracks.transforms.execution.events import subscribe
        from facetracks.transforms.transcribe_videos import TranscribeVideos, get_progress_topic

        batches = _batch_videos(videos, process_count) if is_local_runner(pipeline_options) else [videos]
        reporter = ProgressReporter(_sum_durations(videos), progress)
        with subscribe(get_progress_topic(index_directory), reporter.add_unit):
            for batch in batches:
                transform = TranscribeVideos(
                    index_directory.path,
                    model=options.model,
                    language=options.language,
                    visible_speech_only=options.visible_speech_only,
                    force=options.force,
                    processes=process_count,
                    threads=cpu_count // process_count,
                )
                video_ids = [video["video_id"] for video in batch]
                run_pipeline(pipeline_options, beam.Create(video_ids, reshuffle=False) | transform)


def _batch_videos(videos: list[Row], process_count: int) -> Iterator[list[Row]]:
    batch: list[Row] = []
    for video in videos:
        is_long_enough = _sum_durations(batch) >= _SECONDS_PER_LOCAL_WORKER * process_count
        if is_long_enough or len(batch) == _MAX_VIDEOS_PER_LOCAL_PIPELINE:
            yield batch
            batch = []
        batch.append(video)
    yield batch


def _summarize_job(videos: list[Row], options: TranscriptionOptions, reader: IndexReader) -> Transcribed:
    """Read what became of `videos` from the index, since a cluster returns no results."""
    result = Transcribed()
    for video in videos:
        video_id = video["video_id"]
        if _read_skip_reason(reader, video, options) != UP_TO_DATE_REASON:
            error = WorkFiles(IndexDirectory(reader.path), video_id).read_file(ERROR_FILE_NAME)
            result.failed.append((video["path"], error.decode() if error else _CHANGED_ERROR))
            continue
        result.video_ids.append(video_id)
        result.seconds += video["duration"]
        for row in reader.read_video_table("captions", video_id).to_pylist():
            if row["source"] == RECOGNIZER_SOURCE:
                result.languages[row["language"]] += len(row["words"])
    return result


def _sum_durations(videos: list[Row]) -> float:
    return float(sum(video["duration"] for video in videos))
