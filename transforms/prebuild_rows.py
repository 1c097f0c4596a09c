"""`PrebuildRows`: builds a file's rows while its later chunks are scored."""

import logging
import uuid
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

import apache_beam as beam

from facetracks.transforms.execution.context import WorkerContext, is_local_runner
from facetracks.transforms.execution.worker_pool import BASE_TIMEOUT_SECONDS, FunctionReference
from facetracks.transforms.indexing.elements import ScoredRun

_PREBUILD_ROWS = FunctionReference("prebuild_rows")


class PrebuildRows(beam.PTransform):  # type: ignore[misc]
    """Sends each `ScoredRun` to an extra worker process, which builds its file's rows and checkpoints them.

    Otherwise one core would build them after the last chunk, while the others idle. This step changes no result:
    `FaceTracks.parts` builds any rows that it did not complete. It does nothing on a cluster, whose runs are spread.
    """

    def __init__(self, context: WorkerContext) -> None:
        super().__init__()
        self._context = context

    def expand(self, runs: beam.PCollection[ScoredRun]) -> beam.PCollection[ScoredRun]:
        return runs | beam.ParDo(_PrebuildDoFn(self._context)) if is_local_runner(runs.pipeline.options) else runs


@dataclass
class _Stream:
    """The runs of one video stream, which arrive in any order and are sent in the order of their chunks."""

    checkpoint_name: str = field(default_factory=lambda: uuid.uuid4().hex)
    waiting_runs: dict[int, ScoredRun] = field(default_factory=dict)  # by chunk index
    next_index: int = 0
    last_call: Future[None] | None = None  # one thread makes the calls, so they finish in order


class _PrebuildDoFn(beam.DoFn):  # type: ignore[misc]
    def __init__(self, context: WorkerContext) -> None:
        self._context = context

    def setup(self) -> None:
        self._resources = ExitStack()

    def start_bundle(self) -> None:
        self._streams: dict[str, _Stream] = {}  # by video id
        self._executor = ThreadPoolExecutor(1)
        self._resources.callback(self._executor.shutdown, wait=False, cancel_futures=True)

    def process(self, run: ScoredRun) -> Iterator[ScoredRun]:
        chunk = run.task.chunk
        if chunk and self._should_prebuild(run):
            if not self._streams:
                pool = self._context.pool_handle.get_pool()
                self._run_in_worker = self._resources.enter_context(pool.reserve_worker())
            stream = self._streams.setdefault(run.task.source.id + chunk.stream_info.id_suffix, _Stream())
            run = replace(run, rows_checkpoint_name=stream.checkpoint_name)
            stream.waiting_runs[chunk.index] = run
            while stream.next_index in stream.waiting_runs:
                stream.last_call = self._executor.submit(self._send_run, stream.waiting_runs.pop(stream.next_index))
                stream.next_index += 1
        yield run

    def finish_bundle(self) -> None:
        """Wait only for the first unfinished stream. The commits of later ones build their rows in parallel."""
        for stream in self._streams.values():
            if stream.last_call and not stream.last_call.done():
                wait([stream.last_call])
                break
        self._resources.close()

    def teardown(self) -> None:
        self._resources.close()

    def _should_prebuild(self, run: ScoredRun) -> bool:
        """Return whether `run` has a checkpoint from this job, and its file has more chunks than can run at once."""
        task = run.task
        is_checkpointed = task.index_directory and run.checkpoint_name and task.plan.needs_analysis
        return bool(is_checkpointed) and 1 < self._context.pool_handle.get_pool().size < task.chunk_count

    def _send_run(self, run: ScoredRun) -> None:
        """Have the extra worker add `run`. The executor's one thread calls this."""
        try:
            with self._context.use_filesystems():
                self._run_in_worker(_PREBUILD_ROWS, run, timeout_seconds=BASE_TIMEOUT_SECONDS)
        except Exception:  # the commit builds the rows instead, and reports an error that recurs
            logging.getLogger(__name__).debug("%s: the rows could not be prebuilt", run.path, exc_info=True)
