"""Generate the inputs of `workloads.py`. Existing files are reused."""

import argparse
import csv
import itertools
from collections import Counter
from pathlib import Path

import av
import cv2
import numpy as np
from video_files import FRAME_RATE, loop_video, write_distinct_copies

SHORT_VIDEO_SECONDS = 6
LONG_VIDEO_SECONDS = 60
MOSAIC_MEGAPIXELS = (6, 54)
NOISE_AMPLITUDE = 20
SPARSE_CROWD_RANK = 1000  # the images from this rank on have few faces
# Pixels.
HD_SIZE = (1280, 720)
MOSAIC_TILE_SIZE = (1500, 1000)
PAN_PIXELS_PER_FRAME = 2
MIN_CROWD_FACE_HEIGHT = 36


def encode_video(path, bgr_images, size, megabits_per_second, codec="libx264", **codec_options):
    """Encode up to `SHORT_VIDEO_SECONDS` of `bgr_images`, scaled to `size`."""
    options = {"b": f"{megabits_per_second}M", "g": "50", "bf": "2"} | codec_options
    if codec == "libx264":
        options["preset"] = "superfast"
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, FRAME_RATE, options)
        stream.cctx.width, stream.cctx.height = size
        for bgr in itertools.islice(bgr_images, SHORT_VIDEO_SECONDS * FRAME_RATE):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(cv2.resize(bgr, size), "bgr24")))
        container.mux(stream.encode())


def read_training_clip(data_directory, name_prefix):
    path = next((data_directory / "video/train").glob(f"{name_prefix}*"))
    with av.open(str(path)) as container:
        for frame in container.decode(video=0):
            yield frame.to_ndarray(format="bgr24")


def read_crowd_images(data_directory, first_rank=0):
    """Yield the WIDER FACE images, by descending count of the faces that are large enough to detect."""
    set_directory = data_directory / "stills/train/wider"
    face_counts = Counter()
    for row in csv.DictReader((set_directory / "faces.csv").read_text().splitlines()):
        face_counts[row["image"]] += float(row["h"] or 0) > MIN_CROWD_FACE_HEIGHT
    for name, _ in face_counts.most_common()[first_rank:]:
        yield cv2.imread(str(set_directory / "images" / name))


def render_pans(bgr_images, frames_per_image):
    width, height = HD_SIZE
    pan_pixels = PAN_PIXELS_PER_FRAME * frames_per_image
    for bgr in bgr_images:
        canvas = cv2.resize(bgr, (width + pan_pixels, height))
        for left in range(0, pan_pixels, PAN_PIXELS_PER_FRAME):
            yield canvas[:, left : left + width]


def add_film_grain(bgr_images):
    width, height = HD_SIZE
    rng = np.random.default_rng(0)
    for bgr in bgr_images:
        noise = rng.integers(-NOISE_AMPLITUDE, NOISE_AMPLITUDE + 1, (height, width, 1))
        yield (cv2.resize(bgr, HD_SIZE) + noise).clip(0, 255).astype(np.uint8)


def generate_videos(data_directory, output_directory):
    """Yield the name of each content type, and the paths of its short and long videos. The first is a talking head."""
    interlaced_mpeg2 = {"codec": "mpeg2video", "flags": "+ildct+ilme"}
    encodings = {  # images, size, Mb/s and codec options
        "talking head": (read_training_clip(data_directory, "presidential"), HD_SIZE, 3, {}),
        "crowds": (render_pans(read_crowd_images(data_directory), 50), HD_SIZE, 3, {}),
        "fast cutting": (render_pans(read_crowd_images(data_directory, SPARSE_CROWD_RANK), 12), HD_SIZE, 3, {}),
        "sport": (read_training_clip(data_directory, "football"), HD_SIZE, 5, {}),
        "film grain": (add_film_grain(read_training_clip(data_directory, "restaurant")), HD_SIZE, 12, {}),
        "1080i": (read_training_clip(data_directory, "restaurant"), (1920, 1080), 18, interlaced_mpeg2),
        "4K": (read_training_clip(data_directory, "presidential"), (3840, 2160), 20, {}),
    }
    for name, (bgr_images, size, megabits_per_second, options) in encodings.items():
        short_path = output_directory / f"{name}.mp4"
        long_path = output_directory / f"{name}, long.mp4"
        if not long_path.exists():
            encode_video(short_path, bgr_images, size, megabits_per_second, **options)
            loop_video(short_path, long_path, LONG_VIDEO_SECONDS)
        yield name, short_path, long_path


def generate_short_files(data_directory, output_directory, file_count):
    """Return a directory of `file_count` copies of one second of a talking head."""
    directory = output_directory / f"{file_count} files"
    if not directory.exists():
        clip_path = output_directory / "one second.mp4"
        bgr_images = itertools.islice(read_training_clip(data_directory, "presidential"), FRAME_RATE)
        encode_video(clip_path, bgr_images, (640, 360), megabits_per_second=1)
        write_distinct_copies(clip_path, directory, file_count)
    return directory


def generate_mosaic(data_directory, output_directory, megapixels):
    """Return the path of a JPEG image that is a square grid of crowd images."""
    path = output_directory / f"{megapixels} megapixels.jpg"
    if not path.exists():
        tiles_per_side = round((megapixels * 1e6 / np.prod(MOSAIC_TILE_SIZE)) ** 0.5)
        bgr_images = itertools.islice(read_crowd_images(data_directory), tiles_per_side**2)
        tiles = [cv2.resize(bgr, MOSAIC_TILE_SIZE) for bgr in bgr_images]
        cv2.imwrite(str(path), np.vstack([np.hstack(row) for row in itertools.batched(tiles, tiles_per_side)]))
    return path


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the training data directory")
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    list(generate_videos(arguments.data, arguments.output))
    for megapixels in MOSAIC_MEGAPIXELS:
        generate_mosaic(arguments.data, arguments.output, megapixels)


if __name__ == "__main__":
    main()
