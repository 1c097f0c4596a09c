import cv2
import numpy as np
import pytest

from facetracks.models.appearance import head_crop
from facetracks.models.appearance.embedder import Embedder, align_face, align_thumbnail, calibrate_threshold
from facetracks.models.imaging.geometry import scale_faces
from facetracks.models.imaging.yuv_image import YuvImage
from facetracks.models.loader import load_default_detector
from facetracks.models.registry import EMBEDDER_PATH
from tests.support.videos import load_test_face, render_scene


def locate_face(rgb):
    bgr = np.ascontiguousarray(rgb[..., ::-1])
    return bgr, load_default_detector().detect_faces(YuvImage.from_bgr(bgr), 50)[0]


def align_from_thumbnail(bgr, face, size):
    crop = head_crop.decode_head_crop(head_crop.encode_head_crop(YuvImage.from_bgr(bgr), face))
    return align_thumbnail(head_crop.decode_head_crop(head_crop.encode_thumbnail(crop, 0.299, 0.114)), face, size)


def test_bundled_embedder_is_at_most_5_megabytes():
    assert EMBEDDER_PATH.stat().st_size <= 5_000_000


def test_bundled_embedder_matches_photo_with_thumbnail_of_same_person():
    embedder = Embedder(EMBEDDER_PATH.read_bytes())
    names = "astronaut", "admiral"
    photos = [align_face(*locate_face(load_test_face(name)), embedder.input_size) for name in names]
    frames = [render_scene((name, 200, 130, 70)) // 2 for name in names]
    thumbnails = [align_from_thumbnail(*locate_face(frame), embedder.input_size) for frame in frames]

    similarities = embedder.embed_faces(photos) @ embedder.embed_faces(thumbnails).T

    assert (similarities.diagonal() > 0.7).all()
    assert (np.fliplr(similarities).diagonal() < 0.35).all()


def test_embed_faces_is_independent_of_batch():
    embedder = Embedder(EMBEDDER_PATH.read_bytes())
    faces = np.random.default_rng(0).integers(256, size=(11, embedder.input_size, embedder.input_size, 3), dtype="u1")

    expected = np.concatenate([embedder.embed_faces([face]) for face in faces])

    np.testing.assert_allclose(embedder.embed_faces(faces), expected, atol=1e-5)
    assert embedder.embed_faces([]).shape == (0, embedder.dimension)


def test_align_thumbnail_reproduces_alignment_of_frame():
    bgr, face = locate_face(render_scene(("astronaut", 200, 130, 90)))

    difference = cv2.absdiff(align_from_thumbnail(bgr, face, 64), align_face(bgr, face, 64))

    assert difference.mean() < 7


def test_align_face_removes_noise_of_large_photo():
    bgr, face = locate_face(render_scene(("astronaut", 200, 130, 70)))
    enlarged = cv2.resize(bgr, None, fx=5, fy=5)
    noisy = cv2.add(enlarged, np.random.default_rng(0).normal(0, 30, enlarged.shape), dtype=cv2.CV_8U)

    difference = cv2.absdiff(align_face(noisy, scale_faces(face, 5, 5), 64), align_face(bgr, face, 64))

    assert difference.mean() < 7


def test_calibrate_threshold_reaches_false_match_rate_despite_mirrors():
    distances = np.random.default_rng(0).normal(0.6, 0.05, 20_000)

    threshold = calibrate_threshold(np.append(distances, np.zeros(100)), 0.01)

    assert np.mean(distances < threshold) == pytest.approx(0.01, abs=0.004)
    assert calibrate_threshold(distances[:4], 0.01) is None
