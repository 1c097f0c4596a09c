"""Measure the CPU time of the searches for new faces, with and without the skin prescreen.

Both detectors receive each decoded frame in turn, so changes in the machine's speed affect them equally. A search
includes its masks, the pyramid and both networks.
"""

import argparse
import random
import time
from collections import Counter
from pathlib import Path

import cv2
from markdown_table import print_header, print_row

from facetracks import Settings
from facetracks.models.arrays import LOGIT
from facetracks.models.loader import load_default_detector
from facetracks.transforms.detection.scheduler import DetectionScheduler
from facetracks.transforms.detection.video_detector import VideoFaceDetector
from facetracks.transforms.video.chunk_decoder import decode_chunk
from facetracks.transforms.video.chunk_planner import plan_chunks
from facetracks.transforms.video.frame_skipping import enable_frame_skipping


class SearchTimer:
    """Adds the CPU time of every `DetectionScheduler.detect_new_faces` to `cpu_seconds`."""

    def __init__(self):
        self.cpu_seconds = 0.0
        detect_new_faces = DetectionScheduler.detect_new_faces

        def run_timed_search(*arguments, **keywords):
            start_time = time.process_time()
            faces = detect_new_faces(*arguments, **keywords)
            self.cpu_seconds += time.process_time() - start_time
            return faces

        DetectionScheduler.detect_new_faces = run_timed_search


def measure_chunk(chunk, is_fast, timer, totals):
    """Add the figures of `chunk` to the two counters of `totals`: without the prescreen, and with it."""
    frame_rate = float(chunk.stream_info.frame_rate)
    runs = [
        (VideoFaceDetector(load_default_detector(), Settings(fast=is_fast, skin_prescreen=is_on), frame_rate), total)
        for is_on, total in zip((False, True), totals)
    ]
    for frame in [*decode_chunk(chunk, allow_shortcuts=True), None]:
        random.shuffle(runs)  # The first detector finds the frame outside the CPU cache.
        for detector, total in runs:
            timer.cpu_seconds = 0.0
            if frame is None:
                detector.flush()
            else:
                detector.push(frame)
            total["cpu_seconds"] += timer.cpu_seconds
    for detector, total in runs:
        total["rejected_windows"] += detector.skin_rejected_window_count
        total["detections"] += int((detector.take_observations().detections["face"][:, LOGIT] > 0).sum())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path, nargs="+")
    plans = [plan_chunks(str(path), Settings.chunk_seconds) for path in parser.parse_args().videos]

    cv2.setNumThreads(1)
    random.seed(0)
    timer = SearchTimer()
    measure_chunk(plans[0][0], False, timer, (Counter(), Counter()))  # loads the kernels
    print_header("Mode", "Without (s)", "With (s)", "Saving", "Rejected windows", "Detections, relative to without")
    for title, is_fast in (("Default", False), ("`--fast`", True)):
        before, after = totals = Counter(), Counter()
        for chunks in plans:
            for chunk in enable_frame_skipping(chunks) if is_fast else chunks:
                measure_chunk(chunk, is_fast, timer, totals)
        print_row(
            title,
            f"{before['cpu_seconds']:.2f}",
            f"{after['cpu_seconds']:.2f}",
            f"{1 - after['cpu_seconds'] / before['cpu_seconds']:.0%}",
            f"{after['rejected_windows']:,}",
            f"{after['detections'] / before['detections']:.4f}",
        )


if __name__ == "__main__":
    main()
