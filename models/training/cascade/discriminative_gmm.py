"""Training of one boosted GMM round: generative initialization by EM, then discriminative gradient descent."""

from typing import NamedTuple

import numpy as np
import torch
from sklearn.mixture import GaussianMixture
from torch.nn.functional import softplus

from facetracks.models.arrays import FloatArray, Indices
from facetracks.models.detection.gmm import GmmRound
from facetracks.models.training.cascade.examples import FaceWindows

_MAX_EM_SAMPLES = 8000  # per class
_MAX_LOG_SAMPLE_WEIGHT = 5
_INITIAL_STAGE_WEIGHT = 0.3
_FACES_PER_BATCH = 192
_NEGATIVES_PER_BATCH = 512
_FACE_LOSS_WEIGHT = 2  # A round passes nearly all faces, so the hardest of them decide its threshold.
_FEATURE_NOISE_STD = 0.2  # in standard deviations of each feature; it reduces overfitting
_NOISE_ROW_COUNT = 20_000  # Each batch takes a random slice, which is faster than new random numbers.
_NO_WINDOW = -1
_MIN_RELATIVE_LOG_DENSITY = -20
_LEARNING_RATE = 0.02
_INVERSE_TEMPERATURE_INCREASE = 10


class ScoredFeatures(NamedTuple):
    """The background windows."""

    features: FloatArray  # (n, k)
    scores: FloatArray  # (n,): the boosted sum of the earlier rounds


class _Parameters(NamedTuple):
    """The trainable parameters of a `GmmRound`, with the positive ones as logarithms."""

    transform: torch.Tensor
    means: torch.Tensor
    log_precisions: torch.Tensor
    log_weights: torch.Tensor
    log_stage_weight: torch.Tensor


def fit_gmm_round(
    faces: FaceWindows,
    negatives: ScoredFeatures,
    dimension_count: int,
    component_count: int,
    step_count: int,
    rng: np.random.Generator,
) -> GmmRound:
    """Fit a projection to `dimension_count` dimensions and one GMM per class. The round's threshold is -inf."""
    feature_std = np.sqrt((faces.features.var(axis=0) + negatives.features.var(axis=0)) / 2) + 1e-6
    faces = faces._replace(features=faces.features / feature_std)
    negatives = ScoredFeatures(negatives.features / feature_std, negatives.scores)
    parameters = _initialize_parameters(faces, negatives, dimension_count, component_count, rng)
    _minimize_logistic_loss(parameters, faces, negatives, step_count, rng)
    return GmmRound(
        transform=(parameters.transform / torch.from_numpy(feature_std)).detach().numpy(),
        means=parameters.means.detach().numpy(),
        precisions=parameters.log_precisions.exp().detach().numpy(),
        log_weights=parameters.log_weights.detach().numpy(),
        stage_weight=parameters.log_stage_weight.exp().detach().numpy(),
        threshold=np.array(-np.inf, np.float32),
    )


def _initialize_parameters(
    faces: FaceWindows,
    negatives: ScoredFeatures,
    dimension_count: int,
    component_count: int,
    rng: np.random.Generator,
) -> _Parameters:
    """Project onto the difference of the class means and the faces' principal axes, and run EM on each class."""
    _, eigenvectors = np.linalg.eigh(np.cov(faces.features.T))
    mean_difference = faces.features.mean(axis=0) - negatives.features.mean(axis=0)
    basis, _ = np.linalg.qr(np.column_stack([mean_difference, eigenvectors[:, ::-1]]))
    transform = basis[:, :dimension_count].T
    mixtures = [
        _fit_weighted_mixture(faces.features, faces.scores, transform, component_count, rng),
        _fit_weighted_mixture(negatives.features, -negatives.scores, transform, component_count, rng),
    ]
    return _Parameters(
        transform=_to_parameter(transform),
        means=_to_parameter(np.vstack([mixture.means_ for mixture in mixtures])),
        log_precisions=_to_parameter(np.log(np.vstack([mixture.precisions_ for mixture in mixtures]))),
        log_weights=_to_parameter(np.log(np.concatenate([mixture.weights_ for mixture in mixtures]))),
        log_stage_weight=_to_parameter(np.log(_INITIAL_STAGE_WEIGHT)),
    )


def _to_parameter(values: FloatArray) -> torch.Tensor:
    return torch.tensor(np.array(values), dtype=torch.float32, requires_grad=True)


def _fit_weighted_mixture(
    features: FloatArray, margins: FloatArray, transform: FloatArray, component_count: int, rng: np.random.Generator
) -> GaussianMixture:
    """Run EM on a projected sample of `features`, drawn by the AdaBoost weights of their classification `margins`."""
    weights = np.exp(np.clip(-margins.astype(np.float64) / 2, -_MAX_LOG_SAMPLE_WEIGHT, _MAX_LOG_SAMPLE_WEIGHT))
    indices = rng.choice(len(features), min(len(features), _MAX_EM_SAMPLES), p=weights / weights.sum())
    mixture = GaussianMixture(component_count, covariance_type="diag", tol=0.05, reg_covar=0.05, random_state=0)
    return mixture.fit(features[indices] @ transform.T)


def _minimize_logistic_loss(
    parameters: _Parameters,
    faces: FaceWindows,
    negatives: ScoredFeatures,
    step_count: int,
    rng: np.random.Generator,
) -> None:
    """Update `parameters` in place by Adam, on the logistic loss of the boosted sum.

    This is multiple-instance learning: a face's score is the soft maximum over its windows, since one suffices.
    """
    optimizer = torch.optim.Adam(list(parameters), fused=True)
    windows_by_face = _group_windows(faces.face_indices)
    feature_noise = _FEATURE_NOISE_STD * rng.standard_normal((_NOISE_ROW_COUNT, faces.features.shape[1]), np.float32)
    for step in range(step_count):
        progress = step / step_count
        batch_windows = windows_by_face[rng.integers(len(windows_by_face), size=_FACES_PER_BATCH)]
        is_window = batch_windows != _NO_WINDOW
        window_indices = batch_windows[is_window]
        negative_indices = rng.integers(len(negatives.features), size=_NEGATIVES_PER_BATCH)
        features = np.vstack([faces.features[window_indices], negatives.features[negative_indices]])
        earlier_scores = np.concatenate([faces.scores[window_indices], negatives.scores[negative_indices]])
        features += feature_noise[rng.integers(len(feature_noise) - len(features)) :][: len(features)]
        # Annealing moves the sum over components toward the maximum that inference uses.
        inverse_temperature = 1 + _INVERSE_TEMPERATURE_INCREASE * progress**2
        log_ratios = _compute_log_ratios(parameters, torch.from_numpy(features), inverse_temperature)
        scores = torch.from_numpy(earlier_scores) + parameters.log_stage_weight.exp() * log_ratios
        window_scores = torch.full(is_window.shape, -np.inf)
        window_scores[torch.from_numpy(is_window)] = scores[:-_NEGATIVES_PER_BATCH]
        face_loss = softplus(-window_scores.logsumexp(dim=1)).mean()
        loss = _FACE_LOSS_WEIGHT * face_loss + softplus(scores[-_NEGATIVES_PER_BATCH:]).mean()
        optimizer.param_groups[0]["lr"] = _LEARNING_RATE * (1 - progress)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()


def _group_windows(face_indices: Indices) -> Indices:
    """Return one row per face with the indices of its windows, padded with `_NO_WINDOW`."""
    order = np.argsort(face_indices, kind="stable")
    _, starts, counts = np.unique(face_indices[order], return_index=True, return_counts=True)
    ranks = np.arange(counts.max())
    return np.where(ranks < counts[:, None], order.take(starts[:, None] + ranks, mode="clip"), _NO_WINDOW)


def _compute_log_ratios(parameters: _Parameters, features: torch.Tensor, inverse_temperature: float) -> torch.Tensor:
    """Return the face to negative log-likelihood ratio of (n, k) `features`, with a soft maximum over components."""
    transform, means, log_precisions, log_weights, _ = parameters
    projected = features @ transform.T
    precisions = log_precisions.exp()
    biases = log_weights + 0.5 * (log_precisions - precisions * means**2).sum(dim=1)
    weights = torch.cat([means * precisions, -0.5 * precisions], dim=1)
    terms = torch.cat([projected, projected * projected], dim=1)
    log_densities = torch.addmm(inverse_temperature * biases, terms, inverse_temperature * weights.T)
    by_class = log_densities.view(len(features), 2, -1)
    # Without this limit, the exponentials of distant components are denormal numbers, which are very slow.
    maxima = by_class.detach().amax(dim=2, keepdim=True)
    soft_maxima = (by_class - maxima).clamp(min=_MIN_RELATIVE_LOG_DENSITY).exp().sum(dim=2).log() + maxima[..., 0]
    face_density, negative_density = soft_maxima.T / inverse_temperature
    log_ratios: torch.Tensor = face_density - negative_density
    return log_ratios
