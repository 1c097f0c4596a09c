"""The skin prescreen: a Gaussian model of skin color that excludes image regions from the search."""

from dataclasses import dataclass

import numpy as np

from facetracks.models.arrays import Array, Faces, FloatArray, Mask
from facetracks.models.imaging.geometry import to_square_boxes, to_windows
from facetracks.models.imaging.yuv_image import YuvImage
from facetracks.models.numeric.jit import jit_kernel

MAX_SQUARED_DISTANCE = 6.0  # squared Mahalanobis distance, as in the IBM paper
_MAX_MONOCHROME_RESIDUAL = 1.0  # RMS chroma levels that a linear regression on luma leaves unexplained
_LUMA_OFFSET = 32  # limits the amplification of chroma noise in dark pixels
_FACE_SAMPLE_SCALE = 0.4  # the side of the central square that gives a known face's color, in face sizes
_COLOR_TEST_SHAPE = (18, 32)


def compute_chromaticity(yuv: FloatArray) -> FloatArray:
    """Return the (..., 2) chromaticity of (3, ...) colors with centered chroma.

    Dividing by luma maps dark and light skin to similar values.
    """
    return np.asarray(np.moveaxis(yuv[1:] / (yuv[0] + _LUMA_OFFSET), 0, -1))


def fit_gaussian(colors: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the (d,) mean and the (d, d) whitening matrix of (n, d) `colors`."""
    covariance = np.cov(colors.T)
    # The covariance is singular if all the colors lie in a plane.
    regularization = 1e-6 * np.trace(covariance) + 1e-9
    covariance += regularization * np.eye(len(covariance))
    whitening = np.linalg.cholesky(np.linalg.inv(covariance))
    return colors.mean(axis=0).astype(np.float32), whitening.astype(np.float32)


def is_monochrome(yuv: Array) -> bool:
    """Return whether chroma is a linear function of luma in (3, rows, columns), as in gray, sepia or tinted film."""
    luma, u, v = yuv.reshape(3, -1).astype(np.float32)
    return max(_compute_residual_variance(luma, u), _compute_residual_variance(luma, v)) <= _MAX_MONOCHROME_RESIDUAL**2


@jit_kernel
def _compute_residual_variance(x: FloatArray, y: FloatArray) -> float:
    """Return the variance of `y` that its linear regression on `x` does not explain."""
    mean_x = mean_y = mean_xx = mean_xy = mean_yy = 0.0
    for i in range(len(x)):
        weight = 1 / len(x)
        mean_x += weight * x[i]
        mean_y += weight * y[i]
        mean_xx += weight * x[i] * x[i]
        mean_xy += weight * x[i] * y[i]
        mean_yy += weight * y[i] * y[i]
    return mean_yy - mean_y**2 - (mean_xy - mean_x * mean_y) ** 2 / (mean_xx - mean_x**2 + 1e-6)


def has_color(image: YuvImage) -> bool:
    return not is_monochrome(image.downsample_sparse(*_COLOR_TEST_SHAPE))


@dataclass(frozen=True)
class SkinModel:
    """A Gaussian distribution of skin chromaticity."""

    mean: FloatArray  # (2,)
    whitening: FloatArray  # (2, 2): transforms the covariance to the identity

    @classmethod
    def fit(cls, yuv: FloatArray) -> SkinModel:
        """Estimate the model from (3, n) skin pixels with centered chroma."""
        return cls(*fit_gaussian(compute_chromaticity(yuv)))

    def compute_mask(self, image: YuvImage, shape: tuple[int, int], known_faces: Faces) -> Mask:
        """Return which cells of a grid of `shape` over `image` have the color of the model or of one of `known_faces`.

        Color is uninformative in a gray or uniformly tinted image, so there every cell is selected.
        """
        yuv = image.downsample_sparse(*shape)
        if is_monochrome(yuv):
            return np.ones(shape, np.bool_)
        face_centers = to_square_boxes(to_windows(known_faces), _FACE_SAMPLE_SCALE)
        face_colors = image.sample_boxes(face_centers, 1, 1)[:, :, 0, 0].T
        whitened_means = np.vstack([self.mean, compute_chromaticity(face_colors)]) @ self.whitening
        u, v = np.moveaxis(compute_chromaticity(yuv) @ self.whitening, -1, 0)
        mask = np.zeros(shape, np.bool_)
        for mean_u, mean_v in whitened_means:
            mask |= (u - mean_u) ** 2 + (v - mean_v) ** 2 <= MAX_SQUARED_DISTANCE
        return mask
