"""Agglomerative clustering with constraints, on the graph of nearest neighbors."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from facetracks.models.arrays import FloatArray, Indices, Mask
from facetracks.transforms.identification.neighbors import find_neighbors
from facetracks.transforms.identification.similarity import MIN_RELIABLE_QUALITY, compute_norms
from facetracks.transforms.tables.embeddings import Calibration

_NEIGHBOR_COUNT = 8
_POOR_PAIR_DEVIATION = 0.7  # additional, for two groups of quality 0; fitted to the training dialogues
_SCORE_TOLERANCE = 0.03  # by which a merge may be out of order
_PAIRS_PER_BLOCK = 2**11  # so that their vectors fit in the CPU cache
# An inset or a mirror shows one person twice. A few of them must not keep two halves of a large identity apart.
_MIN_CERTAIN_SCORE = 0.85
_TRACKS_PER_SHARED_MOMENT = 20
_CONVERGED_FRACTION = 0.001  # a round that merges no more than this fraction of the searched groups is the last


@dataclass
class Groups:
    """Disjoint sets of tracks. Each attribute has an element per group."""

    means: FloatArray  # (n, dimension): the weighted mean of the tracks' embeddings
    weights: FloatArray  # the sum of the tracks' qualities
    sizes: Indices  # the number of tracks
    moments: list[set[int] | None]  # see `list_overlaps`; groups that share a moment are different people
    is_locked: Mask  # a user has labeled it, so it differs from every other locked group
    scopes: Indices  # only groups with the same value are merged

    def __len__(self) -> int:
        return len(self.weights)

    def select(self, indices: Indices) -> Groups:
        moments = [self.moments[index] for index in indices.tolist()]
        columns = self.means[indices], self.weights[indices], self.sizes[indices]
        return Groups(*columns, moments, self.is_locked[indices], self.scopes[indices])

    def is_reliable(self, indices: Indices | int) -> Mask:
        """Return whether groups are good enough to be identities. Poor images of different people look alike."""
        return np.asarray(self.weights[indices] >= MIN_RELIABLE_QUALITY * self.sizes[indices])

    def get_relative_deviation(self, firsts: Indices | int, seconds: Indices | int) -> FloatArray:
        """Return the factor by which poor quality widens the distribution of scores between different people."""
        first_deficit, second_deficit = (1 - self.weights[rows] / self.sizes[rows] for rows in (firsts, seconds))
        return np.asarray(1 + _POOR_PAIR_DEVIATION * first_deficit * second_deficit, np.float32)

    def can_merge(self, first: int, second: int, max_shared_moments: int = 0) -> bool:
        first_moments, second_moments = self.moments[first], self.moments[second]
        return (
            not (first_moments and second_moments and len(first_moments & second_moments) > max_shared_moments)
            and not (self.is_locked[first] and self.is_locked[second])
            and bool(self.is_reliable(first) or self.is_reliable(second))
        )

    def merge(self, target: int, source: int) -> None:
        """Add the tracks of `source` to `target`. `source` must not be used afterwards."""
        self.weights[target] += self.weights[source]
        self.means[target] += (self.means[source] - self.means[target]) * (self.weights[source] / self.weights[target])
        self.is_locked[target] |= self.is_locked[source]
        self.sizes[target] += self.sizes[source]
        if source_moments := self.moments[source]:
            smaller, larger = sorted((source_moments, self.moments[target] or set()), key=len)
            larger |= smaller
            self.moments[target] = larger


def merge_groups(
    groups: Groups, is_new: Mask, calibration: Calibration, get_min_score: Callable[[int], float]
) -> tuple[Groups, Indices]:
    """Merge `groups`, best score first. Return the merged groups, and the index of each input group among them.

    `groups` is overwritten. Only the neighbors of groups that contain a new one are searched for, so the time depends
    on their number. `get_min_score` takes the current number of groups.
    """
    labels = np.arange(len(groups))
    while len(groups) > 1 and is_new.any():
        query_indices = np.unique(labels[is_new])
        candidates = _list_candidates(groups, query_indices, calibration)
        roots = _merge_candidates(groups, candidates, calibration, get_min_score(len(groups)))
        root_indices, new_labels = np.unique(roots, return_inverse=True)
        groups = groups.select(root_indices)
        labels = new_labels[labels]
        if len(roots) - len(groups) <= _CONVERGED_FRACTION * len(query_indices):
            break
    return groups, labels


def score_pairs(groups: Groups, firsts: Indices, seconds: Indices, calibration: Calibration) -> FloatArray:
    """Return the score of each group in `firsts` with the corresponding one in `seconds`."""
    products = np.empty(len(firsts), np.float32)
    for start in range(0, len(products), _PAIRS_PER_BLOCK):
        block = slice(start, start + _PAIRS_PER_BLOCK)
        products[block] = np.vecdot(groups.means[firsts[block]], groups.means[seconds[block]])
    return _normalize_products(products, groups, firsts, seconds, compute_norms(groups.means, calibration), calibration)


def _normalize_products(
    products: FloatArray,
    groups: Groups,
    firsts: Indices | int,
    seconds: Indices | int,
    norms: FloatArray,
    calibration: Calibration,
) -> FloatArray:
    """Convert the dot `products` of pairs of group means to scores. `norms` has an element per group."""
    scales = norms[firsts] * norms[seconds] * groups.get_relative_deviation(firsts, seconds)
    return np.asarray((products - calibration.median) / scales)


@dataclass(frozen=True)
class _Candidates:
    """Pairs of groups, by descending score."""

    firsts: Indices
    seconds: Indices
    scores: FloatArray


def _list_candidates(groups: Groups, query_indices: Indices, calibration: Calibration) -> _Candidates:
    queries = groups.means if len(query_indices) == len(groups) else groups.means[query_indices]
    neighbors = find_neighbors(groups.means, queries, min(_NEIGHBOR_COUNT + 1, len(groups)))
    firsts = np.repeat(query_indices, neighbors.shape[1])
    seconds = neighbors.ravel()
    is_pair = (seconds >= 0) & (seconds != firsts) & (groups.scopes[firsts] == groups.scopes[seconds])
    pair_keys = np.unique((np.minimum(firsts, seconds) * len(groups) + np.maximum(firsts, seconds))[is_pair])
    firsts, seconds = np.divmod(pair_keys, len(groups))

    scores = score_pairs(groups, firsts, seconds, calibration)
    order = np.argsort(-scores, kind="stable")
    return _Candidates(firsts[order], seconds[order], scores[order])


def _merge_candidates(groups: Groups, candidates: _Candidates, calibration: Calibration, min_score: float) -> list[int]:
    """Merge in place, and return for each group the one that now contains it.

    A merge changes scores, so a pair is scored again when it is next, and is queued again if it has become worse.
    """
    count = np.count_nonzero(candidates.scores >= min_score)
    columns = -candidates.scores[:count], candidates.firsts[:count], candidates.seconds[:count]
    queue = list(zip(*(column.tolist() for column in columns)))  # a sorted list is a heap
    parents = list(range(len(groups)))
    norms = compute_norms(groups.means, calibration)

    def find_root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    while queue:
        negative_score, first, second = heapq.heappop(queue)
        first, second = find_root(first), find_root(second)
        if first == second:
            continue
        product = groups.means[first] @ groups.means[second]
        score = float(_normalize_products(product, groups, first, second, norms, calibration))
        if score < min_score:
            continue
        max_shared_moments = 0
        if score >= _MIN_CERTAIN_SCORE:
            max_shared_moments = min(groups.sizes[first], groups.sizes[second]) // _TRACKS_PER_SHARED_MOMENT
        if score < -negative_score - _SCORE_TOLERANCE:
            heapq.heappush(queue, (-score, first, second))
        elif groups.can_merge(first, second, max_shared_moments):
            groups.merge(first, second)
            parents[second] = first
            norms[first] = compute_norms(groups.means[first], calibration)
    return [find_root(index) for index in range(len(groups))]
