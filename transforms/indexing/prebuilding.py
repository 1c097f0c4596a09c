"""The work of `PrebuildRows`: a stream's rows, built one run at a time, and their checkpoint."""

import io
import itertools
import zipfile
from collections.abc import Iterator, Sequence

from facetracks.transforms.indexing.elements import ScoredRun
from facetracks.transforms.indexing.stream_builder import StreamBuilder
from facetracks.transforms.tables.schemas import SCHEMAS, TablePartition, deserialize_arrow, serialize_arrow


class _Prebuilder:
    """Writes a ZIP archive that has the tables of each partition, in the order of `SCHEMAS`."""

    def __init__(self, first_run: ScoredRun) -> None:
        self._builder = StreamBuilder(first_run)
        self._file = io.BytesIO()
        self._archive = zipfile.ZipFile(self._file, "w", zipfile.ZIP_ZSTANDARD)
        self._partition_indices = itertools.count()

    def push(self, run: ScoredRun) -> None:
        self._write_partitions(self._builder.push(run))

    def finish(self) -> bytes:
        self._write_partitions(self._builder.finish())
        self._archive.close()
        return self._file.getvalue()

    def _write_partitions(self, partitions: Iterator[TablePartition]) -> None:
        for partition, index in zip(partitions, self._partition_indices):
            for table_name in SCHEMAS:
                self._archive.writestr(f"{index}/{table_name}", serialize_arrow(partition[table_name]))


# A worker call can only name a function, so a reserved worker keeps its state here between calls.
_prebuilders_by_checkpoint_name: dict[str, _Prebuilder] = {}


def prebuild_rows(run: ScoredRun) -> None:
    """Add the next run of a stream. After its last run, write the checkpoint `run.rows_checkpoint_name`."""
    task, checkpoint_name = run.task, run.rows_checkpoint_name
    assert task.chunk and task.index_directory and checkpoint_name
    is_first, is_last = task.chunk.index == 0, task.chunk.end is None
    # The state is restored only after a success, so that rows which lack a run are never written.
    prebuilder = _Prebuilder(run) if is_first else _prebuilders_by_checkpoint_name.pop(checkpoint_name)
    prebuilder.push(run)
    if is_last:
        task.index_directory.write_checkpoint(task.source.id, checkpoint_name, prebuilder.finish())
    else:
        _prebuilders_by_checkpoint_name[checkpoint_name] = prebuilder


def read_prebuilt_partitions(runs: Sequence[ScoredRun]) -> Iterator[TablePartition] | None:
    """Return the partitions of a stream if they were built from exactly its `runs`, and otherwise None."""
    task, checkpoint_name = runs[0].task, runs[0].rows_checkpoint_name
    if not (checkpoint_name and task.index_directory):
        return None
    if any(run.rows_checkpoint_name != checkpoint_name for run in runs):
        return None
    file = io.BytesIO(task.index_directory.read_checkpoint(task.source.id, checkpoint_name) or b"")
    if not zipfile.is_zipfile(file):  # it is missing or truncated
        return None
    archive = zipfile.ZipFile(file)
    tables = (deserialize_arrow(archive.read(member)) for member in archive.infolist())
    return (dict(zip(SCHEMAS, batch)) for batch in itertools.batched(tables, len(SCHEMAS)))
