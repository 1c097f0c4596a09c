"""Rounding of stored values to the precision that they really have, which lets them compress."""

import numpy as np

from facetracks.models.arrays import LOGIT, Array, Faces, FloatArray
from facetracks.models.imaging.geometry import logit_to_probability
from facetracks.models.registry import GEOMETRY_NAMES


def quantize(values: FloatArray, steps_per_unit: int) -> FloatArray:
    return np.asarray(np.rint(values * steps_per_unit) / steps_per_unit, np.float32)


def to_face_columns(faces: Faces) -> dict[str, Array]:
    """Return the box, landmark and `score` columns of `faces`."""
    columns = dict(zip(GEOMETRY_NAMES, quantize(np.ascontiguousarray(faces.T), 8)))
    return columns | {"score": quantize(logit_to_probability(faces[:, LOGIT]), 2**14)}
