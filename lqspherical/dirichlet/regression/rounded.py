"""The l_q regression of a response whose weight is spread uniformly over each rounding cell.

With ρ(e) = a(e)·|e|^q, row i has the loss ρ̄ᵢ(m), the mean of ρ(y − m) over y in [lᵢ, uᵢ]. Its
derivatives are differences of ρ and ρ′ across the cell:

    −ρ̄ᵢ′(m) = [ρ(uᵢ − m) − ρ(lᵢ − m)] / (uᵢ − lᵢ),
    ρ̄ᵢ″(m) = [ρ′(uᵢ − m) − ρ′(lᵢ − m)] / (uᵢ − lᵢ).

At q=1 this is the check loss smoothed by a uniform kernel, which is piecewise quadratic. The method
is Newton's, with a line search to the minimum, as in Madsen and Nielsen (1993) for Huber's loss.
Importing this module imports Numba.
"""

import math
from typing import NamedTuple

import numpy as np

from lqspherical.data.bounds import ResponseBounds
from lqspherical.dirichlet.regression.solve import build_solver
from lqspherical.dirichlet.whitening import Whitened
from lqspherical.exceptions import NotConverged
from lqspherical.numerics.numba_utils import compiled
from lqspherical.typing import Array, BoolArray

#: Narrower cells, relative to the residuals, are widened: a difference then keeps ten digits.
MIN_RELATIVE_WIDTH = 1e-6
#: The gradient at convergence, relative to the sum of the absolute weighted scores.
GRADIENT_TOLERANCE = 1e-9
#: The Hessian is singular while fewer than d cells contain the fit. This fraction of its scale is
#: added to the diagonal, so that the step follows its null space.
RELATIVE_DAMPING = 1e-10
#: A line search stops when the slope has fallen to this fraction of its initial value.
LINE_SEARCH_TOLERANCE = 1e-3
#: Tuning values, far above the counts that the tests need.
MAX_LINE_SEARCH_ITERATIONS = 200
MAX_ITERATIONS_PER_COEFFICIENT = 200


class Problem(NamedTuple):
    """Whitened rows (n, d), and each cell's lower bound and width, relative to a starting fit."""

    rows: Array
    lower: Array
    widths: Array
    q: float
    level: float


class Workspace(NamedTuple):
    """The arrays of one thread: three of length n, two of length d, and one of shape (d, d)."""

    fitted: Array
    slopes: Array
    scores: Array
    gradient: Array
    direction: Array
    hessian: Array


class RoundedSolver:
    """The estimate ``beta``, and fits under weights that resemble those of ``data``."""

    def __init__(self, data: Whitened, bounds: ResponseBounds, q: float, level: float) -> None:
        self.q = q
        self.level = level
        self._data = data
        self._bounds = bounds
        self._rows = np.ascontiguousarray(data.columns.T)
        self._set_start(build_solver(data, q, level).beta)
        self._set_start(self.solve(data.weights[None])[0])

    @property
    def scores(self) -> Array:
        """Each row's −ρ̄′ at the estimate."""
        return compute_scores(self._problem, np.empty(len(self._rows)))

    @property
    def relative_width(self) -> float:
        """The median width of a cell, over twice the median absolute residual."""
        widths = self._problem.widths * self._scale
        return float(np.median(widths) / max(2 * np.median(np.abs(self.residuals)), widths.min()))

    def solve(self, weights: Array) -> Array:
        """Return the coefficients for each row of ``weights``."""
        n, d = self._rows.shape
        steps = np.zeros((len(weights), d))
        is_optimal = np.empty(len(weights), bool)
        workspace = Workspace._make([*np.empty((3, n)), *np.empty((2, d)), np.empty((d, d))])
        minimize_each(self._problem, np.ascontiguousarray(weights), workspace, steps, is_optimal)
        if not is_optimal.all():
            raise NotConverged(
                f"The fit with resolution at q={self.q:g} and level={self.level:g} did not "
                "converge. Check X for nearly collinear columns, or use a smaller q."
            )
        return self.beta + self._scale * steps @ self._data.transform.T

    def _set_start(self, beta: Array) -> None:
        self.beta = beta
        self.residuals, scale = self._data.compute_residuals(beta)
        widths = self._bounds.upper - self._bounds.lower
        if self.q > 2:  # so that no power overflows
            scale = float(np.abs(self.residuals).max())
        self._scale = max(scale, float(np.median(widths)))
        lower = (self._bounds.lower - self._data.X @ beta) / self._scale
        widths = widths / self._scale
        # At q=1 the scores are computed without a difference, so no digits are lost far away.
        magnitudes = 1 if self.q == 1 else 1 + np.abs(lower)
        widened = np.maximum(widths, MIN_RELATIVE_WIDTH * magnitudes)
        lower -= (widened - widths) / 2
        self._problem = Problem(self._rows, lower, widened, float(self.q), float(self.level))


@compiled
def compute_derivatives(lower: float, width: float, q: float, level: float) -> tuple[float, float]:
    """Return −ρ̄′ and ρ̄″ for a cell of residuals from ``lower`` to ``lower + width``."""
    upper = lower + width
    if q == 1:
        if lower >= 0:
            return level, 0.0
        if upper <= 0:
            return level - 1, 0.0
        return level + lower / width, 1 / width
    lower_slope = (level - (lower < 0)) * abs(lower) ** (q - 1)
    upper_slope = (level - (upper < 0)) * abs(upper) ** (q - 1)
    score = (upper_slope * upper - lower_slope * lower) / width
    return score, q * (upper_slope - lower_slope) / width


@compiled
def compute_scores(problem: Problem, scores: Array) -> Array:
    """Fill ``scores`` with −ρ̄′ at the starting fit, and return it."""
    for i in range(len(scores)):
        scores[i], _ = compute_derivatives(
            problem.lower[i], problem.widths[i], problem.q, problem.level
        )
    return scores


@compiled
def minimize_each(
    problem: Problem, weights: Array, workspace: Workspace, steps: Array, is_optimal: BoolArray
) -> None:
    """For each row of ``weights``, add the minimizer to ``steps``, which must start at zero."""
    rows = problem.rows
    n, d = rows.shape
    for draw in range(len(weights)):
        for i in range(n):
            workspace.fitted[i] = 0.0
        is_optimal[draw] = False
        for _ in range(MAX_ITERATIONS_PER_COEFFICIENT * d):
            if accumulate_derivatives(problem, weights[draw], workspace):
                is_optimal[draw] = True
                break
            solve_by_cholesky(workspace.hessian, workspace.gradient, workspace.direction)
            for i in range(n):
                slope = 0.0
                for j in range(d):
                    slope += rows[i, j] * workspace.direction[j]
                workspace.slopes[i] = slope
            step_size = search_line(problem, weights[draw], workspace)
            for j in range(d):
                steps[draw, j] += step_size * workspace.direction[j]
            for i in range(n):
                workspace.fitted[i] += step_size * workspace.slopes[i]


@compiled
def accumulate_derivatives(problem: Problem, weights: Array, workspace: Workspace) -> bool:
    """Fill the negative gradient and the damped Hessian's lower triangle; return if converged."""
    rows = problem.rows
    gradient = workspace.gradient
    hessian = workspace.hessian
    n, d = rows.shape
    for j in range(d):
        gradient[j] = 0.0
        for k in range(j + 1):
            hessian[j, k] = 0.0
    gradient_scale = 0.0
    for i in range(n):
        score, curvature = compute_derivatives(
            problem.lower[i] - workspace.fitted[i], problem.widths[i], problem.q, problem.level
        )
        workspace.scores[i] = weights[i] * score
        # The second term keeps the scale positive if every cell is centered on the fit.
        gradient_scale += weights[i] * (abs(score) + curvature * problem.widths[i])
        for j in range(d):
            gradient[j] += workspace.scores[i] * rows[i, j]
        if curvature > 0:
            for j in range(d):
                term = weights[i] * curvature * rows[i, j]
                for k in range(j + 1):
                    hessian[j, k] += term * rows[i, k]
    hessian_scale = gradient_scale
    squared_norm = 0.0
    for j in range(d):
        hessian_scale += hessian[j, j]
        squared_norm += gradient[j] ** 2
    for j in range(d):
        hessian[j, j] += RELATIVE_DAMPING * hessian_scale
    return math.sqrt(squared_norm) <= GRADIENT_TOLERANCE * gradient_scale


@compiled
def solve_by_cholesky(matrix: Array, right_side: Array, solution: Array) -> None:
    """Solve a positive definite system. The lower triangle of ``matrix`` is overwritten."""
    d = len(right_side)
    for j in range(d):
        for k in range(j + 1):
            value = matrix[j, k]
            for m in range(k):
                value -= matrix[j, m] * matrix[k, m]
            matrix[j, k] = math.sqrt(value) if k == j else value / matrix[k, k]
        value = right_side[j]
        for k in range(j):
            value -= matrix[j, k] * solution[k]
        solution[j] = value / matrix[j, j]
    for j in range(d - 1, -1, -1):
        for k in range(j + 1, d):
            solution[j] -= matrix[k, j] * solution[k]
        solution[j] /= matrix[j, j]


@compiled
def search_line(problem: Problem, weights: Array, workspace: Workspace) -> float:
    """Return the step size at which the loss is least, by Newton's method within a bracket."""
    slopes = workspace.slopes
    initial_descent = 0.0
    for i in range(len(slopes)):
        initial_descent += workspace.scores[i] * slopes[i]
    lower = 0.0
    upper = math.inf
    step_size = 1.0
    for iteration in range(MAX_LINE_SEARCH_ITERATIONS):
        descent = 0.0
        total_curvature = 0.0
        for i in range(len(slopes)):
            residual = problem.lower[i] - workspace.fitted[i] - step_size * slopes[i]
            score, curvature = compute_derivatives(
                residual, problem.widths[i], problem.q, problem.level
            )
            descent += weights[i] * score * slopes[i]
            total_curvature += weights[i] * curvature * slopes[i] ** 2
        if abs(descent) <= LINE_SEARCH_TOLERANCE * initial_descent:
            break
        if descent > 0:
            lower = step_size
        else:
            upper = step_size
        step_size += descent / total_curvature
        # Bisecting every third step bounds the work where Newton's steps are slow.
        if not lower < step_size < upper or iteration % 3 == 2:
            if upper == math.inf:
                step_size = 4 * lower
            elif lower == 0:
                step_size = upper / 16
            else:
                step_size = (lower + upper) / 2
    return step_size
