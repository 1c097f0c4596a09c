"""Clusters the tracks of a search index: first within each video, and then across the archive."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facetracks.models.arrays import Array, FloatArray, Indices, Mask
from facetracks.transforms.identification.context import attach_to_expected_identities
from facetracks.transforms.identification.linkage import Groups, merge_groups
from facetracks.transforms.identification.similarity import (
    BUNDLED_CALIBRATION,
    MIN_RELIABLE_QUALITY,
    NO_GROUP,
    compute_means,
    compute_norms,
    decode_codes,
    get_score_deviation,
    get_threshold,
)
from facetracks.transforms.identification.track_rows import NO_ID, iterate_videos, list_overlaps
from facetracks.transforms.tables.embeddings import Calibration, get_codes

_OUTLIER_SCORE_FRACTION = 0.8  # of the threshold
_MIN_OUTLIER_QUALITY = 0.5
_TRACKS_PER_BLOCK = 2**12
_PERSON_MARGIN = 1.0  # in deviations of the score: how much less alike the tracks of one `person_id` need to be


def group_tracks(tracks: pa.Table, calibration: Calibration, fixed_ids: Indices, is_locked: Mask) -> Indices:
    """Return a group number for each of `tracks`, or `NO_GROUP` if it is too poor to judge.

    Tracks with the same `fixed_ids`, other than `NO_ID`, stay together. Two fixed ids never share a group if both have
    a track that `is_locked`.
    """
    codes = get_codes(tracks)
    qualities = tracks["quality"].to_numpy()
    overlaps = list_overlaps(tracks)
    is_fixed = fixed_ids != NO_ID

    def create_groups(labels: Indices) -> tuple[Groups, Mask]:
        """Also return which groups are new."""
        groups = _create_groups(labels, codes, qualities, overlaps)
        groups.is_locked[labels[is_fixed & is_locked]] = True
        return groups, np.bincount(labels[is_fixed], minlength=len(groups)) == 0

    video_labels = _group_within_videos(tracks, ~is_fixed & (qualities > 0), overlaps, calibration)
    _, fixed_labels = np.unique(fixed_ids[is_fixed], return_inverse=True)
    video_labels[is_fixed] = video_labels.max(initial=NO_GROUP) + 1 + fixed_labels
    is_grouped = video_labels != NO_GROUP
    if not is_grouped.any():
        return video_labels
    groups, merged_labels = merge_groups(*create_groups(video_labels), calibration, partial(get_threshold, calibration))
    labels = np.where(is_grouped, merged_labels[video_labels], NO_GROUP)

    # A group that has become unreliable is a mixture of poor images, so its parts are considered separately.
    is_identity = groups.is_reliable(np.arange(len(groups)))
    is_identity[labels[is_fixed]] = True
    parts = np.where(is_identity[labels], labels, len(groups) + video_labels)
    # So is a clear face that is unlike its group, into which a wrong `person_id` may have brought it.
    min_score = get_threshold(calibration, len(groups))
    is_outlier = _score_members(labels, codes, groups, calibration) < _OUTLIER_SCORE_FRACTION * min_score
    is_outlier &= ~is_fixed & (qualities >= _MIN_OUTLIER_QUALITY)
    parts[is_outlier] = parts.max() + 1 + np.arange(np.count_nonzero(is_outlier))
    _, labels[is_grouped] = np.unique(parts[is_grouped], return_inverse=True)

    groups, is_new = create_groups(labels)
    is_identity = groups.is_reliable(np.arange(len(groups))) | ~is_new
    targets = attach_to_expected_identities(groups, _list_memberships(tracks, labels), is_new, calibration, min_score)
    labels = np.where(is_grouped & is_identity[targets[labels]], targets[labels], NO_GROUP)

    # `merge_groups` tolerates a few shared moments, but tracks that are on screen together never share an identity.
    duplicates = _find_duplicates(labels, overlaps, np.where(is_fixed, np.inf, qualities))
    duplicates = duplicates[~is_fixed[duplicates]]
    is_reliable = qualities[duplicates] >= MIN_RELIABLE_QUALITY
    labels[duplicates] = np.where(is_reliable, len(groups) + np.arange(len(duplicates)), NO_GROUP)
    return labels


def _create_groups(labels: Indices, codes: Array, qualities: FloatArray, overlaps: tuple[Indices, Indices]) -> Groups:
    means, weights = compute_means(labels, codes, qualities)
    moments: list[set[int] | None] = [None] * len(means)
    track_indices, moment_ids = overlaps
    for label, moment_id in zip(labels[track_indices].tolist(), moment_ids.tolist()):
        if label != NO_GROUP:
            moments[label] = group_moments = moments[label] or set()
            group_moments.add(moment_id)
    sizes = np.bincount(labels[labels != NO_GROUP])
    return Groups(means, weights, sizes, moments, np.zeros(len(means), bool), np.zeros(len(means), np.int64))


def _score_members(labels: Indices, codes: Array, groups: Groups, calibration: Calibration) -> FloatArray:
    """Return the score of each track with its own group. It is meaningless for `NO_GROUP`."""
    group_norms = compute_norms(groups.means, calibration)
    scores = np.empty(len(labels), np.float32)
    for start in range(0, len(labels), _TRACKS_PER_BLOCK):
        block = slice(start, start + _TRACKS_PER_BLOCK)
        vectors = decode_codes(codes[block])
        products = np.vecdot(vectors, groups.means[labels[block]]) - calibration.median
        scores[block] = products / (compute_norms(vectors, calibration) * group_norms[labels[block]])
    return scores


def _find_duplicates(labels: Indices, overlaps: tuple[Indices, Indices], priorities: FloatArray) -> Indices:
    """Return the tracks that are on screen with one that has the same label, and precedes them by priority."""
    track_indices, moment_ids = (values[labels[overlaps[0]] != NO_GROUP] for values in overlaps)
    keys = moment_ids << 32 | labels[track_indices]
    order = np.lexsort((-priorities[track_indices], keys))
    return np.unique(track_indices[order[1:][np.diff(keys[order]) == 0]])


def _list_memberships(tracks: pa.Table, labels: Indices) -> Indices:
    """Return the distinct (label, video index) rows of `tracks`."""
    video_indices = pc.index_in(tracks["video_id"], pc.unique(tracks["video_id"])).to_numpy()
    keys = np.unique((labels << 32 | video_indices)[labels != NO_GROUP])
    return np.column_stack(np.divmod(keys, 2**32))


def _group_within_videos(
    tracks: pa.Table, is_selected: Mask, overlaps: tuple[Indices, Indices], calibration: Calibration
) -> Indices:
    """Return a label from 0 for each selected track, and `NO_GROUP` for the others. No group spans videos."""
    codes = get_codes(tracks)
    qualities = tracks["quality"].to_numpy()
    person_ids = tracks["person_id"].fill_null(-1).to_numpy()
    labels = np.full(len(tracks), NO_GROUP)
    group_count = 0
    for _, rows in iterate_videos(tracks):
        if (is_member := is_selected[rows]).any():
            first, end = np.searchsorted(overlaps[0], [rows.start, rows.stop])
            video_overlaps = overlaps[0][first:end] - rows.start, overlaps[1][first:end]
            track_labels = np.where(is_member, np.cumsum(is_member) - 1, NO_GROUP)
            groups = _create_groups(track_labels, codes[rows], qualities[rows], video_overlaps)
            merged_labels = _merge_within_video(groups, person_ids[rows][is_member], calibration)
            labels[rows][is_member] = group_count + merged_labels
            group_count += merged_labels.max() + 1
    return labels


def _merge_within_video(tracks: Groups, person_ids: Indices, calibration: Calibration) -> Indices:
    """Return a label from 0 for each of `tracks`. Those with one `person_id` are merged on weaker evidence.

    `person_id` has seen more frames and the clothes, but is not trusted alone: that of release 0.4.0 is often wrong.
    It gives no margin to a user's embedder, which is probably better than the model that made it.
    """
    margin = _PERSON_MARGIN if calibration == BUNDLED_CALIBRATION else 0
    min_score = get_threshold(calibration, len(tracks)) - margin * get_score_deviation(calibration)
    _, labels = merge_groups(
        replace(tracks, scopes=person_ids), np.ones(len(tracks), bool), calibration, lambda _: min_score
    )
    return labels
