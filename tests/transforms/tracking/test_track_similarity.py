import numpy as np
import pytest

from facetracks.models.appearance.context import describe_clothes, describe_layout
from facetracks.transforms.tracking import track_similarity

DISTRIBUTION = track_similarity.DistanceDistribution(median=1.0, deviation=0.1)
DISTANT_FRAME = 100_000
RED = 30, 30, 200
CYAN = 200, 200, 30


def create_descriptor(start_frame, similarity, clothes_color):
    """Describe a track of 50 frames, whose embedding has the cosine `similarity` to the first axis."""
    crop = np.full((160, 120, 3), 128, np.uint8)
    crop[100:] = clothes_color
    embedding = similarity, np.sqrt(1 - similarity**2)
    row = (start_frame, start_frame + 50, -1, True, embedding, describe_clothes([crop]), describe_layout(crop))
    return np.array([row], track_similarity.get_descriptor_dtype(2))


def is_matched(first, second):
    scores = track_similarity.compute_face_scores(first, second, DISTRIBUTION)
    return (scores + track_similarity.compute_context_scores(first, second)).item() > 0


@pytest.mark.parametrize(
    ("start_frame", "similarity", "clothes_color", "is_match"),
    [
        (DISTANT_FRAME, 0.7, CYAN, True),
        (50, 0.28, RED, True),
        (50, 0.28, CYAN, False),
        (50, 0.15, RED, False),
        (49, 1.0, RED, False),
    ],
    ids=["face alone", "weak face and context", "weak face alone", "context alone", "on screen together"],
)
def test_match_score_requires_face_and_accepts_support(start_frame, similarity, clothes_color, is_match):
    reference = create_descriptor(0, 1.0, RED)
    other = create_descriptor(start_frame, similarity, clothes_color)

    assert is_matched(reference, other) == is_match


@pytest.mark.parametrize(("start_frame", "is_match"), [(50, False), (DISTANT_FRAME, True)])
def test_other_clothes_separate_similar_faces_only_within_scene(start_frame, is_match):
    reference = create_descriptor(0, 1.0, RED)
    other = create_descriptor(start_frame, 0.4, CYAN)
    other["layout"] = 0

    assert is_matched(reference, other) == is_match


@pytest.mark.parametrize(("median", "deviation"), [(1.0, 0.1), (0.2, 0.03), (0.9, 0.2)])
def test_estimate_distribution_follows_large_sample(median, deviation):
    distances = np.random.default_rng(0).normal(median, deviation, 5000)

    assert track_similarity.estimate_distribution(distances) == pytest.approx((median, deviation), rel=0.1)


def test_estimate_distribution_keeps_deviation_for_repeated_pair_of_people():
    assert track_similarity.estimate_distribution(np.linspace(1.1, 1.12, 100)).deviation >= 0.1


def test_estimate_distribution_ignores_split_screen_in_small_sample():
    expected = track_similarity.estimate_distribution(np.array([0.95]))

    assert track_similarity.estimate_distribution(np.array([0.95, 0.01])) == expected
