"""Measure face embedders: verification and search on CFP, and the false match rate by group on FairFace.

Faces are located by the bundled detector, as in `find`. No photo is left out: if the detector finds no face, its
refinement network estimates the landmarks from the whole photo.
"""

import argparse
import csv
import time
from pathlib import Path

import cv2
import numpy as np
from markdown_table import print_header, print_row

from facetracks.models.appearance.embedder import Embedder, align_face
from facetracks.models.imaging.yuv_image import YuvImage
from facetracks.models.loader import load_default_detector
from facetracks.models.registry import EMBEDDER_PATH

MIN_FACE_FRACTION = 0.5  # of the shorter side: one face fills each photo
FALSE_MATCH_RATES = (0.01, 0.001)


def locate_face(bgr):
    detector = load_default_detector()
    image = YuvImage.from_bgr(bgr)
    faces = detector.detect_faces(image, MIN_FACE_FRACTION * min(image.width, image.height))
    if not len(faces):
        faces = detector.refine_faces(image, np.array([[image.width / 2, image.height / 2, image.height]], np.float32))
    return faces[0]


def embed_photos(paths, embedders):
    """Return the (n, d) embeddings of the photos at `paths`, for each of `embedders`."""
    embeddings = [[] for _ in embedders]
    for path in paths:
        bgr = cv2.imread(str(path))
        face = locate_face(bgr)
        for rows, embedder in zip(embeddings, embedders):
            rows.extend(embedder.embed_faces([align_face(bgr, face, embedder.input_size)]))
    return [np.array(rows) for rows in embeddings]


def list_cfp_photos(directory, view):
    """Return the paths in the pair list of `view`, "F" or "P". The people may be divided into subdirectories."""
    paths_by_suffix = {path.parts[-3:]: path for path in (directory / "Data/Images").rglob("*.jpg")}
    lines = (directory / f"Protocol/Pair_list_{view}.txt").read_text().splitlines()
    return [paths_by_suffix[Path(line.split()[1]).parts[-3:]] for line in lines]


def measure_verification(split_directory, first_embeddings, second_embeddings):
    """Return the mean accuracy over the ten folds, each at the best threshold of the other nine."""
    folds = []
    for fold_directory in sorted(split_directory.iterdir()):
        pairs = [np.loadtxt(fold_directory / name, int, delimiter=",") - 1 for name in ("same.txt", "diff.txt")]
        folds.append([np.vecdot(first_embeddings[pair[:, 0]], second_embeddings[pair[:, 1]]) for pair in pairs])
    is_match = np.array(folds)[..., None] > np.linspace(0, 1, 501)
    accuracies = (is_match[:, 0].mean(axis=1) + 1 - is_match[:, 1].mean(axis=1)) / 2  # (folds, thresholds)
    best_thresholds = (accuracies.sum(axis=0) - accuracies).argmax(axis=1)
    return accuracies[np.arange(len(folds)), best_thresholds].mean()


def measure_search(embeddings, people, is_in_gallery, is_query):
    """Return the fraction of the queries whose nearest other photo in the gallery shows the same person."""
    similarities = embeddings @ embeddings.T
    np.fill_diagonal(similarities, -1)
    nearest = similarities[np.ix_(is_query, is_in_gallery)].argmax(axis=1)
    return np.mean(people[is_in_gallery][nearest] == people[is_query])


def print_cfp(directory, names, embedders):
    frontal_paths = list_cfp_photos(directory, "F")
    people = np.array([path.parts[-3] for path in frontal_paths])
    is_first = np.append(True, people[1:] != people[:-1])
    is_any = np.ones(len(people), bool)
    frontal_embeddings = embed_photos(frontal_paths, embedders)
    profile_embeddings = embed_photos(list_cfp_photos(directory, "P"), embedders)
    print_header("Model", "Frontal-frontal", "Frontal-profile", "Rank 1, one photo each", "Rank 1, all other photos")
    for name, frontal, profile in zip(names, frontal_embeddings, profile_embeddings):
        accuracies = (
            measure_verification(directory / "Protocol/Split/FF", frontal, frontal),
            measure_verification(directory / "Protocol/Split/FP", frontal, profile),
            measure_search(frontal, people, is_first, ~is_first),
            measure_search(frontal, people, is_any, is_any),
        )
        print_row(name, *(f"{accuracy:.1%}" for accuracy in accuracies))


def print_false_match_rates(directory, names, embedders):
    """Print each group's rate, at the thresholds that give `FALSE_MATCH_RATES` over the pairs within all groups."""
    rows = list(csv.DictReader((directory / "groups.csv").read_text().splitlines()))
    groups = np.array([row["group"] for row in rows])
    group_names = np.unique(groups)
    all_embeddings = embed_photos([directory / "images" / row["image"] for row in rows], embedders)
    print_header("Model", "Overall", "Cosine", *group_names, "Highest / median")
    for name, embeddings in zip(names, all_embeddings):
        members = [embeddings[groups == group] for group in group_names]
        similarities = [(vectors @ vectors.T)[np.triu_indices(len(vectors), 1)] for vectors in members]
        for overall_rate in FALSE_MATCH_RATES:
            threshold = np.quantile(np.concatenate(similarities), 1 - overall_rate)
            rates = [np.mean(values > threshold) for values in similarities]
            cells = [f"{rate:.2%}" for rate in rates]
            print_row(name, f"{overall_rate:.1%}", f"{threshold:.2f}", *cells, f"{max(rates) / np.median(rates):.1f}")


def print_costs(paths, embedders):
    print_header("Model", "MB", "CPU ms per face")
    for path, embedder in zip(paths, embedders):
        faces = np.zeros((200, embedder.input_size, embedder.input_size, 3), np.uint8)
        start_time = time.process_time()
        embedder.embed_faces(faces)
        milliseconds = 1000 * (time.process_time() - start_time) / len(faces)
        print_row(path.stem, f"{path.stat().st_size / 1e6:.1f}", f"{milliseconds:.1f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="*", help="ONNX embedders to compare with the bundled one")
    parser.add_argument("--cfp", type=Path, help="a directory with Data/ and Protocol/")
    parser.add_argument("--fairface", type=Path, help="a directory with images/ and groups.csv (image, group)")
    arguments = parser.parse_args()
    paths = [EMBEDDER_PATH, *arguments.models]
    names = [path.stem for path in paths]
    embedders = [Embedder(path.read_bytes()) for path in paths]
    print_costs(paths, embedders)
    if arguments.fairface:
        print_false_match_rates(arguments.fairface, names, embedders)
    if arguments.cfp:
        print_cfp(arguments.cfp, names, embedders)


if __name__ == "__main__":
    main()
