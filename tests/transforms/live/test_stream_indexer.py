import itertools
import shutil
import time
from contextlib import suppress

import pytest

from facetracks.transforms import storage
from facetracks.transforms.live import stream_connection, stream_indexer
from facetracks.transforms.tables import live_writer
from facetracks.transforms.tables.index_directory import IndexDirectory
from facetracks.transforms.tables.live_writer import LiveTableWriter
from tests.support.commands import get_frame_ranges, read_tables
from tests.support.faults import SimulatedKill
from tests.support.live_streams import get_immutable_values, index_stream, read_consistent_tables
from tests.support.stream_server import MockStreamServer

MAX_FILES_PER_WRITE = 12


def write_until_killed(writer, rows, file_count, monkeypatch):
    """Call `writer.write(rows)`, and abort it after `file_count` files. Return whether it was aborted."""
    write_atomically = storage.write_atomically
    file_indices = itertools.count()

    def write_or_kill(*arguments):
        if next(file_indices) == file_count:
            raise SimulatedKill
        write_atomically(*arguments)

    with monkeypatch.context() as patch, suppress(SimulatedKill):
        patch.setattr(storage, "write_atomically", write_or_kill)
        writer.write(rows)
        return False
    return True


def test_indexer_flushes_frames_while_next_segment_is_late(playlist, tmp_path, monkeypatch):
    monkeypatch.setattr(stream_indexer, "_FLUSH_DELAY_SECONDS", 1.0)

    with MockStreamServer(playlist, speed=1e-3, window_size=30) as server:
        server.started_at = time.time() - 3500  # three segments are listed, and the fourth is minutes away

        def resume_broadcast_after_flush(update):
            if update.video["frames"] > 70:
                server.speed = 1
            return False

        tables, _ = index_stream(f"{server.url}/live.m3u8", tmp_path, resume_broadcast_after_flush)

    assert get_frame_ranges(tables["tracks"])[0] == (0, 200)
    assert tables["videos"][0]["gaps"] == []


def test_indexer_writes_one_file_per_period_and_recovers_from_kill_at_any_file(playlist, tmp_path, monkeypatch):
    monkeypatch.setattr(live_writer, "FILE_PERIOD_SECONDS", 5.0)
    monkeypatch.setattr(stream_connection, "_PARTITION_SECONDS", (0.0, 3.0))
    recorded_writes = []
    write = LiveTableWriter.write

    def record_write(writer, rows):
        recorded_writes.append(rows)
        write(writer, rows)

    with monkeypatch.context() as patch, MockStreamServer(playlist, speed=6, window_size=30) as server:
        patch.setattr(LiveTableWriter, "write", record_write)
        expected_tables, _ = index_stream(f"{server.url}/live.m3u8", tmp_path / "uninterrupted")
    assert len(list(tmp_path.glob("uninterrupted/faces/*"))) == 5
    assert get_frame_ranges(expected_tables["tracks"])[0] == (0, 200)

    output_directory = tmp_path / "killed"

    def create_writer():
        return LiveTableWriter(IndexDirectory(str(output_directory)), expected_tables["videos"][0]["video_id"])

    def read_face_values():
        return get_immutable_values(read_consistent_tables(output_directory)["faces"])

    create_writer().write(recorded_writes[0])
    kill_count = 0
    for rows in recorded_writes[1:]:
        for file_count in range(MAX_FILES_PER_WRITE):
            values_before_kill = read_face_values()
            kill_count += write_until_killed(create_writer(), rows, file_count, monkeypatch)
            create_writer().recover()
            assert values_before_kill <= read_face_values()
    assert kill_count > len(recorded_writes)
    assert read_tables(output_directory) == expected_tables


def test_indexer_raises_when_output_is_deleted(playlist, tmp_path):
    def delete_output(_update):
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        return False

    with MockStreamServer(playlist, speed=4) as server, pytest.raises(FileNotFoundError, match="it was deleted"):
        index_stream(f"{server.url}/live.m3u8", tmp_path / "out", delete_output)
