"""`facetracks export` for the corpus formats: cut an index's speakers into clips."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import batched
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from facetracks.pipelines.progress import ProgressCallback, ProgressReporter
from facetracks.pipelines.runners import create_job_options, run_pipeline
from facetracks.transforms import storage
from facetracks.transforms.core.errors import UsageError
from facetracks.transforms.execution.worker_pool import get_cpu_count, open_worker_pool
from facetracks.transforms.export import EXTRACTION_MODULE
from facetracks.transforms.export.audio_levels import LevelRequest, delete_stale_levels
from facetracks.transforms.export.batches import Batch
from facetracks.transforms.export.clip_filters import COVERED_MOUTH_REASON
from facetracks.transforms.export.clips import CLIPS_SCHEMA, Row
from facetracks.transforms.export.contact_sheet import render_contact_sheet
from facetracks.transforms.export.corpus import MANIFESTS_STATUS_NAME, Corpus
from facetracks.transforms.export.manifests import build_manifests
from facetracks.transforms.export.manifests.common import validate_loader_path
from facetracks.transforms.export.options import CLIP_FRAME_RATE, ExportOptions
from facetracks.transforms.export.plan import ExportPlan
from facetracks.transforms.export.retained_clips import add_retained_clips
from facetracks.transforms.export.split_history import resolve_splits
from facetracks.transforms.export.splits import fill_validation_split, list_empty_splits
from facetracks.transforms.export.tokenizer import (
    TOKENIZER_SPECS,
    Tokenizer,
    get_units_path,
    load_tokenizer,
    train_tokenizer,
)
from facetracks.transforms.query.corpus_database import CLIPS_TABLE_PATH, is_corpus, read_clips_table
from facetracks.transforms.storage.locks import lock_directory
from facetracks.transforms.tables.reader import IndexReader, read_consistently

_CONTACT_SHEET_PATH = "contact_sheet.png"
_FORMAT_METADATA_KEY = b"facetracks.corpus_format"
_VIDEOS_PER_LOCAL_PIPELINE = 200


@dataclass
class Exported:
    """The result of an export, or of a dry run."""

    output: str
    clips: pa.Table  # a row for each clip, and for each track or video that yielded none
    failed: list[tuple[str, str]] = field(default_factory=list)  # source path and error message
    reused: int = 0  # the number of clips that already existed
    empty_splits: list[str] = field(default_factory=list)  # these have a weight, but no clip to train or evaluate on
    unknown_token_rate: float | None = None  # the fraction of the labels' tokens that are <unk>; None without tokens
    speech_seconds: dict[str, float] = field(default_factory=dict)  # of visible speech: exported, or by reason lost

    @property
    def ok(self) -> bool:
        return not self.failed

    @property
    def seconds(self) -> dict[str, float]:
        """The total clip duration of each split that has clips."""
        totals = self.clips.group_by("split").aggregate([("frames", "sum")]).to_pylist()
        return {row["split"]: row["frames_sum"] / CLIP_FRAME_RATE for row in totals if row["split"]}

    @property
    def rejected(self) -> Counter[str]:
        """The number of rejected clips, tracks or whole videos for each reason."""
        rows = zip(self.clips["status"].to_pylist(), self.clips["reason"].to_pylist())
        return Counter(reason for status, reason in rows if status == "rejected")


def export(
    index: storage.PathLike,
    output: storage.PathLike,
    options: ExportOptions,
    *,
    processes: int | None = None,
    beam_arguments: Sequence[str] = (),
    dry_run: bool = False,
    progress: ProgressCallback | None = None,
    level_progress: ProgressCallback | None = None,
) -> Exported:
    """Update the directory `output` to contain the corpus that `options` select from `index`.

    Existing clips are reused if they still belong to the corpus, and deleted otherwise. An unreadable source raises no
    exception: it is listed in the result's `failed`, and its earlier clips stay in the corpus. With `dry_run`, nothing
    is decoded or written. `progress` is called with the completed fraction and the seconds of clips extracted.
    Before that, `level_progress` is called likewise while the audio is searched for pauses.
    """
    corpus = Corpus(storage.resolve_path(output), options)
    with ExitStack() as stack:
        if not dry_run:  # the workers start while this process imports Beam and plans
            stack.enter_context(open_worker_pool(processes or get_cpu_count(), EXTRACTION_MODULE))
        pipeline_options = None
        if beam_arguments or not dry_run:
            pipeline_options = create_job_options(beam_arguments)
            stack.enter_context(storage.use_options(storage.get_storage_options(pipeline_options)))
        tokenizer, tokenizer_paths = _load_user_tokenizer(options)
        reader, plan = _create_plan(IndexReader(index), corpus)

        _validate_output_directory(corpus, reader.path)
        if not dry_run:
            stack.enter_context(lock_directory(corpus.work_directory))
        previous_clips = _read_previous_clips(corpus)
        predecessor_ids = plan.find_predecessor_ids(previous_clips)
        _validate_index(corpus, previous_clips, {*plan.videos, *predecessor_ids.values()}, reader)
        if plan.level_requests and not dry_run:
            _measure_audio_levels(list(plan.level_requests.values()), pipeline_options, processes, level_progress)
            reader, plan = _create_plan(reader, corpus)
        plan.fail_unreadable_videos(corpus.list_video_ids())

        batches = plan.create_batches(corpus)
        pending_batches = [batch for batch in batches if corpus.get_batch_error(batch.name)]
        clip_errors = {}
        if not dry_run:
            paths_by_batch = {batch.name: batch.output_paths for batch in batches}
            protected_video_ids = plan.get_protected_video_ids()
            corpus.delete_manifests(input_paths=tokenizer_paths)
            # A video's earlier clips are deleted only once their replacements exist.
            corpus.delete_stale_batches(paths_by_batch, protected_video_ids | _get_video_ids(pending_batches))
            corpus.invalidate_stale_batches(paths_by_batch, protected_video_ids)
            _extract_batches(corpus, pending_batches, pipeline_options, processes, progress)
            clip_errors = _read_clip_errors(corpus, pending_batches)
            failed_batches = [batch for batch in pending_batches if batch.clips[0].clip_id in clip_errors]
            corpus.delete_stale_batches(paths_by_batch, protected_video_ids | _get_video_ids(failed_batches))
            delete_stale_levels(corpus, plan.videos.values())
        covered_clip_ids = {clip_id for batch in batches for clip_id in corpus.read_covered_clip_ids(batch.name)}
        plan.reject_clips(covered_clip_ids, COVERED_MOUTH_REASON)

        splits = resolve_splits(corpus, plan.list_speech_tracks(), predecessor_ids, save_history=not dry_run)
        plan.reject_clips_without_split(splits)
        clips_table = plan.build_clips_table(corpus, splits, clip_errors)
        clips_table = add_retained_clips(corpus, clips_table, previous_clips, splits)
        clips_table = fill_validation_split(clips_table, options)
        exported_clips = [row for row in clips_table.to_pylist() if row["status"] == "exported"]
        if not dry_run:
            tokenizer = tokenizer or train_tokenizer(exported_clips, options.format)
            _commit_corpus(corpus, clips_table, exported_clips, tokenizer)
    return Exported(
        storage.redact_path(corpus.path),
        clips_table,
        failed=_list_failures(clips_table),
        reused=len(_get_clip_ids(batches) - _get_clip_ids(pending_batches) - covered_clip_ids),
        speech_seconds=plan.sum_speech_seconds(clip_errors),
        empty_splits=list_empty_splits(clips_table, options),
        unknown_token_rate=tokenizer.compute_unknown_rate(exported_clips) if tokenizer else None,
    )


def _create_plan(reader: IndexReader, corpus: Corpus) -> tuple[IndexReader, ExportPlan]:
    """Return a plan, and the reader of the version of the index that it describes."""
    return read_consistently(reader, lambda reader: (reader, ExportPlan.from_index(reader, corpus)))


def _load_user_tokenizer(options: ExportOptions) -> tuple[Tokenizer | None, list[str]]:
    """Return the model that `options.sentencepiece` names, if the format uses one, and the paths of its files."""
    if not options.sentencepiece or options.format not in TOKENIZER_SPECS:
        return None, []
    model_path = os.fspath(options.sentencepiece)
    paths = [storage.resolve_path(path) for path in (model_path, get_units_path(model_path))]
    return load_tokenizer(model_path, options.format), paths


def _validate_output_directory(corpus: Corpus, index_path: str) -> None:
    """Require a new, empty or corpus directory: manifests have common names, and could overwrite other files."""
    display_path = storage.redact_path(corpus.path)
    if os.path.isfile(corpus.path):
        raise UsageError(f"output must be a directory, but {display_path} is a file")
    validate_loader_path(corpus)
    entries = storage.list_by_prefix(corpus.get_full_path(""))
    visible_entries = {path for path in entries if "/." not in path.removeprefix(corpus.path)}
    has_content = bool(visible_entries - {corpus.work_directory})
    if corpus.path == index_path or (has_content and not storage.list_by_prefix(f"{corpus.status_directory}/")):
        raise UsageError(f"output {display_path} contains other files: use an empty directory or an earlier export")


def _read_previous_clips(corpus: Corpus) -> pa.Table:
    """Return the exported rows of the last export's `clips` table. Raise `UsageError` if it had another format."""
    if not is_corpus(corpus.path):
        return CLIPS_SCHEMA.empty_table()
    table = read_clips_table(corpus.path)
    display_path = storage.redact_path(corpus.path)
    existing_format = table.schema.metadata[_FORMAT_METADATA_KEY].decode()
    if existing_format != corpus.options.format:
        raise UsageError(f"output {display_path} contains a corpus for {existing_format}: use another directory")
    # The table of release 0.4.0 has fewer columns.
    return pa.Table.from_pylist(table.filter(table["clip_id"].is_valid()).to_pylist(), CLIPS_SCHEMA)


def _validate_index(corpus: Corpus, previous_clips: pa.Table, known_ids: set[str], reader: IndexReader) -> None:
    """Raise `UsageError` if `previous_clips` are from another index, whose corpus this export would destroy."""
    if not all(map(reader.has_tombstone, set(previous_clips["video_id"].to_pylist()) - known_ids)):
        raise UsageError(
            f"output {storage.redact_path(corpus.path)} contains clips of videos that are not in the index: "
            "use another directory"
        )


def _measure_audio_levels(
    requests: list[LevelRequest], pipeline_options: Any, processes: int | None, progress: ProgressCallback | None
) -> None:
    import apache_beam as beam

    from facetracks.transforms.execution.events import subscribe
    from facetracks.transforms.measure_audio_levels import MeasureAudioLevels

    reporter = ProgressReporter(sum(request.duration_seconds for request in requests), progress)
    with subscribe(requests[0].corpus.path, reporter.add_unit):
        run_pipeline(pipeline_options, beam.Create(requests, reshuffle=False) | MeasureAudioLevels(processes))


def _extract_batches(
    corpus: Corpus,
    batches: list[Batch],
    pipeline_options: Any,
    processes: int | None,
    progress: ProgressCallback | None,
) -> None:
    """Run `ExtractClips` on `batches`: in one job on a cluster, and in several of bounded size on the local runner."""
    if not batches:
        return
    import apache_beam as beam

    from facetracks.transforms.execution.context import is_local_runner
    from facetracks.transforms.execution.events import subscribe
    from facetracks.transforms.extract_clips import ExtractClips

    batches_by_video = defaultdict(list)
    for batch in batches:
        batches_by_video[batch.video["video_id"]].append(batch)
    videos_per_pipeline = _VIDEOS_PER_LOCAL_PIPELINE if is_local_runner(pipeline_options) else len(batches_by_video)
    reporter = ProgressReporter(sum(batch.duration_seconds for batch in batches), progress)
    with subscribe(corpus.path, reporter.add_unit):
        for batch_lists in batched(batches_by_video.values(), videos_per_pipeline):
            run_pipeline(pipeline_options, beam.Create(batch_lists, reshuffle=False) | ExtractClips(processes))


def _read_clip_errors(corpus: Corpus, batches: list[Batch]) -> dict[str, str]:
    """Return the error message of each clip in an incomplete batch, by clip id."""
    clip_errors: dict[str, str] = {}
    for batch in batches:
        if error := corpus.get_batch_error(batch.name):
            clip_errors |= {clip.clip_id: error for clip in batch.clips if clip.clip_id}
    return clip_errors


def _commit_corpus(
    corpus: Corpus, clips_table: pa.Table, exported_clips: list[Row], tokenizer: Tokenizer | None
) -> None:
    """Write the manifests, the contact sheet and, last, the `clips` table."""
    files = build_manifests(corpus, exported_clips, tokenizer)
    if exported_clips:
        files[_CONTACT_SHEET_PATH] = [render_contact_sheet(corpus.path, exported_clips)]
    corpus.write_status(MANIFESTS_STATUS_NAME, list(files), error=None)
    for path, blocks in files.items():
        corpus.write_file(path, b"".join(blocks))

    sink = pa.BufferOutputStream()
    tagged_table = clips_table.replace_schema_metadata({_FORMAT_METADATA_KEY: corpus.options.format})
    pq.write_table(tagged_table, sink, compression="zstd")
    corpus.write_file(CLIPS_TABLE_PATH, bytes(sink.getvalue()))


def _get_video_ids(batches: list[Batch]) -> set[str]:
    return {batch.video["video_id"] for batch in batches}


def _get_clip_ids(batches: list[Batch]) -> set[str | None]:
    return {clip.clip_id for batch in batches for clip in batch.clips}


def _list_failures(clips_table: pa.Table) -> list[tuple[str, str]]:
    """Return each distinct source path and error message, in table order."""
    rows = clips_table.select(["status", "path", "reason"]).to_pylist()
    return list(dict.fromkeys((row["path"], row["reason"]) for row in rows if row["status"] == "failed"))
