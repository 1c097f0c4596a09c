"""`facetracks export` for the annotation formats: overlay videos and text files."""

import contextvars
import os
import re
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import pyarrow as pa

from facetracks.pipelines.outputs import prepare_output_directory, replace_atomically
from facetracks.transforms import storage
from facetracks.transforms.core.errors import UsageError
from facetracks.transforms.execution.worker_pool import (
    FunctionReference,
    WorkerError,
    WorkerPool,
    get_cpu_count,
    open_worker_pool,
)
from facetracks.transforms.export import EXTRACTION_MODULE
from facetracks.transforms.export.annotation_formats import (
    SELECTED_TRACKS_TABLE,
    TextFile,
    format_ava,
    format_ava_scorer_inputs,
    format_csv_tables,
    format_mot,
    format_vtt,
)
from facetracks.transforms.export.clips import Row, get_output_name
from facetracks.transforms.export.options import ANNOTATION_FORMATS
from facetracks.transforms.export.sources import LIVE_STREAM_REASON, is_fast_indexed
from facetracks.transforms.query.database import Index
from facetracks.transforms.tables.reader import IndexReader, group_by_video, read_consistently, to_video_dicts

type _VideoWriter = Callable[[_Converter, Row], Path]

_OUTPUT_FILE_NAME = re.compile(r"^\w+-(?P<video_id>[0-9a-f]{16}(-\d+)*)\.(csv|mp4|txt|vtt)$")
_FORMATTERS = {"mot": format_mot, "ava": format_ava, "vtt": format_vtt}
_AVA_SCORER_DIRECTORY = "scorer"
_WRITE_OVERLAY = FunctionReference("write_overlay", "facetracks.transforms.export.overlay")
_OVERLAY_BASE_TIMEOUT_SECONDS = 600
_OVERLAY_TIMEOUT_SECONDS_PER_FRAME = 2.0


@dataclass(frozen=True)
class Converted:
    """The result of `convert`."""

    files: list[str]  # the paths that were written
    failed: list[tuple[str, str]]  # source path and error message
    skipped: list[str] = field(default_factory=list)  # for "ava", the source paths that have faces but no audio


class _ConversionError(Exception):
    """One video cannot be converted. The others are unaffected."""


@dataclass(frozen=True)
class _Converter:
    """Writes the output files of the tracks that `where` selects. Its methods may run on several threads at once."""

    index: Index
    where: str | None
    tracks_by_video: Mapping[str, pa.Table]
    output_directory: Path

    def is_selected(self, video: Row) -> bool:
        return bool(video["frames"]) and (not self.where or video["video_id"] in self.tracks_by_video)

    def lacks_speech_scores(self, video: Row) -> bool:
        """Return whether `video` has selected tracks, but no audio in which to detect their speech."""
        speaking_times = self.tracks_by_video[video["video_id"]]["speaking_time"]
        return 0 < len(speaking_times) == speaking_times.null_count and not is_fast_indexed(video)

    def convert_video(self, write_video: _VideoWriter, video: Row) -> Path | None:
        """Call `write_video` on one whole version of `video`. Return None if it is no longer selected."""
        video_id = video["video_id"]

        def write_version(reader: IndexReader) -> Path | None:
            if reader is self.index.reader:
                return write_video(self, video)
            # `where` may have subqueries that read other videos.
            converter = read_consistently(reader, select_tracks_again, None if self.where else [video_id])
            for row in to_video_dicts(reader.read_video_table("videos", video_id)):
                if converter.is_selected(row):
                    return write_video(converter, row)
            return None

        def select_tracks_again(reader: IndexReader) -> _Converter:
            index = Index(reader, None if self.where else [video_id])
            return replace(self, index=index, tracks_by_video=group_by_video(_select_tracks(index, self.where)))

        return read_consistently(self.index.reader, write_version, [video_id])

    def write_annotations(self, video: Row, *, format: str) -> Path:
        if format == "ava" and is_fast_indexed(video):
            raise _ConversionError("indexed with --fast, which skips active speaker detection")
        video_index = self.index.restrict_to_video(video["video_id"])
        video_index.connection.register(SELECTED_TRACKS_TABLE, self.tracks_by_video[video["video_id"]])
        return _write_text_file(self.output_directory, _FORMATTERS[format](video_index, video))

    def write_overlay(self, video: Row, *, pool: WorkerPool) -> Path:
        if video["bookmark"]:
            raise _ConversionError(LIVE_STREAM_REASON)
        tracks = self.tracks_by_video[video["video_id"]]
        person_ids = dict(zip(tracks["track_id"].to_pylist(), tracks["person_id"].to_pylist()))
        faces_paths = self.index.reader.get_video_files("faces", video["video_id"])
        timeout_seconds = _OVERLAY_BASE_TIMEOUT_SECONDS + video["frames"] * _OVERLAY_TIMEOUT_SECONDS_PER_FRAME
        path = self.output_directory / f"{get_output_name(video)}.mp4"
        with replace_atomically(path) as temporary_path, self.index.reader.detect_changes([video["video_id"]]):
            arguments = video, faces_paths, person_ids, str(temporary_path)
            if error := pool.run(_WRITE_OVERLAY, *arguments, timeout_seconds=timeout_seconds):
                raise _ConversionError(error)
        return path


def convert(
    index: storage.PathLike,
    output: storage.PathLike,
    format: str,
    *,
    where: str | None = None,
    processes: int | None = None,
    progress: Callable[[float], object] | None = None,
) -> Converted:
    """Write the tracks of `index`, or those that satisfy the SQL condition `where`, to the local directory `output`.

    The format "csv" has one file per table, and the others have one per video. `progress` is called with the fraction
    of videos that are complete.
    """
    if format not in ANNOTATION_FORMATS:
        raise UsageError(f"format must be one of {', '.join(ANNOTATION_FORMATS)}, got {format!r}")
    if format == "csv":
        return read_consistently(IndexReader(index), partial(_write_csv_tables, output=output, where=where))

    def plan_conversion(reader: IndexReader) -> tuple[_Converter, list[Row]]:
        database = Index(reader)
        tracks_by_video = group_by_video(_select_tracks(database, where))
        output_directory = prepare_output_directory(output, format)
        return _Converter(database, where, tracks_by_video, output_directory), to_video_dicts(reader.videos)

    converter, all_videos = read_consistently(IndexReader(index), plan_conversion)
    videos = []
    skipped_paths = []
    for video in filter(converter.is_selected, all_videos):
        if format == "ava" and converter.lacks_speech_scores(video):
            skipped_paths.append(video["path"])
        else:
            videos.append(video)
    worker_count = processes or get_cpu_count()
    with ExitStack() as stack:
        if format == "overlay":
            pool = stack.enter_context(open_worker_pool(worker_count, EXTRACTION_MODULE))
            write_video = partial(_Converter.write_overlay, pool=pool)
        else:
            write_video = partial(_Converter.write_annotations, format=format)
        result, failed_videos = _convert_videos(
            partial(converter.convert_video, write_video), videos, worker_count, progress
        )

    # A video that failed, or that can no longer be indexed, keeps its earlier file.
    unreadable_videos = [video for video in all_videos if not video["frames"]]
    _delete_stale_files(converter.output_directory, result.files, kept_videos=failed_videos + unreadable_videos)
    if format == "ava":
        return Converted(
            result.files + _write_ava_scorer_inputs(converter.output_directory), result.failed, skipped_paths
        )
    return result


def _write_ava_scorer_inputs(output_directory: Path) -> list[str]:
    """Combine the files of all videos in `output_directory`, and return the paths of the results."""
    files = format_ava_scorer_inputs(path for path in output_directory.iterdir() if _OUTPUT_FILE_NAME.search(path.name))
    scorer_directory = output_directory / _AVA_SCORER_DIRECTORY
    scorer_directory.mkdir(exist_ok=True)
    return [os.fspath(_write_text_file(scorer_directory, file)) for file in files]


def _select_tracks(database: Index, where: str | None) -> pa.Table:
    # The line break ends any trailing comment in `where`.
    return database.sql(
        "SELECT video_id, track_id, person_id, speaking_time FROM appearances "
        f"WHERE ({where or 'true'}\n) ORDER BY video_id"
    )


def _write_csv_tables(reader: IndexReader, output: storage.PathLike, where: str | None) -> Converted:
    database = Index(reader)
    database.connection.register(SELECTED_TRACKS_TABLE, _select_tracks(database, where))
    output_directory = prepare_output_directory(output, "csv")
    files = format_csv_tables(database, include_all_videos=not where)
    return Converted([os.fspath(_write_text_file(output_directory, file)) for file in files], [])


def _convert_videos(
    convert_video: Callable[[Row], Path | None],
    videos: list[Row],
    thread_count: int,
    progress: Callable[[float], object] | None,
) -> tuple[Converted, list[Row]]:
    """Call `convert_video` on each of `videos` in a thread pool. Return the result, and the videos that failed."""
    paths = []
    failures = []
    failed_videos = []
    context = contextvars.copy_context()  # has the storage options
    executor = ThreadPoolExecutor(thread_count)
    try:
        futures = [executor.submit(context.copy().run, convert_video, video) for video in videos]
        for completed_count, (video, future) in enumerate(zip(videos, futures), 1):
            try:
                if path := future.result():
                    paths.append(os.fspath(path))
            except (_ConversionError, WorkerError) as error:
                failures.append((video["path"], str(error)))
                failed_videos.append(video)
            if progress:
                progress(completed_count / len(videos))
    finally:
        executor.shutdown(cancel_futures=True)
    return Converted(paths, sorted(failures)), failed_videos


def _write_text_file(output_directory: Path, text_file: TextFile) -> Path:
    name, blocks = text_file
    path = output_directory / name
    with replace_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        file.writelines(blocks)
    return path


def _delete_stale_files(output_directory: Path, written_paths: list[str], kept_videos: list[Row]) -> None:
    """Delete the files that earlier conversions wrote, except `written_paths` and those of `kept_videos`."""
    written_names = {Path(path).name for path in written_paths}
    kept_video_ids = {video["video_id"] for video in kept_videos}
    for path in output_directory.iterdir():
        match = _OUTPUT_FILE_NAME.search(path.name)
        if match and path.name not in written_names and match["video_id"] not in kept_video_ids:
            path.unlink()
