"""Everything that depends on the Beam runner."""

from facetracks.pipelines.runners.beam_import import import_beam
from facetracks.pipelines.runners.dask import import_dask_runner
from facetracks.pipelines.runners.launcher import run_pipeline
from facetracks.pipelines.runners.names import is_local_runner_name
from facetracks.pipelines.runners.options import beam_options, create_job_options, enable_streaming

__all__ = [
    "beam_options",
    "create_job_options",
    "enable_streaming",
    "import_beam",
    "import_dask_runner",
    "is_local_runner_name",
    "run_pipeline",
]
