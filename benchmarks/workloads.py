"""Time every command and interface on small and large inputs (Linux)."""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

import workload_inputs
from markdown_table import print_header, print_row
from timing import FACETRACKS, get_decoding_command, measure_command, measure_interleaved

SHORT_FILE_COUNTS = (100, 1000)
IMAGE_COUNTS = (50, 500)
SEPARATE_TRANSFORMS_EXAMPLE = Path(__file__).parents[1] / "examples/separate_stages.py"

# The indexing programs take the arguments OUTPUT VIDEO. `open_worker_pool` waits for the worker processes on exit,
# without which their CPU time would not be counted.
INDEX_FUNCTION_PROGRAM = "import sys, facetracks; facetracks.index(sys.argv[2], sys.argv[1])"
INDEX_VIDEOS_PROGRAM = """
import sys, apache_beam as beam, facetracks
from facetracks.transforms.execution.worker_pool import get_cpu_count, open_worker_pool
with open_worker_pool(get_cpu_count()), beam.Pipeline(options=facetracks.beam_options()) as pipeline:
    pipeline | beam.Create([sys.argv[2]]) | facetracks.IndexVideos(sys.argv[1])
"""
SEPARATE_TRANSFORMS_PROGRAM = f"""
import runpy, apache_beam
from facetracks.transforms.execution.worker_pool import get_cpu_count, open_worker_pool
with open_worker_pool(get_cpu_count()):
    runpy.run_path({str(SEPARATE_TRANSFORMS_EXAMPLE)!r}, run_name="__main__")
"""
FIND_FACES_PROGRAM = "import sys, cv2, facetracks; facetracks.find_faces(cv2.imread(sys.argv[1], cv2.IMREAD_COLOR_RGB))"


def print_usage_header(title):
    print_header(title, "CPU (s)", "Wall (s)", "Memory (MB)")


def print_usage(label, usage):
    print_row(label, f"{usage.cpu_seconds:.1f}", f"{usage.wall_seconds:.2f}", f"{usage.peak_megabytes:.0f}")


def measure_facetracks(label, *arguments, **popen_options):
    print_usage(label, measure_command(FACETRACKS, *arguments, **popen_options))


def get_talking_head_videos(data_directory, input_directory):
    _, short_path, long_path = next(workload_inputs.generate_videos(data_directory, input_directory))
    return {"short": short_path, "long": long_path}


def measure_content_types(data_directory, input_directory, work_directory):
    print_header(
        "Content",
        "Short (CPU s)",
        "Long (CPU s)",
        "Long, `--fast` (CPU s)",
        "Long, decoding (CPU s)",
        "Ratio to decoding",
        "Short (MB)",
        "Long (MB)",
    )
    for name, short_path, long_path in workload_inputs.generate_videos(data_directory, input_directory):
        short = measure_command(FACETRACKS, "index", short_path, "--output", work_directory / "short")
        commands = {
            "long": (FACETRACKS, "index", long_path, "--output", work_directory / "long"),
            "fast": (FACETRACKS, "index", long_path, "--output", work_directory / "fast", "--fast"),
            "decoding": get_decoding_command(long_path),
        }
        long, fast, decoding = measure_interleaved(commands).values()
        print_row(
            name,
            *(f"{usage.cpu_seconds:.1f}" for usage in (short, long, fast, decoding)),
            f"{long.cpu_seconds / decoding.cpu_seconds:.2f}",
            *(f"{usage.peak_megabytes:.0f}" for usage in (short, long)),
        )


def measure_interfaces(data_directory, input_directory, work_directory):
    programs = {
        "facetracks.index": INDEX_FUNCTION_PROGRAM,
        "IndexVideos": INDEX_VIDEOS_PROGRAM,
        "separate transforms": SEPARATE_TRANSFORMS_PROGRAM,
    }
    print_usage_header("Interface")
    for length, video_path in get_talking_head_videos(data_directory, input_directory).items():
        commands = {"command": (FACETRACKS, "index", video_path, "--output", work_directory / length / "command")}
        for name, program in programs.items():
            commands[name] = (sys.executable, "-c", program, work_directory / length / name, video_path)
        for name, usage in measure_interleaved(commands).items():
            print_usage(f"{name}, {length}", usage)


def measure_many_files(data_directory, input_directory, work_directory):
    print_usage_header("Command")
    for file_count in SHORT_FILE_COUNTS:
        video_directory = workload_inputs.generate_short_files(data_directory, input_directory, file_count)
        index_directory = work_directory / str(file_count)
        commands = {
            "index": ("index", video_directory, "--output", index_directory),
            "index again": ("index", video_directory, "--output", index_directory),
            "query": ("query", index_directory, "screen-time-by-person"),
            "report": ("report", index_directory, "--output", f"{index_directory}-report"),
            "export csv": ("export", index_directory, "--format=csv", "--output", f"{index_directory}-csv"),
            "export mot": ("export", index_directory, "--format=mot", "--output", f"{index_directory}-mot"),
        }
        for name, arguments in commands.items():
            measure_facetracks(f"{name}, {file_count} files", *arguments)


def measure_video_exports(data_directory, input_directory, work_directory):
    print_usage_header("Command")
    for length, video_path in get_talking_head_videos(data_directory, input_directory).items():
        index_directory = work_directory / length
        measure_command(FACETRACKS, "index", video_path, "--output", index_directory)
        for export_format, options in {"overlay": (), "auto-avsr": ("--all-faces",)}.items():
            arguments = ("--format", export_format, "--output", f"{index_directory}-{export_format}", *options)
            measure_facetracks(f"export {export_format}, {length}", "export", index_directory, *arguments)


def measure_image_commands(data_directory, input_directory, work_directory):
    print_usage_header("Command")
    for megapixels in workload_inputs.MOSAIC_MEGAPIXELS:
        image_path = workload_inputs.generate_mosaic(data_directory, input_directory, megapixels)
        usage = measure_command(sys.executable, "-c", FIND_FACES_PROGRAM, image_path)
        print_usage(f"find_faces, {megapixels} megapixels", usage)
    for image_count in IMAGE_COUNTS:
        image_directory = work_directory / f"{image_count} portraits"
        image_directory.mkdir()
        for path in sorted((data_directory / "stills/train/lfw/images").iterdir())[:image_count]:
            shutil.copy(path, image_directory)
        commands = {
            "detect": ("detect", image_directory, "--output", image_directory / "faces.csv"),
            "evaluate": ("evaluate", image_directory),
            "train --method lda": ("train", image_directory, "--method=lda", "--output", f"{image_directory}.npz"),
        }
        for name, arguments in commands.items():
            measure_facetracks(f"{name}, {image_count} portraits", *arguments)


def measure_startup(data_directory, input_directory, work_directory):
    video_path = get_talking_head_videos(data_directory, input_directory)["short"]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(work_directory / "kernels")}  # so the first run compiles
    print_usage_header("Start-up")
    measure_facetracks("--help", "--help")
    for label in ("first run", "second run", "third run"):
        measure_facetracks(f"index, {label}", "index", video_path, "--output", work_directory / label, env=environment)


SECTIONS = {
    "content": measure_content_types,
    "interfaces": measure_interfaces,
    "files": measure_many_files,
    "exports": measure_video_exports,
    "images": measure_image_commands,
    "startup": measure_startup,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the training data directory")
    parser.add_argument("output", type=Path, help="a directory that caches the generated inputs")
    parser.add_argument("sections", nargs="*", choices=SECTIONS, help="default: all")
    arguments = parser.parse_args()
    # Another process generates the inputs, since a child's reported peak memory starts at that of its parent.
    measure_command(sys.executable, workload_inputs.__file__, arguments.data, arguments.output)
    for name in arguments.sections or SECTIONS:
        with tempfile.TemporaryDirectory(dir=arguments.output) as work_directory:
            SECTIONS[name](arguments.data, arguments.output, Path(work_directory))


if __name__ == "__main__":
    main()
