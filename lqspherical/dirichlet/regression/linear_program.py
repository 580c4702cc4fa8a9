"""The fit at q=1 as a problem for the simplex kernel. Importing this module imports Numba.

The tolerances are relative to the residuals' scale. They and the sizes are tuning values.
"""

import math
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from lqspherical.dirichlet.regression.kernel import active_set
from lqspherical.dirichlet.whitening import Whitened
from lqspherical.typing import Array, BoolArray, IndexArray

#: Ties would put more than d rows on a vertex, so residuals are perturbed by at most this much.
TIE_PERTURBATION = 5e-12
#: The level is lowered by this fraction, which selects the lower end of a flat optimum.
LEVEL_PERTURBATION = 1e-9
#: Far below the distance at which the caller clips the residuals.
MAX_STEP = 1e90
MAX_ACTIVE_RADIUS = 100.0
MIN_ROUNDING_TOLERANCE = 1e-13
#: Added to the norm of each row, so that a row of zeros can be normalized.
MIN_ROW_NORM = 1e-30

#: The Hessian is estimated from this multiple of √(n·d) rows, or from so many for each coefficient.
HESSIAN_ROW_FACTOR = 3
MIN_HESSIAN_ROWS_PER_COEFFICIENT = 20
#: Added to its eigenvalues, whose mean is 1, since those rows may omit the level of a factor.
HESSIAN_RIDGE = 0.01
#: A draw is first solved on the rows that it could cross if it lay this many sds beyond the typical
#: distance from the estimate, with a further factor for the error of that approximation.
NEAR_ROW_SD_COUNT = 3
NEAR_ROW_FACTOR = 1.5


class _NearProblem(NamedTuple):
    """A problem on some ``rows``, and each other row's ``descent`` for a weight of 1."""

    problem: active_set.Problem
    rows: IndexArray
    distant_descents: Array


class LinearProgram:
    """The quantile regression of ``residuals``, on a scale of about 1, on the rows of ``data``.

    Its methods return the d rows that each fit interpolates, and whether that fit is optimal.
    ``weights`` are over (draw, row), and each draw's sum to roughly ``total_weight``.
    """

    def __init__(self, data: Whitened, residuals: Array, level: float) -> None:
        self._data = data
        self._targets = residuals + _draw_perturbations(len(residuals)) * (1 + np.abs(residuals))
        self._level = level * (1 - LEVEL_PERTURBATION * (1 - level))

    def solve_cold(self, weights: Array, total_weight: float) -> tuple[IndexArray, BoolArray]:
        """Solve from residuals that may be far from the optimum."""
        problem = self._build_problem(self._data.columns)
        return _run_kernel(problem, weights, total_weight, is_cold_start=True)

    def solve_warm(self, weights: Array, total_weight: float) -> tuple[IndexArray, BoolArray]:
        """Solve from the residuals of the estimate."""
        if self._near_problem is None:
            return _run_kernel(self._warm_problem, weights, total_weight)
        problem, near_rows, distant_descents = self._near_problem
        near_weights = weights.take(near_rows, axis=1)
        offsets = weights @ distant_descents.T
        near_bases, is_optimal = _run_kernel(problem, near_weights, total_weight, offsets=offsets)
        bases = near_rows[near_bases]
        unsolved = np.flatnonzero(~is_optimal)
        if len(unsolved):
            bases[unsolved], is_optimal[unsolved] = _run_kernel(
                self._warm_problem, weights[unsolved], total_weight
            )
        return bases, is_optimal

    def _build_problem(self, columns: Array) -> active_set.Problem:
        d, n = columns.shape
        norms = np.sqrt(np.einsum("ji,ji->i", columns, columns)) + MIN_ROW_NORM
        distances = self._targets / norms
        # A larger initial active set makes each pivot slower, and a smaller one needs more passes
        # over all the rows.
        active_count = min(n, 10 * d + 20 + math.isqrt(n) // 4)
        radius = float(np.partition(np.abs(distances), active_count - 1)[active_count - 1])
        return active_set.Problem(
            columns * (1 / norms),
            distances,
            lengths=norms / (self._data.weights @ norms),
            level=self._level,
            rounding_tolerance=MIN_ROUNDING_TOLERANCE + 10 * self._data.rounding_tolerance,
            radius=min(radius, MAX_ACTIVE_RADIUS),
            target_size=active_count,
            total_row_count=n,
            max_step=MAX_STEP,
        )

    # The loss has the expected Hessian Σ wᵢ·fᵢ(0)·xᵢxᵢᵀ, where fᵢ is the density of a residual. The
    # rows nearest to the fit estimate it. If the errors' spread depends on X, it is
    # far from XᵀX, and only in its metric do a few gradient steps come near a draw's optimum.
    @cached_property
    def _warm_problem(self) -> active_set.Problem:
        """The problem in a basis for which that Hessian is about the identity."""
        root = np.linalg.cholesky(self._estimate_hessian())
        return self._build_problem(np.linalg.inv(root) @ self._data.columns)

    def _estimate_hessian(self) -> Array:
        problem = self._build_problem(self._data.columns)
        d, n = problem.columns.shape
        count = max(HESSIAN_ROW_FACTOR * math.isqrt(n * d), MIN_HESSIAN_ROWS_PER_COEFFICIENT * d)
        rows = np.argpartition(np.abs(problem.distances), min(count, n - 1))[:count]
        nearest = problem.columns[:, rows]
        hessian = (nearest * (self._data.weights * problem.lengths)[rows]) @ nearest.T
        return hessian * d / (np.trace(hessian) or 1) + HESSIAN_RIDGE * np.eye(d)

    # A step of length s changes no distance by more than s. So the rows beyond that keep their
    # signs, and one matrix product gives their part of the gradient for a whole block of draws.
    @cached_property
    def _near_problem(self) -> _NearProblem | None:
        """The problem on the rows near the estimate; ``None`` if those are over half of all."""
        problem = self._warm_problem
        d, n = problem.columns.shape
        rows_per_sd = 2 * math.sqrt(n * d * self._level * (1 - self._level))
        count = int(NEAR_ROW_FACTOR * rows_per_sd * (math.sqrt(d) + NEAR_ROW_SD_COUNT))
        count = max(count, 2 * problem.target_size)
        if count > n / 2:
            return None
        sizes = np.abs(problem.distances)
        order = np.argpartition(sizes, count)
        rows = np.sort(order[:count])
        slopes = problem.lengths * (problem.level - (problem.distances <= 0))
        slopes[rows] = 0
        near = problem._replace(
            columns=problem.columns.take(rows, axis=1),
            distances=problem.distances[rows],
            lengths=problem.lengths[rows],
            max_step=min(float(sizes[order[count]]), MAX_STEP),
        )
        return _NearProblem(near, rows, problem.columns * slopes)


def _run_kernel(
    problem: active_set.Problem,
    weights: Array,
    total_weight: float,
    *,
    offsets: Array | None = None,
    is_cold_start: bool = False,
) -> tuple[IndexArray, BoolArray]:
    if offsets is None:
        offsets = np.zeros((len(weights), len(problem.columns)))
    problem = problem._replace(lengths=problem.lengths / total_weight)
    return active_set.solve(problem, weights, offsets / total_weight, is_cold_start)


@lru_cache(maxsize=1)
def _draw_perturbations(row_count: int) -> Array:
    return np.random.default_rng(0).uniform(-TIE_PERTURBATION, TIE_PERTURBATION, row_count)
