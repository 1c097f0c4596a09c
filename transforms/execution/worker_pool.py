"""Pools of long-lived worker processes that run plain functions for Beam's threads.

A worker is free of the GIL, and a decoder that crashes or hangs there fails only its own call.
"""

import contextlib
import contextvars
import importlib
import os
import queue
import threading
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from facetracks.transforms.execution.fork_server import ForkServer
from facetracks.transforms.execution.worker_process import WorkerCrashError, WorkerProcess
from facetracks.transforms.execution.worker_process import WorkerError as WorkerError

INDEXING_MODULE = "facetracks.transforms.indexing.steps"
BASE_TIMEOUT_SECONDS = 600  # for any worker call, before the allowance for its size
MIN_READ_BYTES_PER_SECOND = 100_000  # sets the allowance of a call that reads a whole file

_IDLE_TIMEOUT_SECONDS = 30  # Dask sets up and tears down a DoFn for every partition, so its pool must outlive that


@dataclass(frozen=True)
class FunctionReference:
    """A callable that imports its function only when called, so that the caller need not import `module`."""

    name: str
    module: str = INDEXING_MODULE

    @property
    def __name__(self) -> str:
        return self.name

    def __call__(self, *arguments: Any) -> Any:
        return getattr(importlib.import_module(self.module), self.name)(*arguments)


def get_cpu_count() -> int:
    return os.process_cpu_count() or 1


class WorkerPool:
    """Up to `size` worker processes, which serve calls in first-in, first-out order."""

    def __init__(self, size: int, module: str) -> None:
        self.size = size
        self.id = uuid.uuid4().hex
        self._module = module
        self._fork_server = ForkServer(module)  # it starts loading now, in parallel with the caller
        self._dispatcher = ThreadPoolExecutor(size)
        self._idle_workers: queue.LifoQueue[WorkerProcess] = queue.LifoQueue()
        self._lock = threading.Lock()
        self._is_closed = False

    def run[Result](self, function: Callable[..., Result], *arguments: Any, timeout_seconds: float) -> Result:
        """Run `function` in a worker, with this thread's storage options. After a crash, retry once in a new worker.

        Raise `WorkerError` after a second crash or a timeout.
        """

        def call(worker: WorkerProcess) -> Any:
            return worker.run(function, *arguments, timeout_seconds=timeout_seconds)

        result: Result = self._dispatcher.submit(contextvars.copy_context().run, self._run_with_retry, call).result()
        return result

    @contextlib.contextmanager
    def reserve_worker(self) -> Iterator[Callable[..., Any]]:
        """Start an extra worker, which can keep state between calls, and yield its `run`. Calls are not retried."""
        worker = self._start_worker()
        try:
            yield worker.run
        finally:
            worker.kill()

    def close(self) -> None:
        """Kill all workers at once. A later job cleans up whatever they were writing."""
        with self._lock:
            self._is_closed = True
        self._dispatcher.shutdown(wait=False, cancel_futures=True)
        self._fork_server.close()

    def _run_with_retry(self, call: Callable[[WorkerProcess], Any]) -> Any:
        try:
            worker = self._idle_workers.get_nowait()
        except queue.Empty:
            worker = self._start_worker()
        try:
            return self._run_and_release(call, worker)
        except WorkerCrashError:  # whatever killed this worker may have killed the idle ones too
            return self._run_and_release(call, self._start_worker())

    def _run_and_release(self, call: Callable[[WorkerProcess], Any], worker: WorkerProcess) -> Any:
        try:
            return call(worker)
        finally:
            if worker.is_alive:
                self._idle_workers.put(worker)

    def _start_worker(self) -> WorkerProcess:
        """Fork a worker. If the fork server has died, replace it once."""
        fork_server = self._fork_server
        with contextlib.suppress(EOFError, OSError):
            return WorkerProcess(fork_server)
        with self._lock:
            if self._is_closed:
                raise InterruptedError("the job was stopped")
            if self._fork_server is fork_server:  # otherwise another thread has replaced it
                fork_server.close()
                self._fork_server = ForkServer(self._module)
        try:
            return WorkerProcess(self._fork_server)
        except (EOFError, OSError) as error:
            raise OSError("cannot start the worker processes") from error


class _PoolRegistry:
    """The pools of this process, one per size, each open while it has users."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lock = threading.RLock()
        self.pools: dict[int, WorkerPool] = {}
        self.user_counts: Counter[int] = Counter()  # by size
        self.closed_pool_ids: set[str] = set()

    def get_pool(self, size: int, module: str = INDEXING_MODULE) -> WorkerPool:
        with self.lock:
            if size not in self.pools:
                self.pools[size] = WorkerPool(size, module)
            return self.pools[size]

    def acquire(self, size: int, module: str = INDEXING_MODULE) -> WorkerPool:
        with self.lock:
            self.user_counts[size] += 1
            return self.get_pool(size, module)

    def release(self, size: int) -> None:
        with self.lock:
            self.user_counts[size] -= 1
            if not self.user_counts[size]:
                pool = self.pools.pop(size)
                self.closed_pool_ids.add(pool.id)
                pool.close()


# Beam pickles every step, so a step cannot own processes. It holds a `WorkerPoolHandle`, which this resolves.
_registry = _PoolRegistry()
os.register_at_fork(after_in_child=_registry.reset)
_job_pool: contextvars.ContextVar[WorkerPool | None] = contextvars.ContextVar("job_pool", default=None)


@contextlib.contextmanager
def open_worker_pool(size: int, module: str = INDEXING_MODULE) -> Iterator[WorkerPool]:
    """Yield this process's pool of `size` workers, and close it after its last user. A new pool preloads `module`."""
    pool = _registry.acquire(size, module)
    try:
        with _job_pool.set(pool):
            yield pool
    finally:
        _registry.release(size)


@dataclass(frozen=True)
class WorkerPoolHandle:
    """A picklable reference to the pool of `size` workers in whichever process uses it."""

    size: int | None  # None for one worker per core
    # The pool of the enclosing `open_worker_pool`. A runner's threads outlive a stopped job, and must not restart it.
    job_pool_id: str | None

    @classmethod
    def from_size(cls, size: int | None) -> WorkerPoolHandle:
        job_pool = _job_pool.get()
        return cls(size, job_pool.id if job_pool else None)

    def get_pool(self) -> WorkerPool:
        """Return the pool, and start it if necessary. Raise `InterruptedError` if the handle's job has ended."""
        with _registry.lock:
            if self.job_pool_id in _registry.closed_pool_ids:
                raise InterruptedError("the job was stopped")
            return _registry.get_pool(self.size or get_cpu_count())

    def acquire(self) -> Callable[[], None]:
        """Start the pool and keep it open, for `DoFn.setup`. Return the function that `DoFn.teardown` must call."""
        with _registry.lock:
            pool = self.get_pool()
            if pool.id == self.job_pool_id:
                return lambda: None  # the job closes its own pool
            _registry.acquire(pool.size)
        release_timer = threading.Timer(_IDLE_TIMEOUT_SECONDS, _registry.release, [pool.size])
        release_timer.daemon = True
        return release_timer.start
