"""DuckDB connections, query execution and error messages, for both an index and a corpus."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import duckdb
import pyarrow as pa

from facetracks.transforms.query.views import create_macros

type _ErrorTranslator = Callable[[Exception], Exception]

_BATCH_ROW_COUNT = 2**16
_MAX_ERROR_LENGTH = 400


def create_connection() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
    create_macros(connection)
    return connection


def is_valid_sql(text: str) -> bool:
    """Return whether `text` has the syntax of SQL statements."""
    with duckdb.connect() as connection:
        try:
            connection.extract_statements(text)
        except duckdb.Error:
            return False
    return True


def execute_query(
    connection: duckdb.DuckDBPyConnection, query: str, parameters: dict[str, Any], translate_error: _ErrorTranslator
) -> pa.RecordBatchReader:
    """Start `query`. If it fails, now or while its rows are read, raise the result of `translate_error`."""
    try:
        relation = connection.sql(query, params=parameters or None)
        if relation is None:  # A statement such as COPY or SET returns no rows.
            return pa.table({"done": [True]}).to_reader()
        batches = relation.to_arrow_reader(_BATCH_ROW_COUNT)
    except duckdb.Error as error:
        raise translate_error(error) from error
    return pa.RecordBatchReader.from_batches(batches.schema, _read_batches(batches, translate_error))


def _read_batches(batches: Iterable[pa.RecordBatch], translate_error: _ErrorTranslator) -> Iterator[pa.RecordBatch]:
    try:
        yield from batches
    except (duckdb.Error, OSError, pa.ArrowException) as error:
        raise translate_error(error) from error


def format_duckdb_error(error: Exception) -> str:
    """Return DuckDB's message and suggestion as one line."""
    return " ".join(strip_sql_excerpt(error).split())[:_MAX_ERROR_LENGTH]


def strip_sql_excerpt(error: Exception) -> str:
    return str(error).partition("\nLINE ")[0]
