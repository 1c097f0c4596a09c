"""Reproduce the tables of the two papers, as Markdown.

papers.py ibm DATA      Table 2 of the IBM paper
papers.py tv DATA       the same, trained and tested on different clips of one program, as in that paper
papers.py hos DATA      Table 1 of the IIT Bombay paper
papers.py speed IMAGE   the time of each method for IMAGE, scaled to 320x240
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from markdown_table import print_header, print_row
from threadpoolctl import threadpool_limits

from facetracks import Settings, find_faces
from facetracks.models.arrays import HEIGHT
from facetracks.models.evaluation import match_detections
from facetracks.models.imaging.geometry import estimate_pose
from facetracks.models.labels import IGNORE, LANDMARK_WEIGHT
from facetracks.models.registry import METHODS
from facetracks.models.training.baselines.ibm import IBM_CONFIGS
from facetracks.models.training.baselines.trainer import fit_baseline
from facetracks.models.training.data.corpus import is_held_out, load_corpus
from facetracks.pipelines.evaluate import evaluate_images
from facetracks.pipelines.labeled_images import read_labeled_images
from facetracks.transforms.core.settings import DEFAULT_MIN_FACE_PIXELS
from facetracks.transforms.execution.worker_pool import get_cpu_count, open_worker_pool

IBM_DATA_SETS = ("CNN", "OFFICE", "TREC")
IBM_PUBLISHED_ACCURACY = {  # percent, on `IBM_DATA_SETS`
    "lda": (75, 91, 46),
    "gmm": (83, 97, 78),
    "gmm-st": (89, 71, 81),
    "gmm-ts": (90, 98, 82),
    "gmm-ts-14": (89, 99, 82),
    "gmm-ts-hw": (92, 97, 87),
    "gmm-ts-hw-ds": (92, 96, 96),
    "gmm-ts-hw-bst": (94, 100, 91),
    "ibm": (92, 99, 94),
    "ibm-rounds": ("", "", ""),
    "default": ("", "", ""),
}
HOS_PUBLISHED_RESULTS = {  # recall and false positives
    "euclidean": ("43%", 18),  # as printed; the paper's count of missed faces implies 57%
    "hos": ("97%", 10),
    "hmm": ("94%", 17),
}
IBM_MIN_FACE_PIXELS = 32  # the smallest face in the IBM paper is about 58 pixels high
TELEVISION_MIN_FACE_PIXELS = 58
TELEVISION_MAX_YAW_DEGREES = 45  # the paper's faces have two labeled eyes
LABEL_CACHE_PATH = Path("build/training/labels.npz")
SPEED_IMAGE_SIZE = (320, 240)
SPEED_REPETITIONS = 3


def print_ibm_table(data_directory):
    data_sets = {"Caltech": read_labeled_images(data_directory / "stills/test/caltech", None)}
    for title, source in {"Helen": "helen", "LFW": "lfw"}.items():
        images = read_labeled_images(data_directory / "stills/train" / source, None)
        data_sets[title] = {path: labels for path, labels in images.items() if is_held_out(source, Path(path).name)}
    print_header(
        "Method",
        *(f"{title} ({len(images)} images)" for title, images in data_sets.items()),
        *(f"Published: {title}" for title in IBM_DATA_SETS),
    )
    for method, published in IBM_PUBLISHED_ACCURACY.items():
        settings = Settings(method=method)
        results = [evaluate_images(images, settings, IBM_MIN_FACE_PIXELS) for images in data_sets.values()]
        print_row(f"`{method}`", *(f"{100 * result.accuracy:.1f}" for result in results), *published)


def ignore_profiles_and_small_faces(image):
    labels = image.labels.copy()
    yaw_degrees, _ = estimate_pose(labels)
    is_ignored = (abs(yaw_degrees) > TELEVISION_MAX_YAW_DEGREES) | (labels[:, HEIGHT] < TELEVISION_MIN_FACE_PIXELS)
    labels[is_ignored, LANDMARK_WEIGHT] = IGNORE
    return replace(image, labels=labels)


def print_television_table(data_directory):
    frames = map(ignore_profiles_and_small_faces, load_corpus(data_directory, LABEL_CACHE_PATH, ("dialogue",)))
    frames = [frame for frame in frames if len(frame.faces)]
    training_frames = [frame for frame in frames if not is_held_out(frame.source, frame.name)]
    test_frames = [frame for frame in frames if is_held_out(frame.source, frame.name)]
    print_header("Method", f"Accuracy ({len(training_frames)} training and {len(test_frames)} test frames)")
    IBM_CONFIGS["ibm"] = replace(IBM_CONFIGS["ibm"], mining_round_count=0, skin_variance_scale=1.0)  # as published
    for method, published in IBM_PUBLISHED_ACCURACY.items():
        if any(published):
            detector = fit_baseline(method, training_frames, np.random.default_rng(0))
            is_localized = [
                match_detections(
                    detector.detect_faces(frame.image, TELEVISION_MIN_FACE_PIXELS), frame.labels
                ).is_localized
                for frame in test_frames
            ]
            print_row(f"`{method}`", f"{100 * np.mean(is_localized):.1f}")


def print_hos_table(data_directory):
    images = read_labeled_images(data_directory / "stills/test/cmu_mit", None)
    print_header(
        "Method",
        "Missed faces",
        "Recall",
        "False positives",
        "Recall at 1 false positive per image",
        "Published recall",
        "Published false positives",
    )
    for method, published in HOS_PUBLISHED_RESULTS.items():
        result = evaluate_images(images, Settings(method=method), DEFAULT_MIN_FACE_PIXELS)
        missed_count = result.faces - result.found
        recall = f"{result.recall:.0%}"
        print_row(f"`{method}`", missed_count, recall, result.false_alarms, f"{result.recall_at(1):.0%}", *published)


def print_speed_table(image_path):
    rgb = cv2.resize(cv2.imread(str(image_path), cv2.IMREAD_COLOR_RGB), SPEED_IMAGE_SIZE, interpolation=cv2.INTER_AREA)
    print_header("Method", "CPU (s)")
    for method in METHODS:
        find_faces(rgb, method=method)  # loads the model
        cpu_seconds = []
        for _ in range(SPEED_REPETITIONS):
            start_time = time.process_time()
            find_faces(rgb, method=method)
            cpu_seconds.append(time.process_time() - start_time)
        print_row(f"`{method}`", f"{np.median(cpu_seconds):.2f}")


TABLES = {"ibm": print_ibm_table, "tv": print_television_table, "hos": print_hos_table, "speed": print_speed_table}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("path", type=Path, help="the data directory, or an image for `speed`")
    arguments = parser.parse_args()
    with threadpool_limits(1), open_worker_pool(get_cpu_count()):  # all evaluations share the pool
        TABLES[arguments.table](arguments.path)


if __name__ == "__main__":
    main()
