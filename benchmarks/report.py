"""Time `facetracks report` on an index from large_index.py, and the report's pages in Chromium."""

import argparse
import statistics
import time
from contextlib import suppress
from pathlib import Path

import psutil
from browser import open_browser_page
from markdown_table import print_header, print_row
from timing import FACETRACKS, measure_command

VIEWPORT = {"width": 1366, "height": 768}
REPETITION_COUNT = 3
SETTLE_MILLISECONDS = 3000  # lets the work of the previous action end
TIMEOUT_MILLISECONDS = 300_000


def print_command_usage(label, index_directory, output_directory):
    usage = measure_command(FACETRACKS, "report", index_directory, "--output", output_directory)
    print_row(label, f"{usage.cpu_seconds:.1f}", f"{usage.peak_megabytes:.0f}")


def get_renderer_cpu_seconds():
    """Return the CPU time of Chromium's renderers, by process ID. Its other processes also do background work."""
    seconds = {}
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):  # it has exited
            if "--type=renderer" in " ".join(process.cmdline()):
                seconds[process.pid] = sum(process.cpu_times()[:2])
    return seconds


def time_user_actions(page, url):
    """Return the CPU and wall seconds from each action until its result is painted, by the action's name."""
    seconds = {}

    def time_action(name, perform_action, result_selector):
        page.wait_for_timeout(SETTLE_MILLISECONDS)
        start_cpu_seconds = get_renderer_cpu_seconds()
        start_time = time.perf_counter()
        perform_action()
        page.wait_for_function(
            "query => document.querySelector(query)?.checkVisibility()", arg=result_selector, polling=100
        )
        page.evaluate("() => new Promise(resolve => requestAnimationFrame(() => setTimeout(resolve)))")
        cpu_seconds = sum(value - start_cpu_seconds.get(pid, 0) for pid, value in get_renderer_cpu_seconds().items())
        seconds[name] = cpu_seconds, time.perf_counter() - start_time

    page.goto("about:blank")
    time_action("Open the overview", lambda: page.goto(url), "#videos tbody a")
    time_action("Sort by date", lambda: page.click("#videos th.date button"), "#videos th.date[aria-sort]")
    time_action("Search all captions", lambda: page.fill("#caption-search", "news at 9"), "#search-results mark")
    time_action("Open a video", lambda: page.click("#search-results a"), "#video-page:not(.loading) #shot-list a")
    time_action("Open the People page", lambda: page.click("#people-link"), "#people-page:not(.loading)")
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("index", type=Path)
    parser.add_argument("output", type=Path, help="the report; the first run is timed only if this does not exist")
    arguments = parser.parse_args()

    print_header("`report`", "CPU (s)", "Memory (MB)")
    if not arguments.output.exists():
        print_command_usage("First run", arguments.index, arguments.output)
    next((arguments.index / "videos").iterdir()).touch()
    print_command_usage("One video changed", arguments.index, arguments.output)
    print_command_usage("Nothing changed", arguments.index, arguments.output)

    with open_browser_page(VIEWPORT) as page:
        page.set_default_timeout(TIMEOUT_MILLISECONDS)
        url = (arguments.output.resolve() / "index.html").as_uri()
        runs = [time_user_actions(page, url) for _ in range(REPETITION_COUNT)]
    print()
    print_header("In the browser", "Median renderer CPU (s)", "Median wall time (s)")
    for name in runs[0]:
        print_row(name, *(f"{statistics.median(values):.1f}" for values in zip(*(run[name] for run in runs))))


if __name__ == "__main__":
    main()
