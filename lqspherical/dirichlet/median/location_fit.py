"""A geometric quantile as a regression on an intercept. Importing this module imports Numba."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from lqspherical.dirichlet.dominant_axis import MedianFit
from lqspherical.dirichlet.median.frames import select_frame
from lqspherical.dirichlet.median.kernel.solve import build_solver, solve
from lqspherical.dirichlet.weights import RowWeights
from lqspherical.typing import Array, IndexArray


class _PlainMedian:
    """The ``Functional`` for one direction, with no prior and no frame."""

    def __init__(self, x: Array, weights: Array, u: Array, p: float) -> None:
        self.values_per_draw = len(x)
        self._x = x
        self._weights = weights
        self._u = u
        self._p = p

    @cached_property
    def _solve_block(self) -> Callable[[Array, Array], Array]:
        return build_solver(self._x, self._weights, self._u[None], self._p)

    def solve(self, weights: Array, rng: np.random.Generator) -> Array:
        no_atoms = np.empty((len(weights), 0, len(self._u)))
        return self._solve_block(weights, no_atoms)


def fit_location(x: Array, row_weights: RowWeights, u: Array, p: float) -> MedianFit:
    """Fit the distinct rows of positive weight."""
    positions, row_weights = row_weights.merge_duplicates(x)
    x = x[positions]
    frame = select_frame(x, row_weights, u, p, affine=False)
    if frame:  # the span of fewer rows than columns
        x = frame.express(x)
        u = frame.turn(u, p)
    x = np.ascontiguousarray(x)
    weights = row_weights.mean

    def refit(rows: Array, positions: IndexArray) -> Array:
        return solve(rows, weights[positions], np.append(u, 0), p)[:, None]

    estimate = solve(x, weights, u, p)[:, None]
    functional = _PlainMedian(x, weights, u, p)
    return MedianFit(x, np.ones((len(x), 1)), row_weights, estimate, functional, refit)
