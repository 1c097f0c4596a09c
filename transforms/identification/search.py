"""Finds the identities and tracks that match the embedding of a person's photos."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from facetracks.models.arrays import Array, FloatArray, Indices, Mask
from facetracks.transforms import storage
from facetracks.transforms.identification.similarity import (
    NO_GROUP,
    compute_means,
    compute_scores,
    decode_codes,
    get_score_deviation,
    get_threshold,
)
from facetracks.transforms.identification.track_rows import (
    NO_ID,
    NO_ROW,
    find_unchanged_rows,
    get_identity_ids,
    is_from_sources,
    is_labeled,
    list_overlaps,
)
from facetracks.transforms.tables.embeddings import SearchIndex, get_codes
from facetracks.transforms.tables.identities import Identities

_CANDIDATE_TRACK_COUNT = 500  # the nearest tracks, whose identities are scored
_CODES_PER_BLOCK = 2**12  # so that they fit in the CPU cache as float32
_QUERIES_PER_BLOCK = 64  # bounds the memory of the products
_TRACK_MARGIN = 2.0  # in deviations of the score: how much better a track must match without its identity


class IdentityMatch(NamedTuple):
    identity_id: int
    score: float


@dataclass(frozen=True)
class TrackSearch:
    """A search index, joined to `identities`. Each array has an element per track of the search index."""

    search_index: SearchIndex
    row_indices: Indices  # in `identities`; valid if the track `is_current`
    identity_ids: Indices
    is_locked: Mask
    is_current: Mask  # False if its video has been indexed again, or removed
    unsearched_source_count: int  # the sources that `identify` has not seen in their present version

    @classmethod
    def from_index(cls, index_path: str, search_index: SearchIndex, identities: Identities) -> TrackSearch:
        source_ids, embedded_ids = (_list_source_ids(index_path, name) for name in ("videos", "embeddings"))
        current_ids = source_ids & embedded_ids & search_index.file_stats.keys()
        row_indices = find_unchanged_rows(search_index.tracks, identities.rows)
        is_current = is_from_sources(search_index.tracks, current_ids) & (row_indices != NO_ROW)
        identity_ids = np.append(get_identity_ids(identities.rows), NO_ID)[row_indices] * is_current
        is_locked = np.append(is_labeled(identities.rows), False)[row_indices]
        return cls(search_index, row_indices, identity_ids, is_locked, is_current, len(source_ids - current_ids))

    def find_nearest_tracks(self, people: FloatArray) -> Indices:
        """Return the tracks that are nearest to any of (m, dimension) `people`, each the mean of some photos."""
        indices = search_codes(get_codes(self.search_index.tracks), people, _CANDIDATE_TRACK_COUNT)
        return np.asarray(indices[self.is_current[indices]])

    def match_identities(self, people: FloatArray, nearest_tracks: Indices) -> list[list[IdentityMatch]]:
        """Return the matches of each of `people`, best first. None is known to differ from a better match."""
        tracks, calibration = self.search_index.tracks, self.search_index.calibration
        candidate_ids = np.setdiff1d(self.identity_ids[nearest_tracks], [NO_ID])
        if not len(candidate_ids):
            return [[] for _ in people]
        labels_by_id = np.full(self.identity_ids.max() + 1, NO_GROUP)
        labels_by_id[candidate_ids] = np.arange(len(candidate_ids))
        means, _ = compute_means(labels_by_id[self.identity_ids], get_codes(tracks), tracks["quality"].to_numpy())
        min_score = get_threshold(calibration, int(np.count_nonzero(np.bincount(self.identity_ids)[1:])))

        matches = []
        for scores in compute_scores(people, means, calibration):
            order = np.argsort(-scores)[: np.count_nonzero(scores >= min_score)]
            candidates = list(map(IdentityMatch, candidate_ids[order].tolist(), scores[order].tolist()))
            matches.append(self._drop_different_people(candidates))
        return matches

    def find_appearances(self, person: FloatArray) -> tuple[Indices, FloatArray]:
        """Return the tracks of `person`, best first, and the cosine similarity of each.

        They are those of the matching identities, and any other track that is a close match by itself.
        """
        tracks, calibration = self.search_index.tracks, self.search_index.calibration
        codes = get_codes(tracks)
        nearest_tracks = self.find_nearest_tracks(person[None])
        (matches,) = self.match_identities(person[None], nearest_tracks)
        (scores,) = compute_scores(person[None], decode_codes(codes[nearest_tracks]), calibration)
        min_score = get_threshold(calibration, len(tracks)) + _TRACK_MARGIN * get_score_deviation(calibration)
        members = np.flatnonzero(np.isin(self.identity_ids, [match.identity_id for match in matches]))
        indices = np.union1d(members, nearest_tracks[scores >= min_score])
        similarities = np.minimum(decode_codes(codes[indices]) @ person / np.linalg.norm(person), 1)
        order = np.argsort(-similarities, kind="stable")
        return indices[order], similarities[order]

    def _drop_different_people(self, matches: list[IdentityMatch]) -> list[IdentityMatch]:
        """Drop each match that is on screen with a better one, or that a user has labeled apart from one."""
        if len(matches) < 2:
            return matches
        members = np.flatnonzero(np.isin(self.identity_ids, [match.identity_id for match in matches]))
        member_ids = self.identity_ids[members]
        track_indices, moment_ids = list_overlaps(self.search_index.tracks.select(["video_id", "anchor"]).take(members))
        moments = defaultdict(set)
        for identity_id, moment_id in zip(member_ids[track_indices].tolist(), moment_ids.tolist()):
            moments[identity_id].add(moment_id)
        for identity_id in np.unique(member_ids[self.is_locked[members]]).tolist():
            moments[identity_id].add(None)  # labeled identities exclude each other, as if they shared a moment

        kept_matches = []
        kept_moments: set[int | None] = set()
        for match in matches:
            if kept_moments.isdisjoint(moments[match.identity_id]):
                kept_matches.append(match)
                kept_moments |= moments[match.identity_id]
        return kept_matches


def search_codes(codes: Array, queries: FloatArray, neighbor_count: int) -> Indices:
    """Return the sorted indices of the int8 `codes` that are among the nearest to one of `queries`.

    It is an exact scan, which for a million codes takes less time than importing Faiss.
    """
    if len(codes) <= neighbor_count:
        return np.arange(len(codes))
    is_near = np.zeros(len(codes), bool)
    for first_query in range(0, len(queries), _QUERIES_PER_BLOCK):
        query_block = queries[first_query : first_query + _QUERIES_PER_BLOCK]
        products = np.empty((len(query_block), len(codes)), np.float32)
        for start in range(0, len(codes), _CODES_PER_BLOCK):
            block = slice(start, start + _CODES_PER_BLOCK)
            products[:, block] = query_block @ codes[block].astype(np.float32).T
        for query_products in products:
            is_near[np.argpartition(query_products, -neighbor_count)[-neighbor_count:]] = True
    return np.flatnonzero(is_near)


def _list_source_ids(index_path: str, table_name: str) -> set[str]:
    paths = storage.list_files(storage.join_path(index_path, table_name))
    return {path.rpartition("/")[2].removesuffix(".parquet") for path in paths if path.endswith(".parquet")}
