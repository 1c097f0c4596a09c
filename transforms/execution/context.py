"""The link from a Beam step to the worker processes and object stores of the machine that runs it."""

import argparse
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any

import apache_beam as beam
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions

from facetracks.transforms import storage
from facetracks.transforms.execution.worker_pool import WorkerPoolHandle


class FacetracksOptions(PipelineOptions):  # type: ignore[misc]
    @classmethod
    def _add_argparse_args(cls, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--facetracks_processes", type=int, help="Worker processes per machine.")


@dataclass(frozen=True)
class WorkerContext:
    """A picklable description of a job's worker pool and storage options."""

    pool_handle: WorkerPoolHandle
    storage_options: storage.StorageOptions = field(repr=False)

    @classmethod
    def from_pipeline(cls, pipeline: beam.Pipeline, processes: int | None) -> WorkerContext:
        pool_size = processes or pipeline.options.view_as(FacetracksOptions).facetracks_processes
        return cls(WorkerPoolHandle.from_size(pool_size), storage.get_storage_options(pipeline.options))

    def use_filesystems(self) -> AbstractContextManager[None]:
        """Apply `storage_options` (endpoints and credentials) to the calling thread, for a `with` block."""
        return storage.use_options(self.storage_options)

    def run_in_worker[Result](self, function: Callable[..., Result], *arguments: Any, timeout_seconds: float) -> Result:
        with self.use_filesystems():
            return self.pool_handle.get_pool().run(function, *arguments, timeout_seconds=timeout_seconds)


def is_local_runner(options: PipelineOptions) -> bool:
    """Return whether `options` select FnApiRunner, which runs every step in this process."""
    return bool(options.view_as(StandardOptions).runner == "FnApiRunner")


@contextmanager
def preserve_file_system_options() -> Iterator[None]:
    """Restore Beam's process-wide file system options, which the constructor of `beam.Pipeline` replaces."""
    options = FileSystems._pipeline_options
    try:
        yield
    finally:
        FileSystems.set_options(options)
