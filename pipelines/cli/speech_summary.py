"""The table in the `export` summary of the visible speech that was kept and lost."""

from collections.abc import Mapping

from facetracks.pipelines.cli.console import TableColumn, print_table

# What a user can change to keep the speech that is lost for each reason.
_OPTION_BY_REASON = {
    "exported without text": "--need-text; run facetracks transcribe",
    "not matched by --where": "--where",
    "not matched by --clip-where": "--clip-where",
    "too short": "--min-seconds",
    "speaks too briefly": "--min-seconds",
    "too small": "--min-height",
    "turned away": "--max-yaw",
    "hidden or damaged": "--max-yaw",
    "blurred": "--min-sharpness",
    "lips and sound in doubt": "--min-confidence",
    "no transcript": "--need-text; run facetracks transcribe",
    "missing from the transcript": "--captions; transcribe --model",
    "censored word": "--captions",
    "number cannot be spelled out": "the transcript's language",
    "caption too long": "--max-seconds",
    "overlapping speech": "--keep-overlap",
    "mouth covered": "--keep-covered-mouths",
    "in another language": "--language",
}
_COLUMNS = (
    TableColumn("Visible speech", is_numeric=False),
    TableColumn("Seconds", is_numeric=True),
    TableColumn("Share", is_numeric=True),
    TableColumn("Option", is_numeric=False),
)
_MIN_SECONDS = 0.05


def print_speech_summary(seconds_by_outcome: Mapping[str, float]) -> None:
    """Print `Exported.speech_seconds`: first what was exported, and then the losses from the largest."""
    total_seconds = sum(seconds_by_outcome.values())
    items = sorted(seconds_by_outcome.items(), key=lambda item: (not item[0].startswith("exported"), -item[1]))
    rows = [
        (
            outcome if outcome.startswith("exported") else f"lost: {outcome}",
            f"{seconds:,.1f}",
            f"{seconds / total_seconds:.1%}",
            _OPTION_BY_REASON.get(outcome, ""),
        )
        for outcome, seconds in items
        if seconds >= _MIN_SECONDS
    ]
    if rows:
        print_table(_COLUMNS, rows, underline_header=True)
