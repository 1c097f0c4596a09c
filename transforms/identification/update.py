"""The last step of `identify`, which brings the search index and `identities` up to date with `embeddings`."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facetracks.transforms.identification.assignment import assign_identities
from facetracks.transforms.identification.embedders import is_bundled, load_selected_embedder
from facetracks.transforms.identification.job_result import JobResult, write_job_result
from facetracks.transforms.identification.neighbors import set_thread_count
from facetracks.transforms.identification.similarity import BUNDLED_CALIBRATION, calibrate_embedder
from facetracks.transforms.identification.track_rows import iterate_videos
from facetracks.transforms.tables.catalog import load_catalog
from facetracks.transforms.tables.commit_log import get_source_id
from facetracks.transforms.tables.embeddings import (
    CODE_SCALE,
    EMBEDDINGS_SCHEMA,
    SearchIndex,
    read_embeddings,
    read_search_index,
    stat_embeddings,
    write_search_index,
)
from facetracks.transforms.tables.identities import (
    Identities,
    lock_identities,
    update_identities,
)
from facetracks.transforms.tables.index_directory import IndexDirectory


def update_index(
    index_directory: IndexDirectory, embedder_id: str, regroup: bool, errors: Mapping[str, str], thread_count: int
) -> JobResult:
    """Group the tracks that have embeddings. `errors`, by source id, are stored with the result. Repeating is safe."""
    set_thread_count(thread_count)
    index_path = index_directory.path
    result = JobResult(dict(errors), [])
    with lock_identities(index_path):
        source_ids = load_catalog(index_directory).sources.keys()
        search_index = _build_search_index(index_path, embedder_id, set(source_ids))

        def assign(stored: Identities) -> Identities:
            identities, result.similar_ids[:] = assign_identities(stored, search_index, source_ids, regroup)
            return identities

        update_identities(index_path, assign)
        write_search_index(index_path, search_index)  # last, since it tells the next job that there is nothing to do
        write_job_result(index_path, result)
    return result


def _build_search_index(index_path: str, embedder_id: str, source_ids: set[str]) -> SearchIndex:
    """Return the stored search index, with the rows of the files of `embeddings` that have changed read again."""
    file_stats = {key: stat for key, stat in stat_embeddings(index_path).items() if key in source_ids}
    dimension = load_selected_embedder(index_path, embedder_id).dimension
    tables_by_source: dict[str, list[pa.Table]] = {}
    stored = read_search_index(index_path)
    if stored and stored.embedder_id == embedder_id:
        tables_by_source = {key: [] for key, stat in file_stats.items() if stored.file_stats.get(key) == stat}
        for video_id, rows in iterate_videos(stored.tracks):
            tables_by_source.get(get_source_id(video_id), []).append(stored.tracks[rows])
    for source_id in file_stats.keys() - tables_by_source.keys():
        if (embeddings := read_embeddings(index_path, source_id, embedder_id)) is not None:
            tables_by_source[source_id] = [_encode_rows(embeddings, dimension)]

    tables = (table for source_id in sorted(tables_by_source) for table in tables_by_source[source_id])
    tracks = pa.concat_tables([_encode_rows(EMBEDDINGS_SCHEMA.empty_table(), dimension), *tables]).combine_chunks()
    calibration = BUNDLED_CALIBRATION if is_bundled(embedder_id) else calibrate_embedder(tracks)
    return SearchIndex(tracks, embedder_id, calibration, {key: file_stats[key] for key in tables_by_source})


def _encode_rows(embeddings: pa.Table, dimension: int) -> pa.Table:
    """Convert rows of `embeddings` to rows of the search index."""
    codes = np.zeros((len(embeddings), dimension), np.int8)
    vectors = pc.list_flatten(embeddings["embedding"]).to_numpy().reshape(-1, dimension)
    codes[np.array(embeddings["embedding"].is_valid(), bool)] = np.rint(vectors * CODE_SCALE)
    tracks = embeddings.drop_columns(["frame", "embedding"]).replace_schema_metadata()
    return tracks.append_column("code", pa.FixedSizeListArray.from_arrays(pa.array(codes.ravel()), dimension))
