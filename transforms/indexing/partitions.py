"""The work of `TrackFaces`: a file's rows, from its scored runs."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from facetracks.transforms.indexing.elements import PartitionOperation, ScoredRun
from facetracks.transforms.indexing.planning import plan_file
from facetracks.transforms.indexing.prebuilding import read_prebuilt_partitions
from facetracks.transforms.indexing.stream_builder import StreamBuilder
from facetracks.transforms.indexing.user_code import drop_frame
from facetracks.transforms.tables.file_tables import build_failed_partition
from facetracks.transforms.tables.schemas import TablePartition


def build_partitions(runs: Sequence[ScoredRun], operations: Sequence[PartitionOperation]) -> Iterator[TablePartition]:
    """Yield the rows of the file that `runs` belong to, after `operations`."""
    for partition in _build_file_partitions(_add_missing_runs(runs)):
        for operation in operations:
            partition = operation(partition)
        yield partition
        del partition  # frees it before the next one is built


def _add_missing_runs(runs: Sequence[ScoredRun]) -> Sequence[ScoredRun]:
    """Return a run for every chunk of the file.

    A run that a user filtered out is decoded without detection, so that later frames keep their numbers.
    """
    first_run = runs[0]
    runs_by_id = {run.task.id: run for run in runs if run.task.chunk}
    if first_run.task.source.error or 0 < first_run.task.chunk_count == len(runs_by_id):
        return runs
    user_code = first_run.user_code
    if runs_by_id:
        user_code = replace(user_code, frame_operations=(drop_frame,))
    tasks = plan_file(replace(first_run.task, chunk=None, error=None))
    return [runs_by_id.get(task.id) or ScoredRun(task, user_code) for task in tasks]


def _build_file_partitions(runs: Sequence[ScoredRun]) -> Iterator[TablePartition]:
    source = runs[0].task.source
    if error := source.error or (runs[0].task.error if all(run.task.error for run in runs) else None):
        yield build_failed_partition(source, error)
        return
    for _, stream_runs in itertools.groupby(runs, lambda run: run.task.sort_key[0]):
        yield from _build_stream_partitions(list(stream_runs))


def _build_stream_partitions(runs: Sequence[ScoredRun]) -> Iterator[TablePartition]:
    prebuilt_partitions = read_prebuilt_partitions(runs)
    if prebuilt_partitions is not None:
        yield from prebuilt_partitions
        return
    builder = StreamBuilder(runs[0])
    for run in runs:
        yield from builder.push(run)
    yield from builder.finish()
