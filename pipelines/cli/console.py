"""Console output: messages, progress and tables."""

import io
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import NamedTuple

type _ProgressDisplay = Callable[[float, str], None]  # Takes the completed fraction and a status text.

_PROGRESS_LOG_INTERVAL_SECONDS = 30
_MIN_PROGRESS_FRACTION = 1e-4  # below which the remaining time is not estimated
_UNLIMITED_WIDTH = 10_000_000
# The definition of a `rich.box.Box` whose only visible part is a line of hyphens under the header.
_HEADER_RULE_BOX = "\n".join(["    ", "    ", " -  ", "    ", "    ", "    ", "    ", "    "])


class TableColumn(NamedTuple):
    title: str
    is_numeric: bool  # Numeric columns are right-aligned.


def print_error(message: str) -> None:
    """Print `message` as one line on standard error."""
    print(escape_unprintable(message), file=sys.stderr)


def print_failures(failures: Iterable[tuple[str, str]], label: str = "failed") -> None:
    """Print one line on standard error for each (path, reason) in `failures`."""
    for path, reason in failures:
        print_error(f"{label}: {path}: {reason}")


def print_table(columns: Sequence[TableColumn], rows: Iterable[Sequence[str]], *, underline_header: bool) -> None:
    """Print `rows` as plain text, one line each. Cells are never wrapped, truncated or interpreted as markup."""
    from rich.box import Box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(
        box=Box(_HEADER_RULE_BOX, ascii=True) if underline_header else None,
        padding=(0, 1, 0, 0) if underline_header else (0, 1),  # The box adds a space between columns.
        pad_edge=False,
        show_edge=False,
    )
    for column in columns:
        title = Text(escape_unprintable(column.title))
        table.add_column(title, justify="right" if column.is_numeric else "left", no_wrap=True)
    for row in rows:
        table.add_row(*(Text(escape_unprintable(cell)) for cell in row))

    buffer = io.StringIO()
    Console(file=buffer, width=_UNLIMITED_WIDTH, force_terminal=False, color_system=None).print(table)
    for line in buffer.getvalue().splitlines():
        print(line.rstrip())


def escape_unprintable(text: str) -> str:
    """Escape line breaks and control characters, so that a file name cannot split a line or control the terminal."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def format_count(count: int, noun: str) -> str:
    """Return, for example, "1 file" or "1,200 files"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def format_duration(seconds: float) -> str:
    """Return `seconds` as H:MM:SS."""
    return str(timedelta(seconds=round(seconds)))


def format_hours(seconds: float) -> str:
    """Return, for example, "1.50 hours (1:30:00)", or for shorter times "12.5 minutes (0:12:30)" or "8.04 s"."""
    if seconds < 60:
        return f"{round(seconds, 2):g} s"
    if seconds < 3600:
        return f"{seconds / 60:.1f} minutes ({format_duration(seconds)})"
    return f"{seconds / 3600:.2f} hours ({format_duration(seconds)})"


@contextmanager
def show_progress(label: str) -> Iterator[Callable[..., None]]:
    """Show progress on standard error: as a bar on a terminal, and otherwise as periodic lines.

    Yield a callback that takes the completed fraction and, optionally, the seconds of video processed so far. If
    its `stage` changes, the fraction starts again.
    """
    start_time = report_time = time.monotonic()
    current_stage = ""
    open_display = _open_progress_bar if sys.stderr.isatty() else _open_progress_log
    with open_display(label) as update_display:

        def report_progress(fraction: float, video_seconds: float | None = None, stage: str = "") -> None:
            nonlocal start_time, report_time, current_stage
            if stage != current_stage:
                start_time, current_stage = report_time, stage
            report_time = time.monotonic()
            elapsed_seconds = report_time - start_time
            status = "unknown time left"
            if fraction >= _MIN_PROGRESS_FRACTION:
                status = f"{format_duration(elapsed_seconds * max(1 - fraction, 0) / fraction)} left"
            if video_seconds is not None:
                status = f"{video_seconds / elapsed_seconds:.1f}x real time, {status}"
            update_display(fraction, f"{stage}, {status}" if stage else status)

        yield report_progress


@contextmanager
def _open_progress_bar(label: str) -> Iterator[_ProgressDisplay]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    columns = (TextColumn(label), BarColumn(), TaskProgressColumn(), TextColumn("{task.description}"))
    with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=2) as progress:
        task_id = progress.add_task("starting", total=1)
        yield lambda fraction, status: progress.update(task_id, completed=fraction, description=status)


@contextmanager
def _open_progress_log(label: str) -> Iterator[_ProgressDisplay]:
    last_log_time = time.monotonic()

    def log_progress(fraction: float, status: str) -> None:
        nonlocal last_log_time
        if time.monotonic() - last_log_time > _PROGRESS_LOG_INTERVAL_SECONDS:
            last_log_time = time.monotonic()
            print_error(f"{label}: {fraction:.0%}, {status}")

    yield log_progress
