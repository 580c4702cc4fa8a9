"""The interface between post-processing and the distribution of a model's errors.

An ``ErrorModel`` holds the errors at one block of posterior draws. Every array has the shape
(draw, row), or broadcasts to it.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lqspherical.typing import Array

#: A number, or an array that broadcasts to (draw, row).
type Parameter = float | Array


class ErrorScales(NamedTuple):
    """The factors that turn whitened errors into errors.

    ``positive`` applies to positive values and ``negative`` to the others. ``negative`` is
    ``None`` for symmetric errors, to which ``positive`` applies throughout.
    """

    positive: Parameter = 1.0
    negative: Parameter | None = None

    @property
    def total(self) -> Parameter:
        """The sum of the scales of both sides, which normalizes the density."""
        if self.negative is None:
            return 2 * self.positive
        return self.positive + self.negative

    @property
    def positive_probability(self) -> Parameter:
        """The probability that an error is positive."""
        if self.negative is None:
            return 0.5
        return self.positive / self.total

    def color(self, whitened: Array) -> Array:
        """Convert whitened errors to the units of the response."""
        if self.negative is not None:
            return whitened * np.where(whitened > 0, self.positive, self.negative)
        if np.ndim(self.positive) == 0 and self.positive == 1:
            return whitened
        return whitened * self.positive

    def whiten(self, errors: Array) -> Array:
        """Invert ``color``."""
        if self.negative is None:
            return ErrorScales(1 / self.positive).color(errors)
        return ErrorScales(1 / self.positive, 1 / self.negative).color(errors)


UNIT_SCALES = ErrorScales()


class Tails(NamedTuple):
    """The probabilities of a lower and of a higher response, each accurate when it is small."""

    lower: Array
    upper: Array


@dataclass(frozen=True)
class ErrorModel(ABC):
    """The distribution of each error given the others, and of the errors of new rows.

    For errors that are independent given the parameters, subclass ``IndependentErrors``.

    Attributes
    ----------
    whitened
        Each response's deviation from its center given the other responses, divided by its scale.
    scales
        Those scales.
    """

    whitened: Array
    scales: ErrorScales

    @property
    @abstractmethod
    def tail_index(self) -> float:
        """The order below which the moments of a new error are known to exist."""

    @property
    def sd_tail_index(self) -> float:
        """The order below which the moments of ``draw_sd`` are known to exist."""
        return self.tail_index

    @abstractmethod
    def conditional_logp(self) -> Array:
        """Return the log density of each response given the others."""

    @abstractmethod
    def compute_exceedance_probability(self) -> Array:
        """Return the probability of a larger absolute whitened error, given the other errors."""

    @abstractmethod
    def draw_whitened(
        self, rng: np.random.Generator, size: int, positive_probability: Parameter
    ) -> Array:
        """Draw the whitened errors of ``size`` new rows, given the observed errors."""

    @abstractmethod
    def redraw_whitened(self, rng: np.random.Generator) -> Array:
        """Draw each observed row's whitened error again, given the other errors."""

    @abstractmethod
    def draw_sd(self, rng: np.random.Generator) -> Array:
        """Draw the standard deviation of the errors, with the shape (draw, 1) if they share one."""

    def compute_conditional_tails(self) -> Tails:
        """Return the conditional CDF of each response given the others, and its complement."""
        is_negative = self.whitened < 0
        positive_probability = self.scales.positive_probability
        side_probability = np.where(is_negative, 1 - positive_probability, positive_probability)
        outer_tail = self.compute_exceedance_probability() * side_probability
        return Tails(
            lower=np.where(is_negative, outer_tail, 1 - outer_tail),
            upper=np.where(is_negative, 1 - outer_tail, outer_tail),
        )

    def draw_errors(
        self, rng: np.random.Generator, size: int, scales: ErrorScales = UNIT_SCALES
    ) -> Array:
        """Draw the errors of ``size`` new rows, which have their own ``scales``."""
        return scales.color(self.draw_whitened(rng, size, scales.positive_probability))

    def draw_replicate_shifts(self, rng: np.random.Generator) -> Array:
        """Draw each response again given the others, and return its change."""
        return self.scales.color(self.redraw_whitened(rng)) - self.scales.color(self.whitened)

    def impute_whitened(self, uniforms: Array) -> Array:
        """Return the whitened errors, with any that is not exactly known at a quantile.

        ``uniforms`` has the quantile level for each row.
        """
        return self.whitened


def as_parameter(draws: Array) -> Parameter:
    """Return one value for each draw as a column, or as a number if all are equal."""
    first = draws.flat[0]
    if np.all(draws == first):
        return float(first)
    return draws.reshape(-1, 1)
