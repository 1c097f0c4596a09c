"""Builds the data files of the People page, from the `identities` table. They contain no embeddings."""

from typing import Any

import duckdb
import pyarrow as pa

from facetracks.pipelines.report.data_files import DataDirectory, compute_name
from facetracks.pipelines.report.shards import FORMAT_VERSION, TRACKS_SCHEMA, Shard
from facetracks.transforms import storage
from facetracks.transforms.query.connection import create_connection
from facetracks.transforms.query.views import IDENTITY_CONDITION
from facetracks.transforms.tables.file_reference import compute_checksum
from facetracks.transforms.tables.identities import get_identities_path, read_identities

_MEAN_APPEARANCES_PER_FILE = 10_000
_THUMBNAILS_PER_IDENTITY = 3
_JOIN_SQL = f"""
    CREATE TABLE identified AS
    SELECT tracks.*, _identities.identity_id, _identities.name FROM tracks JOIN _identities ON {IDENTITY_CONDITION}"""
# An identity's thumbnails come from different videos, so that a wrong merge shows.
_TOTALS_SQL = f"""
    WITH by_video AS (
        SELECT identity_id, any_value(name) AS name, video_id, count(*) AS appearance_count,
               sum(end_time - start_time) FILTER (NOT is_still) AS seconds,
               sum(end_time - start_time) FILTER (is_still) AS photo_seconds,
               sum(speaking_time) FILTER (NOT is_still) AS speaking_seconds,
               first(track_id ORDER BY (end_time - start_time) * height DESC, track_id) AS track_id
        FROM identified WHERE identity_id IS NOT NULL GROUP BY identity_id, video_id)
    SELECT identity_id, any_value(name) AS name, count(*) AS video_count,
           sum(appearance_count)::INTEGER AS appearance_count,
           round(coalesce(sum(seconds), 0), 2) AS seconds,
           round(coalesce(sum(photo_seconds), 0), 2) AS photo_seconds,
           round(sum(speaking_seconds), 2) AS speaking_seconds,
           list({{video_id: video_id, track_id: track_id}} ORDER BY seconds DESC, video_id)[:{_THUMBNAILS_PER_IDENTITY}]
               AS thumbnails
    FROM by_video GROUP BY identity_id ORDER BY identity_id"""
_APPEARANCES_SQL = """
    SELECT identity_id, video_id, track_id, round(start_time, 6) AS start_time, round(end_time, 6) AS end_time,
           round(speaking_time::DOUBLE, 3) AS speaking_time, is_still
    FROM identified WHERE identity_id % $file_count = $file_index
    ORDER BY identity_id, video_id, start_time, track_id"""
_LABELS_SQL = """
    SELECT video_id, track_id, identity_id, name
    FROM identified WHERE shard = $shard AND identity_id IS NOT NULL ORDER BY video_id, track_id"""


def update_people(index_path: str, shards: list[Shard], data_directory: DataDirectory) -> dict[str, Any] | None:
    """Write the data files that are outdated, and return the overview's `people`, or None before any `identify`."""
    try:
        checksum = compute_checksum(storage.read_bytes(get_identities_path(index_path)))
    except FileNotFoundError:
        return None
    cache_name = compute_name(FORMAT_VERSION, checksum, [shard.tracks_name for shard in shards])
    people: dict[str, Any] | None = data_directory.read_cache(cache_name)
    if people is None:
        with create_connection() as connection:
            people = _write_people(connection, index_path, shards, data_directory)
        data_names = [people["totals_file"], *people["appearance_files"], *people["label_files"]]
        data_directory.write_cache(cache_name, people, data_names)
    return people


def _write_people(
    connection: duckdb.DuckDBPyConnection, index_path: str, shards: list[Shard], data_directory: DataDirectory
) -> dict[str, Any]:
    def query_table(sql: str, **parameters: Any) -> pa.Table:
        return connection.sql(sql, params=parameters).to_arrow_table()

    shard_tracks = [TRACKS_SCHEMA.empty_table()]
    shard_tracks += [pa.table(data_directory.read_data(shard.tracks_name), TRACKS_SCHEMA) for shard in shards]
    shard_indices = [pa.repeat(index, len(tracks)) for index, tracks in enumerate(shard_tracks, start=-1)]
    tracks = pa.concat_tables(shard_tracks).append_column("shard", pa.chunked_array(shard_indices))
    connection.register("tracks", tracks)
    identities = read_identities(index_path)
    connection.register("_identities", identities.rows)
    connection.execute(_JOIN_SQL)

    identified_count = query_table("SELECT count(*) AS row_count FROM identified")["row_count"][0].as_py()
    file_count = 2 ** (identified_count // _MEAN_APPEARANCES_PER_FILE).bit_length()
    appearance_tables = (
        query_table(_APPEARANCES_SQL, file_count=file_count, file_index=index) for index in range(file_count)
    )
    label_tables = (query_table(_LABELS_SQL, shard=index) for index in range(len(shards)))
    return {
        "totals_file": data_directory.write_data(query_table(_TOTALS_SQL).to_pydict()),
        "appearance_files": [data_directory.write_data(table.to_pydict()) for table in appearance_tables],
        "label_files": [data_directory.write_data(table.to_pydict()) for table in label_tables],
        "merged_ids": identities.merged_ids,
        "pending_track_count": len(tracks) - identified_count,
    }
