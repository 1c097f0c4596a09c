"""The progress of `index`: from events if the runner works in this process, and otherwise from the checkpoints."""

import contextlib
import contextvars
import threading
import time
from collections.abc import Iterator

from facetracks.pipelines.progress import ProgressCallback
from facetracks.transforms import storage
from facetracks.transforms.core.source_file import SourceFile
from facetracks.transforms.execution.events import subscribe
from facetracks.transforms.indexing.task import ChunkTask, Workload, parse_workload
from facetracks.transforms.tables.index_directory import IndexDirectory

_MIN_POLL_SECONDS = 1.0
_MAX_POLL_TIME_FRACTION = 0.1  # a listing of a large batch's checkpoints takes many requests


class IndexProgress:
    """Converts finished chunks, from any thread, to calls of a `ProgressCallback`. Files are weighted by size."""

    def __init__(self, sources: list[SourceFile], callback: ProgressCallback | None) -> None:
        self._total_bytes = _count_bytes(sources)
        self._callback = callback
        self._completed_bytes = 0
        self._batch_end_bytes = 0
        self._video_seconds = 0.0
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def track_batch(self, batch: list[SourceFile], index_directory: IndexDirectory, is_local: bool) -> Iterator[None]:
        """Report the progress of `batch`, whose pipeline runs in the `with` block."""
        self._batch_end_bytes += _count_bytes(batch)
        with subscribe(index_directory.path, self._add_task) if is_local else self._watch_checkpoints(index_directory):
            yield
        # Some files have no chunks, and a commit may delete a checkpoint before it has been listed.
        self._add_workload(Workload(self._batch_end_bytes - self._completed_bytes, 0.0))

    def _add_task(self, task: ChunkTask) -> None:
        self._add_workload(task.workload)

    def _add_workload(self, workload: Workload) -> None:
        with self._lock:
            # The checkpoints of an earlier job may belong to other files.
            self._completed_bytes = min(self._completed_bytes + workload.size_bytes, self._batch_end_bytes)
            self._video_seconds += workload.video_seconds
            if self._callback:
                self._callback(self._completed_bytes / self._total_bytes, self._video_seconds)

    @contextlib.contextmanager
    def _watch_checkpoints(self, index_directory: IndexDirectory) -> Iterator[None]:
        stop = threading.Event()
        context = contextvars.copy_context()  # has the storage options
        thread = threading.Thread(target=context.run, args=(self._poll_checkpoints, index_directory, stop))
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def _poll_checkpoints(self, index_directory: IndexDirectory, stop: threading.Event) -> None:
        counted_paths: set[str] = set()
        listing_seconds = 0.0
        while self._callback and not stop.wait(max(listing_seconds / _MAX_POLL_TIME_FRACTION, _MIN_POLL_SECONDS)):
            start_time = time.monotonic()
            with contextlib.suppress(OSError):  # the job reports an outage of the store, if it lasts
                new_paths = set(storage.list_files(index_directory.work_directory)) - counted_paths
                counted_paths |= new_paths
                for workload in filter(None, map(parse_workload, new_paths)):
                    self._add_workload(workload)
            listing_seconds = time.monotonic() - start_time


def _count_bytes(sources: list[SourceFile]) -> int:
    return sum(source.size or 1 for source in sources)
