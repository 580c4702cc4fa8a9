"""Reading the two numbers that define the loss."""

import numpy as np
from numpy.typing import ArrayLike

from lqspherical.data.arguments import read_number, read_probability
from lqspherical.typing import Array


def read_power(q: float) -> float:
    """Read the power of the loss, with 1 ≤ q < ∞."""
    q = read_number(q, "q")
    if q < 1:
        raise ValueError(
            f"q must be at least 1, not {q:g}: below 1 the loss is not convex, and its minimum "
            "jumps between the rows. MarginalPosterior takes any positive q."
        )
    if q == np.inf:
        raise ValueError(
            "q must be finite: at q=∞ the fit depends on the extreme rows alone, and on neither "
            "the weights nor the level. MarginalPosterior takes q=np.inf."
        )
    return q


def read_levels(level: ArrayLike) -> Array:
    """Read one level as shape (), or several as (m,)."""
    given = np.asarray(level, dtype=object)
    if given.ndim > 1 or given.size == 0:
        raise ValueError(
            f"level must be a number or a list of numbers, not of shape {given.shape}."
        )
    # np.arange(0.1, 1, 0.1) has 0.30000000000000004, which would not be found under the label 0.3.
    levels = [float(f"{read_probability(one, 'level'):.15g}") for one in given.flat]
    if len(set(levels)) < len(levels):
        raise ValueError(f"level repeats a value: {levels}.")
    return np.reshape([read_probability(one, "level") for one in levels], given.shape)
