"""The two operations of iteratively reweighted least squares (IRLS), and elemental fits."""

from typing import NamedTuple

import numpy as np

from lqspherical.numerics.numba_utils import vectorised
from lqspherical.numerics.products import compute_dot
from lqspherical.typing import Array

#: Rows in a block. With 10 columns a block takes 20 kB, which fits the L1 cache.
BLOCK_ROW_COUNT = 256
#: A Cholesky pivot below this fraction of its diagonal entry is rounding error.
MIN_RELATIVE_PIVOT = 1e-13
#: A row depends on earlier rows if its component outside their span is below this fraction of its
#: norm. It is about the square root of the machine epsilon.
MIN_INDEPENDENT_FRACTION = 1e-8


class RegressionArrays(NamedTuple):
    """``columns`` is Xᵀ, of shape (d, n) and C-contiguous. ``weights`` sum to 1."""

    columns: Array
    y: Array
    weights: Array


@vectorised
def subtract_multiple(target: Array, factor: float, values: Array) -> None:
    """``target -= factor * values``, without a temporary array."""
    for i in range(len(target)):
        target[i] -= factor * values[i]


@vectorised
def compute_residuals(data: RegressionArrays, beta: Array) -> Array:
    """y − Xβ."""
    residuals = data.y.copy()
    for j in range(len(beta)):
        subtract_multiple(residuals, beta[j], data.columns[j])
    return residuals


@vectorised
def solve_weighted_step(columns: Array, residuals: Array, weights: Array) -> Array:
    """The δ that minimizes Σ wᵢ(rᵢ − xᵢδ)², from the normal equations XᵀWX δ = XᵀWr.

    An entry of δ is 0 if the rows with positive weight do not determine it.
    """
    dimension, row_count = columns.shape
    gram = np.zeros((dimension, dimension))
    step = np.zeros(dimension)
    weighted = np.empty(BLOCK_ROW_COUNT)
    for start in range(0, row_count, BLOCK_ROW_COUNT):
        stop = min(start + BLOCK_ROW_COUNT, row_count)
        block_weights = weights[start:stop]
        block = weighted[: stop - start]
        for j in range(dimension):
            column = columns[j, start:stop]
            for i in range(len(block)):
                block[i] = block_weights[i] * column[i]
            step[j] += compute_dot(block, residuals[start:stop])
            for k in range(j + 1):
                gram[j, k] += compute_dot(block, columns[k, start:stop])
    _solve_cholesky(gram, step)
    return step


@vectorised
def _solve_cholesky(gram: Array, vector: Array) -> None:
    """Overwrite ``vector`` with gram⁻¹ · vector, and ``gram`` with its Cholesky factor."""
    dimension = len(vector)
    for j in range(dimension):
        for k in range(j):
            gram[j, k] = (gram[j, k] - compute_dot(gram[j, :k], gram[k, :k])) / gram[k, k]
        pivot = gram[j, j] - compute_dot(gram[j, :j], gram[j, :j])
        if pivot > MIN_RELATIVE_PIVOT * gram[j, j]:
            gram[j, j] = np.sqrt(pivot)
        else:
            gram[j, j] = np.inf  # Division by it removes column j from the system.
        vector[j] = (vector[j] - compute_dot(gram[j, :j], vector[:j])) / gram[j, j]
    for j in range(dimension - 1, -1, -1):
        vector[j] /= gram[j, j]
        subtract_multiple(vector[:j], vector[j], gram[j, :j])


# An elemental fit passes exactly through d rows. With factors, most sets of d rows are singular, so
# rows are taken in random order and a row that depends on the earlier ones is skipped: the
# nonsingular subsampling of Koller and Stahel (2017), Computational Statistics 32, 631–646.
#
# After k rows, the fits through them are β + span(N), where N has d − k vectors. A new row x uses
# the vector v of N with the largest |xv|: β moves along v until it fits the row, and v is
# eliminated from the other vectors. This is Gaussian elimination with partial pivoting.
@vectorised
def draw_elemental_fits(
    X: Array, y: Array, preferred_count: int, fit_count: int, rng: np.random.Generator
) -> Array:
    """Elemental fits over (fit, coefficient).

    Rows from ``preferred_count`` on are used only where the earlier rows lack full rank.
    """
    row_count, dimension = X.shape
    fits = np.zeros((fit_count, dimension))
    order = np.arange(row_count)
    for beta in fits:
        null_basis = np.zeros((dimension, dimension))
        for j in range(dimension):
            null_basis[j, j] = 1.0
        nullity = dimension
        for position in range(row_count):
            stop = row_count
            if position < preferred_count:
                stop = preferred_count
            other = position + int(rng.random() * (stop - position))
            row = order[other]
            order[other] = order[position]
            order[position] = row
            if _eliminate_row(X[row], y[row], beta, null_basis[:nullity]):
                nullity -= 1
            if nullity == 0:
                break
    return fits


@vectorised
def _eliminate_row(x: Array, response: float, beta: Array, null_basis: Array) -> bool:
    """Make ``beta`` fit the row, and leave the new basis in ``null_basis[:-1]``, if it can."""
    pivot_index = 0
    pivot = 0.0
    for k in range(len(null_basis)):
        product = compute_dot(null_basis[k], x)
        if abs(product) > abs(pivot):
            pivot_index = k
            pivot = product
    if pivot**2 <= MIN_INDEPENDENT_FRACTION**2 * compute_dot(x, x):
        return False
    direction = null_basis[pivot_index].copy()
    for j in range(len(x)):
        null_basis[pivot_index, j] = null_basis[-1, j]
    subtract_multiple(beta, (compute_dot(beta, x) - response) / pivot, direction)
    for vector in null_basis[:-1]:
        subtract_multiple(vector, compute_dot(vector, x) / pivot, direction)
    return True
