"""Trains the speaker model: `python -m facetracks.pipelines.train_speaker --help`."""

import argparse
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

from facetracks.models.speaker.model import SPEAKER_WEIGHTS_PATH
from facetracks.models.training.speaker.clips import Clip
from facetracks.models.training.speaker.encoder_trainer import TrainingConfig
from facetracks.models.training.speaker.teacher import Teacher
from facetracks.models.training.speaker.trainer import train_encoder_graphs, train_speaker_model
from facetracks.pipelines.speaker_clips import list_monologues, read_dialogues, read_monologue


def main(argv: Sequence[str] | None = None) -> None:
    """Train a model. A repeated call with the same arguments resumes from the files in `--work`."""
    arguments = _parse_arguments(argv)
    config = TrainingConfig(arguments.steps, arguments.batch_size, arguments.seed)
    cache_directory = arguments.work / "clips"
    cache_directory.mkdir(parents=True, exist_ok=True)
    clips = []
    if arguments.dialogues:
        clips += read_dialogues(arguments.dialogues, Teacher(arguments.teacher), cache_directory)
    training_paths, _ = list_monologues(arguments.monologues)
    clips += [read_monologue(path, cache_directory) for path in training_paths]
    reference_clips = _select_usable_clips(read_monologue(path, cache_directory) for path in arguments.reference)
    clips = _select_usable_clips(clips)
    checkpoint_path = arguments.work / f"encoders-{config.step_count}-{config.batch_size}-{config.seed}.pt"
    graphs = train_encoder_graphs(clips, config, checkpoint_path)
    train_speaker_model(clips, reference_clips, graphs, config.seed).save(arguments.output)


def _select_usable_clips(clips: Iterable[Clip]) -> list[Clip]:
    return [clip for clip in clips if clip.tracks and clip.samples.any()]


def _parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    defaults = TrainingConfig()
    parser = argparse.ArgumentParser(description="Train the active speaker model.")
    parser.add_argument("--monologues", type=Path, required=True, help="a directory of MP4 clips of one speaker each")
    parser.add_argument("--dialogues", type=Path, help="a directory of clips, with faces.csv and utterances.csv")
    parser.add_argument("--teacher", type=Path, help="the directory of LR-ASD's ONNX files, which label the dialogues")
    parser.add_argument("--reference", type=Path, nargs="+", default=[], help="clips whose median offset is zero")
    parser.add_argument("--work", type=Path, required=True, help="a directory for extracted clips and checkpoints")
    parser.add_argument("--output", type=Path, default=SPEAKER_WEIGHTS_PATH, help="default: the bundled weights")
    parser.add_argument("--steps", type=int, default=defaults.step_count)
    parser.add_argument("--batch-size", type=int, default=defaults.batch_size)
    parser.add_argument("--seed", type=int, default=defaults.seed)
    arguments = parser.parse_args(argv)
    if bool(arguments.dialogues) != bool(arguments.teacher):
        parser.error("--dialogues and --teacher must be given together")
    return arguments


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    main()
