"""The work of `WriteFaceTracks`: the commit of a file's rows, unless they are worse than the stored ones."""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import pyarrow as pa

from facetracks.transforms.core.settings import apply_overrides
from facetracks.transforms.core.source_file import SourceFile, stat_location
from facetracks.transforms.indexing.elements import SELECT_BEST_FACE, CommitResult, FaceTracks, LazyPartitions
from facetracks.transforms.indexing.identity import has_digest
from facetracks.transforms.indexing.scoring import SOURCE_CHANGED_ERROR
from facetracks.transforms.indexing.source_plan import SourcePlan
from facetracks.transforms.indexing.user_code import UserCodeError
from facetracks.transforms.tables.commit_log import create_tombstone, get_marker_name
from facetracks.transforms.tables.embeddings import retain_embeddings
from facetracks.transforms.tables.file_tables import build_failed_partition
from facetracks.transforms.tables.index_directory import IndexDirectory
from facetracks.transforms.tables.indexed_source import IndexedSource
from facetracks.transforms.tables.metadata_table import transfer_metadata
from facetracks.transforms.tables.schedule_table import transfer_schedule
from facetracks.transforms.tables.schemas import SCHEMAS, TablePartition, deserialize_parquet
from facetracks.transforms.tables.source_files import (
    add_location_files,
    has_added_columns,
    serialize_partitions,
    set_constant_column,
)
from facetracks.transforms.tables.stored_settings import remember_settings
from facetracks.transforms.tables.transcripts import retain_transcripts


def commit_file(tracks: FaceTracks, index_directory: IndexDirectory) -> CommitResult:
    """Store the rows of `tracks`. Attempts may be repeated, may overlap, and may be killed at any point."""
    source, plan = tracks.source, tracks.task.plan
    commit_log = index_directory.commit_log
    with commit_log.lock():
        commit_log.finish_commit(source.id)

    if _needs_new_rows(tracks, index_directory):
        result = _replace_rows(tracks, index_directory)
    else:
        _update_location(source, plan, index_directory)
        index_directory.delete_checkpoints(source.id)
        result = CommitResult(source.id)
    for obsolete_id in set(plan.obsolete_ids) - {result.source_id}:
        _delete_obsolete_source(obsolete_id, result.source_id, index_directory)
    return result


def _delete_obsolete_source(obsolete_id: str, successor_id: str, index_directory: IndexDirectory) -> None:
    """Delete a failed attempt or an incomplete copy, once its successor has rows. Its metadata moves there."""
    with index_directory.commit_log.lock():
        successor = index_directory.read_source(successor_id)
        obsolete = index_directory.read_source(obsolete_id)
        if not successor or not obsolete or successor.intact_seconds < obsolete.intact_seconds:
            return
        transfer_metadata(index_directory.path, obsolete.video_ids[0], successor.video_ids)
        transfer_schedule(index_directory.path, obsolete.video_ids[0], successor.video_ids)
        index_directory.commit_log.commit(obsolete_id, create_tombstone(obsolete_id))
    index_directory.delete_checkpoints(obsolete_id)


def _needs_new_rows(tracks: FaceTracks, index_directory: IndexDirectory) -> bool:
    source, task = tracks.source, tracks.task
    if source.error or not _is_standard(tracks.parts):
        return True
    if not task.plan.needs_analysis and task.index_directory == index_directory:
        return False
    stored = index_directory.read_source(source.id)
    is_committed = stored and stored.fingerprint == source.fingerprint and index_directory.has_all_tables(source.id)
    return task.plan.request.force or not is_committed  # an earlier attempt may have succeeded


def _is_standard(partitions: Sequence[TablePartition]) -> bool:
    """Return whether `partitions` are exactly what `IndexVideos` computes."""
    return (
        isinstance(partitions, LazyPartitions)
        and partitions.operations == (SELECT_BEST_FACE,)
        and len(partitions.runs) >= partitions.runs[0].task.chunk_count
        and not any(run.user_code for run in partitions.runs)
    )


def _replace_rows(tracks: FaceTracks, index_directory: IndexDirectory) -> CommitResult:
    source, plan = tracks.source, tracks.task.plan
    partitions = tracks.parts.stream_items() if isinstance(tracks.parts, LazyPartitions) else tracks.parts
    files, videos, face_count = serialize_partitions(source.id, _validate_partitions(partitions))
    if _was_replaced(source):
        failure = build_failed_partition(source, SOURCE_CHANGED_ERROR)
        files, videos, face_count = serialize_partitions(source.id, [failure])
    new = IndexedSource.from_videos(videos)
    if new.fingerprint and not _is_standard(tracks.parts):
        # `facetracks index` replaces rows without a fingerprint, which must not happen to a user's columns.
        fingerprint = f"custom-{uuid.uuid4().hex}" if has_added_columns(files, videos) else None
        videos = set_constant_column(videos, "fingerprint", fingerprint)

    commit_log = index_directory.commit_log
    with commit_log.lock():
        stored = index_directory.read_source(source.id)
        if refusal := _refuse_worse_rows(new, source, stored, plan.predecessor):
            return refusal
        stored_files = commit_log.read_files(source.id) if stored else {}
        files |= retain_transcripts(source.id, stored_files, videos) | retain_embeddings(source.id, stored_files, files)
        commit_log.commit(source.id, add_location_files(files, videos, source, stored_files))
    if new.fingerprint or not new.has_frames:  # otherwise the next job analyzes only the chunks that failed
        index_directory.delete_checkpoints(source.id)
    if new.has_frames and _confirms_request(videos, source, plan):
        remember_settings(index_directory, plan.request.settings)
    return CommitResult(source.id, face_count)


def _was_replaced(source: SourceFile) -> bool:
    """Return whether the file has become larger since it was planned, other than by appending to it."""
    present = stat_location(source.location.path)
    if not (present and source.content) or present.size <= source.content.size:
        return False
    return not has_digest(present.path, source.content)


def _refuse_worse_rows(
    new: IndexedSource, source: SourceFile, stored: IndexedSource | None, predecessor: IndexedSource | None
) -> CommitResult | None:
    """Return the result of a commit that must not happen, because the index has better rows than `new`."""
    if stored and stored.has_frames:
        kept = stored
        reason = _compare_with_stored_rows(new, source, stored)
    elif predecessor and new.error:
        kept = predecessor
        # A damaged version of the same recording would be counted twice.
        is_same_recording = (
            not (source.content and kept.content) or source.content.header_hashes == kept.content.header_hashes
        )
        reason = new.error if is_same_recording or not new.has_frames else None
    else:
        return None
    return CommitResult(kept.id, error=f"{reason}; its rows from an earlier run are kept") if reason else None


def _compare_with_stored_rows(new: IndexedSource, source: SourceFile, stored: IndexedSource) -> str | None:
    """Return why `new` is less complete than `stored`, if it is."""
    if source.settings.fast and not stored.settings.fast:
        return "fast mode never replaces full rows"
    is_shorter = new.intact_seconds < stored.intact_seconds
    if new.fingerprint is None:  # the file or a chunk failed
        was_incomplete = stored.fingerprint is None and stored.error is not None
        return new.error if is_shorter or not was_incomplete else None
    has_changed = source.content != stored.content if stored.content else not source.location.matches(stored.location)
    if is_shorter and has_changed:
        return new.error or "the file has changed, and has fewer frames"
    return None


def _confirms_request(videos: pa.Table, source: SourceFile, plan: SourcePlan) -> bool:
    """Return whether `videos` show that the requested settings work. A silent video accepts any audio track."""
    is_as_requested = apply_overrides(source.settings, plan.request.settings).fast == source.settings.fast
    names_audio = source.settings.sound_track or source.settings.audio_channels
    return is_as_requested and (not names_audio or videos["sound"].null_count < len(videos))


def _update_location(source: SourceFile, plan: SourcePlan, index_directory: IndexDirectory) -> None:
    """Store the path, modification time, copies and caption files of `source`, and keep its other rows."""
    if not plan.needs_update:
        return
    commit_log = index_directory.commit_log
    with commit_log.lock():
        files = commit_log.read_files(source.id)
        if marker := files.get(get_marker_name(source.id)):  # otherwise it has been removed since the plan
            videos = deserialize_parquet(marker)
            stored = IndexedSource.from_videos(videos)
            source = replace(source, content=source.content or stored.content, stream_checksums=stored.stream_checksums)
            commit_log.commit(source.id, add_location_files(files, videos, source, files, stored.algorithm_version))


def _validate_partitions(partitions: Iterable[TablePartition]) -> Iterator[TablePartition]:
    """Raise `UserCodeError` if a user's step returned something that cannot be stored completely."""
    video_count = 0
    for partition in partitions:
        if partition.keys() != SCHEMAS.keys():
            raise UserCodeError(f"each part must have the tables {', '.join(SCHEMAS)}, got {', '.join(partition)}")
        for name, schema in SCHEMAS.items():
            if missing_columns := set(schema.names) - set(partition[name].column_names):
                raise UserCodeError(f"table {name} lacks the columns {', '.join(sorted(missing_columns))}")
        video_count += len(partition["videos"])
        yield partition
    if not video_count:
        raise UserCodeError("the parts of a file must contain its row of videos")
