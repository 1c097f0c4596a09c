"""`facetracks watch`: index directories and live streams continuously."""

import os
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from facetracks.pipelines.index import Summary, open_index_directory, validate_models
from facetracks.pipelines.inputs import Inputs, to_path_list
from facetracks.pipelines.runners import create_job_options, enable_streaming, run_pipeline
from facetracks.transforms import storage
from facetracks.transforms.core.errors import UsageError
from facetracks.transforms.core.settings import DEFAULT_SETTLE_SECONDS, RequestedSettings, Settings, apply_overrides
from facetracks.transforms.execution.events import emit_event, subscribe
from facetracks.transforms.execution.worker_pool import get_cpu_count, open_worker_pool
from facetracks.transforms.live.sources import configure_stream, parse_sources
from facetracks.transforms.live.stream_source import Update
from facetracks.transforms.live.watchers import CLOSE_STREAM, attribute_errors_to_output
from facetracks.transforms.tables.commit_log import get_source_id
from facetracks.transforms.tables.stored_settings import resolve_settings

if TYPE_CHECKING:
    from facetracks.transforms.watch import Watch

_SUMMARY_COLUMNS = ("path", "status", "error", "duration", "track_count", "captions_error")


def watch(
    sources: Inputs,
    output: storage.PathLike,
    settings: RequestedSettings = None,
    *,
    duration: float | None = None,
    settle: float = DEFAULT_SETTLE_SECONDS,
    processes: int | None = None,
    beam_arguments: Sequence[str] = (),
    on_start: Callable[[], object] | None = None,
    on_update: Callable[[Update], object] | None = None,
    stop: threading.Event | None = None,
) -> Summary:
    """Index new files in directories and live streams until all streams end, `duration` passes or `stop` is set.

    Args:
        sources: Directories, stream URLs, and named streams as "NAME=URL".
        output: The index directory.
        settings: A `Settings`, or a mapping of some of its fields. The index supplies the others.
        duration: The time limit in seconds.
        settle: Seconds for which a file must stay unchanged before it is indexed.
        processes: The number of worker processes on each machine. The default is one per CPU.
        beam_arguments: Beam's command-line options.
        on_start: Called once the arguments have been validated.
        on_update: Called with each `Update`. From a cluster, it receives only the final update of each stream.
        stop: Set it to end the watch.

    Raises:
        OSError: The output could not be written, and that had not recovered when the watch ended.
    """
    apply_overrides(Settings(), settings)  # raises if one is invalid
    stop = stop or threading.Event()
    index_directory = open_index_directory(output, processes)
    if duration is not None and duration <= 0:
        raise UsageError(f"duration must be greater than 0, got {duration:g}")
    if settle < 0:
        raise UsageError(f"settle must be at least 0, got {settle:g}")
    source_names = to_path_list(sources)
    directories, streams = parse_sources(source_names)
    for directory in directories:
        _validate_directory(directory)
    results = _Results()

    def handle_update(update: Update) -> None:
        if update.is_final:
            results.add_row(update.video)
        if on_update:
            on_update(update)

    with open_worker_pool(processes or get_cpu_count()) as pool:
        options = enable_streaming(create_job_options(beam_arguments))
        # These import Beam, which `create_job_options` has loaded without its warnings while the workers start.
        from facetracks.transforms.execution.context import is_local_runner
        from facetracks.transforms.execution.worker_pool import BASE_TIMEOUT_SECONDS
        from facetracks.transforms.watch import Watch

        with storage.use_options(storage.get_storage_options(options)):
            streams = [configure_stream(stream, index_directory, settings) for stream in streams]
            for stream in streams:
                validate_models(stream.settings, pool, settings)
            if directories:
                validate_models(resolve_settings(index_directory, settings), pool, settings)
            transform = Watch(source_names, index_directory.path, settings, processes, duration=duration, settle=settle)
            if on_start:
                on_start()
            _run_watch_pipeline(transform, options, handle_update, stop)
            if not is_local_runner(options):
                for stream in streams:
                    with attribute_errors_to_output(index_directory):
                        update = pool.run(CLOSE_STREAM, stream, index_directory, timeout_seconds=BASE_TIMEOUT_SECONDS)
                    handle_update(update)

    return results.to_summary(storage.redact_path(index_directory.path))


class _Results:
    """The latest final row of each video, so that a file that is indexed again is counted once."""

    def __init__(self) -> None:
        self._rows: dict[str, dict[str, Any]] = {}  # by video_id
        self._failed_ids: dict[str, set[str]] = {}  # by path

    def add_row(self, row: dict[str, Any]) -> None:
        video_id = row["video_id"]
        # A file that failed gets another id once it can be read. The programs of one file share a prefix.
        for failed_id in self._failed_ids.get(row["path"], ()):
            is_other_source = get_source_id(failed_id) != get_source_id(video_id)
            if is_other_source and self._rows.get(failed_id, {}).get("status") == "failed":
                del self._rows[failed_id]
        if row["status"] == "failed":
            self._failed_ids.setdefault(row["path"], set()).add(video_id)
        self._rows[video_id] = {name: row[name] for name in _SUMMARY_COLUMNS}

    def to_summary(self, output: str) -> Summary:
        summary = Summary(output, {}, 0)
        for row in self._rows.values():
            summary.add_rows(row["path"], [row])
        return summary


def _run_watch_pipeline(
    transform: Watch, options: Any, handle_update: Callable[[Update], None], stop: threading.Event
) -> None:
    """Run `transform` until it ends or `stop` is set. Updates reach `handle_update` only on the local runner."""
    import apache_beam as beam

    def forward_stop(transform_stop: threading.Event) -> None:
        if stop.is_set():
            transform_stop.set()

    update_topic = f"{transform.stop_topic}/updates"
    with subscribe(transform.stop_topic, forward_stop), subscribe(update_topic, handle_update):
        run_pipeline(options, transform | "Report updates" >> beam.Map(partial(emit_event, update_topic)), stop)


def _validate_directory(path: str) -> None:
    if storage.is_url(path):
        return
    if not os.path.exists(path):
        raise UsageError(f"{path} does not exist")
    if not os.path.isdir(path):
        raise UsageError(f"{path} is not a directory: use `facetracks index` for files")
