"""The index's `schedule` table, which has the user's programs within each video."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import pyarrow as pa

from facetracks.transforms import storage
from facetracks.transforms.tables.schemas import read_parquet, serialize_parquet

type ScheduleEntry = dict[str, Any]  # a row without its IDs; the user's own columns are text

SCHEDULE_SCHEMA = pa.schema(
    {
        "video_id": pa.string(),
        "schedule_id": pa.int32(),
        "start_time": pa.float64(),
        "end_time": pa.float64(),
        "title": pa.string(),
    }
)


def read_schedule_table(index_path: str) -> pa.Table:
    try:
        return read_parquet(_get_table_path(index_path))
    except FileNotFoundError:
        return SCHEDULE_SCHEMA.empty_table()


def write_schedule(index_path: str, entries_by_video_id: Mapping[str, list[ScheduleEntry]]) -> None:
    """Replace all entries of the videos in `entries_by_video_id`. The caller must exclude other writers."""
    stored_rows = read_schedule_table(index_path).to_pylist()
    rows = [row for row in stored_rows if row["video_id"] not in entries_by_video_id]
    for video_id, entries in entries_by_video_id.items():
        sorted_entries = sorted(entries, key=lambda entry: (entry["start_time"], -entry["end_time"]))
        rows += [entry | {"video_id": video_id, "schedule_id": index} for index, entry in enumerate(sorted_entries)]
    if rows == stored_rows:
        return
    filled_names = dict.fromkeys(name for row in rows for name, value in row.items() if value is not None)
    own_fields = [(name, pa.string()) for name in filled_names if name not in SCHEDULE_SCHEMA.names]
    data = serialize_parquet(pa.Table.from_pylist(rows, pa.schema([*SCHEDULE_SCHEMA, *own_fields])))
    storage.write_atomically(_get_table_path(index_path), data, storage.join_path(index_path, "_work"))


def delete_schedule(index_path: str, video_ids: Iterable[str]) -> None:
    """Delete the entries of `video_ids`. The caller must exclude other writers."""
    write_schedule(index_path, {video_id: [] for video_id in video_ids})


def transfer_schedule(index_path: str, old_video_id: str, new_video_ids: Collection[str]) -> None:
    """Move the entries of `old_video_id` to videos that have none. The caller must exclude other writers."""
    rows = read_schedule_table(index_path).to_pylist()
    if entries := [row for row in rows if row["video_id"] == old_video_id]:
        empty_ids = set(new_video_ids) - {row["video_id"] for row in rows}
        write_schedule(index_path, {old_video_id: []} | dict.fromkeys(sorted(empty_ids), entries))


def _get_table_path(index_path: str) -> str:
    return storage.join_path(index_path, "schedule", "schedule.parquet")
