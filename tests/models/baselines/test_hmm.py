import itertools

import numpy as np

from facetracks.models.baselines.hmm import (
    compute_margins,
    decode_viterbi,
    erode_mask,
    find_state_centroids,
    run_viterbi_training,
)


def test_decode_viterbi_matches_exhaustive_search(rng):
    log_emissions = rng.normal(size=(7, 3)).astype(np.float32)
    log_transitions = np.log(rng.dirichlet(np.ones(3), 3))

    def compute_log_likelihood(path):
        return log_emissions[range(7), path].sum() + log_transitions[path[:-1], path[1:]].sum()

    expected = max(itertools.product(range(3), repeat=7), key=compute_log_likelihood)
    assert tuple(decode_viterbi(log_emissions, log_transitions)) == expected


def test_viterbi_training_corrects_noisy_initial_states(rng):
    true_states = np.repeat(rng.integers(2, size=40), 25)
    observations = rng.normal(0.6 * true_states[:, None], 1, (1000, 12)).astype(np.float32)
    initial_states = (observations.mean(axis=1) > 0.3).astype(int)

    states = run_viterbi_training(observations, initial_states, 2)

    assert (states != true_states).mean() < (initial_states != true_states).mean() / 4


def sample_background_observations(rng):
    """Return two clusters of observations that are farther from the face centers than from the face-like ones."""
    return np.vstack([rng.normal([distance + 9] * 6 + [distance] * 6, 1, (300, 12)) for distance in (50, 150)])


def test_find_state_centroids_returns_none_without_faces(rng):
    assert find_state_centroids(sample_background_observations(rng).astype(np.float32)) is None


def test_find_state_centroids_adds_states_until_one_is_face(rng):
    background = sample_background_observations(rng)
    faces = rng.normal([100] * 6 + [120] * 6, 1, (6, 12))

    centroids = find_state_centroids(np.vstack([background, faces]).astype(np.float32))

    assert len(centroids) == 3
    np.testing.assert_allclose(centroids[compute_margins(centroids) > 0], [faces.mean(axis=0)], atol=0.5)


def test_erode_mask_removes_isolated_windows(rng):
    mask = rng.random((20, 30)) < 0.3
    padded = np.pad(mask, 1)
    has_neighbor = padded[:-2, 1:-1] | padded[2:, 1:-1] | padded[1:-1, :-2] | padded[1:-1, 2:]

    np.testing.assert_array_equal(erode_mask(mask), mask & has_neighbor)
