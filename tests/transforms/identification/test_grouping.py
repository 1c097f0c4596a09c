import numpy as np
import pyarrow as pa
import pytest

from facetracks.models.numeric.vectors import normalize_vectors
from facetracks.transforms.identification import grouping, neighbors
from facetracks.transforms.identification.grouping import group_tracks
from facetracks.transforms.identification.search import search_codes
from facetracks.transforms.identification.similarity import BUNDLED_CALIBRATION, calibrate_embedder
from facetracks.transforms.tables.embeddings import CODE_SCALE


def generate_tracks(shared_weight):
    """Return 200 videos of two-shots of 60 people, and each track's person. All vectors have a common part."""
    generator = np.random.default_rng(0)
    people = np.concatenate([generator.choice(60, 4, replace=False) for _ in range(200)])
    # The people's own vectors are orthogonal, so there are no lookalikes.
    vectors = (
        128**0.5 * np.linalg.qr(generator.normal(size=(128, 60)))[0].T[people]
        + 0.8 * generator.normal(size=(800, 128))
        + shared_weight
    )
    codes = np.rint(CODE_SCALE * vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.int8)
    starts = np.arange(800.0) // 2
    columns = {
        "video_id": [f"{index // 4:03}" for index in range(800)],
        "quality": np.ones(800, np.float32),
        "person_id": np.arange(800),
        "anchor": pa.StructArray.from_arrays([starts, starts + 1], ["start_time", "end_time"]),
        "code": pa.FixedSizeListArray.from_arrays(codes.ravel(), 128),
    }
    return pa.table(columns), people


@pytest.mark.parametrize(("shared_weight", "is_approximate"), [(0, False), (3, False), (0, True)])
def test_group_tracks_recovers_people_with_calibrated_threshold(monkeypatch, shared_weight, is_approximate):
    if is_approximate:
        monkeypatch.setattr(neighbors, "_MAX_EXACT_PAIRS", 0)
    tracks, people = generate_tracks(shared_weight)  # with a weight of 3, different people have a cosine of 0.85

    labels = group_tracks(tracks, calibrate_embedder(tracks), np.zeros(800, np.int64), np.zeros(800, bool))

    assert np.array_equal(labels[:, None] == labels, people[:, None] == people)


def group_vectors(vectors, video_numbers, person_ids):
    """Return the labels of consecutive tracks with the given leading components, as for the bundled embedder."""
    generator = np.random.default_rng(0)
    noise = normalize_vectors(generator.normal(size=(len(vectors), 500)))  # it completes each unit vector
    vectors = np.hstack([vectors, noise * np.sqrt(1 - np.vecdot(vectors, vectors))[:, None]])
    starts = np.arange(float(len(vectors)))
    columns = {
        "video_id": [f"{number:03}" for number in video_numbers],
        "quality": np.ones(len(vectors), np.float32),
        "person_id": person_ids,
        "anchor": pa.StructArray.from_arrays([starts, starts + 1], ["start_time", "end_time"]),
        "code": pa.FixedSizeListArray.from_arrays(
            np.rint(CODE_SCALE * vectors).astype(np.int8).ravel(), vectors.shape[1]
        ),
    }
    no_ids = np.zeros(len(vectors), np.int64)
    return group_tracks(pa.table(columns), BUNDLED_CALIBRATION, no_ids, no_ids.astype(bool))


def test_group_tracks_moves_clear_face_out_of_wrong_person_id(monkeypatch):
    monkeypatch.setattr(grouping, "_PERSON_MARGIN", 10)  # so that `person_id` decides within a video
    vectors = np.array([[0.9, 0]] * 12 + [[0, 0.9]] * 6)

    labels = group_vectors(vectors, [0] * 13 + [1, 2, 3, 4, 5], [0] * 18)

    assert np.array_equal(labels == labels[0], vectors[:, 0] > 0)
    assert len(set(labels)) == 2


def test_group_tracks_lowers_threshold_only_for_companion_of_recurring_identity():
    host, guest, weak_view = [0.9, 0], [0, 0.9], [0, 0.42]
    vectors = np.array([host, guest] * 4 + [host, weak_view, weak_view])

    labels = group_vectors(vectors, np.arange(11) // 2, np.arange(11))

    assert labels[9] == labels[1] != labels[10]


def test_group_tracks_keeps_full_threshold_between_recurring_identities():
    host, first_guest, second_guest = [0.9, 0, 0], [0, 0.9, 0], [0, 0.34, 0.83]
    vectors = np.array([host, first_guest] * 5 + [host, second_guest] * 3)

    labels = group_vectors(vectors, np.arange(16) // 2, np.arange(16))

    assert len(set(labels[[0, 1, 11]])) == 3


def test_search_codes_finds_nearest_in_every_block():
    codes = np.random.default_rng(0).integers(-100, 100, (40_000, 32), dtype=np.int8)
    queries = codes[[5, 39_999]].astype(np.float32)

    expected = np.unique(np.argsort(-(queries @ codes.T))[:, :3])
    assert np.array_equal(search_codes(codes, queries, 3), expected)
