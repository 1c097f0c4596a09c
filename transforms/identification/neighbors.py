"""Nearest-neighbor search, with Faiss."""

import math

import faiss
import numpy as np

from facetracks.models.arrays import FloatArray, Indices
from facetracks.models.numeric.vectors import normalize_vectors

_MAX_NUMPY_PAIRS = 10**5  # for fewer, such as those of one video, synchronizing the threads of Faiss takes longer
_MAX_EXACT_PAIRS = 10**9  # about ten seconds
_LISTS_PER_SQRT_VECTOR = 2
_PROBED_LIST_COUNT = 12
_TRAINING_VECTORS_PER_LIST = 40
_TRAINING_ITERATIONS = 6


def find_neighbors(vectors: FloatArray, queries: FloatArray, neighbor_count: int) -> Indices:
    """Return the (queries, neighbor_count) indices of the `vectors` with the highest cosine to each of `queries`.

    A large search is approximate, and then -1 marks a missing result.
    """
    vector_count, dimension = vectors.shape
    vectors = normalize_vectors(vectors)
    if vector_count * len(queries) <= _MAX_NUMPY_PAIRS:
        return np.argsort(-queries @ vectors.T, kind="stable")[:, :neighbor_count]
    if vector_count * len(queries) <= _MAX_EXACT_PAIRS:
        _, indices = faiss.knn(queries, vectors, neighbor_count, faiss.METRIC_INNER_PRODUCT)
        return np.asarray(indices)
    list_count = round(_LISTS_PER_SQRT_VECTOR * math.sqrt(vector_count))
    index = faiss.index_factory(dimension, f"IVF{list_count},SQfp16", faiss.METRIC_INNER_PRODUCT)
    inverted_index = faiss.extract_index_ivf(index)
    inverted_index.nprobe = _PROBED_LIST_COUNT
    inverted_index.cp.niter = _TRAINING_ITERATIONS
    inverted_index.cp.min_points_per_centroid = 1  # otherwise it prints a warning
    index.train(vectors[:: max(vector_count // (list_count * _TRAINING_VECTORS_PER_LIST), 1)])
    index.add(vectors)
    _, indices = index.search(queries, neighbor_count)
    return np.asarray(indices)


def set_thread_count(thread_count: int) -> None:
    faiss.omp_set_num_threads(thread_count)
