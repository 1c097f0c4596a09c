"""A process that loads the libraries, kernels and model once, and forks ready workers from itself.

`multiprocessing`'s fork server would import the user's main module again. loky and pebble avoid that only by starting
each worker from scratch, which costs more than a second of CPU time per worker.
"""

import contextlib
import gc
import importlib
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Sequence
from multiprocessing.connection import Connection, Pipe
from typing import NoReturn

from facetracks.transforms import storage
from facetracks.transforms.core.settings import MAX_IMAGE_PIXELS

# -P keeps the working directory off the import path.
PYTHON_COMMAND = (sys.executable, "-P", "-W", "ignore::DeprecationWarning")

_WORKER_ENVIRONMENT = {
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1"),
    # Otherwise glibc returns each frame's memory to the system, and page-faults it in again for the next frame.
    "MALLOC_MMAP_THRESHOLD_": str(4 << 20),  # larger blocks, such as the index of a long MP4, are still returned
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
    "OBJC_DISABLE_INITIALIZE_FORK_SAFETY": "YES",
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    "JE_ARROW_MALLOC_CONF": "background_thread:false",  # the server must have one thread when it forks
    "OPENCV_LOG_LEVEL": "OFF",
    "OPENCV_IO_MAX_IMAGE_PIXELS": str(MAX_IMAGE_PIXELS),  # OpenCV reads this limit only from the environment
}
# A request is one integer: `_FORK_REQUEST`, or the pid of a worker to kill. A reply is a pid or an exit code.
_MESSAGE_BYTES = 8
_FORK_REQUEST = 0
_OWN_PROCESS_GROUP = 0  # as a pid for `os.kill`
_EXIT_TIMEOUT_SECONDS = 5
_WORKER_GC_THRESHOLD = 20_000


class ForkServer:
    """The parent's handle on the server process. Its methods raise `EOFError` or `OSError` if the server has died."""

    def __init__(self, module: str) -> None:
        """Start the server, which imports `module` and calls its `warm_up` function, if it has one."""
        self._socket, server_socket = socket.socketpair()
        for endpoint in (self._socket, server_socket):
            endpoint.settimeout(None)  # the program may have set a default timeout
        self._lock = threading.Lock()
        command = [*PYTHON_COMMAND, "-m", __name__, module]
        # A new session keeps Ctrl-C from reaching the workers.
        with server_socket:
            self._process = subprocess.Popen(
                command, stdin=server_socket.fileno(), env=os.environ | _WORKER_ENVIRONMENT, start_new_session=True
            )

    def fork_worker(self) -> tuple[int, Connection]:
        """Return a new worker's pid, and the connection on which it serves calls."""
        connection, worker_connection = Pipe()
        with worker_connection:
            return self._send_request(_FORK_REQUEST, [worker_connection.fileno()]), connection

    def kill_worker(self, pid: int) -> int:
        """Kill a worker if it is alive, and return its exit code."""
        return self._send_request(pid)

    def close(self) -> None:
        """Kill the server and all its workers."""
        if self._process.returncode is None:
            # The server reaps its workers when it is disconnected. Otherwise `time` would miss their CPU time.
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                self._socket.shutdown(socket.SHUT_RDWR)
                self._process.wait(_EXIT_TIMEOUT_SECONDS)
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        self._socket.close()

    def _send_request(self, request: int, file_descriptors: Sequence[int] = ()) -> int:
        with self._lock:
            socket.send_fds(self._socket, [request.to_bytes(_MESSAGE_BYTES)], file_descriptors)
            reply = self._socket.recv(_MESSAGE_BYTES, socket.MSG_WAITALL)
        if not reply:
            raise EOFError
        return int.from_bytes(reply, signed=True)


def run_fork_server(module: str) -> None:
    """Serve the parent's requests on standard input. Kill this process and all workers when the parent exits."""
    parent_socket = socket.socket(fileno=0)
    os.dup2(2, 1)  # keeps whatever a library prints out of the command's standard output
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it were ignored, workers would leave no exit code
    _preload_module(module, parent_socket)
    worker_pids = set()
    with contextlib.suppress(ConnectionError):
        while True:
            message, file_descriptors, _, _ = socket.recv_fds(parent_socket, _MESSAGE_BYTES, maxfds=1)
            if not message:
                break
            request = int.from_bytes(message)
            if request == _FORK_REQUEST:
                reply = _fork_worker(file_descriptors[0], parent_socket)
                worker_pids.add(reply)
            else:
                reply = _kill_and_reap(request)
                worker_pids.remove(request)
            parent_socket.sendall(reply.to_bytes(_MESSAGE_BYTES, signed=True))
    for pid in worker_pids:
        _kill_and_reap(pid)
    os.kill(_OWN_PROCESS_GROUP, signal.SIGKILL)


def _kill_and_reap(pid: int) -> int:
    """Return the exit code of the child `pid`."""
    os.kill(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _preload_module(module: str, parent_socket: socket.socket) -> None:
    """Import and warm up `module`. A first run compiles for most of a minute, so watch for the parent's exit."""
    # The watchdog is a process, because forking is safe only while the server has a single thread.
    watchdog_pid = os.fork()
    if not watchdog_pid:
        kill_on_disconnect(parent_socket.fileno(), _OWN_PROCESS_GROUP)
    try:
        gc.disable()  # importing creates many objects and little garbage
        if warm_up := getattr(importlib.import_module(module), "warm_up", None):
            warm_up()
        gc.freeze()
    finally:
        os.kill(watchdog_pid, signal.SIGKILL)
        os.waitpid(watchdog_pid, 0)


def _fork_worker(connection_descriptor: int, parent_socket: socket.socket) -> int:
    with Connection(connection_descriptor) as connection:
        pid = os.fork()
        if not pid:
            os.dup2(os.open(os.devnull, os.O_RDONLY), parent_socket.detach())
            gc.set_threshold(_WORKER_GC_THRESHOLD)
            gc.enable()
            _serve_calls(connection)
    return pid


def kill_on_disconnect(socket_descriptor: int, target_pid: int) -> None:
    """Block until the other end of a socket closes, for any reason, and then kill `target_pid`."""
    poller = select.poll()
    poller.register(socket_descriptor, select.POLLHUP)
    poller.poll()
    os.kill(target_pid, signal.SIGKILL)


def _serve_calls(connection: Connection) -> NoReturn:
    """Answer each (function, arguments, storage options) with (True, result) or (False, exception)."""
    threading.Thread(target=kill_on_disconnect, args=[connection.fileno(), os.getpid()], daemon=True).start()
    with contextlib.suppress(EOFError, OSError):
        while request := connection.recv_bytes():
            connection.send_bytes(_execute_call(request))
    os._exit(0)


def _execute_call(request: bytes) -> bytes:
    try:
        function, arguments, storage_options = pickle.loads(request)
        with storage.use_options(storage_options):
            return pickle.dumps((True, function(*arguments)))
    except Exception as error:
        error.add_note(traceback.format_exc())
        return pickle.dumps((False, error))


if __name__ == "__main__":
    run_fork_server(sys.argv[1])
