"""`facetracks find`: a person's appearances, from photos."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from facetracks.pipelines.index_access import open_index
from facetracks.pipelines.inputs import Inputs, list_images
from facetracks.pipelines.photos import embed_photos
from facetracks.transforms import storage
from facetracks.transforms.core.errors import InputError, UsageError


@dataclass(frozen=True)
class Found:
    """The result of `find`."""

    appearances: pa.Table  # a row per track, best match first; empty if nobody matches
    unsearched_video_count: int  # indexed since `identify` last ran; the programs of a multiplex count as one
    failed: list[tuple[str, str]]  # the path of each unusable photo, and the reason


def find(
    index: storage.PathLike, photos: Inputs, *, face: int | None = None, beam_arguments: Sequence[str] = ()
) -> Found:
    """Return the appearances in `index` of the one person whom `photos` show: files, directories and glob patterns.

    A photo must show one face, unless `face` selects one, counted from 1 at the left. An unusable photo is listed in
    the result's `failed`. If none is usable, this raises `InputError`. Nothing is written to the index.
    """
    if face is not None and face < 1:
        raise UsageError(f"face (--face) must be at least 1, got {face}")
    with (
        open_index(index, beam_arguments) as index_directory,
        embed_photos(index_directory.path, list_images(photos), face) as (search_index, pending_photos),
    ):
        # These imports overlap with the start of the worker processes.
        from facetracks.transforms.identification.appearances import build_appearances
        from facetracks.transforms.identification.search import TrackSearch
        from facetracks.transforms.tables.identities import read_identities

        identities = read_identities(index_directory.path)
        search = TrackSearch.from_index(index_directory.path, search_index, identities)
        embedded_photos = list(pending_photos)
        embeddings = [photo.embedding for photo in embedded_photos if photo.embedding is not None]
        failed = [(photo.path, _add_hint(photo.error)) for photo in embedded_photos if photo.embedding is None]
        if not embeddings:
            raise InputError("; ".join(f"{path}: {reason}" for path, reason in failed))
        track_indices, similarities = search.find_appearances(np.mean(embeddings, axis=0))
        matches = identities.rows.take(search.row_indices[track_indices])
        appearances = build_appearances(index_directory, matches, similarities)
    return Found(appearances, search.unsearched_source_count, failed)


def _add_hint(error: str) -> str:
    return f"{error}, or select one with --face N, counted from the left" if error.endswith("crop it to one") else error
