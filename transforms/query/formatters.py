"""Serialization of query results as CSV and JSON."""

import base64
import json
import math
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

_FORMULA_PREFIX_PATTERN = r"^([=+\-@\t\r])"  # A spreadsheet evaluates a cell that starts with one of these.


def format_csv(batches: pa.RecordBatchReader, header: bool = True, quoting: str = "needed") -> Iterator[bytes]:
    """Yield `batches` as chunks of CSV. `quoting` is an Arrow quoting style.

    Nested values are written as JSON. Text that a spreadsheet would evaluate as a formula gets a leading apostrophe.
    """
    column_names = _escape_formulas(pa.array(batches.schema.names, pa.string())).to_pylist()

    def format_batch(batch: pa.RecordBatch, include_header: bool) -> bytes:
        columns = [_to_csv_column(column) for column in batch.columns]
        options = pa.csv.WriteOptions(include_header=include_header, quoting_style=quoting)
        sink = pa.BufferOutputStream()
        pa.csv.write_csv(pa.RecordBatch.from_arrays(columns, column_names), sink, options)
        return bytes(sink.getvalue())

    empty_batch = pa.RecordBatch.from_pylist([], batches.schema)  # An empty result still has a header.
    yield format_batch(next(batches, empty_batch), include_header=header)
    for batch in batches:
        yield format_batch(batch, include_header=False)


def format_json(batches: pa.RecordBatchReader) -> Iterator[bytes]:
    """Yield `batches` as chunks of a JSON array, with one object per line."""
    column_names = _deduplicate_names(batches.schema.names)
    is_empty = True
    for batch in batches:
        for row in batch.rename_columns(column_names).to_pylist():
            prefix = "[" if is_empty else ","
            yield f"{prefix}\n{to_json(row)}".encode()
            is_empty = False
    yield b"[]\n" if is_empty else b"\n]\n"


def to_json(value: Any) -> str:
    return json.dumps(_to_json_compatible(value), ensure_ascii=False)


def _deduplicate_names(names: list[str]) -> list[str]:
    """Number each repeated name: ["a", "a", "a"] becomes ["a", "a_1", "a_2"]."""
    occurrence_counts: Counter[str] = Counter()
    unique_names = []
    for name in names:
        unique_names.append(f"{name}_{occurrence_counts[name]}" if occurrence_counts[name] else name)
        occurrence_counts[name] += 1
    return unique_names


def _to_json_compatible(value: Any) -> Any:
    """Convert `value` recursively. Bytes become Base64, NaN and infinity become None, and other types become text."""
    if isinstance(value, dict):
        return {str(key): _to_json_compatible(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json_compatible(item) for item in value]
    if isinstance(value, Decimal):  # DuckDB returns integer sums as decimals.
        return int(value) if value == int(value) else float(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value if value is None or isinstance(value, str | int) else str(value)


def _to_csv_column(column: pa.Array) -> pa.Array:
    """Convert the types that Arrow's CSV writer cannot handle to text, and escape formulas in all text."""
    unsupported_type_checks = (pa.types.is_nested, pa.types.is_binary, pa.types.is_interval, pa.types.is_dictionary)
    if any(has_type(column.type) for has_type in unsupported_type_checks):
        values = map(_to_json_compatible, column.to_pylist())
        texts = [value if value is None or isinstance(value, str) else to_json(value) for value in values]
        column = pa.array(texts, pa.string())
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        return _escape_formulas(column)
    return column


def _escape_formulas(texts: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(texts, _FORMULA_PREFIX_PATTERN, r"'\1")
