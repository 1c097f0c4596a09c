"""Runs of true values in a mask."""

import numpy as np

from facetracks.models.arrays import Mask


def find_runs(mask: Mask) -> list[tuple[int, int]]:
    """Return the first index and the exclusive end index of each run of true values in `mask`."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2]))
