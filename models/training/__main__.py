"""The command that trains the bundled weights: `python -m facetracks.models.training DATA`."""

import logging
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import typer
from threadpoolctl import threadpool_limits

from facetracks.models.registry import METHODS, get_weights_path
from facetracks.models.serialization import serialize_model
from facetracks.models.training.baselines.bundled import train_bundled_baselines
from facetracks.models.training.default_model import train_default_model
from facetracks.models.training.occlusion import train_occlusion_network

logger = logging.getLogger(__name__)

_BASELINE_METHODS = tuple(method for method in METHODS if method != "default")


def train_weights(
    data_directory: Annotated[
        Path,
        typer.Argument(
            metavar="DATA",
            exists=True,
            file_okay=False,
            help="The directory that contains stills/train, video/train, fairface/train, "
            "dialogue/train and models/yunet.onnx.",
        ),
    ],
    component: Annotated[
        Literal["cascade", "baselines", "occlusion"],
        typer.Option(help="The weights to train."),
    ] = "cascade",
    methods: Annotated[
        list[str] | None, typer.Option("--method", help="A baseline to train. Repeatable.", show_default="all")
    ] = None,
    output_path: Annotated[
        Path | None, typer.Option("--output", help="The file to write.", show_default="the bundled weights")
    ] = None,
    work_directory: Annotated[
        Path, typer.Option("--work", help="The directory for pseudo-labels and checkpoints. A rerun resumes from it.")
    ] = Path("build/training"),
    effort: Annotated[float, typer.Option(help="Scales the number of examples and steps.")] = 1.0,
    seed: Annotated[int, typer.Option(min=0, help="The random seed.")] = 0,
) -> None:
    """Train one component of the bundled weights."""
    if methods and component != "baselines":
        raise typer.BadParameter(f"requires --component baselines, got {component}", param_hint="--method")
    label_cache_path = work_directory / "labels.npz"
    if component == "baselines":
        output_paths = _get_baseline_output_paths(methods or list(_BASELINE_METHODS), output_path)
        train_bundled_baselines(data_directory, label_cache_path, output_paths, seed)
        return
    if component == "cascade":
        output_path = output_path or get_weights_path("default")
        model = train_default_model(data_directory, label_cache_path, work_directory, effort, seed)
        output_path.write_bytes(serialize_model(model))
    else:
        output_path = output_path or get_weights_path(component)
        arrays = train_occlusion_network(data_directory, effort, seed)
        with output_path.open("wb") as file:  # given a path, NumPy would append ".npz"
            np.savez(file, allow_pickle=False, **arrays)
    logger.info("Wrote %s", output_path)


def _get_baseline_output_paths(methods: list[str], output_path: Path | None) -> dict[str, Path]:
    """Validate `methods`, and return the file to write for each."""
    for method in methods:
        if method not in _BASELINE_METHODS:
            message = f"must be one of {', '.join(_BASELINE_METHODS)}, got {method!r}"
            raise typer.BadParameter(message, param_hint="--method")
    if output_path and len(methods) != 1:
        raise typer.BadParameter(f"requires exactly one --method, got {len(methods)} methods", param_hint="--output")
    return {method: output_path or get_weights_path(method) for method in methods}


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    # A single BLAS thread makes the weights independent of the number of cores. The limit applies only to libraries
    # that are already loaded, so the imports above must not be deferred.
    with threadpool_limits(1):
        typer.run(train_weights)
