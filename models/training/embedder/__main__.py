"""The command that trains the bundled face embedder: `python -m facetracks.models.training.embedder DATA`."""

import logging
import math
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer

from facetracks.models.registry import EMBEDDER_PATH
from facetracks.models.training.embedder.dataset import read_faces, write_arrays, write_faces
from facetracks.models.training.embedder.extraction import extract_faces
from facetracks.models.training.embedder.onnx_conversion import export_embedder
from facetracks.models.training.embedder.teacher import TeacherOutputs, run_teacher
from facetracks.models.training.embedder.trainer import TrainingConfig, TrainingSet, train_network

logger = logging.getLogger(__name__)

# The directories of training faces under DATA, by name. dialogue/train is held out, for choosing thresholds.
_SOURCES = {
    "fairface": "fairface/train",
    "monologue": "monologue/train",
    "video": "video/train",
    **{f"stills-{name}": f"stills/train/{name}/images" for name in ("caltech", "fairface", "helen", "lfw", "wider")},
}
_CLOSE_UP_SOURCES = ("fairface", "stills-fairface")  # one face fills each image
_TEACHER_PATH = "models/edgeface_xs.onnx"
_CALIBRATION_FACE_COUNT = 4096


def train_embedder(
    data_directory: Annotated[
        Path, typer.Argument(metavar="DATA", help=f"The directory that contains the training sets and {_TEACHER_PATH}.")
    ],
    output_path: Annotated[
        Path, typer.Option("--output", help="The file to write.", show_default="the bundled model")
    ] = EMBEDDER_PATH,
    work_directory: Annotated[
        Path, typer.Option("--work", help="The directory for aligned faces and checkpoints. A rerun resumes from it.")
    ] = Path("build/embedder"),
    step_count: Annotated[int, typer.Option("--steps", min=1, help="The number of optimizer steps.")] = 15_000,
    batch_size: Annotated[int, typer.Option(min=2, help="The number of faces per step.")] = 96,
    max_seconds: Annotated[float, typer.Option(min=1, help="Shortens the schedule to fit in this time.")] = math.inf,
    seed: Annotated[int, typer.Option(min=0, help="The random seed.")] = 0,
) -> None:
    """Train the face embedder by distillation."""
    work_directory.mkdir(parents=True, exist_ok=True)
    training_set = _load_training_set(data_directory, work_directory)
    config = TrainingConfig(step_count, batch_size, seed, max_seconds)
    checkpoint_path = work_directory / f"checkpoint-{step_count}-{batch_size}-{seed}.pt"
    network = train_network(training_set, config, checkpoint_path)
    torch.manual_seed(seed)
    calibration_images, _, _ = training_set.sample_batch(_CALIBRATION_FACE_COUNT)
    output_path.write_bytes(export_embedder(network, calibration_images))
    logger.info("Wrote %s", output_path)


def _load_training_set(data_directory: Path, work_directory: Path) -> TrainingSet:
    """Read the faces and the teacher's outputs from `work_directory`, after computing those that are missing."""
    is_close_up_by_path = {}
    teacher_outputs = []
    for name, source_directory in _SOURCES.items():
        faces_path = work_directory / f"faces-{name}.npz"
        outputs_path = work_directory / f"teacher-{name}.npz"
        is_close_up = is_close_up_by_path[faces_path] = name in _CLOSE_UP_SOURCES
        if not outputs_path.exists():
            logger.info("Extracting and labeling the faces of %s", source_directory)
            write_faces(extract_faces(data_directory / source_directory, is_close_up), faces_path)
            images = read_faces({faces_path: is_close_up}).images
            write_arrays(outputs_path, **run_teacher(data_directory / _TEACHER_PATH, images)._asdict())
        with np.load(outputs_path, allow_pickle=False) as archive:
            teacher_outputs.append(TeacherOutputs(**archive))
    return TrainingSet(read_faces(is_close_up_by_path), TeacherOutputs(*map(np.concatenate, zip(*teacher_outputs))))


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    typer.run(train_embedder)
