"""The B that minimizes Σ wᵢ·(‖yᵢ − Bxᵢ‖ₚ + ⟨u, yᵢ − Bxᵢ⟩), for p > 1 and several responses.

B has the shape (response, coef). The kernel works on whitened columns and on the scaled residuals
of a nearby fit, so units and offsets never reach it.
"""

import math
from functools import cached_property

import numpy as np

from lqspherical.dirichlet.whitening import (
    RESIDUAL_TOLERANCE,
    Whitened,
    compute_nonzero_median,
    whiten,
)
from lqspherical.exceptions import LimitExceededError, NotConverged
from lqspherical.typing import Array, BoolArray

#: The largest k·d. A Newton step takes about n·(k·d)²/4 + (k·d)³/6 operations, which at this size
#: and 1,000 rows is 10⁸; a draw may take dozens of steps.
MAX_COEFFICIENT_COUNT = 500

#: The last smoothing width, relative to the residuals' scale. Its square is near rounding error.
FINAL_SMOOTHING = 1e-7
#: A response on a smaller scale adds one stage for each factor of ten, up to this number. A width
#: below 1e-13 would approach the rounding error of the residuals.
MAX_EXTRA_STAGE_COUNT = 6
#: A residual below this fraction of its response's spread is zero, up to the solver's error.
SOLVER_TOLERANCE = 1e-11
#: Results are rounded to a power of ten below this fraction of the residuals' scale. That is above
#: the error of a fit through tied rows, and a hundredth of the error of any other fit.
RELATIVE_RESOLUTION = 1e-9
#: A longer step, relative to the residuals' scale, leaves a rounding error above that resolution.
#: It is taken again from its own result.
MAX_RELATIVE_STEP = 1e6
#: A row of scaled residuals is shrunk to this size, so that its squared norm is finite.
MAX_SCALED_RESIDUAL = 1e100

# Tuning values, which affect only speed. The stages reach the widths 1 and 0.01.
COLD_STAGE_COUNT = 8
WARM_STAGE_COUNT = 6
#: The initial Hessian of BFGS is smoothed over this multiple of √(d / (n·k)), which is about the
#: change in a residual between draws.
HESSIAN_SMOOTHING_FACTOR = 0.5

#: The least-squares start clips each response at this multiple of its spread. A tuning value: only
#: gross outliers are clipped, and the start keeps ten digits of the other rows.
MAX_START_DEVIATION = 1e6
#: A solve is repeated from its own result if the residuals' scale has shrunk below this fraction.
MIN_SCALE_RATIO = 0.1
MAX_RESTARTS = 20


def validate_problem_size(response_count: int, column_count: int) -> None:
    """Raise ``LimitExceededError`` if the kernel would have too many coefficients."""
    count = response_count * column_count
    if count > MAX_COEFFICIENT_COUNT:
        raise LimitExceededError(
            f"{response_count:,} responses times {column_count:,} columns of X are {count:,} "
            f"coefficients, past the limit of {MAX_COEFFICIENT_COUNT}. Fit fewer, or use p=1 with "
            "affine=False, which fits each response's own median and has no such limit."
        )


def measure_columns(values: Array) -> tuple[Array, Array]:
    """Return each column's upper median, and the median of its nonzero absolute deviations."""
    centers = np.partition(values, len(values) // 2, axis=0)[len(values) // 2]
    deviations = np.abs(values - centers)
    return centers, np.array([compute_nonzero_median(column) for column in deviations.T])


def clip_gross_outliers(y: Array) -> Array:
    """Clip each response at ``MAX_START_DEVIATION`` times its spread."""
    centers, spreads = measure_columns(y)
    max_deviations = MAX_START_DEVIATION * spreads
    return y.clip(centers - max_deviations, centers + max_deviations)


def compute_start(data: Whitened) -> Array:
    """Return the least-squares fit to the clipped responses."""
    return (clip_gross_outliers(data.y).T * data.weights) @ data.columns.T @ data.transform.T


def compute_residuals(data: Whitened, beta: Array, spreads: Array) -> Array:
    """Return the residuals over (response, row), with zero for those within the solver's error.

    ``spreads`` are those of the responses, from ``measure_columns``.
    """
    residuals = data.y.T - beta @ data.X.T
    rounding = RESIDUAL_TOLERANCE * (np.abs(beta) @ data.column_scales)
    residuals[np.abs(residuals) <= (rounding + SOLVER_TOLERANCE * spreads)[:, None]] = 0
    return residuals


def compute_resolution(data: Whitened, beta: Array) -> Array:
    """Return the power of ten to which each coefficient of a fit near ``beta`` is rounded."""
    _, spreads = measure_columns(data.y)
    sizes = np.abs(compute_residuals(data, beta, spreads))
    scales = np.array([compute_nonzero_median(row) for row in sizes])
    with np.errstate(divide="ignore"):
        exponents = np.log10(RELATIVE_RESOLUTION * scales[:, None] / data.column_scales)
    return 10 ** np.floor(exponents)


@np.errstate(all="ignore")
def round_coefficients(beta: Array, resolution: Array) -> Array:
    """Round away the solver's error, so that the difference of two tied medians is exactly 0."""
    rounded = np.rint(beta / resolution) * resolution + 0.0
    return np.where(np.isfinite(rounded), rounded, beta)


def solve_median_regression(y: Array, X: Array, weights: Array, u: Array, p: float) -> Array:
    """Return the estimate, for finite float arrays and nonnegative weights."""
    is_positive = weights > 0
    data = whiten(y[is_positive], X[is_positive], weights[is_positive])
    beta = build_solver(data, u, p).beta
    return round_coefficients(beta, compute_resolution(data, beta))


def build_solver(data: Whitened, u: Array, p: float) -> Solver:
    """Return the solver whose ``beta`` is the estimate."""
    _, spreads = measure_columns(data.y)
    solver = Solver(data, u, p, compute_start(data), spreads)
    for _ in range(MAX_RESTARTS):
        beta, is_optimal = solver.attempt_cold_solve()
        if not np.isfinite(beta).all():
            break
        previous = solver
        solver = Solver(data, u, p, beta, spreads)
        if is_optimal and solver.min_scale >= MIN_SCALE_RATIO * previous.min_scale:
            return solver
    raise NotConverged(
        f"The median regression at p={p:g} did not converge. The loss is nearly piecewise linear "
        "if p is very large, so use p=2; or check y for values of very different magnitudes."
    )


class Solver:
    """Fits under weights that resemble those of ``data``, starting from ``beta``.

    Attributes
    ----------
    scale
        The median size of the rows of residuals that are not zero.
    min_scale
        The smallest such size for one response, which the smoothing must stay below.
    """

    def __init__(self, data: Whitened, u: Array, p: float, beta: Array, spreads: Array) -> None:
        from lqspherical.dirichlet.multivariate.kernel import Problem  # imports Numba

        self.data = data
        self.u = np.array(u, dtype=float)
        self.p = p
        self.beta = beta

        residuals = compute_residuals(data, beta, spreads)
        sizes = np.abs(residuals)
        row_sizes = sizes.max(axis=0)
        self.scale = compute_nonzero_median(row_sizes) or 1.0
        self.min_scale = min(compute_nonzero_median(row) or self.scale for row in sizes)

        decades = math.log10(self.scale) - math.log10(self.min_scale)
        self._extra_stage_count = int(np.clip(decades, 0, MAX_EXTRA_STAGE_COUNT))
        targets = residuals / np.maximum(self.scale, row_sizes / MAX_SCALED_RESIDUAL)
        self._problem = Problem(
            np.ascontiguousarray(data.columns),
            np.ascontiguousarray(targets),
            float(p),
            FINAL_SMOOTHING / 10**self._extra_stage_count,
        )

    def attempt_cold_solve(self) -> tuple[Array, bool]:
        """Return the fit under the weights of ``data``, and whether it converged."""
        from lqspherical.dirichlet.multivariate import kernel

        steps = np.zeros((1, self.beta.size))
        is_optimal = np.empty(1, bool)
        kernel.minimize_each(
            self._problem,
            self.data.weights[None].copy(),
            self.u,
            np.empty((0, 0)),
            COLD_STAGE_COUNT + self._extra_stage_count,
            kernel.allocate_workspace(self._problem),
            steps,
            is_optimal,
        )
        is_optimal &= np.abs(steps).max() < MAX_RELATIVE_STEP
        return self.beta + self._unscale(steps)[0], bool(is_optimal[0])

    def solve(self, weights: Array) -> Array:
        """Return B over (draw, response, coef), for ``weights`` over (draw, row)."""
        steps, is_optimal = self._attempt_warm_solve(self._problem.targets, weights, self.u)
        coefficients = self.beta + self._unscale(steps)
        for draw in np.flatnonzero(~is_optimal):
            coefficients[draw] = solve_median_regression(
                self.data.y, self.data.X, weights[draw], self.u, self.p
            )
        return coefficients

    def solve_in_bases(self, weights: Array, bases: Array) -> Array:
        """Solve each draw for the responses y·basis⁻¹, and map its fit back.

        ``bases`` is over (draw, k, k), and near the identity. ``u`` keeps its Euclidean length.
        """
        inverses = np.linalg.inv(bases)
        directions = self.u @ inverses
        if self.u.any():
            directions *= np.linalg.norm(self.u) / np.linalg.norm(directions, axis=1, keepdims=True)
        steps = np.empty((len(weights), self.beta.size))
        is_optimal = np.empty(len(weights), bool)
        for draw, inverse in enumerate(inverses):
            block = slice(draw, draw + 1)
            steps[block], is_optimal[block] = self._attempt_warm_solve(
                inverse.T @ self._problem.targets, weights[block], directions[draw]
            )
        coefficients = self.beta + bases.mT @ self._unscale(steps)
        for draw in np.flatnonzero(~is_optimal).tolist():
            coefficients[draw] = bases[draw].T @ solve_median_regression(
                self.data.y @ inverses[draw], self.data.X, weights[draw], directions[draw], self.p
            )
        return coefficients

    def _attempt_warm_solve(
        self, targets: Array, weights: Array, u: Array
    ) -> tuple[Array, BoolArray]:
        from lqspherical.dirichlet.multivariate import kernel

        steps = np.zeros((len(weights), self.beta.size))
        is_optimal = np.empty(len(weights), bool)
        kernel.minimize_each(
            self._problem._replace(targets=targets),
            weights,
            u,
            self._inverse_hessian,
            WARM_STAGE_COUNT + self._extra_stage_count,
            kernel.allocate_workspace(self._problem),
            steps,
            is_optimal,
        )
        return steps, is_optimal & (np.abs(steps).max(axis=1) < MAX_RELATIVE_STEP)

    def _unscale(self, steps: Array) -> Array:
        """Convert the kernel's solutions to changes in B."""
        return self.scale * steps.reshape(-1, *self.beta.shape) @ self.data.transform.T

    @cached_property
    def _inverse_hessian(self) -> Array:
        from lqspherical.dirichlet.multivariate import kernel

        k, d = self.beta.shape
        smoothing = HESSIAN_SMOOTHING_FACTOR * math.sqrt(d / (len(self.data.y) * k))
        work = kernel.allocate_workspace(self._problem)
        kernel.compute_derivatives(
            self._problem, self.data.weights, self.u, np.zeros(k * d), smoothing, work, np.True_
        )
        eigenvalues, axes = np.linalg.eigh(work.matrix, UPLO="L")
        return (axes / np.maximum(eigenvalues, kernel.RIDGE)) @ axes.T
