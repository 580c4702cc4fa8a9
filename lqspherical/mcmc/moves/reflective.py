"""A reflective move for q = ∞ under a flat prior, where the posterior is supported on a polytope.

In u = (τ, τβ) the posterior has the density τ^(n−d−1) on the polytope |τy − Xτβ| ≤ 1. The move
draws τ given β, and a normal velocity. The particle then travels in a straight line, and reflects
in each facet that it meets. While τ decreases, it also reflects at the rate −(n−d−1)·d log τ/dt,
as in the bouncy particle sampler (Bouchard-Côté, Vollmer and Doucet, 2018).

The move is reversible for the posterior given the nearby facets alone. The Metropolis test
accounts for the others.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lqspherical.mcmc.moves.base import ChainState, Move, Proposal
from lqspherical.numerics.numba_utils import compiled
from lqspherical.numerics.residual_norm import ResidualNormEvaluator, map_point_blocks
from lqspherical.typing import Array

type SingleArray = NDArray[np.float32]

#: It is 2¹⁰ − 1, so that a facet's index fits in the low bits of a float32.
MAX_FACET_COUNT = 1023
#: A positive lower limit of the slacks, which are divisors.
MIN_SLACK = np.float32(1e-12)

# These are tuning values, which trade the time of a proposal for its acceptance rate.
#: Facets farther from the center than this many posterior sds are omitted.
MAX_FACET_DISTANCE = 5
MIN_FACETS_PER_DIMENSION = 4
#: The duration of a trajectory is uniform on this range, at a speed of one sd in each dimension.
DURATION_RANGE = (2.0, 7.0)
#: A trajectory with more reflections in τ, or more in all for each dimension, is rejected.
MAX_SCALE_REFLECTIONS = 60
MAX_REFLECTIONS_PER_DIMENSION = 200
#: The approximate cost of a proposal, in density evaluations.
COST = 3


class Facets(NamedTuple):
    """Unit outward normals in whitened coordinates, and their Gram matrix. The last is τ ≥ 0."""

    normals: Array
    cosines: SingleArray


class Particles(NamedTuple):
    """The initial state of each trajectory. The kernel overwrites the first three arrays.

    Attributes
    ----------
    slacks, speeds
        The distance to each facet and its rate of decrease, with shape (chain, facet).
    velocities
        With shape (chain, dimension).
    durations
        With shape (chain,).
    scale_thresholds
        τ reflects when it has lost these fractions of its value, in turn.
    """

    slacks: SingleArray
    speeds: SingleArray
    velocities: Array
    durations: Array
    scale_thresholds: Array


class ReflectiveMove(Move):
    """``draws`` are approximate draws of β, by which the polytope is whitened."""

    def __init__(self, evaluator: ResidualNormEvaluator, draws: Array) -> None:
        self._evaluator = evaluator
        # Given β, n·log(τ·v_∞) is minus a standard exponential, which a grid on (0, 3) imitates.
        log_tau = -evaluator.log_norm(draws, np.inf) - np.linspace(0, 3, len(draws)) / evaluator.n
        points = evaluator.to_augmented(draws) * (evaluator.scale * np.exp(log_tau))[:, None]
        deviations = points - points.mean(axis=0)
        self._covariance_root = np.linalg.qr(deviations, mode="r") / np.sqrt(len(draws))

        self._constraints = _select_constraints(evaluator.columns, points, self._covariance_root)
        positive_tau = -np.eye(points.shape[1])[0]
        normals = (self._covariance_root @ np.column_stack([self._constraints, positive_tau])).T
        self._normal_lengths = np.linalg.norm(normals, axis=1)
        normals = np.ascontiguousarray(normals / self._normal_lengths[:, None])
        self._facets = Facets(normals, (normals @ normals.T).astype(np.float32))

    def propose(self, state: ChainState, rng: np.random.Generator) -> Proposal:
        evaluator = self._evaluator
        n = evaluator.n
        chain_count, d = state.points.shape
        augmented = evaluator.to_augmented(state.points)
        velocities = rng.standard_normal((chain_count, d + 1))
        durations = rng.uniform(*DURATION_RANGE, size=(chain_count,))
        tau_fractions = np.exp(-rng.standard_exponential((chain_count, 1)) / n)
        event_times = rng.standard_exponential((chain_count, MAX_SCALE_REFLECTIONS))
        scale_thresholds = -np.expm1(-event_times / (n - d - 1))

        def simulate(block: slice) -> Array:
            """Each chain's log ratio, followed by its final orthonormal coordinates."""
            residuals = augmented[block] @ self._constraints
            initial_norms = residuals.max(axis=1)
            tau = tau_fractions[block] / initial_norms[:, None]
            slacks = np.hstack([1 - tau * residuals, tau]) / self._normal_lengths
            speeds = velocities[block] @ self._facets.normals.T
            particles = Particles(
                slacks=slacks.astype(np.float32),
                speeds=speeds.astype(np.float32),
                velocities=velocities[block],
                durations=durations[block],
                scale_thresholds=scale_thresholds[block],
            )
            displacements = simulate_trajectories(particles, self._facets)
            final = tau * augmented[block] + displacements @ self._covariance_root
            final /= final[:, :1]
            final_norms = (final @ self._constraints).max(axis=1)
            return np.column_stack([n * np.log(final_norms / initial_norms), final[:, 1:]])

        facet_count = len(self._facets.normals)
        results = map_point_blocks(simulate, chain_count, row_count=facet_count, pass_count=d + 10)
        offsets = np.linalg.solve(evaluator.to_orthonormal.T, results[:, 1:].T).T
        return Proposal(evaluator.origin + offsets, results[:, 0])

    def get_cost(self, step_size: float) -> int:
        return COST


def _select_constraints(columns: Array, points: Array, covariance_root: Array) -> Array:
    """The columns w of the constraints w·u ≤ 1 that trajectories near ``points`` may meet."""
    center = points.mean(axis=0)
    columns = columns[:, columns.any(axis=0)]
    constraints = np.hstack([columns, -columns])
    slacks = 1 - center @ constraints
    distances = slacks / np.linalg.norm(covariance_root @ constraints, axis=0)
    nearby = np.flatnonzero(distances < MAX_FACET_DISTANCE)
    if len(nearby) > MAX_FACET_COUNT:
        # Ties make many redundant constraints, so those that rays meet first take precedence.
        rays = (points - center)[:: len(points) // 256]
        scaled_constraints = constraints[:, nearby] / slacks[nearby]
        for batch in np.array_split(rays, 16):
            inverse_times = batch @ scaled_constraints
            distances[nearby[inverse_times.argmax(axis=1)]] = -np.inf
            distances[nearby[inverse_times.argmin(axis=1)]] = -np.inf
    count = np.clip(len(nearby), MIN_FACETS_PER_DIMENSION * len(center), MAX_FACET_COUNT)
    return constraints[:, np.argsort(distances)[:count]]


@compiled
def simulate_trajectories(particles: Particles, facets: Facets) -> Array:
    """The displacement of each particle, with NaN if it reflects too often."""
    chain_count, dimension = particles.velocities.shape
    tau_facet = len(facets.normals) - 1
    displacements = np.zeros((chain_count, dimension))
    for chain in range(chain_count):
        slacks = particles.slacks[chain]
        speeds = particles.speeds[chain]
        velocity = particles.velocities[chain]
        remaining_time = particles.durations[chain]
        tau = np.float64(slacks[tau_facet])
        threshold = particles.scale_thresholds[chain, 0]
        thresholds_used = 1
        facet = 0
        elapsed = np.float32(0)
        impulse = np.float32(0)
        for _ in range(MAX_REFLECTIONS_PER_DIMENSION * dimension):
            # Apply the last segment and reflection to every facet, and find the next to be met.
            # Positive floats sort as their bits do, so one integer holds 1/time and the index,
            # and the loop vectorizes.
            cosines = facets.cosines[facet]
            best_key = np.int32(0)
            for i in range(tau_facet):
                slacks[i] = max(slacks[i] - elapsed * speeds[i], MIN_SLACK)
                speeds[i] -= impulse * cosines[i]
                bits = np.float32(speeds[i] / slacks[i]).view(np.int32)
                best_key = max(best_key, np.int32(bits & ~MAX_FACET_COUNT | i))
            speeds[tau_facet] -= impulse * cosines[tau_facet]
            facet = int(best_key & MAX_FACET_COUNT)
            duration = remaining_time
            if speeds[facet] > 0:
                duration = min(slacks[facet] / speeds[facet], remaining_time)

            # τ may reflect first.
            tau_decrease = duration * speeds[tau_facet]
            if tau_decrease > tau * threshold:
                if thresholds_used == MAX_SCALE_REFLECTIONS:
                    break
                facet = tau_facet
                tau_decrease = tau * threshold
                duration = tau_decrease / speeds[tau_facet]
                threshold = particles.scale_thresholds[chain, thresholds_used]
                thresholds_used += 1
            elif tau_decrease > 0:
                threshold = (tau * threshold - tau_decrease) / (tau - tau_decrease)

            elapsed = np.float32(duration)
            impulse = np.float32(2 * speeds[facet])
            remaining_time -= duration
            tau -= tau_decrease
            for j in range(dimension):
                displacements[chain, j] += duration * velocity[j]
                velocity[j] -= impulse * facets.normals[facet, j]
            if remaining_time <= 0:
                break
        if remaining_time > 0:
            displacements[chain, 0] = np.nan
    return displacements
