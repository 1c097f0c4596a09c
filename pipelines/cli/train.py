"""The `train` command."""

from typing import Annotated

import typer

from facetracks.pipelines.cli import options
from facetracks.pipelines.cli.console import format_count, print_failures, show_progress


def run_train(
    image_directory: options.LabeledImagesArgument,
    output: Annotated[str, typer.Option(metavar="MODEL.npz", help="Model file to write.")],
    labels: options.LabelsOption = None,
    method: options.MethodOption = None,
    model: Annotated[
        str | None,
        typer.Option("--model", metavar="MODEL.npz", help="Initial model.", show_default="the bundled model"),
    ] = None,
    skin_only: Annotated[
        bool, typer.Option("--skin-only", help="Refit only the skin color model, to adapt it to one camera.")
    ] = False,
    effort: Annotated[
        float, typer.Option(metavar="FACTOR", help="Multiplier for the number of fine-tuning steps.")
    ] = 1.0,
    seed: Annotated[int, typer.Option(metavar="N", help="Random seed. The same seed produces the same model.")] = 0,
    verbose: options.VerboseOption = False,
) -> None:
    """Train a face detector on labeled images.

    Trains one of the baseline methods, or fine-tunes the default model. Pass the result to other commands with --model.

    Exit status: 0 on success, 1 if an image was unreadable (the others are used), 2 for a usage error.
    """
    from facetracks.pipelines.train import train

    with show_progress("Training") as report_progress:
        result = train(
            image_directory,
            output,
            labels=labels,
            method=method,
            model=model,
            skin_only=skin_only,
            effort=effort,
            seed=seed,
            progress=report_progress,
        )
    print_failures(result.failed)
    training_data = f"{format_count(result.faces, 'face')} in {format_count(result.images, 'image')}"
    print(f"{result.method}, from {training_data}: {output}")
    raise typer.Exit(1 if result.failed else 0)
