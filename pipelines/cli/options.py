"""Arguments and options that several commands share."""

import logging
from typing import Annotated

import typer

from facetracks.models.registry import METHODS
from facetracks.transforms.core.errors import UsageError
from facetracks.transforms.core.settings import Settings, apply_overrides

_MIN_SCORE_HELP = "Score threshold. Higher reduces false positives; lower raises recall."


def collect_settings(**values: object) -> dict[str, object]:
    """Return the settings that the user named. Raise `UsageError` if one is invalid."""
    settings = {name: value for name, value in values.items() if value is not None}
    apply_overrides(Settings(), settings)
    return settings


def parse_audio_channels(text: str | None) -> tuple[int, ...] | None:
    try:
        return None if text is None else tuple(map(int, text.split(",")))
    except ValueError:
        raise UsageError(f"--audio-channels must be numbers separated by commas, such as 3,4, got {text!r}") from None


def _set_log_level(is_verbose: bool) -> bool:
    if is_verbose:
        logging.getLogger("facetracks").setLevel(logging.DEBUG)
    return is_verbose


# The callback applies this option, so commands declare it and do not read it.
VerboseOption = Annotated[
    bool, typer.Option("--verbose", callback=_set_log_level, help="Log debug messages and tracebacks.")
]
WorkersOption = Annotated[
    int | None, typer.Option(metavar="N", min=1, help="Number of worker processes.", show_default="one per CPU core")
]
IndexArgument = Annotated[str, typer.Argument(metavar="DIR", help="Index directory.")]

# Detection
MethodOption = Annotated[
    str | None, typer.Option(metavar="NAME", help=f"Detection method: {', '.join(METHODS)}.", show_default="default")
]
ModelOption = Annotated[
    str | None, typer.Option("--model", metavar="MODEL.npz", help="Model file written by `facetracks train`.")
]
MinScoreOption = Annotated[float, typer.Option(metavar="SCORE", help=_MIN_SCORE_HELP)]

# Video
IndexOutputOption = Annotated[str, typer.Option(metavar="DIR", help="Index directory to create or update.")]
# A setting that is None was not given, so the index's remembered value applies.
FastOption = Annotated[
    bool | None,
    typer.Option(
        help="Analyze about five frames per second, interpolate the rest, and ignore audio. Full rows are kept."
    ),
]
MinTrackScoreOption = Annotated[
    float | None, typer.Option(metavar="SCORE", help=_MIN_SCORE_HELP, show_default=str(Settings.min_score))
]
MinFaceFractionOption = Annotated[
    float | None,
    typer.Option(
        metavar="FRACTION",
        help="Minimum face size as a fraction of the frame height. Lower is slower.",
        show_default=str(Settings.min_face),
    ),
]
SkinPrescreenOption = Annotated[
    bool | None,
    typer.Option(help="Restrict the scans between full-frame scans to skin-colored regions.", show_default="on"),
]
AudioTrackOption = Annotated[
    int | None,
    typer.Option(
        metavar="N", help="Audio track to use, numbered from 1.", show_default="the one with the program's speech"
    ),
]
AudioChannelsOption = Annotated[
    str | None,
    typer.Option(
        metavar="N,N", help="Channels of that track to mix, numbered from 1.", show_default="those with speech"
    ),
]
CaptionEncodingOption = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="Encoding of caption files that are not Unicode, such as cp1250.", show_default="detected"
    ),
]
EmbedderOption = Annotated[
    str | None, typer.Option(metavar="MODEL.onnx", help="Face embedding model for grouping tracks by person.")
]

# Still images
MinFacePixelsOption = Annotated[float, typer.Option(metavar="PIXELS", min=12, help="Minimum face size in pixels.")]
LabeledImagesArgument = Annotated[
    str, typer.Argument(metavar="DIR", help="Image directory. An image without labels counts as containing no face.")
]
LabelsOption = Annotated[
    str | None,
    typer.Option(
        metavar="FILE.csv", help="Labels, one row per face, as `detect` writes them.", show_default="DIR/faces.csv"
    ),
]
