"""The Euclidean and higher-order statistics (HOS) classifiers of Rajagopalan et al., "Finding faces in photographs"."""

from dataclasses import dataclass

import numpy as np

from facetracks.models.arrays import FloatArray

CLUSTERS_PER_CLASS = 6  # the face clusters come first, then as many clusters of face-like negatives
_MIN_HERMITE_FACTOR = 0.05  # the truncated expansion can be negative, so it is clamped
# Added to each variance, as a fraction of their mean: a contrast-normalized patch has none along one direction.
_RIDGE_FRACTION = 0.01


@dataclass(frozen=True)
class Cluster:
    """A Gaussian density with a third-order Hermite correction."""

    mean: FloatArray  # (d,)
    whitening: FloatArray  # (d, d): principal axes over their standard deviations, by column, largest variance first
    log_normalizer: FloatArray  # (): the logarithm of the Gaussian's normalizing constant
    skew: FloatArray  # (m, m, m): the third moments along the first m principal axes

    @classmethod
    def fit(cls, patches: FloatArray, skew_axis_count: int) -> Cluster:
        """Estimate from (n, d) `patches`, with third moments along the first `skew_axis_count` principal axes."""
        variances, axes = np.linalg.eigh(np.cov(patches.T, bias=True))
        variances = variances[::-1] + _RIDGE_FRACTION * variances.mean() + 1e-6
        mean = patches.mean(axis=0)
        whitening = (axes[:, ::-1] / np.sqrt(variances)).astype(np.float32)
        log_normalizer = np.array(np.log(2 * np.pi * variances).sum() / 2, np.float32)
        whitened = (patches - mean) @ whitening[:, :skew_axis_count]
        third_moments = _compute_pairwise_products(whitened).T @ whitened / len(whitened)
        return cls(mean, whitening, log_normalizer, third_moments.reshape((whitened.shape[1],) * 3))

    def compute_distances(self, patches: FloatArray) -> FloatArray:
        """Return the HOS distance (equation 4) of (n, d) `patches`: the negative log of the corrected density."""
        whitened = (patches - self.mean) @ self.whitening
        hermite_term = compute_hermite_term(whitened[:, : len(self.skew)], self.skew)
        factor = np.maximum(1 + hermite_term, _MIN_HERMITE_FACTOR)
        return np.asarray(np.einsum("nd,nd->n", whitened, whitened) / 2 + self.log_normalizer - np.log(factor))


@dataclass(frozen=True)
class Perceptron:
    """A 12-6-1 multilayer perceptron with logistic hidden units."""

    hidden: FloatArray  # (12, 6)
    hidden_bias: FloatArray  # (6,)
    output: FloatArray  # (6,)
    output_bias: FloatArray  # ()

    def predict_logits(self, distances: FloatArray) -> FloatArray:
        """Return the face logit for each row of (n, 12) cluster `distances`."""
        activations = 0.5 + 0.5 * np.tanh((distances @ self.hidden + self.hidden_bias) / 2)
        return np.asarray(activations @ self.output + self.output_bias)


@dataclass(frozen=True)
class EuclideanClassifier:
    """A perceptron on the squared Euclidean distances from a patch to the cluster centers."""

    centers: FloatArray  # (12, pixels)
    perceptron: Perceptron

    def score_patches(self, patches: FloatArray) -> FloatArray:
        return self.perceptron.predict_logits(compute_squared_distances(patches, self.centers))


@dataclass(frozen=True)
class HosClassifier:
    """A perceptron on the HOS distances from a patch to the clusters."""

    clusters: tuple[Cluster, ...]
    perceptron: Perceptron
    first_pass: EuclideanClassifier  # a prefilter that costs a hundredth as much
    min_first_pass_score: FloatArray  # ()

    def score_patches(self, patches: FloatArray) -> FloatArray:
        """Return the logit of each of the (n, pixels) `patches`, or -inf if `first_pass` rejects it."""
        is_accepted = self.first_pass.score_patches(patches) > self.min_first_pass_score
        distances = compute_hos_distances(patches[is_accepted], self.clusters)
        scores = np.full(len(patches), -np.inf, np.float32)
        scores[is_accepted] = self.perceptron.predict_logits(distances)
        return scores


def compute_squared_distances(points: FloatArray, centers: FloatArray) -> FloatArray:
    """Return the (n, k) squared Euclidean distances from (n, d) `points` to (k, d) `centers`."""
    squared_norms = np.einsum("nd,nd->n", points, points)
    return np.asarray(squared_norms[:, None] - 2 * points @ centers.T + np.square(centers).sum(axis=1))


def compute_hos_distances(patches: FloatArray, clusters: tuple[Cluster, ...]) -> FloatArray:
    """Return the (n, k) HOS distances from (n, d) `patches` to k `clusters`."""
    return np.column_stack([cluster.compute_distances(patches) for cluster in clusters])


def compute_hermite_term(whitened: FloatArray, skew: FloatArray) -> FloatArray:
    """Return E[H3(Y)] . H3(y) for each row y of (n, m) `whitened`.

    The sum over all triples of axes reduces to a product with the (m, m, m) third moments `skew`.
    """
    cubic = np.einsum("ni,ni->n", _compute_pairwise_products(whitened) @ skew.reshape(-1, len(skew)), whitened)
    return np.asarray((cubic - 3 * whitened @ np.einsum("ijj->i", skew)) / 6)


def _compute_pairwise_products(values: FloatArray) -> FloatArray:
    """Return the flattened outer product of each row of (n, m) `values` with itself: (n, m * m)."""
    return np.asarray((values[:, :, None] * values[:, None, :]).reshape(len(values), values.shape[1] ** 2))
