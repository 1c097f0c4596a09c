"""Operations on arrays of vectors. This imports NumPy only, which keeps the start of `find` fast."""

import numpy as np

from facetracks.models.arrays import FloatArray


def normalize_vectors(vectors: FloatArray) -> FloatArray:
    """Scale `vectors` to unit length along the last axis. A zero vector stays zero."""
    norms = np.sqrt(np.vecdot(vectors, vectors))  # `np.linalg.norm` would allocate the squares
    return np.asarray(vectors / (norms[..., None] + 1e-9), np.float32)
