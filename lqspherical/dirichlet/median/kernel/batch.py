"""The compiled loop of BFGS over many weightings of the same rows."""

from typing import Any

import numpy as np

from lqspherical.dirichlet.median.kernel.quasi_newton import (
    CONVERGED,
    FAILED,
    allocate_workspace,
    find_dominant_row,
    minimize_bfgs,
)
from lqspherical.dirichlet.median.kernel.tiles import TILE, read_row, write_rows, write_weights
from lqspherical.numerics.numba_utils import compiled
from lqspherical.typing import Array


@compiled
def minimize_each(
    x: Array,
    tiles: Array,
    center: Array,
    scale: float,
    weights: Array,
    atoms: Array,
    u: Array,
    p: float,
    initial_theta: Array,
    initial_inverse_hessian: Array,
    verify_convergence: bool,
    thetas: Array,
) -> bool:
    """Solve for each row of ``weights``, which weighs ``x`` and then that draw's ``atoms``.

    ``u`` has one row, or one for each draw. The solutions go into ``thetas``, in the data's units,
    with NaN where BFGS failed. Return whether every draw was solved.
    """
    n, k = x.shape
    tiled_weights = np.empty((len(tiles), TILE))
    work = allocate_workspace(k)
    identity = np.empty((k, k))
    for j in range(k):
        for m in range(k):
            identity[j, m] = j == m

    all_solved = True
    for draw in range(len(weights)):
        theta = thetas[draw]
        direction = u[draw % len(u)]
        write_weights(weights[draw], tiled_weights)
        if atoms.size:
            write_rows(atoms[draw], center, scale, tiles, n)
        for j in range(k):
            theta[j] = initial_theta[j]

        inverse_hessian = initial_inverse_hessian
        verify: Any = verify_convergence
        for _attempt in range(2):
            outcome = minimize_bfgs(
                tiles, tiled_weights, direction, p, theta, inverse_hessian, work, verify
            )
            if outcome != FAILED:
                break
            # A minimum next to a row is hard to approach, but easy to reach from that row.
            row, _ = find_dominant_row(tiles, tiled_weights, theta, work.row_values)
            read_row(tiles, row, theta)
            inverse_hessian = identity
            verify = np.True_

        all_solved &= outcome != FAILED
        for j in range(k):
            if outcome == FAILED:
                theta[j] = np.nan
            elif outcome == CONVERGED:
                theta[j] = center[j] + scale * theta[j]
            elif outcome < n:
                theta[j] = x[outcome, j]
            else:
                theta[j] = atoms[draw, outcome - n, j]
    return all_solved
