"""The DuckDB views of an index. Each is created when a query first needs it, since that may open many files.

The names of base views and tables start with an underscore. `_videos` has only the columns that joins need.
"""

from collections.abc import Iterable, Sequence
from importlib.resources import files

import duckdb
import pyarrow as pa

from facetracks.transforms import storage
from facetracks.transforms.query.sql_text import quote_identifier
from facetracks.transforms.query.table_scans import TableScanner, translate_arrow_errors
from facetracks.transforms.tables.commit_log import get_source_id
from facetracks.transforms.tables.identities import read_identities
from facetracks.transforms.tables.reader import TABLE_NAMES, IndexReader, VideoIds
from facetracks.transforms.tables.schedule_table import read_schedule_table
from facetracks.transforms.tables.schemas import SCHEMAS, read_parquet

# The views that each one reads. Every table needs `_videos`, which says whose files have custom columns.
VIEW_DEPENDENCIES: dict[str, tuple[str, ...]] = {
    "_videos": (),
    "_metadata": (),
    "_identities": (),
    "schedule": (),
    **dict.fromkeys(TABLE_NAMES, ("_videos",)),
    "_whole_videos": ("_videos",),
    "videos": ("_whole_videos", "_metadata"),
    "identities": ("_identities", "tracks"),
    "appearances": ("tracks", "videos", "schedule", "_identities"),
    "sightings": ("faces", "tracks", "_videos", "_identities"),
}

_JOINED_VIDEO_COLUMNS = (
    *("video_id", "path", "frames", "duration", "fps", "timecode", "timecode_rate"),
    *("sound", "fingerprint", "bookmark"),
)
_METADATA_SCHEMA = pa.schema({"video_id": pa.string()})
# Only a user's own pipeline adds custom columns. Its `fingerprint` says so, or is null after a failure.
_CUSTOM_VIDEOS_SQL = "SELECT video_id FROM _videos WHERE coalesce(fingerprint LIKE 'custom-%', bookmark IS NULL)"
# A row of `identities` does not apply to another track that has its `track_id` after the video was indexed again.
IDENTITY_CONDITION = """
    _identities.video_id = tracks.video_id AND _identities.track_id = tracks.track_id
    AND _identities.anchor.start_time = tracks.start_time AND _identities.anchor.end_time = tracks.end_time
    AND _identities.anchor.height = tracks.height"""
# They come last, so that a user's column with one of these names keeps it. `name` is the file name in these views.
_IDENTITY_COLUMNS = ("_identities.identity_id", "_identities.name AS person_name")
_SCHEDULE_LISTS_SQL = """
    SELECT video_id, list({id: schedule_id, title: title, start_time: start_time, end_time: end_time}
                          ORDER BY schedule_id) AS entries
    FROM schedule GROUP BY video_id"""
# A track belongs to the entry that contains its midpoint. Of nested entries, the innermost is last.
_SCHEDULE_ENTRY_SQL = """list_filter(_schedules.entries, lambda entry:
    entry.start_time <= (tracks.start_time + tracks.end_time) / 2
    AND (tracks.start_time + tracks.end_time) / 2 < entry.end_time)[-1]"""


class ViewBuilder:
    """Creates views on `connection`, over the files of `video_ids`, or of every video if it is None."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, scanner: TableScanner, video_ids: VideoIds) -> None:
        self._connection = connection
        self._scanner = scanner
        self._video_ids = video_ids
        self._required_names: set[str] = set()
        self._reader: IndexReader | None = None
        self._custom_columns: dict[str, list[str]] = {}  # for each view that exists over `_reader`

    def create_views(self, reader: IndexReader, names: Iterable[str]) -> None:
        """Create those of `names` that are views. For a new `reader`, also replace all that were created before."""
        self._required_names.update(VIEW_DEPENDENCIES.keys() & names)
        if reader is not self._reader:
            self._reader = reader
            self._custom_columns = {}
        for name in sorted(self._required_names):
            self._create_view(reader, name)

    def _create_view(self, reader: IndexReader, name: str) -> None:
        if name in self._custom_columns:
            return
        for dependency in VIEW_DEPENDENCIES[name]:
            self._create_view(reader, dependency)
        custom_columns = []
        # These three are copied, since `label` and `index` may replace their files during a query.
        if name == "_metadata":
            _create_table(self._connection, name, _read_metadata(reader.path))
        elif name == "_identities":
            _create_table(self._connection, name, read_identities(reader.path).rows)
        elif name == "schedule":
            _create_table(self._connection, name, read_schedule_table(reader.path))
        elif name == "_videos":
            self._create_videos_view(reader)
        elif name == "_whole_videos":
            self._create_table_view(reader, name, "videos")
        elif name in TABLE_NAMES and name != "videos":
            custom_columns = self._create_table_view(reader, name, name)
        else:
            self._connection.execute(f"CREATE OR REPLACE VIEW {name} AS {self._get_joined_view_sql(name)}")
        self._custom_columns[name] = custom_columns

    def _create_videos_view(self, reader: IndexReader) -> None:
        scan = self._scanner.scan_table(self._connection, reader, "videos", self._video_ids, _JOINED_VIDEO_COLUMNS)
        columns = ", ".join(_JOINED_VIDEO_COLUMNS)
        self._connection.execute(f"CREATE OR REPLACE VIEW _videos AS SELECT {columns} FROM ({scan.sql})")
        # Reading the schema of every file would be slow, so `videos` identifies the files that need it.
        for (video_id,) in self._connection.execute(_CUSTOM_VIDEOS_SQL).fetchall():
            self._scanner.custom_source_ids.add(get_source_id(video_id))

    def _create_table_view(self, reader: IndexReader, name: str, table_name: str) -> list[str]:
        scan = self._scanner.scan_table(self._connection, reader, table_name, self._video_ids)
        self._connection.execute(f"CREATE OR REPLACE VIEW {name} AS {scan.sql}")
        return scan.custom_columns

    def _get_joined_view_sql(self, name: str) -> str:
        """Custom columns come last, so that DuckDB renames them, and not a standard column, if names collide."""
        match name:
            case "appearances":
                return _get_appearances_sql(self._custom_columns["tracks"])
            case "sightings":
                return _get_sightings_sql(self._custom_columns["faces"])
            case "identities":
                return f"SELECT * EXCLUDE (anchor) FROM _identities SEMI JOIN tracks ON {IDENTITY_CONDITION}"
            case _:
                return "FROM _whole_videos LEFT JOIN _metadata USING (video_id)"


def _read_metadata(index_path: str) -> pa.Table:
    path = storage.join_path(index_path, "metadata", "metadata.parquet")
    try:
        with translate_arrow_errors(path):
            return read_parquet(path)
    except FileNotFoundError:
        return _METADATA_SCHEMA.empty_table()


def _create_table(connection: duckdb.DuckDBPyConnection, name: str, rows: pa.Table) -> None:
    connection.register("_new_rows", rows)
    connection.execute(f"CREATE OR REPLACE TABLE {name} AS FROM _new_rows")
    connection.unregister("_new_rows")


def create_macros(connection: duckdb.DuckDBPyConnection) -> None:
    connection.execute(files(__package__).joinpath("macros.sql").read_text("utf-8"))


def _get_appearances_sql(custom_columns: Sequence[str]) -> str:
    columns = [
        "_get_file_name(videos.path) AS name",
        *_qualify_columns("tracks", SCHEMAS["tracks"].names),
        "timecode_at(videos.timecode, videos.timecode_rate, tracks.start_time) AS start_timecode",
        "videos.* EXCLUDE (video_id, duration, height, start_time, wall_time)",
        "videos.duration AS video_duration",
        "videos.height AS video_height",
        "videos.start_time AS video_start_time",
        *_qualify_columns("tracks", custom_columns),
        *_IDENTITY_COLUMNS,
        "timecode_at(videos.timecode, videos.timecode_rate, tracks.end_time) AS end_timecode",
        *(f"{_SCHEDULE_ENTRY_SQL}.{field} AS schedule_{field}" for field in ("id", "title")),
    ]
    return f"""
        SELECT {", ".join(columns)} FROM tracks JOIN videos USING (video_id)
        LEFT JOIN ({_SCHEDULE_LISTS_SQL}) AS _schedules USING (video_id)
        LEFT JOIN _identities ON {IDENTITY_CONDITION}"""


def _get_sightings_sql(custom_columns: Sequence[str]) -> str:
    columns = [
        "_get_file_name(_videos.path) AS name",
        *_qualify_columns("faces", SCHEMAS["faces"].names),
        *_qualify_columns("tracks", ["shot_id", "person_id", "is_still"]),
        "_videos.path",
        "timecode_at(_videos.timecode, _videos.timecode_rate, faces.time) AS timecode",
        *_qualify_columns("faces", custom_columns),
        *_IDENTITY_COLUMNS,
    ]
    return f"""
        SELECT {", ".join(columns)}
        FROM faces JOIN tracks USING (video_id, track_id) JOIN _videos USING (video_id)
        LEFT JOIN _identities ON {IDENTITY_CONDITION}"""


def _qualify_columns(table: str, column_names: Sequence[str]) -> list[str]:
    return [f"{table}.{quote_identifier(name)}" for name in column_names]
