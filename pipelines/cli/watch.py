"""The `watch` command."""

import time
from typing import TYPE_CHECKING, Annotated

import typer

from facetracks.pipelines.cli import options
from facetracks.pipelines.cli.console import escape_unprintable, format_count, format_duration, print_error
from facetracks.pipelines.cli.signals import install_graceful_stop_handler
from facetracks.transforms.core.settings import DEFAULT_SETTLE_SECONDS

if TYPE_CHECKING:
    from facetracks.transforms.live.stream_source import Update


def run_watch(
    arguments: Annotated[
        list[str], typer.Argument(metavar="DIR|URL|NAME=URL", help="Directories, or URLs of HLS, HTTP or UDP streams.")
    ],
    output: options.IndexOutputOption,
    duration: Annotated[float | None, typer.Option(metavar="SECONDS", help="Stop after this duration.")] = None,
    settle: Annotated[
        float, typer.Option(metavar="SECONDS", help="Time for which a file must be unchanged before it is indexed.")
    ] = DEFAULT_SETTLE_SECONDS,
    fast: options.FastOption = None,
    min_face: options.MinFaceFractionOption = None,
    min_score: options.MinTrackScoreOption = None,
    skin_prescreen: options.SkinPrescreenOption = None,
    sound_track: options.AudioTrackOption = None,
    audio_channels: options.AudioChannelsOption = None,
    caption_encoding: options.CaptionEncodingOption = None,
    embedder: options.EmbedderOption = None,
    method: options.MethodOption = None,
    model: options.ModelOption = None,
    workers: options.WorkersOption = None,
    verbose: options.VerboseOption = False,
) -> None:
    """Index live streams and new files continuously.

    Runs until Ctrl-C. The tables can be queried while it runs. Run the command again to resume.
    The index remembers its settings, so an omitted option keeps its earlier value.

    Each URL is a separate video. A stream that is given as NAME=URL stays one video when its URL changes, as with a
    renewed token. NAME may also be the video_id of a stream to continue.

    Other options, such as --runner, are passed to Apache Beam.

    Exit status: 0 on success, 1 if an input failed or has gaps (the others are written) or if the output cannot be
    written, 2 for a usage error.
    """
    from facetracks.pipelines.cli.beam_arguments import split_beam_arguments
    from facetracks.pipelines.cli.index_summary import print_index_summary
    from facetracks.pipelines.watch import watch

    settings = options.collect_settings(
        min_face=min_face,
        min_score=min_score,
        skin_prescreen=skin_prescreen,
        sound_track=sound_track,
        audio_channels=options.parse_audio_channels(audio_channels),
        caption_encoding=caption_encoding,
        embedder=embedder,
        model=model,
        method=method,
        fast=fast,
    )
    sources, beam_arguments, direct_num_workers = split_beam_arguments(arguments)
    stop_event = install_graceful_stop_handler()
    summary = watch(
        sources,
        output,
        settings,
        duration=duration,
        settle=settle,
        processes=workers or direct_num_workers,
        beam_arguments=beam_arguments,
        on_start=lambda: print_error(f"Watching {format_count(len(sources), 'source')}. Press Ctrl-C to stop."),
        on_update=_print_update,
        stop=stop_event,
    )
    print_index_summary(summary)
    raise typer.Exit(0 if summary.ok else 1)


def _print_update(update: Update) -> None:
    """Print the notices of `update` on standard error and, if its video is finished, the result on standard output."""
    video = update.video
    prefix = f"{time.strftime('%F %T')} {video['path']}"
    for notice in update.notices:
        print_error(f"{prefix}: {notice}")
    if update.is_final:
        fields = [video["status"], format_duration(video["duration"]), format_count(video["track_count"], "track")]
        if video["error"]:
            fields.append(video["error"])
        print(escape_unprintable(f"{prefix}: {', '.join(fields)}"), flush=True)
