"""The independence sampler (Tierney, 1994)."""

import numpy as np

from lqspherical.mcmc.moves.base import ChainState, Move, Proposal


class IndependenceMove(Move):
    """Propose a draw from the preconditioner, for a density that is close to it."""

    def propose(self, state: ChainState, rng: np.random.Generator) -> Proposal:
        proposal = state.preconditioner
        points = proposal.draw(len(state.points), rng)
        return Proposal(points, proposal.log_density(state.points) - proposal.log_density(points))
