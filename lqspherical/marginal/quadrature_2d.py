"""The posterior of two coefficients, by nested quadrature.

Each marginal density is an inner integral along lines on which its coefficient is constant. Both
rules are refined until two successive results agree, and their difference gives the error.

Coordinates are unconstrained, and are mapped as center + scale · sinh(s) about a multivariate t
that was fitted to the posterior. Polynomial tails then decay exponentially in s, for which the
trapezoid rule converges fast (Trefethen and Weideman, 2014).
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import leggauss

from lqspherical.marginal.chains import PosteriorSampler
from lqspherical.marginal.integral import DeterministicResult, WeightedEmpiricalDistribution
from lqspherical.marginal.target import Target
from lqspherical.numerics.blas import limit_blas_threads
from lqspherical.numerics.parallel import track_progress
from lqspherical.numerics.residual_norm import find_distinct_rows
from lqspherical.typing import Array, IndexArray

#: The documented accuracy: 1e-5 up to 100 distinct rows, rising as their square to 1e-3.
TOLERANCE_RANGE = (1e-5, 1e-3)
#: It is at least this at q < 1, unless the inner rule breaks at every kink. Each further digit
#: would take five to ten times as long (on cats, Prestige, birthwt and faithful, at q=0.5).
MIN_CUSP_TOLERANCE = 1e-4
#: A result is discarded above this error, a fifth of Monte Carlo's.
MAX_ERROR = 2e-3
#: The CDF of successive results is compared at these levels.
CDF_LEVELS = np.array([0.025, 0.16, 0.5, 0.84, 0.975])
#: The range of integration omits this fraction of the highest moment that exists.
NEGLIGIBLE_TAIL = 1e-8
#: Regions and modes this far below the highest log density are ignored. A narrow mode gets a
#: larger range, because a lower one may be much wider.
LOG_DENSITY_RANGE = 22
MODE_LOG_DENSITY_RANGE = 35
#: The golden ratio's fractional part, whose multiples are evenly spread modulo 1.
GOLDEN_FRACTION = (math.sqrt(5) - 1) / 2

# The rest are tuning values. The comparison of successive results verifies the accuracy.
#: With more distinct rows, the inner rule does not break at their kinks.
MAX_KINK_COUNT = 64
#: From this q on, kinks are mild enough for the trapezoid rule.
MIN_SMOOTH_Q = 1.3
MAX_MODE_COUNT = 30
#: Each refinement multiplies the nodes on both axes by this, which divides the error by 3 or more.
REFINEMENT_RATIO = 1.6
MAX_REFINEMENTS = 12
#: The residuals that the next refinement may evaluate, about ten seconds' worth.
RESIDUAL_BUDGET = 2e9
#: The marginal density is interpolated to this many points for each outer node. It is odd.
INTERPOLATION_FACTOR = 15
MAX_LINES_PER_BATCH = 48


class Margin(NamedTuple):
    log_evidence: float
    distribution: WeightedEmpiricalDistribution


class Lines(NamedTuple):
    """The outer coordinate of each line, and the inner one's center and scale, as columns."""

    outer: Array
    center: Array
    scale: Array


@limit_blas_threads()
def integrate_plane(sampler: PosteriorSampler) -> DeterministicResult | None:
    """``None`` if the rules could miss a narrow mode, or do not reach ``MAX_ERROR``."""
    target = sampler.target
    row_count = target.norm_evaluator.row_count
    diagnosis = sampler.diagnose_modes(sampler.converged_sampler)
    if diagnosis.has_narrow_modes and row_count > MAX_KINK_COUNT:
        return None
    tolerance = np.clip(TOLERANCE_RANGE[0] * (row_count / 100) ** 2, *TOLERANCE_RANGE)
    if target.q < 1 and row_count > MAX_KINK_COUNT:
        tolerance = max(tolerance, MIN_CUSP_TOLERANCE)
    rules = [_MarginRule(sampler, axis, diagnosis.has_narrow_modes) for axis in (0, 1)]

    margins = [rule.integrate(refinement=1) for rule in rules]
    for level in track_progress(range(1, MAX_REFINEMENTS), None, "Integrating"):
        previous = margins
        margins = [rule.integrate(REFINEMENT_RATIO**level) for rule in rules]
        # If the error falls by a factor of 3, what remains is half of the change.
        error = _measure_change(margins, previous, target.moment_order) / 2
        next_cost = 2 * REFINEMENT_RATIO**2 * rules[0].evaluation_count * (row_count + 50)
        budget = RESIDUAL_BUDGET / 2 if error < MAX_ERROR / 4 else RESIDUAL_BUDGET
        if error < tolerance or next_cost > budget:
            break
    if not error < MAX_ERROR:
        return None
    log_evidence = float(np.mean([margin.log_evidence for margin in margins]))
    distributions = [margin.distribution for margin in margins]
    return DeterministicResult("quadrature", log_evidence, distributions, error)


def _measure_change(margins: list[Margin], previous: list[Margin], moment_order: int) -> float:
    """The largest change in the log evidence, in a CDF, or in a moment in units of the sd."""
    changes = [float(np.ptp([margin.log_evidence for margin in margins + previous]))]
    for (_, new), (_, old) in zip(margins, previous, strict=True):
        quantiles = new.ppf(CDF_LEVELS)
        changes.append(np.abs(old.cdf(quantiles) - CDF_LEVELS).max())
        scale = (quantiles[3] - quantiles[1]) / 2
        if moment_order == 2:
            scale = new.std()
            changes.append(abs(new.std() - old.std()) / scale)
        if moment_order >= 1:
            changes.append(abs(new.mean() - old.mean()) / scale)
    return float(np.max(changes))


class _MarginRule:
    """The nested rule for the marginal distribution of coefficient ``axis``."""

    def __init__(self, sampler: PosteriorSampler, axis: int, has_narrow_modes: bool) -> None:
        target = sampler.target
        converged = sampler.converged_sampler
        self.evaluation_count = 0
        self._target = target
        self._axis = axis
        self._other_axis = 1 - axis
        self._has_narrow_modes = has_narrow_modes
        self._log_density = converged.kernel.density.evaluate_target
        # Values of the outer s, and the relative number of inner nodes at each.
        self._resolution_knots = np.zeros(1)
        self._inner_resolutions = np.ones(1)

        student = converged.approximation
        self._center = student.centre
        self._df = student.df
        self._outer_scale = student.margin_scales[axis]
        self._inner_slope = student.scale[axis] @ student.scale[1 - axis] / self._outer_scale
        self._inner_scale = abs(np.prod(np.diag(student.scale))) / self._outer_scale

        # The density has a kink wherever the residual of one of these rows is 0.
        indices, _ = find_distinct_rows(target.y, target.X)
        self._y = target.y[indices]
        self._X = target.X[indices]
        if target.q == np.inf:
            deviations = converged.points - self._center
            points = np.vstack([self._center + factor * deviations for factor in (1, 3, 9)])
            self._y, self._X = _find_ridges(self._y, self._X, target.from_unconstrained(points))
        is_smooth = MIN_SMOOTH_Q <= target.q < np.inf
        self._breaks_at_kinks = len(self._y) <= MAX_KINK_COUNT and not is_smooth

        self._cusps = self._find_cusps()
        limit = _compute_tail_limit(target)
        if has_narrow_modes:
            limit = max(limit, np.abs(self._cusps).max(initial=0) + 2)
        self._outer_range = np.array([-limit, limit])
        self._inner_range = np.array([-limit, limit])
        if not has_narrow_modes:
            self._shrink_ranges()

    @np.errstate(all="ignore")
    def integrate(self, refinement: float) -> Margin:
        """Integrate with a number of nodes on each axis that is proportional to ``refinement``."""
        from scipy.interpolate import CubicSpline

        self.evaluation_count = 0
        low, high = self._outer_range
        edges = np.r_[low, self._cusps[(low < self._cusps) & (self._cusps < high)], high]
        nodes_per_unit = 10 if len(edges) > 2 else 6
        node_counts = (refinement * (8 + nodes_per_unit * np.diff(edges))).astype(int)
        nodes, weights = _build_midpoint_rule(edges, node_counts)

        resolutions = refinement * np.interp(nodes, self._resolution_knots, self._inner_resolutions)
        batch_count = max(8, math.ceil(len(nodes) / MAX_LINES_PER_BATCH))
        log_integrals = np.empty(len(nodes))
        for batch in np.array_split(np.arange(len(nodes)), batch_count):
            resolution = resolutions[batch].max()
            log_integrals[batch] = self._integrate_lines(nodes[batch], batch, resolution)
        peak = log_integrals.max()
        densities = np.exp(log_integrals - peak) * np.cosh(nodes)
        masses = densities * weights * self._outer_scale

        if not self._has_narrow_modes:
            # At the next refinement, lines that add little to the moments get fewer nodes.
            contributions = densities * np.cosh(nodes) ** self._target.moment_order
            self._resolution_knots = nodes
            self._inner_resolutions = (contributions / contributions.max()).clip(1e-3) ** 0.4

        # The masses vary smoothly with the node's index, so a spline gives those of a finer rule.
        fine_nodes, _ = _build_midpoint_rule(edges, INTERPOLATION_FACTOR * node_counts)
        positions = INTERPOLATION_FACTOR * np.arange(len(nodes)) + INTERPOLATION_FACTOR // 2
        fine_masses = CubicSpline(positions, masses)(np.arange(len(fine_nodes))).clip(0)
        values = self._constrain_outer(self._get_lines(fine_nodes).outer)[:, 0]
        distribution = WeightedEmpiricalDistribution(values, fine_masses)
        return Margin(float(peak + np.log(masses.sum())), distribution)

    def _find_cusps(self) -> Array:
        """The values of the outer s at which the marginal density is not smooth."""
        values = np.empty(0)
        if self._target.q < 2:  # from rows that do not depend on the other coefficient
            is_parallel = (self._X[:, self._other_axis] == 0) & (self._X[:, self._axis] != 0)
            kinks = np.unique(self._y[is_parallel] / self._X[is_parallel, self._axis])
            if len(kinks) <= MAX_KINK_COUNT:
                values = kinks
        if self._has_narrow_modes:
            values = np.concatenate([values, self._find_mode_values()])
        with np.errstate(all="ignore"):
            deviations = self._unconstrain(values, self._axis) - self._center[self._axis]
            cusps = np.arcsinh(deviations / self._outer_scale)
        return np.unique(cusps[np.isfinite(cusps)])

    def _find_mode_values(self) -> Array:
        """The outer coefficient's values in the best of the fits through two rows."""
        X = self._X
        pairs = np.transpose(np.triu_indices(len(X), 1))
        magnitudes = np.abs(X[pairs, 0] * X[pairs[:, ::-1], 1]).sum(axis=1)
        pairs = pairs[np.abs(np.linalg.det(X[pairs])) > 1e-12 * magnitudes]
        fits = np.linalg.solve(X[pairs], self._y[pairs, None])[..., 0]
        log_densities = np.nan_to_num(self._target.log_density(fits), nan=-np.inf)
        threshold = log_densities.max(initial=-np.inf) - MODE_LOG_DENSITY_RANGE
        order = np.argsort(-log_densities)[: np.sum(log_densities > threshold)]
        values = fits[order, self._axis]
        _, first_indices = np.unique(np.round(values / self._outer_scale, 6), return_index=True)
        return values[np.sort(first_indices)[:MAX_MODE_COUNT]]

    def _shrink_ranges(self) -> None:
        """Omit the ranges in which a coarse grid finds no contribution to the moments."""
        s, spacing = np.linspace(self._outer_range[0], self._outer_range[1], 25, retstep=True)
        order = self._target.moment_order
        log_terms = self._evaluate(s, np.tile(s, (len(s), 1)))
        log_terms += (1 + order) * np.abs(s)[:, None] + order * np.abs(s)
        is_relevant = log_terms > log_terms.max() - LOG_DENSITY_RANGE
        padding = np.array([-spacing, spacing])
        self._outer_range = s[is_relevant.any(axis=1)][[0, -1]] + padding
        self._inner_range = s[is_relevant.any(axis=0)][[0, -1]] + padding

    def _unconstrain(self, values: Array, axis: int) -> Array:
        """The unconstrained form of values of coefficient ``axis``, in any shape."""
        if values.size == 0:
            return values
        pairs = np.repeat(values.reshape(-1, 1), 2, axis=1)
        return self._target.to_unconstrained(pairs)[:, axis].reshape(values.shape)

    def _constrain_outer(self, column: Array) -> Array:
        return self._target.from_unconstrained(np.hstack([column, column]))[:, [self._axis]]

    def _get_lines(self, outer_nodes: Array) -> Lines:
        """The center and scale are those of the fitted t, conditional on the outer coordinate."""
        z = np.sinh(outer_nodes[:, None])
        return Lines(
            outer=self._center[self._axis] + self._outer_scale * z,
            center=self._center[self._other_axis] + self._inner_slope * z,
            scale=self._inner_scale * np.sqrt((self._df + z**2) / (self._df + 1)),
        )

    def _evaluate(self, outer_nodes: Array, inner_nodes: Array) -> Array:
        """The log integrand of the inner integral, with shape (line, inner node)."""
        lines = self._get_lines(outer_nodes)
        points = np.empty((*inner_nodes.shape, 2))
        points[..., self._axis] = lines.outer
        points[..., self._other_axis] = lines.center + lines.scale * np.sinh(inner_nodes)
        self.evaluation_count += inner_nodes.size
        log_densities = self._log_density(points.reshape(-1, 2)).reshape(inner_nodes.shape)
        return log_densities + np.log(lines.scale * np.cosh(inner_nodes))

    def _integrate_lines(self, outer_nodes: Array, indices: IndexArray, refinement: float) -> Array:
        """The log of the inner integral along each line."""
        if self._breaks_at_kinks:
            nodes, weights = self._build_piecewise_rule(outer_nodes, refinement)
        else:
            nodes, weights = self._build_trapezoid_rule(indices, refinement)
        log_terms = self._evaluate(outer_nodes, nodes)
        peaks = log_terms.max(axis=1, initial=-1e300)
        return peaks + np.log(np.sum(np.exp(log_terms - peaks[:, None]) * weights, axis=1))

    def _build_trapezoid_rule(self, indices: IndexArray, refinement: float) -> tuple[Array, Array]:
        """The nodes are shifted from line to line, so that the errors at kinks cancel."""
        low, high = self._inner_range
        node_count = int(max(refinement, 1) * (8 + 5 * (high - low)))
        spacing = (high - low) / node_count
        shifts = indices[:, None] * GOLDEN_FRACTION % 1
        return low + spacing * (np.arange(node_count) + shifts), np.array(spacing)

    def _build_piecewise_rule(self, outer_nodes: Array, refinement: float) -> tuple[Array, Array]:
        """Gauss–Legendre rules between the kinks, graded so that |r|^q is smooth."""
        low, high = self._inner_range
        lines = self._get_lines(outer_nodes)
        partial_residuals = self._y - self._constrain_outer(lines.outer) * self._X[:, self._axis]
        kinks = partial_residuals / self._X[:, self._other_axis]
        kinks = self._unconstrain(kinks, self._other_axis)
        kinks = np.arcsinh((kinks - lines.center) / lines.scale)
        kinks = np.nan_to_num(kinks, nan=low).clip(low, high)
        uniform_edges = np.tile(np.linspace(low, high, 9), (len(outer_nodes), 1))
        edges = np.sort(np.hstack([uniform_edges, kinks]))
        edges = edges[:, np.diff(edges, prepend=-np.inf).any(axis=0)]

        if self._has_narrow_modes:
            node_count = round(6 * refinement**0.8)
        else:
            node_count = round(3 * max(refinement, 1) ** 0.4)
        grading = max(math.ceil(1 / self._target.q), 1)
        unit_nodes, unit_weights = _build_graded_gauss_rule(node_count, grading)
        widths = np.diff(edges)[..., None]
        nodes = edges[:, :-1, None] + widths * unit_nodes
        weights = widths * unit_weights
        return nodes.reshape(len(edges), -1), weights.reshape(len(edges), -1)


def _compute_tail_limit(target: Target) -> float:
    """The |s| beyond which a polynomial tail has ``NEGLIGIBLE_TAIL``; at least 200 scales."""
    decay_order = max(min(target.tail_index, target.n) - target.moment_order, 0.5)
    return float(np.arcsinh(2 * max(100, NEGLIGIBLE_TAIL ** (-1 / decay_order))))


def _find_ridges(y: Array, X: Array, points: Array) -> tuple[Array, Array]:
    """Rows whose residuals are 0 where the largest residual passes from one row to another.

    They are the differences of the two rows with the largest residuals at each of ``points``.
    """
    rows = np.column_stack([y, X])
    differences = []
    for batch in np.array_split(points, 1 + len(y) // 500):
        residuals = y - batch @ X.T
        pairs = np.argpartition(-np.abs(residuals), 1, axis=1)[:, :2]
        signed_rows = rows[pairs] * np.sign(np.take_along_axis(residuals, pairs, 1))[..., None]
        differences.append(signed_rows[:, 0] - signed_rows[:, 1])
    ridges = np.vstack(differences)
    ridges = np.unique(ridges * np.copysign(1, ridges[:, :1]), axis=0)
    return ridges[:, 0], ridges[:, 1:]


def _build_midpoint_rule(edges: Array, node_counts: IndexArray) -> tuple[Array, Array]:
    """The composite midpoint rule. If there are interior edges, it is graded towards every edge."""
    grading = 4 if len(node_counts) > 1 else 1
    nodes = []
    weights = []
    for start, width, count in zip(edges[:-1], np.diff(edges), node_counts, strict=True):
        positions, derivatives = _grade((np.arange(count) + 0.5) / count, grading)
        nodes.append(start + width * positions)
        weights.append(width * derivatives / count)
    return np.concatenate(nodes), np.concatenate(weights)


@cache
def _build_graded_gauss_rule(node_count: int, grading: int) -> tuple[Array, Array]:
    nodes, weights = leggauss(node_count)
    positions, derivatives = _grade((nodes + 1) / 2, grading)
    return positions, derivatives * weights / 2


def _grade(t: Array, power: int) -> tuple[Array, Array]:
    """A map of the unit interval that leaves each end as t^power, and its derivative."""
    from scipy.special import beta, betainc

    return betainc(power, power, t), (t * (1 - t)) ** (power - 1) / beta(power, power)
