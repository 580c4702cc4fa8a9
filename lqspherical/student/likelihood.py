"""The log likelihood of independent errors, at many values of (β, log σ, ν) at once."""

import numpy as np

from lqspherical.data.design import Design
from lqspherical.marginal.interval.data import IntervalRows
from lqspherical.marginal.interval.likelihood import (
    IntervalLikelihood,
    LikelihoodValues,
    StudentFamily,
)
from lqspherical.student.errors import LOG_RADIUS_GRID, IndependentErrors
from lqspherical.typing import Array

#: Fitted values in a block of points: 1 MB, which fits the L2 cache.
BLOCK_VALUE_COUNT = 2**17
#: With fewer points in a block, the product with X is limited by memory bandwidth.
MIN_BLOCK_POINT_COUNT = 16


class ExactLikelihood:
    """The likelihood of exact responses."""

    def __init__(self, design: Design, errors: IndependentErrors) -> None:
        self._y, X = design.observed
        self._columns = np.ascontiguousarray(X.T)
        self._log_g = errors.log_g

    def evaluate(self, beta: Array, log_sigma: Array, nu: Array) -> Array:
        from scipy.special import betaln

        from lqspherical.student.kernel import sum_log_terms

        values = np.empty(len(beta))
        if self._log_g:
            for block in self._split(len(beta)):
                log_sizes = np.log(np.abs(self._y - beta[block] @ self._columns))
                log_radii = np.maximum(log_sizes - log_sigma[block, None], LOG_RADIUS_GRID[0])
                values[block] = self._log_g(log_radii).sum(axis=1)
            return values - len(self._y) * log_sigma
        cutoffs = np.exp(log_sigma) * np.sqrt(nu)
        for block in self._split(len(beta)):
            values[block] = sum_log_terms(self._y, beta[block] @ self._columns, cutoffs[block])
        return -len(self._y) * (np.log(cutoffs) + betaln(0.5, nu / 2)) - (nu + 1) / 2 * values

    def compute_gradient(self, beta: Array, log_sigma: Array, nu: float) -> Array:
        """The gradient in (β, log σ) under Student errors."""
        gradient = np.empty((len(beta), beta.shape[1] + 1))
        for block in self._split(len(beta)):
            residuals = self._y - beta[block] @ self._columns
            squared_cutoffs = nu * np.exp(2 * log_sigma[block, None])
            scores = (nu + 1) * residuals / (squared_cutoffs + residuals**2)
            gradient[block, :-1] = scores @ self._columns.T
            gradient[block, -1] = np.vecdot(scores, residuals) - len(self._y)
        return gradient

    def _split(self, point_count: int) -> list[slice]:
        size = max(BLOCK_VALUE_COUNT // len(self._y), MIN_BLOCK_POINT_COUNT)
        return [slice(start, start + size) for start in range(0, point_count, size)]


class BoundedLikelihood:
    """The likelihood of rounded or censored responses, under Student errors."""

    def __init__(self, design: Design) -> None:
        self._rows = IntervalRows.from_design(design)

    def evaluate(self, beta: Array, log_sigma: Array, nu: Array) -> Array:
        values = np.empty(len(beta))
        for value in np.unique(nu[nu > 0]):
            is_member = nu == value
            result = self._evaluate(beta[is_member], log_sigma[is_member], value)
            values[is_member] = result.log_likelihood
        return np.where(nu > 0, values, -np.inf)

    def compute_gradient(self, beta: Array, log_sigma: Array, nu: float) -> Array:
        """The gradient in (β, log σ)."""
        result = self._evaluate(beta, log_sigma, nu, with_gradient=True)
        return np.column_stack([result.beta_gradient, -result.log_tau_gradient])

    def _evaluate(
        self, beta: Array, log_sigma: Array, nu: float, *, with_gradient: bool = False
    ) -> LikelihoodValues:
        likelihood = IntervalLikelihood(self._rows, StudentFamily(nu))
        return likelihood.evaluate(
            beta, -log_sigma, np.zeros(len(beta)), with_gradient=with_gradient
        )
