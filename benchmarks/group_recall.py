"""Measure recall by demographic group, on the 5,000 FairFace portraits that are in no training or validation split.

`detect` runs on the portraits themselves. `index` runs on videos that are rendered from them.
"""

import argparse
import csv
from collections import defaultdict
from pathlib import Path

import av
import cv2
import numpy as np
import pyarrow.dataset as ds
from markdown_table import print_header, print_row
from video_files import write_video

import facetracks
from facetracks.models.evaluation import MATCH_IOU
from facetracks.models.training.data.corpus import FAIRFACE_DIRECTORY, is_test_head_crop
from facetracks.transforms.execution.worker_pool import get_cpu_count, open_worker_pool

GAP_FRAMES = 8  # between portraits
# For each column: the number of frames for which a portrait is shown, and whether the skin prescreen is on.
VIDEO_CONDITIONS = {
    "`index`, 2 s": (50, True),
    "The same without the prescreen": (50, False),
    "`index`, 0.5 s": (13, True),
}
# Pixels.
FRAME_WIDTH = 640
FRAME_HEIGHT = 360
IMAGE_SIZE = 96
IMAGE_TOP = 120
DRIFT_START_X = 200
MIN_FACE_HEIGHT = 50
# Pixels per frame.
ENTRY_SPEED = 48
DRIFT_SPEED = 2


def render_frames(face_image_paths, frames_per_face):
    """Yield frames in which each portrait slides into a plain background, drifts, and disappears, with no cuts."""
    canvas_width = FRAME_WIDTH + 2 * IMAGE_SIZE  # with an off-screen margin on each side
    gradient = np.add.outer(np.arange(FRAME_HEIGHT) // 3, np.arange(canvas_width) // 8)
    background = np.dstack([gradient] * 3).astype(np.uint8)
    for path in face_image_paths:
        face_image = cv2.resize(cv2.imread(str(path)), (IMAGE_SIZE, IMAGE_SIZE), interpolation=cv2.INTER_AREA)
        for frame_number in range(frames_per_face + GAP_FRAMES):
            canvas = background.copy()
            if frame_number < frames_per_face:
                left = min(ENTRY_SPEED * frame_number, DRIFT_START_X + DRIFT_SPEED * frame_number)
                canvas[IMAGE_TOP : IMAGE_TOP + IMAGE_SIZE, left : left + IMAGE_SIZE] = face_image
            yield av.VideoFrame.from_ndarray(np.ascontiguousarray(canvas[:, IMAGE_SIZE:-IMAGE_SIZE]), "bgr24")


def measure_image_recall(face_image_paths):
    """Return the fraction of the portraits with a detection that matches the whole image, which the face fills."""
    size = len(cv2.imread(str(face_image_paths[0])))
    detected_paths = set()
    for face in facetracks.detect(face_image_paths).faces.to_pylist():
        width = min(face["x"] + face["w"], size) - max(face["x"], 0)
        height = min(face["y"] + face["h"], size) - max(face["y"], 0)
        if width * height >= MATCH_IOU * (size**2 + face["w"] * face["h"] - width * height):
            detected_paths.add(face["image"])
    return len(detected_paths) / len(face_image_paths)


def measure_video_recall(face_image_paths, frames_per_face, skin_prescreen, output_prefix):
    """Return the fraction of the portraits that have a face in the middle frame of their appearance."""
    video_path = Path(f"{output_prefix}-{len(face_image_paths)}-{frames_per_face}.mp4")
    if not video_path.exists():
        write_video(video_path, render_frames(face_image_paths, frames_per_face))
    index_directory = Path(f"{output_prefix}-{frames_per_face}-{skin_prescreen}")
    facetracks.index(video_path, index_directory, facetracks.Settings(skin_prescreen=skin_prescreen))
    faces = ds.dataset(index_directory / "faces").to_table(filter=ds.field("h") > MIN_FACE_HEIGHT)
    start_frames = np.arange(len(face_image_paths)) * (frames_per_face + GAP_FRAMES)
    return np.isin(start_frames + frames_per_face // 2, faces["frame"]).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the data directory, with fairface/train and fairface/train_labels.csv")
    parser.add_argument("output", type=Path, help="a new directory for the videos and indexes")
    parser.add_argument("--video-faces", type=int, default=200, help="the number per group, for `index`")
    arguments = parser.parse_args()

    directory = arguments.data / FAIRFACE_DIRECTORY
    paths_by_group = defaultdict(list)
    for row in csv.DictReader(directory.with_name("train_labels.csv").read_text().splitlines()):
        path = directory / Path(row["file"]).name
        if is_test_head_crop(path.name):
            paths_by_group[row["race"]].append(path)
    arguments.output.mkdir(parents=True, exist_ok=True)
    video_conditions = VIDEO_CONDITIONS if arguments.video_faces else {}
    print_header("Group", "Portraits", "`detect`", *video_conditions)
    with open_worker_pool(get_cpu_count()):  # all jobs share the pool
        for group, paths in sorted(paths_by_group.items()):
            recalls = [measure_image_recall(paths)]
            for condition in video_conditions.values():
                recalls.append(
                    measure_video_recall(paths[: arguments.video_faces], *condition, arguments.output / group)
                )
            print_row(group, len(paths), *(f"{recall:.3f}" for recall in recalls))


if __name__ == "__main__":
    main()
