"""The cells of an Excel workbook, as text."""

import io
import re
import warnings
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Decimal, localcontext
from typing import Any

from facetracks.transforms import storage
from facetracks.transforms.inputs.csv_reader import CsvError, Row, normalize_cell

_SIGNIFICANT_DIGITS = 15  # Excel displays no more, so 0.1 + 0.2 is 0.3
_FORMAT_LITERAL = re.compile(r'"[^"]*"|\[[^]]*]|[\\_*].')  # text, a color or locale, or padding
_FIXED_POINT_FORMAT = re.compile(r"(?P<integer>0+)(?:\.(?P<fraction>0+))?")
_IDENTIFIER_FORMAT = re.compile(r'(0|[ -]|\\.|"[^"]*")+')  # such as 000-0000 or "T"000


def read_worksheets(path: str) -> dict[str, list[Row]]:
    """Return the rows of each visible worksheet, by its title. A formula gives its saved result."""
    import openpyxl  # deferred, because `index` imports this module even without --metadata

    try:
        data = storage.read_bytes(path)
    except OSError as error:
        raise CsvError(storage.format_error(error, path)) from error
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions that openpyxl lacks
            workbook = openpyxl.load_workbook(io.BytesIO(data), data_only=True, keep_links=False)
    except Exception as error:  # the type depends on which part of the archive is damaged
        raise CsvError("the file is not an .xlsx workbook, or it is damaged or has a password") from error
    return {sheet.title: _read_rows(sheet) for sheet in workbook.worksheets if sheet.sheet_state == "visible"}


def _read_rows(worksheet: Any) -> list[Row]:
    rows = [
        Row(line_number, [normalize_cell(_format_value(cell.value, cell.number_format)) for cell in cells])
        for line_number, cells in enumerate(worksheet.iter_rows(), 1)
    ]
    # A merged cell is displayed in all of its rows, but stored only in the first.
    for cell_range in worksheet.merged_cells.ranges:
        column = cell_range.min_col - 1
        for row in rows[cell_range.min_row : cell_range.max_row]:
            row.cells[column] = rows[cell_range.min_row - 1].cells[column]
    return rows


def _format_value(value: object, number_format: str) -> str:
    """Return the text of a cell. Dates are ISO 8601, because their displayed form depends on the reader's locale."""
    match value:
        case None:
            return ""
        case bool():
            return str(value).upper()
        case int() | float():
            return _format_number(value, number_format)
        case datetime() if value.time() == time() and "h" not in _FORMAT_LITERAL.sub("", number_format).lower():
            return value.date().isoformat()
        case date() | time():
            return str(value)
        case timedelta():
            hours, remainder = divmod(abs(value), timedelta(hours=1))
            sign = "-" if value < timedelta() else ""
            return f"{sign}{hours:02}:{str(remainder).removeprefix('0:')}"
        case _:
            return str(value).replace("_x000D_", "")  # Excel's escape for the carriage return of a line break


def _format_number(value: float, number_format: str) -> str:
    """Apply the leading zeros, decimal places and percent sign of `number_format`, but no grouping or currency."""
    number = Decimal(f"{value:.{_SIGNIFICANT_DIGITS}g}")
    if _IDENTIFIER_FORMAT.fullmatch(number_format) and number >= 0 and number == int(number):
        return _format_identifier(int(number), number_format)

    pattern, _, _ = _FORMAT_LITERAL.sub("", number_format).partition(";")
    suffix = ""
    if "%" in pattern:
        number = number.scaleb(2)
        suffix = "%"
    match = _FIXED_POINT_FORMAT.search(pattern)
    if match is None or re.search(r"E[+-]|[.0]#|,$", pattern):  # General, scientific, optional digits, or thousands
        return f"{number:f}{suffix}"
    fraction_length = len(match["fraction"] or "")
    with localcontext(rounding=ROUND_HALF_UP):
        return f"{number:0{len(match[0]) + (number < 0)}.{fraction_length}f}{suffix}"


def _format_identifier(number: int, number_format: str) -> str:
    """Return `number_format` with the digits of `number` for its zeros. The first zero takes any extra digits."""
    tokens = [match[0] for match in re.finditer(r'"[^"]*"|\\?.', number_format)]
    zero_count = tokens.count("0")
    digits = f"{number:0{zero_count}}"
    first_length = len(digits) - zero_count + 1
    replacements = iter([digits[:first_length], *digits[first_length:]])
    return "".join(next(replacements) if token == "0" else token.strip('"').removeprefix("\\") for token in tokens)
