"""The compiled solver of spatial-median regression (Bai, Chen, Miao and Rao, 1990).

With residuals rᵢ = yᵢ − Bxᵢ and weights that sum to one, it minimizes

    f(B) = Σᵢ wᵢ·(Nᵢ + ⟨u, rᵢ⟩),    Nᵢ = (Σⱼ aᵢⱼ^(p/2))^(1/p),    aᵢⱼ = rᵢⱼ² + ε²,

in the limit of the smoothing width ε → 0, where Nᵢ = ‖rᵢ‖ₚ. With cⱼ = aⱼ^(p/2−1) / N^(p−1),

    ∂N/∂rⱼ = gⱼ = cⱼ·rⱼ,
    ∂²N/∂rⱼ∂rₗ = [j = l]·cⱼ·(1 + (p − 2)·rⱼ² / aⱼ) − (p − 1)·gⱼ·gₗ / N.

BFGS from a warm start solves a draw in which no residual is zero. Otherwise the objective has a
kink at its minimum, and Newton's method follows the minimum as ε decreases. That path is linear in
ε, so its last two points extrapolate to ε = 0. ``descent`` is −∇f, and B is flattened by response.
"""

import math
from typing import NamedTuple

import numpy as np

from lqspherical.dirichlet.median.kernel.arithmetic import (
    cholesky,
    cholesky_solve,
    compute_sum,
)
from lqspherical.numerics.numba_utils import vectorised
from lqspherical.numerics.powers import compute_power
from lqspherical.numerics.products import add_transposed_product, compute_dot, subtract_product
from lqspherical.typing import Array, BoolArray

CHUNK_SIZE = 256  # rows whose k residuals stay in the first-level cache

#: BFGS has converged when the gradient's norm is below this. A row's term has a norm of about 1.
GRADIENT_TOLERANCE = 1e-7
#: BFGS uses this ε, which only keeps the gradient of a zero residual finite.
NEGLIGIBLE_SMOOTHING = 1e-14
#: A stage of the continuation ends when the squared Newton decrement is below this times ε / n,
#: which bounds the error of a zero residual relative to ε. The last two stages are solved tightly.
STAGE_TOLERANCE = 1e-2
FINAL_STAGE_TOLERANCE = 1e-10
#: A smaller squared Newton decrement is rounding error.
MIN_DECREMENT = 1e-21
#: The rounding error of a residual, relative to the solution's norm: two machine epsilons.
RESIDUAL_ROUNDING = 4.4e-16
#: Added to the Hessian's diagonal, so that a step stays bounded where the minimum is not unique.
RIDGE = 1e-10

# Tuning values, which affect only speed.
MAX_BFGS_ITERATIONS = 30
MAX_NEWTON_ITERATIONS = 200
MAX_LINE_SEARCH_ITERATIONS = 100
MAX_BFGS_LINE_SEARCH_ITERATIONS = 3  # a longer search indicates a kink
SLOPE_TOLERANCE = 0.7
SMOOTHING_DIVISOR = 10.0


class Problem(NamedTuple):
    """A whitened design, and the residuals of the starting fit on a scale of about 1."""

    columns: Array  # (d, n)
    targets: Array  # (k, n)
    p: float
    final_smoothing: float  # the last ε; the extrapolation leaves an error of order ε²


class Workspace(NamedTuple):
    """Scratch arrays. A vector has length m = k·d."""

    residuals: Array  # (k, CHUNK_SIZE); overwritten by g
    diagonals: Array  # (k, CHUNK_SIZE): the first term of ∂²N/∂rⱼ²
    row_values: Array  # (3, CHUNK_SIZE); the first is 1 / N
    descent: Array
    previous_descent: Array
    step: Array
    trial: Array
    previous_solution: Array
    matrix: Array  # (m, m): the Hessian's lower triangle, or the BFGS inverse


def allocate_workspace(problem: Problem) -> Workspace:
    """Allocate the scratch arrays for one thread."""
    k = len(problem.targets)
    size = k * len(problem.columns)
    return Workspace(
        residuals=np.empty((k, CHUNK_SIZE)),
        diagonals=np.empty((k, CHUNK_SIZE)),
        row_values=np.empty((3, CHUNK_SIZE)),
        descent=np.empty(size),
        previous_descent=np.empty(size),
        step=np.empty(size),
        trial=np.empty(size),
        previous_solution=np.empty(size),
        matrix=np.empty((size, size)),
    )


@vectorised
def _differentiate_norms(count: int, p: float, smoothing: float, work: Workspace) -> None:
    """For one chunk, replace the residuals by g, and fill ``diagonals`` and 1 / N."""
    residuals = work.residuals
    diagonals = work.diagonals
    inverse_norms = work.row_values[0]
    largest = work.row_values[1]
    sums = work.row_values[2]
    k = len(residuals)
    offset = smoothing * smoothing
    if p == 2:
        for i in range(count):
            sums[i] = k * offset
        for j in range(k):
            for i in range(count):
                sums[i] += residuals[j, i] * residuals[j, i]
        for i in range(count):
            inverse_norms[i] = 1 / math.sqrt(sums[i])
        for j in range(k):
            for i in range(count):
                diagonals[j, i] = inverse_norms[i]
                residuals[j, i] *= inverse_norms[i]
        return

    # Powers are taken of a / max(a), so that none overflows.
    for i in range(count):
        largest[i] = offset
        sums[i] = 0.0
    for j in range(k):
        for i in range(count):
            largest[i] = max(largest[i], residuals[j, i] * residuals[j, i] + offset)
    for j in range(k):
        for i in range(count):
            a = residuals[j, i] * residuals[j, i] + offset
            diagonals[j, i] = compute_power(a / largest[i], p / 2)
            sums[i] += diagonals[j, i]
    for i in range(count):
        inverse_norms[i] = compute_power(sums[i], -1 / p) / math.sqrt(largest[i])
    for j in range(k):
        for i in range(count):
            square = residuals[j, i] * residuals[j, i]
            a = square + offset
            c = diagonals[j, i] / (sums[i] * inverse_norms[i] * a)
            diagonals[j, i] = c * (1 + (p - 2) * square / a)
            residuals[j, i] *= c


@vectorised
def compute_derivatives(
    problem: Problem,
    w: Array,
    u: Array,
    solution: Array,
    smoothing: float,
    work: Workspace,
    with_hessian: bool,
) -> None:
    """Fill ``descent``, and optionally the Hessian's lower triangle in ``matrix``."""
    columns, targets, p, _ = problem
    d, n = columns.shape
    k = len(targets)
    gradients = work.residuals
    inverse_norms = work.row_values[0]
    row_weights = work.row_values[1]
    buffer = work.row_values[2]
    hessian = work.matrix
    for a in range(k * d):
        work.descent[a] = 0.0
        if with_hessian:
            for b in range(k * d):
                hessian[a, b] = 0.0

    for first in range(0, n, CHUNK_SIZE):
        count = min(CHUNK_SIZE, n - first)
        for j in range(k):
            for i in range(count):
                gradients[j, i] = targets[j, np.uint64(first + i)]
            subtract_product(columns, first, count, solution[j * d : (j + 1) * d], gradients[j])
        _differentiate_norms(count, p, smoothing, work)
        for j in range(k):
            tilt = u[j]
            for i in range(count):
                buffer[i] = w[np.uint64(first + i)] * (gradients[j, i] + tilt)
            add_transposed_product(columns, first, count, buffer, d, work.descent[j * d :])
        if not with_hessian:
            continue

        # The block of responses (j, l) is symmetric, so only its lower triangle is summed.
        for j in range(k):
            for other in range(j + 1):
                for i in range(count):
                    product = (p - 1) * gradients[j, i] * gradients[other, i] * inverse_norms[i]
                    second_derivative = (j == other) * work.diagonals[j, i] - product
                    row_weights[i] = w[np.uint64(first + i)] * second_derivative
                for a in range(d):
                    for i in range(count):
                        buffer[i] = row_weights[i] * columns[a, np.uint64(first + i)]
                    block_row = hessian[j * d + a][other * d :]
                    add_transposed_product(columns, first, count, buffer, a + 1, block_row)

    if not with_hessian:
        return
    for j in range(k):
        for other in range(j):
            for a in range(d):
                for b in range(a):
                    hessian[j * d + b, other * d + a] = hessian[j * d + a, other * d + b]


@vectorised
def _search_line(
    problem: Problem,
    w: Array,
    u: Array,
    solution: Array,
    smoothing: float,
    work: Workspace,
    max_iterations: int,
) -> float:
    """Move ``solution`` along ``step`` to where the slope is small, by bracketing its root.

    Return the step length, or NaN if the search failed. ``descent`` is updated.
    """
    slope = compute_dot(work.descent, work.step)
    lower = 0.0
    upper = math.inf
    length = 1.0
    for _ in range(max_iterations):
        for a in range(len(solution)):
            work.trial[a] = solution[a] + length * work.step[a]
        compute_derivatives(problem, w, u, work.trial, smoothing, work, np.False_)
        new_slope = compute_dot(work.descent, work.step)
        if abs(new_slope) <= SLOPE_TOLERANCE * slope or upper - lower < 1e-12 * length:
            for a in range(len(solution)):
                solution[a] = work.trial[a]
            return length
        if new_slope > 0:
            lower = length
        else:
            upper = length
        if upper == math.inf:
            length = 4 * lower
        elif lower == 0:
            length = upper * min(max(slope / (slope - new_slope), 0.1), 0.9)
        else:
            length = (lower + upper) / 2
    return math.nan


@vectorised
def _minimize_bfgs(
    problem: Problem, w: Array, u: Array, solution: Array, initial_inverse: Array, work: Workspace
) -> bool:
    """Minimize without smoothing (Nocedal and Wright, 2006, ch. 6). Return whether it converged."""
    size = len(solution)
    inverse = work.matrix
    change = work.previous_descent
    product = work.trial
    for a in range(size):
        for b in range(size):
            inverse[a, b] = initial_inverse[a, b]
    smoothing = NEGLIGIBLE_SMOOTHING
    compute_derivatives(problem, w, u, solution, smoothing, work, np.False_)
    for _ in range(MAX_BFGS_ITERATIONS):
        if compute_dot(work.descent, work.descent) < GRADIENT_TOLERANCE**2:
            return True
        for a in range(size):
            work.step[a] = compute_dot(inverse[a], work.descent)
            change[a] = work.descent[a]
        length = _search_line(
            problem, w, u, solution, smoothing, work, np.intp(MAX_BFGS_LINE_SEARCH_ITERATIONS)
        )
        if math.isnan(length):
            return False

        for a in range(size):
            change[a] -= work.descent[a]
        curvature = compute_dot(change, work.step)
        for a in range(size):
            product[a] = compute_dot(inverse[a], change) / curvature
        factor = (length + compute_dot(change, product)) / (2 * curvature)
        for a in range(size):
            product[a] = factor * work.step[a] - product[a]
        for a in range(size):
            for b in range(size):
                inverse[a, b] += work.step[a] * product[b] + product[a] * work.step[b]
    return False


@vectorised
def _minimize_newton(
    problem: Problem,
    w: Array,
    u: Array,
    solution: Array,
    smoothing: float,
    tolerance: float,
    work: Workspace,
) -> bool:
    """Minimize at one smoothing width. Return whether it converged."""
    min_pivots = work.previous_descent
    for _ in range(MAX_NEWTON_ITERATIONS):
        compute_derivatives(problem, w, u, solution, smoothing, work, np.True_)
        for a in range(len(solution)):
            work.matrix[a, a] += RIDGE + 1e-15 * work.matrix[a, a]
            work.step[a] = work.descent[a]
            min_pivots[a] = RIDGE
        cholesky(work.matrix, min_pivots)
        cholesky_solve(work.matrix, work.step)
        # The curvature at a zero residual is 1 / ε, which magnifies that residual's rounding error.
        rounding = (
            MIN_DECREMENT + RESIDUAL_ROUNDING**2 * compute_dot(solution, solution) / smoothing
        )
        if compute_dot(work.descent, work.step) < tolerance * smoothing / len(w) + rounding:
            for a in range(len(solution)):
                solution[a] += work.step[a]
            return True
        length = _search_line(
            problem, w, u, solution, smoothing, work, np.intp(MAX_LINE_SEARCH_ITERATIONS)
        )
        if math.isnan(length):
            return False
    return False


@vectorised
def _run_continuation(
    problem: Problem, w: Array, u: Array, solution: Array, stage_count: int, work: Workspace
) -> bool:
    """Follow the minimum over ``stage_count`` ≥ 2 smoothing widths, and extrapolate to ε = 0."""
    previous = work.previous_solution
    for stage in range(stage_count):
        remaining = stage_count - 1 - stage
        smoothing = problem.final_smoothing * SMOOTHING_DIVISOR**remaining
        tolerance = STAGE_TOLERANCE if remaining > 1 else FINAL_STAGE_TOLERANCE
        if not _minimize_newton(problem, w, u, solution, smoothing, tolerance, work):
            return False
        divisor = SMOOTHING_DIVISOR if remaining else SMOOTHING_DIVISOR - 1
        for a in range(len(solution)):
            change = solution[a] - previous[a] if stage else 0.0
            previous[a] = solution[a]
            solution[a] += change / divisor
    return True


@vectorised
def minimize_each(
    problem: Problem,
    weights: Array,
    u: Array,
    initial_inverse: Array,
    stage_count: int,
    work: Workspace,
    solutions: Array,
    converged: BoolArray,
) -> None:
    """Minimize for each row of ``weights``, which is normalized in place, from ``solutions``.

    BFGS is skipped if ``initial_inverse``, its inverse Hessian, is empty.
    """
    for draw in range(len(weights)):
        w = weights[draw]
        inverse_total = 1 / compute_sum(w)
        for i in range(len(w)):
            w[i] *= inverse_total
        solution = solutions[draw]
        converged[draw] = (
            initial_inverse.size > 0
            and _minimize_bfgs(problem, w, u, solution, initial_inverse, work)
        ) or _run_continuation(problem, w, u, solution, stage_count, work)
