"""Measure the latency, memory and CPU use of `facetracks watch` on streams that are sent over loopback in real time.

A frame's latency is the time from when it is sent, or its HLS segment is listed, until its rows can be read.
"""

import argparse
import socket
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import av
import numpy as np
import psutil
from timing import FACETRACKS

from facetracks.transforms.tables.schemas import read_parquet

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support.stream_server import MockStreamServer, find_free_port, write_hls_segments

RESOURCE_SAMPLE_COUNT = 10
TIME_EPSILON_SECONDS = 1e-3


def get_resource_usage(root_process):
    """Return the CPU seconds and the megabytes of a process tree. Shared pages count once."""
    cpu_seconds = 0.0
    megabytes = 0.0
    for process in (root_process, *root_process.children(recursive=True)):
        with suppress(psutil.Error):
            cpu_times = process.cpu_times()
            cpu_seconds += cpu_times.user + cpu_times.system
            megabytes += process.memory_full_info().pss / 1e6
    return cpu_seconds, megabytes


class LatencyMonitor:
    """Polls an index, and records the latency of each frame when its rows appear."""

    def __init__(self, index_directory, servers_by_name, frame_rate):
        self.latencies = []  # seconds
        self.gap_counts = {}  # by stream name
        self._index_directory = index_directory
        self._servers_by_name = servers_by_name
        self._frame_rate = frame_rate
        self._indexed_seconds = dict.fromkeys(servers_by_name, 0.0)

    def poll_index(self):
        for path in self._index_directory.glob("videos/*"):
            (video,) = read_parquet(str(path)).select(["path", "duration", "gaps"]).to_pylist()
            name = video["path"].rpartition("/")[2]
            server = self._servers_by_name[name]
            end_time = video["duration"] - TIME_EPSILON_SECONDS
            send_times = np.arange(self._indexed_seconds[name], end_time, 1 / self._frame_rate)
            if name.startswith("hls"):  # a segment is listed when the next one starts
                start_times = np.array(server.segment_start_times)
                send_times = start_times[np.searchsorted(start_times, send_times + TIME_EPSILON_SECONDS)]
            self.latencies.extend(server.video_time - send_times)
            self._indexed_seconds[name] = video["duration"]
            self.gap_counts[name] = len(video["gaps"])


def start_streams(stack, protocol, servers, index_directory):
    """Start `facetracks watch` and the broadcasts. Return the process, which `stack` stops, and the servers by name."""
    udp_ports = [find_free_port(socket.SOCK_DGRAM) for _ in servers]
    if protocol == "udp":
        urls = [f"udp://127.0.0.1:{port}" for port in udp_ports]
    else:
        file_name = "live.m3u8" if protocol == "hls" else "live.ts"
        urls = [f"{server.url}/{file_name}" for server in servers]
    names = [f"{protocol}-{index}" for index in range(len(servers))]
    sources = [f"{name}={url}" for name, url in zip(names, urls)]
    process = stack.enter_context(psutil.Popen([FACETRACKS, "watch", *sources, "--output", index_directory]))
    stack.callback(process.terminate)
    while len(list(index_directory.glob("videos/*"))) < len(servers):
        if process.poll() is not None:
            sys.exit(f"facetracks watch exited with status {process.returncode}")
        time.sleep(0.1)
    if protocol == "udp":
        for server, port in zip(servers, udp_ports):
            server.send_udp(port)
    return process, dict(zip(names, servers))


def sample_resources(process, monitor, duration_seconds, channel_count):
    """Poll `monitor` for `duration_seconds`. Return evenly spaced (elapsed seconds, CPU seconds, megabytes) samples."""
    sample_interval_seconds = duration_seconds / (RESOURCE_SAMPLE_COUNT + 1)
    poll_interval_seconds = 0.1 + 0.02 * channel_count  # limits the CPU time that polling takes from the command
    samples = []
    start_time = time.monotonic()
    while (elapsed_seconds := time.monotonic() - start_time) < duration_seconds:
        monitor.poll_index()
        if elapsed_seconds > (len(samples) + 1) * sample_interval_seconds:
            samples.append((elapsed_seconds, *get_resource_usage(process)))
        time.sleep(poll_interval_seconds)
    return samples


def print_results(monitor, samples, channel_count):
    times, cpu_seconds, megabytes = np.transpose(samples)
    median, percentile_99, maximum = np.percentile(monitor.latencies, [50, 99, 100])
    print(f"Latency (s): median {median:.1f}, 99th percentile {percentile_99:.1f}, maximum {maximum:.1f}")
    print(f"Cores per channel: {np.ptp(cpu_seconds) / np.ptp(times) / channel_count:.3f}")
    print(f"Gaps: {sum(monitor.gap_counts.values())}")
    print("Memory (MB):", ", ".join(f"{size:.0f} at {seconds:.0f} s" for seconds, size in zip(times, megabytes)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", help="an MP4 file, which is looped")
    parser.add_argument("protocol", choices=("udp", "http", "hls"))
    parser.add_argument("seconds", type=float, help="the duration of the measurement")
    parser.add_argument("channels", type=int, nargs="?", default=1)
    parser.add_argument("segment_seconds", type=int, nargs="?", help="default: 6 for hls, and otherwise 1")
    arguments = parser.parse_args()
    segment_seconds = arguments.segment_seconds or (6 if arguments.protocol == "hls" else 1)
    with av.open(arguments.video) as container:
        repetition_count = int(arguments.seconds // (container.duration / av.time_base)) + 2
        frame_rate = float(container.streams.video[0].guessed_rate)

    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        index_directory = directory / "index"
        playlist = write_hls_segments(arguments.video, directory / "hls", segment_seconds, repetition_count)
        servers = [stack.enter_context(MockStreamServer(playlist)) for _ in range(arguments.channels)]
        process, servers_by_name = start_streams(stack, arguments.protocol, servers, index_directory)
        monitor = LatencyMonitor(index_directory, servers_by_name, frame_rate)
        samples = sample_resources(process, monitor, arguments.seconds, arguments.channels)
        print_results(monitor, samples, arguments.channels)
        print("Parquet files:", len(list(index_directory.glob("*/*.parquet"))))


if __name__ == "__main__":
    main()
