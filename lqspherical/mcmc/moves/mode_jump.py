"""Jumps between narrow local modes whose positions are known."""

from collections.abc import Sequence

import numpy as np

from lqspherical.mcmc.moves.base import ChainState, Move, Proposal
from lqspherical.typing import Array, IndexArray

# These are tuning values. The remaining proposals change one coordinate.
#: The fraction of proposals that go from the nearest mode to a random one.
TARGETED_FRACTION = 0.3
#: The fraction that change every coordinate, the targeted ones included.
FULL_FRACTION = 0.45
#: The sd of log λ is one of these, since the widths of modes differ by orders of magnitude.
LOG_SCALE_SDS = np.array([0, 0, 0.7, 3])
#: This many of the first modes are twice as likely to be an anchor as the others.
PREFERRED_MODE_COUNT = 3


# Mode-hopping by translation (compare darting, Andricioaei, Straub and Voter, 2001). For anchors
# a and b drawn from one list, and log λ symmetric about 0,
#
#     θ′ = b + λ(θ − a),
#
# in one coordinate or in all. Exchanging a and b and inverting λ gives the reverse move with the
# same probability, so the ratio is the Jacobian λ^k for k changed coordinates. A targeted jump
# takes a as the mode nearest to θ, and is reversible only if b is the mode nearest to θ′.
class ModeJumpMove(Move):
    """The coordinates θ are those of ``points − modes[0]`` in the basis ``edges``.

    Parameters
    ----------
    modes
        Rows of local modes, the highest first.
    edges
        Rows of basis vectors, along which the modes tend to differ.
    mode_coordinates
        For each edge, the distinct coordinates that modes have along it.
    draws
        Approximate draws. They are anchors too, so that jumps also suit the interior of a mode.
    """

    def __init__(
        self, modes: Array, edges: Array, mode_coordinates: Sequence[Array], draws: Array
    ) -> None:
        self._origin = modes[0]
        self._edges = edges
        self._inverse_edges = np.linalg.inv(edges)
        self._modes = self._to_coordinates(modes)

        # Half of each list of anchors is the draws, and half is the modes, repeated.
        theta = self._to_coordinates(draws)
        partial = np.column_stack([np.resize(values, len(theta)) for values in mode_coordinates])
        full = np.vstack([theta.mean(axis=0), self._modes, self._modes[:PREFERRED_MODE_COUNT]])
        partial_anchors = np.vstack([theta, partial])
        full_anchors = np.vstack([theta, np.resize(full, theta.shape)])
        self._anchors = np.array([partial_anchors, full_anchors])

    def propose(self, state: ChainState, rng: np.random.Generator) -> Proposal:
        chain_count = len(state.points)
        dimension = state.points.shape[1]
        theta = self._to_coordinates(state.points)
        kinds = rng.random(chain_count)
        is_full = kinds < FULL_FRACTION
        is_targeted = kinds < TARGETED_FRACTION

        anchor_indices = rng.integers(self._anchors.shape[1], size=(2, chain_count))
        sources, destinations = self._anchors[is_full.astype(int), anchor_indices]
        target_modes = rng.integers(len(self._modes), size=chain_count)
        sources[is_targeted] = self._modes[self._find_nearest_modes(theta[is_targeted])]
        destinations[is_targeted] = self._modes[target_modes[is_targeted]]

        log_scales = rng.standard_normal(chain_count) * rng.choice(LOG_SCALE_SDS, chain_count)
        steps = destinations - sources + np.expm1(log_scales)[:, None] * (theta - sources)
        chosen_axes = rng.integers(dimension, size=(chain_count, 1))
        is_changed = is_full[:, None] | (np.arange(dimension) == chosen_axes)

        log_ratio = log_scales * is_changed.sum(axis=1)
        is_irreversible = is_targeted & (self._find_nearest_modes(theta + steps) != target_modes)
        log_ratio[is_irreversible] = -np.inf
        return Proposal(state.points + (is_changed * steps) @ self._edges, log_ratio)

    def _to_coordinates(self, points: Array) -> Array:
        return (points - self._origin) @ self._inverse_edges

    def _find_nearest_modes(self, theta: Array) -> IndexArray:
        return np.argmax(2 * theta @ self._modes.T - np.vecdot(self._modes, self._modes), axis=1)
