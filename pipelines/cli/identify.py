"""The `identify` command."""

from typing import Annotated

import typer

from facetracks.pipelines.cli import options
from facetracks.pipelines.cli.console import format_count, print_failures, show_progress

_MAX_LISTED_PAIRS = 5


def run_identify(
    index_directory: options.IndexArgument,
    arguments: Annotated[list[str] | None, typer.Argument(metavar="", hidden=True)] = None,
    embedder: Annotated[
        str | None,
        typer.Option(
            metavar="MODEL.onnx", help="Face embedding model, or `bundled`.", show_default="the one last used"
        ),
    ] = None,
    regroup: Annotated[
        bool,
        typer.Option("--regroup", help="Group all tracks again, except those that `label` has named or corrected."),
    ] = False,
    workers: options.WorkersOption = None,
    verbose: options.VerboseOption = False,
) -> None:
    """Group the tracks of all videos into identities, one per person.

    It reads the index alone, and stores a face embedding for each track. These are biometric data, which
    `facetracks remove DIR --embeddings` deletes. Run it again after adding videos, or to resume an interrupted job.

    Other options, such as --runner, are passed to Apache Beam.

    Exit status: 0 on success, 1 if a video failed (the others are written), 2 for a usage error.
    """
    from facetracks.pipelines.cli.beam_arguments import parse_beam_arguments
    from facetracks.pipelines.identify import identify

    beam_arguments, direct_num_workers = parse_beam_arguments("identify", arguments or [])
    with show_progress("Identifying") as report_progress:
        result = identify(
            index_directory,
            embedder=embedder,
            regroup=regroup,
            processes=workers or direct_num_workers,
            beam_arguments=beam_arguments,
            progress=report_progress,
        )
    noun = "identity" if result.identity_count == 1 else "identities"
    identified_count = format_count(result.track_count - result.unidentified_track_count, "track")
    print(f"{result.identity_count:,} {noun} ({result.new_identity_count:,} new) in {identified_count}")
    if result.unidentified_track_count:
        print(f"{format_count(result.unidentified_track_count, 'track')} too poor to judge")
    if result.similar_ids:
        pairs = ", ".join(f"{first} and {second}" for first, second in result.similar_ids[:_MAX_LISTED_PAIRS])
        print(
            f"{format_count(len(result.similar_ids), 'pair')} of identities may be one person, such as {pairs}: "
            "use `facetracks label --merge`, or --regroup"
        )
    print_failures(result.failed)
    raise typer.Exit(0 if result.ok else 1)
