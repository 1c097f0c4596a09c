"""Measure each cascade stage's window count, recall and time, and the score calibration, on the validation split."""

import argparse
import csv
import itertools
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from markdown_table import print_header, print_row

from facetracks.models.arrays import HEIGHT, LOGIT
from facetracks.models.detection.cascade import SIZE_TOLERANCE, add_close_ups
from facetracks.models.detection.protocol import STILL_IMAGE_THRESHOLDS
from facetracks.models.detection.still_search import find_still_candidates, plan_level_scan
from facetracks.models.detection.window_pyramid import build_pyramid
from facetracks.models.imaging.geometry import compute_iou, logit_to_probability, to_square_boxes, to_windows
from facetracks.models.imaging.nms import suppress_duplicate_faces
from facetracks.models.loader import load_default_detector
from facetracks.models.training.cascade.calibration import MIN_SIZE, label_detections
from facetracks.models.training.data.corpus import FAIRFACE_DIRECTORY, load_corpus, subsample_head_crops

LABEL_CACHE_PATH = Path("build/training/labels.npz")
MIN_RECALL_IOU = 0.35  # a face passes a stage if some window overlaps it by more than this
SCORE_BIN_EDGES = (0.1, 0.3, 0.5, 0.7, 0.9, 0.99, np.inf)


class StageResult(NamedTuple):
    name: str
    windows: np.ndarray  # (n, 3): those that passed
    cpu_seconds: float


def run_stages(detector, image):
    """Return a `StageResult` for each stage of `detect`, without its final passes over mirrored and scaled windows."""
    cascade = detector.cascade
    times = [time.process_time()]
    levels, all_margins = zip(*map(plan_level_scan, build_pyramid(image, MIN_SIZE * SIZE_TOLERANCE, cascade.stride)))
    masks = [np.ones(level.grid_shape, bool) for level in levels]
    times.append(time.process_time())
    cells = [
        cascade.linear_stage.scan_level(level.pixels, level.stride, mask, margins.linear_stage)[0]
        for level, mask, margins in zip(levels, masks, all_margins)
    ]
    times.append(time.process_time())
    candidates = add_close_ups(find_still_candidates(cascade, image, MIN_SIZE * SIZE_TOLERANCE), image, MIN_SIZE)
    times.append(time.process_time())
    proposals = detector.score_proposals(image, candidates, STILL_IMAGE_THRESHOLDS)
    times.append(time.process_time())
    faces = suppress_duplicate_faces(detector.refine_proposals(image, proposals), min_logit=0)
    times.append(time.process_time())

    cpu_seconds = np.diff(times)
    cpu_seconds[2] -= cpu_seconds[:2].sum()  # `find_still_candidates` repeats the first two stages
    windows_by_stage = {
        "Pyramid": np.vstack([level.get_windows(np.argwhere(mask)) for level, mask in zip(levels, masks)]),
        "DCT and linear rejection": np.vstack([level.get_windows(indices) for level, indices in zip(levels, cells)]),
        "Boosted GMMs": candidates.windows,
        "Proposal network": to_windows(proposals),
        "Refinement network": to_windows(faces),
    }
    return [StageResult(*item, seconds) for item, seconds in zip(windows_by_stage.items(), cpu_seconds)]


def measure_stages(detector, labeled_images):
    """Return each stage's mean window count, recall and milliseconds, and the recall of the last stage on its own."""
    results_by_stage = defaultdict(list)
    is_recalled_by_stage = defaultdict(list)
    is_accepted = []
    for labeled_image in labeled_images:
        image = labeled_image.image
        face_windows = to_windows(labeled_image.faces[labeled_image.faces[:, HEIGHT] >= MIN_SIZE * SIZE_TOLERANCE])
        is_accepted.extend(detector.refinement_network(image, face_windows)[:, LOGIT] > 0)
        for result in run_stages(detector, image):
            ious = compute_iou(to_square_boxes(face_windows, 1.0), to_square_boxes(result.windows, 1.0))
            results_by_stage[result.name].append((len(result.windows), 1000 * result.cpu_seconds))
            is_recalled_by_stage[result.name].extend((ious > MIN_RECALL_IOU).any(axis=1))
    figures_by_stage = {}
    for name, results in results_by_stage.items():
        window_count, milliseconds = np.mean(results, axis=0)
        figures_by_stage[name] = window_count, np.mean(is_recalled_by_stage[name]), milliseconds
    return figures_by_stage, np.mean(is_accepted)


def print_stage_table(detector, labeled_images, source):
    figures_by_stage, labeled_box_recall = measure_stages(detector, labeled_images)
    print_header(f"Stage ({source})", "Windows passed", "Recall", "Time (ms)")
    for name, (window_count, recall, milliseconds) in figures_by_stage.items():
        print_row(name, f"{window_count:,.1f}", f"{recall:.3f}", f"{milliseconds:.1f}")
    print_row("The refinement network alone, on the labeled boxes", "", f"{labeled_box_recall:.3f}", "")


def print_group_table(detector, head_crops, data_directory):
    labels_path = (data_directory / FAIRFACE_DIRECTORY).with_name("train_labels.csv")
    group_by_name = {
        Path(row["file"]).name: row["race"] for row in csv.DictReader(labels_path.read_text().splitlines())
    }
    stage_names = ("Boosted GMMs", "Proposal network", "Refinement network")
    print_header("Group", *stage_names, "The refinement network alone")
    for group in sorted(set(group_by_name.values())):
        images = [image for image in head_crops if group_by_name[image.name] == group]
        figures_by_stage, labeled_box_recall = measure_stages(detector, images)
        print_row(group, *(f"{figures_by_stage[name][1]:.3f}" for name in stage_names), f"{labeled_box_recall:.3f}")


def print_calibration_table(detector, labeled_images):
    matches = [label_detections(detector.detect_faces(image.image, MIN_SIZE), image) for image in labeled_images]
    logits, is_true_positive = map(np.concatenate, zip(*matches))
    scores = logit_to_probability(logits)
    print_header("Score", "Detections", "Fraction that are faces")
    for lower_edge, upper_edge in itertools.pairwise(SCORE_BIN_EDGES):
        is_in_bin = (scores >= lower_edge) & (scores < upper_edge)
        print_row(f"{lower_edge} to {min(upper_edge, 1)}", is_in_bin.sum(), f"{is_true_positive[is_in_bin].mean():.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the training data directory")
    data_directory = parser.parse_args().data
    labeled_images = load_corpus(data_directory, LABEL_CACHE_PATH, held_out_only=True)

    cv2.setNumThreads(1)
    detector = load_default_detector()
    detector.detect_faces(labeled_images[0].image, MIN_SIZE)  # loads the kernels
    for source in ("dialogue", "wider"):
        print_stage_table(detector, [image for image in labeled_images if image.source == source], source)
    print_group_table(detector, [image for image in labeled_images if image.source == "portraits"], data_directory)
    print_calibration_table(detector, subsample_head_crops(labeled_images))


if __name__ == "__main__":
    main()
