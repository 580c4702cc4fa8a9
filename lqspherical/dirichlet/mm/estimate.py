"""The MM-estimate of a weighted regression, and its value under other weights."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lqspherical.data.seeds import create_data_seeded_rng
from lqspherical.dirichlet.influence import Linearization
from lqspherical.dirichlet.mm.constants import MM_TUNING_CONSTANT, S_TUNING_CONSTANT
from lqspherical.dirichlet.mm.kernel.draws import solve_mm_draws
from lqspherical.dirichlet.mm.kernel.irls import ScaleEquation, refine_fits, run_mm_step
from lqspherical.dirichlet.mm.kernel.least_squares import RegressionArrays, compute_residuals
from lqspherical.dirichlet.mm.starts import (
    ConditionedRegression,
    compute_typical_size,
    condition_regression,
    generate_starts,
    select_distinct_fits,
)
from lqspherical.exceptions import InsufficientDataError, NotConverged, UnsupportedDataError
from lqspherical.typing import Array, BoolArray

#: The search ranks its fits in stages: (IRLS steps, how many distinct fits go on). These are
#: tuning values, which trade time against the chance of missing the global minimum.
SEARCH_STAGES = ((2, 20), (10, 6))
#: After one more step on all rows, fits within this factor of the lowest scale are iterated to
#: convergence. A tuning value: the remaining steps lower a scale by 1% or 2%.
MAX_SCALE_RATIO = 1.05
#: The last step, relative to the cutoff. The S-scale is at a minimum, so its error is the square.
S_TOLERANCE = 1e-6
MM_TOLERANCE = 1e-8
MAX_STEP_COUNT = 2000
#: The error of a draw, in posterior sds. The Monte Carlo error of a summary is 100 times as large.
DRAW_TOLERANCE = 1e-4
#: A tuning value: it makes a block of draws last about 0.1 seconds at most.
VALUES_PER_UNIT_OF_WORK = 16
#: A residual below this fraction of |y| + |x||β| is rounding error.
ROUNDING_TOLERANCE = 256 * np.finfo(float).eps


@dataclass(frozen=True)
class MMFunctional:
    """A ``RegressionFunctional``. Its private fits and scale are in conditioned coordinates."""

    regression: ConditionedRegression
    _s_fit: Array
    _fit: Array
    _scale: float

    @property
    def estimate(self) -> Array:
        return self.regression.to_coefficients(self._fit[None])

    @property
    def values_per_draw(self) -> int:
        return self.regression.X.size // VALUES_PER_UNIT_OF_WORK

    @property
    def scale(self) -> float:
        """The S-scale, in the units of y."""
        return self._scale * self.regression.y_unit

    @cached_property
    def standardized_residuals(self) -> Array:
        return compute_residuals(self.regression.arrays, self._fit) / self._scale

    @cached_property
    def robustness_weights(self) -> Array:
        return compute_robustness_weights(self.standardized_residuals)

    @cached_property
    def curvatures(self) -> Array:
        """The loss's second derivative (1 − u²)(1 − 5u²) in each row, which is 1 on the fit."""
        squares = _compute_clipped_squares(self.standardized_residuals, MM_TUNING_CONSTANT)
        return (1 - squares) * (1 - 5 * squares)

    def linearize(self) -> list[Linearization]:
        # The influence of a residual is bounded, so intervals need no correction for skewness.
        # Scores of 0 omit that, and keep the rule for responses that are nearly all tied.
        return [Linearization(self.robustness_weights, np.zeros_like(self.robustness_weights))]

    @cached_property
    def _whitening(self) -> Array:
        """The matrix that orthonormalizes the conditioned columns under the IRLS weights."""
        data = self.regression.arrays
        weighted = data.columns * np.sqrt(data.weights * self.robustness_weights)
        return np.linalg.inv(np.linalg.qr(weighted.T, mode="r"))

    def compute_mean_curvatures(self, weights: Array, is_counted: BoolArray) -> Array:
        """For each function ``weights`` · β, the mean curvature of the counted rows.

        A row's weight in that mean is its squared influence, which a rejected row has too.
        """
        data = self.regression.arrays
        rows = data.columns.T[is_counted] @ self._whitening
        weighted = rows.T * data.weights[is_counted]
        functions = weights @ self.regression.transform @ self._whitening
        functions /= np.abs(functions).max(axis=1, keepdims=True)
        totals = np.vecdot(functions @ ((weighted * self.curvatures[is_counted]) @ rows), functions)
        return totals / np.vecdot(functions @ (weighted @ rows), functions)

    @cached_property
    def _draw_coordinates(self) -> tuple[Array, Array]:
        """A transform under which the loss's Hessian is near the identity, and its columns.

        The columns are 0 in rejected rows, which therefore stay rejected in every draw.
        """
        data = self.regression.arrays
        curvature = data.weights @ self.curvatures
        transform = self._whitening * np.sqrt(data.weights @ self.robustness_weights / curvature)
        return transform, transform.T @ data.columns * (self.robustness_weights > 0)

    @cached_property
    def _scale_influence(self) -> Array:
        """The derivative of the log S-scale in each row's weight.

        The S-estimate minimizes the scale, so its own change has no first-order effect.
        """
        data = self.regression.arrays
        residuals = compute_residuals(data, self._s_fit) / self._scale
        squares = _compute_clipped_squares(residuals, S_TUNING_CONSTANT)
        losses = 1 - (1 - squares) ** 3
        slope = 6 * data.weights @ (squares * (1 - squares) ** 2)
        return (losses - data.weights @ losses) / slope

    def solve(self, weights: Array, rng: np.random.Generator | None = None) -> Array:
        """The coefficients over (draw, 1, coefficient), for weights over (draw, row).

        The scale is updated to first order, and the MM step is repeated from the estimate.
        Rejected rows take no part in that step: a draw that gave them more weight could otherwise
        break down where the estimate does not (Salibián-Barrera and Zamar, 2002). ``weights`` are
        normalized in place.
        """
        weights /= weights.sum(axis=1, keepdims=True)
        log_scale_ratios = np.clip(np.vecdot(weights, self._scale_influence), -1, 1)
        cutoffs = MM_TUNING_CONSTANT * np.exp(log_scale_ratios)
        transform, columns = self._draw_coordinates
        offsets = solve_mm_draws(
            columns,
            self.standardized_residuals,
            weights,
            cutoffs,
            max_steps=MAX_STEP_COUNT,
            tolerance=DRAW_TOLERANCE / np.sqrt(weights.shape[1]),
        )
        if np.isnan(offsets).any():
            raise NotConverged(
                f"The MM step of a draw did not converge in {MAX_STEP_COUNT} evaluations. "
                "Use BootstrapPosterior."
            )
        fits = self._fit + self._scale * offsets @ transform.T
        return self.regression.to_coefficients(fits)[:, None]


def _compute_clipped_squares(standardized_residuals: Array, tuning_constant: float) -> Array:
    return np.minimum(np.abs(standardized_residuals) / tuning_constant, 1) ** 2


def compute_robustness_weights(standardized_residuals: Array) -> Array:
    """The IRLS weights (1 − u²)², from 1 for a row on the fit to 0 for a rejected row."""
    return (1 - _compute_clipped_squares(standardized_residuals, MM_TUNING_CONSTANT)) ** 2


def fit_mm(
    y: Array, X: Array, weights: Array, *, sample_size: float, start_count: int | None = None
) -> MMFunctional:
    """The MM-estimate, for X of full rank and positive weights.

    ``sample_size`` is the effective number of observations, n. The S-scale solves
    mean ρ = (1 − d/n) / 2, which allows for the d residuals that a fit can make zero.
    ``start_count`` overrides the number of elemental subsets.
    """
    dimension = X.shape[1]
    if sample_size <= 2 * dimension:
        raise InsufficientDataError(
            f"MM regression needs more than {2 * dimension} rows for {dimension} coefficients, "
            f"got an effective {sample_size:.3g}: any {dimension} rows have an exact fit, and they "
            "must be a minority. Use fewer terms or more rows."
        )
    regression = condition_regression(y, X, weights)
    equation = ScaleEquation((1 - dimension / sample_size) / 2, is_student=False)
    rng = create_data_seeded_rng(0, y)
    s_fit, s_cutoff = _fit_s(regression, equation, rng, start_count)
    _validate_positive_scale(y, X, regression, s_fit, equation)
    scale = s_cutoff / S_TUNING_CONSTANT
    fit = s_fit.copy()
    cutoff = MM_TUNING_CONSTANT * scale
    if not run_mm_step(regression.arrays, fit, cutoff, MAX_STEP_COUNT, MM_TOLERANCE):
        raise NotConverged(
            f"The MM step did not converge in {MAX_STEP_COUNT} iterations. Use BootstrapPosterior."
        )
    return MMFunctional(regression, s_fit, fit, scale)


def screen_s_fits(data: RegressionArrays, starts: Array, equation: ScaleEquation) -> Array:
    """The few distinct fits with the lowest S-scale, after some IRLS steps from ``starts``."""
    fits = starts.copy()
    for step_count, kept_count in SEARCH_STAGES:
        cutoffs = refine_fits(data, fits, equation, step_count, S_TOLERANCE)
        best = np.argsort(cutoffs)[: 2 * kept_count]
        fits = fits[select_distinct_fits(fits, cutoffs, best)[:kept_count]]
    return fits


def _fit_s(
    regression: ConditionedRegression,
    equation: ScaleEquation,
    rng: np.random.Generator,
    start_count: int | None,
) -> tuple[Array, float]:
    """The S-estimate and its cutoff, by the fast-S algorithm."""
    fits = screen_s_fits(*generate_starts(regression, rng, start_count), equation)
    cutoffs = refine_fits(regression.arrays, fits, equation, 1, S_TOLERANCE)
    best = np.argsort(cutoffs)
    best = best[cutoffs[best] <= MAX_SCALE_RATIO * cutoffs[best[0]]]
    fits = fits[select_distinct_fits(fits, cutoffs, best)]
    cutoffs = refine_fits(regression.arrays, fits, equation, MAX_STEP_COUNT, S_TOLERANCE)
    index = np.nanargmin(cutoffs)
    return fits[index], float(cutoffs[index])


def find_exact_rows(y: Array, X: Array, beta: Array) -> BoolArray:
    """Which rows lie on the fit, up to rounding error."""
    magnitudes = np.abs(y) + np.abs(X) @ np.abs(beta) + compute_typical_size(y)
    return np.abs(y - X @ beta) <= ROUNDING_TOLERANCE * magnitudes


def _validate_positive_scale(
    y: Array, X: Array, regression: ConditionedRegression, s_fit: Array, equation: ScaleEquation
) -> None:
    """The S-scale is 0 if the rows off the fit, each with loss 1, cannot exceed the mean loss."""
    is_exact = find_exact_rows(y, X, regression.to_coefficients(s_fit))
    exact_fraction = regression.arrays.weights @ is_exact
    if 1 - exact_fraction <= equation.mean_loss + ROUNDING_TOLERANCE:
        raise UnsupportedDataError(
            f"{exact_fraction:.0%} of the rows lie exactly on one fit. That is over half, so the "
            "S-scale is 0 and MM regression would reject every other row. The usual cause is a "
            "response with one very common value. Use BootstrapPosterior(..., q=2), or fit the "
            "other rows separately."
        )
