"""Excel workbooks as metadata sheets."""

from datetime import date, datetime, time, timedelta

import openpyxl
import pytest

from facetracks.transforms.core.errors import UsageError
from facetracks.transforms.inputs.metadata import read_metadata

PATHS_BY_KEY = {"a": ["/tv/a.mp4"], "b": ["/tv/b.mp4"]}


def create_workbook(**rows_by_title):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for title, rows in rows_by_title.items():
        worksheet = workbook.create_sheet(title)
        for row in rows:
            worksheet.append(row)
    return workbook


@pytest.fixture
def read_workbook(tmp_path):
    def save_and_read(workbook):
        workbook.save(tmp_path / "sheet.xlsx")
        return read_metadata(tmp_path / "sheet.xlsx", PATHS_BY_KEY)

    return save_and_read


@pytest.mark.parametrize(
    ("value", "number_format", "expected"),
    [
        ("007", "@", "007"),
        (7, "000", "007"),
        (1234, "000", "1234"),
        (1207, '"T"000\\-00', "T012-07"),
        (7.0, "General", "7"),
        (7, "@", "7"),
        (123456789012345, "General", "123456789012345"),
        (0.1 + 0.2, "General", "0.3"),
        (2.5, "0", "3"),
        (-12.5, "0.00", "-12.50"),
        (1234.5, '#,##0.00\\ "€";[Red]\\-#,##0.00', "1234.50"),
        (29.97, "0.###", "29.97"),
        (0.25, "0%", "25%"),
        (True, "General", "TRUE"),
        (date(2024, 2, 1), "dd/mm/yyyy", "2024-02-01"),
        (date(2024, 2, 1), "dd/mm/yyyy hh:mm", "2024-02-01 00:00:00"),
        (datetime.fromisoformat("2024-02-01 18:30"), "dd/mm/yyyy hh:mm", "2024-02-01 18:30:00"),
        (time(18, 30), "hh:mm", "18:30:00"),
        (timedelta(hours=25, seconds=5), "[h]:mm:ss", "25:00:05"),
    ],
)
def test_read_metadata_formats_cell_as_text(read_workbook, value, number_format, expected):
    workbook = create_workbook(Schedule=[["file", "value"], ["a.mp4", value]])
    workbook["Schedule"]["B2"].number_format = number_format

    assert read_workbook(workbook).rows == {"a": {"value": expected}}


def test_read_metadata_repeats_merged_cell_in_each_row(read_workbook):
    workbook = create_workbook(Schedule=[["Week 1"], [], ["file", "channel"], ["a.mp4", "One"], ["b.mp4"], ["c.mp4"]])
    workbook["Schedule"].merge_cells("A1:B1")
    workbook["Schedule"].merge_cells("B4:B5")

    sheet = read_workbook(workbook)

    assert sheet.rows == {"a": {"channel": "One"}, "b": {"channel": "One"}}
    assert sheet.unmatched_rows == [(6, "c.mp4")]


def test_read_metadata_reads_visible_worksheets_with_key_column(read_workbook):
    workbook = create_workbook(
        Notes=[["Compiled by", "Ann"]],
        January=[["File", "title"], ["a.mp4", "News"]],
        February=[["title", "file"], ["Talk", "b.mp4"]],
        Draft=[["file", "title"], ["a.mp4", "Old"]],
    )
    workbook["Draft"].sheet_state = "hidden"

    assert read_workbook(workbook).rows == {"a": {"title": "News"}, "b": {"title": "Talk"}}


def test_read_metadata_names_worksheet_of_conflicting_row(read_workbook):
    workbook = create_workbook(First=[["file", "title"], ["a", "News"]], Second=[["file", "title"], ["a", "Talk"]])

    with pytest.raises(UsageError, match=r"sheet\.xlsx: worksheet 'Second': line 2: .* different title"):
        read_workbook(workbook)


@pytest.mark.parametrize(("name", "expected_cause"), [("a.xlsx", "not an .xlsx workbook"), ("a.xls", "save the file")])
def test_read_metadata_rejects_unreadable_workbook(tmp_path, name, expected_cause):
    (tmp_path / name).write_bytes(b"\xd0\xcf\x11\xe0" + bytes(100))

    with pytest.raises(UsageError, match=f"{name}: .*{expected_cause}"):
        read_metadata(tmp_path / name, PATHS_BY_KEY)
