"""The `transcribe` command."""

from typing import Annotated

import typer

from facetracks.pipelines.cli import options
from facetracks.pipelines.cli.console import format_count, format_hours, print_failures, show_progress
from facetracks.transforms.transcription.options import DEFAULT_MODEL


def run_transcribe(
    index_directory: options.IndexArgument,
    arguments: Annotated[list[str] | None, typer.Argument(metavar="", hidden=True)] = None,
    model: Annotated[
        str, typer.Option(metavar="NAME|PATH", help="Whisper model: a Hugging Face name or a directory.")
    ] = DEFAULT_MODEL,
    language: Annotated[
        str | None, typer.Option(metavar="CODE", help="Language of all speech, such as en.", show_default="detected")
    ] = None,
    visible_speech_only: Annotated[
        bool, typer.Option("--visible-speech-only", help="Skip speech during which no visible face speaks.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Include videos that have captions, or a transcript with other options.")
    ] = False,
    workers: options.WorkersOption = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Count the videos that would be transcribed, and download nothing.")
    ] = False,
    verbose: options.VerboseOption = False,
) -> None:
    """Transcribe the speech in an index's videos with Whisper.

    Adds sentences with word times to the captions table, where `facetracks export` finds them. Videos that have a
    transcript are skipped, so run the command again to resume an interrupted job. The model is downloaded on first use.

    Other options, such as --runner, are passed to Apache Beam.

    Exit status: 0 on success, 1 if a video failed (the others are written), 2 for a usage error.
    """
    from facetracks.pipelines.cli.beam_arguments import parse_beam_arguments
    from facetracks.pipelines.transcribe import transcribe
    from facetracks.transforms.transcription.selection import HAS_CAPTIONS_REASON, OTHER_OPTIONS_REASON

    beam_arguments, direct_num_workers = parse_beam_arguments("transcribe", arguments or [])
    with show_progress("Transcribing") as report_progress:
        result = transcribe(
            index_directory,
            model=model,
            language=language,
            visible_speech_only=visible_speech_only,
            force=force,
            processes=workers or direct_num_workers,
            beam_arguments=beam_arguments,
            dry_run=dry_run,
            progress=report_progress,
        )
    video_count = format_count(len(result.video_ids), "video")
    print(f"{video_count} {'would be transcribed' if dry_run else 'transcribed'}, {format_hours(result.seconds)}")
    for word_language, word_count in result.languages.most_common():
        print(f"{format_count(word_count, 'word')} in {word_language}")
    for reason, skipped_count in result.skipped.most_common():
        hint = " (use --force to transcribe)" if reason in (HAS_CAPTIONS_REASON, OTHER_OPTIONS_REASON) else ""
        print(f"{format_count(skipped_count, 'video')} skipped: {reason}{hint}")
    print_failures(result.failed)
    raise typer.Exit(0 if result.ok else 1)
