"""The fit at q=1, by the simplex method on the rows near it (Portnoy and Koenker, 1997).

Gradient steps give an approximate fit. Rows that are distant from it then enter the gradient only
by the sign of their residual. A row whose residual changes sign joins the active set, until none
does, so the result is the exact optimum.
"""

import math
from typing import NamedTuple

import numpy as np

from lqspherical.dirichlet.regression.kernel import ZERO
from lqspherical.dirichlet.regression.kernel.simplex import (
    EMPTY,
    ActiveSet,
    Vertex,
    run_simplex,
    select_weighted,
)
from lqspherical.numerics.numba_utils import vectorised
from lqspherical.numerics.products import (
    CHUNK_SIZE,
    add_transposed_product,
    compute_dot,
    subtract_product,
)
from lqspherical.typing import Array, BoolArray, IndexArray

# Tuning values, which affect only speed.
COLD_GRADIENT_STEPS = 12
WARM_GRADIENT_STEPS = 2
RADIUS_SAMPLE_SIZE = 16  # sampled rows within the new radius, when the active set grows

# Tolerances of the final test of optimality.
RESIDUAL_TOLERANCE = 1e-10
GRADIENT_TOLERANCE = 1e-11


class Problem(NamedTuple):
    """A design with rows of unit length, and each row's signed distance from the starting fit."""

    columns: Array
    distances: Array
    lengths: Array  # the rows' original lengths, which multiply their weights
    level: float
    rounding_tolerance: float
    radius: float  # about ``target_size`` rows lie within this distance of a fit
    target_size: int  # of the active set
    total_row_count: int  # including the rows that the caller has summed into ``offsets``
    max_step: float  # a fit that is farther from the start is not reported as optimal


def solve(
    problem: Problem, weights: Array, offsets: Array, is_cold_start: bool
) -> tuple[IndexArray, BoolArray]:
    """For each row of ``weights``, the d rows that its fit interpolates, and whether it is optimal.

    ``offsets`` has each draw's ``descent`` from any rows that ``problem`` omits.
    If no vertex was found, the basis contains ``EMPTY``.
    """
    d, n = problem.columns.shape
    active = ActiveSet(np.empty((d, n)), *np.empty((2, n), dtype=np.intp), *np.empty((6, n)))
    vertex = Vertex(np.empty(d, dtype=np.intp), np.empty((d, d)), *np.empty((5, d)))
    bases = np.empty((len(weights), d), np.intp)
    is_optimal = np.empty(len(weights), bool)
    residuals = np.empty((2, n))
    _solve_each(
        problem, weights, offsets, is_cold_start, active, vertex, *residuals, bases, is_optimal
    )
    return bases, is_optimal


@vectorised
def _solve_each(
    problem: Problem,
    weights: Array,
    offsets: Array,
    is_cold_start: bool,
    active: ActiveSet,
    vertex: Vertex,
    inactive_residuals: Array,
    vertex_residuals: Array,
    bases: IndexArray,
    is_optimal: BoolArray,
) -> None:
    """``inactive_residuals`` has the residuals whose signs are in the gradient; NaN if active."""
    columns, distances, lengths, level, rounding_tolerance = problem[:5]
    d, n = columns.shape
    step_count = COLD_GRADIENT_STEPS if is_cold_start else WARM_GRADIENT_STEPS
    for draw in range(len(weights)):
        w = weights[draw]
        _take_gradient_steps(
            problem, w, offsets[draw], step_count, vertex, inactive_residuals, active.rates
        )
        for j in range(d):
            vertex.basis[j] = EMPTY
            for k in range(d):
                vertex.edges[j, k] = j == k

        size = ZERO
        radius = 0.0 if is_cold_start else problem.radius
        residuals = inactive_residuals
        optimal = False
        while True:
            # Activate the rows within the radius, and those whose residual has changed sign.
            previous_size = size
            for i in range(n):
                assumed = inactive_residuals[i]
                if (abs(assumed) <= radius) | (assumed * residuals[i] < 0):
                    weight = w[i] * lengths[i]
                    is_positive = residuals[i] > 0
                    active.rows[size] = i
                    active.residuals[size] = residuals[i]
                    active.weights[size] = weight
                    active.signs[size] = 2.0 * is_positive - 1
                    change = weight * (is_positive - (assumed > 0))
                    for j in range(d):
                        active.columns[j, size] = columns[j, i]
                        vertex.descent[j] += change * columns[j, i]
                    inactive_residuals[i] = math.nan
                    size += 1
            if size == previous_size and (optimal or size == n or not radius < math.inf):
                break

            optimal = run_simplex(active, size, vertex, level, rounding_tolerance)
            residuals = vertex_residuals
            for i in range(n):
                residuals[i] = distances[i]
            subtract_product(columns, ZERO, n, vertex.coefficients, residuals)
            if optimal:
                continue

            # Double the active set, estimating the radius from a sample of the inactive rows.
            growth = max(problem.target_size, size)
            stride = growth // RADIUS_SAMPLE_SIZE + 1
            count = ZERO
            for i in range(0, n, stride):
                active.step_lengths[count] = abs(inactive_residuals[i])
                active.order[count] = count
                active.slope_changes[count] = stride
                count += not math.isnan(inactive_residuals[i])
            rank = select_weighted(
                active.step_lengths, active.order, active.slope_changes, count, float(growth)
            )
            radius = active.step_lengths[rank] if rank < count else math.inf

        # Pivots only update the residuals and the inverse, so verify both against the data.
        step_length = math.sqrt(compute_dot(vertex.coefficients, vertex.coefficients))
        optimal &= step_length < problem.max_step
        scale = 1 + step_length
        tolerance = RESIDUAL_TOLERANCE + rounding_tolerance
        for i in range(size):
            error = abs(vertex_residuals[active.rows[i]] - active.residuals[i])
            optimal &= error <= tolerance * (scale + abs(active.residuals[i]))
        for j in range(d):
            error = vertex.descent[j]
            for k in range(d):
                error -= vertex.edge_descents[k] * active.columns[j, vertex.basis[k]]
            optimal &= abs(error) <= GRADIENT_TOLERANCE
            bases[draw, j] = EMPTY if vertex.basis[j] == EMPTY else active.rows[vertex.basis[j]]
        is_optimal[draw] = optimal


@vectorised
def _take_gradient_steps(
    problem: Problem,
    w: Array,
    offset: Array,
    max_steps: int,
    vertex: Vertex,
    residuals: Array,
    buffer: Array,
) -> None:
    """Descend at the rates of Barzilai and Borwein (1988), to a gradient of a few rows' size."""
    columns, distances, lengths, level, _, radius, target_size, total_row_count, _ = problem
    _, _, coefficients, descent, _, step, previous_descent = vertex
    d, n = columns.shape
    # The inverse curvature, from the density of the rows at the fit.
    rate = 2 * d * total_row_count * radius / target_size
    for j in range(d):
        coefficients[j] = 0.0
    for iteration in range(max_steps + 1):
        for j in range(d):
            descent[j] = offset[j]
        for first in range(0, n, CHUNK_SIZE):
            count = min(CHUNK_SIZE, n - first)
            for i in range(count):
                buffer[i] = distances[np.uint64(first + i)]
            if iteration:
                subtract_product(columns, first, count, coefficients, buffer)
            for i in range(count):
                row = np.uint64(first + i)
                residuals[row] = buffer[i]
                buffer[i] = w[row] * lengths[row] * (level - (buffer[i] <= 0))
            add_transposed_product(columns, first, count, buffer, d, descent)
        if iteration == max_steps or compute_dot(descent, descent) * total_row_count**2 < 4 * d:
            return
        if iteration:  # the secant estimate, which may at most quadruple the rate
            previous_slope = compute_dot(step, previous_descent)
            rate *= previous_slope / max(
                previous_slope - compute_dot(step, descent), previous_slope / 4
            )
        for j in range(d):
            step[j] = rate * descent[j]
            previous_descent[j] = descent[j]
            coefficients[j] += step[j]
