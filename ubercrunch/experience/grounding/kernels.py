"""Viterbi decoding of a channel's readings into levels."""

import numpy as np
from numpy.typing import NDArray

from ubercrunch.core.hierarchy_data import Floats
from ubercrunch.jit import jit_kernel


@jit_kernel
def find_viterbi_path(
    readings: Floats,
    means: Floats,
    penalty: float,
    costs: Floats,
    backpointers: NDArray[np.int8],
    path: NDArray[np.int8],
) -> None:
    """Fill `path` with the levels that minimize the squared error plus `penalty` for each change.

    `costs` (levels,) must be zero. `backpointers` (steps, levels) is scratch space.
    """
    best_level = 0
    for step in range(len(readings)):
        min_cost = costs[best_level]
        for level in range(len(means)):
            cost = costs[level] - min_cost
            backpointers[step, level] = level if cost <= penalty else best_level
            error = readings[step] - means[level]
            costs[level] = (cost if cost <= penalty else penalty) + error * error
        for level in range(len(means)):
            if costs[level] < costs[best_level]:
                best_level = level
    for step in range(len(readings) - 1, -1, -1):
        path[step] = best_level
        best_level = backpointers[step, best_level]
