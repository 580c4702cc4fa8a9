"""The compiled solver behind the point estimate, the posterior draws and the PyTensor Op.

It minimizes the objective of the geometric quantile (Chaudhuri, 1996),

    f(θ) = Σᵢ wᵢ·(‖xᵢ − θ‖ₚ + ⟨u, xᵢ − θ⟩),

by one of three methods:

- ``quantiles``: exact weighted quantiles, when k = 1 or p = 1;
- ``quasi_newton``: BFGS, which solves ordinary problems in a few vectorized passes over the data;
- ``homotopy``: safeguarded Newton steps on a smoothed objective, where BFGS fails.

``batch`` loops over draws, ``scatter`` estimates affine frames, and ``solve`` selects the method.
Those modules import Numba, so callers import them on first use.
"""

from lqspherical.exceptions import LimitExceededError

MAX_DIMENSION = 2_000  # the solver stores k × k matrices, unless p = 1


def validate_dimension(k: int, p: float) -> None:
    """Raise ``LimitExceededError`` if the solver cannot store its matrices in ``k`` dimensions."""
    if p > 1 and k > MAX_DIMENSION:
        raise LimitExceededError(
            f"x has {k:,} dimensions, past the limit of {MAX_DIMENSION:,}. There is no limit at "
            "p=1, nor at p=2 with no base and fewer rows than that."
        )
