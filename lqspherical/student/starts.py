"""Local maxima of the Student-t likelihood, from which the search for posterior modes starts."""

from typing import NamedTuple

import numpy as np

from lqspherical.data.least_squares import fit_least_squares
from lqspherical.data.seeds import create_data_seeded_rng
from lqspherical.dirichlet.mm.estimate import find_exact_rows, screen_s_fits
from lqspherical.dirichlet.mm.kernel.irls import ScaleEquation, refine_fits
from lqspherical.dirichlet.mm.kernel.least_squares import RegressionArrays, compute_residuals
from lqspherical.dirichlet.mm.starts import (
    compute_typical_size,
    condition_regression,
    generate_starts,
    select_distinct_fits,
)
from lqspherical.typing import Array

# These are tuning values, which trade time against the chance of missing a mode. The study
# benchmarks/student_modes.py checks them against a grid.
SCREENING_STEP_COUNT = 2
#: The best screened starts, and the most rejected rows that are tried as inliers.
REFINED_START_COUNT = 12
#: The search on the posterior itself continues from these fits, so they need not converge.
MAX_STEP_COUNT = 100
STEP_TOLERANCE = 1e-4


class LocalFit(NamedTuple):
    """A local maximum of the likelihood at this ν."""

    beta: Array
    sigma: float
    nu: float


class LikelihoodSearch:
    """The starts of ``dirichlet.mm``, refined under Student errors. X may lack full rank."""

    def __init__(self, y: Array, X: Array) -> None:
        self.row_count = len(y)
        self.rank = X.shape[1] - len(fit_least_squares(y, X).null_space)
        self._y = y
        self._X = X
        self._column_indices = np.arange(self.rank)
        if self.rank < X.shape[1]:
            from scipy.linalg import qr

            norms = np.maximum(np.linalg.norm(X, axis=0), np.finfo(float).tiny)
            self._column_indices = qr(X / norms, mode="r", pivoting=True)[1][: self.rank]
        self._regression = condition_regression(y, X[:, self._column_indices], np.ones(len(y)))
        self._least_squares = fit_least_squares(y, self._regression.X)
        self._residual_fraction = 1 - self.rank / len(y)
        rng = create_data_seeded_rng(0, y)
        self._subsample, self._starts = generate_starts(self._regression, rng)
        equation = ScaleEquation(self._residual_fraction / 2, is_student=False)
        self._s_fits = screen_s_fits(self._subsample, self._starts, equation)

    def find_exact_fit(self) -> tuple[int, Array]:
        """The most rows that the search found on one fit, and its coefficients."""
        y = self._y
        X = self._regression.X
        values, counts = np.unique(y, return_counts=True)
        constant_fit = fit_least_squares(np.full(len(y), values[counts.argmax()]), X).coefficients
        fits = [constant_fit, *self._regression.to_coefficients(self._s_fits)]
        exact_counts = [int(find_exact_rows(y, X, beta).sum()) for beta in fits]
        padded = np.zeros(self._X.shape[1])
        padded[self._column_indices] = fits[np.argmax(exact_counts)]
        return max(exact_counts), padded

    def find_local_fits(self, nu: float) -> list[LocalFit]:
        """Distinct local maxima of the likelihood, with σ adjusted for the fitted coefficients."""
        data = self._subsample
        equation = ScaleEquation(self._residual_fraction / (nu + 1), is_student=True)
        fits = self._starts.copy()
        cutoffs = refine_fits(data, fits, equation, SCREENING_STEP_COUNT, STEP_TOLERANCE)
        best = np.argsort(_compute_losses(data, fits, cutoffs, equation))[:REFINED_START_COUNT]
        fits, cutoffs = _refine(data, np.vstack([fits[best], self._s_fits]), equation)
        neighbors = _generate_neighbors(data, fits[0], cutoffs[0])
        fits, cutoffs = _refine(data, np.vstack([fits, neighbors]), equation)
        coefficients = list(self._regression.to_coefficients(fits))
        cutoffs = list(cutoffs * self._regression.y_unit)
        beta, cutoff = self._refine_least_squares(equation)
        results = []
        for values, size in zip([*coefficients, beta], [*cutoffs, cutoff], strict=True):
            padded = np.zeros(self._X.shape[1])
            padded[self._column_indices] = values
            results.append(LocalFit(padded, size / np.sqrt(nu), nu))
        return results

    def _refine_least_squares(self, equation: ScaleEquation) -> tuple[Array, float]:
        """The maximum nearest to least squares, in the coordinates that suit a fit to every row."""
        fit = self._least_squares
        assert fit.inverse_r is not None
        unit = compute_typical_size(fit.residuals)
        root_count = np.sqrt(len(self._y))
        columns = np.ascontiguousarray(fit.q_factor.T) * root_count
        data = RegressionArrays(columns, fit.residuals / unit, self._regression.arrays.weights)
        offsets = np.zeros((1, len(columns)))
        [cutoff] = refine_fits(data, offsets, equation, MAX_STEP_COUNT, STEP_TOLERANCE)
        return fit.coefficients + unit * root_count * fit.inverse_r @ offsets[0], unit * cutoff


def _refine(data: RegressionArrays, fits: Array, equation: ScaleEquation) -> tuple[Array, Array]:
    """The distinct limits of ``fits`` and their cutoffs, in order of decreasing likelihood."""
    cutoffs = refine_fits(data, fits, equation, MAX_STEP_COUNT, STEP_TOLERANCE)
    order = np.argsort(_compute_losses(data, fits, cutoffs, equation))
    distinct = select_distinct_fits(fits, cutoffs, order)
    return fits[distinct], cutoffs[distinct]


def _compute_losses(
    data: RegressionArrays, fits: Array, cutoffs: Array, equation: ScaleEquation
) -> Array:
    """The objective that ``refine_fits`` decreases: a multiple of the negative log likelihood."""
    with np.errstate(all="ignore"):
        standardized = (data.y - fits @ data.columns) / cutoffs[:, None]
        return np.log1p(standardized**2) @ data.weights / 2 + equation.mean_loss * np.log(cutoffs)


def _generate_neighbors(data: RegressionArrays, fit: Array, cutoff: float) -> Array:
    """For the rejected rows that are cheapest to accept, the nearest fit through each.

    With A = XᵀWX, the fit β + A⁻¹x · r / (xᵀA⁻¹x) passes through a row, at the cost r² / (xᵀA⁻¹x).
    """
    residuals = compute_residuals(data, fit)
    weights = data.weights / np.hypot(1, residuals / cutoff) ** 2
    directions = np.linalg.pinv((data.columns * weights) @ data.columns.T) @ data.columns
    variances = np.einsum("ji,ji->i", directions, data.columns)
    [rejected] = np.nonzero((np.abs(residuals) > 2 * cutoff) & (variances > 0))
    costs = np.abs(residuals[rejected]) / np.sqrt(variances[rejected])
    rows = rejected[np.argsort(costs)[:REFINED_START_COUNT]]
    return fit + (directions[:, rows] * residuals[rows] / variances[rows]).T
