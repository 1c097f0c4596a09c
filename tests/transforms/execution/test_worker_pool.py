import operator
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from facetracks.transforms.execution.worker_pool import WorkerPool, WorkerPoolHandle, open_worker_pool
from facetracks.transforms.execution.worker_process import WorkerCrashError, WorkerTimeoutError


def get_worker_pids(pool):
    """Occupy every worker at once, and return their pids."""

    def get_pid(_):
        return int(pool.run(subprocess.check_output, ["sh", "-c", "sleep 0.5; echo $PPID"], timeout_seconds=120))

    with ThreadPoolExecutor(pool.size) as executor:
        return set(executor.map(get_pid, range(pool.size)))


def test_crash_or_timeout_fails_only_one_call():
    with open_worker_pool(1) as pool:
        with pytest.raises(WorkerCrashError, match=r"crashed in abort \(Abort"):
            pool.run(os.abort, timeout_seconds=60)
        with pytest.raises(WorkerTimeoutError, match="timed out after 0 s in sleep"):
            pool.run(time.sleep, 60, timeout_seconds=0.2)
        assert pool.run(operator.add, 2, 3, timeout_seconds=60) == 5


def test_calls_run_in_parallel_and_survive_the_death_of_idle_workers():
    with open_worker_pool(3) as pool:
        pids = get_worker_pids(pool)
        assert len(pids) == 3
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
        assert pool.run(operator.add, 2, 3, timeout_seconds=60) == 5


def test_handle_of_a_stopped_job_starts_no_workers():
    with open_worker_pool(5):
        handle = WorkerPoolHandle.from_size(5)
        assert handle.get_pool().run(operator.add, 2, 3, timeout_seconds=60) == 5

    with pytest.raises(InterruptedError):
        handle.get_pool()


@pytest.mark.skipif(not os.path.isdir("/proc"), reason="needs /proc")
def test_fork_server_has_one_thread():
    with open_worker_pool(1) as pool:
        server_pid = pool.run(os.getppid, timeout_seconds=60)

        assert os.listdir(f"/proc/{server_pid}/task") == [str(server_pid)]


def test_close_adds_the_cpu_time_of_workers_to_that_of_child_processes():
    pool = WorkerPool(1, "time")
    program = "import time\nwhile time.process_time() < 1: pass"
    pool.run(exec, program, {}, timeout_seconds=60)
    start_times = os.times()

    pool.close()

    assert sum(os.times()[2:4]) - sum(start_times[2:4]) > 0.9
