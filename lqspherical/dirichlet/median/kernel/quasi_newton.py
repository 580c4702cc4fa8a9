"""BFGS from a warm start, with one vectorized pass over the data for each step.

With weights that sum to one, residuals dᵢ = xᵢ − θ and sᵢ = sign(dᵢ)·|dᵢ|^(p−1) elementwise,

    −∇f = u + Σᵢ wᵢ·sᵢ / ‖dᵢ‖ₚ^(p−1),
    ∇²f = (p − 1)·Σᵢ wᵢ / ‖dᵢ‖ₚ^(p−1) · (diag|dᵢ|^(p−2) − sᵢsᵢᵀ / ‖dᵢ‖ₚ^p).

``descent`` is −∇f. The objective has a kink at each row, and θ = xᵢ is the minimum if the dual norm
of the other rows' −∇f is below wᵢ (Vardi and Zhang, 2000). The update of the inverse Hessian is
that of Nocedal and Wright (2006, ch. 6).
"""

import math
from typing import NamedTuple

import numpy as np

from lqspherical.dirichlet.median.kernel.arithmetic import (
    EPS,
    cholesky,
    cholesky_solve,
    kernel_only,
    lp_norm,
    max_norm,
)
from lqspherical.dirichlet.median.kernel.tiles import TILE, read_row
from lqspherical.numerics.numba_utils import compiled, vectorised
from lqspherical.numerics.powers import compute_power
from lqspherical.numerics.products import compute_dot
from lqspherical.typing import Array

#: For the last step, relative to the harmonic mean distance to the rows.
TOLERANCE = 1e-7
#: Outcomes of ``minimize_bfgs``. Any other outcome is the index of the row that is the minimum.
CONVERGED = -1
FAILED = -2
#: A row is the minimum only if its weight exceeds the others' gradient by more than rounding error.
SUBGRADIENT_MARGIN = 1e-11

# Tuning values. They affect only speed, since the homotopy solves what BFGS does not.
MAX_ITERATIONS = 60
MIN_RELATIVE_PIVOT = 1e-6  # a Hessian with a smaller pivot is treated as singular
BASE_HESSIAN_LIFETIME = 8  # the Hessian is recomputed after this many updates, plus k
MIN_DOMINANT_FRACTION = 0.1  # of the sum of weight / distance, for a row to be tested
MAX_OVERSHOOT = 0.7  # backtrack if the slope is reversed by more than this fraction
MIN_BACKTRACK_FACTOR = 0.1
MIN_KINK_EXIT_FACTOR = 1e-3

# Numba compiles a callee again for each Python literal, so these flags are NumPy scalars.
WITH_HESSIAN = np.True_
WITHOUT_HESSIAN = np.False_


class Workspace(NamedTuple):
    """Scratch arrays, allocated once for many solves."""

    signed_powers: Array  # (k, TILE): s for the rows of one tile
    row_values: Array  # (2, TILE)
    vectors: Array  # (7, k); the first is the diagonal term of the Hessian
    hessian: Array  # (k, k)
    inverse_hessian: Array  # (k, k)
    updates: Array  # (2·MAX_ITERATIONS, k): pairs (a, b), each adding abᵀ + baᵀ to the inverse


@compiled
def allocate_workspace(k: int) -> Workspace:
    """Allocate the scratch arrays for ``k`` dimensions."""
    return Workspace(
        np.empty((k, TILE)),
        np.empty((2, TILE)),
        np.empty((7, k)),
        np.empty((k, k)),
        np.empty((k, k)),
        np.empty((2 * MAX_ITERATIONS, k)),
    )


@vectorised
def compute_derivatives(
    tiles: Array,
    weights: Array,
    u: Array,
    p: float,
    theta: Array,
    descent: Array,
    work: Workspace,
    with_hessian: bool,
) -> tuple[float, float]:
    """Fill ``descent``, and optionally the two terms of the Hessian that ``invert_hessian`` adds.

    Rows equal to ``theta`` are omitted. Return their weight, and the other rows' sum of weight
    over distance. The weight is NaN if a distance overflows.
    """
    signed_powers, row_values, vectors, hessian, _, _ = work
    k = len(theta)
    tied_weight = 0.0
    inverse_distance = 0.0
    for j in range(k):
        descent[j] = u[j]
        if with_hessian:
            vectors[0, j] = 0.0
            for m in range(j + 1):
                hessian[j, m] = 0.0

    for t in range(len(tiles)):
        # row_values[0] = ‖d‖ₚ^p
        for i in range(TILE):
            row_values[0, i] = 0.0
        for j in range(k):
            coordinate = theta[j]
            if p == 2:
                for i in range(TILE):
                    d = tiles[t, j, i] - coordinate
                    signed_powers[j, i] = d
                    row_values[0, i] += d * d
            elif p == 3 or p == 1.5:  # a square or a square root is far cheaper than a power
                for i in range(TILE):
                    d = tiles[t, j, i] - coordinate
                    s = math.copysign(d * d if p == 3 else math.sqrt(abs(d)), d)
                    signed_powers[j, i] = s
                    row_values[0, i] += s * d
            else:
                for i in range(TILE):
                    d = tiles[t, j, i] - coordinate
                    s = math.copysign(compute_power(abs(d), p - 1), d)
                    signed_powers[j, i] = s
                    row_values[0, i] += s * d

        # row_values[1] = w / ‖d‖ₚ^(p−1). Conditional expressions keep these loops vectorized.
        if p == 2:
            for i in range(TILE):
                size = row_values[0, i]
                weight = weights[t, i]
                ratio = weight / math.sqrt(size) if size > 0 else 0.0
                row_values[1, i] = ratio
                tied_weight += 0.0 * size if size > 0 else weight
                inverse_distance += ratio
        else:
            for i in range(TILE):
                size = row_values[0, i]
                weight = weights[t, i]
                reciprocal = compute_power(size, -1 / p)
                row_values[1, i] = weight / (size * reciprocal) if size > 0 else 0.0
                tied_weight += 0.0 * size if size > 0 else weight
                inverse_distance += weight * reciprocal

        for j in range(k):
            total = 0.0
            for i in range(TILE):
                total += row_values[1, i] * signed_powers[j, i]
            descent[j] += total
        if not with_hessian:
            continue

        # row_values[0] = w / ‖d‖ₚ^(2p−1)
        for i in range(TILE):
            size = row_values[0, i]
            row_values[0, i] = row_values[1, i] / size if size > 0 else 0.0
        for j in range(k):
            coordinate = theta[j]
            total = 0.0
            for i in range(TILE):
                d = tiles[t, j, i] - coordinate
                curvature = signed_powers[j, i] / d if d != 0 else 0.0  # |d|^(p−2)
                total += row_values[1, i] * (1.0 if p == 2 else curvature)
            vectors[0, j] += total
            for m in range(j + 1):
                total = 0.0
                for i in range(TILE):
                    total += row_values[0, i] * signed_powers[j, i] * signed_powers[m, i]
                hessian[j, m] -= total
    return tied_weight, inverse_distance


@compiled
def invert_hessian(work: Workspace, p: float, inverse_distance: float) -> bool:
    """Invert the Hessian of the last pass. Return False if it is nearly singular."""
    diagonal = work.vectors[0]
    k = len(diagonal)
    for j in range(k):
        if diagonal[j] > 0:
            work.hessian[j, j] += diagonal[j]
        else:  # a constant column
            work.hessian[j, j] += inverse_distance
        diagonal[j] *= MIN_RELATIVE_PIVOT
    if not cholesky(work.hessian, diagonal):
        return False
    for j in range(k):
        for m in range(k):
            work.inverse_hessian[j, m] = (j == m) / (p - 1)
        cholesky_solve(work.hessian, work.inverse_hessian[j])
    return True


@kernel_only
def apply_inverse_hessian(
    matrix: Array, updates: Array, update_count: np.intp, vector: Array, out: Array
) -> None:
    """``out = (matrix + updates) @ vector``. Adding an update to ``matrix`` would cost k²."""
    for j in range(len(out)):
        total = 0.0
        for m in range(len(out)):
            total += matrix[j, m] * vector[m]
        out[j] = total
    for row in range(update_count):
        partner = row ^ 1
        total = 0.0
        for m in range(len(out)):
            total += updates[partner, m] * vector[m]
        for j in range(len(out)):
            out[j] += total * updates[row, j]


@kernel_only
def find_dominant_row(
    tiles: Array, weights: Array, theta: Array, row_values: Array
) -> tuple[int, float]:
    """The row with the largest ratio of weight to Euclidean distance, and that ratio."""
    dominant_row = 0
    squared_ratio = 0.0
    for t in range(len(tiles)):
        for i in range(TILE):
            row_values[0, i] = 0.0
        for j in range(len(theta)):
            coordinate = theta[j]
            for i in range(TILE):
                row_values[0, i] += (tiles[t, j, i] - coordinate) ** 2
        for i in range(TILE):
            if weights[t, i] ** 2 > squared_ratio * row_values[0, i]:
                dominant_row = t * TILE + i
                squared_ratio = weights[t, i] ** 2 / row_values[0, i]
    return dominant_row, math.sqrt(squared_ratio)


@compiled
def satisfies_subgradient_condition(tied_weight: float, descent: Array, p: float) -> bool:
    """Whether a point of weight ``tied_weight`` is the minimum, given the others' ``descent``."""
    return tied_weight > 0 and lp_norm(descent, p / (p - 1)) < tied_weight - SUBGRADIENT_MARGIN


@compiled
def is_above_rounding_error(theta: Array, inverse_distance: float) -> bool:
    """Whether the spacing of floats at ``theta`` is far below the tolerance."""
    return inverse_distance > 0 and EPS * max_norm(theta) * inverse_distance < TOLERANCE / 100


@kernel_only
def minimize_bfgs(
    tiles: Array,
    weights: Array,
    u: Array,
    p: float,
    theta: Array,
    initial_inverse: Array,
    work: Workspace,
    verify_convergence: bool,
) -> int:
    """Move ``theta`` to the minimum. Return CONVERGED, FAILED or the index of a row.

    ``initial_inverse`` approximates the inverse Hessian. Unless it is the exact one of a similar
    problem, pass ``verify_convergence``: a small step then counts only under a recomputed Hessian.
    """
    k = len(theta)
    descent = work.vectors[1]
    step = work.vectors[2]
    trial = work.vectors[3]
    trial_descent = work.vectors[4]
    gradient_change = work.vectors[5]
    product = work.vectors[6]
    updates = work.updates

    tied_weight, inverse_distance = compute_derivatives(
        tiles, weights, u, p, theta, descent, work, WITHOUT_HESSIAN
    )
    is_at_minimal_row = satisfies_subgradient_condition(tied_weight, descent, p)
    if is_at_minimal_row and is_above_rounding_error(theta, inverse_distance):
        return find_dominant_row(tiles, weights, theta, work.row_values)[0]
    if tied_weight > 0:  # the steepest subgradient is shorter by the weight of this row
        factor = max(1 - tied_weight / lp_norm(descent, p / (p - 1)), MIN_KINK_EXIT_FACTOR)
        for j in range(k):
            descent[j] *= factor

    inverse = initial_inverse
    update_count = np.intp(0)
    hessian_age = 0
    is_hessian_exact = False
    step_length = 1.0
    tested_row = -1
    for _ in range(MAX_ITERATIONS):
        apply_inverse_hessian(inverse, updates, update_count, descent, step)
        tolerance = TOLERANCE / inverse_distance
        is_stationary = (
            tied_weight == 0 and max_norm(descent) < TOLERANCE and max_norm(step) < tolerance
        )
        if is_stationary and not verify_convergence:
            apply_inverse_hessian(initial_inverse, updates, np.intp(0), descent, product)
            is_stationary = max_norm(product) < tolerance
        if is_stationary and (is_hessian_exact or not verify_convergence):
            for j in range(k):
                theta[j] += step[j]
            return CONVERGED if is_above_rounding_error(theta, inverse_distance) else FAILED

        # Slow progress usually means that the minimum is at a nearby row.
        is_hessian_stale = hessian_age > BASE_HESSIAN_LIFETIME + k
        if is_hessian_stale or step_length < 1:
            row, ratio = find_dominant_row(tiles, weights, theta, work.row_values)
            if row != tested_row and ratio > MIN_DOMINANT_FRACTION * inverse_distance:
                tested_row = row
                read_row(tiles, row, trial)
                row_weight, row_inverse_distance = compute_derivatives(
                    tiles, weights, u, p, trial, trial_descent, work, WITHOUT_HESSIAN
                )
                if satisfies_subgradient_condition(row_weight, trial_descent, p):
                    return row if is_above_rounding_error(trial, row_inverse_distance) else FAILED

        if is_stationary or is_hessian_stale:
            tied_weight, inverse_distance = compute_derivatives(
                tiles, weights, u, p, theta, descent, work, WITH_HESSIAN
            )
            if not invert_hessian(work, p, inverse_distance):
                break
            inverse = work.inverse_hessian
            update_count = np.intp(0)
            hessian_age = 0
            is_hessian_exact = True
            step_length = 1.0
            continue

        # Try the step, and backtrack by the secant method if it overshoots.
        for j in range(k):
            trial[j] = theta[j] + step_length * step[j]
        trial_tied_weight, trial_inverse_distance = compute_derivatives(
            tiles, weights, u, p, trial, trial_descent, work, WITHOUT_HESSIAN
        )
        initial_slope = compute_dot(descent, step)
        final_slope = compute_dot(trial_descent, step)
        if not (initial_slope > 0 and abs(final_slope) + trial_tied_weight < np.inf):
            break
        curvature = initial_slope - final_slope
        if final_slope < -MAX_OVERSHOOT * initial_slope:
            step_length *= max(initial_slope / curvature, MIN_BACKTRACK_FACTOR)
            continue

        # Accept it, and store the BFGS update.
        for j in range(k):
            gradient_change[j] = descent[j] - trial_descent[j]
            theta[j] = trial[j]
            descent[j] = trial_descent[j]
        if curvature > 0:
            apply_inverse_hessian(inverse, updates, update_count, gradient_change, product)
            factor = (step_length + compute_dot(gradient_change, product) / curvature) / 2
            for j in range(k):
                updates[update_count, j] = step[j]
                updates[update_count + 1, j] = (factor * step[j] - product[j]) / curvature
            update_count += 2
        tied_weight = trial_tied_weight
        inverse_distance = trial_inverse_distance
        hessian_age += 1
        is_hessian_exact = False
        step_length = 1.0
    return FAILED
