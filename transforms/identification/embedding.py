"""Computes a source's file of `embeddings` from its thumbnails. Each file is a checkpoint."""

import itertools
from collections.abc import Iterable, Iterator

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from facetracks.models.appearance.embedder import Embedder, align_thumbnail
from facetracks.models.arrays import FloatArray, Mask, Pixels
from facetracks.models.numeric.vectors import normalize_vectors
from facetracks.models.registry import GEOMETRY_NAMES
from facetracks.transforms import storage
from facetracks.transforms.identification.embedders import load_selected_embedder
from facetracks.transforms.identification.source_tables import SourceTables
from facetracks.transforms.identification.track_rows import NO_ROW, find_rows, iterate_videos, take_rows
from facetracks.transforms.tables.commit_log import get_embeddings_name
from facetracks.transforms.tables.embeddings import EMBEDDINGS_SCHEMA, deserialize_embeddings, serialize_embeddings
from facetracks.transforms.tables.index_directory import IndexDirectory

_FACES_PER_BATCH = 256  # bounds the memory of the decoded images
_MIN_TRACKS_PER_PERSON = 4  # with fewer, `other_faces` are embedded too; with more, they add little
_FULL_QUALITY_HEIGHT = 48  # pixels
_FULL_QUALITY_EYE_DISTANCE = 0.28  # in face heights
_FULL_QUALITY_SHARPNESS = 0.55
_MIN_QUALITY = 0.01  # 0 means that there is no embedding


def embed_source(index_directory: IndexDirectory, source_id: str, embedder_id: str) -> None:
    """Write the embeddings of a source, unless it has them. Raise `InputError` if one of its tables is damaged."""
    commit_log = index_directory.commit_log
    name = get_embeddings_name(source_id)
    while (tables := SourceTables(index_directory, source_id)).marker:
        stored_rows = deserialize_embeddings(tables.files.get(name), embedder_id)
        if stored_rows is not None and not tables.is_stream:
            return
        rows = _build_rows(tables, load_selected_embedder(index_directory.path, embedder_id), stored_rows)
        if stored_rows is not None and rows.equals(stored_rows):
            return
        data = serialize_embeddings(rows, embedder_id)
        with commit_log.lock():
            commit_log.finish_commit(source_id)
            marker = commit_log.read_marker(source_id)
            if marker == tables.marker or (marker and tables.is_stream):  # otherwise another job replaced the rows
                storage.write_atomically(storage.join_path(index_directory.path, name), data, commit_log.directory)
                return


def compute_quality(faces: pa.Table) -> FloatArray:
    """Return how far the embedding of each row of `faces` can be trusted, from 0 to 1.

    Heads that are turned away, as in over-the-shoulder shots, resemble each other more than their owners do.
    """
    columns = {name: faces[name].fill_null(0).to_numpy() for name in (*GEOMETRY_NAMES, "score", "sharpness")}
    eye_distance = np.hypot(*(columns[f"right_eye_{axis}"] - columns[f"left_eye_{axis}"] for axis in "xy"))
    frontality = np.minimum(eye_distance / np.maximum(columns["h"], 1) / _FULL_QUALITY_EYE_DISTANCE, 1)
    size = np.minimum(columns["h"] / _FULL_QUALITY_HEIGHT, 1)
    sharpness = np.minimum(columns["sharpness"] / _FULL_QUALITY_SHARPNESS, 1)
    quality = (frontality * size) ** 1.5 * sharpness * columns["score"] ** 4
    return np.asarray(np.maximum(quality, _MIN_QUALITY), np.float32)


def _build_rows(tables: SourceTables, embedder: Embedder, stored_rows: pa.Table | None) -> pa.Table:
    """Return the rows of `embeddings`. Vectors in `stored_rows`, an earlier version of a stream's, are reused."""
    tracks, faces = tables.read_tracks()
    vectors = np.zeros((len(tracks), embedder.dimension), np.float32)
    is_pending = np.array(faces["frame"].is_valid())
    if stored_rows is not None:
        stored_rows = take_rows(stored_rows, find_rows(tracks, stored_rows))
        has_same_thumbnail = pc.equal(stored_rows["frame"], faces["frame"]).fill_null(False)
        is_reused = np.array(has_same_thumbnail) & np.array(stored_rows["embedding"].is_valid())
        reused_values = pc.list_flatten(stored_rows["embedding"].filter(is_reused)).to_numpy()
        vectors[is_reused] = reused_values.reshape(-1, embedder.dimension)
        is_pending &= ~is_reused
    if is_pending.any():
        vectors[is_pending] = _embed_tracks(tables, embedder, faces, is_pending, _is_rare_person(tracks))[is_pending]

    is_embedded = vectors.any(axis=1) & np.isfinite(vectors).all(axis=1)
    offsets = np.concatenate([[0], np.cumsum(is_embedded)]) * embedder.dimension
    columns = {name: tracks[name] for name in tracks.column_names} | {
        "frame": faces["frame"],
        "embedding": pa.ListArray.from_arrays(offsets, vectors[is_embedded].ravel(), mask=pa.array(~is_embedded)),
        "quality": np.where(is_embedded, compute_quality(faces), 0),
    }
    return pa.table(columns, EMBEDDINGS_SCHEMA)


def _is_rare_person(tracks: pa.Table) -> Mask:
    """Return for each of `tracks` whether its `person_id` has few tracks."""
    person_ids = tracks["person_id"].fill_null(-1).to_numpy()
    is_rare = np.empty(len(tracks), bool)
    for _, rows in iterate_videos(tracks):
        _, labels, track_counts = np.unique(person_ids[rows], return_inverse=True, return_counts=True)
        is_rare[rows] = track_counts[labels] < _MIN_TRACKS_PER_PERSON
    return is_rare


def _embed_tracks(
    tables: SourceTables, embedder: Embedder, faces: pa.Table, is_selected: Mask, uses_other_faces: Mask
) -> FloatArray:
    """Return a unit vector per track, or zeros if it is not selected. `faces` has the face in each one's thumbnail."""
    face_rows = np.column_stack([faces[name].to_numpy() for name in (*GEOMETRY_NAMES, "score")])
    size = embedder.input_size

    def iterate_aligned_faces() -> Iterator[tuple[int, Pixels]]:
        for thumbnails in tables.read_partitions("thumbnails", ["video_id", "track_id", "jpeg", "other_faces"]):
            for index, row in zip(find_rows(thumbnails, faces).tolist(), thumbnails.to_pylist()):
                if index == NO_ROW or not is_selected[index]:
                    continue
                for image in _decode_images([row["jpeg"]]):
                    yield index, align_thumbnail(image, face_rows[index], size)
                if uses_other_faces[index]:
                    for image in _decode_images(row.get("other_faces") or ()):
                        yield index, cv2.resize(image, (size, size))

    sums = np.zeros((len(faces), embedder.dimension), np.float32)
    for batch in itertools.batched(iterate_aligned_faces(), _FACES_PER_BATCH):
        indices, aligned_faces = zip(*batch)
        np.add.at(sums, list(indices), embedder.embed_faces(aligned_faces))
    return normalize_vectors(sums)


def _decode_images(jpegs: Iterable[bytes | None]) -> list[Pixels]:
    """Return the BGR pixels of `jpegs`, without those that are missing or damaged."""
    images = (cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR) for jpeg in jpegs if jpeg)
    return [image for image in images if image is not None]
