from functools import cache

import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import pdist, squareform

from facetracks import Settings
from facetracks.models.appearance.head_crop import encode_head_crop
from facetracks.models.arrays import HEIGHT, X
from facetracks.models.imaging.yuv_image import YuvImage
from facetracks.transforms.core.model_loader import load_embedder
from facetracks.transforms.detection.observations import HEAD_CROP_DTYPE, TRACKED_FACE_DTYPE
from facetracks.transforms.tracking import person_clustering
from facetracks.transforms.tracking.person_clustering import PersonClusterer, merge_by_average_linkage
from tests.support.videos import render_scene

# The faces that `crop_head` draws. Model-labeled.
FACES = {
    "astronaut": [167.6, 72.1, 65.6, 78.2, 185.6, 99.2, 216.1, 100.6, 200.1, 116.0, 199.4, 129.5, 9.3],
    "admiral": [165.6, 70.5, 68.7, 79.8, 184.4, 98.8, 216.5, 98.1, 201.3, 115.1, 201.2, 128.8, 7.8],
}


@cache
def crop_head(name, background):
    image = YuvImage.from_bgr(render_scene((name, 200, 110, 80), background=background)[..., ::-1].copy())
    face = np.array(FACES[name], np.float32)
    return face, encode_head_crop(image, face)


def add_track(clusterer, track_id, frames, name=None, background="rocket.jpg"):
    """Add a track of the test face `name`. Without one, the track has no head crop."""
    face, jpeg = crop_head(name or "admiral", background)
    faces = np.zeros(len(frames), TRACKED_FACE_DTYPE)
    faces["frame"] = frames
    faces["track"] = track_id
    faces["face"] = face
    crops = [(frames[0], face, jpeg, (0.299, 0.114))] if name else []
    clusterer.add_faces(faces, np.array(crops, HEAD_CROP_DTYPE))


@pytest.fixture
def clusterer():
    return PersonClusterer(load_embedder(Settings()))


@pytest.mark.parametrize("batch_size", [1, 2, 500])
def test_finish_tracks_matches_faces_in_other_surroundings(clusterer, monkeypatch, batch_size):
    monkeypatch.setattr(person_clustering, "_BATCH_SIZE", batch_size)
    add_track(clusterer, 0, range(10), "astronaut")
    add_track(clusterer, 1, range(10, 20), "admiral")
    add_track(clusterer, 2, range(20, 30))
    add_track(clusterer, 3, range(30, 40))
    add_track(clusterer, 4, range(90_000, 90_010), "admiral", "coffee.png")
    add_track(clusterer, 5, range(90_010, 90_020), "astronaut", "brick.png")

    person_ids, thumbnails = clusterer.finish_tracks(list(range(6)))

    assert person_ids == [0, 1, 2, 3, 1, 0]
    assert [track_id for track_id, *_ in thumbnails] == [0, 1, 4, 5]


def test_finish_tracks_separates_track_that_was_open_beside_person(clusterer):
    add_track(clusterer, 0, range(15), "astronaut")
    for track_id in range(1, 20):
        add_track(clusterer, track_id, range(10 * track_id, 10 * track_id + 10), "astronaut")
        assert clusterer.finish_tracks([track_id])[0] == [0]

    assert clusterer.finish_tracks([0])[0] == [1]


def test_copy_leaves_clusterer_unchanged(clusterer):
    add_track(clusterer, 0, range(10), "astronaut")
    add_track(clusterer, 1, range(10, 20), "admiral")

    assert clusterer.copy().finish_tracks([1])[0] == [0]
    assert clusterer.finish_tracks([0, 1])[0] == [0, 1]


def test_finish_tracks_accepts_only_tracks_that_copy_has_described(clusterer):
    add_track(clusterer, 0, range(10), "astronaut")
    clusterer.copy().finish_tracks([0])

    assert clusterer.finish_tracks([0])[0] == [0]


def test_merge_by_average_linkage_equals_scipy():
    distances = pdist(np.random.default_rng(0).normal(size=(80, 3)))
    scores = 1.5 - squareform(distances)
    np.fill_diagonal(scores, -np.inf)

    labels = merge_by_average_linkage(scores, np.ones(80, int))

    expected = fcluster(linkage(distances, "average"), 1.5, "distance")
    np.testing.assert_array_equal(np.equal.outer(labels, labels), np.equal.outer(expected, expected))


def test_background_faces_of_crowd_keep_one_crop(clusterer):
    face, jpeg = crop_head("admiral", "rocket.jpg")
    faces = np.zeros((3, 10), TRACKED_FACE_DTYPE)
    faces["frame"] = np.arange(3)[:, None]
    faces["track"] = np.arange(10)
    faces["face"] = face
    faces["face"][..., X] += 100 * np.arange(10)
    faces["face"][..., HEIGHT] += np.arange(10)
    crops = [(row["frame"], row["face"], jpeg, (0.299, 0.114)) for row in faces.ravel()]
    clusterer.add_faces(faces.ravel(), np.array(crops, HEAD_CROP_DTYPE))

    _, thumbnails = clusterer.finish_tracks(list(range(10)))

    assert [len(other_faces) for *_, other_faces in thumbnails] == [0] * 2 + [2] * 8
