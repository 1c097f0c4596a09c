"""Measure `is_still` on living people, and on photos that are static, panned or zoomed at several bit rates."""

import argparse
import itertools
from pathlib import Path

import av
import cv2
import duckdb
import numpy as np
from video_files import FRAME_RATE

import facetracks

PHOTO_COUNT = 72
FRAME_SIZE = (480, 360)
QUALITIES = ("18", "24", "30")  # x264's CRF
MOVEMENTS = {"static": (0.0, 0.0), "pan": (12.0, 0.0), "zoom": (0.0, 0.04)}  # pixels and log scale per second
DURATIONS_SECONDS = (1, 2, 3, 4)

QUERY = """
    SELECT coalesce(nullif(regexp_extract(path, 'photo_([a-z]+)_', 1), ''), 'living') AS content,
           count(*) AS tracks, count_if(coalesce(speaking_time, 0) = 0) AS silent_tracks,
           count_if(is_still) AS still_tracks,
           round(sum(tracks.duration * is_still::INT) / sum(tracks.duration), 4) AS still_fraction_of_seconds
    FROM tracks JOIN videos USING (video_id) GROUP BY content ORDER BY content"""


def write_photo_video(path, bgr, movement, quality, seconds):
    pixels_per_second, zoom_per_second = MOVEMENTS[movement]
    width, height = FRAME_SIZE
    scale = max(width / bgr.shape[1], height / bgr.shape[0])
    bgr = cv2.resize(bgr, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    with av.open(str(path), "w") as container:
        options = {"preset": "veryfast", "crf": quality, "g": str(FRAME_RATE)}
        stream = container.add_stream("libx264", FRAME_RATE, options, width=width, height=height)
        for time in np.arange(seconds * FRAME_RATE) / FRAME_RATE:
            affine = cv2.getRotationMatrix2D((width / 2, height / 2), 0, np.exp(zoom_per_second * time))
            affine[0, 2] += pixels_per_second * time
            image = cv2.warpAffine(bgr, affine, FRAME_SIZE, flags=cv2.INTER_CUBIC)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "bgr24")))
        container.mux(stream.encode())


def write_photo_videos(photo_directory, output_directory):
    output_directory.mkdir(parents=True, exist_ok=True)
    photo_paths = sorted(photo_directory.iterdir())
    settings = itertools.cycle(itertools.product(MOVEMENTS, QUALITIES, DURATIONS_SECONDS))
    for photo_path, (movement, quality, seconds) in zip(photo_paths[:: len(photo_paths) // PHOTO_COUNT], settings):
        path = output_directory / f"photo_{movement}_{quality}_{photo_path.stem}.mp4"
        if not path.exists():
            write_photo_video(path, cv2.imread(str(photo_path)), movement, quality, seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="a directory for the videos and the index")
    parser.add_argument("--photos", type=Path, required=True, help="a directory of photos of faces")
    parser.add_argument("--living", type=Path, nargs="+", required=True, help="videos that show no photo of a face")
    arguments = parser.parse_args()

    write_photo_videos(arguments.photos, arguments.output / "photos")
    facetracks.index([arguments.output / "photos", *arguments.living], arguments.output / "index")
    for table_name in ("videos", "tracks"):
        duckdb.read_parquet(f"{arguments.output}/index/{table_name}/*.parquet").create_view(table_name)
    duckdb.sql(QUERY).show()


if __name__ == "__main__":
    main()
