"""Symmetric errors that are independent given the draws of their scale."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from lqspherical.error_models import exponential_power
from lqspherical.error_models.base import ErrorModel, ErrorScales, Parameter
from lqspherical.typing import Array


@dataclass(frozen=True)
class IndependentErrors(ErrorModel):
    """A subclass describes the distribution of one whitened error, which is symmetric about 0."""

    @abstractmethod
    def standard_logp(self, whitened: Array) -> Array:
        """Return the log density."""

    @abstractmethod
    def compute_log_exceedance(self, size: Array) -> Array:
        """Return the log probability of an absolute value above ``size``, which may be infinite."""

    @abstractmethod
    def invert_exceedance(self, probability: Array) -> Array:
        """Return the absolute value that is exceeded with this probability."""

    @abstractmethod
    def draw_standard(self, rng: np.random.Generator, shape: tuple[int, int]) -> Array:
        """Draw whitened errors with the shape (draw, row)."""

    @abstractmethod
    def compute_standard_sd(self) -> Parameter:
        """Return the standard deviation, which may be infinite."""

    def conditional_logp(self) -> Array:
        return self.standard_logp(self.whitened) - np.log(self.scales.positive)

    def compute_exceedance_probability(self) -> Array:
        return np.exp(self.compute_log_exceedance(np.abs(self.whitened)))

    def draw_whitened(
        self, rng: np.random.Generator, size: int, positive_probability: Parameter
    ) -> Array:
        return self.draw_standard(rng, (len(self.whitened), size))

    def redraw_whitened(self, rng: np.random.Generator) -> Array:
        return self.draw_standard(rng, (len(self.whitened), self.whitened.shape[1]))

    def draw_sd(self, rng: np.random.Generator) -> Array:
        return self.scales.positive * self.compute_standard_sd() * np.ones((len(self.whitened), 1))


@dataclass(frozen=True)
class StudentTErrors(IndependentErrors):
    """Student-t errors with ``nu`` degrees of freedom."""

    nu: Parameter

    @property
    def tail_index(self) -> float:
        # The prior of a random ν is not known here, and may allow any positive value.
        return 0 if isinstance(self.nu, np.ndarray) else self.nu

    @property
    def sd_tail_index(self) -> float:
        # The sd is infinite wherever ν ≤ 2.
        return np.inf if self.tail_index > 2 else 0

    def standard_logp(self, whitened: Array) -> Array:
        from scipy.special import betaln

        log_constant = betaln(0.5, self.nu / 2) + np.log(self.nu) / 2
        return -(self.nu + 1) / 2 * np.log1p(whitened**2 / self.nu) - log_constant

    @np.errstate(divide="ignore")
    def compute_log_exceedance(self, size: Array) -> Array:
        from scipy.special import stdtr

        return np.log(2 * stdtr(self.nu, -size))

    def invert_exceedance(self, probability: Array) -> Array:
        from scipy.special import stdtrit

        return -stdtrit(self.nu, probability / 2)

    def draw_standard(self, rng: np.random.Generator, shape: tuple[int, int]) -> Array:
        return rng.standard_t(self.nu, shape)

    @np.errstate(divide="ignore")
    def compute_standard_sd(self) -> Parameter:
        return np.sqrt(self.nu / np.maximum(self.nu - 2, 0))


@dataclass(frozen=True)
class ExponentialPowerErrors(IndependentErrors):
    """Errors whose whitened values have a density ∝ exp(−|u|^q)."""

    q: Parameter

    @staticmethod
    def compute_scales(inv_scale: Parameter, q: Parameter) -> ErrorScales:
        """Convert the τ of the density exp(−|τe|^q / 2)."""
        return ErrorScales(2 ** (1 / q) / inv_scale)

    @property
    def tail_index(self) -> float:
        return np.inf

    @np.errstate(over="ignore")
    def standard_logp(self, whitened: Array) -> Array:
        log_constant = np.log(2) + exponential_power.compute_log_half_width(self.q)
        return -(np.abs(whitened) ** self.q) - log_constant

    def compute_log_exceedance(self, size: Array) -> Array:
        return exponential_power.compute_log_exceedance(size, self.q)

    def invert_exceedance(self, probability: Array) -> Array:
        return exponential_power.invert_exceedance(probability, self.q)

    def draw_standard(self, rng: np.random.Generator, shape: tuple[int, int]) -> Array:
        return exponential_power.draw_exponential_power(rng, self.q, shape)

    def compute_standard_sd(self) -> Parameter:
        return np.exp(exponential_power.compute_log_sd(self.q))
