"""The distribution of one error: a Student t, or that of a generator in one dimension."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt

from lqspherical.data.arguments import is_distribution, read_number
from lqspherical.generators import Generator
from lqspherical.generators.named import read_generator
from lqspherical.numerics.graphs import as_float, evaluate
from lqspherical.priors import CoefficientPrior
from lqspherical.typing import Array, Distribution

#: A prior's lowest ν is its quantile at this level, below which 4,000 draws have only a few.
LOWEST_NU_LEVEL = 0.002
#: Where ν is unknown, or g is given, the search for modes uses Student errors with these ν. Tuning
#: values: the first rejects up to 40% of the rows, and the second at most 9%.
SEARCH_NU_VALUES = (1.5, 10.0)
#: Ties draw an unknown ν downward, so they are judged at this low quantile of its prior.
TYPICAL_NU_LEVEL = 0.05
#: Beyond this tail index the errors are normal for practical purposes, and ties do no harm.
MAX_HEAVY_TAIL_INDEX = 100
#: log g is tabulated at these log radii, and is linear in log r beyond them.
LOG_RADIUS_GRID = np.linspace(-30, 60, 9001)


@dataclass(frozen=True)
class IndependentErrors:
    """The distribution of an error divided by σ = 1/τ.

    Attributes
    ----------
    search_nu
        The degrees of freedom of Student errors that have similar modes. A fixed ν is the only one.
    tail_index
        The order below which the errors' moments exist.
    nu_prior
        The prior of ν, if it is unknown.
    log_g
        The log density as a function of the log absolute error, if a generator replaces the t.
    unit
        The median absolute error, relative to that of a Student t.
    is_bounded
        Whether the density is 0 beyond some error.
    """

    search_nu: tuple[float, ...]
    tail_index: float
    nu_prior: CoefficientPrior | None = None
    log_g: Callable[[Array], Array] | None = None
    unit: float = 1.0
    is_bounded: bool = False

    @property
    def typical_nu(self) -> float | None:
        """The ν by which to judge ties; ``None`` for a generator with light tails."""
        if self.tail_index > MAX_HEAVY_TAIL_INDEX:
            return None
        if self.nu_prior:
            return float(np.quantile(self.nu_prior.draws, TYPICAL_NU_LEVEL))
        return self.tail_index


def read_errors(nu: float | Distribution, g: Generator | None = None) -> IndependentErrors:
    """Read the arguments ``nu`` and ``g``. If ``g`` is given, ``nu`` is not used."""
    if g is not None:
        return _tabulate_generator(g)
    if is_distribution(nu):
        prior = CoefficientPrior(nu, 1, "nu")
        lowest, highest = np.quantile(prior.draws, [LOWEST_NU_LEVEL, 1 - LOWEST_NU_LEVEL])
        if lowest <= 0:
            raise ValueError(f"nu must be positive, but its prior extends to {lowest:g}.")
        search_nu = np.unique(np.clip(SEARCH_NU_VALUES, lowest, highest))
        return IndependentErrors(tuple(search_nu), lowest, nu_prior=prior)
    value = read_number(nu, "nu")
    if not 0 < value < np.inf:
        raise ValueError(f"nu must be positive and finite, not {value:g}.")
    return IndependentErrors((value,), value)


def _tabulate_generator(g: Generator) -> IndependentErrors:
    from scipy.interpolate import make_interp_spline

    g = read_generator(g, 1)
    if not g.regular_at_centre:
        raise ValueError(f"g must be positive at 0, or NUTS cannot pass a row; {g} may not be.")
    log_g = pt.vectorize(lambda log_r: g.log_g(log_r, as_float(1), as_float(2)), "()->()")
    with np.errstate(all="ignore"):
        values = evaluate(log_g(as_float(LOG_RADIUS_GRID)))
    if not np.isfinite(values).all():
        return IndependentErrors(SEARCH_NU_VALUES, np.inf, is_bounded=True)
    masses = np.exp(values + LOG_RADIUS_GRID - np.max(values + LOG_RADIUS_GRID))
    median = np.exp(np.interp(masses.sum() / 2, masses.cumsum(), LOG_RADIUS_GRID))
    tail_slope = (values[-1] - values[-101]) / (LOG_RADIUS_GRID[-1] - LOG_RADIUS_GRID[-101])
    return IndependentErrors(
        SEARCH_NU_VALUES,
        tail_index=round(-tail_slope - 1, 6),
        log_g=make_interp_spline(LOG_RADIUS_GRID, values, k=1),
        unit=median / 0.765,  # the median of |t| at ν=3
    )
