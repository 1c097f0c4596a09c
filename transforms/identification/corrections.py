"""A user's changes to `identities`. Each confirms the rows that it concerns, which `identify` then never changes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from facetracks.models.arrays import Indices, Mask
from facetracks.transforms.core.errors import UsageError
from facetracks.transforms.identification.track_rows import get_identity_ids, set_identity_ids
from facetracks.transforms.tables.identities import Identities
from facetracks.transforms.tables.identity_names import get_names


def set_name(identities: Identities, identity_id: int, name: str | None) -> Identities:
    """Name an identity, or with None remove its name. The caller first merges any other identity that has `name`."""
    ids = get_identity_ids(identities.rows)
    names = {key: value for key, value in (get_names(identities.rows) | {identity_id: name}).items() if value}
    return _update_rows(identities, ids, names, (ids == identity_id) & (name is not None))


def merge_identities(identities: Identities, identity_ids: Sequence[int], name: str | None) -> Identities:
    """Merge `identity_ids` into the first. Without `name`, raise `UsageError` if they have different names."""
    names = get_names(identities.rows)
    existing_names = list(dict.fromkeys(names.pop(key) for key in identity_ids if key in names))
    if name is None and len(existing_names) > 1:
        raise UsageError(f"the identities have the names {', '.join(map(repr, existing_names))}: give name (--name)")
    target_id, *source_ids = identity_ids
    if name := name or next(iter(existing_names), None):
        names[target_id] = name
    ids = get_identity_ids(identities.rows)
    is_merged = np.isin(ids, identity_ids)
    merged_ids = record_merges(identities.merged_ids, dict.fromkeys(source_ids, target_id))
    return _update_rows(
        replace(identities, merged_ids=merged_ids), np.where(is_merged, target_id, ids), names, is_merged
    )


def move_tracks(identities: Identities, is_moved: Mask, identity_id: int | None) -> Identities:
    """Move rows to `identity_id`, or with None to a new identity, whose id is `identities.next_id`.

    The identities that they leave are confirmed too, which keeps them apart from the target.
    """
    ids = get_identity_ids(identities.rows)
    if identity_id is None:
        identity_id = identities.next_id
        identities = replace(identities, next_id=identity_id + 1)
    new_ids = np.where(is_moved, identity_id, ids)
    is_affected = np.isin(new_ids, [identity_id, *np.unique(ids[is_moved])])
    return _update_rows(identities, new_ids, get_names(identities.rows), is_affected)


def record_merges(merged_ids: Mapping[int, int], successors: Mapping[int, int]) -> dict[int, int]:
    """Add `successors` to `merged_ids`, so that each old id refers directly to a current one."""
    return {old_id: successors.get(new_id, new_id) for old_id, new_id in merged_ids.items()} | dict(successors)


def _update_rows(identities: Identities, ids: Indices, names: Mapping[int, str], is_confirmed: Mask) -> Identities:
    rows = set_identity_ids(identities.rows, ids, names)
    confirmations = pc.and_(pc.or_(rows["is_confirmed"], is_confirmed), rows["identity_id"].is_valid())
    return replace(identities, rows=rows.set_column(4, "is_confirmed", confirmations))
