"""Time each named query on a synthetic index of 1,000 hours.

The rows of one indexed video are repeated to fill an hour, in partitions of the size that `index` writes. That hour is
then written 1,000 times, with different ids.
"""

import argparse
import itertools
import math
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from markdown_table import print_header, print_row
from timing import FACETRACKS, measure_command

import facetracks
from facetracks.transforms.query.named_queries import IDENTITY_QUERY_NAMES, NAMED_QUERIES
from facetracks.transforms.tables.partition_buffer import PARTITION_FACE_COUNT
from facetracks.transforms.tables.schemas import SCHEMAS, serialize_table

VIDEO_COUNT = 1000
VIDEO_SECONDS = 3600


def replace_column(table, name, values):
    return table.set_column(table.column_names.index(name), name, values.cast(table[name].type))


def shift_rows(table, increments, repetition):
    """Add `repetition` times the increment to each column of `table` that is in `increments`."""
    for name in increments.keys() & table.column_names:
        table = replace_column(table, name, pc.add(table[name], repetition * increments[name]))
    return table


def build_partitions(source_index):
    """Return the tables of one video of `VIDEO_SECONDS`, by (table name, file name suffix)."""
    tables = {name: source_index.table(name).select(schema.names).cast(schema) for name, schema in SCHEMAS.items()}
    (video,) = tables.pop("videos").to_pylist()
    tables["thumbnails"] = tables["thumbnails"][:1]  # no query reads them
    increments = {
        **dict.fromkeys(("time", "start_time", "end_time"), video["duration"]),
        **dict.fromkeys(("frame", "start_frame", "end_frame"), video["frames"]),
        "shot_id": len(tables["shots"]),
        "track_id": video["track_count"],
    }
    repetition_count = round(VIDEO_SECONDS / video["duration"])
    repetitions_per_partition = math.ceil(PARTITION_FACE_COUNT / len(tables["faces"]))
    partitions = {}
    for name, table in tables.items():
        copies = (shift_rows(table, increments, repetition) for repetition in range(repetition_count))
        for partition_index, batch in enumerate(itertools.batched(copies, repetitions_per_partition)):
            partitions[name, f"-{partition_index:04}"] = pa.concat_tables(batch)
    video["duration"] *= repetition_count
    partitions["videos", ""] = pa.Table.from_pylist([video], SCHEMAS["videos"])
    return partitions


def write_synthetic_index(source_index, output_directory):
    partitions = build_partitions(source_index)
    for video_index in range(VIDEO_COUNT):
        video_id = f"{video_index:016x}"
        for (name, suffix), table in partitions.items():
            table = replace_column(table, "video_id", pa.repeat(video_id, len(table)))
            if name == "videos":
                table = replace_column(table, "path", pa.array([f"/archive/news_{video_index:04}.ts"]))
            (output_directory / name).mkdir(parents=True, exist_ok=True)
            (output_directory / name / f"{video_id}{suffix}.parquet").write_bytes(serialize_table(name, table))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("index", type=Path, help="an index of one video")
    parser.add_argument("output", type=Path, help="the synthetic index, which is reused if it exists")
    arguments = parser.parse_args()

    source_index = facetracks.Index(arguments.index)
    face_table_bytes = sum(path.stat().st_size for path in (arguments.index / "faces").iterdir())
    print(f"{face_table_bytes / len(source_index.table('faces')):.1f} bytes per row of faces in {arguments.index}")
    if not arguments.output.exists():
        write_synthetic_index(source_index, arguments.output)
    (totals,) = facetracks.Index(arguments.output).sql("SELECT count(*) AS face_count FROM faces").to_pylist()
    print(f"{totals['face_count']:,} faces in {arguments.output}")

    queries = [[name] for name in NAMED_QUERIES if name not in ("faces-at", *IDENTITY_QUERY_NAMES)]
    queries.append(["faces-at", "--time", "30:00", "--video", f"news_{VIDEO_COUNT // 2:04}"])
    queries.append(["faces-at", "--time", "30:00"])
    print_header("Query", "Wall (s)")
    for query in queries:
        usage = measure_command(FACETRACKS, "query", arguments.output, *query)
        print_row(" ".join(query), f"{usage.wall_seconds:.2f}")


if __name__ == "__main__":
    main()
