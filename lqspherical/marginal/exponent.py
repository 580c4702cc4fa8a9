"""The prior of an unknown q, as a distribution of 1/q, in which the evidence is smooth."""

from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from lqspherical.data.arguments import read_exponent
from lqspherical.marginal.limits import MIN_Q
from lqspherical.numerics.quadrature import ChebyshevDistribution
from lqspherical.priors import CoefficientPrior
from lqspherical.typing import Array, Distribution

#: The largest prior probability that truncation at ``MIN_Q`` may remove. It is a documented limit.
MAX_TRUNCATED_MASS = 0.05
#: The lower bound of q under the default prior, which makes 1/q uniform on (0, 2).
DEFAULT_MIN_Q = 0.5
#: The quadrature error allowed in each panel of a distribution of 1/q.
QUADRATURE_TOLERANCE = 1e-8


class LogEvidenceCurve(Protocol):
    """The log evidence as a function of 1/q, up to a constant. It is valid only on ``domain``."""

    @property
    def domain(self) -> Array: ...
    def __call__(self, reciprocal_q: Array, /) -> Array: ...


class TruncatedQPrior(NamedTuple):
    """A prior of q, and the range to which it is truncated."""

    prior: CoefficientPrior
    min_q: float
    max_q: float


def read_exponents(q: ArrayLike) -> list[float]:
    """Read one fixed q or several."""
    exponents = [read_exponent(value) for value in np.ravel(np.array(q, object))]
    if not exponents:
        raise ValueError("q is empty.")
    return exponents


def read_q_prior(q: Distribution) -> TruncatedQPrior:
    """Read an unnamed PyMC distribution as the prior of q."""
    prior = CoefficientPrior(q, 1, "q")
    if prior.bounds.min() < 0:
        raise ValueError("The prior of q must be positive. Truncate it with pm.Truncated.dist.")
    truncated_mass = np.mean(prior.draws < MIN_Q)
    if truncated_mass > MAX_TRUNCATED_MASS:
        raise ValueError(
            f"The prior of q must stay above {MIN_Q}, but {truncated_mass:.0%} of it is below: "
            "with tied data the evidence grows without bound as q → 0. "
            "Try pm.Pareto.dist(alpha=1, m=0.5), which makes 1/q uniform on (0, 2)."
        )
    return TruncatedQPrior(prior, max(float(prior.bounds.min()), MIN_Q), float(prior.bounds.max()))


class ReciprocalQPrior:
    """The prior of 1/q on [``low``, ``high``]. ``q=None`` makes it uniform on (0, 2).

    The unconstrained coordinate is z = Φ⁻¹((1/q − low) / (high − low)).
    """

    def __init__(self, q: Distribution | None) -> None:
        self._prior: CoefficientPrior | None = None
        self.min_q = DEFAULT_MIN_Q
        self.max_q = np.inf
        if q is not None:
            self._prior, self.min_q, self.max_q = read_q_prior(q)
        self.low = 1 / self.max_q
        self.high = 1 / self.min_q

    @np.errstate(all="ignore")
    def log_density(self, reciprocal_q: Array) -> Array:
        """The log density of 1/q, up to the constant ``distribution.log_total``."""
        if self._prior is None:
            return np.zeros_like(reciprocal_q)
        log_jacobian = -2 * np.log(reciprocal_q)
        return self._prior.log_density(1 / reciprocal_q[:, None]) + log_jacobian

    def compute_posterior(self, curve: LogEvidenceCurve) -> ChebyshevDistribution:
        """The distribution proportional to this prior times exp(``curve``), on its domain."""
        low, high = curve.domain
        breakpoints = np.linspace(low, high, 5)
        if self._prior is not None:  # a narrow prior could otherwise lie between the nodes
            prior_quantiles = 1 / np.quantile(self._prior.draws, np.linspace(0, 1, 9))
            breakpoints = np.concatenate([breakpoints, prior_quantiles.clip(low, high)])

        def log_density(anchor: Array, offset: Array) -> Array:
            return curve(anchor + offset) + self.log_density(anchor + offset)

        return ChebyshevDistribution(log_density, breakpoints, tolerance=QUADRATURE_TOLERANCE)

    @cached_property
    def distribution(self) -> ChebyshevDistribution:
        """The normalized prior of 1/q."""
        constant = np.polynomial.Chebyshev([0], domain=[self.low, self.high])
        return self.compute_posterior(constant)

    def from_unconstrained(self, z: Array) -> Array:
        from scipy.special import ndtr

        return self.low + (self.high - self.low) * ndtr(z)

    def log_jacobian(self, z: Array) -> Array:
        """The log derivative of ``from_unconstrained``."""
        return np.log((self.high - self.low) / np.sqrt(2 * np.pi)) - z**2 / 2

    def log_unconstrained_density(self, z: Array) -> Array:
        log_density = self.log_density(self.from_unconstrained(z)) - self.distribution.log_total
        return log_density + self.log_jacobian(z)
