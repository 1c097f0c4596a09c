"""Options for DaskRunner."""

import importlib
from collections.abc import Sequence

from facetracks.transforms.core.errors import UsageError

_RUNNER_MODULE = "apache_beam.runners.dask.dask_runner"
_PARTITIONS_PER_THREAD = 8  # partitions differ in cost, and Dask needs several per thread to balance them
_CONNECT_TIMEOUT_SECONDS = 10


def import_dask_runner() -> None:
    """Import DaskRunner, which registers its options with Beam."""
    try:
        importlib.import_module(_RUNNER_MODULE)
    except ImportError:
        raise UsageError("DaskRunner needs the dask extra: pip install '.[dask]'") from None


def get_dask_arguments(arguments: Sequence[str]) -> list[str]:
    """Return `arguments` with the runner's full name and, by default, a partition count that fits the cluster."""
    import_dask_runner()
    from apache_beam.options.pipeline_options import PipelineOptions
    from distributed import Client

    values = PipelineOptions(list(arguments)).get_all_options()
    if not values["address"] and not values["scheduler_file"]:
        raise UsageError("DaskRunner needs --dask_client_address or --dask_scheduler_file")
    with Client(values["address"], scheduler_file=values["scheduler_file"], timeout=_CONNECT_TIMEOUT_SECONDS) as client:
        thread_count = max(sum(client.nthreads().values()), 2)

    dask_arguments = [*arguments, f"--runner={_RUNNER_MODULE}.DaskRunner"]
    if not values["npartitions"] and not values["partition_size"]:
        dask_arguments.append(f"--dask_npartitions={_PARTITIONS_PER_THREAD * thread_count}")
    return dask_arguments
