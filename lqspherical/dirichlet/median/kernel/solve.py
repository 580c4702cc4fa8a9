"""The solver's entry points: one problem, or many weightings of the same rows.

Arrays are C-contiguous float64, and already validated. Methods are selected here, in Python, so
that Numba compiles each only when it is first used.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lqspherical.dirichlet.median.kernel import batch, quasi_newton, scatter
from lqspherical.dirichlet.median.kernel.homotopy import solve_safely
from lqspherical.dirichlet.median.kernel.quantiles import compute_column_quantiles
from lqspherical.dirichlet.median.kernel.tiles import TILE, write_standardized_rows, write_weights
from lqspherical.exceptions import NotConverged
from lqspherical.typing import Array, IndexArray

#: Outside this range of p, the objective is too nearly piecewise linear for BFGS.
MIN_BFGS_P = 1.05
MAX_BFGS_P = 16.0
#: Above this p, curvature varies too much to test convergence with another weighting's Hessian.
MAX_SHARED_HESSIAN_P = 4.0
SCATTER_TOLERANCE = 1e-7


class Layout(NamedTuple):
    """Rows, and their copy ``(x - center) / scale`` in the tiles that BFGS reads."""

    x: Array
    tiles: Array
    center: Array
    scale: float


class Start(NamedTuple):
    """The initial state of BFGS, in the units of a layout."""

    theta: Array
    inverse_hessian: Array
    verify_convergence: bool


def solve(x: Array, weights: Array, u: Array, p: float) -> Array:
    """The geometric quantile of the rows of ``x``."""
    k = len(u)
    no_atoms = np.empty((1, 0, k))
    if k == 1 or p == 1:
        return compute_column_quantiles(x, _sort_columns(x), weights[None], no_atoms, u)[0]
    return solve_many(build_layout(x), weights[None], no_atoms, u[None], p, _build_cold_start(k))[0]


def build_solver(
    x: Array, weights: Array, directions: Array, p: float, nu: float | None = None
) -> Callable[[Array, Array], Array]:
    """A thread-safe map from a block's weights and atoms to theta over (draw, direction, k).

    ``weights`` are typical of the blocks' weights. With ``nu``, each draw has its own affine frame.
    """
    if nu is not None:
        return lambda block, atoms: solve_refitted(x, block, atoms, directions, nu)
    if p == 1 or x.shape[1] == 1:
        orders = _sort_columns(x)
        return lambda block, atoms: np.stack(
            [compute_column_quantiles(x, orders, block, atoms, u) for u in directions], axis=1
        )
    layout = build_layout(x)
    starts = [(u[None], build_warm_start(layout, weights, u, p)) for u in directions]
    return lambda block, atoms: np.stack(
        [solve_many(layout, block, atoms, u, p, start) for u, start in starts], axis=1
    )


def _sort_columns(x: Array) -> IndexArray:
    return np.ascontiguousarray(np.argsort(x.T))


def build_layout(x: Array) -> Layout:
    """Standardize the rows and store them in tiles."""
    n, k = x.shape
    tiles = np.zeros((math.ceil(n / TILE), k, TILE))
    center = np.empty(k)
    scale = write_standardized_rows(x, center, tiles)
    return Layout(x, tiles, center, scale)


def _build_cold_start(k: int) -> Start:
    return Start(np.zeros(k), np.eye(k), verify_convergence=True)


def build_warm_start(layout: Layout, weights: Array, u: Array, p: float) -> Start:
    """The minimum under ``weights``, and the inverse Hessian there if it exists."""
    k = len(u)
    cold_start = _build_cold_start(k)
    theta = solve_many(layout, weights[None], np.empty((1, 0, k)), u[None], p, cold_start)[0]
    theta = (theta - layout.center) * (1 / layout.scale)  # rounded exactly as the tiles are

    work = quasi_newton.allocate_workspace(k)
    tiled_weights = np.empty((len(layout.tiles), TILE))
    write_weights(weights, tiled_weights)
    _, inverse_distance = quasi_newton.compute_derivatives(
        layout.tiles, tiled_weights, u, p, theta, np.empty(k), work, with_hessian=True
    )
    is_invertible = quasi_newton.invert_hessian(work, p, inverse_distance)
    if is_invertible and np.isfinite(work.inverse_hessian).all():
        return Start(theta, work.inverse_hessian, verify_convergence=p > MAX_SHARED_HESSIAN_P)
    return cold_start._replace(theta=theta)


def solve_many(
    layout: Layout, weights: Array, atoms: Array, u: Array, p: float, start: Start
) -> Array:
    """Solve for each row of ``weights``, which weighs the data and then that draw's ``atoms``.

    ``u`` has one row, or one for each draw.
    """
    x, tiles, center, scale = layout
    k = x.shape[1]
    thetas = np.empty((len(weights), k))
    if atoms.size:  # extend a copy, since other threads read the shared tiles
        extra_tile_count = math.ceil(weights.shape[1] / TILE) - len(tiles)
        tiles = np.concatenate([tiles, np.zeros((extra_tile_count, k, TILE))])
    if not MIN_BFGS_P <= p <= MAX_BFGS_P:
        thetas.fill(np.nan)
    elif batch.minimize_each(x, tiles, center, scale, weights, atoms, u, p, *start, thetas):
        return thetas

    for draw in np.flatnonzero(np.isnan(thetas[:, 0])):
        probabilities = weights[draw] / weights[draw].sum()
        has_weight = probabilities > 0
        rows = np.concatenate([x, atoms[draw]])[has_weight]
        thetas[draw] = solve_safely(rows, probabilities[has_weight], u[draw % len(u)], p)
    if not np.isfinite(thetas).all():
        raise NotConverged(
            "The spatial median did not converge: the objective is flat to rounding error. This "
            "can happen with nearly collinear rows if p is very near 1 or very large; p=2 is safe."
        )
    return thetas


def fit_scatter(
    x: Array, weights: Array, atoms: Array, nu: float, tolerance: float = SCATTER_TOLERANCE
) -> tuple[Array, Array, Array, Array]:
    """``scatter.fit_each``, which raises ``NotConverged`` if any draw fails."""
    whitened, origins, bases, nus = scatter.fit_each(x, weights, atoms, nu, tolerance)
    if np.isnan(nus).any():
        raise NotConverged("The scatter matrix of x did not converge; use affine=False.")
    return whitened, origins, bases, nus


def solve_refitted(x: Array, weights: Array, atoms: Array, directions: Array, nu: float) -> Array:
    """Theta at p = 2 over (draw, direction, k), each draw in the frame of its own scatter."""
    whitened, origins, bases, _ = fit_scatter(x, weights, atoms, nu)
    k = x.shape[1]
    # The whitened rows differ between draws, so all are atoms. They lie about √k from the origin.
    layout = Layout(x[:0], np.empty((0, k, TILE)), np.zeros(k), math.sqrt(k))
    thetas = []
    for u in directions[:, None]:
        if u.any():
            transformed = np.linalg.solve(bases.mT, u.T)[..., 0]
            lengths = np.linalg.norm(transformed, axis=1, keepdims=True)
            u = transformed * (np.linalg.norm(u) / lengths)
        thetas.append(solve_many(layout, weights, whitened, u, 2.0, _build_cold_start(k)))
    return origins[:, None] + np.stack(thetas, axis=1) @ bases
