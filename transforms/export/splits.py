"""Assignment of videos or speakers to the training, validation and test splits."""

import hashlib
import math
from collections import Counter
from collections.abc import Mapping, Sequence

import pyarrow as pa

from facetracks.transforms.export.clips import Row
from facetracks.transforms.export.options import DEFAULT_SPLIT_WEIGHTS, SPLITS, ExportOptions

_HASHED_TRACK_COLUMNS = ["start_frame", "end_frame", "height", "motion", "speaking_time"]


def assign_splits(
    durations: Mapping[str, float], weights: Sequence[float], previous_splits: Mapping[str, str]
) -> dict[str, str]:
    """Return a split for each key of `durations`, so that the total durations approach the ratio of `weights`.

    Keys in `previous_splits` keep their split, so a growing corpus never trains on its earlier test data. Each empty
    split gets the key that is closest to its target duration. The others are taken in sorted order, which for hashes
    is random, and each goes to the least filled split.
    """
    weight_by_split = {split: weight for split, weight in zip(SPLITS, weights) if weight}
    splits = {key: split for key, split in previous_splits.items() if split in weight_by_split}
    totals = {split: sum(durations.get(key, 0) for key in splits if splits[key] == split) for split in weight_by_split}
    unassigned_keys = sorted(durations.keys() - splits.keys())
    for split, weight in weight_by_split.items():
        if unassigned_keys and not totals[split]:
            target_duration = sum(durations.values()) * weight / sum(weights)
            _, key = min((abs(durations[key] - target_duration), key) for key in unassigned_keys)
            unassigned_keys.remove(key)
            splits[key] = split
            totals[split] = durations[key]
    for key in unassigned_keys:
        fill_levels = {split: (total + durations[key] / 2) / weight_by_split[split] for split, total in totals.items()}
        splits[key] = min(fill_levels, key=fill_levels.__getitem__)
        totals[splits[key]] += durations[key]
    return splits


def compute_content_hash(video: Row, tracks: pa.Table) -> str:
    """Return a hash of the size and `tracks` of `video`, which is equal for copies of a file at different paths.

    Existing corpora store this hash, so the hashed values must not change.
    """
    track_columns = tracks.select(_HASHED_TRACK_COLUMNS).to_pydict()
    key = ascii((video["source_size"], video["stream"], video["frames"], track_columns))
    return hashlib.sha256(key.encode()).hexdigest()[:20]


def fill_validation_split(clips_table: pa.Table, options: ExportOptions) -> pa.Table:
    """Move some training clips to an empty validation split, unless `options.split` is set. No identity is divided.

    The training tools fail without validation clips, and a corpus may have no second video to take them from.
    """
    rows = clips_table.select(["split", "text", "identity_id"]).to_pylist()
    training_rows = [row for row in rows if row["split"] == "train" and _is_listed(row, options)]
    if options.split or len(training_rows) < 2 or "val" not in list_empty_splits(clips_table, options):
        return clips_table
    clip_counts = Counter(row["identity_id"] for row in training_rows)
    moved_rows = []
    if None in clip_counts:
        _, validation_weight, _ = DEFAULT_SPLIT_WEIGHTS
        validation_count = math.ceil(len(training_rows) * validation_weight / sum(DEFAULT_SPLIT_WEIGHTS))
        moved_rows = [row for row in training_rows if row["identity_id"] is None][-validation_count:]
    elif len(clip_counts) > 1:
        rarest_id = min(clip_counts, key=clip_counts.__getitem__)
        moved_rows = [row for row in rows if (row["split"], row["identity_id"]) == ("train", rarest_id)]
    for row in moved_rows:
        row["split"] = "val"
    split_column = pa.array([row["split"] for row in rows], pa.string())
    return clips_table.set_column(clips_table.schema.get_field_index("split"), "split", split_column)


def list_empty_splits(clips_table: pa.Table, options: ExportOptions) -> list[str]:
    """Return the splits that have a positive weight, but no clip in the manifests for training."""
    rows = clips_table.select(["split", "text"]).to_pylist()
    filled_splits = {row["split"] for row in rows if _is_listed(row, options)}
    return [split for split, weight in zip(SPLITS, options.split_weights) if weight and split not in filled_splits]


def _is_listed(row: Row, options: ExportOptions) -> bool:
    """Return whether `row` is in the manifests for training. Only SyncNet trains without text."""
    return bool(row["text"]) or options.format == "syncnet"
