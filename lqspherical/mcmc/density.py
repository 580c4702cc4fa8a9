"""The density that the chains follow: the target, either tempered or importance weighted."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lqspherical.numerics.multivariate_t import MultivariateT
from lqspherical.typing import Array

#: Maps points of shape (point_count, dimension) to one value for each.
type LogDensity = Callable[[Array], Array]


# Umbrella sampling (Torrie and Valleau, 1977). The chains follow p(x)·w(x), where
#
#     w(x) = max(1, maxⱼ |xⱼ − centerⱼ| / radiusⱼ)^order,
#
# and each draw gets the weight 1/w(x) ≤ 1. A remote mode or tail is then visited in proportion
# to its contribution to the moment of that order, rather than to its probability.
@dataclass(frozen=True)
class ImportanceWeighting:
    """The factor w. ``scale`` has each coordinate's absolute moment of ``order``, as a length."""

    center: Array
    scale: Array
    order: int

    @property
    def radius(self) -> Array:
        """Slightly more than the expected maximum of d normal deviations, √(2 log d) scales."""
        return math.sqrt(1 + 2 * math.log(len(self.center))) * self.scale

    def compute_log_factor(self, points: Array) -> Array:
        distances = np.abs((points - self.center) / self.radius)
        return self.order * np.log(distances.max(axis=-1, initial=1))

    def compute_gradient(self, points: Array) -> Array:
        distances = np.abs((points - self.center) / self.radius)
        is_largest = distances == distances.max(axis=-1, initial=1, keepdims=True)
        return np.where(is_largest, self.order / (points - self.center), 0)


class AuxiliaryFactor(NamedTuple):
    """The base distribution's or the weighting's factor of a density, for compiled moves.

    With z = (x − center) @ matrix, the factor is (df + Σz²)^power if df > 0, and otherwise
    max(1, max|z|)^power.
    """

    center: Array
    matrix: Array
    df: float
    power: float


@dataclass(frozen=True)
class TemperedDensity:
    """target^t · base^(1 − t) for the inverse temperature t < 1, and target · weighting at t=1."""

    log_target: LogDensity
    base_distribution: MultivariateT
    inverse_temperature: float
    weighting: ImportanceWeighting | None = None

    @np.errstate(all="ignore")
    def evaluate_target(self, points: Array) -> Array:
        """``log_target``, with −∞ in place of every value that is not finite."""
        log_targets = self.log_target(points)
        return np.where(np.isfinite(log_targets), log_targets, -np.inf)

    def compute_log_density(self, points: Array, log_targets: Array) -> Array:
        """The log of this density, given that of the target."""
        t = self.inverse_temperature
        if t < 1:
            return t * log_targets + (1 - t) * self.base_distribution.log_density(points)
        if self.weighting is not None:
            return log_targets + self.weighting.compute_log_factor(points)
        return log_targets

    def compute_gradient(self, points: Array, target_gradients: Array) -> Array:
        """The gradient of the log of this density, given that of the target."""
        t = self.inverse_temperature
        if t < 1:
            return t * target_gradients + (1 - t) * self.base_distribution.gradient(points)
        if self.weighting is not None:
            return target_gradients + self.weighting.compute_gradient(points)
        return target_gradients

    def compute_weights(self, points: Array) -> Array:
        """The importance weights, in (0, 1], that undo ``weighting``."""
        if self.weighting is None:
            return np.ones(len(points))
        return np.exp(-self.weighting.compute_log_factor(points))

    def get_auxiliary_factor(self) -> AuxiliaryFactor:
        base = self.base_distribution
        dimension = len(base.centre)
        if self.inverse_temperature < 1:
            power = (self.inverse_temperature - 1) * (base.df + dimension) / 2
            return AuxiliaryFactor(base.centre, base.inverse_scale.T, base.df, power)
        if self.weighting is not None:
            matrix = np.diag(1 / self.weighting.radius)
            return AuxiliaryFactor(self.weighting.center, matrix, df=0, power=self.weighting.order)
        return AuxiliaryFactor(base.centre, np.empty((dimension, 0)), df=0, power=0)
