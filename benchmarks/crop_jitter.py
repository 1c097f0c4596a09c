"""Compare the jitter of mouth crops with that of auto_avsr's 68-point crops, where the head moves fastest.

Jitter is the displacement of the nose between consecutive crops, from image registration. It uses no landmarks.
"""

import argparse
import itertools
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

import av
import cv2
import numpy as np
import torch
from markdown_table import print_header, print_row

import facetracks
from facetracks.models.imaging.yuv_image import YuvImage
from facetracks.models.registry import GEOMETRY_NAMES
from facetracks.transforms.export.alignment import MOUTH_CROP, crop_image
from facetracks.transforms.export.landmarks import FaceSequence

FRAME_COUNT = 25
NOSE_REGION = slice(4, 34), slice(24, 72)  # of a crop
FASTEST_WINDOWS = f"""
    WITH speeds AS (
        SELECT *, sqrt((nose_x - lag(nose_x) OVER track) ** 2 + (nose_y - lag(nose_y) OVER track) ** 2) / h AS speed
        FROM faces WINDOW track AS (PARTITION BY video_id, track_id ORDER BY frame)
    ), windows AS (
        SELECT video_id, track_id, frame, avg(speed) OVER next AS mean_speed FROM speeds
        WINDOW next AS (PARTITION BY video_id, track_id ORDER BY frame
            ROWS BETWEEN 0 PRECEDING AND {FRAME_COUNT - 1} FOLLOWING)
        QUALIFY count(speed) OVER next = {FRAME_COUNT} AND min(h) OVER next > 60 AND max(abs(yaw)) OVER next < 45
            AND avg(speaking) OVER next > 0.5 AND NOT bool_or(interpolated) OVER next
    )
    SELECT video_id, path, track_id, frame FROM windows JOIN videos USING (video_id)
    QUALIFY row_number() OVER (PARTITION BY video_id ORDER BY mean_speed DESC) = 1
    ORDER BY mean_speed DESC LIMIT $count
"""


def read_window(index, window):
    """Return the RGB frames and the indexed faces of a row of `FASTEST_WINDOWS`."""
    with av.open(window["path"]) as container:
        frames = itertools.islice(container.decode(video=0), window["frame"], window["frame"] + FRAME_COUNT)
        images = [frame.to_ndarray(format="rgb24") for frame in frames]
    faces = index.sql(
        "FROM faces WHERE video_id = $video_id AND track_id = $track_id AND frame >= $frame ORDER BY frame",
        **{name: window[name] for name in ("video_id", "track_id", "frame")},
    ).slice(0, FRAME_COUNT)
    return images, np.column_stack([faces[name] for name in (*GEOMETRY_NAMES, "score")])


def crop_mouths(images, faces, is_measured):
    """Return gray crops, at the measured landmarks or else at the indexed ones, as release 0.4.0 made them."""
    images = [YuvImage.from_rgb(image) for image in images]
    size = round(images[0].width), round(images[0].height)
    if is_measured:
        sequence = FaceSequence(faces)
        for image in images:
            sequence.locate_next_face(image, size)
        faces = sequence.get_stabilized_faces()
    regions = MOUTH_CROP.compute_regions(faces)
    return [crop_image(image, size, region, MOUTH_CROP)[: MOUTH_CROP.size] for image, region in zip(images, regions)]


@cache
def load_fan():
    from ibug.face_alignment import FANPredictor

    return FANPredictor("cpu", config=FANPredictor.create_config(use_jit=False))


def crop_with_auto_avsr(images, faces, cache_path):
    """Return auto_avsr's gray crops. The indexed boxes stand in for RetinaFace's."""
    from video_process import VideoProcess

    if not cache_path.exists():
        boxes = np.hstack([faces[:, :2], faces[:, :2] + faces[:, 2:4]])
        np.save(cache_path, [load_fan()(image, box)[0][0] for image, box in zip(images, boxes)])
    return VideoProcess()(images, list(np.load(cache_path)))


def measure_displacements(crops):
    """Return the (frames - 1, 2) displacement of the nose between consecutive gray `crops`, in pixels."""
    rows, columns = NOSE_REGION
    displacements = []
    for previous, current in itertools.pairwise(np.float32(crops)):
        scores = cv2.matchTemplate(current, previous[NOSE_REGION], cv2.TM_CCOEFF_NORMED)
        _, _, _, (left, top) = cv2.minMaxLoc(scores[: 2 * rows.start + 4])
        warp = np.array([[1, 0, left], [0, 1, top]], np.float32)
        with suppress(cv2.error):  # the whole-pixel estimate stays
            _, warp = cv2.findTransformECC(previous[NOSE_REGION], current, warp, cv2.MOTION_TRANSLATION)
        displacements.append(warp[:, 2] - (columns.start, rows.start))
    return np.array(displacements)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("index")
    parser.add_argument("auto_avsr", type=Path, help="a checkout of mpc001/auto_avsr")
    parser.add_argument("face_alignment", help="a checkout of hhj1897/face_alignment, with its weights")
    parser.add_argument("--cache", type=Path, default=Path("build/crop_jitter"), help="for the 68 landmarks")
    parser.add_argument("--count", type=int, default=10, help="the number of windows")
    arguments = parser.parse_args()
    sys.path += [str(arguments.auto_avsr / "preparation/detectors/retinaface"), arguments.face_alignment]
    arguments.cache.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)

    index = facetracks.Index(arguments.index)
    displacements = {"Indexed landmarks": [], "Export": [], "auto_avsr": []}
    for window in index.sql(FASTEST_WINDOWS, count=arguments.count).to_pylist():
        images, faces = read_window(index, window)
        cache_path = arguments.cache / "{video_id}-{track_id}-{frame}.npy".format(**window)
        crops = crop_mouths(images, faces, False), crop_mouths(images, faces, True)
        for name, mouths in zip(displacements, (*crops, crop_with_auto_avsr(images, faces, cache_path))):
            displacements[name].append(measure_displacements(mouths))
    print_header("Crop", "Displacement (pixels per frame)", "Its change (pixels per frame)")
    for name, values in displacements.items():
        means = (np.linalg.norm(np.diff(values, order, axis=1), axis=2).mean() for order in (0, 1))
        print_row(name, *(f"{mean:.2f}" for mean in means))


if __name__ == "__main__":
    main()
