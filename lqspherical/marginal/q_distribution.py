"""The marginal posterior of q, on a list of values or under a continuous prior."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from lqspherical.marginal.exponent import ReciprocalQPrior
from lqspherical.numerics.quadrature import ChebyshevDistribution
from lqspherical.typing import Array

#: The documented definition of ``QPosterior.at_bound``. For a list, an end has this probability.
MIN_BOUND_PROBABILITY = 0.9
#: Under a continuous prior, the density at the bound exceeds this fraction of its maximum ...
MIN_BOUND_DENSITY_FRACTION = 0.5
#: ... and this multiple of the prior's density.
MIN_BOUND_DENSITY_RATIO = 2.0


@dataclass(frozen=True)
class DiscreteQDistribution:
    """Increasing values of q, and their posterior probabilities."""

    values: Array
    probabilities: Array

    def cdf(self, q: Array) -> Array:
        return (self.values <= q[:, None]) @ self.probabilities

    def ppf(self, p: Array) -> Array:
        return self.values[np.searchsorted(np.cumsum(self.probabilities)[:-1], p)]

    def find_active_bound(self) -> float | None:
        """The end of the list at which the posterior concentrates, if there is one."""
        if len(self.values) == 1:
            return None
        for end in (0, -1):
            if self.probabilities[end] > MIN_BOUND_PROBABILITY:
                return float(self.values[end])
        return None


@dataclass(frozen=True)
class ContinuousQDistribution:
    """The distribution of q, given the prior and the posterior of 1/q."""

    prior: ReciprocalQPrior
    reciprocal: ChebyshevDistribution

    def cdf(self, q: Array) -> Array:
        return 1 - self.reciprocal.cdf(1 / np.maximum(q, np.finfo(float).tiny))

    def ppf(self, p: Array) -> Array:
        return 1 / self.reciprocal.ppf(1 - p)

    @cached_property
    def densities(self) -> pd.DataFrame:
        """The mean ``prior`` and ``posterior`` density of 1/q in each cell of a grid."""
        posterior_range = self.reciprocal.ppf(np.array([1e-6, 1 - 1e-6]))
        prior_range = self.prior.distribution.ppf(np.array([1e-3, 1 - 1e-3]))
        posterior_edges = np.linspace(posterior_range[0], posterior_range[1], 401)
        edges = np.union1d(posterior_edges, np.linspace(prior_range[0], prior_range[1], 100))
        widths = np.diff(edges)
        columns = {
            "prior": np.diff(self.prior.distribution.cdf(edges)) / widths,
            "posterior": np.diff(self.reciprocal.cdf(edges)) / widths,
        }
        return pd.DataFrame(columns, pd.Index(edges[:-1] + widths / 2, name="1/q"))

    def find_active_bound(self) -> float | None:
        """The bound of the prior at which the posterior concentrates, if there is one."""
        posterior = self.densities["posterior"].to_numpy()
        threshold = np.maximum(
            MIN_BOUND_DENSITY_FRACTION * posterior.max(),
            MIN_BOUND_DENSITY_RATIO * self.densities["prior"].to_numpy(),
        )
        if posterior[0] > threshold[0]:
            return self.prior.max_q
        if posterior[-1] > threshold[-1]:
            return self.prior.min_q
        return None
