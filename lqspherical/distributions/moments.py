"""Moments of the radius, and of the entries of an l_q-spherical vector.

Equation numbers are those of Osiewalski and Steel (1992).
"""

import math

import numpy as np

from lqspherical.data.arguments import read_count, read_exponent, read_number
from lqspherical.data.tables import read_vector
from lqspherical.generators import Generator
from lqspherical.generators.named import read_generator
from lqspherical.numerics.graphs import as_float, evaluate
from lqspherical.typing import VectorLike


def radius_moment(order: float, n: int, q: float = 2, g: Generator | None = None) -> float:
    """E r^order under the distribution ``Radius``; infinite if it does not exist.

    Examples
    --------
    >>> round(lq.radius_moment(2, n=5), 9)  # chi-squared with 5 degrees of freedom
    5.0
    """
    return float(np.exp(_compute_log_radius_moment(read_number(order, "order"), n, q, g)))


def _compute_log_radius_moment(order: float, n: int, q: float, g: Generator | None) -> float:
    n = read_count(n, "n")
    q = read_exponent(q)
    return float(evaluate(read_generator(g, n).log_moment(order, as_float(n), as_float(q))))


def moment(orders: VectorLike, q: float = 2, g: Generator | None = None) -> float:
    """E Π (τ(xᵢ − μᵢ))^mᵢ, for one integer mᵢ ≥ 0 per entry: (5), and (10) at q = ∞.

    An even moment that does not exist is infinite; an odd one is an error.

    Examples
    --------
    >>> round(lq.moment([4, 0, 0]), 9)  # a normal's fourth moment
    3.0
    """
    powers = [read_count(m, "orders", minimum=0) for m in read_vector(orders, "orders")]
    n = len(powers)
    total_order = sum(powers)
    q = read_exponent(q)
    log_radius_moment = _compute_log_radius_moment(total_order, n, q, g)
    if any(m % 2 for m in powers):
        if log_radius_moment == np.inf:
            raise ValueError(f"Under {g} there are no moments of order {total_order}.")
        return 0.0

    def log_gamma(k: float) -> float:
        """log(Γ(k/q) / q), which has a limit as q → ∞."""
        return math.lgamma(1 + k / q) - math.log(k)

    # The direction is independent of the radius, and its |uᵢ|^q are Dirichlet(1/q, ..., 1/q).
    log_direction_moment = sum(log_gamma(m + 1) - log_gamma(1) for m in powers)
    log_direction_moment += log_gamma(n) - log_gamma(n + total_order)
    return math.exp(log_radius_moment + log_direction_moment)


def variance(n: int, q: float = 2, g: Generator | None = None, inv_scale: float = 1) -> float:
    """The variance of each entry of x: (7), and (12) at q = ∞. The entries are uncorrelated.

    Examples
    --------
    >>> round(lq.variance(n=4, q=1), 9)
    8.0
    """
    inv_scale = read_number(inv_scale, "inv_scale")
    if not 0 < inv_scale < np.inf:
        raise ValueError(f"inv_scale must be positive and finite, not {inv_scale:g}.")
    orders = [2] + [0] * (read_count(n, "n") - 1)
    return moment(orders, q, g) / inv_scale**2
