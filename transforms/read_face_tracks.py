"""`ReadFaceTracks`: a table of an index as a PCollection with a Beam schema."""

from collections.abc import Iterator, Sequence
from typing import Any

import apache_beam as beam
import pyarrow as pa
import pyarrow.parquet as pq
from apache_beam.typehints.row_type import RowTypeConstraint
from apache_beam.utils.timestamp import Timestamp

from facetracks.transforms import storage
from facetracks.transforms.core.errors import UsageError
from facetracks.transforms.tables.file_reference import FileReference
from facetracks.transforms.tables.reader import IndexReader, read_consistently
from facetracks.transforms.tables.schemas import SCHEMAS

_BATCH_ROWS = 4096  # converted to Python objects at a time


class ReadFaceTracks(beam.PTransform):  # type: ignore[misc]
    """Reads `table` of the index in the directory `index`, as `beam.Row`s. It is the root of a pipeline.

    It reads the videos that are complete when the pipeline is built, with any columns that a user's pipeline added.
    Every field is optional. Timestamps are Beam `Timestamp`s, and structs are nested rows. If another job replaces or
    removes a video before a worker has read it, the pipeline fails with `InputError`, so that it never mixes versions.
    """

    def __init__(self, index: storage.PathLike, table: str = "faces") -> None:
        super().__init__()
        if table not in SCHEMAS:
            raise UsageError(f"table must be one of {', '.join(SCHEMAS)}, got {table!r}")
        self._index = index
        self._table = table

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection[beam.Row]:
        storage_options = storage.get_storage_options(begin.pipeline.options)
        with storage.use_options(storage_options):
            references, schema = read_consistently(IndexReader(self._index), self._plan_reads, download=False)
        read_rows = beam.ParDo(_ReadRowsDoFn(schema, storage_options)).with_output_types(_to_row_type(schema))
        return begin | beam.Create(references).with_output_types(FileReference) | "Read" >> read_rows

    def _plan_reads(self, reader: IndexReader) -> tuple[list[FileReference], pa.Schema]:
        reader.validate_format()
        references = reader.create_file_references(self._table)
        return list(references.values()), pa.unify_schemas([SCHEMAS[self._table], *map(_read_schema, references)])


class _ReadRowsDoFn(beam.DoFn):  # type: ignore[misc]
    def __init__(self, schema: pa.Schema, storage_options: storage.StorageOptions) -> None:
        self._schema = schema
        self._storage_options = storage_options

    def process(self, reference: FileReference) -> Iterator[Any]:
        with storage.use_options(self._storage_options):
            table = reference.read_parquet()
        for batch in table.to_batches(_BATCH_ROWS):
            columns = [_to_beam_column(batch, field) for field in self._schema]
            for values in zip(*columns):
                yield beam.Row(**dict(zip(self._schema.names, values)))


def _read_schema(path: str) -> pa.Schema:
    with storage.open_file(path) as file:
        return pq.read_schema(file)


def _to_row_type(fields: Sequence[pa.Field]) -> RowTypeConstraint:
    return RowTypeConstraint.from_fields(
        [(field.name, beam.typehints.Optional[_to_type_hint(field.type)]) for field in fields]
    )


def _to_type_hint(arrow_type: pa.DataType) -> Any:
    if pa.types.is_struct(arrow_type):
        return _to_row_type(list(arrow_type))
    if _is_list(arrow_type):
        return beam.typehints.List[_to_type_hint(arrow_type.value_type)]
    hints = (
        (pa.types.is_boolean, bool),
        (pa.types.is_integer, int),
        (pa.types.is_floating, float),
        (pa.types.is_string, str),
        (pa.types.is_binary, bytes),
        (pa.types.is_timestamp, Timestamp),
    )
    return next((hint for matches, hint in hints if matches(arrow_type)), Any)


def _to_beam_column(batch: pa.RecordBatch, field: pa.Field) -> list[Any]:
    if field.name not in batch.schema.names:  # a user's pipeline added it to other videos
        return [None] * len(batch)
    values: list[Any] = batch[field.name].to_pylist()
    if pa.types.is_nested(field.type) or pa.types.is_timestamp(field.type):
        return [_to_beam_value(value, field.type) for value in values]
    return values


def _to_beam_value(value: Any, arrow_type: pa.DataType) -> Any:
    if value is None:
        return None
    if pa.types.is_struct(arrow_type):
        return beam.Row(**{field.name: _to_beam_value(value[field.name], field.type) for field in arrow_type})
    if _is_list(arrow_type):
        return [_to_beam_value(item, arrow_type.value_type) for item in value]
    if pa.types.is_timestamp(arrow_type):
        return Timestamp.of(value.timestamp())
    return value


def _is_list(arrow_type: pa.DataType) -> bool:
    return bool(pa.types.is_list(arrow_type) or pa.types.is_fixed_size_list(arrow_type))
