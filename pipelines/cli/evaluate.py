"""The `evaluate` command."""

from typing import TYPE_CHECKING, Annotated

import typer

from facetracks.pipelines.cli import options
from facetracks.pipelines.cli.console import TableColumn, format_count, print_failures, print_table, show_progress
from facetracks.transforms.core.settings import DEFAULT_MIN_FACE_PIXELS, Settings

if TYPE_CHECKING:
    from facetracks.pipelines.evaluate import Evaluation

_FALSE_POSITIVES_PER_IMAGE = 0.1  # The operating point of the last column.
_COLUMNS = (
    TableColumn("", is_numeric=False),
    TableColumn("accuracy", is_numeric=True),
    TableColumn("recall", is_numeric=True),
    TableColumn("false alarms", is_numeric=True),
    TableColumn(f"recall at {_FALSE_POSITIVES_PER_IMAGE} an image", is_numeric=True),
)


def run_evaluate(
    image_directory: options.LabeledImagesArgument,
    output: Annotated[
        str | None, typer.Option(metavar="FILE.png", help="Plot recall against false alarms, as PNG, SVG or PDF.")
    ] = None,
    labels: options.LabelsOption = None,
    methods: Annotated[
        list[str] | None,
        typer.Option("--method", metavar="NAME", help="Detection method, as for `detect`. Repeat to compare several."),
    ] = None,
    model_paths: Annotated[
        list[str] | None, typer.Option("--model", metavar="MODEL.npz", help="Model file. Repeat to compare several.")
    ] = None,
    min_face: options.MinFacePixelsOption = DEFAULT_MIN_FACE_PIXELS,
    min_score: options.MinScoreOption = Settings.min_score,
    workers: options.WorkersOption = None,
    verbose: options.VerboseOption = False,
) -> None:
    """Evaluate face detectors on labeled images.

    Prints accuracy as defined in the IBM paper, recall, and the number of false alarms (false positives).

    Exit status: 0 on success, 1 if an image was unreadable (the others are used), 2 for a usage error.
    """
    from facetracks.pipelines.evaluate import PLOT_FORMATS, evaluate_images, plot_recall_curves
    from facetracks.pipelines.index import validate_models
    from facetracks.pipelines.labeled_images import read_labeled_images
    from facetracks.pipelines.outputs import validate_output_file
    from facetracks.transforms.execution.worker_pool import get_cpu_count, open_worker_pool

    if output:
        validate_output_file(output, *PLOT_FORMATS)
    detector_settings = _create_detector_settings(methods or [], model_paths or [], min_score)
    images = read_labeled_images(image_directory, labels)
    evaluations = []
    with open_worker_pool(workers or get_cpu_count()) as pool:
        for settings in detector_settings:
            validate_models(settings, pool, settings)
        for position, settings in enumerate(detector_settings, start=1):
            with show_progress(f"Evaluating {position} of {len(detector_settings)}") as report_progress:
                evaluations.append(evaluate_images(images, settings, min_face, workers, report_progress))
    _print_evaluations(evaluations)
    if output:
        plot_recall_curves(evaluations, output)
    raise typer.Exit(1 if any(evaluation.failed for evaluation in evaluations) else 0)


def _create_detector_settings(methods: list[str], model_paths: list[str], min_score: float) -> list[Settings]:
    """Return settings for each method and each model, or for the default method if there are none."""
    detector_settings = [Settings(min_score=min_score, method=method) for method in methods]
    detector_settings += [Settings(min_score=min_score, model=path) for path in model_paths]
    return detector_settings or [Settings(min_score=min_score, method="default")]


def _print_evaluations(evaluations: list[Evaluation]) -> None:
    print_failures(sorted({failure for evaluation in evaluations for failure in evaluation.failed}))
    print(f"{format_count(evaluations[0].faces, 'face')} in {format_count(evaluations[0].images, 'image')}")
    print_table(_COLUMNS, map(_format_row, evaluations), underline_header=False)


def _format_row(evaluation: Evaluation) -> list[str]:
    return [
        evaluation.name,
        "no eyes" if evaluation.accuracy is None else f"{evaluation.accuracy:.3f}",
        f"{evaluation.recall:.3f}",
        f"{evaluation.false_alarms:,}",
        f"{evaluation.recall_at(_FALSE_POSITIVES_PER_IMAGE):.3f}",
    ]
