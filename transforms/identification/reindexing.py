"""Carries the rows of `identities` over to the tracks of videos that were indexed again."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facetracks.models.arrays import Array, Indices
from facetracks.transforms import storage
from facetracks.transforms.identification.source_tables import SourceTables
from facetracks.transforms.identification.track_rows import (
    NO_ROW,
    TRACK_ORDER,
    find_unchanged_rows,
    get_anchors,
    is_from_sources,
    is_labeled,
    iterate_videos,
    take_rows,
)
from facetracks.transforms.tables.commit_log import get_source_id
from facetracks.transforms.tables.identities import (
    IDENTITIES_SCHEMA,
    Identities,
    get_identities_path,
    lock_identities,
    update_identities,
)
from facetracks.transforms.tables.index_directory import IndexDirectory

_MIN_TIME_OVERLAP = 0.5  # as a fraction of the shorter track
_MAX_CENTER_DISTANCE = 0.5  # in face heights


def transfer_identities(index_directory: IndexDirectory, source_ids: Collection[str]) -> None:
    """Update the rows of `source_ids`, whose tracks have been replaced. This needs no embeddings."""

    def transfer(stored: Identities) -> Identities:
        known_ids = set(map(get_source_id, pc.unique(stored.rows["video_id"]).to_pylist())).intersection(source_ids)
        if not known_ids:
            return stored
        tracks = pa.concat_tables(SourceTables(index_directory, key).read_tracks()[0] for key in sorted(known_ids))
        rows, other_rows = carry_over_rows(stored.rows, tracks, known_ids)
        return replace(stored, rows=pa.concat_tables([rows, other_rows]).sort_by(TRACK_ORDER))

    if source_ids and storage.exists(get_identities_path(index_directory.path)):
        with lock_identities(index_directory.path):
            update_identities(index_directory.path, transfer)


def carry_over_rows(stored_rows: pa.Table, tracks: pa.Table, source_ids: Collection[str]) -> tuple[pa.Table, pa.Table]:
    """Return a row of `identities` for each of `tracks`, which are all those of `source_ids`, and the other rows.

    A labeled row that matches no track stays with a null `track_id`, in case later settings detect that face again.
    """
    indices = _match_tracks(tracks, stored_rows)
    matched_rows = take_rows(stored_rows, indices)
    columns = {name: tracks[name] for name in ("video_id", "track_id", "anchor")}
    columns |= {name: matched_rows[name] for name in ("identity_id", "name")}
    rows = pa.table(columns | {"is_confirmed": matched_rows["is_confirmed"].fill_null(False)}, IDENTITIES_SCHEMA)

    is_replaced = is_from_sources(stored_rows, source_ids)
    is_dormant = is_replaced & is_labeled(stored_rows)
    is_dormant[indices[indices != NO_ROW]] = False
    dormant_rows = stored_rows.filter(is_dormant)
    dormant_rows = dormant_rows.set_column(1, "track_id", pa.nulls(len(dormant_rows), pa.int32()))
    return rows, pa.concat_tables([stored_rows.filter(~is_replaced), dormant_rows])


def _match_tracks(tracks: pa.Table, stored_rows: pa.Table) -> Indices:
    """Return the index of the row that is the same face as each track, or `NO_ROW`. A row may match several in turn."""
    indices = find_unchanged_rows(tracks, stored_rows)
    is_unmatched = np.ones(len(stored_rows), bool)
    is_unmatched[indices[indices != NO_ROW]] = False
    stored_ranges = dict(iterate_videos(stored_rows))
    anchors, stored_anchors = get_anchors(tracks), get_anchors(stored_rows)
    for video_id, rows in iterate_videos(tracks):
        stored_range = stored_ranges.get(video_id, slice(0, 0))
        candidates = stored_range.start + np.flatnonzero(is_unmatched[stored_range])
        if not len(candidates):
            continue
        candidate_anchors = {name: values[candidates] for name, values in stored_anchors.items()}
        pairs = []
        for index in rows.start + np.flatnonzero(indices[rows] == NO_ROW):
            scores = _score_anchors({name: values[index] for name, values in anchors.items()}, candidate_anchors)
            pairs += [(scores[position], index, candidates[position]) for position in np.flatnonzero(scores)]

        tracks_by_candidate: dict[int, list[int]] = {}
        starts, ends = anchors["start_time"], anchors["end_time"]
        for _, index, candidate in sorted(pairs, reverse=True):
            others = tracks_by_candidate.setdefault(candidate, [])
            is_simultaneous = any(starts[index] < ends[other] and starts[other] < ends[index] for other in others)
            if indices[index] == NO_ROW and not is_simultaneous:
                indices[index] = candidate
                others.append(index)
    return indices


def _score_anchors(anchor: dict[str, float], others: dict[str, Array]) -> Array:
    """Return how well each of `others` agrees with `anchor` in time and position, or 0 if it is another face."""
    overlaps = np.minimum(others["end_time"], anchor["end_time"]) - np.maximum(
        others["start_time"], anchor["start_time"]
    )
    shorter_durations = np.minimum(others["end_time"] - others["start_time"], anchor["end_time"] - anchor["start_time"])
    distances = np.hypot(others["x"] - anchor["x"], others["y"] - anchor["y"])
    max_distances = _MAX_CENTER_DISTANCE * np.minimum(others["height"], anchor["height"])
    is_same_face = (overlaps >= _MIN_TIME_OVERLAP * shorter_durations) & (distances < max_distances)
    return np.where(is_same_face, overlaps * (1 - distances / np.maximum(max_distances, 1e-6)), 0)
