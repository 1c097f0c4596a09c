"""Tells a photo of a face from a living person.

A living person who is taken for a photo loses all screen time, so a track must pass every test to be a photo.
"""

import numpy as np

from facetracks.models.arrays import HEIGHT, LANDMARKS, ByteArray, FloatArray, Indices, Records
from facetracks.models.numeric.jit import jit_helper, jit_kernel

MIN_STILL_SECONDS = 0.95  # a person can hold perfectly still for a shorter time

_MAX_MOTION = 0.006  # of the `motion` column
_MAX_SWAY = 0.002  # the RMS deviation from a steady pan or zoom, in face heights
# The first landmarks of a track are less accurate, so its start does not count towards the sway.
_SETTLING_SECONDS = 0.25
_MAX_SETTLING_FRACTION = 0.08
_MAX_DEFORMATION = 0.16  # mouth patch pixels
# Deformation is measured between patches this far apart, and the largest values are ignored as compression artifacts.
_PAIR_SECONDS = 1.0
_PAIR_STRIDE_SECONDS = 0.2
_MAX_PAIR_COUNT = 100
_DEFORMATION_QUANTILE = 0.8
_GRADIENT_FLOOR = 0.5  # gray levels per pixel
_BORDER = 2  # pixels that smoothing and differentiation take from each side of a patch


def is_rigid_track(track: Records, times: FloatArray, motion: float) -> bool:
    """Return whether the `TRACKED_FACE_DTYPE` rows of `track` show only what panning or zooming a photo would."""
    duration = times[-1] - times[0]
    settled = slice(np.searchsorted(times, times[0] + min(_SETTLING_SECONDS, _MAX_SETTLING_FRACTION * duration)), None)
    if motion >= _MAX_MOTION or _compute_sway(track["face"][settled], times[settled]) >= _MAX_SWAY:
        return False
    pair_seconds = min(_PAIR_SECONDS, duration)
    pair_count = min(int((duration - pair_seconds) / _PAIR_STRIDE_SECONDS) + 1, _MAX_PAIR_COUNT)
    start_times = times[0] + np.arange(pair_count) * ((duration - pair_seconds) / max(pair_count - 1, 1))
    firsts, seconds = (_find_frames(times, start_times + delay) for delay in (0, pair_seconds))
    deformations = np.sort(_compute_deformations(track["mouth"][firsts], track["mouth"][seconds]))
    return bool(deformations[round(_DEFORMATION_QUANTILE * (pair_count - 1))] < _MAX_DEFORMATION)


def _find_frames(times: FloatArray, target_times: FloatArray) -> Indices:
    return np.minimum(np.searchsorted(times, target_times), len(times) - 1)


def _compute_sway(faces: FloatArray, times: FloatArray) -> float:
    """Return the RMS deviation of the landmarks' centroid from motion at constant velocity, in face heights."""
    time_offsets = times - times.mean()
    positions = faces[:, LANDMARKS].reshape(len(faces), -1, 2).mean(axis=1, dtype=np.float64)
    positions -= positions.mean(axis=0)
    velocity = time_offsets @ positions / (time_offsets @ time_offsets + 1e-9)
    return float((positions - np.outer(time_offsets, velocity)).std() / faces[:, HEIGHT].mean())


@jit_kernel
def _compute_deformations(first_patches: ByteArray, second_patches: ByteArray) -> FloatArray:
    """Return, for each pair of patches, the change that no shift, zoom, rotation or lighting explains, in pixels."""
    size = first_patches.shape[1] - 2 * _BORDER
    deformations = np.empty(len(first_patches))
    terms = np.empty((7, size * size))  # six ways in which a photo can change, and then the observed change
    for index in range(len(deformations)):
        first = _smooth_patch(first_patches[index])
        second = _smooth_patch(second_patches[index])
        mean = (first + second) / 2
        gradient_power = 0.0
        for y, x in np.ndindex(size, size):
            dx = (mean[y + 1, x + 2] - mean[y + 1, x]) / 2
            dy = (mean[y + 2, x + 1] - mean[y, x + 1]) / 2
            change = second[y + 1, x + 1] - first[y + 1, x + 1]
            for row, value in enumerate((1.0, mean[y + 1, x + 1], dx, dy, dx * x + dy * y, dx * y - dy * x, change)):
                terms[row, y * size + x] = value
            gradient_power += dx * dx + dy * dy
        # Gram-Schmidt orthogonalization leaves the least-squares residual in the last row.
        for row in range(1, len(terms)):
            for earlier_row in range(row):
                _remove_component(terms[row], terms[earlier_row])
        square_sum = 0.0
        for residual in terms[-1]:
            square_sum += residual * residual
        deformations[index] = np.sqrt(square_sum) / size / (np.sqrt(gradient_power) / size + _GRADIENT_FLOOR)
    return deformations


@jit_helper
def _smooth_patch(patch: ByteArray) -> FloatArray:
    """Apply a 3x3 binomial filter. The result lacks the outermost pixels."""
    smoothed = np.zeros((len(patch) - 2, len(patch) - 2))
    for dy, dx in np.ndindex(3, 3):
        weight = (1 + dy % 2) * (1 + dx % 2) / 16
        for y in range(len(smoothed)):
            for x in range(len(smoothed)):
                smoothed[y, x] += weight * patch[y + dy, x + dx]
    return smoothed


@jit_helper
def _remove_component(values: FloatArray, direction: FloatArray) -> None:
    """Subtract from `values`, in place, their projection onto `direction`."""
    product = 0.0
    square_norm = 1e-9
    for i in range(len(values)):
        product += values[i] * direction[i]
        square_norm += direction[i] * direction[i]
    for i in range(len(values)):
        values[i] -= product / square_norm * direction[i]
