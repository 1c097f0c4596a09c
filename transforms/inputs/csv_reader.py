"""CSV parsing for files that users type or export from a spreadsheet."""

import csv
import io
import re
import unicodedata
from collections.abc import Container, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from facetracks.transforms import storage
from facetracks.transforms.core.errors import UsageError
from facetracks.transforms.inputs.path_lookup import normalize_name

PATH_COLUMN_NAMES = ("file", "filename", "file_name", "path")  # conventional names for a column of file names
_MAX_FILE_BYTES = 200_000_000
_DELIMITERS = ",;\t|"
_SNIFF_CHARACTERS = 10_000  # detection parses its sample once per candidate dialect


class CsvError(ValueError):
    """The content of a CSV file is invalid. `translate_errors` adds the file's path to the message."""


class Row(NamedTuple):
    line_number: int  # the line on which the row starts, from 1
    cells: list[str]

    def get_cell(self, column: int) -> str:
        """Return the cell at index `column`, or "" if the row is shorter."""
        return self.cells[column] if column < len(self.cells) else ""


class CsvTable(NamedTuple):
    delimiter: str
    rows: list[Row]


@contextmanager
def translate_errors(path: str) -> Iterator[None]:
    """Raise a failure to read or validate the CSV file at `path` as a `UsageError` that names the file."""
    try:
        yield
    except (CsvError, csv.Error) as error:
        raise UsageError(f"{storage.redact_path(path)}: {storage.format_error(error, path)}") from error


def read_candidate_tables(path: str) -> Iterator[CsvTable]:
    """Yield the file at `path` parsed with the detected delimiter, and then with each other supported one.

    Callers select the table that has the columns they need. Detection alone is not enough: a semicolon-separated
    file with a comma in every row ("Smith, Ann") is equally consistent with both delimiters.
    """
    import clevercsv  # deferred, because `index` imports this module even without --metadata

    try:
        text = storage.read_text(path, _MAX_FILE_BYTES)
    except (OSError, ValueError) as error:
        raise CsvError(storage.format_error(error, path)) from error
    dialect = clevercsv.Sniffer().sniff(text[:_SNIFF_CHARACTERS].replace("\0", ""), delimiters=list(_DELIMITERS))
    detected_delimiter = dialect.delimiter if dialect else None
    for delimiter in sorted(_DELIMITERS, key=lambda candidate: candidate != detected_delimiter):
        yield CsvTable(delimiter, _parse_rows(text, delimiter))


def normalize_column_name(cell: str) -> str:
    """Return a header cell in lower case with underscores: "Air time" becomes "air_time"."""
    return re.sub(r"\W+", "_", normalize_name(cell)).strip("_")


def validate_quotes(row: Row, lookup: Container[str]) -> None:
    """Raise `CsvError` if a cell of `row` contains the row of another file in `lookup`, due to an unclosed quote."""
    for cell in row.cells:
        _, _, continuation = cell.partition("\n")
        for field in re.split(f"[{_DELIMITERS}\n]", continuation):
            if "." in field and field in lookup:
                raise CsvError(f"line {row.line_number}: a quote is not closed")


def _parse_rows(text: str, delimiter: str) -> list[Row]:
    # The detected quote character is not used: it would strip the apostrophes from a title such as 'Allo 'Allo.
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    rows = []
    line_number = 1
    for cells in reader:
        rows.append(Row(line_number, [normalize_cell(cell) for cell in cells]))
        line_number = reader.line_num + 1
    return rows


def normalize_cell(cell: str) -> str:
    return unicodedata.normalize("NFC", cell).replace("\N{NO-BREAK SPACE}", " ").strip(" \t\0")
