"""The MM step under the weights of each posterior draw. ρ is the bisquare loss."""

import numpy as np

from lqspherical.dirichlet.mm.kernel.least_squares import (
    BLOCK_ROW_COUNT,
    RegressionArrays,
    subtract_multiple,
)
from lqspherical.numerics.numba_utils import vectorised
from lqspherical.numerics.products import add_transposed_product, compute_dot, subtract_product
from lqspherical.typing import Array

#: The fraction of the predicted decrease that a step must achieve (Nocedal and Wright, 2006, §3.1).
ARMIJO_FRACTION = 1e-4


@vectorised
def _evaluate_draw(
    data: RegressionArrays, offset: Array, cutoff: float, gradient: Array, buffer: Array
) -> float:
    """F(δ) = (cutoff² / 6) Σ wᵢ ρ((yᵢ − xᵢδ) / cutoff). Its gradient is written to ``gradient``."""
    dimension, row_count = data.columns.shape
    inverse_cutoff = 1 / cutoff
    loss = 0.0
    for j in range(dimension):
        gradient[j] = 0.0
    for start in range(0, row_count, BLOCK_ROW_COUNT):
        stop = min(start + BLOCK_ROW_COUNT, row_count)
        weights = data.weights[start:stop]
        y = data.y[start:stop]
        block = buffer[: stop - start]
        for i in range(len(block)):
            block[i] = y[i]
        subtract_product(data.columns, start, len(block), offset, block)
        for i in range(len(block)):
            complement = 1 - min((block[i] * inverse_cutoff) ** 2, 1.0)
            loss += weights[i] * (1 - complement * complement * complement)
            block[i] *= -weights[i] * complement * complement
        add_transposed_product(data.columns, start, len(block), block, dimension, gradient)
    return loss * cutoff**2 / 6


# A draw is the local minimum of F under that draw's weights, from the estimate δ = 0. The columns
# are scaled so that the Hessian of F is near the identity, and BFGS with backtracking (Nocedal and
# Wright, 2006, Algorithm 6.1) then needs O(nd) operations per iteration, where IRLS needs O(nd²).
@vectorised
def solve_mm_draws(
    columns: Array, y: Array, weights: Array, cutoffs: Array, max_steps: int, tolerance: float
) -> Array:
    """δ over (draw, coefficient), for ``weights`` over (draw, row) and a cutoff for each draw.

    A draw is NaN unless its gradient's norm falls below ``tolerance`` in ``max_steps`` evaluations.
    """
    dimension = len(columns)
    offsets = np.zeros((len(weights), dimension))
    buffer = np.empty(BLOCK_ROW_COUNT)
    for draw in range(len(weights)):
        data = RegressionArrays(columns, y, weights[draw])
        if not _run_bfgs(data, offsets[draw], cutoffs[draw], max_steps, tolerance, buffer):
            offsets[draw, 0] = np.nan
    return offsets


@vectorised
def _run_bfgs(
    data: RegressionArrays,
    offset: Array,
    cutoff: float,
    max_steps: int,
    tolerance: float,
    buffer: Array,
) -> bool:
    dimension = len(offset)
    inverse_hessian = np.zeros((dimension, dimension))
    for j in range(dimension):
        inverse_hessian[j, j] = 1.0
    gradient = np.empty(dimension)
    trial_gradient = np.empty(dimension)
    trial = np.empty(dimension)
    step = np.empty(dimension)
    loss = _evaluate_draw(data, offset, cutoff, gradient, buffer)
    step_size = 1.0
    for _ in range(max_steps):
        if compute_dot(gradient, gradient) < tolerance**2:
            return True
        for j in range(dimension):
            step[j] = -step_size * compute_dot(inverse_hessian[j], gradient)
            trial[j] = offset[j] + step[j]
        trial_loss = _evaluate_draw(data, trial, cutoff, trial_gradient, buffer)
        if not trial_loss <= loss + ARMIJO_FRACTION * compute_dot(step, gradient):
            step_size /= 2
            continue
        for j in range(dimension):
            offset[j] = trial[j]
            trial[j] = trial_gradient[j] - gradient[j]
            gradient[j] = trial_gradient[j]
        loss = trial_loss
        if _update_inverse_hessian(inverse_hessian, step, trial):
            step_size = 1.0
        else:
            step_size *= 2  # F is concave along the step, so the minimum is further on.
    return False


@vectorised
def _update_inverse_hessian(inverse_hessian: Array, step: Array, gradient_change: Array) -> bool:
    """Apply the BFGS update, unless the curvature along ``step`` is not positive."""
    curvature = compute_dot(step, gradient_change)
    if not curvature > 0:
        return False
    product = np.empty(len(step))
    for j in range(len(step)):
        product[j] = compute_dot(inverse_hessian[j], gradient_change) / curvature
    factor = (1 + compute_dot(product, gradient_change)) / curvature
    for j in range(len(step)):
        subtract_multiple(inverse_hessian[j], product[j] - factor * step[j], step)
        subtract_multiple(inverse_hessian[j], step[j], product)
    return True
