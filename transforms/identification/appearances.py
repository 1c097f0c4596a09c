"""The table that `find` returns."""

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from facetracks.models.arrays import FloatArray
from facetracks.transforms import storage
from facetracks.transforms.query.connection import create_connection
from facetracks.transforms.tables.commit_log import get_source_id
from facetracks.transforms.tables.index_directory import IndexDirectory
from facetracks.transforms.tables.schemas import SCHEMAS

_VIDEO_COLUMNS = ["video_id", "path", "timecode", "timecode_rate"]
_APPEARANCES_SQL = """
SELECT _get_file_name(path) AS name,
       timecode_at(timecode, timecode_rate, anchor.start_time) AS start_timecode,
       timecode_at(timecode, timecode_rate, anchor.end_time) AS end_timecode,
       round(similarity::DOUBLE, 3) AS similarity,
       identity_id, matches.name AS person_name, video_id, track_id, anchor.start_time, anchor.end_time, path
FROM matches JOIN videos USING (video_id)
ORDER BY matches.similarity DESC, path, track_id
"""


def build_appearances(index_directory: IndexDirectory, matches: pa.Table, similarities: FloatArray) -> pa.Table:
    """Return `matches`, rows of `identities`, with their files and timecodes. Only their videos' files are opened."""

    def read_videos(source_id: str) -> list[pa.Table]:
        try:
            data = storage.read_bytes(index_directory.get_videos_path(source_id))
        except FileNotFoundError:  # it has just been removed
            return []
        return [pq.ParquetFile(pa.BufferReader(data)).read(_VIDEO_COLUMNS, use_threads=False)]

    source_ids = set(map(get_source_id, pc.unique(matches["video_id"]).to_pylist()))
    tables_by_source = storage.map_concurrently(read_videos, source_ids, storage.is_url(index_directory.path))
    tables = [table for tables in tables_by_source.values() for table in tables]
    videos = pa.concat_tables([SCHEMAS["videos"].empty_table().select(_VIDEO_COLUMNS), *tables])
    with create_connection() as connection:
        connection.register("videos", videos.combine_chunks())
        connection.register("matches", matches.append_column("similarity", pa.array(similarities)))
        return connection.sql(_APPEARANCES_SQL).to_arrow_table()
