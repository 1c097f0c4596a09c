"""Write an index of many videos, by repeating the rows of a small index under new ids, with metadata and identities.

The videos are empty sparse files in OUTPUT-sources, with the size and modification time that the index records.
"""

import argparse
import datetime
import hashlib
import itertools
import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from facetracks.transforms.tables.identities import IDENTITIES_SCHEMA, Identities, write_identities
from facetracks.transforms.tables.metadata_table import write_metadata
from facetracks.transforms.tables.schemas import SCHEMAS, VERSION_KEY

CHANNELS = ("One", "Two", "News 24", "Parliament")
FIRST_DATE = datetime.date(2020, 1, 1)
VIDEOS_PER_DAY = 12
CUE_SECONDS = 3
IDENTITY_ZIPF_EXPONENT = 1.2  # a few people appear often, and most appear once
ID_PLACEHOLDER = "0123456789abcdef"
NAME_PLACEHOLDER = "news_######.mp4"


def create_captions(duration):
    """Return one cue per `CUE_SECONDS`, for a video that has none."""
    cues = [
        {"source": "CEA-608", "start_time": time, "end_time": time + CUE_SECONDS, "text": f"The news at {time} s."}
        for time in range(0, int(duration), CUE_SECONDS)
    ]
    return pa.Table.from_pylist(cues, SCHEMAS["captions"])


def build_template(index_directory, source_id, path_placeholder):
    """Return a source's `videos` row, and its files by (table name, name suffix), with uncompressed placeholders."""
    (video,) = pq.read_table(index_directory / "videos" / f"{source_id}.parquet").to_pylist()
    files = {}
    for table_name, schema in SCHEMAS.items():
        for path in (index_directory / table_name).glob(f"{source_id}*.parquet"):
            table = pq.read_table(path)
            if table_name == "captions" and not len(table):
                table = create_captions(video["duration"])
            for name, value in {"video_id": ID_PLACEHOLDER, "path": path_placeholder}.items():
                if name in table.column_names:
                    table = table.set_column(table.column_names.index(name), name, pa.repeat(value, len(table)))
            compression = dict.fromkeys(table.column_names, "zstd") | {"video_id": "none", "path": "none"}
            sink = pa.BufferOutputStream()
            table = table.replace_schema_metadata({VERSION_KEY: schema.metadata[VERSION_KEY]})
            pq.write_table(table, sink, compression=compression, use_dictionary=["video_id"])
            files[table_name, path.name.removeprefix(source_id)] = bytes(sink.getvalue())
    return video, files


def write_sparse_source(path, video):
    with open(path, "wb") as file:
        file.truncate(video["source_size"])
    os.utime(path, (0, video["source_modified"].timestamp()))


def create_video_id(video_index):
    return hashlib.sha256(str(video_index).encode()).hexdigest()[:16]


def write_random_identities(index_directory, source_ids, output_directory, video_count):
    """Give each track of the large index a random identity."""
    track_paths = (sorted((index_directory / "tracks").glob(f"{source_id}*")) for source_id in source_ids)
    track_lists = [[row for path in paths for row in pq.read_table(path).to_pylist()] for paths in track_paths]
    rows = [
        {"video_id": create_video_id(video_index), "track_id": track["track_id"], "anchor": track | {"x": 0, "y": 0}}
        for video_index, tracks in zip(range(video_count), itertools.cycle(track_lists))
        for track in tracks
    ]
    _, labels = np.unique(np.random.default_rng(0).zipf(IDENTITY_ZIPF_EXPONENT, len(rows)), return_inverse=True)
    for row, label in zip(rows, labels.tolist()):
        row.update(identity_id=label + 1, is_confirmed=False)
    table = pa.Table.from_pylist(rows, IDENTITIES_SCHEMA).sort_by("video_id")
    write_identities(str(output_directory), Identities(table, next_id=int(labels.max()) + 2))


def write_large_index(index_directory, output_directory, video_count):
    source_ids = sorted(path.stem for path in (index_directory / "videos").iterdir())
    source_directory = Path(f"{output_directory.resolve()}-sources")
    source_directory.mkdir(parents=True)
    path_placeholder = str(source_directory / NAME_PLACEHOLDER)
    templates = [build_template(index_directory, source_id, path_placeholder) for source_id in source_ids]
    for table_name in SCHEMAS:
        (output_directory / table_name).mkdir(parents=True)
    metadata = {}
    for video_index, (video, template) in zip(range(video_count), itertools.cycle(templates)):
        video_id = create_video_id(video_index)
        path = path_placeholder.replace("######", f"{video_index:06}")
        write_sparse_source(path, video)
        for (table_name, suffix), data in template.items():
            data = data.replace(ID_PLACEHOLDER.encode(), video_id.encode())
            data = data.replace(path_placeholder.encode(), path.encode())
            (output_directory / table_name / f"{video_id}{suffix}").write_bytes(data)
        date = FIRST_DATE + datetime.timedelta(video_index // VIDEOS_PER_DAY)
        metadata[video_id] = {"channel": CHANNELS[video_index % len(CHANNELS)], "date": f"{date:%d/%m/%Y}"}
    write_metadata(str(output_directory), metadata)
    write_random_identities(index_directory, source_ids, output_directory, video_count)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("index", type=Path, help="an index of files with one program each")
    parser.add_argument("output", type=Path, help="a new directory")
    parser.add_argument("--videos", type=int, default=20_000)
    arguments = parser.parse_args()
    write_large_index(arguments.index, arguments.output, arguments.videos)


if __name__ == "__main__":
    main()
