"""Simulate indexing on more cores than the machine has.

Each step is first timed on the video. The real pipeline then runs with worker processes that sleep for those times.
The result includes scheduling delays and the main process's work, but no limit of memory or disk bandwidth.
"""

import argparse
import tempfile
import time
from collections import Counter
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from unittest import mock

from chunks import measure_steps
from markdown_table import print_header, print_row

import facetracks
from facetracks.transforms.core.content_digest import compute_content_digest
from facetracks.transforms.execution.context import WorkerContext
from facetracks.transforms.execution.worker_pool import WorkerPool
from facetracks.transforms.indexing import identity
from facetracks.transforms.indexing.elements import CommitResult

JOBS = ((1, 3600), (16, 1800), (1600, 20))  # the file count, and the seconds of video in each file
HASHED_BYTES = 256
CORE_COUNT = 32


def simulate_job(costs, file_count, file_seconds):
    """Return the total seconds of simulated work and the wall time of a job, given the `StepCosts` of a video."""
    chunks_per_file = round(file_seconds / facetracks.Settings.chunk_seconds)
    template_task = costs.tasks[0]
    run_in_worker = WorkerContext.run_in_worker
    chunk_seconds = {name: seconds / len(costs.tasks) for name, seconds in costs.cpu_seconds.items()}
    prebuilt_counts = Counter()  # of chunks, by source id

    def simulate_prebuilding(_function, run, **_):
        time.sleep(chunk_seconds["prebuild_rows"])
        prebuilt_counts[run.task.source.id] += 1

    def simulate_step(context, function, element, *_, timeout_seconds):
        sleep_seconds = chunk_seconds[function.name] * (1 if function.name == "score_run" else chunks_per_file)
        if function.name == "commit_file" and prebuilt_counts[element.source.id] < chunks_per_file:
            sleep_seconds += chunk_seconds["prebuild_rows"] * chunks_per_file
        run_in_worker(context, time.sleep, sleep_seconds, timeout_seconds=timeout_seconds)
        if function.name == "plan_file":
            chunks = (replace(template_task.chunk, index=index) for index in range(chunks_per_file))
            return [replace(element, chunk=chunk, chunk_count=chunks_per_file) for chunk in chunks]
        if function.name == "score_run":
            return element, 0  # no windows were rejected
        return CommitResult(element.source.id)

    def hash_first_bytes(path, _size, _earlier_sizes):  # this machine lacks the cores to hash whole files
        return compute_content_digest(path, HASHED_BYTES)

    with (
        tempfile.TemporaryDirectory() as directory,
        mock.patch.object(WorkerContext, "run_in_worker", simulate_step),
        mock.patch.object(WorkerPool, "reserve_worker", lambda _: nullcontext(simulate_prebuilding)),
        mock.patch.object(identity, "compute_content_digest", hash_first_bytes),
    ):
        paths = [Path(directory, f"{index}.mp4") for index in range(file_count)]
        for path in paths:
            with path.open("wb") as file:  # a sparse file, whose size determines the batches
                file.write(path.name.encode())  # identical files would be indexed once
                file.truncate(template_task.source.size * chunks_per_file // len(costs.tasks))
        start_time = time.perf_counter()
        facetracks.index(paths, Path(directory, "index"), processes=CORE_COUNT)
        return file_count * chunks_per_file * sum(chunk_seconds.values()), time.perf_counter() - start_time


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video")
    costs = measure_steps(parser.parse_args().video)
    print_header("Files", "File length (s)", "Work (s)", "Wall (s)", f"Busy cores, of {CORE_COUNT}")
    for file_count, file_seconds in JOBS:
        work_seconds, wall_seconds = simulate_job(costs, file_count, file_seconds)
        busy_cores = work_seconds / wall_seconds
        print_row(file_count, file_seconds, f"{work_seconds:.0f}", f"{wall_seconds:.1f}", f"{busy_cores:.1f}")


if __name__ == "__main__":
    main()
