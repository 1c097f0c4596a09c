"""Compare the speed of `facetracks index` with that of decoding alone and of other detectors (Linux).

The peers are pinned to one core, since they use one thread. facetracks runs both on one core and on all cores.
"""

import argparse
import itertools
import os
import subprocess
import tempfile
from pathlib import Path

import av
from markdown_table import print_header, print_row
from timing import FACETRACKS, PEERS_SCRIPT, SINGLE_CORE_PREFIX, is_single_core, measure_command, measure_interleaved

PEER_NAMES = ("decoding", "yunet-fifth", "blazeface", "yunet")
# Two excerpts estimate each command's time: the first gives its start-up cost, and the second its cost per second.
STARTUP_EXCERPT_SECONDS = 0.2
RATE_EXCERPT_SECONDS = 12
MIN_EXCERPT_CPU_SECONDS = 0.1


def build_commands(arguments, video_path, output_directory):
    index_command = (FACETRACKS, "index", video_path, "--output")
    commands = {
        "facetracks": (*index_command, output_directory / "all-cores"),
        "on one core": (*SINGLE_CORE_PREFIX, *index_command, output_directory / "one-core"),
        "--fast": (*index_command, output_directory / "fast", "--fast"),
    }
    for name in arguments.peers or PEER_NAMES:
        commands[name] = (*SINGLE_CORE_PREFIX, arguments.python, PEERS_SCRIPT, name, video_path, arguments.weights)
    return commands


def write_excerpt(source_path, output_path, duration_seconds):
    """Copy the first `duration_seconds` of the video stream."""
    with av.open(str(source_path)) as source, av.open(str(output_path), "w") as output:
        source_stream = source.streams.video[0]
        output_stream = output.add_stream_from_template(source_stream)
        packet_count = round(duration_seconds * source_stream.guessed_rate)
        for packet in itertools.islice(source.demux(source_stream), packet_count):
            packet.stream = output_stream
            output.mux(packet)


def measure_excerpt(arguments, duration_seconds, work_directory):
    """Return each command's CPU seconds per core on an excerpt of the video."""
    excerpt_path = work_directory / f"{duration_seconds}{arguments.video.suffix}"
    write_excerpt(arguments.video, excerpt_path, duration_seconds)
    seconds_by_name = {}
    for name, command in build_commands(arguments, excerpt_path, work_directory / str(duration_seconds)).items():
        core_count = 1 if is_single_core(command) else os.process_cpu_count()
        seconds_by_name[name] = measure_command(*command, stderr=subprocess.DEVNULL).cpu_seconds / core_count
    return seconds_by_name


def estimate_wall_seconds(arguments, work_directory):
    with av.open(str(arguments.video)) as container:
        excerpt_count = container.duration / av.time_base / RATE_EXCERPT_SECONDS
    startup_seconds = measure_excerpt(arguments, STARTUP_EXCERPT_SECONDS, work_directory)
    excerpt_seconds = measure_excerpt(arguments, RATE_EXCERPT_SECONDS, work_directory)
    return {
        name: startup + max(excerpt_seconds[name] - startup, MIN_EXCERPT_CPU_SECONDS) * excerpt_count
        for name, startup in startup_seconds.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="a Python with av, onnxruntime and mediapipe==0.10.14")
    parser.add_argument("weights", help="the ONNX file of YuNet")
    parser.add_argument("video", type=Path)
    parser.add_argument("peers", nargs="*", choices=PEER_NAMES, help="default: all")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as directory:
        estimated_seconds = estimate_wall_seconds(arguments, Path(directory))
        usages = measure_interleaved(build_commands(arguments, arguments.video, Path(directory)), estimated_seconds)
    print_header(
        "Command", "CPU (s)", "Wall (s)", "Memory (MB)", "CPU ratio", "Wall ratio on one core", "CPU ratio to --fast"
    )
    for name, usage in usages.items():
        print_row(
            name,
            f"{usage.cpu_seconds:.1f}",
            f"{usage.wall_seconds:.1f}",
            f"{usage.peak_megabytes:.0f}",
            f"{usage.cpu_seconds / usages['facetracks'].cpu_seconds:.2f}",
            f"{usage.wall_seconds / usages['on one core'].wall_seconds:.2f}",
            f"{usage.cpu_seconds / usages['--fast'].cpu_seconds:.2f}",
        )


if __name__ == "__main__":
    main()
