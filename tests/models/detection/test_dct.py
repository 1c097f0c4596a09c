from dataclasses import replace

import numpy as np
import pytest

from facetracks.models.detection.dct import (
    CHANNEL_COUNT,
    FIRST_POOLED_CHANNEL,
    MIN_CONTRAST,
    POOLED_WINDOW_SIZE,
    WINDOW_SIZE,
    LinearRejectionStage,
    compute_dct_basis,
    get_grid_shape,
)


def compute_reference_features(stage, level, stride, row, column):
    """Return the features of one window, from a full 2-D DCT."""
    luma = np.pad(level[0], ((0, 1), (0, 1)))
    top_left, top_right, bottom_left, bottom_right = luma[:-1, :-1], luma[:-1, 1:], luma[1:, :-1], luma[1:, 1:]
    edges = np.abs([top_right - top_left, bottom_left - top_left, bottom_right - top_left, bottom_left - top_right])
    window = np.vstack([level, edges])[:, row * stride :, column * stride :][:, :WINDOW_SIZE, :WINDOW_SIZE]
    pooled = window[1:].reshape(-1, POOLED_WINDOW_SIZE, 2, POOLED_WINDOW_SIZE, 2).mean(axis=(2, 4))
    spectra = []
    for channel in (*window[:FIRST_POOLED_CHANNEL], *pooled):
        basis = compute_dct_basis(len(channel))
        spectra.append(basis @ channel @ basis.T)
    coefficients = np.array([spectra[channel][v, u] for channel, v, u in stage.coefficients])
    is_luma = stage.coefficients[:, 0] == 0
    return coefficients / (np.linalg.norm(coefficients[is_luma]) + MIN_CONTRAST)


@pytest.mark.parametrize("stride", [2, 4])
def test_scan_level_matches_dct_of_each_window(stride):
    rng = np.random.default_rng(stride)
    coefficients = np.unique(rng.integers(0, [CHANNEL_COUNT, POOLED_WINDOW_SIZE, POOLED_WINDOW_SIZE], (80, 3)), axis=0)
    stage = LinearRejectionStage(coefficients, rng.normal(size=len(coefficients)).astype(np.float32), np.array(0.0))
    level = rng.uniform(0, 255, (3, *rng.integers(80, 120, 2))).astype(np.float32)
    search_mask = rng.random(get_grid_shape(level, stride)) < 0.6
    stage = replace(stage, bias=-compute_reference_features(stage, level, stride, 0, 0) @ stage.weights)

    cells, features = stage.scan_level(level, stride, search_mask)

    features_by_cell = dict(zip(map(tuple, cells.tolist()), features))
    assert features_by_cell
    for cell in np.ndindex(search_mask.shape):
        expected = compute_reference_features(stage, level, stride, *cell)
        score = expected @ stage.weights + stage.bias
        if abs(score) > 1e-2:  # Rounding decides the windows at the threshold.
            assert (cell in features_by_cell) == (search_mask[cell] and score > 0)
        if cell in features_by_cell:
            np.testing.assert_allclose(features_by_cell[cell], expected, atol=1e-3)


@pytest.mark.parametrize(
    ("coefficients", "message"),
    [
        ([[0, 1, 1], [0, 1, 2]], r"weights must have shape \(2,\), got \(1,\)"),
        ([[0, 16, 1]], r"coefficients must be .* got \[0, 16, 1\]"),
        ([[3, 8, 1]], r"coefficients must be .* less than \[9, 8, 8\], got \[3, 8, 1\]"),
        ([[-1, 1, 1]], r"coefficients must be .* got \[-1, 1, 1\]"),
    ],
)
def test_linear_rejection_stage_rejects_invalid_parameters(coefficients, message):
    with pytest.raises(ValueError, match=message):
        LinearRejectionStage(np.array(coefficients), np.ones(1, np.float32), np.array(0, np.float32))
