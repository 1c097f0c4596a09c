"""`Watch`: directories and live streams as an unbounded Beam pipeline."""

import logging
import math
import os
import sys
import threading
import time
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import apache_beam as beam
from apache_beam.io.restriction_trackers import OffsetRange, OffsetRestrictionTracker
from apache_beam.io.watermark_estimators import ManualWatermarkEstimator
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.utils.shared import Shared
from apache_beam.utils.timestamp import Duration, Timestamp

from facetracks.transforms import storage
from facetracks.transforms.core.model_loader import stage_models
from facetracks.transforms.core.settings import DEFAULT_SETTLE_SECONDS, RequestedSettings, Settings, apply_overrides
from facetracks.transforms.execution.context import WorkerContext, is_local_runner
from facetracks.transforms.execution.events import emit_event, subscribe
from facetracks.transforms.execution.local_pipeline import run_local_pipeline
from facetracks.transforms.execution.metrics import increment_counter
from facetracks.transforms.index_videos import IndexVideos
from facetracks.transforms.live.directory_poller import DirectoryPoller
from facetracks.transforms.live.sources import configure_stream, parse_sources
from facetracks.transforms.live.stream_source import StreamSource, Update
from facetracks.transforms.live.watchers import (
    POLL_INTERVAL_SECONDS,
    DirectoryWatcher,
    IndexFiles,
    StreamWatcher,
    WatchConfig,
    Watcher,
)
from facetracks.transforms.tables.index_directory import IndexDirectory

__all__ = ["Watch"]

_LOCAL_COLLECT_INTERVAL_SECONDS = 0.2

logger = logging.getLogger(__name__)


class Watch(beam.PTransform):  # type: ignore[misc]
    """Index new files in directories and live streams into `output`, and emit an `Update` for each change.

    This is the root of a pipeline. Its state is the index, so it needs no runner checkpoints and indexes nothing
    twice. An update may be emitted twice or, if a worker dies, not at all.

    Args:
        sources: Directories, stream URLs, and named streams as "NAME=URL".
        output: The index directory.
        settings: A `Settings`, or a mapping of some of its fields. The index supplies the others.
        processes: The number of worker processes on each machine. The default is one per CPU.
        duration: Seconds from the construction of the transform until the watch ends. The default is no limit.
        settle: Seconds for which a file must stay unchanged before it is indexed.

    Attributes:
        stop_topic: On the local runner, an event topic that receives a `threading.Event` several times per second.
            A subscriber sets that event to end the watch.
    """

    def __init__(
        self,
        sources: Iterable[storage.PathLike],
        output: storage.PathLike,
        settings: RequestedSettings = None,
        processes: int | None = None,
        *,
        duration: float | None = None,
        settle: float = DEFAULT_SETTLE_SECONDS,
    ) -> None:
        super().__init__()
        self._directories, self._streams = parse_sources(sources)
        self._output = storage.resolve_path(output)
        apply_overrides(Settings(), settings)  # raises if one is invalid
        self._settings = settings
        self._processes = processes
        self._settle_seconds = settle
        self._deadline = math.inf if duration is None else time.time() + duration
        self.stop_topic = f"watch-stop-{uuid.uuid4().hex}"

    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection:
        context = WorkerContext.from_pipeline(begin.pipeline, self._processes)
        index_directory = IndexDirectory(self._output)
        config = WatchConfig(index_directory, self._settings, context, self._settle_seconds, self._deadline)
        with context.use_filesystems():
            streams = [configure_stream(stream, index_directory, self._settings) for stream in self._streams]
        if is_local_runner(begin.pipeline.options):
            updates = self._expand_local(begin, config, streams)
        else:
            streams = [_stage_stream_models(stream, config) for stream in streams]
            updates = self._expand_streaming(begin, config, streams)
        return updates | "Count" >> beam.Map(_count_update)

    def _expand_local(
        self, begin: beam.pvalue.PBegin, config: WatchConfig, streams: list[StreamSource]
    ) -> beam.PCollection:
        """Watch all sources in one DoFn call, and run a bounded pipeline for each batch of files.

        FnApiRunner drops deferred work, and passes nothing through a shuffle before the source has ended.
        """
        index_files = partial(_index_files, begin.pipeline.options, config, self._processes)
        watch_fn = _WatchLocallyDoFn([*streams, *self._directories], config, index_files, self.stop_topic)
        return begin | beam.Impulse() | "Watch" >> beam.ParDo(watch_fn)

    def _expand_streaming(
        self, begin: beam.pvalue.PBegin, config: WatchConfig, streams: list[StreamSource]
    ) -> beam.PCollection:
        # Sources are passed as bytes, because Beam cannot encode a path that is not valid UTF-8. A stream is passed
        # as its id, because a runner may log elements.
        stream_ids = [stream.id.encode() for stream in streams]
        directories = [os.fsencode(directory) for directory in self._directories]
        state_handle = Shared()
        branches = []
        if stream_ids:
            branches.append(
                begin
                | "Streams" >> beam.Create(stream_ids)
                | "Poll streams" >> beam.ParDo(_PollStreamDoFn(config, state_handle, streams))
            )
        if directories:
            branches.append(
                begin
                | "Directories" >> beam.Create(directories)
                | "Poll directories" >> beam.ParDo(_PollDirectoryDoFn(config, state_handle))
                | "Fixed windows" >> beam.WindowInto(beam.window.FixedWindows(POLL_INTERVAL_SECONDS))
                | IndexVideos(self._output, self._settings, self._processes)
                | "To updates" >> beam.Map(Update).with_output_types(Update)
                | "Global window" >> beam.WindowInto(beam.window.GlobalWindows())
            )
        return branches | beam.Flatten()


def _stage_stream_models(stream: StreamSource, config: WatchConfig) -> StreamSource:
    with config.context.use_filesystems():
        return replace(stream, settings=stage_models(config.index_directory.model_directory, stream.settings))


def _count_update(update: Update) -> Update:
    increment_counter("frames", update.frames)
    increment_counter("faces", update.faces)
    return update


def _index_files(
    options: PipelineOptions, config: WatchConfig, processes: int | None, paths: list[str]
) -> list[dict[str, Any]]:
    """Run `IndexVideos` on `paths` in a bounded local pipeline, and return their rows of `videos`."""
    topic = f"watch-rows-{uuid.uuid4().hex}"
    pipeline = beam.Pipeline(options=options)
    (
        pipeline
        | beam.Create([os.fsencode(path) for path in paths], reshuffle=False)
        | IndexVideos(config.index_directory.path, config.requested_settings, processes)
        | "Collect rows" >> beam.Map(partial(emit_event, topic))
    )
    # This raises if the watch has ended in the meantime. The pipeline would otherwise start a new worker pool.
    config.context.pool_handle.get_pool()
    rows: list[dict[str, Any]] = []
    with subscribe(topic, rows.append):
        run_local_pipeline(pipeline)
    return rows


class _WatchLocallyDoFn(beam.DoFn):  # type: ignore[misc]
    """Starts a watcher thread for each source, and emits their updates until all have finished."""

    def __init__(
        self, sources: list[StreamSource | str], config: WatchConfig, index_files: IndexFiles, stop_topic: str
    ) -> None:
        self._sources = sources
        self._config = config
        self._index_files = index_files
        self._stop_topic = stop_topic

    def setup(self) -> None:
        self._stop = threading.Event()
        self._batch_lock = threading.Lock()

    def teardown(self) -> None:
        self._stop.set()

    def process(self, _impulse: bytes) -> Iterator[Update]:
        emit_event(self._stop_topic, self._stop)
        watchers = [self._start_watcher(source) for source in self._sources]
        errors: list[Exception] = []
        while watchers:
            time.sleep(_LOCAL_COLLECT_INTERVAL_SECONDS)
            emit_event(self._stop_topic, self._stop)
            for watcher in watchers:
                try:
                    yield from watcher.collect_updates()
                except Exception as error:  # a watcher has already retried; stop the others cleanly before raising
                    errors.append(error)
                    self._stop.set()
            watchers = [watcher for watcher in watchers if not watcher.is_finished]
        if errors:
            raise errors[0]

    def _start_watcher(self, source: StreamSource | str) -> Watcher:
        watcher: Watcher
        if isinstance(source, StreamSource):
            watcher = StreamWatcher(source, self._config, self._stop)
        else:
            watcher = DirectoryWatcher(source, self._config, self._stop, self._index_files, self._batch_lock)
        watcher.start()
        return watcher


class _PollRestrictionTracker(OffsetRestrictionTracker):  # type: ignore[misc]
    """Counts the polls of one source. The remaining polls can be deferred, but not split between workers."""

    def try_split(self, fraction_of_remainder: float) -> Any:
        return None if fraction_of_remainder else super().try_split(0)

    def is_bounded(self) -> bool:
        return False


class _PollState:
    """The watchers and pollers of one SDK worker process, by source. They outlive any single DoFn instance."""

    def __init__(self) -> None:
        self.stream_watchers: dict[str, StreamWatcher] = {}
        self.directory_pollers: dict[str, DirectoryPoller] = {}


class _PollDoFn(beam.DoFn, beam.RestrictionProvider):  # type: ignore[misc]
    """A splittable DoFn that calls `poll_source` for each source once per second, until that reports the end."""

    def __init__(self, config: WatchConfig, state_handle: Shared) -> None:
        self._config = config
        self._state_handle = state_handle

    def setup(self) -> None:
        self._state: _PollState = self._state_handle.acquire(_PollState)
        self._release_pool = self._config.context.pool_handle.acquire()

    def teardown(self) -> None:
        self._release_pool()

    def poll_source(self, source: str, is_first_poll: bool) -> tuple[list[Any], bool]:
        """Return the new output elements of `source`, and whether it has ended."""
        raise NotImplementedError

    def initial_restriction(self, _source: bytes) -> OffsetRange:
        return OffsetRange(0, sys.maxsize)

    def create_tracker(self, restriction: OffsetRange) -> _PollRestrictionTracker:
        return _PollRestrictionTracker(restriction)

    def restriction_size(self, _source: bytes, _restriction: OffsetRange) -> int:
        return 1

    @beam.DoFn.unbounded_per_element()  # type: ignore[untyped-decorator]
    def process(
        self,
        source: bytes,
        tracker: Any = beam.DoFn.RestrictionParam(),  # noqa: B008
        watermark: Any = beam.DoFn.WatermarkEstimatorParam(ManualWatermarkEstimator.default_provider()),  # noqa: B008
    ) -> Iterator[Any]:
        poll_index = tracker.current_restriction().start
        if not tracker.try_claim(poll_index):
            return
        elements, has_ended = self.poll_source(os.fsdecode(source), is_first_poll=poll_index == 0)
        # The clocks of workers differ, and a watermark must not decrease.
        timestamp = max(Timestamp.now(), watermark.current_watermark() or Timestamp(0))
        for element in elements:
            yield beam.window.TimestampedValue(element, timestamp)
        watermark.set_watermark(timestamp)
        if has_ended:
            tracker.try_claim(sys.maxsize)  # a claim beyond the restriction completes it
        else:
            tracker.defer_remainder(Duration(POLL_INTERVAL_SECONDS))


@beam.typehints.with_input_types(bytes)
@beam.typehints.with_output_types(Update)
class _PollStreamDoFn(_PollDoFn):
    """Emits the updates of the stream with a given id, and logs their notices."""

    def __init__(self, config: WatchConfig, state_handle: Shared, streams: list[StreamSource]) -> None:
        super().__init__(config, state_handle)
        self._streams_by_id = {stream.id: stream for stream in streams}

    def poll_source(self, source: str, is_first_poll: bool) -> tuple[list[Update], bool]:
        # The watcher is removed during the call, so that a retry after its error starts a new one.
        watcher = self._state.stream_watchers.pop(source, None)
        if watcher is None:
            watcher = StreamWatcher(self._streams_by_id[source], self._config)
            watcher.start()
        updates = watcher.collect_updates()
        if not watcher.is_finished:
            self._state.stream_watchers[source] = watcher
        for update in updates:
            for notice in update.notices:
                logger.warning("%s: %s", update.video["path"], notice)
        # An abandoned watcher has closed the video although the stream goes on. The next poll starts a new one.
        return updates, watcher.is_finished and not watcher.was_abandoned


@beam.typehints.with_input_types(bytes)
@beam.typehints.with_output_types(bytes)
class _PollDirectoryDoFn(_PollDoFn):
    """Emits the paths of the newly completed videos in a directory."""

    def poll_source(self, source: str, is_first_poll: bool) -> tuple[list[bytes], bool]:
        pollers = self._state.directory_pollers
        # A restarted job has lost the files that were in progress, so a new poller reports all files again.
        if is_first_poll or source not in pollers:
            pollers[source] = self._config.create_poller(source)
        context = self._config.context
        with context.use_filesystems():
            paths = pollers[source].poll(context.pool_handle.get_pool())
        return [os.fsencode(path) for path in paths], time.time() > self._config.deadline
