"""The classifiers of Jiang, Potamianos and Iyengar, "Improved face finding in visually challenging environments"."""

from dataclasses import dataclass

import numpy as np

from facetracks.models.arrays import FloatArray, Indices
from facetracks.models.detection.dct import compute_cosine_basis, compute_hamming_window
from facetracks.models.detection.gmm import GmmRound, compute_boosted_scores


@dataclass(frozen=True)
class LinearDiscriminant:
    """Fisher's linear discriminant on the pixels of a patch."""

    weights: FloatArray  # (pixels,)

    def score_patches(self, patches: FloatArray) -> FloatArray:
        return np.asarray(patches @ self.weights)


@dataclass(frozen=True)
class GmmClassifier:
    """One pair of GMMs per AdaBoost round. Each round's transform is a subset of the rows of the DCT matrix."""

    rounds: tuple[GmmRound, ...]

    def score_patches(self, patches: FloatArray) -> FloatArray:
        """Return the boosted score of each of the (n, pixels) `patches`, or -inf if a round rejects it."""
        accepted_indices, accepted_scores = compute_boosted_scores(self.rounds, patches)
        scores = np.full(len(patches), -np.inf, np.float32)
        scores[accepted_indices] = accepted_scores
        return scores


@dataclass(frozen=True)
class FaceSpace:
    """The mean face and the leading eigenfaces."""

    mean: FloatArray  # (pixels,)
    axes: FloatArray  # (k, pixels), orthonormal
    limit: FloatArray  # (): the maximum distance of a face

    def compute_distances(self, patches: FloatArray) -> FloatArray:
        """Return the "distance from feature space" of (n, pixels) `patches`: the squared reconstruction error."""
        centered = patches - self.mean
        return np.asarray(np.square(centered).sum(axis=1) - np.square(centered @ self.axes.T).sum(axis=1))


def compute_dct_matrix(rows: int, columns: int, use_hamming_window: bool) -> FloatArray:
    """Return the orthonormal 2-D DCT as a (coefficients, pixels) matrix, with both in row-major order."""
    vertical = _compute_1d_dct_matrix(rows, use_hamming_window)
    horizontal = _compute_1d_dct_matrix(columns, use_hamming_window)
    return np.kron(vertical, horizontal).astype(np.float32)


def _compute_1d_dct_matrix(size: int, use_hamming_window: bool) -> FloatArray:
    basis = compute_cosine_basis(size)
    orthonormal = basis / np.linalg.norm(basis, axis=1, keepdims=True)
    return np.asarray(orthonormal * compute_hamming_window(size) if use_hamming_window else orthonormal)


def compute_zigzag_order(rows: int, columns: int) -> Indices:
    """Return the row-major coefficient indices in JPEG's zigzag order, without the DC term."""
    row, column = np.divmod(np.arange(rows * columns), columns)
    diagonal = row + column
    position_on_diagonal = np.where(diagonal % 2, row, column)
    return np.lexsort((position_on_diagonal, diagonal))[1:]
