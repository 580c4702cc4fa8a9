"""The result that every integration method returns, and the marginal distributions in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Protocol

import numpy as np

from lqspherical.postprocessing.table import MarginalDistribution
from lqspherical.typing import Array

type Method = Literal["closed form", "quadrature", "Monte Carlo"]


class IntegrationResult(Protocol):
    """``error`` bounds the error of the log evidence, and those of the moments in posterior sds."""

    @property
    def method(self) -> str: ...
    @property
    def margins(self) -> Sequence[MarginalDistribution]: ...
    @property
    def log_evidence(self) -> float: ...
    @property
    def error(self) -> float: ...


@dataclass(frozen=True)
class DeterministicResult:
    """An ``IntegrationResult`` whose fields are all computed at once."""

    method: str
    log_evidence: float
    margins: Sequence[MarginalDistribution]
    error: float = 0.0


@dataclass(frozen=True)
class WeightedEmpiricalDistribution:
    """A distribution given by weighted draws, or by the nodes of a fine quadrature rule."""

    values: Array
    weights: Array

    def mean(self) -> float:
        origin = self.values[len(self.values) // 2]  # avoids cancellation under a large offset
        return float(origin + np.average(self.values - origin, weights=self.weights))

    def std(self) -> float:
        variance = np.average((self.values - self.mean()) ** 2, weights=self.weights)
        return float(np.sqrt(variance))

    def cdf(self, x: Array) -> Array:
        values, levels = self._cdf_knots
        return np.interp(x, values, levels, left=0, right=1)

    def ppf(self, p: Array) -> Array:
        values, levels = self._cdf_knots
        return np.interp(p, levels, values)

    @cached_property
    def _cdf_knots(self) -> tuple[Array, Array]:
        """The sorted values, and the midpoint of the CDF's step at each."""
        order = np.argsort(self.values)
        probabilities = self.weights[order] / self.weights.sum()
        levels = np.cumsum(probabilities) - probabilities / 2
        return self.values[order], np.minimum(levels, 1)


@dataclass(frozen=True)
class MixtureDistribution:
    """A finite mixture. ``weights`` sum to 1."""

    components: Sequence[MarginalDistribution]
    weights: Array

    def mean(self) -> float:
        means = np.array([component.mean() for component in self.components])
        return float(means[0] + self.weights @ (means - means[0]))

    def std(self) -> float:
        means = np.array([component.mean() for component in self.components])
        stds = np.array([component.std() for component in self.components])
        return float(np.sqrt(self.weights @ (stds**2 + (means - self.mean()) ** 2)))

    def cdf(self, x: Array) -> Array:
        return self.weights @ np.array([component.cdf(x) for component in self.components])

    def ppf(self, p: Array) -> Array:
        quantiles = np.array([component.ppf(p) for component in self.components])
        brackets = zip(p, quantiles.min(axis=0), quantiles.max(axis=0), strict=True)
        return np.array([self._solve_quantile(*bracket) for bracket in brackets])

    def _solve_quantile(self, level: float, low: float, high: float) -> float:
        """The mixture's quantile, which lies between the extremes of its components' quantiles."""
        from scipy.optimize import brentq

        def compute_excess(x: float) -> float:
            return float(self.cdf(np.array([x]))[0] - level)

        # Rounding, or one component with all of the weight, can put the root on an end.
        if compute_excess(low) >= 0:
            return low
        if compute_excess(high) <= 0:
            return high
        return brentq(compute_excess, low, high, xtol=1e-9 * (high - low))
