"""Gives groups of tracks their `identity_id`, so that ids, names and corrections last."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from facetracks.models.arrays import Indices, Mask
from facetracks.transforms.identification.corrections import record_merges
from facetracks.transforms.identification.grouping import group_tracks
from facetracks.transforms.identification.reindexing import carry_over_rows
from facetracks.transforms.identification.similarity import NO_GROUP
from facetracks.transforms.identification.track_rows import (
    NO_ID,
    TRACK_ORDER,
    get_identity_ids,
    is_from_sources,
    is_labeled,
    set_identity_ids,
)
from facetracks.transforms.tables.embeddings import SearchIndex
from facetracks.transforms.tables.identities import Identities
from facetracks.transforms.tables.identity_names import get_names


class Assignment(NamedTuple):
    identities: Identities
    similar_ids: list[tuple[int, int]]  # existing identities that new tracks link: the one that got them, and the other


def assign_identities(
    stored: Identities, search_index: SearchIndex, indexed_source_ids: Collection[str], regroup: bool
) -> Assignment:
    """Return the next version of `stored`. A track that has an id keeps it.

    With `regroup`, or another embedder, only labeled tracks are certain to. Each other id goes to the new group that
    has most of its tracks.
    """
    rows, other_rows = carry_over_rows(stored.rows, search_index.tracks, search_index.file_stats)
    other_rows = other_rows.filter(is_from_sources(other_rows, indexed_source_ids))
    previous_ids = get_identity_ids(rows)
    is_locked = is_labeled(rows)
    regroup = regroup or stored.embedder_id != search_index.embedder_id
    fixed_ids = np.where(is_locked, previous_ids, NO_ID) if regroup else previous_ids
    labels = group_tracks(search_index.tracks, search_index.calibration, fixed_ids, is_locked)

    group_ids = np.full(labels.max(initial=NO_GROUP) + 2, NO_ID)  # the last element is for `NO_GROUP`
    similar_ids = _inherit_fixed_ids(group_ids, labels, fixed_ids, is_locked)
    if regroup:
        _inherit_previous_ids(group_ids, labels, previous_ids, used_ids=set(np.unique(fixed_ids).tolist()))
    sizes = np.bincount(labels[labels != NO_GROUP], minlength=len(group_ids))
    new_groups = np.flatnonzero((group_ids == NO_ID) & (sizes > 0))
    group_ids[new_groups[np.argsort(-sizes[new_groups], kind="stable")]] = stored.next_id + np.arange(len(new_groups))
    ids = np.where(fixed_ids != NO_ID, fixed_ids, group_ids[labels])

    # An id that has lost all of its tracks refers to the identity that has most of them now.
    is_retired = ~np.isin(previous_ids, np.concatenate([ids, get_identity_ids(other_rows), [NO_ID]]))
    successors = dict(reversed(_rank_pairs(previous_ids, ids, is_retired & (ids != NO_ID))))
    rows = pa.concat_tables([set_identity_ids(rows, ids, get_names(stored.rows)), other_rows])
    identities = Identities(
        rows.sort_by(TRACK_ORDER) if len(other_rows) else rows,
        stored.next_id + len(new_groups),
        record_merges(stored.merged_ids, successors),
        search_index.embedder_id,
    )
    return Assignment(identities, similar_ids)


def _inherit_fixed_ids(
    group_ids: Indices, labels: Indices, fixed_ids: Indices, is_locked: Mask
) -> list[tuple[int, int]]:
    """Give each group the id of its locked or else its largest identity. Return it paired with each of the others."""
    group_ids[labels[is_locked]] = fixed_ids[is_locked]
    similar_ids = []
    for label, identity_id in _rank_pairs(labels, fixed_ids, fixed_ids != NO_ID):
        if group_ids[label] == NO_ID:
            group_ids[label] = identity_id
        elif group_ids[label] != identity_id:
            similar_ids.append((int(group_ids[label]), identity_id))
    return similar_ids


def _inherit_previous_ids(group_ids: Indices, labels: Indices, previous_ids: Indices, used_ids: set[int]) -> None:
    for label, identity_id in _rank_pairs(labels, previous_ids, (labels != NO_GROUP) & (previous_ids != NO_ID)):
        if group_ids[label] == NO_ID and identity_id not in used_ids:
            group_ids[label] = identity_id
            used_ids.add(identity_id)


def _rank_pairs(firsts: Indices, seconds: Indices, is_counted: Mask) -> list[tuple[int, int]]:
    """Return the distinct pairs of non-negative int32 values, most frequent first."""
    keys, counts = np.unique(firsts[is_counted] << 32 | seconds[is_counted], return_counts=True)
    return [divmod(key, 2**32) for key in keys[np.argsort(-counts, kind="stable")].tolist()]
