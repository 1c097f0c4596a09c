"""Attaches groups to recurring identities at a lower threshold, with the other people in their videos as evidence."""

import numpy as np
from scipy import sparse, special

from facetracks.models.arrays import FloatArray, Indices, Mask
from facetracks.transforms.identification.linkage import Groups, score_pairs
from facetracks.transforms.identification.neighbors import find_neighbors
from facetracks.transforms.identification.similarity import get_score_deviation
from facetracks.transforms.tables.embeddings import Calibration

_MAX_ROUNDS = 6  # an identity that has grown has a better centroid, and more companions
_CANDIDATE_COUNT = 5
_MIN_RECURRING_VIDEOS = 3
_MIN_RECURRING_QUALITY = 0.5
_MAX_CAST_SIZE = 50  # a video with more recurring identities, such as a stream, says little about any of them
_MIN_QUALITY = 0.14  # poorer tracks are mostly backs of heads, which resemble the wrong person
_MAX_WEIGHT = 12.0  # a group with this total quality has had a fair comparison, and gets no margin
_EXPECTED_FALSE_MATCHES = 0.1  # per group, among all identities that its context predicts
# In deviations of the score.
_MAX_MARGIN = 1.8  # by which the threshold can be lowered for a group without weight
_POOR_MARGIN = 0.75  # the same, for a group below `_MIN_QUALITY`
_MIN_LEAD = 0.6  # of the best identity over one that is known to differ from it


def attach_to_expected_identities(
    groups: Groups, memberships: Indices, is_new: Mask, calibration: Calibration, min_score: float
) -> Indices:
    """Merge new groups into identities that are likely in their videos. Return each group's target, or itself.

    `memberships` has a (group, video) row for each video of each group. The false match rate for an identity is
    proportional to its prior probability. Strangers have no context, and so must reach `min_score`.
    """
    targets = np.arange(len(groups))
    is_movable = is_new.copy()
    shape = len(groups), memberships[:, 1].max() + 1
    for _ in range(_MAX_ROUNDS):
        coordinates = targets[memberships[:, 0]], memberships[:, 1]
        videos = sparse.csr_array((np.ones(len(memberships), bool), coordinates), shape)
        matches = _find_matches(groups, videos, np.flatnonzero(is_movable), calibration, min_score)
        parents = np.arange(len(groups))
        has_grown = np.zeros(len(groups), bool)
        for source, target in matches:
            if parents[target] == target and not has_grown[source] and groups.can_merge(target, source):
                groups.merge(target, source)
                parents[source] = target
                has_grown[target] = True
                is_movable[source] = False
        if not has_grown.any():
            break
        targets = parents[targets]
    return targets


def _find_matches(
    groups: Groups, videos: sparse.csr_array, sources: Indices, calibration: Calibration, min_score: float
) -> list[tuple[int, int]]:
    """Return each of `sources` that has a match, with that identity, best first. `videos` is (groups, videos)."""
    video_counts = videos.sum(axis=1)
    is_recurring = (video_counts >= _MIN_RECURRING_VIDEOS) & (groups.weights >= _MIN_RECURRING_QUALITY * groups.sizes)
    recurring = np.flatnonzero(is_recurring)
    if not len(recurring) or not len(sources):
        return []
    neighbors = find_neighbors(groups.means[recurring], groups.means[sources], min(_CANDIDATE_COUNT, len(recurring)))
    candidates = recurring[neighbors]
    scores = score_pairs(groups, sources.repeat(neighbors.shape[1]), candidates.ravel(), calibration)
    scores = np.where((neighbors < 0) | (candidates == sources[:, None]), -np.inf, scores.reshape(neighbors.shape))

    deviation = get_score_deviation(calibration)
    margins = _MAX_MARGIN * np.maximum(1 - groups.weights / _MAX_WEIGHT, 0)
    margins[groups.weights < _MIN_QUALITY * groups.sizes] = _POOR_MARGIN
    # Recurring identities share videos, and so predict each other. Only poor views of one keep their margin.
    margins[is_recurring] *= (1 - groups.weights / groups.sizes)[is_recurring] / (1 - _MIN_RECURRING_QUALITY)
    is_match = scores >= min_score - deviation * margins[sources, None]
    is_match &= video_counts[candidates] >= video_counts[sources, None]
    rows, columns = np.nonzero(is_match)
    priors = _compute_priors(videos, is_recurring, sources[rows], candidates[rows, columns])
    min_scores = -special.ndtri(_EXPECTED_FALSE_MATCHES * priors) * deviation
    is_match[rows, columns] = scores[rows, columns] >= np.minimum(min_scores, min_score)

    matches = []
    for row in np.flatnonzero(is_match.any(axis=1)).tolist():
        source = int(sources[row])
        ranked = sorted(zip(scores[row].tolist(), candidates[row].tolist(), is_match[row].tolist()), reverse=True)
        if allowed := [candidate for candidate in ranked if groups.can_merge(candidate[1], source)]:
            (score, target, is_accepted), *others = allowed
            rivals = (other for other_score, other, _ in others if other_score > score - _MIN_LEAD * deviation)
            if is_accepted and all(groups.can_merge(target, rival) for rival in rivals):
                matches.append((score, source, target))
    return [(source, target) for _, source, target in sorted(matches, reverse=True)]


def _compute_priors(videos: sparse.csr_array, is_recurring: Mask, sources: Indices, targets: Indices) -> FloatArray:
    """Return the probability that a random walk from each of `sources` ends at its element of `targets`.

    The walk has two steps, each to one of the group's videos and then to a recurring identity there.
    """
    casts = sparse.csr_array(videos.T.multiply(is_recurring))
    cast_sizes = casts.sum(axis=1)
    to_identity = sparse.diags_array((cast_sizes <= _MAX_CAST_SIZE) / np.maximum(cast_sizes, 1)) @ casts
    steps = sparse.csr_array(sparse.diags_array(1 / np.maximum(videos.sum(axis=1), 1)) @ videos @ to_identity)
    steps.sort_indices()  # for a binary search in the lookup
    first_steps = steps[sources].tocoo()
    if not first_steps.nnz:
        return np.zeros(len(sources))
    second_steps = steps[first_steps.col, targets[first_steps.row]]
    return np.bincount(first_steps.row, first_steps.data * second_steps, len(sources))
