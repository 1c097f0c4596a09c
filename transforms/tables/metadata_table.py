"""The index's `metadata` table, which has the user's own columns for each video."""

from collections.abc import Iterable, Mapping

import pyarrow as pa

from facetracks.transforms import storage
from facetracks.transforms.tables.schemas import read_parquet, serialize_parquet

type VideoMetadata = dict[str, str | None]  # values by column name; None clears the stored value


def write_metadata(index_path: str, metadata_by_video_id: Mapping[str, VideoMetadata]) -> None:
    """Merge values into the stored ones. The caller must exclude other writers."""
    stored = read_stored_metadata(index_path)
    merged = stored | {
        video_id: stored.get(video_id, {}) | metadata for video_id, metadata in metadata_by_video_id.items()
    }
    if merged != stored:
        _store_metadata(index_path, merged)


def delete_metadata(index_path: str, video_ids: Iterable[str]) -> None:
    """Delete the rows of `video_ids`. The caller must exclude other writers."""
    stored = read_stored_metadata(index_path)
    if deleted_ids := stored.keys() & video_ids:
        _store_metadata(index_path, {video_id: stored[video_id] for video_id in stored if video_id not in deleted_ids})


def transfer_metadata(index_path: str, old_video_id: str, new_video_ids: Iterable[str]) -> None:
    """Move the values of `old_video_id` to videos that lack them. The caller must exclude other writers."""
    stored = read_stored_metadata(index_path)
    if old_values := stored.pop(old_video_id, None):
        for video_id in new_video_ids:
            own_values = {name: value for name, value in stored.get(video_id, {}).items() if value}
            stored[video_id] = old_values | own_values
        _store_metadata(index_path, stored)


def _get_table_path(index_path: str) -> str:
    return storage.join_path(index_path, "metadata", "metadata.parquet")


def read_stored_metadata(index_path: str) -> dict[str, VideoMetadata]:
    """Return the stored values by video ID. Every video has the same columns, in the same order."""
    try:
        rows = read_parquet(_get_table_path(index_path)).to_pylist()
    except FileNotFoundError:
        return {}
    return {row.pop("video_id"): row for row in rows}


def _store_metadata(index_path: str, metadata_by_video_id: Mapping[str, VideoMetadata]) -> None:
    """Replace the table. Columns without a value are dropped."""
    rows = [{"video_id": video_id, **metadata} for video_id, metadata in metadata_by_video_id.items()]
    # Empty cells are absent, so the fullest row has the best record of the sheet's column order.
    names = dict.fromkeys(["video_id", *(name for row in sorted(rows, key=len, reverse=True) for name in row)])
    filled_names = {"video_id"} | {name for row in rows for name, value in row.items() if value}
    schema = pa.schema({name: pa.string() for name in names if name in filled_names})
    data = serialize_parquet(pa.Table.from_pylist(rows, schema))
    staging_directory = storage.join_path(index_path, "_work")
    storage.write_atomically(_get_table_path(index_path), data, staging_directory=staging_directory)
