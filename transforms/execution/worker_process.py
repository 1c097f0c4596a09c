"""One worker process, as its parent sees it."""

import contextlib
import signal
import threading
from collections.abc import Callable
from typing import Any

from facetracks.transforms import storage
from facetracks.transforms.execution.fork_server import ForkServer

_MAX_POLL_SECONDS = 2e6  # poll() takes milliseconds as a 32-bit integer


class WorkerError(RuntimeError):
    """A call did not return, and its worker process is gone."""


class WorkerCrashError(WorkerError):
    """The worker process exited during the call."""


class WorkerTimeoutError(WorkerError):
    """The call exceeded its timeout, and the worker process was killed."""


class WorkerProcess:
    def __init__(self, fork_server: ForkServer) -> None:
        self._fork_server = fork_server
        self._pid, self._connection = fork_server.fork_worker()
        self._kill_lock = threading.Lock()  # acquired once and never released, so that a pid is never killed twice

    @property
    def is_alive(self) -> bool:
        return not self._kill_lock.locked()

    def run(self, function: Callable[..., Any], *arguments: Any, timeout_seconds: float) -> Any:
        """Call `function` in the process, with this thread's storage options. Return its result or raise its error."""
        call_name = getattr(function, "__name__", "a call")
        try:
            self._connection.send((function, arguments, storage.get_options()))
            if not self._connection.poll(min(timeout_seconds, _MAX_POLL_SECONDS)):
                self.kill()
                raise WorkerTimeoutError(
                    f"worker process {self._pid} timed out after {timeout_seconds:.0f} s in {call_name}"
                )
            succeeded, result = self._connection.recv()
        except EOFError, OSError:
            exit_code = self.kill()
            exit_reason = signal.strsignal(-exit_code) if exit_code < 0 else f"exit code {exit_code}"
            raise WorkerCrashError(f"worker process {self._pid} crashed in {call_name} ({exit_reason})") from None
        if not succeeded:
            raise result
        return result

    def kill(self) -> int:
        """Kill the process if it is alive, and return its exit code."""
        if self._kill_lock.acquire(blocking=False):
            with contextlib.suppress(EOFError, OSError):
                return self._fork_server.kill_worker(self._pid)
            self._fork_server.close()  # the server has died, so its process group is killed instead
        return -signal.SIGKILL
