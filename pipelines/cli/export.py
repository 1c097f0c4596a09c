"""The `export` command."""

import re
from collections import Counter
from collections.abc import Container, Sequence
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from facetracks.pipelines.cli import options
from facetracks.pipelines.cli.console import (
    escape_unprintable,
    format_count,
    format_duration,
    format_hours,
    print_failures,
    show_progress,
)
from facetracks.pipelines.cli.export_segments import run_segment_export
from facetracks.pipelines.cli.speech_summary import print_speech_summary
from facetracks.pipelines.cli.training_notes import print_training_notes
from facetracks.transforms.core.errors import UsageError
from facetracks.transforms.editing.options import EDITING_FORMATS, SegmentOptions
from facetracks.transforms.export.options import ANNOTATION_FORMATS, CLIP_FRAME_RATE, MAX_CLIP_SECONDS, ExportOptions

if TYPE_CHECKING:
    from facetracks.pipelines.export import Exported

_CORPUS_FORMATS = tuple(MAX_CLIP_SECONDS)
_FORMATS = (*_CORPUS_FORMATS, *EDITING_FORMATS, *ANNOTATION_FORMATS)
_FORMAT_HELP = (
    f"Corpus format ({', '.join(_CORPUS_FORMATS)}), editing format ({', '.join(EDITING_FORMATS)}) "
    f"or annotation format ({', '.join(ANNOTATION_FORMATS)})."
)
# The parameters of `run_export` that a format accepts. A corpus format accepts all but `_SEGMENT_PARAMETERS`.
_COMMON_PARAMETERS = ("arguments", "format", "output", "where", "identity", "workers", "verbose")
_SEGMENT_PARAMETERS = ("handles", "max_gap")
_EDIT_LIST_PARAMETERS = (*_COMMON_PARAMETERS, *_SEGMENT_PARAMETERS, "dry_run")
_CLIPS_PARAMETERS = (*_EDIT_LIST_PARAMETERS, "sound_track", "audio_channels")


def run_export(
    context: typer.Context,
    arguments: Annotated[list[str], typer.Argument(metavar="DIR", help="Index directory.")],
    format: Annotated[str, typer.Option(metavar="NAME", help=_FORMAT_HELP)],
    output: Annotated[str, typer.Option(metavar="OUTPUT_DIR", help="Output directory.")],
    min_height: Annotated[
        float, typer.Option(metavar="PIXELS", help="Minimum face height in source pixels.")
    ] = ExportOptions.min_height,
    max_yaw: Annotated[float, typer.Option(metavar="DEGREES", help="Maximum head yaw.")] = ExportOptions.max_yaw,
    min_sharpness: Annotated[
        float, typer.Option(metavar="NUMBER", help="Minimum sharpness. A sharp face scores about 1.")
    ] = ExportOptions.min_sharpness,
    min_confidence: Annotated[
        float, typer.Option(metavar="SCORE", help="Minimum confidence that lip motion matches the audio, from 0 to 1.")
    ] = ExportOptions.min_confidence,
    min_seconds: Annotated[
        float, typer.Option(metavar="SECONDS", help="Minimum clip duration.")
    ] = ExportOptions.min_seconds,
    max_seconds: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Maximum clip duration.", show_default="the format's limit")
    ] = None,
    where: Annotated[
        str | None, typer.Option(metavar="SQL", help="Condition on the appearances view that selects tracks.")
    ] = None,
    identity: Annotated[
        list[str] | None, typer.Option(metavar="ID|NAME", help="Export only the tracks of this identity. Repeatable.")
    ] = None,
    clip_where: Annotated[
        str | None, typer.Option(metavar="SQL", help="Condition on the columns of the clips table that selects clips.")
    ] = None,
    language: Annotated[
        str | None,
        typer.Option(metavar="CODES", help="Languages to export, such as en,de, or all.", show_default="the main one"),
    ] = None,
    keep_overlap: Annotated[
        bool, typer.Option("--keep-overlap", help="Keep speech during which another face also speaks.")
    ] = False,
    keep_covered_mouths: Annotated[
        bool, typer.Option("--keep-covered-mouths", help="Keep clips in which the mouth is covered.")
    ] = False,
    speaking_only: Annotated[
        bool, typer.Option("--speaking-only/--all-faces", help="Export only active speakers.")
    ] = True,
    need_text: Annotated[bool, typer.Option("--need-text", help="Skip videos that have no transcript.")] = False,
    captions: Annotated[
        str | None, typer.Option(metavar="NAME", help="Transcript to use: a language, or a suffix of its source name.")
    ] = None,
    sentencepiece: Annotated[
        str | None,
        typer.Option(
            metavar="FILE.model",
            help="SentencePiece model for auto-avsr or av-hubert.",
            show_default="one trained on the corpus",
        ),
    ] = None,
    sound_track: Annotated[
        int | None,
        typer.Option(metavar="N", help="Audio track to use, numbered from 1.", show_default="the indexed track"),
    ] = None,
    audio_channels: Annotated[
        str | None,
        typer.Option(metavar="N,N", help="Audio channels to mix, numbered from 1.", show_default="the indexed ones"),
    ] = None,
    correct_offset: Annotated[
        bool, typer.Option(help="Correct audio-video offsets that were measured with high confidence.")
    ] = True,
    split: Annotated[
        str | None,
        typer.Option(metavar="TRAIN,VAL,TEST", help="Proportions of the three splits.", show_default="90,5,5"),
    ] = None,
    name: Annotated[
        str, typer.Option(metavar="NAME", help="Dataset name in the auto-avsr layout.")
    ] = ExportOptions.name,
    handles: Annotated[
        float, typer.Option(metavar="SECONDS", help="For editing formats: time added before and after each segment.")
    ] = SegmentOptions.handles,
    max_gap: Annotated[
        float, typer.Option(metavar="SECONDS", help="For editing formats: longest gap between tracks that are joined.")
    ] = SegmentOptions.max_gap,
    workers: options.WorkersOption = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Summarize what would be exported, and write nothing.")
    ] = False,
    verbose: options.VerboseOption = False,
) -> None:
    """Export an index as a speech corpus, as clips or edit lists, or as annotations.

    A corpus format writes clips of speakers at 25 frames per second, with 16 kHz audio and the target tool's manifests.
    In OUTPUT_DIR, the clips table lists every clip and the reason for each rejected track, and contact_sheet.png shows
    a sample. Run the command again to resume an interrupted job or to change options: OUTPUT_DIR then contains exactly
    the requested corpus. Other options, such as --runner, are passed to Apache Beam.

    An editing format joins each person's adjacent tracks into segments. clips writes a full-frame MP4 of each, and
    resumes like a corpus. edl (CMX 3600) and otio (OpenTimelineIO) write edit lists in source timecode.

    An annotation format writes every track, or those that --where selects. overlay draws them on a copy of each video;
    mot, ava, vtt and csv are text formats for other tools.

    Exit status: 0 on success, 1 if a source video was unusable (the others are written), 2 for a usage error.
    """
    if format not in _FORMATS:
        raise UsageError(f"--format must be one of {', '.join(_FORMATS)}, got {format!r}")
    if identity:
        where = _add_identity_condition(arguments, identity, where)
    if format in ANNOTATION_FORMATS:
        _reject_other_options(context, format, _COMMON_PARAMETERS, arguments)
        is_successful = _export_annotations(_get_index_directory(arguments), output, format, where, workers)
    elif format in EDITING_FORMATS:
        _reject_other_options(context, format, _CLIPS_PARAMETERS if format == "clips" else _EDIT_LIST_PARAMETERS)
        channels = options.parse_audio_channels(audio_channels)
        segment_options = SegmentOptions(format, where, handles, max_gap, sound_track, channels)
        is_successful = run_segment_export(arguments, output, segment_options, workers, dry_run=dry_run)
    else:
        _reject_other_options(context, format, context.params.keys() - _SEGMENT_PARAMETERS)
        export_options = ExportOptions(
            format,
            min_height=min_height,
            max_yaw=max_yaw,
            min_sharpness=min_sharpness,
            min_confidence=min_confidence,
            min_seconds=min_seconds,
            max_seconds=max_seconds,
            where=where,
            clip_where=clip_where,
            language=language,
            keep_overlap=keep_overlap,
            keep_covered_mouths=keep_covered_mouths,
            speaking_only=speaking_only,
            need_text=need_text,
            captions=captions,
            sound_track=sound_track,
            audio_channels=options.parse_audio_channels(audio_channels),
            correct_offset=correct_offset,
            split=None if split is None else _parse_split(split),
            sentencepiece=sentencepiece,
            name=name,
        )
        is_successful = _export_corpus(arguments, output, export_options, workers, dry_run=dry_run)
    raise typer.Exit(0 if is_successful else 1)


def _reject_other_options(
    context: typer.Context, format: str, accepted_names: Container[str], arguments: Sequence[str] = ()
) -> None:
    """Raise `UsageError` if a parameter not in `accepted_names` is set, or if `arguments` contains a Beam option."""
    option_names = [
        parameter.opts[0]
        for parameter in context.command.params
        if parameter.name not in accepted_names and context.params[str(parameter.name)] != parameter.default
    ]
    option_names += [argument for argument in arguments if argument.startswith("--")]
    if option_names:
        raise UsageError(f"{option_names[0]} cannot be used with --format {format}")


def _add_identity_condition(arguments: list[str], references: list[str], where: str | None) -> str:
    """Return `where`, restricted to the identities with the ids or names in `references`."""
    from facetracks.pipelines.cli.beam_arguments import split_beam_arguments
    from facetracks.pipelines.index_access import open_index
    from facetracks.transforms.tables.identities import read_identities
    from facetracks.transforms.tables.identity_names import resolve_identity

    inputs, beam_arguments, _ = split_beam_arguments(arguments)
    with open_index(_get_index_directory(inputs), beam_arguments) as index_directory:
        identities = read_identities(index_directory.path)
    ids = ", ".join(str(resolve_identity(identities, reference)) for reference in references)
    # A metadata column can shadow `identity_id` in `appearances`. The line break ends a trailing comment in `where`.
    condition = f"(video_id, track_id) IN (SELECT video_id, track_id FROM identities WHERE identity_id IN ({ids}))"
    return f"{condition} AND ({where}\n)" if where else condition


def _get_index_directory(positional_arguments: list[str]) -> str:
    if len(positional_arguments) != 1:
        raise UsageError(f"expected one index directory, got {len(positional_arguments)}")
    return positional_arguments[0]


def _parse_split(text: str) -> tuple[float, float, float]:
    try:
        train, validation, test = map(float, re.split("[,/:]", text))
    except ValueError:
        raise UsageError(f"--split must be three numbers, such as 90,5,5, got {text!r}") from None
    return train, validation, test


def _export_annotations(index_directory: str, output: str, format: str, where: str | None, workers: int | None) -> bool:
    """Write annotations, print a summary, and return whether every video succeeded."""
    from facetracks.pipelines.convert import convert

    with show_progress("Exporting") as report_progress:
        result = convert(index_directory, output, format, where=where, processes=workers, progress=report_progress)
    print_failures(result.failed)
    for path in result.skipped:
        print(f"Skipped, because it has no audio to detect speech in: {escape_unprintable(path)}")
    print(f"{format_count(len(result.files), 'file')}, {len(result.failed)} failed: {output}")
    return not result.failed


def _export_corpus(
    arguments: list[str], output: str, export_options: ExportOptions, workers: int | None, *, dry_run: bool
) -> bool:
    """Write a corpus, print a summary, and return whether every video succeeded.

    `arguments` contains the index directory and any Beam options.
    """
    from facetracks.pipelines.cli.beam_arguments import split_beam_arguments
    from facetracks.transforms.execution.worker_pool import get_cpu_count, open_worker_pool
    from facetracks.transforms.export import EXTRACTION_MODULE

    inputs, beam_arguments, direct_num_workers = split_beam_arguments(arguments)
    index_directory = _get_index_directory(inputs)
    process_count = workers or direct_num_workers
    with ExitStack() as stack:
        if not dry_run:
            # Opening the pool first lets the workers start while this process imports the pipeline.
            stack.enter_context(open_worker_pool(process_count or get_cpu_count(), EXTRACTION_MODULE))
        report_progress = stack.enter_context(show_progress("Exporting"))
        from facetracks.pipelines.export import export

        result = export(
            index_directory,
            output,
            export_options,
            processes=process_count,
            beam_arguments=beam_arguments,
            dry_run=dry_run,
            progress=report_progress,
            level_progress=partial(report_progress, stage="finding pauses"),
        )
    _print_corpus_summary(result, dry_run=dry_run)
    print_training_notes(result, export_options)
    return result.ok


def _print_corpus_summary(result: Exported, *, dry_run: bool) -> None:
    print_failures(result.failed)
    rows = result.clips.select(["status", "video_id", "text"]).to_pylist()
    clips = [row for row in rows if row["status"] == "exported"]
    video_count = len({clip["video_id"] for clip in clips})
    transcribed_clip_count = sum(1 for clip in clips if clip["text"])
    seconds_by_split = result.seconds
    totals = (
        f"{format_count(len(clips), 'clip')} from {format_count(video_count, 'video')}, "
        f"{format_hours(sum(seconds_by_split.values()))}, "
        f"{transcribed_clip_count:,} with text, {len(result.failed)} failed"
    )
    print(f"Would export {totals}" if dry_run else totals)
    if set(seconds_by_split) - {"train"}:
        splits = ("train", "val", "test")
        print(", ".join(f"{split} {format_hours(seconds_by_split.get(split, 0))}" for split in splits))
    if result.reused:
        print(f"{format_count(result.reused, 'clip')} already in the corpus")
    _print_rejection_counts(result)
    _print_languages(result)
    print_speech_summary(result.speech_seconds)
    if not dry_run:
        print(f"Corpus: {result.output} (see contact_sheet.png)" if clips else f"Corpus: {result.output}")


def _print_rejection_counts(result: Exported) -> None:
    rows = result.clips.select(["status", "reason", "track_id", "frames"]).to_pylist()
    counts = Counter(
        ("video" if row["track_id"] is None else "clip" if row["frames"] else "track", row["reason"])
        for row in rows
        if row["status"] == "rejected"
    )
    for (noun, reason), count in counts.most_common():
        print(f"{format_count(count, noun)} rejected: {reason}")


def _print_languages(result: Exported) -> None:
    """Print the duration of the clips with text in each language, both exported and rejected for their language."""
    from facetracks.transforms.export.clip_filters import OTHER_LANGUAGE_REASON

    rows = result.clips.select(["reason", "language", "text", "frames"]).to_pylist()
    for label, reason in (("Languages", None), ("Languages rejected (see --language)", OTHER_LANGUAGE_REASON)):
        frame_counts: Counter[str] = Counter()
        for row in rows:
            if row["text"] and row["reason"] == reason:
                frame_counts[row["language"] or "und"] += row["frames"]
        parts = [f"{code} {format_duration(count / CLIP_FRAME_RATE)}" for code, count in frame_counts.most_common()]
        if parts:
            print(escape_unprintable(f"{label}: {', '.join(parts)}"))
