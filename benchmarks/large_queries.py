"""Time queries on an index from large_index.py: first without the table cache, which they then write, and again."""

import argparse
from pathlib import Path

from markdown_table import print_header, print_row
from timing import FACETRACKS, measure_command

from facetracks.transforms.tables.table_cache import delete_cached_tables

QUERIES = (["screen-time-by-person", "--video", "news_000003"], ["screen-time-by-person"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("index", type=Path)
    arguments = parser.parse_args()

    print_header("Query", "First run (CPU s)", "Second run (CPU s)")
    for query in QUERIES:
        delete_cached_tables(str(arguments.index))
        usages = [measure_command(FACETRACKS, "query", arguments.index, *query) for _ in range(2)]
        print_row(" ".join(query), *(f"{usage.cpu_seconds:.1f}" for usage in usages))


if __name__ == "__main__":
    main()
