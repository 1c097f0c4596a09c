"""Proxies: small MP4 copies of the videos, which any browser can play."""

import contextvars
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from facetracks.pipelines.outputs import replace_atomically
from facetracks.pipelines.report.data_files import compute_name
from facetracks.transforms.execution.worker_pool import (
    BASE_TIMEOUT_SECONDS,
    FunctionReference,
    WorkerError,
    WorkerPool,
    open_worker_pool,
)
from facetracks.transforms.export.clips import Row
from facetracks.transforms.tables.reader import IndexReader, read_consistently, to_video_dicts

_TRANSCODING_MODULE = "facetracks.transforms.export.transcoding"
_WRITE_PROXY = FunctionReference("write_proxy", _TRANSCODING_MODULE)
_TIMEOUT_SECONDS_PER_FRAME = 2.0
# The columns of `videos` that determine a proxy's content. A move, new captions or a new model change none of them.
_CONTENT_COLUMNS = ("video_id", "source_size", "frames", "width", "height", "sound_track", "sound_channels")


class _ProxyError(Exception):
    """One proxy cannot be written. The others are unaffected."""


def get_proxy_name(video: Row) -> str | None:
    """Return the file name of the proxy of a row of `videos`, or None if it has no recorded frames."""
    if not video["frames"] or video["bookmark"]:
        return None
    return f"{compute_name(*(video[name] for name in _CONTENT_COLUMNS))}.mp4"


def write_proxies(
    reader: IndexReader, entries: list[Row], directory: Path, worker_count: int
) -> Iterator[tuple[Row, str | None]]:
    """Write the proxies of the overview's `entries`. Yield each entry when it is done, with any error message."""
    context = contextvars.copy_context()  # has the storage options
    executor = ThreadPoolExecutor(worker_count)
    try:
        with open_worker_pool(worker_count, _TRANSCODING_MODULE) as pool:
            # The longest first, so that the workers finish together.
            entries_by_future = {
                executor.submit(context.copy().run, _write_proxy, reader, entry["video_id"], directory, pool): entry
                for entry in sorted(entries, key=lambda entry: -entry["duration"])
            }
            for future in as_completed(entries_by_future):
                yield entries_by_future[future], future.result()
    finally:
        executor.shutdown(cancel_futures=True)  # after the pool has killed its workers, so that this does not block


def _write_proxy(reader: IndexReader, video_id: str, directory: Path, pool: WorkerPool) -> str | None:
    """Write the proxy of the current version of a video. Return an error message if its source cannot be read."""

    def read_rows(reader: IndexReader) -> list[Row]:
        return to_video_dicts(reader.read_video_table("videos", video_id))

    rows = read_consistently(reader, read_rows, [video_id], download=False)
    if not rows or not (name := get_proxy_name(rows[0])):
        return None  # another job has removed or replaced the video
    timeout_seconds = BASE_TIMEOUT_SECONDS + rows[0]["frames"] * _TIMEOUT_SECONDS_PER_FRAME
    try:
        with replace_atomically(directory / name) as temporary_path:
            if message := pool.run(_WRITE_PROXY, rows[0], os.fspath(temporary_path), timeout_seconds=timeout_seconds):
                raise _ProxyError(message)
    except (_ProxyError, WorkerError) as error:
        return str(error)
    return None
