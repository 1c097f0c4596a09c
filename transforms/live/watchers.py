"""Threads that index one stream or directory each, and queue `Update`s for a DoFn to collect."""

import errno
import itertools
import logging
import os
import queue
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from facetracks.transforms import storage
from facetracks.transforms.core.settings import RequestedSettings
from facetracks.transforms.execution.worker_pool import FunctionReference
from facetracks.transforms.live.directory_poller import DirectoryPoller
from facetracks.transforms.live.stream_source import StreamSource, Update
from facetracks.transforms.storage.locks import lock_directory
from facetracks.transforms.tables.index_directory import IndexDirectory
from facetracks.transforms.tables.stored_settings import remember_settings

if TYPE_CHECKING:
    from facetracks.transforms.execution.context import WorkerContext  # imports Beam

type IndexFiles = Callable[[list[str]], list[dict[str, Any]]]  # indexes paths, and returns their rows of `videos`

POLL_INTERVAL_SECONDS = 1.0
# If no updates are collected for this long, the job was canceled or has moved to another machine.
_ABANDONED_AFTER_SECONDS = 30
_RETRY_DELAY_SECONDS = 2
_WORKER_TIMEOUT_SECONDS = 600
_CRASHES_PER_SKIPPED_SEGMENT = 3

# Each batch of files starts a pipeline, and is reported when that ends. Small files therefore get large batches, which
# amortize the start, and large files get small ones. All three limits are per worker process.
_MIN_BATCH_FILES = 2
_MAX_BATCH_FILES = 50
_TARGET_BATCH_BYTES = 50_000_000

_INDEXER_MODULE = "facetracks.transforms.live.stream_indexer"
_START_INDEXER = FunctionReference("start_indexer", _INDEXER_MODULE)
_ADVANCE_INDEXER = FunctionReference("advance_indexer", _INDEXER_MODULE)
CLOSE_STREAM = FunctionReference("close_stream", _INDEXER_MODULE)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class WatchConfig:
    """The parameters that all sources of a watch share."""

    index_directory: IndexDirectory
    requested_settings: RequestedSettings
    context: WorkerContext
    settle_seconds: float
    deadline: float  # Unix time; infinite if the watch has no duration

    def create_poller(self, directory: str) -> DirectoryPoller:
        return DirectoryPoller(directory, self.index_directory.work_directory, self.settle_seconds)


class Watcher(ABC):
    """Runs `_generate_updates` on a thread until the deadline or until `stop` is set.

    Without a `stop` event, it also stops when `collect_updates` is no longer called, and sets `was_abandoned`.
    """

    def __init__(self, config: WatchConfig, stop: threading.Event | None) -> None:
        self._config = config
        self._stop = stop
        self._collected_at = time.monotonic()
        self._results: queue.SimpleQueue[Update | BaseException | None] = queue.SimpleQueue()  # None: a clean end
        self._has_ended = False
        self._output_error: OSError | None = None  # the write failure that is being retried
        self.was_abandoned = False

    @property
    def is_finished(self) -> bool:
        """Whether there is no more to collect."""
        return self._has_ended

    def start(self) -> None:
        threading.Thread(target=self._run, daemon=True).start()

    def collect_updates(self) -> list[Update]:
        """Return the updates since the previous call. After the last one, raise the error that ended the thread."""
        self._collected_at = time.monotonic()
        updates: list[Update] = []
        while not self._results.empty():
            result = self._results.get()
            if isinstance(result, Update):
                updates.append(result)
            elif result is None:
                self._has_ended = True
            elif updates:
                self._results.put(result)  # the next call raises it
                break
            else:
                self._has_ended = True
                raise result
        return updates

    @abstractmethod
    def _generate_updates(self) -> Iterator[Update]:
        """Index the source, and return soon after `_should_stop` becomes true."""

    def _run(self) -> None:
        try:
            with self._config.context.use_filesystems():
                for update in self._generate_updates():
                    self._results.put(update)
            self._results.put(self._output_error)
        except BaseException as error:
            self._results.put(error)

    def _record_output_error(self, error: OSError) -> None:
        """Log the first of a series of write failures. Unless a write succeeds later, the watcher ends with `error`."""
        if self._output_error is None:
            logger.warning("%s: %s; retrying", error.filename, error.strerror)
        self._output_error = error

    def _clear_output_error(self) -> None:
        if self._output_error is not None:
            logger.warning("%s: the output is being written again", self._output_error.filename)
        self._output_error = None

    def _is_stop_requested(self) -> bool:
        return self._stop is not None and self._stop.is_set()

    def _should_stop(self) -> bool:
        if self._stop is None and time.monotonic() - self._collected_at > _ABANDONED_AFTER_SECONDS:
            self.was_abandoned = True
        return self.was_abandoned or self._is_stop_requested() or time.time() > self._config.deadline

    def _should_retry(self, error: Exception, has_succeeded: bool) -> bool:
        """Return False for an error before the first success, which is likely permanent, and during shutdown."""
        return has_succeeded and not isinstance(error, InterruptedError) and not self._should_stop()


class StreamWatcher(Watcher):
    """Indexes a stream in a reserved worker process. If that crashes or cannot write, a new one resumes."""

    def __init__(self, source: StreamSource, config: WatchConfig, stop: threading.Event | None = None) -> None:
        super().__init__(config, stop)
        self._source = source

    def _generate_updates(self) -> Iterator[Update]:
        gap_cause = "nothing was watching"
        crash_count = 0  # since the last new frame
        has_succeeded = False
        while True:
            try:
                for update in self._run_indexer(gap_cause, crash_count // _CRASHES_PER_SKIPPED_SEGMENT):
                    has_succeeded = True
                    if update.frames:
                        crash_count = 0
                    # An almost full disk may still accept an update without rows, so that is no recovery.
                    if update.frames or (update.is_final and not self._should_stop()):
                        self._clear_output_error()
                    is_repeated_notice = self._output_error and not update.video["error"]
                    if update.frames or update.is_final or (update.notices and not is_repeated_notice):
                        yield update
                return
            except Exception as error:
                if not self._should_retry(error, has_succeeded):
                    raise
                gap_cause = storage.format_error(error, self._source.path)
                if isinstance(error, OSError):  # the indexer reports network errors as notices
                    self._record_output_error(error)
                else:
                    crash_count += 1
                    logger.warning("%s: %s; restarting", self._source.path, gap_cause)
                time.sleep(_RETRY_DELAY_SECONDS)

    def _run_indexer(self, gap_cause: str, skipped_segment_count: int) -> Iterator[Update]:
        """Yield the updates of one `StreamIndexer`, up to and including the final one."""
        arguments = self._source, self._config.index_directory, gap_cause, skipped_segment_count
        with (
            attribute_errors_to_output(self._config.index_directory),
            self._source.lock(self._config.index_directory, self._should_stop),
            self._config.context.pool_handle.get_pool().reserve_worker() as run_in_worker,
        ):
            run_in_worker(_START_INDEXER, *arguments, timeout_seconds=_WORKER_TIMEOUT_SECONDS)
            has_remembered_settings = False
            while True:
                update = run_in_worker(
                    _ADVANCE_INDEXER, self._source.id, self._should_stop(), timeout_seconds=_WORKER_TIMEOUT_SECONDS
                )
                if not has_remembered_settings and self._confirms_settings(update):
                    remember_settings(self._config.index_directory, self._config.requested_settings)
                    has_remembered_settings = True
                yield update
                if update.is_final:
                    return

    def _confirms_settings(self, update: Update) -> bool:
        """Return whether `update` shows that the requested settings work. A silent stream accepts any audio track."""
        return bool(update.frames) and (not self._source.settings.sound_track or update.video["sound"] is not None)


class DirectoryWatcher(Watcher):
    """Passes the complete videos of a directory to `index_files`, in batches.

    The directory watchers of one watch share `batch_lock`, so that they do not contend for the index's file lock.
    """

    def __init__(
        self,
        directory: str,
        config: WatchConfig,
        stop: threading.Event,
        index_files: IndexFiles,
        batch_lock: threading.Lock,
    ) -> None:
        super().__init__(config, stop)
        self._directory = directory
        self._index_files = index_files
        self._batch_lock = batch_lock
        self._was_stopped = False
        self._has_written = False

    @property
    def is_finished(self) -> bool:
        return self._has_ended or self._was_stopped

    def collect_updates(self) -> list[Update]:
        updates = super().collect_updates()
        # A stop does not wait for the current batch: the next watch resumes its files from their checkpoints.
        self._was_stopped = self._is_stop_requested()
        if self._was_stopped and (error := self._output_error):
            raise error
        return updates

    def _generate_updates(self) -> Iterator[Update]:
        poller = self._config.create_poller(self._directory)
        pool = self._config.context.pool_handle.get_pool()
        has_listed = False
        while not self._should_stop():
            self._reset_if_output_was_deleted(poller)
            try:
                sizes_by_path = poller.poll(pool)
            except OSError as error:
                if not self._should_retry(error, has_listed):
                    raise
                message = storage.format_error(error, self._directory)
                logger.warning("%s: %s; retrying", storage.redact_path(self._directory), message)
                time.sleep(_RETRY_DELAY_SECONDS)
            else:
                has_listed = True
                yield from self._index_paths(sizes_by_path, pool.size, poller)
            time.sleep(POLL_INTERVAL_SECONDS)

    def _reset_if_output_was_deleted(self, poller: DirectoryPoller) -> None:
        output_path = self._config.index_directory.path
        if self._has_written and not storage.is_url(output_path) and not os.path.isdir(f"{output_path}/videos"):
            self._has_written = False
            error = FileNotFoundError(errno.ENOENT, "it was deleted")
            self._record_output_error(_to_output_error(error, self._config.index_directory))
            poller.reset()

    def _index_paths(
        self, sizes_by_path: dict[str, int], process_count: int, poller: DirectoryPoller
    ) -> Iterator[Update]:
        """Index the paths in batches. After a write failure, have `poller` report the remaining ones again."""
        remaining_paths = set(sizes_by_path)
        for paths in split_into_batches(sizes_by_path, process_count):
            if self._should_stop():
                return
            try:
                video_rows = self._index_batch(paths)
            except OSError as error:
                if not self._should_retry(error, has_succeeded=True):
                    raise
                self._record_output_error(error)
                poller.reset(remaining_paths)
                time.sleep(_RETRY_DELAY_SECONDS)
                return
            self._has_written |= any(row["frames"] for row in video_rows)
            remaining_paths.difference_update(paths)
            if not remaining_paths:
                self._clear_output_error()
            yield from map(Update, video_rows)

    def _index_batch(self, paths: list[str]) -> list[dict[str, Any]]:
        """Index `paths`. An unreadable input gives a failed row, so any `OSError` is the output's."""
        index_directory = self._config.index_directory
        with (
            attribute_errors_to_output(index_directory),
            self._batch_lock,
            lock_directory(index_directory.work_directory, should_cancel=self._should_stop),
        ):
            return self._index_files(paths)


@contextmanager
def attribute_errors_to_output(index_directory: IndexDirectory) -> Iterator[None]:
    """Replace an `OSError` with one that names the output, and says that it cannot be written."""
    try:
        yield
    except InterruptedError:
        raise
    except OSError as error:
        raise _to_output_error(error, index_directory) from error


def _to_output_error(error: OSError, index_directory: IndexDirectory) -> OSError:
    message = f"cannot write to the output ({storage.format_error(error, index_directory.path)})"
    return OSError(error.errno, message, storage.redact_path(index_directory.path))


def split_into_batches(sizes_by_path: dict[str, int], process_count: int) -> Iterator[list[str]]:
    """Split the paths into batches for `process_count` worker processes, in order. Sizes are in bytes.

    Consecutive paths that resolve to one file stay together, so that its captions are found beside any of them.
    """
    batch: list[str] = []
    batch_bytes = 0
    for _, paths in itertools.groupby(sizes_by_path, storage.resolve_path):
        batch += paths
        batch_bytes += sizes_by_path[batch[-1]]
        has_enough_bytes = batch_bytes >= _TARGET_BATCH_BYTES * process_count
        file_limit = _MIN_BATCH_FILES if has_enough_bytes else _MAX_BATCH_FILES
        if len(batch) >= file_limit * process_count:
            yield batch
            batch = []
            batch_bytes = 0
    if batch:
        yield batch
