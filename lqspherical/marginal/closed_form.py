"""The closed forms of the posterior under a flat prior."""

import numpy as np

from lqspherical.marginal.integral import DeterministicResult
from lqspherical.marginal.target import Target
from lqspherical.typing import Array, IndexArray

#: A flat segment gets this slope, which is too small to matter, so that one formula serves all.
MIN_SLOPE = 1e-40


def has_closed_form(target: Target) -> bool:
    is_location = target.d == 1 and bool(np.all(target.X == 1))
    return target.is_student or (target.prior is None and is_location and target.q in (1, np.inf))


def integrate_closed_form(target: Target) -> DeterministicResult:
    """The exact result, for a target that ``has_closed_form``."""
    if target.is_student:
        return _integrate_student(target)
    return _integrate_location(target)


def _integrate_student(target: Target) -> DeterministicResult:
    """At q=2 the posterior is a multivariate t with n − d degrees of freedom."""
    from scipy import stats

    student = target.student
    center = student.centre[None]
    log_evidence = target.log_density(center) - student.log_density(center)
    parameters = zip(student.centre, student.margin_scales, strict=True)
    margins = [stats.t(student.df, location, scale) for location, scale in parameters]
    return DeterministicResult("closed form", float(log_evidence[0]), margins)


def _integrate_location(target: Target) -> DeterministicResult:
    """At q=1 and q = ∞, v_q(y − μ) is piecewise linear in μ."""
    y = np.sort(target.y)
    n = target.n
    if target.q == 1:
        mode = y[n // 2]
        min_norm = np.abs(y - mode).sum()
        knots = (y - mode) / min_norm
        slopes = 2.0 * np.arange(n + 1) - n
    else:
        min_norm = (y[-1] - y[0]) / 2
        mode = y[0] + min_norm
        knots = np.zeros(1)
        slopes = np.array([-1.0, 1.0])
    margin = PiecewisePowerDistribution(mode, min_norm, knots, slopes, n)
    log_evidence = target.log_c + (1 - n) * np.log(min_norm) + np.log(margin.total)
    return DeterministicResult("closed form", float(log_evidence), [margin])


# Each segment is parametrized by the distance s from its end nearer to the mode. There the density
# is h·(1 + ρs)^−n, so the mass up to s is
#
#     h / (ρ(n − 1)) · [1 − (1 + ρs)^(1−n)],
#
# and the moments in s are incomplete beta functions of ρs / (1 + ρs).
class PiecewisePowerDistribution:
    """The density v(t)^−n of x = location + scale·t, for a convex piecewise linear v.

    v has its minimum v(0) = 1 at one of the ``knots``, and has ``slopes`` between them.
    """

    def __init__(self, location: float, scale: float, knots: Array, slopes: Array, n: int) -> None:
        self._location = location
        self._scale = scale
        self._knots = knots
        self._n = n
        edges = np.concatenate([[-np.inf], knots, [np.inf]])
        is_left = edges[1:] <= 0
        self._signs = np.where(is_left, -1, 1)
        self._starts = np.where(is_left, edges[1:], edges[:-1])
        self._widths = np.diff(edges)

        # v − 1 at each segment's start, accumulated outwards from the mode.
        absolute_slopes = np.maximum(np.abs(slopes), MIN_SLOPE)
        increases = absolute_slopes * self._widths
        left_count = int(is_left.sum())
        left_excess = np.cumsum(increases[left_count - 1 : 0 : -1])[::-1]
        right_excess = np.cumsum(increases[left_count:-1])
        excess = np.concatenate([left_excess, [0, 0], right_excess])
        self._rates = absolute_slopes / (1 + excess)
        self._start_densities = np.exp(-n * np.log1p(excess))

        self._unbounded_masses = self._start_densities / (self._rates * (n - 1))
        self._masses = self._compute_masses(np.arange(len(slopes)), self._widths)
        self._masses_below = np.cumsum(self._masses) - self._masses
        self.total = float(self._masses.sum())

    def mean(self) -> float:
        return self._location + self._scale * self._compute_standard_mean()

    def std(self) -> float:
        offsets = self._signs * (self._starts - self._compute_standard_mean())
        zeroth, first, second = (self._compute_partial_moments(order) for order in range(3))
        variance = np.sum(offsets**2 * zeroth + 2 * offsets * first + second)
        return self._scale * float(np.sqrt(variance))

    def cdf(self, x: Array) -> Array:
        t = (x - self._location) / self._scale
        segments = np.searchsorted(self._knots, t)
        distances = np.abs(t - self._starts[segments])
        inner_masses = self._compute_masses(segments, distances)
        outer_masses = self._masses[segments] - inner_masses
        masses = np.where(self._signs[segments] < 0, outer_masses, inner_masses)
        # In the left tail the difference would cancel, so the mass is computed directly.
        tail_masses = self._unbounded_masses[0] * np.exp(self._log_survival(segments, distances))
        masses = np.where(segments == 0, tail_masses, masses)
        return np.clip((self._masses_below[segments] + masses) / self.total, 0, 1)

    def ppf(self, p: Array) -> Array:
        segments = np.maximum(np.searchsorted(self._masses_below, p * self.total) - 1, 0)
        masses = p * self.total - self._masses_below[segments]
        inner_masses = np.where(self._signs[segments] < 0, self._masses[segments] - masses, masses)
        unbounded_masses = self._unbounded_masses[segments]
        with np.errstate(divide="ignore", invalid="ignore"):
            log_survival = np.log1p(-np.minimum(inner_masses / unbounded_masses, 1))
            log_survival = np.where(segments == 0, np.log(masses / unbounded_masses), log_survival)
        distances = np.expm1(log_survival / (1 - self._n)) / self._rates[segments]
        distances = np.minimum(distances, self._widths[segments])
        t = self._starts[segments] + self._signs[segments] * distances
        return self._location + self._scale * t

    def _log_survival(self, segments: IndexArray, distances: Array) -> Array:
        """log (1 + ρs)^(1−n): the fraction of an unbounded segment's mass that lies beyond s."""
        return (1 - self._n) * np.log1p(self._rates[segments] * distances)

    def _compute_masses(self, segments: IndexArray, distances: Array) -> Array:
        """The mass of each segment from its start up to the distance."""
        return -self._unbounded_masses[segments] * np.expm1(self._log_survival(segments, distances))

    def _compute_partial_moments(self, order: int) -> Array:
        """Each segment's contribution to E[s^order]."""
        from scipy.special import beta, betainc

        with np.errstate(divide="ignore"):
            upper_limits = 1 / (1 + 1 / (self._rates * self._widths))
        a = order + 1
        b = self._n - order - 1
        integrals = beta(a, b) * betainc(a, b, upper_limits) / self._rates ** (order + 1)
        return self._start_densities * integrals / self.total

    def _compute_standard_mean(self) -> float:
        probabilities = self._compute_partial_moments(0)
        return float(self._starts @ probabilities + self._signs @ self._compute_partial_moments(1))
