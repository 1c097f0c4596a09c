"""Measure the peak memory and open files of `facetracks index` on one long shot and on many short files (Linux)."""

import argparse
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from markdown_table import print_header, print_row
from timing import FACETRACKS
from video_files import loop_video, write_distinct_copies

SHOT_MINUTES = (12, 120)
FILE_COUNTS = (200, 2000)
POLL_INTERVAL_SECONDS = 0.05


def read_peak_megabytes(pid):
    """Return the peak resident memory of a process so far, or 0 if it is exiting."""
    for line in Path(f"/proc/{pid}/status").read_text().splitlines():
        if line.startswith("VmHWM:"):
            _, kilobytes, _ = line.split()
            return int(kilobytes) // 1024
    return 0


def measure_indexing(label, input_path):
    """Index `input_path`, and print a table row."""
    peak_megabytes = {"main": 0, "worker": 0}
    peak_open_files = 0
    start_time = time.monotonic()
    command = [FACETRACKS, "index", input_path, "--output", f"{input_path}.index"]
    main_process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    while main_process.poll() is None:
        with suppress(OSError, psutil.Error):
            workers = [worker for fork_server in main_process.children() for worker in fork_server.children()]
            for process in (main_process, *workers):
                role = "main" if process is main_process else "worker"
                peak_megabytes[role] = max(peak_megabytes[role], read_peak_megabytes(process.pid))
                peak_open_files = max(peak_open_files, process.num_fds())
        time.sleep(POLL_INTERVAL_SECONDS)
    wall_seconds = round(time.monotonic() - start_time)
    print_row(label, *peak_megabytes.values(), peak_open_files, wall_seconds, main_process.returncode)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clip", help="a small, short MP4 file with a face and audio, which is looped and copied")
    clip_path = parser.parse_args().clip
    print_header("Job", "Main process (MB)", "Worker (MB)", "Open files", "Wall (s)", "Exit status")
    with tempfile.TemporaryDirectory() as directory:
        for minutes in SHOT_MINUTES:
            video_path = Path(directory, f"{minutes}.mp4")
            loop_video(clip_path, video_path, 60 * minutes)
            measure_indexing(f"One shot of {minutes} minutes", video_path)
        for file_count in FILE_COUNTS:
            input_directory = Path(directory, str(file_count))
            write_distinct_copies(clip_path, input_directory, file_count)
            measure_indexing(f"{file_count} files", input_directory)
        measure_indexing(f"{file_count} files, already indexed", input_directory)


if __name__ == "__main__":
    main()
