"""The random walk Metropolis proposal, along one direction."""

from dataclasses import dataclass

import numpy as np

from lqspherical.mcmc.moves.base import ChainState, Move, Proposal
from lqspherical.typing import Array

#: The sd of the log of a proposal's scale. It is a tuning value, for widths that vary fourfold.
LOG_SCALE_SD = 0.7


@dataclass(frozen=True, eq=False)
class RandomWalkMove(Move):
    """Add a normal multiple of ``direction``, whose length is that of a typical step."""

    direction: Array

    def propose(self, state: ChainState, rng: np.random.Generator) -> Proposal:
        chain_count = len(state.points)
        lengths = rng.normal(scale=rng.lognormal(sigma=LOG_SCALE_SD, size=chain_count))
        return Proposal(state.points + np.outer(lengths, self.direction), np.zeros(chain_count))
