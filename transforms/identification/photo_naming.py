"""Names identities from a user's photos of known people."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from facetracks.models.arrays import FloatArray
from facetracks.transforms.identification.corrections import merge_identities
from facetracks.transforms.identification.search import IdentityMatch, TrackSearch
from facetracks.transforms.identification.similarity import get_score_deviation
from facetracks.transforms.tables.embeddings import SearchIndex
from facetracks.transforms.tables.identities import Identities
from facetracks.transforms.tables.identity_names import find_named_id, get_names

_MIN_LEAD = 1.0  # in deviations of the score: how much better the best name must match an identity than the next


class Naming(NamedTuple):
    identities: Identities
    named_ids: list[int]
    unmatched: list[tuple[str, str]]  # a name, and why no identity has it


def name_matching_identities(
    index_path: str,
    search_index: SearchIndex,
    identities: Identities,
    embeddings_by_name: Mapping[str, Sequence[FloatArray]],
) -> Naming:
    """Give each name to the identities that match its photos, and merge those. An existing name is never replaced."""
    search = TrackSearch.from_index(index_path, search_index, identities)
    people = {name: np.mean(embeddings, axis=0) for name, embeddings in embeddings_by_name.items() if embeddings}
    matches_by_name: dict[str, list[IdentityMatch]] = {}
    if people:
        means = np.array(list(people.values()))
        matches_by_name = dict(zip(people, search.match_identities(means, search.find_nearest_tracks(means))))
    scores_by_id: dict[int, dict[str, float]] = defaultdict(dict)
    for name, matches in matches_by_name.items():
        for match in matches:
            scores_by_id[match.identity_id][name] = match.score

    min_lead = _MIN_LEAD * get_score_deviation(search_index.calibration)
    stored_names = get_names(identities.rows)
    named_ids = []
    unmatched = []
    for name in embeddings_by_name:
        namesake_id = find_named_id(stored_names, name)
        ids = [] if namesake_id is None else [namesake_id]
        reasons = []
        for match in matches_by_name.get(name, ()):
            if match.identity_id == namesake_id:
                continue
            scores = scores_by_id[match.identity_id]
            rivals = [other for other, score in scores.items() if other != name and score > match.score - min_lead]
            if match.identity_id in stored_names:
                reasons.append(f"it matches identity {match.identity_id}, named {stored_names[match.identity_id]!r}")
            elif rivals:
                reasons.append(f"it matches identity {match.identity_id}, but so does {rivals[0]!r}")
            elif namesake_id is not None and name not in scores_by_id[namesake_id]:
                reasons.append(f"it matches identity {match.identity_id}, but identity {namesake_id} has the name")
            else:
                ids.append(match.identity_id)
        if ids and (len(ids) > 1 or name in scores_by_id[ids[0]]):
            identities = merge_identities(identities, ids, name)
            named_ids.append(ids[0])
        else:
            unmatched.append((name, next(iter(reasons), "nobody matches" if name in people else "no usable photo")))
    return Naming(identities, named_ids, unmatched)
