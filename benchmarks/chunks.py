"""Measure the CPU time and output size of each indexing step: the basis of the sizing table in docs/deployment.md."""

import argparse
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import cv2
from apache_beam.coders import FastPrimitivesCoder
from markdown_table import print_header, print_row

from facetracks import Settings
from facetracks.transforms.core.source_file import SourceFile
from facetracks.transforms.indexing import steps
from facetracks.transforms.indexing.elements import (
    SELECT_BEST_FACE,
    FaceTracks,
    FrameRun,
    LazyFrames,
    LazyPartitions,
    ScoredRun,
)
from facetracks.transforms.indexing.task import ChunkTask
from facetracks.transforms.tables.index_directory import IndexDirectory


class StepCosts(NamedTuple):
    """The costs of indexing one video."""

    tasks: list[ChunkTask]
    cpu_seconds: dict[str, float]  # by the name of the function in `steps`
    megabytes: dict[str, float]
    video_hours: float


@contextmanager
def record_cpu_time(cpu_seconds, step_name):
    start_time = time.process_time()
    yield
    cpu_seconds[step_name] = time.process_time() - start_time


def get_directory_megabytes(directory):
    return sum(path.stat().st_size for path in Path(directory).rglob("*") if path.is_file()) / 1e6


def run_steps(source):
    with tempfile.TemporaryDirectory() as directory:
        index_directory = IndexDirectory(directory)
        cpu_seconds = {}
        with record_cpu_time(cpu_seconds, "plan_file"):
            tasks = steps.plan_file(ChunkTask(source, index_directory))
        scored_runs = []
        with record_cpu_time(cpu_seconds, "score_run"):
            for task in tasks:
                run = ScoredRun(
                    task, checkpoint_name=f"{source.fingerprint}-{task.chunk_name}", rows_checkpoint_name="rows"
                )
                scored_runs.append(steps.score_run(run)[0])

        # Each chunk is shuffled twice: to distribute it before scoring, and to group it by file afterward.
        shuffled_elements = [FrameRun(task, LazyFrames(task)) for task in tasks] + scored_runs
        megabytes = {
            "source": source.size / 1e6,
            "shuffled": sum(len(FastPrimitivesCoder().encode(element)) for element in shuffled_elements) / 1e6,
            "checkpoints": get_directory_megabytes(directory),
        }
        with record_cpu_time(cpu_seconds, "prebuild_rows"):  # on a cluster, this work is part of `commit_file`
            for run in scored_runs:
                steps.prebuild_rows(run)
        tracks = FaceTracks(tasks[0], LazyPartitions(tuple(scored_runs), (SELECT_BEST_FACE,)))
        with record_cpu_time(cpu_seconds, "commit_file"):
            steps.commit_file(tracks, index_directory)
        megabytes["tables"] = get_directory_megabytes(directory)
        video_hours = index_directory.read_video_rows(source.id)[0]["duration"] / 3600
    return StepCosts(tasks, cpu_seconds, megabytes, video_hours)


def measure_steps(video_path):
    """Index `video_path` in this process, and return its `StepCosts`."""
    cv2.setNumThreads(1)  # as in a worker process
    source = SourceFile.from_path(video_path, Settings())
    run_steps(source)  # loads the kernels
    return run_steps(source)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video")
    costs = measure_steps(parser.parse_args().video)
    chunk_count = len(costs.tasks)
    print_header(f"{chunk_count} chunks", "Per chunk", "Per hour of video")
    for unit, totals in {"CPU s": costs.cpu_seconds, "MB": costs.megabytes}.items():
        for name, total in totals.items():
            print_row(f"{name} ({unit})", f"{total / chunk_count:.4f}", f"{total / costs.video_hours:.2f}")


if __name__ == "__main__":
    main()
