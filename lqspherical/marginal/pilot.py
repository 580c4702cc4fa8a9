"""A quick approximation of a posterior, from which a PyMC model takes its coordinates."""

from dataclasses import dataclass

import numpy as np

from lqspherical.exceptions import MultimodalPosteriorError, NotConverged
from lqspherical.marginal.chains import PosteriorSampler
from lqspherical.marginal.limits import MAX_COEFFICIENTS
from lqspherical.marginal.local_modes import is_heavily_tied
from lqspherical.marginal.move_selection import MAX_NARROW_Q
from lqspherical.marginal.target import Target
from lqspherical.mcmc.moves.hamiltonian import SplitHamiltonianMove
from lqspherical.mcmc.smc import SMCSampler
from lqspherical.numerics.blas import limit_blas_threads
from lqspherical.numerics.multivariate_t import MultivariateT
from lqspherical.typing import Array

# These are tuning values, which trade the time of building a model for that of sampling it.
#: For q > 2 under a flat prior, chains run only up to this d. Beyond it, NUTS adapts faster.
MAX_LARGE_Q_DIMENSION = 15
#: For q < 1, warm-up is completed up to this n, to find rare modes.
MAX_CONVERGED_ROW_COUNT = 5000
#: A smaller Hamiltonian step size, as an angle, indicates modes that are narrow but not separated.
MIN_STEP_SIZE = 0.14


@dataclass(frozen=True)
class PilotRun:
    """What is known of a posterior before it is sampled, in unconstrained coordinates.

    Attributes
    ----------
    approximation
        A multivariate t near the posterior.
    points
        Approximate draws from the posterior, or else its center alone.
    separated
        Whether part of the mass may lie in modes between which NUTS would not move.
    """

    approximation: MultivariateT
    points: Array
    separated: bool


@limit_blas_threads()
def run_pilot(target: Target) -> PilotRun:
    """Least squares gives the shape, unless a prior or an extreme q requires chains."""
    has_local_modes = target.q < 1
    if has_local_modes and _has_heavy_ties(target):
        return _approximate_without_sampling(target, separated=True)
    has_ordinary_shape = 1 <= target.q <= 2 or (target.q > 2 and target.d > MAX_LARGE_Q_DIMENSION)
    if target.d > MAX_COEFFICIENTS or (target.prior is None and has_ordinary_shape):
        return _approximate_without_sampling(target, separated=False)

    sampler = PosteriorSampler(target)
    try:
        if has_local_modes and target.n <= MAX_CONVERGED_ROW_COUNT:
            chains = sampler.converged_sampler
        else:
            chains = sampler.pilot_sampler
    except MultimodalPosteriorError:
        return _approximate_without_sampling(target, separated=True)
    except NotConverged:
        if not has_local_modes:
            raise
        return _approximate_without_sampling(target, separated=True)
    separated = _has_singular_modes(target, chains) or sampler.diagnose_modes(chains).is_separated
    return PilotRun(chains.approximation, chains.points, separated)


def _has_heavy_ties(target: Target) -> bool:
    if target.d > MAX_COEFFICIENTS:  # too many to search, so only constant fits are considered
        _, counts = np.unique_counts(target.y)
        return is_heavily_tied(int(counts.max()), target.n, target.d)
    return target.local_modes is not None and target.local_modes.is_heavily_tied


def _has_singular_modes(target: Target, chains: SMCSampler) -> bool:
    """Whether q is so small that even a few ties defeat a gradient, without any deep barrier."""
    modes = target.local_modes
    if target.q >= MAX_NARROW_Q or modes is None or modes.zero_residual_count <= target.d:
        return False
    uses_gradient = any(isinstance(move, SplitHamiltonianMove) for move in chains.kernel.moves)
    return not uses_gradient or chains.kernel.step_size < MIN_STEP_SIZE


def _approximate_without_sampling(target: Target, *, separated: bool) -> PilotRun:
    if target.prior is None:
        student = target.student
    else:
        student = target.approximate_prior(np.random.default_rng(0))
    return PilotRun(student, student.centre[None], separated)
