"""The `clips` table of a corpus as a DuckDB database."""

import pyarrow as pa

from facetracks.transforms import storage
from facetracks.transforms.core.errors import InputError, UsageError
from facetracks.transforms.query.connection import create_connection, execute_query, format_duckdb_error
from facetracks.transforms.tables.schemas import deserialize_parquet

CLIPS_TABLE_PATH = "clips/clips.parquet"  # relative to the corpus


def is_corpus(directory: storage.PathLike) -> bool:
    return storage.exists(_get_table_path(directory))


def read_clips_table(directory: storage.PathLike) -> pa.Table:
    """Return the `clips` table of the corpus in `directory`. Raise `InputError` if its file is damaged."""
    path = _get_table_path(directory)
    data = storage.read_bytes(path)
    try:
        return deserialize_parquet(data)
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{storage.redact_path(path)}: not a valid Parquet file") from error


class CorpusDatabase:
    """SQL access to the `clips` table as it was when the corpus was opened."""

    def __init__(self, directory: storage.PathLike) -> None:
        self.clips = read_clips_table(directory)
        self._connection = create_connection()
        self._connection.register("clips", self.clips)

    def stream(self, query: str) -> pa.RecordBatchReader:
        """Run `query`, and return its rows in batches. Invalid SQL raises `UsageError`."""
        return execute_query(self._connection, query, {}, lambda error: UsageError(format_duckdb_error(error)))


def _get_table_path(directory: storage.PathLike) -> str:
    return storage.join_path(storage.resolve_path(directory), CLIPS_TABLE_PATH)
