"""The result of `index` and `watch`."""

from dataclasses import dataclass, field
from typing import Any

from facetracks.transforms.indexing.file_state import FileState


@dataclass
class Summary:
    """What a job did. The totals cover all its inputs, whether they were indexed now or earlier."""

    output: str
    states: dict[str, FileState]  # of each file before the job
    ignored_file_count: int  # files in input directories that are neither video nor its captions
    videos: int = 0
    seconds: float = 0.0
    tracks: int = 0
    failed: list[tuple[str, str]] = field(default_factory=list)  # path and reason
    partial: list[tuple[str, str]] = field(default_factory=list)
    details: dict[str, str] = field(default_factory=dict)  # by path: what changed, or which file it is a copy of
    remembered_settings: dict[str, Any] = field(default_factory=dict)  # non-default values that the index supplied
    metadata_video_count: int = 0  # the recordings that the sheet has a row for
    paths_without_metadata: list[str] = field(default_factory=list)
    unmatched_metadata_rows: list[tuple[int, str]] = field(default_factory=list)  # line number and key
    schedule_row_count: int = 0  # the rows of the schedule that name a video
    unmatched_schedule_rows: list[tuple[int, str]] = field(default_factory=list)  # line number and key
    # The part of `videos`, `seconds` and `tracks` that this job did not analyze, because the index had it.
    skipped_videos: int = 0
    skipped_seconds: float = 0.0
    skipped_tracks: int = 0

    @property
    def ok(self) -> bool:
        return not self.failed and not self.partial

    def add_rows(self, path: str, video_rows: list[dict[str, Any]], *, is_skipped: bool = False) -> None:
        """Add the rows of `videos` of one source."""
        for row in video_rows:
            self.seconds += row["duration"]
            self.tracks += row["track_count"]
            if is_skipped:
                self.skipped_videos += row["status"] != "failed"
                self.skipped_seconds += row["duration"]
                self.skipped_tracks += row["track_count"]
            label = f"{path} (program {row['programme']})" if len(video_rows) > 1 else path
            if row["status"] == "failed":
                self.failed.append((label, row["error"]))
                continue
            self.videos += 1
            if row["status"] != "ok":
                self.partial.append((label, row["error"]))
        if captions_error := video_rows[0]["captions_error"]:
            self.partial.append((path, captions_error))
