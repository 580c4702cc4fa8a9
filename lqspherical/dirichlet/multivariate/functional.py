"""Median regression of several responses, as a functional of the rows' weights."""

from dataclasses import replace

import numpy as np

from lqspherical.dirichlet.influence import Linearization
from lqspherical.dirichlet.median_correction import compute_smoothness, compute_tail_probabilities
from lqspherical.dirichlet.multivariate.frames import ResidualFrame
from lqspherical.dirichlet.multivariate.solve import (
    build_solver,
    compute_resolution,
    round_coefficients,
)
from lqspherical.dirichlet.regression.functional import OPERATIONS_PER_VALUE, LqRegression
from lqspherical.dirichlet.weights import RowWeights
from lqspherical.dirichlet.whitening import Whitened
from lqspherical.typing import Array

#: With predictors the draws are wider than a location's, so the location's correction is multiplied
#: by this power of 1 − 1/k. Without it, the 5% test of three responses on 50 rows rejected 0.5% in
#: ``benchmarks/multivariate_coverage.py``.
REGRESSION_SMOOTHNESS_POWER = 3


def is_separable(response_count: int, p: float) -> bool:
    """Return whether the loss is a sum of one quantile regression's loss for each response."""
    return response_count == 1 or p == 1


class SeparateQuantiles:
    """The quantile regression of each response j, at the level (1 + uⱼ) / 2."""

    def __init__(self, data: Whitened, u: Array, total_weight: float) -> None:
        self._regressions = [
            LqRegression(replace(data, y=y.copy()), 1, np.array([level]), total_weight)
            for y, level in zip(data.y.T, (1 + u) / 2, strict=True)
        ]
        self.values_per_draw = sum(one.values_per_draw for one in self._regressions)
        self.estimate = np.concatenate([one.estimate for one in self._regressions])

    def solve(self, weights: Array, rng: np.random.Generator) -> Array:
        """Return the coefficients over (draw, response, coef)."""
        return np.concatenate([one.solve(weights, rng) for one in self._regressions], axis=1)


class JointQuantile:
    """The fit for p > 1. If ``frame`` has a ν, each draw fits the residuals' scatter again."""

    def __init__(self, data: Whitened, u: Array, p: float, frame: ResidualFrame | None) -> None:
        n, k = data.y.shape
        coefficient_count = k * data.X.shape[1]
        operation_count = (n + coefficient_count**2) * coefficient_count
        self.values_per_draw = operation_count // OPERATIONS_PER_VALUE
        self._solver = build_solver(data, u, p)
        self.estimate = self._solver.beta
        self._nu = frame.frame.nu if frame else None
        if frame and self._nu:
            self._centered = np.ascontiguousarray(data.y - frame.center)
            self.values_per_draw += n * k

    def solve(self, weights: Array, rng: np.random.Generator) -> Array:
        """Return the coefficients over (draw, response, coef)."""
        from lqspherical.dirichlet.median.kernel.solve import fit_scatter  # imports Numba

        if self._nu is None:
            return self._solver.solve(weights)
        no_atoms = np.empty((len(weights), 0, len(self.estimate)))
        _, _, bases, _ = fit_scatter(self._centered, weights, no_atoms, self._nu)
        return self._solver.solve_in_bases(weights, bases)


class MedianRegression:
    """The minimizer of Σ wᵢ·(‖eᵢ‖ₚ + ⟨u, eᵢ⟩), with the residuals eᵢ in ``frame``, if any."""

    def __init__(
        self,
        data: Whitened,
        u: Array,
        p: float,
        frame: ResidualFrame | None,
        row_weights: RowWeights,
    ) -> None:
        n, k = data.y.shape
        smoothness = compute_smoothness(k, p, is_refitted=frame is not None and p == 2)
        if data.X.shape[1] > 1:
            smoothness *= (1 - 1 / k) ** REGRESSION_SMOOTHNESS_POWER
        # Clusters get the whole correction at any smoothness, which only lowers their least number.
        # That must be a quantile's, since one response may dominate the norm.
        if row_weights.is_clustered:
            smoothness = 0.0
        self._linearization = Linearization(
            np.ones(n),
            tail_probability=float(compute_tail_probabilities(u, p)),
            smoothness=smoothness,
        )
        self._frame = frame
        transformed = data
        if frame:
            transformed = replace(data, y=frame.transform(data.y, data.X))
            u = frame.frame.turn(u, p)
        self._fit: SeparateQuantiles | JointQuantile
        if is_separable(k, p):
            self._fit = SeparateQuantiles(transformed, u, float(row_weights.mean.sum()))
        else:
            self._fit = JointQuantile(transformed, u, p, frame)
        self.values_per_draw = self._fit.values_per_draw
        estimate = self._to_data_units(self._fit.estimate)
        self._resolution = np.zeros_like(estimate)  # the simplex method's vertices are exact
        if frame or not is_separable(k, p):
            self._resolution = compute_resolution(data, estimate)
        self.estimate = round_coefficients(estimate, self._resolution)

    def solve(self, weights: Array, rng: np.random.Generator) -> Array:
        """Return the coefficients over (draw, response, coef)."""
        coefficients = self._to_data_units(self._fit.solve(weights, rng))
        return round_coefficients(coefficients, self._resolution)

    def linearize(self) -> list[Linearization]:
        """Return the first-order behavior of the fit, which is the same for each response."""
        return [self._linearization] * len(self.estimate)

    def _to_data_units(self, beta: Array) -> Array:
        return self._frame.inverse_transform(beta) if self._frame else beta
