"""`facetracks identify`: group the tracks of an index into identities."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from facetracks.pipelines.index_access import open_index
from facetracks.pipelines.runners import create_job_options, run_pipeline
from facetracks.transforms import storage
from facetracks.transforms.core.errors import UsageError
from facetracks.transforms.execution.worker_pool import get_cpu_count, open_worker_pool
from facetracks.transforms.identification import WORKER_MODULE
from facetracks.transforms.identification.embedder_selection import select_embedder
from facetracks.transforms.identification.job_result import JobResult, read_job_result
from facetracks.transforms.identification.track_rows import NO_ID, get_identity_ids
from facetracks.transforms.tables.catalog import load_catalog
from facetracks.transforms.tables.embeddings import FileStats, read_search_index, stat_embeddings
from facetracks.transforms.tables.identities import read_identities
from facetracks.transforms.tables.index_directory import IndexDirectory


@dataclass
class Identified:
    """The result of `identify`. The counts are those of the whole index, unless they say otherwise."""

    track_count: int
    unidentified_track_count: int  # too poor to judge
    identity_count: int
    new_identity_count: int  # created by this job
    similar_ids: list[tuple[int, int]] = field(default_factory=list)  # earlier identities that the new tracks link
    failed: list[tuple[str, str]] = field(default_factory=list)  # source path and error message

    @property
    def ok(self) -> bool:
        return not self.failed


def identify(
    index: storage.PathLike,
    *,
    embedder: storage.PathLike | None = None,
    regroup: bool = False,
    processes: int | None = None,
    beam_arguments: Sequence[str] = (),
    progress: Callable[[float], object] | None = None,
) -> Identified:
    """Give the tracks of `index` an `identity_id`, from its thumbnails. Tracks that have one keep it.

    `embedder` is an ONNX model or "bundled", and by default the one that the index last used. With another embedder,
    or with `regroup`, the tracks that a user has not labeled are grouped again. A damaged video raises no exception:
    it is listed in the result's `failed`. `progress` is called with the fraction of the videos that are embedded.
    """
    if processes is not None and processes < 1:
        raise UsageError(f"processes (--workers) must be at least 1, got {processes}")
    with open_index(index, beam_arguments) as index_directory:
        sources = load_catalog(index_directory).sources
        embedder_id = select_embedder(index_directory, embedder)
        previous = read_identities(index_directory.path)
        first_new_id = previous.next_id
        grouped_stats = _read_grouped_stats(index_directory, embedder_id) if previous.embedder_id == embedder_id else {}
        del previous
        file_stats = stat_embeddings(index_directory.path)
        pending_ids = [
            source_id
            for source_id, source in sources.items()
            if source.is_stream or source_id not in file_stats or file_stats[source_id] != grouped_stats.get(source_id)
        ]
        result = JobResult({}, [])
        if pending_ids or regroup or grouped_stats.keys() != sources.keys():
            _run_job(index_directory, pending_ids, embedder, regroup, processes, beam_arguments, progress)
            result = read_job_result(index_directory.path)
        rows = read_identities(index_directory.path).rows

    track_ids = get_identity_ids(rows)[np.array(rows["track_id"].is_valid(), bool)]
    identity_ids = np.setdiff1d(track_ids, [NO_ID])
    return Identified(
        track_count=len(track_ids),
        unidentified_track_count=int(np.count_nonzero(track_ids == NO_ID)),
        identity_count=len(identity_ids),
        new_identity_count=int(np.count_nonzero(identity_ids >= first_new_id)),
        similar_ids=result.similar_ids,
        failed=[(sources[key].location.path, error) for key, error in sorted(result.errors.items()) if key in sources],
    )


def _read_grouped_stats(index_directory: IndexDirectory, embedder_id: str) -> FileStats:
    """Return the files of `embeddings` that the last job grouped."""
    search_index = read_search_index(index_directory.path)
    return search_index.file_stats if search_index and search_index.embedder_id == embedder_id else {}


def _run_job(
    index_directory: IndexDirectory,
    source_ids: list[str],
    embedder: storage.PathLike | None,
    regroup: bool,
    processes: int | None,
    beam_arguments: Sequence[str],
    progress: Callable[[float], object] | None,
) -> None:
    with open_worker_pool(processes or get_cpu_count(), WORKER_MODULE):  # the workers start while this imports Beam
        pipeline_options = create_job_options(beam_arguments)
        import apache_beam as beam

        from facetracks.transforms.execution.events import subscribe
        from facetracks.transforms.identify_tracks import IdentifyTracks, get_progress_topic

        completed_counts = itertools.count(1)

        def report_progress(_source_id: str) -> None:
            if progress:
                progress(next(completed_counts) / len(source_ids))

        transform = IdentifyTracks(index_directory.path, embedder=embedder, regroup=regroup, processes=processes)
        with subscribe(get_progress_topic(index_directory), report_progress):
            run_pipeline(pipeline_options, beam.Create(source_ids, reshuffle=False) | transform)
