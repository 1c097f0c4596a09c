"""Table output and durations."""

import pytest

from facetracks.pipelines.cli.console import TableColumn, format_hours, print_table


def test_print_table_aligns_columns_by_display_width(capsys):
    columns = [TableColumn("name", is_numeric=False), TableColumn("count", is_numeric=True)]

    print_table(columns, [["日本語", "1"], ["a", "20"]], underline_header=False)

    assert capsys.readouterr().out.splitlines() == ["name    count", "日本語      1", "a          20"]


def test_print_table_ignores_markup_and_terminal_width(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    monkeypatch.setenv("FORCE_COLOR", "1")
    text = "[bold]a[/bold] [/x] :smile: 42 " + "word " * 40 + "end"

    print_table([TableColumn("[red]title", is_numeric=False)], [[text]], underline_header=True)

    assert capsys.readouterr().out.splitlines() == ["[red]title", "-" * len(text), text]


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [(0, "0 s"), (0.04, "0.04 s"), (15, "15 s"), (750, "12.5 minutes (0:12:30)"), (5400, "1.50 hours (1:30:00)")],
)
def test_format_hours_uses_unit_that_fits(seconds, expected):
    assert format_hours(seconds) == expected
