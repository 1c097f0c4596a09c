"""`facetracks export` for editors: full-frame clips and edit lists."""

import itertools
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa

from facetracks.pipelines.outputs import claim_output_directory, prepare_output_directory, replace_atomically
from facetracks.pipelines.progress import ProgressCallback, ProgressReporter
from facetracks.pipelines.runners import create_job_options, run_pipeline
from facetracks.transforms import storage
from facetracks.transforms.editing import ENCODING_MODULE, edit_lists
from facetracks.transforms.editing.clip_batches import ClipBatch, compute_clip_key, create_batches
from facetracks.transforms.editing.clip_directory import INCOMPLETE_ERROR, ClipDirectory, ClipStatus
from facetracks.transforms.editing.options import SegmentOptions
from facetracks.transforms.editing.segments import select_segments, to_segments_table
from facetracks.transforms.editing.selection import format_file_stem
from facetracks.transforms.execution.worker_pool import get_cpu_count, open_worker_pool
from facetracks.transforms.export.clips import Row
from facetracks.transforms.export.sources import LIVE_STREAM_REASON
from facetracks.transforms.query.database import Index
from facetracks.transforms.query.formatters import format_csv
from facetracks.transforms.storage.locks import lock_directory
from facetracks.transforms.tables.reader import IndexReader, read_consistently, to_video_dicts

_SEGMENTS_FILE_NAME = "segments.csv"


@dataclass(frozen=True)
class ExportedSegments:
    """The result of `export_segments`, or of a dry run."""

    output: str
    segments: pa.Table  # the rows of segments.csv
    files: list[str]  # the paths of the clips or edit lists
    failed: list[tuple[str, str]] = field(default_factory=list)  # source path and error message
    reused: int = 0  # the number of clips that already existed
    deleted: int = 0  # the number of earlier clips that are no longer selected

    @property
    def ok(self) -> bool:
        return not self.failed

    @property
    def seconds(self) -> float:
        return float(sum(self.segments["duration"].to_pylist()))


def export_segments(
    index: storage.PathLike,
    output: storage.PathLike,
    format: str,
    *,
    where: str | None = None,
    handles: float = SegmentOptions.handles,
    max_gap: float = SegmentOptions.max_gap,
    sound_track: int | None = None,
    audio_channels: tuple[int, ...] | None = None,
    processes: int | None = None,
    beam_arguments: Sequence[str] = (),
    dry_run: bool = False,
    progress: ProgressCallback | None = None,
) -> ExportedSegments:
    """Update the directory `output` to contain the tracks that `where` selects, as "clips", "edl" or "otio".

    One person's tracks that are at most `max_gap` seconds apart form a segment, which is extended by `handles` seconds
    on each side. Existing clips are reused. An unreadable source raises no exception: it is listed in the result's
    `failed`, and its earlier clips stay. With `dry_run`, nothing is decoded or written. `progress` is called with the
    completed fraction and the seconds of clips encoded.
    """
    options = SegmentOptions(format, where, handles, max_gap, sound_track, audio_channels)
    with ExitStack() as stack:
        is_encoding = format == "clips" and not dry_run
        if is_encoding:  # the workers start while this process imports Beam and plans
            stack.enter_context(open_worker_pool(processes or get_cpu_count(), ENCODING_MODULE))
        pipeline_options = None
        if beam_arguments or is_encoding:
            pipeline_options = create_job_options(beam_arguments)
            stack.enter_context(storage.use_options(storage.get_storage_options(pipeline_options)))
        if format != "clips":
            return _export_edit_lists(index, output, options, dry_run)

        directory = ClipDirectory(storage.resolve_path(output))
        plan = read_consistently(IndexReader(index), lambda reader: _plan_clips(reader, directory, options))
        claim_output_directory(directory.path, format, dry_run=dry_run)
        if not dry_run:
            stack.enter_context(lock_directory(directory.work_directory))
            directory.delete_staged_files()
        previous_statuses = directory.read_statuses()
        errors = {}
        if not dry_run:
            _encode_batches(plan.create_pending_batches(previous_statuses), pipeline_options, processes, progress)
            errors = plan.get_errors(directory.read_statuses())
        result, stale_names = plan.summarize(previous_statuses, errors)
        if not dry_run:
            directory.delete_clips(stale_names)
            _write_segments_file(directory.path, result.segments)
        return result


def _export_edit_lists(
    index: storage.PathLike, output: storage.PathLike, options: SegmentOptions, dry_run: bool
) -> ExportedSegments:
    edit_lists.validate_installation()
    segments, failures = _exclude_streams(select_segments(Index(index), options))
    format_lists = edit_lists.format_edls if options.format == "edl" else edit_lists.format_otio
    lists = list(format_lists(segments))
    table = to_segments_table(segment | {"file": item.file_name} for item in lists for segment in item.segments)
    directory = Path(storage.resolve_path(output))
    if not dry_run:
        directory = prepare_output_directory(output, options.format)
        for item in lists:
            with replace_atomically(directory / item.file_name) as temporary_path:
                temporary_path.write_bytes(item.text.encode())
        file_names = {item.file_name for item in lists}
        for path in directory.iterdir():
            if edit_lists.EDIT_LIST_NAME.fullmatch(path.name) and path.name not in file_names:
                path.unlink()
        _write_segments_file(str(directory), table)
    return ExportedSegments(str(directory), table, [str(directory / item.file_name) for item in lists], failures)


def _exclude_streams(segments: list[Row]) -> tuple[list[Row], list[tuple[str, str]]]:
    """Return the segments that have a source file, and a failure for each live stream."""
    stream_paths = dict.fromkeys(segment["path"] for segment in segments if segment["is_stream"])
    return [item for item in segments if not item["is_stream"]], [(path, LIVE_STREAM_REASON) for path in stream_paths]


def _write_segments_file(directory: str, segments: pa.Table) -> None:
    data = b"".join(format_csv(segments.to_reader()))
    storage.write_atomically(storage.join_path(directory, _SEGMENTS_FILE_NAME), data, directory)


@dataclass(frozen=True)
class _ClipPlan:
    directory: ClipDirectory
    options: SegmentOptions
    segments: list[Row]  # each with its `file` name
    videos: dict[str, Row]  # by ID; only those with segments, as in `shots`
    shots: dict[str, pa.Table]
    failures: list[tuple[str, str]]
    unreadable_ids: set[str]  # the videos that have no frames now, and so keep their earlier clips

    def get_errors(self, statuses: dict[str, ClipStatus]) -> dict[str, str]:
        """Return why each clip is not complete and up to date, by its file name."""
        errors = {}
        for segment in self.segments:
            status = statuses.get(segment["file"])
            key = compute_clip_key(segment, self.videos[segment["video_id"]], self.options)
            if error := status.error if status and status.key == key else INCOMPLETE_ERROR:
                errors[segment["file"]] = error
        return errors

    def summarize(
        self, previous_statuses: dict[str, ClipStatus], errors: dict[str, str]
    ) -> tuple[ExportedSegments, set[str]]:
        """Return the result, and the earlier clips to delete. A video with one of `errors` keeps its own."""
        failed_segments = [segment for segment in self.segments if segment["file"] in errors]
        written_segments = [segment for segment in self.segments if segment["file"] not in errors]
        kept_ids = self.unreadable_ids | {segment["video_id"] for segment in failed_segments}
        stale_names = {name for name, status in previous_statuses.items() if status.video_id not in kept_ids}
        stale_names -= {segment["file"] for segment in self.segments}
        failures = dict.fromkeys((segment["path"], errors[segment["file"]]) for segment in failed_segments)
        result = ExportedSegments(
            storage.redact_path(self.directory.path),
            to_segments_table(written_segments),
            [storage.redact_path(self.directory.get_clip_path(segment["file"])) for segment in written_segments],
            failed=[*self.failures, *failures],
            reused=len(self.segments) - len(self.get_errors(previous_statuses)),
            deleted=sum(not previous_statuses[name].error for name in stale_names),
        )
        return result, stale_names

    def create_pending_batches(self, statuses: dict[str, ClipStatus]) -> list[list[ClipBatch]]:
        errors = self.get_errors(statuses)
        pending_segments = (segment for segment in self.segments if segment["file"] in errors)
        return [
            create_batches(self.directory, self.options, self.videos[video_id], self.shots[video_id], list(segments))
            for video_id, segments in itertools.groupby(pending_segments, lambda segment: segment["video_id"])
        ]


def _plan_clips(reader: IndexReader, directory: ClipDirectory, options: SegmentOptions) -> _ClipPlan:
    index = Index(reader)
    segments, failures = _exclude_streams(select_segments(index, options))
    for segment in segments:
        segment["file"] = f"{format_file_stem(segment, segment['start_timecode'], segment['track_ids'][0])}.mp4"
    video_ids = {segment["video_id"] for segment in segments}
    videos = {video_id: to_video_dicts(reader.read_video_table("videos", video_id))[0] for video_id in video_ids}
    shots = {video_id: reader.read_video_table("shots", video_id) for video_id in video_ids}
    unreadable_ids = set(index.sql("SELECT video_id FROM _videos WHERE frames = 0")["video_id"].to_pylist())
    return _ClipPlan(directory, options, segments, videos, shots, failures, unreadable_ids)


def _encode_batches(
    batch_lists: list[list[ClipBatch]], pipeline_options: Any, processes: int | None, progress: ProgressCallback | None
) -> None:
    if not batch_lists:
        return
    import apache_beam as beam

    from facetracks.transforms.encode_clips import EncodeClips
    from facetracks.transforms.execution.events import subscribe

    reporter = ProgressReporter(sum(batch.duration_seconds for batches in batch_lists for batch in batches), progress)
    with subscribe(batch_lists[0][0].directory.path, reporter.add_unit):
        run_pipeline(pipeline_options, beam.Create(batch_lists, reshuffle=False) | EncodeClips(processes))
