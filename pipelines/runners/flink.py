"""Options for FlinkRunner, and calls to Flink's REST API."""

import uuid
from collections.abc import Sequence
from typing import Any

from facetracks.transforms.core.errors import UsageError

_STREAMING_RESTART_COUNT = 10**9  # by default a lost worker ends the job. Batch jobs use the cluster's own setting.
_REQUEST_TIMEOUT_SECONDS = 10


def get_flink_arguments(arguments: Sequence[str]) -> list[str]:
    """Return `arguments` with a unique job name, and defaults for restarts and parallelism."""
    from apache_beam.options.pipeline_options import PipelineOptions

    values = PipelineOptions(list(arguments)).get_all_options()
    master = values["flink_master"]
    if master == "[auto]":
        raise UsageError("FlinkRunner needs --flink_master")
    defaults = [
        f"--number_of_execution_retries={_STREAMING_RESTART_COUNT}",
        "--execution_retry_delay=2000",
        "--experiments=disable_logging_submission_environment",
    ]
    if values["parallelism"] < 1 and master != "[local]":
        free_slot_count = _send_request(master, "overview").get("slots-available", 0)
        defaults.append(f"--parallelism={max(free_slot_count, 1)}")
    job_name = f"{values['job_name'] or 'facetracks'}-{uuid.uuid4().hex[:8]}"  # `cancel_flink_job` finds it by name
    return [*defaults, *arguments, f"--job_name={job_name}"]


def cancel_flink_job(master: str, job_name: str) -> None:
    """Cancel the job if it is running. This bypasses Beam's job server, which Ctrl-C terminates first."""
    for job in _send_request(master, "jobs/overview")["jobs"]:
        if job["name"] == job_name and job["end-time"] < 0:
            _send_request(master, f"jobs/{job['jid']}", "PATCH")


def _send_request(master: str, path: str, method: str = "GET") -> Any:
    import requests

    base_url = master if "://" in master else f"http://{master}"
    try:
        return requests.request(method, f"{base_url}/{path}", timeout=_REQUEST_TIMEOUT_SECONDS).json()
    except OSError as error:
        raise OSError(f"cannot connect to a Flink cluster at {master}") from error
