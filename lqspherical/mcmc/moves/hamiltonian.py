"""Hamiltonian Monte Carlo, split about a multivariate t."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lqspherical.mcmc.moves.base import ChainState, Move, Proposal
from lqspherical.mcmc.moves.crank_nicolson import ADAPTATION_GAIN, draw_mixing_variances
from lqspherical.typing import Array

#: ``gradient(points, smoothing)`` of the log target. It may be approximate, since the Metropolis
#: test is exact, and should be smooth over distances of ``smoothing`` posterior sds.
type Gradient = Callable[[Array, float], Array]

# These are tuning values.
#: A rotation by π/2 gives an independent draw from the t. A little more offsets the rejections.
TRAJECTORY_LENGTH = 1.9
MAX_LEAPFROG_STEPS = 60
STEP_SIZE_RANGE = (1e-9, 2.0)
#: Each chain's step size varies by up to this fraction, which prevents periodic trajectories.
STEP_SIZE_JITTER = 0.2
#: The fraction of trajectories with a much smaller step size, to enter and leave narrow regions.
SMALL_STEP_FRACTION = 0.07
#: An impulse beyond this many sds of the momentum, in one dimension, is treated as a reflection.
MAX_IMPULSE = 2.5


def count_leapfrog_steps(step_size: float, max_step_count: int) -> int:
    return min(math.ceil(TRAJECTORY_LENGTH / step_size), max_step_count)


# Split HMC (Shahbaba, Lan, Johnson and Neal, 2014). In whitened coordinates z, write the density
# as t(z)·r(z), with t the preconditioner, and t as a scale mixture of N(0, s·I). Given s,
#
#     H(z, p) = (|z|² + |p|²) / (2s) − log r(z),    p ~ N(0, s·I).
#
# The flow of the first term is an exact rotation of (z, p), and the second term changes p by the
# impulse ε·s·∇log r(z). Rotations by ε alternate with impulses, with half a rotation at each end.
@dataclass(frozen=True, eq=False)
class SplitHamiltonianMove(Move):
    """The move for a density with a ``gradient``."""

    gradient: Gradient
    max_step_count: int = MAX_LEAPFROG_STEPS

    def propose(self, state: ChainState, rng: np.random.Generator) -> Proposal:
        reference = state.preconditioner
        position = reference.whiten(state.points)
        variances = draw_mixing_variances(position, reference.df, rng)
        momentum = np.sqrt(variances) * rng.standard_normal(position.shape)
        step_count = count_leapfrog_steps(state.step_size, self.max_step_count)
        step_size = min(state.step_size, TRAJECTORY_LENGTH / step_count)
        step_sizes = _randomize_step_size(step_size, len(position), rng)

        # With z + ip as one complex number, a rotation is a multiplication.
        initial = position + 1j * momentum
        half_rotation = np.exp(-0.5j * step_sizes)
        phase = initial * half_rotation
        for step in range(step_count):
            if step > 0:
                phase *= half_rotation**2
            impulse = step_sizes * variances * self._compute_force(state, phase.real.copy())
            phase.imag = _update_momentum(phase.imag, impulse, variances)
        phase *= half_rotation

        # The kernel adds the change in log(t·r), so the change in log t is removed here.
        energy_decrease = np.vecdot(initial, initial).real - np.vecdot(phase, phase).real
        initial_kernel = reference.df + np.vecdot(position, position)
        final_kernel = reference.df + np.vecdot(phase.real, phase.real)
        power = (reference.df + position.shape[1]) / 2
        log_ratio = energy_decrease / (2 * variances[:, 0])
        log_ratio += power * np.log(final_kernel / initial_kernel)
        return Proposal(reference.centre + phase.real @ reference.scale.T, log_ratio)

    def _compute_force(self, state: ChainState, position: Array) -> Array:
        """∇log r, in whitened coordinates."""
        reference = state.preconditioner
        points = reference.centre + position @ reference.scale.T
        target_gradients = self.gradient(points, min(state.step_size, 1.0))
        gradients = state.density.compute_gradient(points, target_gradients)
        return gradients @ reference.scale - reference.whitened_gradient(position)

    def get_cost(self, step_size: float) -> int:
        return count_leapfrog_steps(step_size, self.max_step_count)

    def adapt_step_size(self, step_size: float, acceptance_rate: float) -> float:
        # Short trajectories gain little from a longer step, so they aim for 0.85; long ones, 0.55.
        target_rate = 0.5 + 0.35 / math.sqrt(self.get_cost(step_size))
        factor = np.exp(ADAPTATION_GAIN * (acceptance_rate - target_rate))
        return float(np.clip(step_size * factor, *STEP_SIZE_RANGE))


def _randomize_step_size(step_size: float, chain_count: int, rng: np.random.Generator) -> Array:
    """A step size for each chain, with shape (chain_count, 1)."""
    factors = rng.uniform(1 - STEP_SIZE_JITTER, 1 + STEP_SIZE_JITTER, chain_count)
    is_small = rng.random(chain_count) < SMALL_STEP_FRACTION
    factors[is_small] *= np.minimum(rng.lognormal(sigma=2, size=is_small.sum()), 1)
    return step_size * factors[:, None]


def _update_momentum(momentum: Array, impulse: Array, variances: Array) -> Array:
    """Add the impulse, or reflect the momentum in its direction if it is too large to resolve.

    Such an impulse comes from a steep gradient, as at large q. Both updates preserve volume and
    are reversible, and the choice depends only on the position.
    """
    squared_norms = np.vecdot(impulse, impulse)[:, None]
    is_resolved = squared_norms < (MAX_IMPULSE**2 + momentum.shape[1] / 4) * variances
    reflection = -2 * np.vecdot(momentum, impulse)[:, None] / squared_norms
    return momentum + impulse * np.where(is_resolved, 1, reflection)
