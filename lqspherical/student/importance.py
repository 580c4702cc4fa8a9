"""Importance sampling from a mixture of the modes' approximations, which also weighs the modes.

The proposal is adapted as in the mixture population Monte Carlo of Cappé, Douc, Guillin, Marin and
Robert (2008), Statistics and Computing 18, 447–459.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lqspherical.numerics.multivariate_t import MultivariateT
from lqspherical.student.modes import Mode, compute_log_laplace_mass
from lqspherical.student.target import StudentTarget
from lqspherical.typing import Array

#: Tuning values, which trade the time of adaptation against the efficiency that it reaches.
ADAPTATION_ROUND_COUNT = 2
ADAPTATION_DRAW_COUNT = 2000
#: This fraction of the draws is shared equally among the modes, whatever their estimated masses.
EQUAL_ALLOCATION_FRACTION = 0.2
#: This fraction of each mode's draws has Cauchy tails, which bounds the weights where a coefficient
#: has the tails of one row: Hesterberg (1995), Technometrics 37, 185–194.
DEFENSIVE_FRACTION = 0.1


@dataclass(frozen=True)
class WeightedSample:
    """``points`` with log importance weights, and ``memberships`` over (mode, point).

    A point's membership of a mode is that mode's fraction of the proposal's density there.
    """

    points: Array
    log_weights: Array
    memberships: Array

    @cached_property
    def weights(self) -> Array:
        weights = np.exp(self.log_weights - self.log_weights.max())
        return weights / weights.sum()

    @property
    def effective_size(self) -> float:
        return float(1 / (self.weights @ self.weights))

    @property
    def masses(self) -> Array:
        return self.memberships @ self.weights


@dataclass(frozen=True)
class ModeMixture:
    """The modes and their estimated posterior masses, and a proposal that is built from them."""

    target: StudentTarget
    modes: list[Mode]
    masses: Array

    @np.errstate(all="ignore")
    def draw(self, size: int, rng: np.random.Generator) -> WeightedSample:
        """About ``size`` weighted draws, with a fixed number from each component."""
        fractions = (1 - EQUAL_ALLOCATION_FRACTION) * self.masses
        fractions += EQUAL_ALLOCATION_FRACTION / len(self.modes)
        counts = np.ceil(size * np.outer(fractions, [1 - DEFENSIVE_FRACTION, DEFENSIVE_FRACTION]))
        components = []
        for mode in self.modes:
            components += [mode, replace(mode, shape=replace(mode.shape, df=1.0))]
        pairs = zip(components, counts.flat, strict=True)
        points = np.vstack([component.draw(int(count), rng) for component, count in pairs])
        points = points[np.isfinite(points).all(axis=1)]
        log_terms = np.array([component.log_density(points) for component in components])
        log_terms = np.where(np.isfinite(log_terms), log_terms, -np.inf)
        log_terms += np.log(counts.reshape(-1, 1) / counts.sum())
        log_mode_terms = np.logaddexp(log_terms[::2], log_terms[1::2])
        log_proposal = np.logaddexp.reduce(log_mode_terms)
        log_weights = self.target.log_density(points) - log_proposal
        is_valid = np.isfinite(log_weights)
        memberships = np.exp(log_mode_terms - log_proposal)
        return WeightedSample(points[is_valid], log_weights[is_valid], memberships[:, is_valid])


def weigh_modes(target: StudentTarget, modes: list[Mode], rng: np.random.Generator) -> ModeMixture:
    """Estimate the masses, and fit each mode's approximation to the posterior around it."""
    log_masses = np.array([compute_log_laplace_mass(target, mode) for mode in modes])
    mixture = ModeMixture(target, modes, np.exp(log_masses - np.logaddexp.reduce(log_masses)))
    for _ in range(ADAPTATION_ROUND_COUNT):
        sample = mixture.draw(ADAPTATION_DRAW_COUNT, rng)
        pairs = zip(mixture.modes, sample.memberships * sample.weights, strict=True)
        adapted = [_adapt_shape(mode, sample.points, weights) for mode, weights in pairs]
        mixture = ModeMixture(target, adapted, sample.masses)
    return mixture


def _adapt_shape(mode: Mode, points: Array, weights: Array) -> Mode:
    """One EM step for the t, shrunk toward the old shape where the effective sample is small."""
    is_relevant = weights > np.finfo(float).eps * weights.max()
    if not is_relevant.any():
        return mode
    weights = weights[is_relevant] / weights[is_relevant].sum()
    shape = mode.shape
    whitened = shape.whiten(mode.to_local(points[is_relevant]))
    dimension = whitened.shape[1]
    effective_size = 1 / (weights @ weights)
    weights = weights * (shape.df + dimension) / (shape.df + np.vecdot(whitened, whitened))
    weights /= weights.sum()
    # Estimating k parameters from m draws adds about k/m to the variance of the log weights.
    mean_fraction = effective_size / (effective_size + dimension)
    covariance_fraction = effective_size / (effective_size + dimension**2)
    mean = weights @ whitened
    deviations = np.vstack(
        [
            (whitened - mean) * np.sqrt(covariance_fraction * weights)[:, None],
            np.sqrt(1 - covariance_fraction) * np.eye(dimension),
        ]
    )
    centre = shape.centre + mean_fraction * shape.scale @ mean
    return replace(mode, shape=MultivariateT.of(centre, deviations @ shape.scale.T, shape.df))
