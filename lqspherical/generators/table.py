"""A distribution of the log of the radius, tabulated from its density.

Its quantile function gives draws, and a coordinate in which the sampler's target is normal, however
many modes the radius has.
"""

from collections.abc import Callable

import numpy as np
import pytensor
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pytensor.graph.traversal import ancestors

from lqspherical.numerics.graphs import NUMPY_MODE, Tensor, as_float, compute_log_jacobian, evaluate
from lqspherical.numerics.quadrature import ChebyshevDistribution
from lqspherical.typing import Array

#: The spline's error in probability.
PROBABILITY_TOLERANCE = 1e-8
#: Within this normal score, that error is under a thousandth of the tail probability.
MAX_ACCURATE_SCORE = 4.0
#: The spline's initial knots. Beyond them it continues linearly for this many more normal scores.
INITIAL_SCORES = np.linspace(-6, 6, 121)
EXTRAPOLATION_LENGTH = 50
#: Each refinement splits the inaccurate pieces at this fraction. A cubic's error can vanish at 1/2.
SPLIT_FRACTION = 0.4
MAX_REFINEMENT_COUNT = 40
#: The integral diverges unless the density falls to e^-23 = 1e-10 of its maximum within the grid.
MIN_TAIL_LOG_DROP = 23
#: A local maximum further below the highest than this underflows.
MAX_MODE_LOG_DROP = 700
#: The range in which r⁴ is a normal float, in steps of 0.05.
_LOG_RADIUS_GRID = np.linspace(-170, 170, 6801)


class RadiusTable:
    """The distribution of log r, from the log of its unnormalized density.

    ``extra_points`` are added to the grid on which the modes are located.
    """

    def __init__(self, log_density: Callable[[Tensor], Tensor], extra_points: ArrayLike = ()):
        self._grid = np.union1d(_LOG_RADIUS_GRID, extra_points)
        self._build_log_density = log_density
        log_r = pt.dvector("log_r")
        self._log_density = pytensor.function([log_r], log_density(log_r), mode=NUMPY_MODE)
        distribution = self._integrate(order=0)
        if distribution is None:
            raise ValueError("The integral of r^(n−1) g(r) diverges, so g is no generator.")
        self.log_total = distribution.log_total
        self._knots, self._coefficients = _fit_quantile_spline(distribution)

    def _integrate(self, order: float) -> ChebyshevDistribution | None:
        """The distribution weighted by r^order; ``None`` if its mass is infinite."""

        def log_integrand(origin: Array, offset: Array | float) -> Array:
            log_r = origin + offset
            with np.errstate(all="ignore"):
                return self._log_density(log_r) + order * log_r

        values = log_integrand(self._grid, 0)
        values[np.isnan(values)] = -np.inf
        is_finite = np.isfinite(values)
        if not is_finite.any():
            raise ValueError("The density of the radius is 0 or undefined everywhere.")
        max_value = values[is_finite].max()
        support = np.flatnonzero(is_finite & (values > max_value - MIN_TAIL_LOG_DROP))
        end = support[-1] + 1
        if support[0] == 0 or end == len(values):
            return None
        if values[end] == -np.inf and self._overflows(self._grid[end]):
            return None
        padded = np.pad(values, 1, constant_values=-np.inf)
        is_mode = (values >= padded[:-2]) & (values > padded[2:])
        is_mode &= values > max_value - MAX_MODE_LOG_DROP
        breakpoints = np.concatenate([self._grid[[0, -1]], self._grid[is_mode]])
        return ChebyshevDistribution(log_integrand, breakpoints)

    def _overflows(self, log_r: float) -> bool:
        """Whether the density is 0 at a large radius only because a power of r overflowed."""
        log_density = self._build_log_density(as_float([log_r]))
        vectors = [x for x in ancestors([log_density]) if x.owner and getattr(x, "ndim", 0) == 1]
        return log_r > 1 and any(np.isposinf(evaluate(x)).any() for x in vectors)

    def quantile(self, z: Tensor) -> Tensor:
        """log r at the normal score z."""
        piece = pt.clip(pt.searchsorted(self._knots, z.ravel()) - 1, 0, len(self._knots) - 2)
        t = z.ravel() - as_float(self._knots)[piece]
        a, b, c, d = (as_float(row)[piece] for row in self._coefficients)
        return (((a * t + b) * t + c) * t + d).reshape(z.shape)

    def log_jacobian(self, z: Tensor) -> Tensor:
        """log (d log r / dz), which is log φ(z) − log p(log r) where the table is accurate.

        The spline's own derivative is irregular between modes, and NUTS would diverge there.
        """
        clipped = pt.clip(z, -MAX_ACCURATE_SCORE, MAX_ACCURATE_SCORE)
        log_density = self._build_log_density(self.quantile(clipped)[None])[0] - self.log_total
        exact = -(clipped**2 + np.log(2 * np.pi)) / 2 - log_density
        is_accurate = pt.abs(z) < MAX_ACCURATE_SCORE
        return pt.switch(is_accurate, exact, compute_log_jacobian(self.quantile, z))

    def log_moment(self, order: float) -> Tensor:
        """log E r^order."""
        weighted = self._integrate(order)
        if weighted is None:
            return as_float(np.inf)
        return as_float(weighted.log_total - self.log_total)


def _fit_quantile_spline(distribution: ChebyshevDistribution) -> tuple[Array, Array]:
    """The knots and coefficients of a monotone cubic spline from normal scores to quantiles."""
    from scipy.interpolate import PchipInterpolator
    from scipy.special import ndtr

    knots = INITIAL_SCORES
    for _ in range(MAX_REFINEMENT_COUNT):
        values = distribution.ppf(ndtr(knots))
        slopes = np.diff(values) / np.diff(knots)
        first_value = values[0] - EXTRAPOLATION_LENGTH * slopes[0]
        last_value = values[-1] + EXTRAPOLATION_LENGTH * slopes[-1]
        spline = PchipInterpolator(
            np.r_[knots[0] - EXTRAPOLATION_LENGTH, knots, knots[-1] + EXTRAPOLATION_LENGTH],
            np.r_[first_value, values, last_value],
        )
        test_scores = knots[:-1] + SPLIT_FRACTION * np.diff(knots)
        errors = np.abs(distribution.cdf(spline(test_scores)) - ndtr(test_scores))
        is_inaccurate = errors > PROBABILITY_TOLERANCE
        if not is_inaccurate.any():
            break
        knots = np.union1d(knots, test_scores[is_inaccurate])
    return spline.x, spline.c
