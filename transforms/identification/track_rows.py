"""Array access to tables that have a row per track, with the columns `video_id`, `track_id` and `anchor`."""

from collections.abc import Collection, Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facetracks.models.arrays import Array, Indices, Mask
from facetracks.transforms.tables.commit_log import get_source_id

NO_ID = 0  # a null `identity_id` in an array
NO_ROW = -1
TRACK_ORDER = [("video_id", "ascending"), ("track_id", "ascending")]


def get_anchors(rows: pa.Table) -> dict[str, Array]:
    """Return each field of `anchor` as an array."""
    return {field.name: pc.struct_field(rows["anchor"], field.name).to_numpy() for field in rows["anchor"].type}


def get_identity_ids(rows: pa.Table) -> Indices:
    return np.array(rows["identity_id"].fill_null(NO_ID).to_numpy(), np.int64)


def set_identity_ids(rows: pa.Table, identity_ids: Indices, names: Mapping[int, str]) -> pa.Table:
    """Return rows of `identities` with `identity_ids`, and with the name that `names` has for each."""
    ids = pa.array(identity_ids, pa.int32(), mask=identity_ids == NO_ID)
    row_names = pa.array(names.values(), pa.string()).take(pc.index_in(ids, pa.array(names.keys(), pa.int32())))
    return rows.set_column(2, "identity_id", ids).set_column(3, "name", row_names)


def is_labeled(rows: pa.Table) -> Mask:
    """Return whether a user has named or corrected each of `rows`."""
    return np.array(pc.or_(rows["is_confirmed"], rows["name"].is_valid()), bool)


def is_from_sources(rows: pa.Table, source_ids: Collection[str]) -> Mask:
    video_ids = [key for key in pc.unique(rows["video_id"]).to_pylist() if get_source_id(key) in source_ids]
    return np.array(pc.is_in(rows["video_id"], pa.array(video_ids, pa.string())), bool)


def find_rows(queries: pa.Table, rows: pa.Table) -> Indices:
    """Return the index in `rows` of each track in `queries`, or `NO_ROW`."""
    video_ids = pc.unique(queries["video_id"])

    def encode_keys(table: pa.Table) -> pa.ChunkedArray:
        video_indices = pc.index_in(table["video_id"], video_ids).cast(pa.int64())
        return pc.add(pc.shift_left(video_indices, 32), table["track_id"])

    indices = pc.index_in(encode_keys(queries), encode_keys(rows).combine_chunks(), skip_nulls=True)
    return np.array(indices.fill_null(NO_ROW).to_numpy(), np.int64)


def find_unchanged_rows(queries: pa.Table, rows: pa.Table) -> Indices:
    """Return `find_rows`, but `NO_ROW` where the anchors differ, as they do after a video was indexed again."""
    if all(queries[name].equals(rows[name]) for name in ("video_id", "track_id", "anchor")):  # as after `identify`
        return np.arange(len(queries))
    indices = find_rows(queries, rows)
    row_anchors = get_anchors(rows)
    for name, values in get_anchors(queries).items():
        positions = np.flatnonzero(indices != NO_ROW)
        indices[positions[values[positions] != row_anchors[name][indices[positions]]]] = NO_ROW
    return indices


def take_rows(rows: pa.Table, indices: Indices) -> pa.Table:
    """Return the `rows` at `indices`, with nulls for `NO_ROW`."""
    return rows.take(pa.array(indices, mask=indices == NO_ROW))


def iterate_videos(rows: pa.Table) -> Iterator[tuple[str, slice]]:
    """Yield each video of `rows`, which are sorted by `video_id`, and the range of its rows."""
    start = 0
    for group in pc.value_counts(rows["video_id"]).to_pylist():
        yield group["values"], slice(start, start + group["counts"])
        start += group["counts"]


def list_overlaps(rows: pa.Table) -> tuple[Indices, Indices]:
    """Return the index of a track and the id of a moment, for each moment at which several tracks are on screen.

    Two tracks overlap in time exactly if they share a moment. The result is sorted by track.
    """
    anchors = get_anchors(rows)
    first_moments = np.empty(len(rows), np.int64)
    end_moments = np.empty(len(rows), np.int64)
    for _, video_rows in iterate_videos(rows):
        moments = np.unique(anchors["start_time"][video_rows])
        first_moments[video_rows] = video_rows.start + np.searchsorted(moments, anchors["start_time"][video_rows])
        end_moments[video_rows] = video_rows.start + np.searchsorted(moments, anchors["end_time"][video_rows] - 1e-6)
    moment_counts = np.maximum(end_moments - first_moments, 0)
    track_indices = np.repeat(np.arange(len(rows)), moment_counts)
    offsets = np.repeat(first_moments - (np.cumsum(moment_counts) - moment_counts), moment_counts)
    moment_ids = np.arange(len(track_indices)) + offsets
    is_shared = np.bincount(moment_ids)[moment_ids] > 1
    return track_indices[is_shared], moment_ids[is_shared]
