"""The posterior of one coefficient, by adaptive quadrature with breakpoints at its kinks."""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from lqspherical.marginal.integral import DeterministicResult
from lqspherical.marginal.target import Target
from lqspherical.numerics.lq import BLOCK_NUMBERS, compute_row_log_norms
from lqspherical.numerics.quadrature import ChebyshevDistribution
from lqspherical.numerics.residual_norm import find_distinct_rows
from lqspherical.priors import CoefficientPrior
from lqspherical.typing import Array

#: From this q on, |r|^q has four derivatives at 0 and needs no breakpoint, but may overflow.
MIN_SMOOTH_Q = 4
#: Kinks at least one interval's width away leave an error of 5.8^−20 = 5e-16 with these nodes.
NODE_COUNT = 20
NODES = chebyshev.chebpts1(NODE_COUNT)
VALUES_TO_SERIES = np.linalg.inv(chebyshev.chebvander(NODES, NODE_COUNT - 1))

# These are tuning values, which affect only the time.
#: With fewer points, summing every row is faster than interpolating.
MIN_INTERPOLATED_POINT_COUNT = 50
#: With at most this many kinks, each is a breakpoint, and the accuracy is always ``FINE``.
MAX_UNPRUNED_KINK_COUNT = 100


class Accuracy(NamedTuple):
    """A kink this far below the highest log density is ignored; a panel's error; the total's."""

    log_density_range: float
    panel_tolerance: float
    error: float


FINE = Accuracy(log_density_range=40, panel_tolerance=1e-11, error=1e-8)
COARSE = Accuracy(log_density_range=20, panel_tolerance=1e-7, error=1e-5)


class LineDensity:
    """The log density at anchor + offset, with the residuals xᵢ·((kinkᵢ − anchor) − offset).

    In this form a residual is exactly 0 at its own kink yᵢ/xᵢ, which matters when q is small.
    """

    def __init__(self, target: Target) -> None:
        self._target = target
        indices, counts = find_distinct_rows(target.y, target.X)
        x = target.X[indices, 0]
        y = target.y[indices]
        has_kink = x != 0
        kinks = y[has_kink] / x[has_kink]
        order = np.argsort(kinks)
        self.kinks = kinks[order]
        self._scale = np.abs(y - x * target.start[0]).max()
        self._slopes = np.abs(x[has_kink])[order] / self._scale
        self._counts = counts[has_kink][order]
        self._constant_residuals = np.abs(target.y[target.X[:, 0] == 0]) / self._scale

    def __call__(self, anchor: Array, offset: Array) -> Array:
        target = self._target
        log_norms = self._compute_log_norms(anchor, offset) + np.log(self._scale)
        log_densities = target.log_c - target.n * log_norms
        if target.prior is not None:
            log_densities += target.prior.log_density((anchor + offset)[:, None])
        return log_densities

    def _compute_log_norms(self, anchor: Array, offset: Array) -> Array:
        q = self._target.q
        if q < MIN_SMOOTH_Q:
            order = np.argsort(anchor + offset)
            power_sums = np.full(len(anchor), np.sum(self._constant_residuals**q))
            power_sums[order] += self._sum_powers(anchor[order], offset[order], 0, len(self.kinks))
            return np.log(power_sums) / q
        log_norms = self._evaluate_rows(anchor, offset, slice(None))
        if len(self._constant_residuals) == 0:
            return log_norms
        constant_log_norm = compute_row_log_norms(self._constant_residuals[None], q)
        norms = np.exp(np.column_stack(np.broadcast_arrays(log_norms, constant_log_norm)))
        return compute_row_log_norms(norms, q)

    def _evaluate_rows(self, anchor: Array, offset: Array, rows: slice) -> Array:
        """log v_q of the residuals of ``rows``, computed directly."""
        kinks = self.kinks[rows]
        log_norms = np.full(len(anchor), -np.inf)
        if len(kinks) == 0:
            return log_norms
        block_size = max(1, BLOCK_NUMBERS // len(kinks))
        for start in range(0, len(anchor), block_size):
            block = slice(start, start + block_size)
            distances = np.abs((kinks - anchor[block, None]) - offset[block, None])
            magnitudes = distances * self._slopes[rows]
            log_norms[block] = compute_row_log_norms(magnitudes, self._target.q, self._counts[rows])
        return log_norms

    # A one-dimensional tree code (Dutt, Gu and Rokhlin, 1996). On an interval of points, the rows
    # with distant kinks sum to a smooth function, which is interpolated. The other rows are passed
    # to each half of the points.
    def _sum_powers(self, anchor: Array, offset: Array, start: int, stop: int) -> Array:
        """Σ|residual|^q over the rows ``start:stop`` at sorted points, in near-linear time."""
        q = self._target.q
        point_count = len(anchor)
        is_small = point_count * (stop - start) < BLOCK_NUMBERS
        if is_small or point_count < MIN_INTERPOLATED_POINT_COUNT:
            return np.exp(q * self._evaluate_rows(anchor, offset, slice(start, stop)))

        low = anchor[0] + offset[0]
        high = anchor[-1] + offset[-1]
        width = max(high - low, 1e4 * np.spacing(abs(low)))
        near_limits = np.searchsorted(self.kinks, [low - width, low + 2 * width])
        near_start, near_stop = near_limits.clip(start, stop)
        node_anchors = np.full(NODE_COUNT, low)
        node_offsets = width * (NODES + 1) / 2
        far_sums = np.zeros(NODE_COUNT)
        for rows in (slice(start, near_start), slice(near_stop, stop)):
            far_sums += np.exp(q * self._evaluate_rows(node_anchors, node_offsets, rows))
        positions = 2 * ((anchor - low) + offset) / width - 1
        sums = chebyshev.chebval(positions, VALUES_TO_SERIES @ far_sums)

        for half in (slice(point_count // 2), slice(point_count // 2, None)):
            sums[half] += self._sum_powers(anchor[half], offset[half], near_start, near_stop)
        return sums


def integrate_line(target: Target, *, coarse: bool = False) -> DeterministicResult:
    """With ``coarse``, data with many distinct rows get the accuracy ``COARSE``."""
    density = LineDensity(target)
    breakpoints = np.union1d(density.kinks, target.start)
    has_many_kinks = len(breakpoints) > MAX_UNPRUNED_KINK_COUNT
    accuracy = COARSE if coarse and has_many_kinks else FINE

    extremes = breakpoints[[0, -1]]
    if target.q >= MIN_SMOOTH_Q or target.q == 2 or (accuracy is COARSE and target.q > 1):
        breakpoints = np.union1d(extremes, target.start)
    elif has_many_kinks:
        log_densities = density(breakpoints, np.zeros_like(breakpoints))
        is_high = log_densities >= np.nanmax(log_densities) - accuracy.log_density_range
        is_near_high = np.convolve(is_high, np.ones(3), "same") > 0
        breakpoints = np.union1d(breakpoints[is_near_high], extremes)
    if target.prior is not None:
        breakpoints = np.union1d(breakpoints, _find_prior_breakpoints(target.prior))

    tail_scale = np.abs(target.least_squares.residuals).max() / (np.abs(target.X).max() or 1)
    distribution = ChebyshevDistribution(
        density,
        breakpoints,
        tail_scale=tail_scale,
        order=target.moment_order,
        tolerance=accuracy.panel_tolerance,
    )
    return DeterministicResult("quadrature", distribution.log_total, [distribution], accuracy.error)


def _find_prior_breakpoints(prior: CoefficientPrior) -> Array:
    """The prior's finite bounds, its octiles, and its local modes among its draws."""
    draws = np.sort(prior.draws[:, 0])
    log_densities = prior.log_density(draws[:, None])
    interior = log_densities[1:-1]
    is_mode = (interior > log_densities[:-2]) & (interior > log_densities[2:])
    octiles = np.quantile(draws, np.linspace(0, 1, 9))
    points = np.concatenate([prior.bounds[:, 0], octiles, draws[1:-1][is_mode]])
    return points[np.isfinite(points)]
