"""The small-sample behavior of a geometric quantile, for a location and a regression alike.

``benchmarks/ellipsoid_coverage.py`` set the form of both rules for more than one column.
"""

import numpy as np

from lqspherical.data.directions import compute_dual_norm
from lqspherical.typing import Array


def compute_tail_probabilities(directions: Array, p: float) -> Array:
    """Return the tail probability of the scalar quantile that each direction behaves as."""
    k = directions.shape[-1]
    tail_probabilities = (1 - compute_dual_norm(directions, p)) / 2
    if p > 1 and k > 1:  # an outer quantile depends on the spread in the k − 1 other directions
        return np.minimum((k - 1) * tail_probabilities, 0.5)
    return tail_probabilities


def compute_smoothness(k: int, p: float, *, is_refitted: bool) -> float:
    """Return the fraction of a mean's correction that the median of k columns needs.

    The median of many columns behaves as a mean does. At p=1, where each coordinate is a quantile,
    half of that correction suffices. Refitting the affine frame in each draw widens the posterior
    enough without any.
    """
    if is_refitted:
        return 0.0
    return (1 - 1 / k) * min(1, p / 2)
