"""The `label` command."""

from collections.abc import Sequence
from typing import Annotated

import typer

from facetracks.pipelines.cli import options
from facetracks.pipelines.cli.console import escape_unprintable, format_count, print_failures


def run_label(
    index_directory: options.IndexArgument,
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[IDENTITY]...", help="An identity_id or a name.")
    ] = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="Name it. Two identities with one name are merged.")
    ] = None,
    clear_name: Annotated[bool, typer.Option("--clear-name", help="Remove its name.")] = False,
    merge: Annotated[bool, typer.Option("--merge", help="Merge the identities into the first.")] = False,
    split: Annotated[
        list[str] | None,
        typer.Option(metavar="VIDEO[:TRACK_ID]", help="Move these of its tracks to a new identity. Repeatable."),
    ] = None,
    add: Annotated[
        list[str] | None, typer.Option(metavar="VIDEO:TRACK_ID", help="Move this track into it. Repeatable.")
    ] = None,
    photos: Annotated[
        str | None, typer.Option(metavar="DIR", help="Name identities from photos, in one subdirectory per name.")
    ] = None,
    verbose: options.VerboseOption = False,
) -> None:
    """Name, merge and split identities. With only DIR, list them.

    Names and corrections are kept when videos are added or indexed again. VIDEO is a video_id, path or file name.

    Exit status: 0 on success, 1 if a photo is unusable (the others are used), 2 for a usage error.
    """
    from facetracks.pipelines.cli.beam_arguments import split_beam_arguments
    from facetracks.pipelines.label import label

    identities, beam_arguments, _ = split_beam_arguments(arguments or [])
    if not (identities or clear_name or merge or split or add) and name is None and photos is None:
        _print_identities(index_directory, beam_arguments)
        return
    result = label(
        index_directory,
        identities,
        name=name,
        clear_name=clear_name,
        merge=merge,
        split=split or (),
        add=add or (),
        photos=photos,
        beam_arguments=beam_arguments,
    )
    for identity in result.identities:
        counts = f"{format_count(identity.track_count, 'track')} in {format_count(identity.video_count, 'video')}"
        merge_note = f", merged with {', '.join(map(str, identity.merged_ids))}" if identity.merged_ids else ""
        print(
            escape_unprintable(f"identity {identity.identity_id} ({identity.name or 'no name'}): {counts}{merge_note}")
        )
    for unmatched_name, reason in result.unmatched:
        print(escape_unprintable(f"{unmatched_name}: not applied: {reason}"))
    print_failures(result.failed)
    raise typer.Exit(1 if result.failed else 0)


def _print_identities(index_path: str, beam_arguments: Sequence[str]) -> None:
    from facetracks.pipelines.cli.query_output import print_query_result
    from facetracks.pipelines.index_access import open_index
    from facetracks.transforms.query.database import Index

    with open_index(index_path, beam_arguments):
        print_query_result(Index(index_path).ask("screen-time-by-identity").to_reader(), "table")
