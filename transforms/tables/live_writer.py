"""The files of a live video. Each table has one file per ten minutes, and the latest is replaced as it grows."""

import io
import zipfile
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facetracks.models.arrays import Indices
from facetracks.transforms import storage
from facetracks.transforms.tables.index_directory import IndexDirectory
from facetracks.transforms.tables.reader import read_table
from facetracks.transforms.tables.schemas import (
    SCHEMAS,
    TablePartition,
    deserialize_parquet,
    select_standard_columns,
    serialize_table,
)

FILE_PERIOD_SECONDS = 600.0

# For each table, the key by which new rows replace stored ones. The tables are written in this order, so that a reader
# never sees a face without its track.
_REPLACEMENT_KEYS = {
    "shots": "shot_id",
    "tracks": "track_id",
    "thumbnails": "track_id",
    "captions": "start_time",
    "faces": "frame",
}
_FACE_SORT_KEYS = [("track_id", "ascending"), ("frame", "ascending")]


class LiveTableWriter:
    """Applies updates to the tables through a write-ahead log, which is replayed after a crash.

    A row's start time determines its file, so no row moves between files, and replaying an update is harmless.
    """

    def __init__(self, index_directory: IndexDirectory, video_id: str) -> None:
        self._index_directory = index_directory
        self._video_id = video_id
        self._work_directory = index_directory.get_work_directory(video_id)
        self._log_path = storage.join_path(self._work_directory, "journal.zip")
        self._videos_path = index_directory.get_videos_path(video_id)
        self._cached_files: dict[str, pa.Table] = {}  # those that the last update touched, by path

    def recover(self) -> dict[str, Any] | None:
        """Complete an interrupted update, and return the row of `videos`, if there is one."""
        storage.delete_temporary_files(self._work_directory)
        if storage.exists(self._log_path):
            with zipfile.ZipFile(io.BytesIO(storage.read_bytes(self._log_path))) as log:
                self._apply_update({name: deserialize_parquet(log.read(name)) for name in SCHEMAS})
        if not storage.exists(self._videos_path):
            return None
        video_row: dict[str, Any] = read_table("videos", self._videos_path).to_pylist()[0]
        return video_row

    def write(self, update: TablePartition) -> None:
        """Add the rows of `update`, which replace stored rows of the same frames, tracks and shots."""
        log_file = io.BytesIO()
        with zipfile.ZipFile(log_file, "w") as log:
            for name in SCHEMAS:
                log.writestr(name, serialize_table(name, update[name]))
        storage.write_atomically(self._log_path, log_file.getvalue(), self._work_directory)
        self._apply_update(update)
        if update["videos"]["status"][0].as_py() != "live":
            storage.delete_file(self._log_path)

    def _apply_update(self, update: TablePartition) -> None:
        has_frames = bool(update["videos"]["frames"][0].as_py())
        updated_files = {}
        for table_name in _REPLACEMENT_KEYS:
            row_periods = _get_row_periods(table_name, update)
            periods = np.unique(row_periods).tolist()
            if not periods and not has_frames:
                periods = [0]  # readers need a file in each table's directory, even an empty one
            for period in periods:
                path = self._index_directory.get_table_path(table_name, f"{self._video_id}-{period:06}")
                new_rows = select_standard_columns(table_name, update[table_name].filter(row_periods == period))
                updated_files[path] = self._update_file(table_name, path, new_rows)
        self._cached_files = updated_files
        storage.write_atomically(self._videos_path, serialize_table("videos", update["videos"]), self._work_directory)

    def _update_file(self, table_name: str, path: str, new_rows: pa.Table) -> pa.Table:
        """Merge `new_rows` into the file at `path`, and return its content."""
        key = _REPLACEMENT_KEYS[table_name]
        stored_rows = self._cached_files.get(path)
        if stored_rows is None and storage.exists(path):
            stored_rows = read_table(table_name, path)
        rows = new_rows
        if stored_rows is not None:
            is_replaced = pc.is_in(stored_rows[key], new_rows[key])
            rows = pa.concat_tables([stored_rows.filter(pc.invert(is_replaced)), new_rows])
        rows = rows.sort_by(_FACE_SORT_KEYS if table_name == "faces" else key)
        if stored_rows is None or not rows.equals(stored_rows):
            storage.write_atomically(path, serialize_table(table_name, rows), self._work_directory)
        return rows


def _get_row_periods(table_name: str, update: TablePartition) -> Indices:
    """Return the index of the file for each row of a table. A thumbnail goes with its track."""
    if table_name == "thumbnails":
        tracks = update["tracks"]
        times = tracks["start_time"].take(pc.index_in(update[table_name]["track_id"], tracks["track_id"]))
    else:
        times = update[table_name]["time" if table_name == "faces" else "start_time"]
    return np.asarray(np.maximum(np.array(times), 0) // FILE_PERIOD_SECONDS, np.int64)
