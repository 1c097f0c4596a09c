"""The `report` command."""

from typing import Annotated

import typer

from facetracks.pipelines.cli import options
from facetracks.pipelines.cli.console import print_failures, show_progress


def run_report(
    index_directory: options.IndexArgument,
    output: Annotated[str, typer.Option(metavar="OUTPUT_DIR", help="Directory for the report.")],
    proxies: Annotated[
        bool,
        typer.Option("--proxies", help="Add a small MP4 copy of each video, to play broadcast formats and over HTTP."),
    ] = False,
    workers: options.WorkersOption = None,
    verbose: options.VerboseOption = False,
) -> None:
    """Write an HTML report for browsing an index.

    The report opens from the file system or from any web server. Repeat the command to update it, or to resume.

    Exit status: 0 on success, 1 if a proxy failed (the rest is written), 2 for a usage error.
    """
    from facetracks.pipelines.report.builder import report

    failures: list[tuple[str, str]] = []
    with show_progress("Writing") as report_progress:
        page_path = report(
            index_directory,
            output,
            proxies=proxies,
            processes=workers,
            progress=report_progress,
            on_failure=lambda path, message: failures.append((path, message)),
        )
    print(f"Open {page_path}")
    print_failures(sorted(failures), "no proxy")
    raise typer.Exit(1 if failures else 0)
