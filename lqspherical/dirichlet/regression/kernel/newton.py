"""The fit at q > 1, by Newton's method with a line search (Nocedal and Wright, 2006, ch. 3).

It minimizes Σᵢ wᵢ·a(eᵢ)·|eᵢ|^q, where a(e) is ``level`` if e > 0 and else 1 − ``level``. The
derivative of |e|^q is taken as proportional to e·(|e| + smoothing)^(q − 2), whose own derivative is
finite at 0. From a warm start, a Hessian is reused for as long as the steps contract quickly.
"""

import math
from typing import NamedTuple

import numpy as np

from lqspherical.dirichlet.regression.kernel import ZERO
from lqspherical.numerics.numba_utils import vectorised
from lqspherical.numerics.powers import compute_power
from lqspherical.numerics.products import (
    CHUNK_SIZE,
    add_transposed_product,
    compute_dot,
    subtract_product,
)
from lqspherical.typing import Array, BoolArray

RELATIVE_ROUNDING_ERROR = 1e-14
#: From a warm start a short step is not sufficient, since a residual near 0 can pin the fit. The
#: squared gradient must also have decreased by this factor.
SQUARED_GRADIENT_REDUCTION = 1e-10

# Tuning values, which affect only speed. A warm start that fails is repeated by continuation.
MAX_WARM_ITERATIONS = 40
MAX_COLD_ITERATIONS = 300
MAX_LINE_SEARCH_ITERATIONS = 200
WARM_SLOPE_TOLERANCE = 0.25
COLD_SLOPE_TOLERANCE = 0.1
SECANT_ITERATIONS = 3  # after which the line search bisects


class Problem(NamedTuple):
    """A whitened design, and the residuals of the starting fit on a scale of about 1."""

    columns: Array
    targets: Array
    level: float


class Stage(NamedTuple):
    """A loss, and the step length at which its minimization stops."""

    q: float
    smoothing: float
    tolerance: float


class _Workspace(NamedTuple):
    factor: Array
    hessian_weights: Array
    buffer: Array
    descent: Array
    step: Array
    trial: Array


def solve(
    problem: Problem, weights: Array, stages: list[Stage], factor: Array | None = None
) -> tuple[Array, BoolArray]:
    """For each row of ``weights``, the minimizer of the last stage, and whether it converged.

    A ``factor`` from ``factorise`` makes this a warm start from that Hessian.
    """
    d, n = problem.columns.shape
    work = _Workspace(np.empty((d, d)), *np.empty((2, n)), *np.empty((3, d)))
    solutions = np.zeros((len(weights), d))
    converged = np.empty(len(weights), bool)
    if factor is None:
        factor = np.zeros((d, d))
    for stage in stages:
        _solve_each(problem, weights, factor, work, stage, solutions, converged)
    return solutions, converged


@vectorised
def _solve_each(
    problem: Problem,
    weights: Array,
    initial_factor: Array,
    work: _Workspace,
    stage: Stage,
    solutions: Array,
    converged: BoolArray,
) -> None:
    columns, targets, _ = problem
    factor, hessian_weights, buffer, descent, step, trial = work
    d, n = columns.shape
    q = stage.q
    is_warm = initial_factor[0, 0] > 0
    max_iterations = MAX_WARM_ITERATIONS if is_warm else MAX_COLD_ITERATIONS
    slope_tolerance = WARM_SLOPE_TOLERANCE if is_warm else COLD_SLOPE_TOLERANCE
    max_contraction = min(0.5, d / 60)  # a new Hessian costs about d / 5 passes over the data
    for draw in range(len(weights)):
        w = weights[draw]
        beta = solutions[draw]
        rounding_error = RELATIVE_ROUNDING_ERROR * math.sqrt(compute_dot(beta, beta))
        smoothing = max(stage.smoothing, 10 * rounding_error)
        tolerance = max(stage.tolerance, rounding_error)
        scale = 1.0
        if q > 2 and not is_warm:  # divide the residuals by the largest, so no power overflows
            for i in range(n):
                buffer[i] = targets[i]
            subtract_product(columns, ZERO, n, beta, buffer)
            scale = 1e-10
            for i in range(n):
                scale = max(scale, abs(buffer[i]) + smoothing)
        for j in range(d):
            for k in range(d):
                factor[j, k] = initial_factor[j, k]

        absolute_sum = _compute_descent(problem, w, beta, q, smoothing, 1 / scale, work)
        max_squared_gradient = math.inf
        if is_warm:
            max_squared_gradient = SQUARED_GRADIENT_REDUCTION * compute_dot(descent, descent)
        previous_norm = math.inf
        converged[draw] = False
        for _iteration in range(max_iterations):
            step_norm = _compute_newton_step(factor, descent, step) if is_warm else math.inf
            if not is_warm or step_norm > previous_norm * max_contraction:
                factorise(columns, hessian_weights, buffer, factor)
                step_norm = _compute_newton_step(factor, descent, step)

            remaining_error = step_norm
            if is_warm and previous_norm < math.inf:  # assume three times the last contraction
                remaining_error *= min(1, 3 * step_norm / previous_norm)
            previous_norm = step_norm
            slope = compute_dot(descent, step)
            is_short = (
                remaining_error <= tolerance
                and compute_dot(descent, descent) <= max_squared_gradient
            )
            slope_error = RELATIVE_ROUNDING_ERROR * (1 + q / 10) * absolute_sum * step_norm
            if is_short or slope <= slope_error < math.inf:
                for j in range(d):
                    beta[j] += step[j] * is_short
                converged[draw] = True
                break

            # Bracket the root of the slope. A gross outlier would cancel differences of the loss.
            lower = 0.0
            upper = math.inf
            lower_slope = slope
            upper_slope = 0.0
            length = 1.0
            for attempt in range(MAX_LINE_SEARCH_ITERATIONS):
                for j in range(d):
                    trial[j] = beta[j] + length * step[j]
                absolute_sum = _compute_descent(problem, w, trial, q, smoothing, 1 / scale, work)
                new_slope = compute_dot(descent, step)
                if abs(new_slope) <= slope_tolerance * slope:
                    break
                if new_slope > 0:
                    lower = length
                    lower_slope = new_slope
                else:
                    upper = length
                    upper_slope = new_slope
                if (upper - lower) * step_norm < tolerance / 100:
                    break
                fraction = lower_slope / (lower_slope - upper_slope)
                if fraction > 0 and attempt < SECANT_ITERATIONS:
                    fraction = min(max(fraction, 0.1), 0.9)
                else:
                    fraction = 0.5
                length = lower + fraction * (upper - lower) if upper < math.inf else 2 * lower
            for j in range(d):
                beta[j] = trial[j]


@vectorised
def _compute_descent(
    problem: Problem,
    w: Array,
    beta: Array,
    q: float,
    smoothing: float,
    inverse_scale: float,
    work: _Workspace,
) -> float:
    """Set ``descent`` and ``hessian_weights``. Return the sum of the rows' absolute derivatives."""
    columns, targets, level = problem
    _, hessian_weights, buffer, descent, _, _ = work
    d, n = columns.shape
    absolute_sum = 0.0
    for j in range(d):
        descent[j] = 0.0
    for first in range(0, n, CHUNK_SIZE):
        count = min(CHUNK_SIZE, n - first)
        for i in range(count):
            buffer[i] = targets[np.uint64(first + i)]
        subtract_product(columns, first, count, beta, buffer)
        if q == 2:
            for i in range(count):
                row = np.uint64(first + i)
                weight = w[row] * (level if buffer[i] > 0 else 1 - level)
                hessian_weights[row] = weight
                buffer[i] *= weight
                absolute_sum += abs(buffer[i])
        else:
            for i in range(count):
                row = np.uint64(first + i)
                size = abs(buffer[i]) + smoothing
                weight = w[row] * (level if buffer[i] > 0 else 1 - level)
                weight *= compute_power(size * inverse_scale, q - 2)
                hessian_weights[row] = weight * ((q - 1) * abs(buffer[i]) + smoothing) / size
                buffer[i] *= weight
                absolute_sum += abs(buffer[i])
        add_transposed_product(columns, first, count, buffer, d, descent)
    return absolute_sum


@vectorised
def factorise(columns: Array, hessian_weights: Array, buffer: Array, factor: Array) -> None:
    """The Cholesky factor of the Hessian, with its diagonal inverted. ``buffer`` has length n."""
    d, n = columns.shape
    for j in range(d):
        for k in range(d):
            factor[j, k] = 0.0
    for first in range(0, n, CHUNK_SIZE):
        count = min(CHUNK_SIZE, n - first)
        for j in range(d):
            for i in range(count):
                row = np.uint64(first + i)
                buffer[i] = hessian_weights[row] * columns[j, row]
            add_transposed_product(columns, first, count, buffer, j + 1, factor[j])
    ridge = 1e-300
    for j in range(d):
        ridge += 1e-15 * factor[j, j]
    for j in range(d):
        for k in range(j + 1):
            remainder = factor[j, k]
            for i in range(k):
                remainder -= factor[j, i] * factor[k, i]
            if k < j:
                factor[j, k] = remainder * factor[k, k]
            else:
                factor[j, j] = 1 / math.sqrt(max(remainder, 0.0) + ridge)


@vectorised
def _compute_newton_step(factor: Array, descent: Array, step: Array) -> float:
    """Set ``step`` by forward and back substitution, and return its length."""
    d = len(descent)
    for j in range(d):
        remainder = descent[j]
        for k in range(j):
            remainder -= factor[j, k] * step[k]
        step[j] = remainder * factor[j, j]
    for j in range(d - 1, -1, -1):
        solution = step[j] * factor[j, j]
        step[j] = solution
        for k in range(j):
            step[k] -= factor[j, k] * solution
    return math.sqrt(compute_dot(step, step))
