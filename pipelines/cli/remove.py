"""The `remove` command."""

import sys
from typing import Annotated

import typer

from facetracks.pipelines.cli import options
from facetracks.pipelines.cli.console import escape_unprintable, format_count
from facetracks.transforms.core.errors import UsageError


def run_remove(
    index_directory: options.IndexArgument,
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[VIDEO]...", help="The video_id, path or file name of a video.")
    ] = None,
    missing: Annotated[bool, typer.Option("--missing", help="Remove the videos whose source file is gone.")] = False,
    embeddings: Annotated[
        bool, typer.Option("--embeddings", help="Delete all face embeddings, and no video. Ids and names stay.")
    ] = False,
    identities: Annotated[
        bool, typer.Option("--identities", help="Delete all face embeddings, ids, names and corrections, and no video.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the videos, and remove nothing.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="With --missing in a terminal, do not ask first.")] = False,
    verbose: options.VerboseOption = False,
) -> None:
    """Delete videos from every table of an index, or delete its face embeddings.

    The next export or report deletes their clips and pages. Source files are never deleted, so use
    `facetracks index --exclude` to keep one from being indexed again.
    """
    from facetracks.pipelines.cli.beam_arguments import split_beam_arguments
    from facetracks.pipelines.remove import remove, remove_embeddings

    names, beam_arguments, _ = split_beam_arguments(arguments or [])
    if embeddings or identities:
        if names or missing or dry_run:
            raise UsageError(
                "--embeddings and --identities apply to the whole index: omit VIDEO, --missing and --dry-run"
            )
        remove_embeddings(index_directory, identities=identities, beam_arguments=beam_arguments)
        print(f"All embeddings{' and identities' if identities else ''} removed")
        return
    videos = remove(index_directory, names, missing=missing, dry_run=True, beam_arguments=beam_arguments)
    for video in videos:
        print(f"{video.video_id}  {escape_unprintable(video.path)}", flush=True)
    video_count = format_count(len(videos), "video")
    if videos and not dry_run:
        if missing and not yes and sys.stdin.isatty() and not typer.confirm(f"Remove {video_count}?"):
            raise typer.Exit(1)
        remove(index_directory, [video.video_id for video in videos], beam_arguments=beam_arguments)
    print(f"{video_count} {'would be removed' if dry_run else 'removed'}")
