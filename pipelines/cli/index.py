"""The `index` command."""

from typing import Annotated

import typer

from facetracks.pipelines.cli import options
from facetracks.pipelines.cli.console import show_progress
from facetracks.transforms.core.settings import Settings


def run_index(
    output: options.IndexOutputOption,
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="INPUT...", help="Video files, directories, glob patterns or URLs.")
    ] = None,
    fast: options.FastOption = None,
    min_face: options.MinFaceFractionOption = None,
    min_score: options.MinTrackScoreOption = None,
    skin_prescreen: options.SkinPrescreenOption = None,
    chunk_seconds: Annotated[
        float | None,
        typer.Option(
            metavar="SECONDS",
            help="Duration of the chunks that workers process in parallel.",
            show_default=str(Settings.chunk_seconds),
        ),
    ] = None,
    sound_track: options.AudioTrackOption = None,
    audio_channels: options.AudioChannelsOption = None,
    caption_encoding: options.CaptionEncodingOption = None,
    metadata: Annotated[
        str | None,
        typer.Option(metavar="SHEET", help="CSV or .xlsx file of additional columns for videos. Needs no INPUT."),
    ] = None,
    schedule: Annotated[
        str | None,
        typer.Option(metavar="SHEET", help="CSV or .xlsx file of programs: file, start, end, title. Needs no INPUT."),
    ] = None,
    exclude: Annotated[
        list[str] | None,
        typer.Option(metavar="PATTERN", help="Name, path or glob pattern of files to skip. Repeatable."),
    ] = None,
    reset_settings: Annotated[
        bool,
        typer.Option("--reset-settings", help="Use the defaults instead of the remembered settings and exclusions."),
    ] = False,
    upgrade: Annotated[
        bool, typer.Option("--upgrade", help="Replace rows from an earlier algorithm or bundled model.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace rows that are up to date too.")] = False,
    embedder: options.EmbedderOption = None,
    method: options.MethodOption = None,
    model: options.ModelOption = None,
    workers: options.WorkersOption = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the files that would be indexed, and write nothing.")
    ] = False,
    verbose: options.VerboseOption = False,
) -> None:
    """Index the faces in video files.

    Writes the Parquet tables videos, shots, tracks, faces, thumbnails and captions to DIR. Run the command again to
    resume an interrupted job or to add files: files that are already indexed are skipped, even after a move.
    The index remembers its settings and exclusions, so an omitted option keeps its earlier value.

    Other options, such as --runner, are passed to Apache Beam. The default runner is local and uses no network.

    Exit status: 0 on success, 1 if an input failed or was damaged (the others are written), 2 for a usage error.
    """
    from facetracks.pipelines.cli.beam_arguments import split_beam_arguments
    from facetracks.transforms.execution.worker_pool import get_cpu_count, open_worker_pool

    settings = options.collect_settings(
        min_face=min_face,
        min_score=min_score,
        chunk_seconds=chunk_seconds,
        skin_prescreen=skin_prescreen,
        sound_track=sound_track,
        audio_channels=options.parse_audio_channels(audio_channels),
        caption_encoding=caption_encoding,
        embedder=embedder,
        model=model,
        method=method,
        fast=fast,
    )
    inputs, beam_arguments, direct_num_workers = split_beam_arguments(arguments or [])
    process_count = workers or direct_num_workers
    # Opening the pool first lets the workers start while this process imports the pipeline.
    with open_worker_pool(process_count or get_cpu_count()), show_progress("Indexing") as report_progress:
        from facetracks.pipelines.cli.index_summary import print_dry_run_summary, print_index_summary
        from facetracks.pipelines.index import index

        summary = index(
            inputs,
            output,
            settings,
            metadata=metadata,
            schedule=schedule,
            exclude=exclude or (),
            reset_settings=reset_settings,
            upgrade=upgrade,
            force=force,
            processes=process_count,
            beam_arguments=beam_arguments,
            dry_run=dry_run,
            progress=report_progress,
        )
    if dry_run:
        print_dry_run_summary(summary)
    else:
        print_index_summary(summary)
    raise typer.Exit(0 if summary.ok else 1)
