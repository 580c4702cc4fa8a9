"""Adaptive importance sampling from a Student t with a defensive component.

The proposal is refitted to tempered weights (Koblents and Míguez, 2015). A fixed fraction of it is
a wider t with heavier tails, which bounds the weights (Hesterberg, 1995). The final draws all come
from one proposal, so they are independent, and the usual standard errors apply.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lqspherical.mcmc.moves.base import ChainState, Move, Proposal
from lqspherical.numerics.multivariate_t import MultivariateT
from lqspherical.typing import Array

type LogDensity = Callable[[Array], Array]

# Tuning values, which trade the efficiency on normal targets for that on irregular ones.
DEFENSIVE_DF = 3.0
#: Adaptation stops at this ratio of effective to actual draws, or when that stops improving.
SUFFICIENT_EFFICIENCY = 0.7
MIN_EFFICIENCY_GAIN = 1.15
MAX_ADAPTATION_ROUNDS = 12
MIN_PILOT_SIZE = 2000
#: A covariance matrix in D dimensions needs several times D² draws.
PILOT_DRAWS_PER_COVARIANCE_ENTRY = 5
#: Weights are tempered until they have this efficiency, before a proposal is fitted to them.
MIN_FITTED_EFFICIENCY = 0.1
#: A curved target is cut into slices at these cumulative probabilities, in so many rounds, each of
#: which has this multiple of the pilot's draws.
SLICE_EDGES = (0, 0.02, 0.05, 0.12, 0.25, 0.5, 0.8, 1)
SLICING_ROUND_COUNT = 3
SLICING_SIZE_MULTIPLE = 5
#: The weights that the slices are fitted to are truncated at this multiple of their mean.
MAX_SLICING_WEIGHT = 10
#: The fraction of unweighted draws that may repeat an earlier one.
MAX_DUPLICATE_FRACTION = 0.002


class DefensiveComponent(NamedTuple):
    """Its probability, and its scale as a multiple of the main component's."""

    fraction: float
    width: float


#: For a target that is close to the main component.
NARROW_DEFENSE = DefensiveComponent(fraction=0.1, width=1.3)
#: For other targets, whose tails determine the error of the sd.
WIDE_DEFENSE = DefensiveComponent(fraction=0.4, width=2.0)


class WeightedDraws(NamedTuple):
    """Points, and the log ratio of the target's density to the proposal's at each."""

    points: Array
    log_weights: Array

    @property
    def weights(self) -> Array:
        """The weights, scaled so that the largest is 1."""
        return np.exp(self.log_weights - self.log_weights.max())

    @property
    def efficiency(self) -> float:
        """The effective number of draws (Kong, 1992), as a fraction of their number."""
        if self.log_weights.max() == -np.inf:
            return 0.0
        return float(self.weights.mean() ** 2 / np.mean(self.weights**2))


@dataclass(frozen=True)
class ImportanceSampler:
    """Weighted draws from ``log_density``.

    The proposal has one of ``components`` for each mode, with the ``probabilities`` given, and a
    defensive copy of each.
    """

    log_density: LogDensity
    components: Sequence[MultivariateT]
    probabilities: Sequence[float] = (1.0,)
    defense: DefensiveComponent = NARROW_DEFENSE

    @cached_property
    def _mixture(self) -> tuple[list[MultivariateT], Array]:
        fraction, width = self.defense
        defensive = [replace(t, scale=width * t.scale, df=DEFENSIVE_DF) for t in self.components]
        probabilities = np.outer([1 - fraction, fraction], self.probabilities).ravel()
        return [*self.components, *defensive], probabilities

    def draw_proposals(self, size: int, rng: np.random.Generator) -> Array:
        components, probabilities = self._mixture
        indices = rng.choice(len(components), size, p=probabilities)
        points = np.empty((size, len(components[0].scale)))
        for index, count in zip(*np.unique_counts(indices), strict=True):
            points[indices == index] = components[index].draw(int(count), rng)
        return points

    def compute_log_proposal(self, points: Array) -> Array:
        log_proposal = np.full(len(points), -np.inf)
        for component, probability in zip(*self._mixture, strict=True):
            log_term = np.log(probability) + component.log_density(points)
            log_proposal = np.logaddexp(log_proposal, log_term)
        return log_proposal

    def draw_weighted(self, size: int, rng: np.random.Generator) -> WeightedDraws:
        points = self.draw_proposals(size, rng)
        return WeightedDraws(points, self.log_density(points) - self.compute_log_proposal(points))

    def draw(self, size: int, rng: np.random.Generator, pilot: WeightedDraws) -> Array:
        """Unweighted draws, by rejection sampling with a bound that ``pilot`` gives.

        A proposal whose weight exceeds the bound is repeated in proportion, so the rare excess
        causes duplicates and no bias.
        """
        weights = np.sort(pilot.weights)[::-1]
        excess = np.cumsum(weights) - weights * np.arange(1, len(weights) + 1)
        bound = weights[np.searchsorted(excess, MAX_DUPLICATE_FRACTION * weights.sum()) - 1]
        log_bound = np.log(bound) + pilot.log_weights.max()
        acceptance_rate = weights.mean() / bound

        batches = []
        missing_count = size
        while missing_count > 0:
            batch_size = min(int(1.05 * missing_count / acceptance_rate) + 50, len(weights))
            points, log_weights = self.draw_weighted(batch_size, rng)
            expected_copies = np.exp(np.minimum(log_weights - log_bound, np.log(size)))
            copies = (expected_copies + rng.random(batch_size)).astype(int)
            batches.append(np.repeat(points, copies, axis=0))
            missing_count -= int(copies.sum())
        return np.concatenate(batches)[:size]


def get_pilot_size(dimension: int) -> int:
    return max(MIN_PILOT_SIZE, PILOT_DRAWS_PER_COVARIANCE_ENTRY * dimension**2)


def adapt_sampler(
    sampler: ImportanceSampler, rng: np.random.Generator
) -> tuple[ImportanceSampler, WeightedDraws]:
    """Refit a proposal of one component while that helps.

    Returns the best sampler, and its pilot draws.
    """
    dimension = len(sampler.components[0].scale)
    size = get_pilot_size(dimension)
    best_sampler = sampler
    best_draws = draws = sampler.draw_weighted(size, rng)
    for _ in range(MAX_ADAPTATION_ROUNDS):
        is_positive = np.isfinite(draws.log_weights)
        if draws.efficiency > SUFFICIENT_EFFICIENCY or is_positive.sum() < 10 * dimension:
            break
        was_tempered = draws.efficiency < MIN_FITTED_EFFICIENCY
        resampled = _resample_tempered(draws, rng)
        sampler = ImportanceSampler(sampler.log_density, [MultivariateT.fit(resampled, np.inf)])
        draws = sampler.draw_weighted(size, rng)
        gain = draws.efficiency / best_draws.efficiency
        if gain > 1:
            best_sampler = sampler
            best_draws = draws
        if gain < MIN_EFFICIENCY_GAIN and not was_tempered:
            break
    return best_sampler, best_draws


def fit_slices(sampler: ImportanceSampler, rng: np.random.Generator) -> ImportanceSampler:
    """Fit a component to each slice of the last coordinate, whose lower tail gets narrow slices.

    That coordinate is q's. As q → ∞ the other coordinates move and narrow, which one t distribution
    cannot follow.
    """
    size = SLICING_SIZE_MULTIPLE * get_pilot_size(len(sampler.components[0].scale))
    shares = np.sqrt(np.diff(SLICE_EDGES))
    for _ in range(SLICING_ROUND_COUNT):
        points, log_weights = sampler.draw_weighted(size, rng)
        # One extreme weight would otherwise fill a narrow slice with copies of its point.
        log_limit = np.logaddexp.reduce(log_weights) + np.log(MAX_SLICING_WEIGHT / size)
        resampled = _resample_tempered(
            WeightedDraws(points, np.minimum(log_weights, log_limit)), rng
        )
        ordered = resampled[np.argsort(resampled[:, -1])]
        slices = np.split(ordered, (np.array(SLICE_EDGES[1:-1]) * size).astype(int))
        if min(len(np.unique(points[:, -1])) for points in slices) < 3 * ordered.shape[1]:
            break  # too few distinct points for a covariance matrix
        components = [MultivariateT.fit(points, np.inf) for points in slices]
        sampler = replace(sampler, components=components, probabilities=list(shares / shares.sum()))
    return sampler


def _resample_tempered(draws: WeightedDraws, rng: np.random.Generator) -> Array:
    """Systematic resampling, with weights that are tempered to ``MIN_FITTED_EFFICIENCY``."""
    is_positive = np.isfinite(draws.log_weights)
    tempered = WeightedDraws(draws.points[is_positive], draws.log_weights[is_positive])
    while tempered.efficiency < MIN_FITTED_EFFICIENCY:
        tempered = WeightedDraws(tempered.points, 0.8 * tempered.log_weights)
    cumulative = np.cumsum(tempered.weights)
    positions = (rng.random() + np.arange(len(is_positive))) / len(is_positive) * cumulative[-1]
    return tempered.points[np.searchsorted(cumulative, positions)]


@dataclass(frozen=True, eq=False)
class IndependenceMove(Move):
    """The proposal of an importance sampler, as a move of MCMC (Tierney, 1994)."""

    sampler: ImportanceSampler

    def propose(self, state: ChainState, rng: np.random.Generator) -> Proposal:
        points = self.sampler.draw_proposals(len(state.points), rng)
        log_reverse = self.sampler.compute_log_proposal(state.points)
        return Proposal(points, log_reverse - self.sampler.compute_log_proposal(points))
