"""Boosted pairs of Gaussian mixture models (GMMs): one mixture for faces, and one for the background."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from facetracks.models.arrays import FloatArray, Indices
from facetracks.models.numeric.jit import jit_kernel
from facetracks.models.numeric.simd import (
    LANE_COUNT,
    accumulate_matrix_product,
    allocate_aligned,
    broadcast,
    load_vector,
    maximum,
    reduce_max,
    store_vector,
)

_LOG_ZERO = -1e30  # a finite substitute for the log density of a component that does not exist
_BLOCK_SIZE = 4  # feature rows that are scored together


@dataclass(frozen=True)
class GmmRound:
    """One boosting round: a linear transform of k features to d dimensions, and two diagonal GMMs of m components."""

    transform: FloatArray  # (d, k)
    means: FloatArray  # (2m, d): the face components, then the background components
    precisions: FloatArray  # (2m, d)
    log_weights: FloatArray  # (2m,)
    stage_weight: FloatArray  # (): the weight of this round in the boosted score
    threshold: FloatArray  # (): a window passes if its cumulative score is above this

    def __post_init__(self) -> None:
        expected_shape = len(self.log_weights), len(self.transform)
        for name, values in (("means", self.means), ("precisions", self.precisions)):
            if values.shape != expected_shape:
                raise ValueError(f"{name} must have shape {expected_shape}, got {values.shape}")

    def compute_log_ratios(self, features: FloatArray, indices: Indices | None = None) -> FloatArray:
        """Return the face-to-background log-likelihood ratios of (n, k) `features`, or of its rows at `indices`.

        Each mixture is approximated by its most probable component.
        """
        if features.shape[1] != self.transform.shape[1]:  # The kernel checks no bounds.
            raise ValueError(f"features must have {self.transform.shape[1]} columns, got {features.shape[1]}")
        if indices is None:
            indices = np.arange(len(features))
        return _compute_log_ratios(features, indices, *self._kernel_parameters)

    @cached_property
    def _kernel_parameters(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The (k, d) transform, and the (2, 2d, m) weights and (2, m) biases of both mixtures, padded to full vectors.

        A log density is linear in the projection and its square, so all components take one matrix product.
        """
        linear_terms = self.means * self.precisions
        quadratic_terms = -0.5 * self.precisions
        weights = np.stack(np.split(np.hstack([linear_terms, quadratic_terms]).T, 2, axis=1))
        biases = self.log_weights + 0.5 * (np.log(self.precisions) - linear_terms * self.means).sum(axis=1)
        return (
            _pad_to_vectors(self.transform.T, 0),
            _pad_to_vectors(weights, 0),
            _pad_to_vectors(biases.reshape(2, -1), _LOG_ZERO),
        )


def compute_boosted_scores(
    rounds: Sequence[GmmRound], features: FloatArray, margin: float = 0.0
) -> tuple[Indices, FloatArray]:
    """Return the indices and scores of the rows of (n, k) `features` that pass every round.

    Each round scores only the survivors of the previous one. `margin` lowers every threshold.
    """
    survivors = np.arange(len(features))
    scores = np.zeros(len(features), np.float32)
    for gmm_round in rounds:
        if not len(survivors):
            break
        log_ratios = gmm_round.compute_log_ratios(features, survivors)
        threshold = float(gmm_round.threshold) - margin
        count = _filter_survivors(survivors, scores, log_ratios, float(gmm_round.stage_weight), threshold)
        survivors = survivors[:count]
        scores = scores[:count]
    return survivors, scores


@jit_kernel
def _filter_survivors(
    survivors: Indices, scores: FloatArray, log_ratios: FloatArray, stage_weight: float, threshold: float
) -> int:
    """Add the weighted `log_ratios` to `scores`, move the entries above `threshold` to the front, and count them."""
    count = 0
    for index in range(len(survivors)):
        score = scores[index] + np.float32(stage_weight) * log_ratios[index]
        # Storing unconditionally avoids an unpredictable branch.
        survivors[count] = survivors[index]
        scores[count] = score
        count += scores[count] > threshold
    return count


def _pad_to_vectors(values: FloatArray, fill_value: float) -> FloatArray:
    """Return an aligned float32 copy of `values`, with the last axis padded to a multiple of `LANE_COUNT`."""
    padding = [(0, 0)] * (values.ndim - 1) + [(0, -values.shape[-1] % LANE_COUNT)]
    padded = np.pad(values, padding, constant_values=fill_value)
    aligned: FloatArray = allocate_aligned(padded.size).reshape(padded.shape)
    aligned[:] = padded
    return aligned


@jit_kernel
def _compute_log_ratios(
    features: FloatArray, indices: Indices, transform: FloatArray, weights: FloatArray, biases: FloatArray
) -> FloatArray:
    """Return the log-likelihood ratios of the rows of `features` at `indices`.

    `transform` is (features, dimension), `weights` (2, 2 * dimension, components) and `biases` (2, components), with
    the face mixture first and the last axis padded to whole vectors. Each block of four rows is projected and then
    scored while it is in registers, so the two steps share one loop.
    """
    feature_count, padded_dimension = transform.shape
    _, term_count, component_count = weights.shape
    dimension = term_count // 2
    terms = np.empty((_BLOCK_SIZE, term_count), np.float32)  # each row's projection, then its square
    term_offsets = 0, term_count, 2 * term_count, 3 * term_count
    log_ratios = np.zeros(len(indices) + _BLOCK_SIZE - 1, np.float32)
    last = len(indices) - 1
    zero = broadcast(0)
    for start in range(0, len(indices), _BLOCK_SIZE):
        # The final block repeats the last row if the row count is not a multiple of the block size.
        feature_offsets = (
            indices[start] * feature_count,
            indices[min(start + 1, last)] * feature_count,
            indices[min(start + 2, last)] * feature_count,
            indices[min(start + 3, last)] * feature_count,
        )
        for column in range(0, padded_dimension, LANE_COUNT):
            projections = accumulate_matrix_product(
                (zero, zero, zero, zero), features, feature_offsets, transform, column, padded_dimension, feature_count
            )
            for row in range(_BLOCK_SIZE):
                offset = row * term_count + column
                store_vector(terms, offset, dimension - column, projections[row])
                store_vector(terms, offset + dimension, dimension - column, projections[row] * projections[row])

        for mixture, sign in ((0, 1), (1, -1)):  # the face mixture minus the background mixture
            max0 = max1 = max2 = max3 = broadcast(_LOG_ZERO)
            for component in range(0, component_count, LANE_COUNT):
                bias = load_vector(biases, mixture * component_count + component, LANE_COUNT)
                offset = mixture * term_count * component_count + component
                log_densities = accumulate_matrix_product(
                    (bias, bias, bias, bias), terms, term_offsets, weights, offset, component_count, term_count
                )
                max0 = maximum(max0, log_densities[0])
                max1 = maximum(max1, log_densities[1])
                max2 = maximum(max2, log_densities[2])
                max3 = maximum(max3, log_densities[3])
            for row, maxima in enumerate((max0, max1, max2, max3)):
                log_ratios[start + row] += sign * reduce_max(maxima)
    return log_ratios[: len(indices)]
