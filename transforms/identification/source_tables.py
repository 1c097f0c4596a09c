"""Reads the tracks of one source, without listing the whole index."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from facetracks.models.registry import GEOMETRY_NAMES
from facetracks.transforms import storage
from facetracks.transforms.core.errors import InputError
from facetracks.transforms.identification.track_rows import NO_ROW, TRACK_ORDER, find_rows, take_rows
from facetracks.transforms.tables.commit_log import get_marker_name, get_partition_name
from facetracks.transforms.tables.identities import ANCHOR_TYPE
from facetracks.transforms.tables.index_directory import IndexDirectory
from facetracks.transforms.tables.schemas import SCHEMAS

_KEY_COLUMNS = ["video_id", "track_id"]
_TRACK_COLUMNS = [*_KEY_COLUMNS, "start_time", "end_time", "height", "person_id"]
_FACE_COLUMNS = [*_KEY_COLUMNS, "frame", *GEOMETRY_NAMES, "score", "sharpness"]


class SourceTables:
    """One version of a file's tables. A stream's files are read when needed, since they have no bounded size."""

    def __init__(self, index_directory: IndexDirectory, source_id: str) -> None:
        self._index_path = index_directory.path
        self._source_id = source_id
        self.files = index_directory.commit_log.read_files(source_id)
        self.marker = self.files.get(get_marker_name(source_id))  # None if the source has been removed
        self.is_stream = not any(get_partition_name(source_id, name, 0) in self.files for name in SCHEMAS)

    def read_partitions(self, table_name: str, column_names: list[str]) -> Iterator[pa.Table]:
        """Yield the table's files, without any optional column that one lacks. Raise `InputError` if one is damaged."""
        if self.is_stream:
            paths = storage.list_by_prefix(storage.join_path(self._index_path, table_name, f"{self._source_id}-"))
            names = [f"{table_name}/{path.rpartition('/')[2]}" for path in paths]
        else:
            names = sorted(name for name in self.files if name.startswith(f"{table_name}/"))
        for name in names:
            data = storage.read_bytes(storage.join_path(self._index_path, name)) if self.is_stream else self.files[name]
            try:
                partition = pq.ParquetFile(pa.BufferReader(data)).read(column_names, use_threads=False)
            except (pa.ArrowException, OSError) as error:
                raise InputError(f"{name} is damaged: delete it, and run `facetracks index` again") from error
            yield partition.replace_schema_metadata()

    def read_columns(self, table_name: str, column_names: list[str]) -> pa.Table:
        empty_table = SCHEMAS[table_name].empty_table().select(column_names)
        return pa.concat_tables([empty_table, *self.read_partitions(table_name, column_names)])

    def read_tracks(self) -> tuple[pa.Table, pa.Table]:
        """Return the sorted tracks with `person_id` and `anchor`, and for each the face that its thumbnail shows."""
        tracks = self.read_columns("tracks", _TRACK_COLUMNS).sort_by(TRACK_ORDER)
        thumbnails = self.read_columns("thumbnails", [*_KEY_COLUMNS, "frame"])
        thumbnail_frames = take_rows(thumbnails, find_rows(tracks, thumbnails))["frame"]

        sums = np.zeros((3, len(tracks)))  # the face count, and the x and y of the centers
        thumbnail_faces = [SCHEMAS["faces"].empty_table().select(_FACE_COLUMNS)]
        for partition in self.read_partitions("faces", _FACE_COLUMNS):
            track_indices = find_rows(partition, tracks)
            faces = partition.filter(track_indices != NO_ROW)  # a stream may have gained tracks
            track_indices = track_indices[track_indices != NO_ROW]
            x, y, width, height = (faces[name].to_numpy() for name in "xywh")
            for total, values in zip(sums, (None, x + width / 2, y + height / 2)):
                total += np.bincount(track_indices, values, len(tracks))
            thumbnail_faces.append(faces.filter(pc.equal(faces["frame"], thumbnail_frames.take(track_indices))))

        centers = (sums[1:] / np.maximum(sums[0], 1)).astype(np.float32)
        fields = [*(tracks[name].combine_chunks() for name in ("start_time", "end_time", "height")), *centers]
        anchors = pa.StructArray.from_arrays(fields, fields=list(ANCHOR_TYPE))
        faces = pa.concat_tables(thumbnail_faces)
        tracks = tracks.select([*_KEY_COLUMNS, "person_id"]).append_column("anchor", anchors)
        return tracks, take_rows(faces, find_rows(tracks, faces))
