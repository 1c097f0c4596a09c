"""Runs a pipeline to completion, and cancels a cluster job that is interrupted."""

import contextlib
import re
import threading
from typing import Any

from facetracks.pipelines.runners.flink import cancel_flink_job
from facetracks.pipelines.runners.names import normalize_runner_name

_STOP_POLL_SECONDS = 0.2
_MAX_MESSAGE_LENGTH = 500


def run_pipeline(options: Any, transform: Any, stop: threading.Event | None = None) -> None:
    """Run a pipeline that consists of `transform`. Raise `OSError` if a cluster job fails.

    A cluster job is canceled when `stop` is set, or when this call is interrupted.
    """
    import apache_beam as beam

    from facetracks.transforms.execution.context import is_local_runner, preserve_file_system_options
    from facetracks.transforms.execution.local_pipeline import run_local_pipeline

    with preserve_file_system_options():
        pipeline = beam.Pipeline(options=options)
        pipeline | transform
        if is_local_runner(options):
            run_local_pipeline(pipeline)
        else:
            _run_on_cluster(pipeline, options, stop or threading.Event())


def _run_on_cluster(pipeline: Any, options: Any, stop: threading.Event) -> None:
    """`options` must be the caller's. A portable runner clears the runner's name in the pipeline's copy."""
    result = None
    finished = threading.Event()

    def cancel_on_stop() -> None:
        while not finished.wait(_STOP_POLL_SECONDS):
            if stop.is_set():
                _cancel_job(options, result)

    threading.Thread(target=cancel_on_stop, daemon=True).start()
    try:
        result = pipeline.run()
        result.wait_until_finish()
    except Exception as error:
        if not stop.is_set():
            raise OSError(f"the job failed on the cluster: {_get_root_cause(error)}") from error
    finally:
        finished.set()
        _cancel_job(options, result)


def _get_root_cause(error: Exception) -> str:
    """Return the last exception line in the remote tracebacks that a runner puts in its message."""
    exception_lines = re.findall(r"^\S*(?:Error|Exception)\b.*", str(error), re.MULTILINE)
    cause = exception_lines[-1] if exception_lines else str(error).rpartition("FAILED: ")[2]
    return (cause or repr(error))[:_MAX_MESSAGE_LENGTH]


def _cancel_job(options: Any, result: Any) -> None:
    """Cancel the job if it is still running."""
    values = options.get_all_options()
    runner = normalize_runner_name(values["runner"])
    with contextlib.suppress(Exception):  # the cluster may be down
        if runner == "flink":
            cancel_flink_job(values["flink_master"], values["job_name"])
        elif runner == "dask":
            result.client.close()
        elif result.state != "DONE":
            result.cancel()
