"""The IBM paper's measures of how well a single feature separates faces from negatives."""

import numpy as np

from facetracks.models.arrays import FloatArray

_EPSILON = 1e-12


def compute_bic_gain(faces: FloatArray, negatives: FloatArray) -> FloatArray:
    """Return equation 2 for each column of two (n, k) feature sets: the gain of one Gaussian per class over one."""
    pooled = np.vstack([faces, negatives])
    return np.asarray(_compute_deviance(pooled) - _compute_deviance(faces) - _compute_deviance(negatives))


def _compute_deviance(features: FloatArray) -> FloatArray:
    """Return -2 times the log-likelihood of each column under its own Gaussian, without the constant terms."""
    return np.asarray(len(features) * np.log(features.var(axis=0, dtype=np.float64) + _EPSILON))


def compute_class_correlation(faces: FloatArray, negatives: FloatArray) -> FloatArray:
    """Return equation 3 for each column of two (n, k) feature sets: its absolute correlation with the class."""
    pooled_std = np.vstack([faces, negatives]).std(axis=0, dtype=np.float64)
    face_fraction = len(faces) / (len(faces) + len(negatives))
    mean_difference = np.abs(faces.mean(axis=0, dtype=np.float64) - negatives.mean(axis=0, dtype=np.float64))
    return np.asarray(mean_difference * np.sqrt(face_fraction * (1 - face_fraction)) / (pooled_std + _EPSILON))
