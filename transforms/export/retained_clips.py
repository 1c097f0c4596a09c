"""The clips of an earlier export that stay in a corpus because their video failed. Rows are those of `clips`."""

from collections import defaultdict
from collections.abc import Mapping

import pyarrow as pa

from facetracks.transforms import storage
from facetracks.transforms.export.clips import CLIPS_SCHEMA, Row, TrackKey
from facetracks.transforms.export.corpus import Corpus
from facetracks.transforms.export.encoding import SAMPLES_PER_FRAME

_WAV_HEADER_BYTES = 44
_BYTES_PER_SAMPLE = 2


def add_retained_clips(
    corpus: Corpus, clips_table: pa.Table, previous_clips: pa.Table, splits: Mapping[TrackKey, str]
) -> pa.Table:
    """Return `clips_table` with the `previous_clips` of each failed video that are intact and have no replacement."""
    rows = clips_table.to_pylist()
    failed_paths = {row["video_id"]: row["path"] for row in rows if row["status"] == "failed"}
    if not failed_paths:
        return clips_table
    exported_rows = defaultdict(list)
    for row in rows:
        if row["status"] == "exported":
            exported_rows[row["video_id"]].append(row)
    splits_by_video = defaultdict(set)
    for (video_id, _), split in splits.items():
        splits_by_video[video_id].add(split)
    for row in previous_clips.to_pylist():
        video_id = row["video_id"]
        if video_id in failed_paths and not _is_replaced(row, exported_rows[video_id]) and _is_intact(corpus, row):
            # A row's `track_id` may be out of date, so it matters only if the video's speakers are in several splits.
            video_splits = splits_by_video[video_id]
            split = (
                min(video_splits) if len(video_splits) == 1 else splits.get((video_id, row["track_id"]), row["split"])
            )
            rows.append(row | {"path": failed_paths[video_id], "split": split})
    rows.sort(key=lambda row: (row["path"], row["video_id"], row["start_frame"]))
    return pa.Table.from_pylist(rows, CLIPS_SCHEMA)


def _is_replaced(row: Row, exported_rows: list[Row]) -> bool:
    """Return whether a current clip overlaps `row` in time. Track ids cannot tell, since indexing may change them."""
    return any(
        row["start_time"] < other["end_time"] and other["start_time"] < row["end_time"] for other in exported_rows
    )


def _is_intact(corpus: Corpus, row: Row) -> bool:
    """Return whether the files of `row` exist, and no interrupted export overwrote them with a different duration."""
    video_path, audio_path = map(corpus.get_full_path, corpus.format_clip_paths(row["clip_id"]))
    if not storage.exists(video_path) or not storage.exists(audio_path):
        return False
    audio_size, _ = storage.stat_file(audio_path)
    return bool(audio_size == _WAV_HEADER_BYTES + row["frames"] * SAMPLES_PER_FRAME * _BYTES_PER_SAMPLE)
