"""The outcome of `IdentifyTracks`. It is also stored, since a cluster returns no elements."""

import json
from typing import NamedTuple

from facetracks.transforms import storage
from facetracks.transforms.tables.identities import get_staging_directory


class JobResult(NamedTuple):
    errors: dict[str, str]  # by source id
    similar_ids: list[tuple[int, int]]  # see `Assignment`


def write_job_result(index_path: str, result: JobResult) -> None:
    storage.write_atomically(_get_path(index_path), json.dumps(result).encode(), get_staging_directory(index_path))


def read_job_result(index_path: str) -> JobResult:
    errors, similar_ids = json.loads(storage.read_bytes(_get_path(index_path)))
    return JobResult(errors, [(first, second) for first, second in similar_ids])


def _get_path(index_path: str) -> str:
    return storage.join_path(get_staging_directory(index_path), "result.json")
