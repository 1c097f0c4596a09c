"""Measure the CPU time, wall time and peak memory of whole process trees, including start-up (Linux)."""

import itertools
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

FACETRACKS = Path(sys.executable).with_name("facetracks")
PEERS_SCRIPT = Path(__file__).with_name("peers.py")
SINGLE_CORE_PREFIX = ("taskset", "-c", "0")
_MIN_TIME_SLICE_SECONDS = 0.2  # the time slice of the fastest command
_POLL_INTERVAL_SECONDS = 0.01


class ResourceUsage(NamedTuple):
    cpu_seconds: float
    wall_seconds: float
    peak_megabytes: float  # of the largest process


def measure_command(*command, **popen_options):
    """Run `command` and return its `ResourceUsage`, which includes only the children that it waits for."""
    start_time = time.perf_counter()
    process = _start_process(command, **popen_options)
    os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
    return _reap_process(process, time.perf_counter() - start_time)


def get_decoding_command(video_path):
    return (sys.executable, PEERS_SCRIPT, "decoding", video_path)


def is_single_core(command):
    return tuple(command[: len(SINGLE_CORE_PREFIX)]) == SINGLE_CORE_PREFIX


def measure_interleaved(commands, estimated_seconds=None):
    """Run `commands` in round-robin time slices, and return their `ResourceUsage` under the same keys.

    The cores of a shared machine change speed by a third within a minute, and interleaving exposes all commands to the
    same changes. Slices are proportional to `estimated_seconds`, or equal by default. A command that starts with
    `SINGLE_CORE_PREFIX` moves to the next core for each slice.
    """
    estimated_seconds = estimated_seconds or dict.fromkeys(commands, 1)
    slice_scale = _MIN_TIME_SLICE_SECONDS / min(estimated_seconds.values())
    wall_seconds = dict.fromkeys(commands, 0.0)
    processes = {}
    usages = {}
    cores = itertools.cycle(sorted(os.sched_getaffinity(0)))
    try:
        while len(usages) < len(commands):
            core = next(cores)
            for name, command in commands.items():
                if name in usages:
                    continue
                start_time = time.perf_counter()
                if name in processes:
                    _signal_process_tree(processes[name].pid, signal.SIGCONT, core if is_single_core(command) else None)
                else:
                    processes[name] = _start_process(command)
                has_exited = _wait_for_exit(processes[name].pid, slice_scale * estimated_seconds[name])
                _signal_process_tree(processes[name].pid, signal.SIGSTOP)
                wall_seconds[name] += time.perf_counter() - start_time
                if has_exited:
                    usages[name] = _reap_process(processes.pop(name), wall_seconds[name])
    finally:
        for process in processes.values():
            _signal_process_tree(process.pid, signal.SIGKILL)
    return {name: usages[name] for name in commands}


def _start_process(command, **popen_options):
    return subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, **popen_options)


def _wait_for_exit(pid, timeout_seconds):
    """Return whether the process exits within `timeout_seconds`. It is left for `_reap_process`."""
    deadline = time.perf_counter() + timeout_seconds
    while not os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        if time.perf_counter() > deadline:
            return False
        time.sleep(_POLL_INTERVAL_SECONDS)
    return True


def _signal_process_tree(pid, signal_number, core=None):
    """Send a signal to `pid` and its descendants, after pinning their threads to `core` if it is given."""
    root = psutil.Process(pid)
    for process in [root, *root.children(recursive=True)]:
        with suppress(psutil.Error, ProcessLookupError):
            if core is not None:
                for thread in process.threads():
                    os.sched_setaffinity(thread.id, [core])
            process.send_signal(signal_number)


def _reap_process(process, wall_seconds):
    _, wait_status, usage = os.wait4(process.pid, 0)
    if wait_status:
        sys.exit(f"{process.args} failed with exit status {os.waitstatus_to_exitcode(wait_status)}")
    return ResourceUsage(usage.ru_utime + usage.ru_stime, wall_seconds, usage.ru_maxrss / 1024)
