"""Beam's `PipelineOptions` for each runner."""

from collections.abc import Sequence
from typing import Any

from facetracks.pipelines.runners.beam_import import import_beam
from facetracks.pipelines.runners.dask import get_dask_arguments
from facetracks.pipelines.runners.direct import get_direct_arguments
from facetracks.pipelines.runners.flink import get_flink_arguments
from facetracks.pipelines.runners.names import is_local_runner_name, normalize_runner_name
from facetracks.transforms.core.errors import UsageError
from facetracks.transforms.execution.worker_pool import get_cpu_count

_MAX_LOCAL_THREADS = 8  # FnApiRunner takes 0.1 s to start each


def beam_options(arguments: Sequence[str] = (), processes: int | None = None) -> Any:
    """Return Beam's `PipelineOptions` for its command-line `arguments`, with a safe local default.

    Unless `arguments` name a cluster runner, this selects FnApiRunner's in_memory mode, which downloads nothing and
    opens no socket. For Dask and Flink it queries the cluster's size and fills in defaults. `processes` is the number
    of worker processes per machine; the default is one per core.
    """
    import_beam()
    from facetracks.transforms.execution.context import FacetracksOptions

    options = _create_options(arguments, thread_count=min(processes or get_cpu_count(), _MAX_LOCAL_THREADS))
    if processes:
        options.view_as(FacetracksOptions).facetracks_processes = processes
    return options


def create_job_options(arguments: Sequence[str]) -> Any:
    """Return options for a pipeline without user steps, where one runner thread keeps all worker processes busy."""
    import_beam()
    from apache_beam.options.pipeline_options import StandardOptions, TypeOptions

    options = _create_options(arguments, thread_count=1)
    if is_local_runner_name(options.view_as(StandardOptions).runner):
        options.view_as(TypeOptions).pipeline_type_check = False  # it would only add start-up time
    return options


def enable_streaming(options: Any) -> Any:
    """Prepare `options` for an unbounded pipeline. Raise `UsageError` if the runner cannot run one."""
    from apache_beam.options.pipeline_options import StandardOptions

    standard_options = options.view_as(StandardOptions)
    if normalize_runner_name(standard_options.runner) in ("dask", "spark"):
        raise UsageError(f"{standard_options.runner.rpartition('.')[2]} cannot run an unbounded pipeline: use Flink")
    standard_options.streaming = not is_local_runner_name(standard_options.runner)
    return options


def _create_options(arguments: Sequence[str], thread_count: int) -> Any:
    from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions

    runner = PipelineOptions(list(arguments)).view_as(StandardOptions).runner
    if is_local_runner_name(runner):
        arguments = get_direct_arguments(arguments, thread_count)
    elif normalize_runner_name(runner) == "dask":
        arguments = get_dask_arguments(arguments)
    elif normalize_runner_name(runner) == "flink":
        arguments = get_flink_arguments(arguments)
    return PipelineOptions(list(arguments))
