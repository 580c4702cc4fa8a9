"""The β that minimizes Σ wᵢ·a(eᵢ)·|eᵢ|^q, where a is ``level`` if e > 0 and else 1 − ``level``.

One solver serves the estimate, the draws and the PyTensor Op. It works on the residuals of a nearby
fit and on whitened columns, so units and offsets never reach the kernels. The tolerances below are
relative to the residuals' scale. They are tuning values, which trade iterations against accuracy.
"""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lqspherical.dirichlet.whitening import Whitened, whiten
from lqspherical.exceptions import NotConverged
from lqspherical.typing import Array, BoolArray

if TYPE_CHECKING:  # importing a kernel imports Numba, so that is deferred to its first use
    from lqspherical.dirichlet.regression.kernel import newton
    from lqspherical.dirichlet.regression.linear_program import LinearProgram

#: A gross outlier moves the start so far that one solve from there keeps too few digits. The solve
#: is repeated from its own result until the residuals' scale shrinks by less than this factor.
MIN_SCALE_RATIO = 1e-3
MAX_RESTARTS = 60
MAX_FAILED_RESTARTS = 5

#: Scaled residuals are clipped here, so that their squares are finite.
MAX_SCALED_RESIDUAL = 1e100
#: Least squares stores each row's products of two columns, if they are at most 256 MB.
MAX_PRODUCT_COUNT = 2**25

#: Within this range of q, Newton's method converges from a nearby fit without continuation.
DIRECT_Q_RANGE = (1.1, 5.0)
#: The width over which the loss is smoothed at zero: for q < 2, and for q ≥ 2, which needs none.
SMOOTHING_WIDTH = 1e-11
NEGLIGIBLE_WIDTH = 1e-100
ESTIMATE_TOLERANCE = 1e-11
DRAW_TOLERANCE = 1e-8
#: For q < 2 the curvature is infinite at zero, so the first Hessian floors the residuals here.
MIN_CURVATURE_RESIDUAL = 0.03
#: The largest condition number of the Hessian's Cholesky factor; its square leaves 7 digits.
MAX_FACTOR_CONDITION = 3e4
#: Beyond this q the fit hardly changes, and powers have no digits left.
MAX_Q = 1e9


class Solutions(NamedTuple):
    """Coefficients over (draw, coef), and whether each draw was shown to be optimal."""

    coefficients: Array
    is_optimal: BoolArray


def solve_lq_regression(
    y: Array, X: Array, q: float = 1, level: float = 0.5, weights: Array | None = None
) -> Array:
    """Return the estimate, for finite float arrays, 1 ≤ q < ∞ and nonnegative weights.

    Where a whole segment is optimal, as for the median of an even sample, this is its lower end.
    """
    if weights is None:
        weights = np.ones(len(y))
    is_positive = weights > 0
    if not is_positive.all():
        y = y[is_positive]
        X = X[is_positive]
        weights = weights[is_positive]
    return build_solver(whiten(y, X, weights), q, level).beta


def build_solver(data: Whitened, q: float, level: float) -> Solver:
    """Return the solver whose ``beta`` is the estimate."""
    solver_class = _select_solver_class(data, q, level)
    start = build_solver(data, 2, level).beta if q > 2 else data.solve_least_squares()
    solver = solver_class(data, float(q), float(level), start)
    failure_count = 0
    for _ in range(MAX_RESTARTS):
        [beta], [is_optimal] = solver.attempt_solve(data.weights[None], 1.0, is_cold_start=True)
        failure_count += not is_optimal
        if not np.isfinite(beta).all() or failure_count > MAX_FAILED_RESTARTS:
            break
        previous_scale = solver.scale
        solver = solver_class(data, float(q), float(level), beta)
        if is_optimal and solver.scale > MIN_SCALE_RATIO * previous_scale:
            return solver
    raise NotConverged(
        f"The fit at q={q:.10g} and level={level:g} did not converge. Check X for nearly collinear "
        "columns, and the data for values of very different magnitudes."
    )


def _select_solver_class(data: Whitened, q: float, level: float) -> type[Solver]:
    n, d = data.X.shape
    if q == 1:
        return SimplexSolver
    if q == 2 and level == 0.5 and n * d * (d + 3) / 2 <= MAX_PRODUCT_COUNT:
        return LeastSquaresSolver
    return NewtonSolver


class Solver(ABC):
    """Fits under weights that resemble those of ``data``, starting from ``beta``."""

    def __init__(self, data: Whitened, q: float, level: float, beta: Array) -> None:
        self.data = data
        self.q = q
        self.level = level
        self.beta = beta
        self.residuals, self.scale = data.compute_residuals(beta)

    def solve(self, weights: Array, total_weight: float) -> Array:
        """Return a fit for each row of ``weights``, which sums to roughly ``total_weight``."""
        coefficients, is_optimal = self.attempt_solve(weights, total_weight, is_cold_start=False)
        for draw in np.flatnonzero(~is_optimal):
            coefficients[draw] = solve_lq_regression(
                self.data.y, self.data.X, self.q, self.level, weights[draw]
            )
        return coefficients

    @abstractmethod
    def attempt_solve(
        self, weights: Array, total_weight: float, *, is_cold_start: bool
    ) -> Solutions:
        """Run the kernel once. ``is_cold_start`` says that ``beta`` may be far from the optimum."""


class SimplexSolver(Solver):
    """The linear program at q=1."""

    @cached_property
    def _program(self) -> LinearProgram:
        from lqspherical.dirichlet.regression.linear_program import LinearProgram

        with np.errstate(over="ignore"):
            scaled = (self.residuals / self.scale).clip(-MAX_SCALED_RESIDUAL, MAX_SCALED_RESIDUAL)
        return LinearProgram(self.data, scaled, self.level)

    def attempt_solve(
        self, weights: Array, total_weight: float, *, is_cold_start: bool
    ) -> Solutions:
        solve = self._program.solve_cold if is_cold_start else self._program.solve_warm
        bases, is_optimal = solve(weights, total_weight)
        has_vertex = is_optimal | (is_cold_start and bases.min() >= 0)
        # Solving on the original numbers removes the perturbation, and keeps a tied value exact.
        rows = bases[has_vertex]
        vertices = np.linalg.solve(self.data.X[rows], self.data.y[rows, None])
        coefficients = np.full(bases.shape, np.nan)
        coefficients[has_vertex] = vertices[..., 0]
        return Solutions(coefficients, is_optimal)


class LeastSquaresSolver(Solver):
    """The normal equations, at q=2 and level 0.5. They are linear in the weights."""

    @cached_property
    def _columns(self) -> tuple[Array, float]:
        """The whitened columns followed by the scaled residuals, and the scale of those."""
        scale = float(np.abs(self.residuals).max()) or 1.0
        return np.vstack([self.data.columns, self.residuals / scale]), scale

    @cached_property
    def _products(self) -> Array:
        """The upper triangle of each row's term in the equations, over (entry, row)."""
        columns, _ = self._columns
        return np.vstack([columns[j] * columns[j:] for j in range(len(self.beta))])

    def attempt_solve(
        self, weights: Array, total_weight: float, *, is_cold_start: bool
    ) -> Solutions:
        columns, scale = self._columns
        d = len(self.beta)
        if is_cold_start:  # one draw would not repay the products
            equations = (columns[:d] * weights[:, None]) @ columns.T
        else:
            first, second = np.triu_indices(d, m=d + 1)
            positions = np.empty((d + 1, d + 1), np.intp)
            positions[first, second] = positions[second, first] = np.arange(len(first))
            equations = (weights @ self._products.T)[:, positions[:d]]
        steps = np.linalg.solve(equations[..., :d], equations[..., d:])[..., 0]
        coefficients = self.beta + scale * steps @ self.data.transform.T
        return Solutions(coefficients, np.isfinite(coefficients).all(axis=1))


class NewtonSolver(Solver):
    """Newton's method, for q > 1."""

    @cached_property
    def _start(self) -> tuple[newton.Problem, float, Array]:
        """The problem, the scale of its residuals, and a factor of the Hessian at ``beta``."""
        from lqspherical.dirichlet.regression.kernel import newton

        n, d = self.data.X.shape
        max_residual = np.abs(self.residuals).max()
        min_scale = max_residual if self.q > 2 else max_residual / MAX_SCALED_RESIDUAL**2
        scale = max(self.scale, min_scale)
        targets = self.residuals / scale
        sizes = np.abs(targets)
        if self.q < 2:
            sizes = np.maximum(sizes, MIN_CURVATURE_RESIDUAL)
        asymmetry = np.abs(self.level - (targets <= 0))
        curvatures = self.data.weights * (sizes ** (self.q - 2) * (self.q - 1)) * asymmetry
        factor = np.empty((d, d))
        newton.factorise(self.data.columns, curvatures, np.empty(n), factor)
        return newton.Problem(self.data.columns, targets, self.level), scale, factor

    def attempt_solve(
        self, weights: Array, total_weight: float, *, is_cold_start: bool
    ) -> Solutions:
        from lqspherical.dirichlet.regression.kernel import newton

        problem, scale, factor = self._start
        is_singular = factor.diagonal().max() > MAX_FACTOR_CONDITION * factor.diagonal().min()
        if self.q > 2 and is_singular and not is_cold_start:
            raise NotConverged(
                f"At q={self.q:g} the rows with the largest residuals dominate the loss, so that "
                "some coefficients are lost in rounding error. Use a smaller q."
            )
        steps = np.empty((len(weights), len(factor)))
        is_optimal = np.zeros(len(weights), bool)
        if DIRECT_Q_RANGE[0] < self.q < DIRECT_Q_RANGE[1]:
            width = SMOOTHING_WIDTH if self.q < 2 else NEGLIGIBLE_WIDTH
            tolerance = ESTIMATE_TOLERANCE if is_cold_start else DRAW_TOLERANCE
            # The factor stores the reciprocal of its diagonal.
            rescaling = np.where(np.eye(len(factor)), total_weight**-0.5, total_weight**0.5)
            stages = [newton.Stage(self.q, width, tolerance)]
            steps, is_optimal = newton.solve(problem, weights, stages, factor * rescaling)
        unsolved = np.flatnonzero(~is_optimal)
        if len(unsolved):
            stages = build_continuation_schedule(self.q, np.abs(problem.targets).max())
            steps[unsolved], is_optimal[unsolved] = newton.solve(problem, weights[unsolved], stages)
        return Solutions(self.beta + scale * steps @ self.data.transform.T, is_optimal)


def build_continuation_schedule(q: float, max_residual: float) -> list[newton.Stage]:
    """Return stages in which the smoothing shrinks tenfold if q < 2, and q doubles otherwise."""
    from lqspherical.dirichlet.regression.kernel.newton import Stage

    if q < 2:
        first = int(math.log10(np.clip(max_residual, 1, 1e20)))
        last = round(math.log10(SMOOTHING_WIDTH))
        return [Stage(q, 10.0**k, 10.0 ** (k - 1)) for k in range(first, last - 1, -1)]
    q = min(q, MAX_Q)
    powers = [2.0**k for k in range(1, int(math.log2(q)) + 1)]
    stages = [Stage(power, NEGLIGIBLE_WIDTH, 0.01 / power) for power in powers]
    return [*stages, Stage(q, NEGLIGIBLE_WIDTH, ESTIMATE_TOLERANCE / 10)]
