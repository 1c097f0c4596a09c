"""Handlers for SIGINT and SIGTERM."""

import os
import signal
import sys
import threading

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)

_RESUMABLE_COMMANDS = ("index", "watch", "export")
_SIGNAL_EXIT_STATUS_BASE = 128
_SHOW_CURSOR = "\x1b[?25h"  # The progress bar hides the cursor.
_STDERR_DESCRIPTOR = 2


def exit_on_signal(signal_number: int, _frame: object) -> None:
    """Print that the command was stopped, and exit with 128 + `signal_number`."""
    message = "Stopped."
    if len(sys.argv) > 1 and sys.argv[1] in _RESUMABLE_COMMANDS:
        message += " Run the same command again to finish the job."
    if sys.stderr.isatty():
        message = f"{_SHOW_CURSOR}\n{message}"
    os.write(_STDERR_DESCRIPTOR, f"{message}\n".encode())  # `sys.stderr` is not reentrant.

    exit_status = _SIGNAL_EXIT_STATUS_BASE + signal_number
    if any(argument.startswith("--runner") for argument in sys.argv):
        sys.exit(exit_status)  # Unwinding the stack cancels the job on the cluster.
    os._exit(exit_status)  # No cleanup is needed: workers exit with this process, and files are written atomically.


def install_graceful_stop_handler() -> threading.Event:
    """Return an event that the first stop signal sets. A second signal exits immediately."""
    stop_event = threading.Event()

    def handle_signal(signal_number: int, frame: object) -> None:
        if stop_event.is_set():
            exit_on_signal(signal_number, frame)
        stop_event.set()

    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, handle_signal)
    return stop_event
