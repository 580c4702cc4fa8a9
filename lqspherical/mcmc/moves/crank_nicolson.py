"""The preconditioned Crank–Nicolson proposal about a multivariate t, which needs no gradient."""

import numpy as np

from lqspherical.mcmc.moves.base import ChainState, Move, Proposal
from lqspherical.typing import Array

# These are tuning values.
#: Slightly above the 0.234 that is optimal for a random walk in many dimensions.
TARGET_ACCEPTANCE_RATE = 0.3
#: The change in the log step size for each unit of error in the acceptance rate.
ADAPTATION_GAIN = 1.5
#: At the upper limit, almost every proposal is independent.
STEP_SIZE_RANGE = (1e-9, 9.0)
#: The fraction of proposals that are independent whatever the step size, to reach other modes.
INDEPENDENT_FRACTION = 0.07


def draw_mixing_variances(whitened: Array, df: float, rng: np.random.Generator) -> Array:
    """Write a standard t as z | s ~ N(0, s·I) with s ~ df/χ²(df), and draw s | z for each row."""
    chain_count, dimension = whitened.shape
    chi_squares = rng.chisquare(df + dimension, chain_count)
    return ((df + np.vecdot(whitened, whitened)) / chi_squares)[:, None]


# In the preconditioner's whitened coordinates, with s drawn given z,
#
#     z′ = z cos θ + √s · ξ sin θ,    ξ ~ N(0, I)
#
# is reversible with respect to the t (Cotter, Roberts, Stuart and White, 2013, for a normal).
class CrankNicolsonMove(Move):
    """The angle θ is log-normal about the step size, so steps suit narrow and wide regions."""

    def propose(self, state: ChainState, rng: np.random.Generator) -> Proposal:
        reference = state.preconditioner
        whitened = reference.whiten(state.points)
        variances = draw_mixing_variances(whitened, reference.df, rng)
        noise = np.sqrt(variances) * rng.standard_normal(whitened.shape)

        angles = np.minimum(state.step_size * rng.lognormal(size=variances.shape), np.pi / 2)
        angles[rng.random(variances.shape) < INDEPENDENT_FRACTION] = np.pi / 2
        rotated = whitened * np.cos(angles) + noise * np.sin(angles)

        points = reference.centre + rotated @ reference.scale.T
        return Proposal(points, reference.log_density(state.points) - reference.log_density(points))

    def adapt_step_size(self, step_size: float, acceptance_rate: float) -> float:
        factor = np.exp(ADAPTATION_GAIN * (acceptance_rate - TARGET_ACCEPTANCE_RATE))
        return float(np.clip(step_size * factor, *STEP_SIZE_RANGE))
