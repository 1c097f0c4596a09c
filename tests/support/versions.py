"""Versions of one source, which a test commits directly. Each has the rows of the 0.4.0 fixture's video."""

import contextlib
import itertools

import pyarrow as pa
import pytest

from facetracks.transforms import storage
from facetracks.transforms.tables.commit_log import CommitLog, get_marker_name, get_partition_name, get_tombstone_name
from facetracks.transforms.tables.schemas import deserialize_parquet, serialize_table
from tests.support.commands import ROOT
from tests.support.faults import SimulatedKill

SOURCE_ID = "8070d348640d87d3"
TOMBSTONE = {get_tombstone_name(SOURCE_ID): b"removed"}

_RELEASE_INDEX = ROOT / "tests/fixtures/release_0_4_0/index"


def set_columns(table_name, data, **values):
    """Return the Parquet file `data` with each of the columns in `values` set to a constant."""
    table = deserialize_parquet(data)
    for name, value in values.items():
        table = table.drop_columns(name).append_column(name, pa.array([value] * len(table), table[name].type))
    return serialize_table(table_name, table)


def build_version(number):
    """Return files in which `track_id` and `track_count` are `number`, and `faces` has `number` partitions."""
    stored_files = CommitLog(str(_RELEASE_INDEX)).read_files(SOURCE_ID)
    marker_name = get_marker_name(SOURCE_ID)
    files = stored_files | {
        marker_name: set_columns("videos", stored_files[marker_name], track_count=number, fingerprint=str(number))
    }
    for table_name, partition_count in {"tracks": 1, "thumbnails": 1, "faces": number}.items():
        data = set_columns(table_name, stored_files[get_partition_name(SOURCE_ID, table_name, 0)], track_id=number)
        files |= {get_partition_name(SOURCE_ID, table_name, index): data for index in range(partition_count)}
    return files


def commit_files(index_directory, files, source_id=SOURCE_ID):
    commit_log = CommitLog(str(index_directory))
    with commit_log.lock():
        commit_log.commit(source_id, files)


def commit_until_killed(index_directory, files, change_count):
    """Commit `files`, but stop after `change_count` writes and deletions. Return whether the commit completed."""
    counter = itertools.count()

    def add_kill(function):
        def call(*arguments, **keywords):
            if next(counter) >= change_count:
                raise SimulatedKill
            return function(*arguments, **keywords)

        return call

    with pytest.MonkeyPatch.context() as monkeypatch, contextlib.suppress(SimulatedKill):
        for name in ("write_atomically", "delete_file"):
            monkeypatch.setattr(storage, name, add_kill(getattr(storage, name)))
        commit_files(index_directory, files)
        return True
    return False


def update_video_row(index_directory, source_id, **values):
    files = CommitLog(str(index_directory)).read_files(source_id)
    marker_name = get_marker_name(source_id)
    commit_files(index_directory, files | {marker_name: set_columns("videos", files[marker_name], **values)}, source_id)


def remove_source(index_directory, source_id):
    commit_files(index_directory, {get_tombstone_name(source_id): b"removed"}, source_id)
