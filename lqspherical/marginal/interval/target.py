"""The unnormalized interval posterior, in coordinates in which it is close to normal.

A point is (γ, s), or (γ, s, z) if q is unknown, as an offset from an origin (b₀, s₀, z₀):

    b     = b₀ + γ·exp(−κs)        β, in the unconstrained space of its prior,
    log τ = s₀ + s + log E|τe|     so that exp(−s₀ − s) is the mean absolute error at every q,
    1/q   = its prior's map of z₀ + z.

With κ = 1 the spread of γ does not depend on the scale (Olsen, 1978), so the polynomial tails of β
in a small sample come from the exponential tail of s. A coefficient that its prior determines has
κ = 0.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from lqspherical.marginal.exponent import ReciprocalQPrior
from lqspherical.marginal.interval.likelihood import IntervalLikelihood
from lqspherical.priors import CoefficientPrior
from lqspherical.typing import Array

#: The step of the central difference in z. The likelihood is smooth to about its square.
_Q_DIFFERENCE_STEP = 1e-5


class Parameters(NamedTuple):
    """The model's parameters at some points. ``beta`` has the shape (point, coefficient)."""

    beta: Array
    log_tau: Array
    reciprocal_q: Array


@dataclass(frozen=True)
class IntervalTarget:
    """p(β) · p(q) · likelihood, as a density of points. Arrays of points have one row a point.

    Attributes
    ----------
    q
        A fixed exponent, or the prior of an unknown one.
    origin
        (b₀, s₀), followed by z₀ if q is unknown.
    scale_exponents
        κ, for each coefficient.
    """

    likelihood: IntervalLikelihood
    prior: CoefficientPrior | None
    q: float | ReciprocalQPrior
    origin: Array
    scale_exponents: Array

    @property
    def coefficient_count(self) -> int:
        return len(self.scale_exponents)

    def move_origin(self, point: Array) -> tuple[Self, Array]:
        """The target whose origin is ``point``, and the factors that convert small steps to it."""
        d = self.coefficient_count
        factors = np.ones(len(point))
        factors[:d] = self._compute_step_factors(point[None])[0]
        return replace(self, origin=self.origin + factors * point), factors

    @np.errstate(all="ignore")
    def compute_beta(self, points: Array) -> Array:
        beta = self._to_unconstrained_beta(points)
        return beta if self.prior is None else self.prior.from_unconstrained(beta)

    @np.errstate(all="ignore")
    def to_parameters(self, points: Array) -> Parameters:
        d = self.coefficient_count
        if isinstance(self.q, ReciprocalQPrior):
            reciprocal_q = self.q.from_unconstrained(self.origin[-1] + points[:, -1])
        else:
            reciprocal_q = np.full(len(points), 1 / self.q)
        log_tau = self.origin[d] + points[:, d] + compute_log_mean_error(reciprocal_q)
        return Parameters(self.compute_beta(points), log_tau, reciprocal_q)

    @np.errstate(all="ignore")
    def log_density(self, points: Array) -> Array:
        """The log density, which is −∞ where it overflows. Its integral is the evidence."""
        parameters = self.to_parameters(points)
        values = self.likelihood.evaluate(*parameters).log_likelihood
        values -= points[:, self.coefficient_count] * self.scale_exponents.sum()
        if self.prior is not None:
            values += self.prior.log_density(parameters.beta)
            values += self.prior.log_slopes(self._to_unconstrained_beta(points)).sum(axis=1)
        if isinstance(self.q, ReciprocalQPrior):
            values += self.q.log_unconstrained_density(self.origin[-1] + points[:, -1])
        return np.where(np.isfinite(values), values, -np.inf)

    @np.errstate(all="ignore")
    def gradient(self, points: Array) -> Array:
        """The gradient of ``log_density``. It may be NaN where the density is 0."""
        d = self.coefficient_count
        values = self.likelihood.evaluate(*self.to_parameters(points), with_gradient=True)
        beta_gradient = values.beta_gradient
        if self.prior is not None:
            unconstrained = self._to_unconstrained_beta(points)
            beta_gradient = self.prior.unconstrained_gradient(unconstrained, beta_gradient)
        gradient = np.empty_like(points)
        gradient[:, :d] = beta_gradient * self._compute_step_factors(points)
        contraction = (1 + gradient[:, :d] * points[:, :d]) @ self.scale_exponents
        gradient[:, d] = values.log_tau_gradient - contraction
        if isinstance(self.q, ReciprocalQPrior):
            step = _Q_DIFFERENCE_STEP * np.eye(d + 2)[-1]
            difference = self.log_density(points + step) - self.log_density(points - step)
            gradient[:, -1] = difference / (2 * _Q_DIFFERENCE_STEP)
        return gradient

    def _compute_step_factors(self, points: Array) -> Array:
        return np.exp(-np.outer(points[:, self.coefficient_count], self.scale_exponents))

    def _to_unconstrained_beta(self, points: Array) -> Array:
        d = self.coefficient_count
        return self.origin[:d] + points[:, :d] * self._compute_step_factors(points)


def compute_log_mean_error(reciprocal_q: Array) -> Array:
    """log E|e| for an exponential power error with τ = 1: 2^(1/q)·Γ(2/q) / Γ(1/q)."""
    from scipy.special import gammaln

    log_ratio = gammaln(1 + 2 * reciprocal_q) - gammaln(1 + reciprocal_q)
    return (reciprocal_q - 1) * np.log(2) + log_ratio
