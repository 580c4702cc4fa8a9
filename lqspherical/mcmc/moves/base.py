"""The interface of a Metropolis proposal."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from lqspherical.mcmc.density import TemperedDensity
from lqspherical.numerics.multivariate_t import MultivariateT
from lqspherical.typing import Array


class ChainState(NamedTuple):
    """What a move may read.

    Attributes
    ----------
    points
        The current point of each chain, with shape (chain_count, dimension).
    density
        The density that the Metropolis test uses.
    preconditioner
        A multivariate t that was fitted to that density.
    step_size
        The value that ``Move.adapt_step_size`` tunes.
    """

    points: Array
    density: TemperedDensity
    preconditioner: MultivariateT
    step_size: float


class Proposal(NamedTuple):
    """A new point x′ for each chain's point x, and log[Q(x | x′) / Q(x′ | x)].

    ``log_ratio`` is 0 for a symmetric proposal, and includes the log Jacobian of a deterministic
    map. For a move that is reversible with respect to some density f, it is log f(x) − log f(x′).
    A ratio of −∞ or NaN rejects the proposal.
    """

    points: Array
    log_ratio: Array


class Move(ABC):
    """A proposal for all chains at once. The kernel applies the Metropolis test.

    To add one, subclass this in a new module of this package and implement ``propose``, which must
    not modify the move or the state. ``SMCSampler(..., moves={MyMove(): 1})`` then runs it on any
    density. To use it for ``MarginalPosterior``, see ``marginal/move_selection.py``.
    """

    @abstractmethod
    def propose(self, state: ChainState, rng: np.random.Generator) -> Proposal:
        """Draw a proposal for each chain, independently of the other chains."""

    def get_cost(self, step_size: float) -> int:
        """The cost of ``propose`` in density evaluations, without that of the Metropolis test."""
        return 0

    def adapt_step_size(self, step_size: float, acceptance_rate: float) -> float:
        """The next step size in warm-up. It is called only for the first move of a schedule."""
        return step_size


#: The moves of one step in order, each with its expected number of repetitions.
type Schedule = Mapping[Move, float]
