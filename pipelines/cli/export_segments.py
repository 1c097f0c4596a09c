"""The `export` command for the formats clips, edl and otio."""

from dataclasses import asdict

from facetracks.pipelines.cli.console import (
    escape_unprintable,
    format_count,
    format_hours,
    print_failures,
    show_progress,
)
from facetracks.transforms.core.errors import UsageError
from facetracks.transforms.editing.options import SegmentOptions


def run_segment_export(
    arguments: list[str], output: str, options: SegmentOptions, workers: int | None, *, dry_run: bool
) -> bool:
    """Write clips or edit lists, print a summary, and return whether every video succeeded.

    `arguments` contains the index directory and any Beam options.
    """
    from facetracks.pipelines.cli.beam_arguments import split_beam_arguments
    from facetracks.pipelines.export_segments import export_segments

    inputs, beam_arguments, direct_num_workers = split_beam_arguments(arguments)
    if len(inputs) != 1:
        raise UsageError(f"expected one index directory, got {len(inputs)}")
    with show_progress("Exporting") as report_progress:
        result = export_segments(
            inputs[0],
            output,
            **asdict(options),
            processes=workers or direct_num_workers,
            beam_arguments=beam_arguments,
            dry_run=dry_run,
            progress=report_progress,
        )

    print_failures(result.failed)
    count = format_count(len(result.segments), "clip" if options.format == "clips" else "event")
    video_count = format_count(len(result.segments["video_id"].unique()), "video")
    totals = f"{count} from {video_count}, {format_hours(result.seconds)}, {len(result.failed)} failed"
    print(f"Would export {totals}" if dry_run else f"{totals}: {escape_unprintable(result.output)}")
    if result.reused:
        print(f"{format_count(result.reused, 'clip')} already in the output")
    if result.deleted:
        action = "would be deleted" if dry_run else "deleted"
        print(f"{format_count(result.deleted, 'earlier clip')} {action}, no longer selected")
    if options.format != "clips":
        for row in result.segments["file"].value_counts().to_pylist():
            print(f"  {row['values']}: {format_count(row['counts'], 'event')}")
    return result.ok
