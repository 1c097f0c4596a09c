"""`ParallelFlatMap`: a `FlatMap` whose function waits for worker processes."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

import apache_beam as beam
from apache_beam.utils.windowed_value import WindowedValue

from facetracks.transforms.execution.context import WorkerContext, is_local_runner

type FlatMapFunction = Callable[[Any], Iterable[Any]]
type KeyFunction = Callable[[Any], str]

_CALLS_PER_WORKER = 2  # one running and one queued, so that no worker idles between calls


class ParallelFlatMap(beam.PTransform):  # type: ignore[misc]
    """Applies `function` with the job's worker pool open and its storage options in use. Output order is arbitrary.

    With `key`, which must be unique per element, a cluster first redistributes the elements over its workers.
    """

    def __init__(self, function: FlatMapFunction, context: WorkerContext, key: KeyFunction | None = None) -> None:
        super().__init__()
        self._function = function
        self._context = context
        self._key = key

    def expand(self, elements: beam.PCollection[Any]) -> beam.PCollection[Any]:
        if is_local_runner(elements.pipeline.options):
            return elements | "Run" >> beam.ParDo(_ConcurrentBundleDoFn(self._function, self._context))
        if self._key:
            elements = redistribute(elements, self._key)
        return elements | "Run" >> beam.ParDo(WorkerPoolDoFn(self._function, self._context))


def redistribute(elements: beam.PCollection[Any], key: KeyFunction) -> beam.PCollection[Any]:
    """Spread `elements` over a cluster's workers. The local runner shares one pool, and needs no shuffle."""
    pipeline = elements.pipeline
    if is_local_runner(pipeline.options):
        return elements
    dask_partition_count = pipeline.options.get_all_options().get("npartitions")
    if not dask_partition_count:
        return elements | beam.Reshuffle()
    # On Dask, `Reshuffle` does nothing, and a collection gains partitions only from `Flatten`.
    empty_partitions = pipeline | beam.Create([[]] * dask_partition_count) | "Empty partitions" >> beam.FlatMap(list)
    return (
        (elements, empty_partitions)
        | beam.Flatten()
        | beam.WithKeys(key).with_output_types(tuple[str, Any])
        | beam.GroupByKey()
        | "Ungroup" >> beam.FlatMapTuple(lambda _, group: group)
    )


def find_upstream_functions(elements: beam.PCollection[Any]) -> Iterator[FlatMapFunction]:
    """Yield the function of each `ParallelFlatMap` upstream of `elements`, as the object that will be pickled."""
    pending_collections = [elements]
    visited_steps = set()
    while pending_collections:
        step = pending_collections.pop().producer
        if step is not None and step not in visited_steps:
            visited_steps.add(step)
            pending_collections += step.inputs
            if isinstance(step.transform, beam.ParDo) and isinstance(step.transform.fn, WorkerPoolDoFn):
                yield step.transform.fn.function


class WorkerPoolDoFn(beam.DoFn):  # type: ignore[misc]
    """Applies `function` to one element at a time, and keeps the worker pool open from `setup` to `teardown`."""

    def __init__(self, function: FlatMapFunction, context: WorkerContext) -> None:
        self.function = function
        self._context = context

    def setup(self) -> None:
        self._release_pool = self._context.pool_handle.acquire()

    def process(self, element: Any) -> Iterator[Any]:
        yield from self._apply_function(element)

    def teardown(self) -> None:
        self._release_pool()

    def _apply_function(self, element: Any) -> list[Any]:
        with self._context.use_filesystems():
            return list(self.function(element))


class _ConcurrentBundleDoFn(WorkerPoolDoFn):
    """Overlaps the calls of one bundle, so that one runner thread keeps every worker process busy.

    FnApiRunner assigns elements to its threads in advance, so more threads would not balance the load.
    """

    def setup(self) -> None:
        super().setup()
        self._max_pending_calls = _CALLS_PER_WORKER * self._context.pool_handle.get_pool().size
        self._executor = ThreadPoolExecutor(self._max_pending_calls)

    def start_bundle(self) -> None:
        self._pending_calls: dict[Future[list[Any]], WindowedValue] = {}

    def process(self, element: Any, windowed_value: Any = beam.DoFn.WindowedValueParam) -> Iterator[Any]:
        yield from self._wait_for_calls(self._max_pending_calls - 1)
        self._pending_calls[self._executor.submit(self._apply_function, element)] = windowed_value

    def finish_bundle(self) -> Iterator[Any]:
        yield from self._wait_for_calls(0)

    def teardown(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)
        super().teardown()

    def _wait_for_calls(self, max_pending_calls: int) -> Iterator[WindowedValue]:
        """Yield the results of finished calls, each in its input's window, until few enough calls are pending."""
        while len(self._pending_calls) > max_pending_calls:
            finished_calls, _ = wait(self._pending_calls, return_when=FIRST_COMPLETED)
            for call in finished_calls:
                windowed_value = self._pending_calls.pop(call)
                yield from map(windowed_value.with_value, call.result())
