"""The summary that `index` and `watch` print when they finish."""

from facetracks.pipelines.cli.console import escape_unprintable, format_count, format_hours, print_failures
from facetracks.pipelines.summary import Summary
from facetracks.transforms.indexing.file_state import FileState

_MAX_LISTED_ITEMS = 10
_STATE_DESCRIPTIONS = {
    FileState.DONE: "skipped, already in the index",
    FileState.OUTDATED: "skipped, indexed by an earlier algorithm or model (--upgrade replaces the rows)",
    FileState.TOUCHED: "skipped, with a new modification time and the same content",
    FileState.MOVED: "moved, and not decoded again",
    FileState.COPY: "skipped, identical to another file",
    FileState.CHANGED: "indexed again",
    FileState.CAPTIONS: "given new captions",
    FileState.EXCLUDED: "excluded",
}


def print_index_summary(summary: Summary) -> None:
    print_failures(summary.failed)
    print_failures(summary.partial, "partial")
    new_totals = _format_totals(
        summary.videos - summary.skipped_videos,
        summary.seconds - summary.skipped_seconds,
        summary.tracks - summary.skipped_tracks,
    )
    print(f"Indexed {new_totals}, {len(summary.failed)} failed, {len(summary.partial)} partial")
    failed_paths = {path for path, _ in summary.failed}
    for state, description in _STATE_DESCRIPTIONS.items():
        paths = [path for path in summary.states if summary.states[path] is state and path not in failed_paths]
        details = [f"{path}: {summary.details[path]}" for path in paths if path in summary.details]
        _print_group(len(paths), "file", description, details)
    _print_group(summary.ignored_file_count, "file", "ignored, not video", [])
    if summary.skipped_videos:
        print(f"With those indexed earlier: {_format_totals(summary.videos, summary.seconds, summary.tracks)}")
    _print_metadata_and_settings(summary)
    print(f"Tables: {summary.output}/{{videos,shots,tracks,faces,thumbnails,captions}}")


def print_dry_run_summary(summary: Summary) -> None:
    """Print the planned action, the current state and the path of each file, and what has changed."""
    for path, state in summary.states.items():
        action = "index" if state.needs_work else "skip"
        detail = f"  ({summary.details[path]})" if path in summary.details else ""
        print(escape_unprintable(f"{action:5}  {state.value:13}  {path}{detail}"))
    _print_metadata_and_settings(summary)
    print_failures(summary.failed, "would fail")


def _format_totals(video_count: int, seconds: float, track_count: int) -> str:
    length = format_hours(max(seconds, 0.0))  # a difference of two sums may be slightly negative
    return f"{format_count(video_count, 'video')}, {length}, {format_count(track_count, 'track')}"


def _print_metadata_and_settings(summary: Summary) -> None:
    _print_group(summary.metadata_video_count, "video", "matched by the metadata", [])
    paths = summary.paths_without_metadata
    _print_group(len(paths), "file", "with no row in the metadata", paths)
    rows = [f"line {line_number}: {key}" for line_number, key in summary.unmatched_metadata_rows]
    _print_group(len(rows), "metadata row", "matched no video", rows)
    _print_group(summary.schedule_row_count, "schedule row", "matched a video", [])
    rows = [f"line {line_number}: {key}" for line_number, key in summary.unmatched_schedule_rows]
    _print_group(len(rows), "schedule row", "matched no video", rows)
    if summary.remembered_settings:
        settings = ", ".join(f"{name} {value}" for name, value in summary.remembered_settings.items())
        print(escape_unprintable(f"Settings remembered by the index: {settings}"))


def _print_group(count: int, noun: str, description: str, items: list[str]) -> None:
    if count:
        print(f"{format_count(count, noun)} {description}")
    for item in items[:_MAX_LISTED_ITEMS]:
        print(f"  {escape_unprintable(item)}")
    if len(items) > _MAX_LISTED_ITEMS:
        print(f"  and {len(items) - _MAX_LISTED_ITEMS:,} more (--dry-run lists every file)")
