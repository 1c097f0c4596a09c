"""The `detect` command."""

from typing import Annotated

import typer

from facetracks.pipelines.cli import options
from facetracks.pipelines.cli.console import format_count, print_failures, show_progress
from facetracks.transforms.core.settings import DEFAULT_MIN_FACE_PIXELS, Settings


def run_detect(
    inputs: Annotated[
        list[str], typer.Argument(metavar="INPUT", help="Image files, directories, glob patterns or URLs.")
    ],
    output: Annotated[str, typer.Option(metavar="FILE.csv", help="CSV file to write.")],
    method: options.MethodOption = None,
    model: options.ModelOption = None,
    min_face: options.MinFacePixelsOption = DEFAULT_MIN_FACE_PIXELS,
    min_score: options.MinScoreOption = Settings.min_score,
    workers: options.WorkersOption = None,
    verbose: options.VerboseOption = False,
) -> None:
    """Detect faces in still images.

    Writes one CSV row per face, with the image, score, bounding box and landmarks.

    Exit status: 0 on success, 1 if an image was unreadable (the others are used), 2 for a usage error.
    """
    from facetracks.pipelines.detect import detect, validate_csv_output

    validate_csv_output(output)
    with show_progress("Detecting") as report_progress:
        detections = detect(
            inputs,
            method=method,
            model=model,
            min_score=min_score,
            min_face=min_face,
            processes=workers,
            progress=report_progress,
        )
    detections.write_csv(output)
    print_failures(detections.failed)
    print(
        f"{format_count(len(detections.faces), 'face')} in {format_count(detections.images, 'image')}, "
        f"{len(detections.failed)} failed: {output}"
    )
    raise typer.Exit(1 if detections.failed else 0)
