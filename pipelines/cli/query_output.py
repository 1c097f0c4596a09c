"""The output of the `query` command."""

import sys
from typing import Any

import pyarrow as pa

from facetracks.pipelines.cli.console import TableColumn, escape_unprintable, format_count, print_table
from facetracks.transforms.query.database import VIEWS, Index
from facetracks.transforms.query.formatters import format_csv, format_json, to_json
from facetracks.transforms.query.named_queries import NAMED_QUERIES

_MAX_TABLE_ROWS = 100
# A longer cell keeps its start and its end, which for a path is the file name.
_MAX_CELL_LENGTH = 60
_CELL_PREFIX_LENGTH = 25
_ELLIPSIS = "..."
_CELL_SUFFIX_LENGTH = _MAX_CELL_LENGTH - _CELL_PREFIX_LENGTH - len(_ELLIPSIS)
_EXAMPLE_QUERIES = (
    "SELECT name, start_timecode, duration FROM appearances WHERE speaking_time > 10 ORDER BY duration DESC",
    "SELECT path, captions.start_time, text FROM captions JOIN videos USING (video_id) WHERE text ILIKE '%election%'",
    "SELECT path, status, error FROM videos WHERE status <> 'ok'",
)
_EXAMPLE_CORPUS_QUERIES = (
    "SELECT split, count(*) AS clip_count, sum(frames) / 25 / 3600 AS hours FROM clips "
    "WHERE status = 'exported' GROUP BY split",
    "SELECT video_file, text_confidence, text FROM clips WHERE status = 'exported' ORDER BY text_confidence",
    "SELECT path, track_id, reason FROM clips WHERE status <> 'exported'",
)


def print_index_description(index: Index) -> None:
    """Print the views of `index` with their columns, the named queries, and example SQL."""
    print("Tables. IDs are unique only within a video, so include video_id in joins, or use appearances and sightings.")
    for view in VIEWS:
        column_names = index.sql(f"FROM {view} LIMIT 0").column_names
        print(f"\n{view}\n  {escape_unprintable(', '.join(column_names))}")
    print("\nNamed queries. Pass the name instead of SQL, and optionally --video to select videos.\n")
    for name, named_query in NAMED_QUERIES.items():
        print(f"  {name:22} {named_query.description}")
    _print_examples(_EXAMPLE_QUERIES)


def print_corpus_description(column_names: list[str]) -> None:
    """Print the columns of the `clips` table, and example SQL."""
    print(f"clips\n  {escape_unprintable(', '.join(column_names))}")
    _print_examples(_EXAMPLE_CORPUS_QUERIES)


def _print_examples(queries: tuple[str, ...]) -> None:
    print("\nExamples\n")
    for sql in queries:
        print(f'  "{sql}"')


def print_query_result(batches: pa.RecordBatchReader, format: str) -> None:
    """Print `batches` on standard output in `format`, which is "table", "csv" or "json"."""
    if format == "csv":
        sys.stdout.buffer.writelines(format_csv(batches))
    elif format == "json":
        sys.stdout.buffer.writelines(format_json(batches))
    else:
        _print_result_table(batches)


def _print_result_table(batches: pa.RecordBatchReader) -> None:
    """Print the first `_MAX_TABLE_ROWS` rows and the total row count."""
    rows: list[list[str]] = []
    row_count = 0
    for batch in batches:
        visible_batch = batch[: _MAX_TABLE_ROWS - len(rows)]
        for values in zip(*(column.to_pylist() for column in visible_batch.columns)):
            rows.append([_format_cell(value) for value in values])
        row_count += len(batch)

    columns = [TableColumn(_format_cell(field.name), _is_numeric(field.type)) for field in batches.schema]
    print_table(columns, rows, underline_header=True)
    if row_count > _MAX_TABLE_ROWS:
        print(f"({row_count:,} rows; the first {_MAX_TABLE_ROWS} are shown, and --format csv prints all)")
    else:
        print(f"({format_count(row_count, 'row')})")


def _is_numeric(data_type: pa.DataType) -> bool:
    return bool(pa.types.is_integer(data_type) or pa.types.is_floating(data_type) or pa.types.is_decimal(data_type))


def _format_cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:.3f}".rstrip("0").rstrip(".")
    if isinstance(value, bytes):
        return f"<{len(value)} bytes>"
    text = escape_unprintable(to_json(value) if isinstance(value, list | dict) else str(value))
    if len(text) > _MAX_CELL_LENGTH:
        return text[:_CELL_PREFIX_LENGTH] + _ELLIPSIS + text[-_CELL_SUFFIX_LENGTH:]
    return text
