"""Measure the CPU time and memory of `facetracks detect` beside YuNet's, including start-up."""

import argparse
import sys
from pathlib import Path

import cv2
from markdown_table import print_header, print_row
from timing import FACETRACKS, PEERS_SCRIPT, measure_interleaved
from workload_inputs import MOSAIC_MEGAPIXELS, generate_mosaic

from facetracks.models.training.data.corpus import is_held_out

PHOTO_COUNT = 40
PHOTO_MEGAPIXELS = 3
LARGE_PHOTO_MEGAPIXELS = 54


def generate_enlargements(data_directory, directory, megapixels, count):
    """Enlarge `count` WIDER FACE images of the validation split to JPEG files in `directory`, and return it."""
    if not directory.exists():
        directory.mkdir(parents=True)
        paths = sorted((data_directory / "stills/train/wider/images").iterdir())
        paths = [path for path in paths if is_held_out("wider", path.name)]
        for path in paths[:: len(paths) // count][:count]:
            bgr = cv2.imread(str(path))
            scale = (megapixels * 1e6 / bgr[..., 0].size) ** 0.5
            enlarged = cv2.resize(bgr, None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)
            cv2.imwrite(str(directory / f"{path.stem}.jpg"), enlarged)
    return directory


def generate_inputs(data_directory, output_directory):
    """Yield the title of each input, and its file or directory."""
    yield "FDDB, 575 images", data_directory / "stills/test/fddb/images"
    for megapixels, count in ((PHOTO_MEGAPIXELS, PHOTO_COUNT), (LARGE_PHOTO_MEGAPIXELS, 1)):
        directory = generate_enlargements(data_directory, output_directory / f"{megapixels}", megapixels, count)
        yield f"Enlarged photos: {count} of {megapixels} megapixels", directory
    for megapixels in MOSAIC_MEGAPIXELS:
        path = generate_mosaic(data_directory, output_directory, megapixels)
        yield f"A mosaic of crowds, {megapixels} megapixels", path


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the data directory")
    parser.add_argument("output", type=Path, help="a directory for the generated images")
    arguments = parser.parse_args()

    print_header("Input", "`detect` (s)", "YuNet (s)", "Ratio", "`detect` (MB)", "YuNet (MB)")
    for title, path in generate_inputs(arguments.data, arguments.output):
        commands = {
            "detect": (FACETRACKS, "detect", path, "--workers", 1, "--output", arguments.output / "faces.csv"),
            "yunet": (sys.executable, PEERS_SCRIPT, "yunet-stills", path, arguments.data / "models/yunet.onnx"),
        }
        usage, peer_usage = measure_interleaved(commands).values()
        seconds = (f"{usage.cpu_seconds:.1f}", f"{peer_usage.cpu_seconds:.1f}")
        megabytes = (f"{usage.peak_megabytes:,.0f}", f"{peer_usage.peak_megabytes:,.0f}")
        print_row(title, *seconds, f"{usage.cpu_seconds / peer_usage.cpu_seconds:.2f}", *megabytes)


if __name__ == "__main__":
    main()
