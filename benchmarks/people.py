"""Index videos, and measure the precision and recall of `person_id` and the fraction of CPU time that it takes.

Precision and recall count pairs of labeled faces in different tracks of one video. The CPU time excludes start-up.
Run it from the repository's root, with PYTHONPATH=. for the in-process indexing of the tests.
"""

import argparse
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
from identities import get_key, match_labels
from markdown_table import print_header, print_row

import facetracks
from facetracks.models.appearance.embedder import Embedder
from facetracks.transforms.indexing.steps import warm_up
from facetracks.transforms.tracking.person_clustering import PersonClusterer
from tests.support.commands import run_steps


def time_method(owner, name, seconds):
    """Return a patch that adds the CPU time of a method to `seconds[name]`."""
    method = getattr(owner, name)
    seconds[name] = 0.0

    def run_timed(*arguments):
        start_time = time.process_time()
        result = method(*arguments)
        seconds[name] += time.process_time() - start_time
        return result

    return patch.object(owner, name, run_timed)


def print_cost(video_paths, index_path, settings):
    """Index `video_paths`, and print the CPU time of embedding, and of that with clustering and thumbnails."""
    warm_up(settings)
    seconds = {}
    start_time = time.process_time()
    with time_method(Embedder, "embed_faces", seconds), time_method(PersonClusterer, "finish_tracks", seconds):
        for path in video_paths:
            run_steps(path, index_path, settings)
    total_seconds = time.process_time() - start_time
    print_header("CPU seconds", "Embedding", "With clustering and thumbnails")
    print_row(f"{total_seconds:.1f}", *(f"{value / total_seconds:.1%}" for value in seconds.values()))


def print_accuracy(index_path, set_directory):
    tracks = facetracks.Index(index_path).sql("SELECT video_id, track_id, person_id FROM tracks").to_pylist()
    person_ids = {get_key(track): track["person_id"] for track in tracks}
    faces = [face | {"person_id": person_ids[get_key(face)]} for face in match_labels(index_path, set_directory)]

    def compare_pairs(column):
        _, codes = np.unique([face[column] for face in faces], return_inverse=True)
        return np.equal.outer(codes, codes)

    is_counted = compare_pairs("video_id") & ~compare_pairs("track_id")
    is_joined = compare_pairs("person_id")[is_counted]
    is_same = compare_pairs("person")[is_counted]
    print_header("Precision", "Recall")
    print_row(f"{is_same[is_joined].mean():.3f}", f"{is_joined[is_same].mean():.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("input", type=Path, help="a video, or a directory of MP4 clips with faces.csv")
    parser.add_argument("index", type=Path, help="a new directory for the index")
    parser.add_argument("--embedder", type=Path)
    arguments = parser.parse_args()
    is_labeled = arguments.input.is_dir()
    video_paths = sorted(arguments.input.glob("*.mp4")) if is_labeled else [arguments.input]
    print_cost(video_paths, arguments.index, facetracks.Settings(embedder=arguments.embedder))
    if is_labeled:
        print_accuracy(arguments.index, arguments.input)


if __name__ == "__main__":
    main()
