"""An independence sampler along one axis, for a coordinate that another move leaves fixed."""

import numpy as np

from lqspherical.mcmc.moves.base import ChainState, Move, Proposal

#: A tuning value: tails heavier than a normal's, at little loss of acceptance.
PROPOSAL_DF = 6


class LastAxisMove(Move):
    """Replace the last whitened coordinate by a Student t draw.

    The preconditioner's scale is upper triangular, so this redraws the last coordinate and shifts
    the others by their regression on it.
    """

    def propose(self, state: ChainState, rng: np.random.Generator) -> Proposal:
        current = state.preconditioner.whiten(state.points)[:, -1]
        proposed = rng.standard_t(PROPOSAL_DF, len(current))
        points = state.points + np.outer(proposed - current, state.preconditioner.scale[:, -1])
        kernel_ratio = (PROPOSAL_DF + proposed**2) / (PROPOSAL_DF + current**2)
        return Proposal(points, (PROPOSAL_DF + 1) / 2 * np.log(kernel_ratio))
