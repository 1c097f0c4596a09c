"""Compare the CPU time of `facetracks export` with that of decoding its source and encoding its clips."""

import argparse
import tempfile
import time
from pathlib import Path

import av
import numpy as np
from markdown_table import print_header, print_row
from timing import FACETRACKS, get_decoding_command, measure_command

import facetracks
from facetracks.transforms.export.encoding import SAMPLES_PER_FRAME, encode_video
from facetracks.transforms.export.options import MAX_CLIP_SECONDS

# These select every face of any size and pose, which is the largest workload for an export.
EXPORT_OPTIONS = ("--all-faces", "--min-height=0", "--max-yaw=90", "--min-sharpness=0")


def measure_encoding_seconds(corpus_directory):
    """Return the CPU time of encoding every clip in `corpus_directory` again."""
    cpu_seconds = 0.0
    for path in [*corpus_directory.rglob("*.mp4"), *corpus_directory.rglob("*.avi")]:
        with av.open(str(path)) as container:
            crops = [frame.to_ndarray() for frame in container.decode(video=0)]
        start_time = time.process_time()
        encode_video(crops, np.zeros(len(crops) * SAMPLES_PER_FRAME, np.int16), path.suffix.removeprefix("."))
        cpu_seconds += time.process_time() - start_time
    return cpu_seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video")
    video_path = parser.parse_args().video
    with tempfile.TemporaryDirectory() as directory:
        index_directory = Path(directory, "index")
        facetracks.index(video_path, index_directory)
        print_header("Format", "Export (s)", "Decoding (s)", "Encoding (s)", "Ratio")
        for corpus_format in MAX_CLIP_SECONDS:
            corpus_directory = Path(directory, corpus_format)
            options = ("--format", corpus_format, "--output", corpus_directory, *EXPORT_OPTIONS)
            export_seconds = measure_command(FACETRACKS, "export", index_directory, *options).cpu_seconds
            decoding_seconds = measure_command(*get_decoding_command(video_path)).cpu_seconds
            encoding_seconds = measure_encoding_seconds(corpus_directory)
            ratio = export_seconds / (decoding_seconds + encoding_seconds)
            figures = (export_seconds, decoding_seconds, encoding_seconds, ratio)
            print_row(corpus_format, *(f"{figure:.2f}" for figure in figures))


if __name__ == "__main__":
    main()
