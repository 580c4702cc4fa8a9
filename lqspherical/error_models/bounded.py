"""Independent errors of responses that are rounded or censored.

Such a response is known only to lie in an interval, whose probability replaces its density. Its
tail probabilities are mid-p values: each tail includes half of the interval's probability.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from lqspherical.error_models.base import ErrorModel, Parameter, Tails
from lqspherical.error_models.independent import IndependentErrors
from lqspherical.typing import Array, BoolArray


class ReflectedIntervals(NamedTuple):
    """Intervals reflected so that their midpoints are not negative.

    The log survival probabilities at their two ends are then small or moderate, so that their
    difference does not cancel.
    """

    is_reflected: BoolArray
    log_inner_survival: Array
    log_outer_survival: Array


@dataclass(frozen=True)
class BoundedErrors(ErrorModel):
    """Errors with the distribution of ``latent``, observed between ``lower`` and ``upper``.

    The bounds are whitened. ``is_exact`` marks the rows whose response is exactly known.
    """

    latent: IndependentErrors
    lower: Array
    upper: Array
    is_exact: BoolArray

    @classmethod
    def from_bounds(
        cls, latent: IndependentErrors, location: Array, lower: Array, upper: Array
    ) -> Self:
        """Build from each response's bounds, which are equal or NaN where none apply."""
        return cls(
            latent.whitened,
            latent.scales,
            latent,
            lower=latent.scales.whiten(lower - location),
            upper=latent.scales.whiten(upper - location),
            is_exact=~(lower < upper),
        )

    @property
    def tail_index(self) -> float:
        return self.latent.tail_index

    @property
    def sd_tail_index(self) -> float:
        return self.latent.sd_tail_index

    @np.errstate(all="ignore")
    def conditional_logp(self) -> Array:
        _, log_inner, log_outer = self._intervals
        log_ratio = np.where(log_outer > -np.inf, log_outer - log_inner, -np.inf)
        log_probability = log_inner + np.log(-np.expm1(log_ratio))
        return np.where(self.is_exact, self.latent.conditional_logp(), log_probability)

    def compute_exceedance_probability(self) -> Array:
        _, log_inner, log_outer = self._intervals
        return np.exp(log_inner) + np.exp(log_outer)

    def compute_conditional_tails(self) -> Tails:
        is_reflected = self._intervals.is_reflected
        outer_tail = self.compute_exceedance_probability() / 2
        return Tails(
            lower=np.where(is_reflected, outer_tail, 1 - outer_tail),
            upper=np.where(is_reflected, 1 - outer_tail, outer_tail),
        )

    def impute_whitened(self, uniforms: Array) -> Array:
        is_reflected, log_inner, log_outer = self._intervals
        levels = np.where(is_reflected, 1 - uniforms, uniforms)
        survival = (1 - levels) * np.exp(log_inner) + levels * np.exp(log_outer)
        size = self.latent.invert_exceedance(2 * np.minimum(survival, 1 - survival))
        is_negative = (survival > 0.5) != is_reflected
        imputed = np.clip(np.where(is_negative, -size, size), self.lower, self.upper)
        return np.where(self.is_exact, self.whitened, imputed)

    def draw_whitened(
        self, rng: np.random.Generator, size: int, positive_probability: Parameter
    ) -> Array:
        return self.latent.draw_whitened(rng, size, positive_probability)

    def redraw_whitened(self, rng: np.random.Generator) -> Array:
        return self.latent.redraw_whitened(rng)

    def draw_sd(self, rng: np.random.Generator) -> Array:
        return self.latent.draw_sd(rng)

    @cached_property
    def _intervals(self) -> ReflectedIntervals:
        is_reflected = self.upper < -self.lower
        inner = np.where(is_reflected, -self.upper, self.lower)
        outer = np.where(is_reflected, -self.lower, self.upper)
        return ReflectedIntervals(
            is_reflected, self._compute_log_survival(inner), self._compute_log_survival(outer)
        )

    def _compute_log_survival(self, whitened: Array) -> Array:
        log_tail = self.latent.compute_log_exceedance(np.abs(whitened)) - np.log(2)
        return np.where(whitened > 0, log_tail, np.log1p(-np.exp(log_tail)))
