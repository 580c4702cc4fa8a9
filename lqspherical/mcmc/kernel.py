"""One Metropolis–Hastings step for many chains at once."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lqspherical.mcmc.density import TemperedDensity
from lqspherical.mcmc.moves.base import ChainState, Schedule
from lqspherical.numerics.multivariate_t import MultivariateT
from lqspherical.typing import Array


class Chains(NamedTuple):
    """Points of shape (count, dimension), and the log target density at each."""

    points: Array
    log_targets: Array


@dataclass(frozen=True)
class Kernel:
    """A Markov kernel that leaves ``density`` invariant. See ``ChainState`` for the fields."""

    density: TemperedDensity
    moves: Schedule
    preconditioner: MultivariateT
    step_size: float

    @property
    def cost(self) -> int:
        """The density evaluations that one step costs each chain."""
        costs = [count * (1 + move.get_cost(self.step_size)) for move, count in self.moves.items()]
        return math.ceil(sum(costs))

    @np.errstate(all="ignore")
    def step(self, chains: Chains, rng: np.random.Generator) -> tuple[Chains, float]:
        """Apply the schedule once. Return the chains, and the first move's acceptance rate."""
        points, log_targets = chains
        log_densities = self.density.compute_log_density(points, log_targets)
        acceptance_rates = []
        for move, expected_count in self.moves.items():
            for _ in range(int(expected_count + rng.random())):
                state = ChainState(points, self.density, self.preconditioner, self.step_size)
                proposal = move.propose(state, rng)
                new_log_targets = self.density.evaluate_target(proposal.points)
                new_log_densities = self.density.compute_log_density(
                    proposal.points, new_log_targets
                )

                log_acceptance = new_log_densities - log_densities + proposal.log_ratio
                is_accepted = log_acceptance > -rng.standard_exponential(len(points))
                points = np.where(is_accepted[:, None], proposal.points, points)
                log_targets = np.where(is_accepted, new_log_targets, log_targets)
                log_densities = np.where(is_accepted, new_log_densities, log_densities)
                acceptance_rates.append(float(is_accepted.mean()))
        return Chains(points, log_targets), acceptance_rates[0]
