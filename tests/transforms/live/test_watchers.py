import errno
import math
import shutil
import threading
from contextlib import nullcontext
from unittest.mock import Mock

import pytest

from facetracks import Settings
from facetracks.transforms.live import watchers
from facetracks.transforms.live.stream_source import StreamSource, Update
from facetracks.transforms.live.watchers import DirectoryWatcher, StreamWatcher, WatchConfig, split_into_batches
from facetracks.transforms.tables.index_directory import IndexDirectory
from tests.support.commands import wait_until

DISK_FULL = OSError(errno.ENOSPC, "No space left on device")
DISK_FULL_MESSAGE = "cannot write to the output (No space left on device)"


@pytest.fixture
def config(tmp_path, monkeypatch):
    """The configuration of a watch with a mock worker pool, for an inbox that contains `a.mp4`."""
    monkeypatch.setattr(watchers, "_RETRY_DELAY_SECONDS", 0.01)
    monkeypatch.setattr(watchers, "POLL_INTERVAL_SECONDS", 0.01)
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "a.mp4").write_text("video")
    context = Mock(use_filesystems=nullcontext)
    context.pool_handle.get_pool().size = 1
    return WatchConfig(IndexDirectory(str(tmp_path / "out")), Settings(), context, 0, math.inf)


def collect_until_finished(watcher):
    updates = []
    wait_until(lambda: updates.extend(watcher.collect_updates()) or watcher.is_finished)
    return updates


def start_directory_watcher(config, tmp_path, index_files):
    stop = threading.Event()
    watcher = DirectoryWatcher(str(tmp_path / "in"), config, stop, index_files, threading.Lock())
    watcher.start()
    return watcher, stop


@pytest.mark.parametrize("ending", ["stop", "deadline"])
def test_directory_watcher_logs_write_failure_once_and_raises_it_at_end(config, tmp_path, caplog, ending):
    index_files = Mock(side_effect=DISK_FULL)
    watcher, stop = start_directory_watcher(config, tmp_path, index_files)
    wait_until(lambda: index_files.call_count >= 3)

    if ending == "stop":
        stop.set()
    else:
        object.__setattr__(config, "deadline", 0)
    with pytest.raises(OSError, match="No space") as raised:
        collect_until_finished(watcher)

    assert (raised.value.filename, raised.value.strerror) == (str(tmp_path / "out"), DISK_FULL_MESSAGE)
    assert caplog.messages == [f"{tmp_path / 'out'}: {DISK_FULL_MESSAGE}; retrying"]


def test_directory_watcher_indexes_again_after_output_is_deleted(config, tmp_path, caplog):
    def index_files(paths):
        (tmp_path / "out" / "videos").mkdir()
        return [{"frames": 1}]

    watcher, stop = start_directory_watcher(config, tmp_path, index_files)
    wait_until(watcher.collect_updates)
    shutil.rmtree(tmp_path / "out" / "videos")
    wait_until(watcher.collect_updates)
    stop.set()

    assert collect_until_finished(watcher) == []
    assert "cannot write to the output (it was deleted)" in caplog.text


@pytest.mark.parametrize("has_recovered", [False, True])
def test_stream_watcher_raises_write_failure_unless_frames_were_written_since(config, tmp_path, caplog, has_recovered):
    stop = threading.Event()
    connected = Update({"status": "live", "error": None}, ("receiving",))
    results = [connected, DISK_FULL, connected, DISK_FULL, Update({"status": "ok", "error": None}, (), has_recovered)]

    def run_in_worker(function, *_, **__):
        if function.name == "start_indexer":
            return None
        result = results.pop(0)
        if not results:
            stop.set()
        if isinstance(result, OSError):
            raise result
        return result

    config.context.pool_handle.get_pool().reserve_worker = lambda: nullcontext(run_in_worker)
    watcher = StreamWatcher(StreamSource("http://127.0.0.1/tv"), config, stop)
    watcher.start()

    with nullcontext() if has_recovered else pytest.raises(OSError, match="cannot write to the output"):
        assert [update.notices for update in collect_until_finished(watcher)] == [("receiving",), ()]
    assert caplog.text.count(f"{tmp_path / 'out'}: {DISK_FULL_MESSAGE}; retrying") == 1


@pytest.mark.parametrize(
    ("file_count", "file_bytes", "expected_batch_sizes"),
    [(250, 1000, [100, 100, 50]), (25, 10**7, [10, 10, 5]), (9, 10**9, [4, 4, 1]), (0, 0, [])],
)
def test_split_into_batches_gives_smaller_files_larger_batches(file_count, file_bytes, expected_batch_sizes):
    sizes_by_path = {f"{index}.mp4": file_bytes for index in range(file_count)}

    batches = list(split_into_batches(sizes_by_path, process_count=2))

    assert [len(batch) for batch in batches] == expected_batch_sizes
    assert [path for batch in batches for path in batch] == list(sizes_by_path)
