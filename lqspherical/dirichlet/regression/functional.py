"""The l_q regression at several levels, as a functional of the rows' weights."""

import numpy as np

from lqspherical.data.bounds import ResponseBounds
from lqspherical.dirichlet.influence import Linearization
from lqspherical.dirichlet.regression.solve import build_solver
from lqspherical.dirichlet.whitening import Whitened
from lqspherical.typing import Array

#: About this many arithmetic operations count as one value in a block's size. A tuning value,
#: which keeps a block of draws under a second when there are many coefficients.
OPERATIONS_PER_VALUE = 30


class LqRegression:
    """The minimizer of Σ wᵢ·a(eᵢ)·|eᵢ|^q at each level, for weights that sum to about a total."""

    def __init__(self, data: Whitened, q: float, levels: Array, total_weight: float) -> None:
        n, d = data.X.shape
        self.values_per_draw = (n + d * d) * d // OPERATIONS_PER_VALUE
        self._total_weight = total_weight
        self._solvers = [build_solver(data, q, level) for level in levels]
        self.estimate = np.array([solver.beta for solver in self._solvers])

    def solve(self, weights: Array, rng: np.random.Generator) -> Array:
        """Return the coefficients over (draw, level, coef)."""
        return np.stack([solver.solve(weights, self._total_weight) for solver in self._solvers], 1)

    def linearize(self) -> list[Linearization]:
        """Return the first-order behavior of the fit at each level."""
        return [linearize_loss(one.residuals, one.q, one.level) for one in self._solvers]


class RoundedLqRegression:
    """The same fit, with each row's weight spread uniformly between its ``bounds``."""

    def __init__(self, data: Whitened, bounds: ResponseBounds, q: float, levels: Array) -> None:
        from lqspherical.dirichlet.regression.rounded import RoundedSolver  # imports Numba

        n, d = data.X.shape
        self.values_per_draw = n * d
        self._solvers = [RoundedSolver(data, bounds, q, level) for level in levels]
        self.estimate = np.array([solver.beta for solver in self._solvers])

    def solve(self, weights: Array, rng: np.random.Generator) -> Array:
        """Return the coefficients over (draw, level, coef)."""
        return np.stack([solver.solve(weights) for solver in self._solvers], axis=1)

    def linearize(self) -> list[Linearization]:
        """Return the first-order behavior at each level. Wide cells make the loss smooth."""
        linearizations = []
        for solver in self._solvers:
            exact = linearize_loss(solver.residuals, solver.q, solver.level)
            smoothness = max(exact.smoothness, min(1.0, solver.relative_width))
            linearizations.append(exact._replace(scores=solver.scores, smoothness=smoothness))
        return linearizations


def linearize_loss(residuals: Array, q: float, level: float) -> Linearization:
    """Return the scores and curvatures of a(e)·|e|^q.

    Below q=2 the curvature is unbounded, and its expectation is the same for every row. The other
    properties then move geometrically from those of a quantile to those of an expectile. Above
    q=2 the fit depends on ever fewer extreme residuals, and is treated as an outer quantile.
    """
    tail = min(level, 1 - level)
    if q == 1:
        return Linearization(np.ones(len(residuals)), tail_probability=tail, smoothness=0.0)
    smoothness = min(q - 1, 1.0)
    sizes = np.abs(residuals) / (np.abs(residuals).max() or 1.0)
    asymmetry = np.abs(level - (residuals <= 0))
    curvatures = asymmetry**smoothness
    if q > 2 and sizes.any():
        curvatures *= sizes ** (q - 2)
    tail = tail ** (1 - smoothness) * 0.5**smoothness * min(1, 2 / q) ** 2
    return Linearization(
        curvatures,
        scores=asymmetry * np.sign(residuals) * sizes ** (q - 1),
        tail_probability=tail,
        smoothness=smoothness,
    )
