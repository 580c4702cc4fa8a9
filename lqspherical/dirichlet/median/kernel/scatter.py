"""The maximum likelihood fit of a multivariate Student t distribution to weighted rows.

The iteration is that of Kent, Tyler and Vardi (1994): the location and the scatter become the mean
and the covariance under the weights wᵢ / (ν + |zᵢ|²), where zᵢ are the rows whitened by the current
fit. Every step whitens the rows again, so it is well conditioned even if the scatter is not.
"""

import math

import numpy as np

from lqspherical.dirichlet.median.kernel.arithmetic import EPS, cholesky, kernel_only, max_norm
from lqspherical.dirichlet.median.kernel.tiles import (
    TILE,
    read_row,
    write_rows,
    write_weights,
)
from lqspherical.numerics.numba_utils import compiled
from lqspherical.typing import Array

MAX_ITERATIONS = 300
NU_MULTIPLIER = 4
MAX_NU = 4.0**29  # the fit is then the normal distribution's, which exists for rows of full rank
MIN_SCALE = 1e-14  # below this, the fit of standardized rows is collapsing onto a hyperplane
MAX_CONVERGENCE_RATE = 0.99  # assumed when the remaining steps are summed as a geometric series


@kernel_only
def whiten_tiles(tiles: Array, mean: Array, factor: Array) -> None:
    """Replace each row z by the solution of ``factor @ whitened = z - mean``."""
    for t in range(len(tiles)):
        for j in range(len(mean)):
            column = tiles[t, j]
            for m in range(j):
                previous_column = tiles[t, m]
                coefficient = factor[j, m]
                for i in range(TILE):
                    column[i] -= coefficient * previous_column[i]
            shift = mean[j]
            inverse_scale = 1 / factor[j, j]
            for i in range(TILE):
                column[i] = (column[i] - shift) * inverse_scale


@kernel_only
def compute_moments(
    tiles: Array, weights: Array, nu: float, mean: Array, covariance: Array, row_values: Array
) -> None:
    """The mean, and the covariance's lower triangle, under the weights w / (ν + |z|²)."""
    k = len(mean)
    robust_weights = row_values[0]
    weighted_column = row_values[1]
    total_weight = 0.0
    for j in range(k):
        mean[j] = 0.0
        for m in range(j + 1):
            covariance[j, m] = 0.0
    for t in range(len(tiles)):
        for i in range(TILE):
            robust_weights[i] = nu
        for j in range(k):
            for i in range(TILE):
                robust_weights[i] += tiles[t, j, i] ** 2
        for i in range(TILE):
            robust_weights[i] = weights[t, i] / robust_weights[i]
            total_weight += robust_weights[i]
        for j in range(k):
            total = 0.0
            for i in range(TILE):
                weighted_column[i] = robust_weights[i] * tiles[t, j, i]
                total += weighted_column[i]
            mean[j] += total
            for m in range(j + 1):
                total = 0.0
                for i in range(TILE):
                    total += weighted_column[i] * tiles[t, m, i]
                covariance[j, m] += total
    for j in range(k):
        mean[j] /= total_weight
        for m in range(j + 1):
            covariance[j, m] = covariance[j, m] / total_weight - mean[j] * mean[m]


@compiled
def fit_student_t(
    tiles: Array, weights: Array, nu: float, tolerance: float, origin: Array, basis: Array
) -> bool:
    """Whiten the tiles, so that each input row is ``origin + whitened @ basis``.

    Return whether the iteration converged.
    """
    k = len(origin)
    mean = np.empty(k)
    min_pivots = np.empty(k)
    factor = np.empty((k, k))
    row_values = np.empty((2, TILE))
    for j in range(k):
        origin[j] = 0.0
        for m in range(k):
            basis[j, m] = j == m

    previous_step = np.inf
    for _ in range(MAX_ITERATIONS):
        compute_moments(tiles, weights, nu, mean, factor, row_values)
        squared_step = 0.0  # in a norm that is invariant under rotations
        for j in range(k):
            squared_step += mean[j] ** 2 + (factor[j, j] - 1) ** 2 / 4
            for m in range(j):
                squared_step += factor[j, m] ** 2 / 2
            min_pivots[j] = 16 * EPS * (abs(factor[j, j]) + mean[j] ** 2)
        step = math.sqrt(squared_step)
        cholesky(factor, min_pivots)
        whiten_tiles(tiles, mean, factor)

        for j in range(k):
            for c in range(j, k):  # basis stays upper triangular
                origin[c] += mean[j] * basis[j, c]
                basis[j, c] *= factor[j, j]
            for m in range(j + 1, k):
                for c in range(m, k):
                    basis[j, c] += factor[m, j] * basis[m, c]
            if not basis[j, j] > MIN_SCALE:
                return False
        rate = min(step / previous_step, MAX_CONVERGENCE_RATE)
        if step <= tolerance * (1 - rate):
            return True
        previous_step = step
    return False


@compiled
def fit_each(
    x: Array, weights: Array, atoms: Array, min_nu: float, tolerance: float
) -> tuple[Array, Array, Array, Array]:
    """The whitened rows, origin, basis and ν for each row of ``weights``. ν is NaN on failure.

    ``weights`` weighs ``x`` and then that draw's ``atoms``, which are roughly standardized. The
    fit does not exist if a row or a hyperplane has too much weight; ν then increases until it does.
    """
    draw_count, size = weights.shape
    n, k = x.shape
    whitened = np.empty((draw_count, size, k))
    origins = np.empty((draw_count, k))
    bases = np.empty((draw_count, k, k))
    nus = np.empty(draw_count)
    zero = np.zeros(k)
    tiles = np.empty(((size + TILE - 1) // TILE, k, TILE))
    tiled_weights = np.empty((len(tiles), TILE))
    for draw in range(draw_count):
        write_weights(weights[draw], tiled_weights)
        max_weight = max_norm(tiled_weights.reshape(tiled_weights.size))
        nus[draw] = np.nan
        nu = min_nu
        while nu <= MAX_NU:
            if max_weight <= nu / (nu + k):
                for j in range(k):
                    for i in range(TILE):
                        tiles[-1, j, i] = 0.0
                write_rows(x, zero, 1.0, tiles, np.intp(0))
                write_rows(atoms[draw], zero, 1.0, tiles, n)
                if fit_student_t(tiles, tiled_weights, nu, tolerance, origins[draw], bases[draw]):
                    nus[draw] = nu
                    break
            nu *= NU_MULTIPLIER
        for i in range(size):
            read_row(tiles, i, whitened[draw, i])
    return whitened, origins, bases, nus
