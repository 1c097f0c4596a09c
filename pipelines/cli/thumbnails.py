"""The `thumbnails` command."""

from typing import Annotated

import typer

from facetracks.pipelines.cli import options
from facetracks.pipelines.cli.console import escape_unprintable, format_count


def run_thumbnails(
    index_directory: options.IndexArgument,
    output: Annotated[str, typer.Option(metavar="OUTPUT_DIR", help="Directory for the images.")],
    where: Annotated[
        str | None, typer.Option(metavar="SQL", help="Condition on the appearances view that selects tracks.")
    ] = None,
    per_person: Annotated[
        bool, typer.Option("--per-person", help="Write only the best thumbnail of each person.")
    ] = False,
    verbose: options.VerboseOption = False,
) -> None:
    """Write the thumbnails of an index as JPEG files.

    Each file is named after its video, timecode and person, and thumbnails.csv lists them. No source video is read.
    """
    from facetracks.pipelines.thumbnails import thumbnails

    table = thumbnails(index_directory, output, where=where, per_person=per_person)
    video_count = format_count(len(table["video_id"].unique()), "video")
    print(f"{format_count(len(table), 'thumbnail')} from {video_count}: {escape_unprintable(output)}")
