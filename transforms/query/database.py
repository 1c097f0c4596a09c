"""An index as a DuckDB database."""

import copy
import difflib
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import duckdb
import pyarrow as pa

from facetracks.transforms import storage
from facetracks.transforms.core.errors import InputError, UsageError
from facetracks.transforms.query.connection import (
    create_connection,
    execute_query,
    format_duckdb_error,
    strip_sql_excerpt,
)
from facetracks.transforms.query.identity_queries import BY_COLUMN_PLACEHOLDER
from facetracks.transforms.query.named_queries import get_named_query
from facetracks.transforms.query.sql_text import find_table_names, quote_identifier
from facetracks.transforms.query.table_scans import TableScanner
from facetracks.transforms.query.time_parameters import parse_time
from facetracks.transforms.query.views import VIEW_DEPENDENCIES, ViewBuilder
from facetracks.transforms.tables.identities import read_identities
from facetracks.transforms.tables.identity_names import require_identities, resolve_identity
from facetracks.transforms.tables.reader import TABLE_NAMES, IndexReader, VideoIds, read_consistently

VIEWS = (*TABLE_NAMES, "identities", "schedule", "appearances", "sightings")

_MAX_BUFFERED_BYTES = 2**25  # `stream` can repeat a query until it has returned a row, so it first reads this much
_REPEATABLE_STATEMENTS = (duckdb.StatementType.SELECT, duckdb.StatementType.EXPLAIN, duckdb.StatementType.COPY)
# Texts in DuckDB's errors for damaged Parquet data that do not name the file.
_DAMAGED_DATA_MARKERS = ("TProtocolException", "deserialize thrift", "ZSTD Decompression fail")
_TABLE_FILE_NAME = re.compile(rf"/({'|'.join(TABLE_NAMES)})/[0-9a-f]{{16}}(-\w+)?\.parquet")
_UNKNOWN_TABLE = re.compile(r"Table with name (\w+) does not exist")
_VIDEOS_AT_SQL = """
SELECT video_id, _get_file_name(path) AS name, duration, timecode_rate AS rate,
       timecode_at(timecode, timecode_rate, 0) AS start_timecode,
       timecode_at(timecode, timecode_rate, duration) AS end_timecode,
       _resolve_time(timecode, timecode_rate, $seconds, $timecode) BETWEEN 0 AND duration - 1e-4 AS contains_time
FROM _videos WHERE frames > 0 AND ($video_ids IS NULL OR video_id IN (SELECT unnest($video_ids::VARCHAR[])))
"""


class Index:
    """SQL access to the videos that were complete when the index was opened, and to a snapshot of live videos.

    Each query sees one whole version of each video, even while another job replaces or removes it. A directory that is
    not an index, or invalid SQL, raises `UsageError`. A damaged table raises `InputError`.
    """

    def __init__(self, directory: storage.PathLike | IndexReader, video_ids: Collection[str] | None = None) -> None:
        """Open the index in `directory`. If `video_ids` is given, open only the files that contain those videos.

        Given an `IndexReader`, all queries see the same versions: after a change they raise `IndexChangedError`, for
        the caller's `read_consistently` to handle.
        """
        self._is_pinned = isinstance(directory, IndexReader)
        self.reader = directory if isinstance(directory, IndexReader) else IndexReader(directory)
        self.connection = create_connection()
        self._video_ids = video_ids
        self._has_fixed_views = False
        self._scanner = TableScanner(self.reader)
        self._view_builder = ViewBuilder(self.connection, self._scanner, video_ids)
        first_ids = list(video_ids or self.reader.list_source_ids())[:1]
        if first_ids:
            self._read(lambda: self.reader.validate_format(first_ids), video_ids=first_ids)

    def restrict_to_video(self, video_id: str) -> Index:
        """Return a copy, for use by one thread, that has only `faces` and `tracks`, over the files of `video_id`.

        This is much faster than opening a new `Index` with `video_ids`.
        """
        restricted = copy.copy(self)
        restricted.connection = self.connection.cursor()
        restricted._video_ids = [video_id]
        restricted._is_pinned = restricted._has_fixed_views = True
        with self.reader.detect_changes([video_id]), self._translate_view_errors():
            for table_name in ("faces", "tracks"):
                scan = self._scanner.scan_table(restricted.connection, self.reader, table_name, [video_id])
                restricted.connection.execute(f"CREATE TEMP VIEW {table_name} AS {scan.sql}")
        return restricted

    def table(self, name: str) -> pa.Table:
        """Return all rows of the table or view `name`."""
        if name not in VIEWS:
            raise UsageError(f"the table name must be one of {', '.join(VIEWS)}, got {name!r}")
        return self.sql(f"FROM {name}")

    def sql(self, query: str, **parameters: Any) -> pa.Table:
        """Run `query` and return its rows. It refers to each of `parameters` as `$name`."""
        return self._run_query(query, lambda: self._execute(query, parameters).read_all())

    def stream(self, query: str, **parameters: Any) -> pa.RecordBatchReader:
        """Run `query` as `sql` does, and return its rows in batches.

        If another job replaces a video after the first 32 MiB of rows, `InputError` is raised after the last batch.
        """

        def start_query() -> pa.RecordBatchReader:
            batches = self._execute(query, parameters)
            buffered_batches = []
            byte_count = 0
            for batch in batches:
                buffered_batches.append(batch)
                byte_count += batch.nbytes
                if byte_count > _MAX_BUFFERED_BYTES:
                    all_batches = itertools.chain(buffered_batches, self._read_unchanged(self.reader, batches))
                    return pa.RecordBatchReader.from_batches(batches.schema, all_batches)
            return pa.RecordBatchReader.from_batches(batches.schema, buffered_batches)

        return self._run_query(query, start_query)

    def ask(
        self,
        question: str,
        video: str = "",
        time: float | str | None = None,
        *,
        identity: int | str | None = None,
        by: str | None = None,
        word: str | None = None,
    ) -> pa.Table:
        """Run the named query `question`.

        `video` selects the video with that ID, or the videos whose path contains it. `time`, for the queries that
        require it, is seconds or H:MM:SS from the first frame, or a timecode. It must be within one of the videos.
        The queries about identities take `identity`, an id or a name, `by`, a column of `videos`, and `word`.
        """
        sql = get_named_query(question).sql
        if "$seconds" in sql and time is None:
            raise UsageError(f"{question} requires time (--time)")
        if "$seconds" not in sql and time is not None:
            raise UsageError(f"{question} does not accept time (--time), got {time}")
        if "$word" in sql and not any(map(str.isalnum, word or "")):
            raise UsageError(f"{question} requires word (--word), with a letter or digit")
        markers = {"identity": (identity, "$identity_id"), "by": (by, BY_COLUMN_PLACEHOLDER), "word": (word, "$word")}
        for name, (value, marker) in markers.items():
            if value is not None and marker not in sql:
                raise UsageError(f"{question} does not accept {name} (--{name}), got {value}")
        parameters = {} if time is None else parse_time(time)._asdict()
        video_ids = self._find_video_ids(video) if video else None
        if time is not None:
            video_ids = self._find_videos_at(time, video_ids)
        if "$identity_id" in sql:
            return self._ask_about_identities(sql, video_ids, identity, by, word)
        if video_ids is None:
            return self.sql(sql, **parameters)

        # The files of a video may also contain other programs of its source, so the rows need a filter too.
        filtered_sql = f"FROM ({sql}) WHERE video_id IN (SELECT unnest($video_ids))"
        return self._query_videos(video_ids, filtered_sql, parameters)

    def _ask_about_identities(
        self, sql: str, video_ids: list[str] | None, identity: int | str | None, by: str | None, word: str | None
    ) -> pa.Table:
        identities = read_identities(self.reader.path)
        if word is None:  # who said a word is still useful as a track
            require_identities(identities)
        if by is not None:
            column_names = self.sql("FROM videos LIMIT 0").column_names
            if not (matches := [name for name in column_names if name.casefold() == by.casefold()]):
                metadata_names = self.sql("FROM _metadata LIMIT 0").column_names
                raise UsageError(
                    f"by (--by) must be a column of videos, such as {', '.join(metadata_names)}, got {by!r}"
                )
            sql = sql.replace(BY_COLUMN_PLACEHOLDER, f"videos.{quote_identifier(matches[0])},")
        parameters: dict[str, Any] = {} if word is None else {"word": word}
        parameters["identity_id"] = None if identity is None else resolve_identity(identities, identity)
        if video_ids is None:
            return self.sql(sql, video_ids=None, **parameters)
        return self._query_videos(video_ids, sql, parameters)

    def _query_videos(self, video_ids: list[str], query: str, parameters: dict[str, Any]) -> pa.Table:
        """Run `query`, which takes `$video_ids`, on the files of those videos only."""
        return self._read(
            lambda: Index(self.reader, video_ids).sql(query, video_ids=video_ids, **parameters), video_ids=video_ids
        )

    def _read[Result](
        self, read: Callable[[], Result], *, can_repeat: bool = True, video_ids: VideoIds = None
    ) -> Result:
        """Call `read` while `self.reader` has one whole version of each of `video_ids`, by default of all videos."""

        def read_with(reader: IndexReader) -> Result:
            self.reader = reader
            return read()

        video_ids = video_ids or self._video_ids
        if can_repeat and not self._is_pinned:
            return read_consistently(self.reader, read_with, video_ids, download=False)
        with self.reader.detect_changes(video_ids):
            return read()

    def _create_views(self, names: Collection[str]) -> None:
        if not self._has_fixed_views:
            with self._translate_view_errors():
                self._view_builder.create_views(self.reader, names)

    @contextmanager
    def _translate_view_errors(self) -> Iterator[None]:
        try:
            yield
        except duckdb.Error as error:
            raise InputError(self._scanner.restore_urls(format_duckdb_error(error))) from error

    def _run_query[Result](self, query: str, run: Callable[[], Result]) -> Result:
        """Call `run`, which executes `query`. A statement such as INSERT is executed at most once."""
        try:
            statements = self.connection.extract_statements(query)
        except duckdb.Error as error:
            raise self._translate_error(error) from error
        can_repeat = all(statement.type in _REPEATABLE_STATEMENTS for statement in statements)
        table_names = find_table_names(self.connection, query) if can_repeat else None
        view_names = VIEW_DEPENDENCIES.keys() if table_names is None else table_names
        if not can_repeat:
            self._read(lambda: self._create_views(view_names))

        def create_views_and_run() -> Result:
            self._create_views(view_names)
            return run()

        return self._read(create_views_and_run, can_repeat=can_repeat)

    def _execute(self, query: str, parameters: dict[str, Any]) -> pa.RecordBatchReader:
        return execute_query(self.connection, query, parameters, self._translate_error)

    def _read_unchanged(self, reader: IndexReader, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        with reader.detect_changes(self._video_ids):
            yield from batches

    def _find_video_ids(self, video: str) -> list[str]:
        matches = self.sql(
            "SELECT video_id FROM _videos WHERE video_id = $video OR contains(path, $video)", video=video
        )
        if not len(matches):
            raise UsageError(f"no video has the ID {video!r} or a path that contains it")
        return list(matches["video_id"].to_pylist())

    def _find_videos_at(self, time: float | str, video_ids: list[str] | None) -> list[str]:
        """Return those of `video_ids`, or of all videos, that contain `time`. Raise `UsageError` if none does."""
        videos = self.sql(_VIDEOS_AT_SQL, video_ids=video_ids, **parse_time(time)._asdict()).to_pylist()
        if matching_ids := [video["video_id"] for video in videos if video["contains_time"]]:
            return matching_ids
        if len(videos) != 1:
            raise UsageError(f"time (--time) {time} is outside each of the {len(videos):,} videos that have frames")
        (video,) = videos
        if video["contains_time"] is None:
            raise UsageError(f"the timecode {time} does not exist in {video['name']}, at {video['rate']:.4g} frames/s")
        raise UsageError(
            f"time (--time) {time} is outside {video['name']}, which lasts {round(video['duration'], 3):g} s, "
            f"from timecode {video['start_timecode']} to {video['end_timecode']}"
        )

    def _translate_error(self, error: Exception) -> InputError | UsageError:
        """Return `InputError` if a query failed on a damaged table file, and `UsageError` otherwise.

        Only the message distinguishes them, because Arrow discards the type of an error that occurs while streaming.
        """
        description = self._scanner.restore_urls(strip_sql_excerpt(error))
        is_damaged_data = any(marker in description for marker in _DAMAGED_DATA_MARKERS)
        if (match := _UNKNOWN_TABLE.search(description)) and match[1].lower() not in VIEWS:
            # DuckDB can suggest only the views that have been created.
            if similar_names := difflib.get_close_matches(match[1].lower(), VIEWS, n=1):
                return UsageError(f"{match[0]}: did you mean {similar_names[0]}?")
            return UsageError(f"{match[0]}: the views are {', '.join(VIEWS)}")
        error_type = InputError if is_damaged_data or _TABLE_FILE_NAME.search(description) else UsageError
        return error_type(self._scanner.restore_urls(format_duckdb_error(error)))
