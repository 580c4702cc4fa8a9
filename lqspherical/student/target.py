"""The posterior density of a regression with independent errors, under the prior 1/σ."""

import numpy as np

from lqspherical.data.design import Design
from lqspherical.data.least_squares import fit_least_squares
from lqspherical.exceptions import ImproperPosteriorError
from lqspherical.marginal.interval.data import validate_interval_propriety
from lqspherical.priors import CoefficientPrior
from lqspherical.student.errors import IndependentErrors
from lqspherical.student.likelihood import BoundedLikelihood, ExactLikelihood
from lqspherical.typing import Array


class StudentTarget:
    """The density of points (β, log σ), or (β, log σ, ν) if ν is unknown, along the last axis.

    β and ν are in the unconstrained coordinates of their priors.

    Attributes
    ----------
    y, X, lower, upper
        The rows that have a response, and its bounds, which equal y where it is exact.
    """

    def __init__(
        self, design: Design, errors: IndependentErrors, prior: CoefficientPrior | None = None
    ) -> None:
        self.design = design
        self.errors = errors
        self.prior = prior
        self.y, self.X = design.observed
        self.lower = self.y
        self.upper = self.y
        self._likelihood: ExactLikelihood | BoundedLikelihood
        if design.bounds is None:
            _validate_exact_propriety(design, prior)
            self._likelihood = ExactLikelihood(design, errors)
        else:
            validate_interval_propriety(design, prior)
            self._likelihood = BoundedLikelihood(design)
            self.lower = design.bounds.lower[design.is_observed]
            self.upper = design.bounds.upper[design.is_observed]
        self.is_uncensored = np.isfinite(self.upper - self.lower)
        self.uncensored_count = int(self.is_uncensored.sum())
        self.coefficient_count = self.X.shape[1]
        rank = self.coefficient_count - len(design.least_squares.null_space)
        self._jacobian_exponent = min(rank, self.uncensored_count - 1)

    def get_coefficients(self, points: Array) -> Array:
        unconstrained = points[:, : self.coefficient_count]
        return self.prior.from_unconstrained(unconstrained) if self.prior else unconstrained

    def get_nu(self, points: Array) -> Array:
        """ν at each point. Under a generator it is that of a Student t with similar modes."""
        if self.errors.nu_prior is None:
            return np.full(len(points), self.errors.search_nu[0])
        return self.errors.nu_prior.from_unconstrained(points[:, -1:])[:, 0]

    def standardize_residuals(self, point: Array) -> Array:
        """The residuals at one point, in units of the scale of a Student t.

        That of a censored row is its distance from the values that it allows.
        """
        fitted = self.X @ self.get_coefficients(point[None])[0]
        y = np.where(self.is_uncensored, self.y, np.clip(fitted, self.lower, self.upper))
        return (y - fitted) / (self.errors.unit * np.exp(point[self.coefficient_count]))

    @np.errstate(all="ignore")
    def log_density(self, points: Array) -> Array:
        """Up to a constant, and −∞ where it underflows."""
        log_sigma = points[:, self.coefficient_count]
        beta = self.get_coefficients(points)
        values = self._likelihood.evaluate(beta, log_sigma, self.get_nu(points))
        if self.prior:
            values += _compute_log_prior(self.prior, points[:, : self.coefficient_count])
        if self.errors.nu_prior:
            values += _compute_log_prior(self.errors.nu_prior, points[:, -1:])
        return np.where(np.isfinite(values), values, -np.inf)

    @np.errstate(all="ignore")
    def compute_gradient(self, points: Array) -> Array:
        """The gradient of ``log_density``, for a flat prior and Student errors with a fixed ν."""
        [nu] = self.errors.search_nu
        return np.nan_to_num(self._likelihood.compute_gradient(points[:, :-1], points[:, -1], nu))

    def compute_objective(self, points: Array) -> Array:
        """The log density of (β/σ, log σ), whose local maxima are the modes.

        That of (β, log σ) is unbounded at every exact fit of d rows when d > ν(n − d), although
        those points hold no mass.
        """
        return (
            self.log_density(points) + self._jacobian_exponent * points[:, self.coefficient_count]
        )


def _validate_exact_propriety(design: Design, prior: CoefficientPrior | None) -> None:
    design.require_proper(flat_prior=prior is None)
    if prior is None or not prior.flat.any():
        return
    y, X = design.observed
    if fit_least_squares(y, X[:, prior.flat]).inverse_r is None:
        raise ImproperPosteriorError(
            "The posterior is improper: the columns of X that have a flat prior are collinear. "
            "Drop a column, or give them a proper prior."
        )


def _compute_log_prior(prior: CoefficientPrior, unconstrained: Array) -> Array:
    log_jacobian = prior.log_slopes(unconstrained).sum(axis=1)
    return prior.log_density(prior.from_unconstrained(unconstrained)) + log_jacobian
