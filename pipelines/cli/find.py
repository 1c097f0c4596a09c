"""The `find` command."""

from typing import Annotated

import typer

from facetracks.pipelines.cli import options
from facetracks.pipelines.cli.console import format_count, print_error, print_failures
from facetracks.transforms.core.errors import UsageError

_OUTPUT_FORMATS = ("table", "csv", "json")
_TABLE_COLUMNS = (
    "name",
    "start_timecode",
    "end_timecode",
    "similarity",
    "identity_id",
    "person_name",
    "video_id",
    "track_id",
)


def run_find(
    index_directory: options.IndexArgument,
    arguments: Annotated[list[str], typer.Argument(metavar="PHOTO...", help="Photos of one person, or directories.")],
    face: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="The face to use if a photo has several, from the left.")
    ] = None,
    format: Annotated[str, typer.Option(metavar="table|csv|json", help="Output format.")] = "table",
    verbose: options.VerboseOption = False,
) -> None:
    """List the appearances of the person in a photo, best match first. Run `facetracks identify` before.

    Exit status: 0 on success, even if nobody matches, 1 if a photo is unusable, 2 for a usage error.
    """
    from facetracks.pipelines.cli.beam_arguments import split_beam_arguments
    from facetracks.transforms.execution.worker_pool import open_worker_pool
    from facetracks.transforms.identification import PHOTO_MODULE

    if format not in _OUTPUT_FORMATS:
        raise UsageError(f"--format must be one of {', '.join(_OUTPUT_FORMATS)}, got {format!r}")
    photos, beam_arguments, _ = split_beam_arguments(arguments)
    with open_worker_pool(1, PHOTO_MODULE):  # the worker starts while this process imports Arrow
        from facetracks.pipelines.find import find

        result = find(index_directory, photos, face=face, beam_arguments=beam_arguments)
    from facetracks.pipelines.cli.query_output import print_query_result

    appearances = result.appearances.select(_TABLE_COLUMNS) if format == "table" else result.appearances
    if len(appearances) or format != "table":
        print_query_result(appearances.to_reader(), format)
    if not len(appearances):
        (print if format == "table" else print_error)("Nobody in the index matches.")
    if result.unsearched_video_count:
        video_count = format_count(result.unsearched_video_count, "video")
        print_error(f"note: {video_count} not searched: run `facetracks identify` again")
    print_failures(result.failed)
    raise typer.Exit(1 if result.failed else 0)
