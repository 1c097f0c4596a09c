"""Helpers that run facetracks and read its output."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pyarrow.dataset as ds

from facetracks import Settings
from facetracks.transforms.core.source_file import SourceFile
from facetracks.transforms.indexing import steps
from facetracks.transforms.indexing.elements import SELECT_BEST_FACE, FaceTracks, LazyPartitions, ScoredRun
from facetracks.transforms.indexing.job import JobPlanner
from facetracks.transforms.indexing.source_plan import IndexRequest
from facetracks.transforms.tables.catalog import load_catalog
from facetracks.transforms.tables.index_directory import IndexDirectory

ROOT = Path(__file__).parents[2]
COMMAND = str(Path(sys.executable).with_name("facetracks"))
SORT_KEYS = {
    "videos": [],
    "shots": ["shot_id"],
    "tracks": ["track_id"],
    "faces": ["track_id", "frame"],
    "thumbnails": ["track_id"],
    "captions": ["source", "start_time"],
}


def run_command(*arguments, **options):
    """Run the command. Progress lines, which depend on the machine's speed, are removed from its standard error."""
    result = subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options)
    result.stderr = re.sub(r"(?m)^\w+: \d+%, .* left\n", "", result.stderr)
    return result


def read_tables(index_directory):
    """Return each table's rows as dicts, in a fixed order."""
    return {
        name: ds.dataset(Path(index_directory, name))
        .to_table()
        .sort_by([(key, "ascending") for key in ("video_id", *keys)])
        .to_pylist()
        for name, keys in SORT_KEYS.items()
    }


def call_directly(function, *arguments, timeout_seconds):
    return function(*arguments)


def score_in_process(video, index_directory, settings):
    """Do the work of `DecodeFrames` and `ScoreFaces` in this process, and return the scored runs."""
    index_directory = IndexDirectory(str(index_directory))
    planner = JobPlanner(IndexRequest(settings), settings, index_directory, call_directly)
    file = planner.identify_file(SourceFile.from_path(video, settings), load_catalog(index_directory))
    tasks = planner.plan_tasks([file], skip_indexed=True)
    runs = [ScoredRun(task, checkpoint_name=task.get_checkpoint_name(task.source.fingerprint)) for task in tasks]
    return [steps.score_run(run)[0] if run.task.chunk else run for run in runs]


def commit_runs(runs):
    tracks = FaceTracks(runs[0].task, LazyPartitions(tuple(runs), (SELECT_BEST_FACE,)))
    return steps.commit_file(tracks, runs[0].task.index_directory)


def run_steps(video, index_directory, settings):
    """Do the work of all six transforms in this process, where it starts faster and a test can patch it."""
    return commit_runs(score_in_process(video, index_directory, settings))


def index_in_process(video, **settings):
    """Index `video` with `run_steps` into a new index, and return its tables."""
    index_directory = f"{video}.index"
    shutil.rmtree(index_directory, ignore_errors=True)
    run_steps(video, index_directory, Settings(**settings))
    return read_tables(index_directory)


def get_frame_ranges(rows):
    return [(row["start_frame"], row["end_frame"]) for row in rows]


def get_face_center(face):
    return face["x"] + face["w"] / 2, face["y"] + face["h"] / 2


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {seconds} s"
        time.sleep(0.05)
    return result


@contextmanager
def start_process(*arguments, **options):
    """Start a program, and kill its process group at the end. `process.read_output()` returns its output."""
    with tempfile.NamedTemporaryFile("a+") as log:
        process = subprocess.Popen(list(map(str, arguments)), stdout=log, stderr=log, start_new_session=True, **options)
        process.read_output = Path(log.name).read_text
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()


def get_child_pids(pid):
    listing = subprocess.run(["ps", "-A", "-o", "pid=,ppid="], capture_output=True, text=True).stdout
    return [int(line.split()[0]) for line in listing.splitlines() if int(line.split()[1]) == pid]
