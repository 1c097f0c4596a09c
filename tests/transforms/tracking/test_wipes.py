"""Wipes and pushes in synthetic video, and their effect on shots and tracks."""

import cv2
import numpy as np
import pytest

from facetracks.models.arrays import HEIGHT, WIDTH, X, Y
from facetracks.models.imaging.yuv_image import YuvImage, bgr_to_yuv
from facetracks.transforms.detection.descriptors import compute_frame_thumbnail
from facetracks.transforms.detection.observations import DETECTION_DTYPE
from facetracks.transforms.tracking.association import _split_at_wipes
from facetracks.transforms.tracking.shot_boundaries import detect_shot_boundaries
from tests.support.commands import get_frame_ranges
from tests.support.tracking import FIRST_PERSON, FRAME_RATE, SECOND_PERSON, index_frames
from tests.support.videos import render_scene

SMALL_SIZE = (128, 72)
MARGIN_FRAMES = 20  # before and after a transition
# The cells of a wipe switch in the order of these functions of x and y, which range from -1 to 1.
SWITCH_ORDERS = {
    "left": lambda x, y: -x,
    "down": lambda x, y: y,
    "diagonal": lambda x, y: x + y,
    "barn door": lambda x, y: abs(x),
    "iris": np.hypot,
    "clock": np.arctan2,
}


@pytest.fixture(scope="module")
def small_scenes():
    scenes = [render_scene(FIRST_PERSON), render_scene(SECOND_PERSON, background="coffee.png")]
    return [cv2.resize(scene, SMALL_SIZE, interpolation=cv2.INTER_AREA) for scene in scenes]


def get_progress(transition_frames):
    return np.pad(np.linspace(0, 1, transition_frames + 2)[1:-1], MARGIN_FRAMES, constant_values=(0, 1))


def render_wipe(before, after, kind, transition_frames):
    height, width, _ = before.shape
    order = SWITCH_ORDERS[kind](*np.meshgrid(np.linspace(-1, 1, width), np.linspace(-1, 1, height)))
    switch_progress = np.interp(order, [order.min(), order.max()], [0.001, 0.999])[..., None]
    return [np.where(switch_progress < progress, after, before) for progress in get_progress(transition_frames)]


def paste_image(background, image, offset):
    """Return `background` with `image` on top, at an (x, y) `offset` in sizes of `background`."""
    size = background.shape[1::-1]
    transform = np.column_stack([np.eye(2), np.round(np.multiply(offset, size))])
    return cv2.warpAffine(image, transform, size, background.copy(), cv2.INTER_NEAREST, cv2.BORDER_TRANSPARENT)


def render_push(before, after, kind, direction, transition_frames):
    frames = []
    for progress in get_progress(transition_frames):
        frame = {"push": np.zeros_like(before), "slide over": before, "slide off": after}[kind]
        if kind != "slide over":
            frame = paste_image(frame, before, np.multiply(direction, progress))
        if kind != "slide off":
            frame = paste_image(frame, after, np.multiply(direction, progress - 1))
        frames.append(frame)
    return frames


def detect_boundaries(frames, stride=1):
    """Return the shot boundaries of RGB `frames`, of which every `stride`th is decoded."""
    thumbnails = [compute_frame_thumbnail(YuvImage.from_yuv(bgr_to_yuv(frame[..., ::-1]))) for frame in frames]
    offsets = np.arange(len(frames)) % stride
    return detect_shot_boundaries(np.array(thumbnails)[np.arange(len(frames)) - offsets], offsets > 0, FRAME_RATE)


def assert_one_transition(frames, stride=1):
    starts_shot, is_mixed = detect_boundaries(frames, stride)
    (shot_start,) = np.flatnonzero(starts_shot)
    assert MARGIN_FRAMES <= shot_start <= len(frames) - MARGIN_FRAMES
    assert is_mixed[shot_start]
    assert not is_mixed[: MARGIN_FRAMES - 4].any()
    assert not is_mixed[-MARGIN_FRAMES + 4 :].any()


@pytest.mark.parametrize("transition_frames", [3, 8, 37])
@pytest.mark.parametrize("kind", SWITCH_ORDERS)
def test_wipe_starts_one_shot(small_scenes, kind, transition_frames):
    assert_one_transition(render_wipe(*small_scenes, kind, transition_frames))


@pytest.mark.parametrize("transition_frames", [12, 37])
@pytest.mark.parametrize("direction", [(-1, 0), (1, 0), (0, -1), (0, 1), (1, -1)], ids=str)
@pytest.mark.parametrize("kind", ["push", "slide over", "slide off"])
def test_push_starts_one_shot(small_scenes, kind, direction, transition_frames):
    assert_one_transition(render_push(*small_scenes, kind, direction, transition_frames))


def test_wipe_with_two_mixed_frames_starts_one_shot(small_scenes):
    assert_one_transition(render_wipe(*small_scenes, "left", 2))


def test_cut_with_one_mixed_frame_is_not_a_wipe(small_scenes):
    starts_shot, is_mixed = detect_boundaries(render_wipe(*small_scenes, "barn door", 1))

    assert starts_shot.sum() == 1
    assert not is_mixed.any()


def test_wipe_and_push_are_detected_with_skipped_frames(small_scenes):
    assert_one_transition(render_wipe(*small_scenes, "left", 25), stride=3)
    assert_one_transition(render_push(*small_scenes, "push", (-1, 0), 25), stride=3)


@pytest.mark.parametrize(
    ("direction", "border"), [((1, 0), (0, 20)), ((0, 1), (12, 0))], ids=["pillarbox", "letterbox"]
)
def test_push_is_detected_within_black_borders(small_scenes, direction, border):
    frames = render_push(*small_scenes, "push", direction, 25)

    assert_one_transition([np.pad(frame, [(border[0],) * 2, (border[1],) * 2, (0, 0)]) for frame in frames])


@pytest.mark.parametrize("transition_frames", [6, 25])
def test_pan_by_one_frame_width_is_not_a_push(transition_frames):
    width, height = SMALL_SIZE
    panorama = cv2.resize(render_scene(background="coffee.png"), (2 * width, height), interpolation=cv2.INTER_AREA)
    offsets = np.round(width * get_progress(transition_frames)).astype(int)

    assert not detect_boundaries([panorama[:, x : x + width] for x in offsets]).starts_shot.any()


@pytest.mark.parametrize("brightness", [1, 0.1], ids=["bright scene", "dark scene"])
@pytest.mark.parametrize(
    ("overlay_shape", "start", "end"),
    [((24, 128), (-1, 0.67), (0, 0.67)), ((24, 128), (0, 1), (0, 0.67)), ((72, 56), (-0.5, 0), (1, 0))],
    ids=["lower third from the side", "lower third from below", "passerby"],
)
def test_sliding_overlay_is_not_a_wipe(small_scenes, overlay_shape, start, end, brightness):
    scene = (small_scenes[0] * brightness).astype(np.uint8)
    overlay = np.full((*overlay_shape, 3), (200, 40, 40), np.uint8)
    offsets = start + np.outer(get_progress(25), np.subtract(end, start))

    assert not detect_boundaries([paste_image(scene, overlay, offset) for offset in offsets]).is_mixed.any()


@pytest.mark.parametrize(
    ("kind", "background", "fast"),
    [
        ("iris", "brick.png", False),
        ("down", "brick.png", True),
        ("left", "rocket.jpg", False),
        ("down", "rocket.jpg", False),
    ],
    ids=["iris", "fast", "same background, left", "same background, down"],
)
def test_wipe_splits_track_and_discards_mixed_faces(tmp_path, kind, background, fast):
    before = render_scene(FIRST_PERSON)
    after = render_scene(SECOND_PERSON, background=background)
    frames = render_wipe(before, after, kind, 30)

    tables = index_frames(tmp_path, frames, fast=fast)

    (first_start, first_end), (second_start, second_end) = get_frame_ranges(tables["tracks"])
    assert first_start == 0
    assert second_end > len(frames) - 5
    _, x, y, _ = FIRST_PERSON
    mouth = np.s_[y + 15 : y + 35, x - 20 : x + 20]
    assert np.array_equal(frames[first_end - 1][mouth], before[mouth])
    assert np.array_equal(frames[second_start][mouth], after[mouth])


@pytest.mark.parametrize(("face_transition", "expected_count"), [("wipe", 2), ("motion", 1)])
def test_ticker_wipe_splits_tracklet_only_if_face_is_wiped_too(face_transition, expected_count):
    rng = np.random.default_rng(0)
    before, after = rng.integers(0, 256, (2, 18, 32, 3), np.uint8)
    thumbnails = np.array(render_wipe(before, after, "left", 17)).transpose(0, 3, 1, 2)
    if face_transition == "motion":  # no wipe explains the cells of the face
        thumbnails[MARGIN_FRAMES:-MARGIN_FRAMES, :, 2:8, 13:19] = rng.integers(0, 256, (17, 3, 6, 6))
    tracklet = np.zeros(len(thumbnails), DETECTION_DTYPE)
    tracklet["frame"] = np.arange(len(thumbnails))
    tracklet["face"][:, [X, Y, WIDTH, HEIGHT]] = 130, 20, 60, 60
    old_template, new_template = rng.integers(-100, 100, (2, *tracklet["appearance"].shape[1:]))
    tracklet["appearance"] = [old_template + progress * (new_template - old_template) for progress in get_progress(17)]

    assert len(_split_at_wipes(tracklet, thumbnails, (320, 180), FRAME_RATE)) == expected_count
