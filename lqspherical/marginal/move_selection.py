"""Which MCMC moves suit a linear model's posterior, and how each is built.

After each warm-up window the sampler summarizes its chains as ``MoveCriteria``, calls
``select_moves``, and calls each selected builder with a ``MoveContext``.

To add a move, write a ``Move`` in ``mcmc/moves/`` and a builder for it here. Test it by itself with
``PosteriorSampler(target, moves={build_my_move: 1})``, and then give it a case in ``select_moves``.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from lqspherical.marginal.local_modes import LocalModes
from lqspherical.marginal.local_norm import LocalNormApproximation
from lqspherical.marginal.multimodality import ModeDiagnosis
from lqspherical.marginal.target import Target
from lqspherical.marginal.unconstrained import UnconstrainedPosterior
from lqspherical.mcmc.moves.base import ChainState, Move, Proposal
from lqspherical.mcmc.moves.crank_nicolson import CrankNicolsonMove
from lqspherical.mcmc.moves.hamiltonian import (
    MAX_LEAPFROG_STEPS,
    SplitHamiltonianMove,
    count_leapfrog_steps,
)
from lqspherical.mcmc.moves.independent import IndependenceMove
from lqspherical.mcmc.moves.last_axis import LastAxisMove
from lqspherical.mcmc.moves.mode_jump import ModeJumpMove
from lqspherical.mcmc.moves.random_walk import RandomWalkMove
from lqspherical.mcmc.smc import WarmupState

# These are tuning values. Every move leaves the posterior invariant, so they affect the time that
# the chains need to reach the stated error. benchmarks/move_ablation.py measures each move's gain.
#: The specialized moves are slow to fill heavier tails than those of a t with these df.
MIN_SPECIALIZED_TAIL_INDEX = 10
#: Independent proposals need log(posterior / preconditioner) to have a smaller sd, and a smaller
#: maximum above its mean, than these. At this sd, about 70% are accepted.
MAX_LOG_RATIO_SD = 0.55
MAX_LOG_RATIO_EXCESS = 2.5
#: They also need the chains' q to lie within this factor.
MAX_INDEPENDENT_Q_RATIO = 1.5
#: With more rows at a fixed q, a gradient from few rows costs less than the rejections it saves.
MAX_INDEPENDENT_ROW_COUNT = 1000
#: Below this q, coordinate updates mix faster than a gradient does.
MAX_ROUGH_Q = 0.75
#: Below this q, even a few tied rows make a narrow mode.
MAX_NARROW_Q = 0.5
#: If some chains have a larger q, its posterior is too wide for coordinate updates.
MAX_COORDINATE_Q = 2
#: Above this q the posterior of β turns into a polytope, which a gradient step seldom enters.
MIN_FUNNEL_Q = 5
#: A shorter Hamiltonian trajectory, as an angle, does not repay its gradients.
MIN_TRAJECTORY_LENGTH = 0.6
#: Among local modes, a trajectory has at most this many leapfrog steps beyond the dimension.
EXTRA_LEAPFROG_STEPS = 8
#: Mode jumps get as many evaluations as the main move, or this fraction if no mode is narrow.
OCCASIONAL_JUMP_FRACTION = 0.07
#: The evaluations that one coordinate sweep is worth.
JUMPS_PER_SWEEP = 4


class MoveCriteria(NamedTuple):
    """What ``select_moves`` knows of the posterior and of the chains.

    Attributes
    ----------
    dimension, has_prior, tail_index, is_q_sampled
        Properties of the posterior.
    min_q, median_q, max_q
        Over the chains.
    modes
        ``None`` unless some chain has q < 1.
    log_ratio_sd, log_ratio_excess
        The sd of log(posterior / preconditioner) over the chains, and its maximum less its mean.
    row_count
        The rows that an evaluation reads.
    is_tempered, step_size, has_dropped_gradient
        The state of the sampler. The last says that it has already selected Crank–Nicolson.
    """

    dimension: int
    min_q: float
    median_q: float
    max_q: float
    has_prior: bool = False
    tail_index: float = np.inf
    is_q_sampled: bool = False
    modes: ModeDiagnosis | None = None
    log_ratio_sd: float = np.inf
    log_ratio_excess: float = np.inf
    row_count: int = 0
    is_tempered: bool = False
    step_size: float = 1.0
    has_dropped_gradient: bool = False

    @property
    def allows_specialized_moves(self) -> bool:
        return not self.has_prior and self.tail_index >= MIN_SPECIALIZED_TAIL_INDEX

    @property
    def allows_coordinate_move(self) -> bool:
        return self.allows_specialized_moves and self.max_q <= MAX_COORDINATE_Q

    @property
    def has_narrow_modes(self) -> bool:
        """If so, every row must be evaluated: a quadratic would flatten the distant modes."""
        if self.modes is None:
            return False
        is_q_small = self.allows_coordinate_move and self.median_q < MAX_NARROW_Q
        return self.modes.has_narrow_modes or is_q_small

    @property
    def is_nearly_student(self) -> bool:
        return (
            1 <= self.min_q <= self.max_q < MAX_INDEPENDENT_Q_RATIO * self.min_q
            and self.log_ratio_sd < MAX_LOG_RATIO_SD
            and self.log_ratio_excess < MAX_LOG_RATIO_EXCESS
        )


class MoveContext(NamedTuple):
    """What a builder may read."""

    posterior: UnconstrainedPosterior
    warmup: WarmupState
    approximation: LocalNormApproximation
    local_modes: LocalModes | None
    criteria: MoveCriteria


type MoveBuilder = Callable[[MoveContext], Move]
#: The builders of a ``Schedule``'s moves, each with its expected number of repetitions.
type MovePlan = Mapping[MoveBuilder, float]


def select_moves(criteria: MoveCriteria) -> MovePlan:
    """Select the moves of the next window."""
    if criteria.modes is None:
        plan = _select_unimodal_moves(criteria)
    else:
        plan = _select_multimodal_moves(criteria)
    if criteria.is_q_sampled and criteria.max_q > MIN_FUNNEL_Q:
        return {**plan, build_q_random_walk_move: 1}
    return plan


def _select_unimodal_moves(criteria: MoveCriteria) -> MovePlan:
    if criteria.allows_specialized_moves and not criteria.is_tempered:
        if criteria.min_q == np.inf:
            return {build_reflective_move: 1}
        is_gradient_costly = criteria.is_q_sampled or criteria.row_count < MAX_INDEPENDENT_ROW_COUNT
        if criteria.is_nearly_student and is_gradient_costly:
            return {build_independence_move: 1}
    return {build_hamiltonian_move: 1}


def _select_multimodal_moves(criteria: MoveCriteria) -> MovePlan:
    """A move within the modes, followed by jumps between them."""
    jump_fraction = 1 if criteria.has_narrow_modes else OCCASIONAL_JUMP_FRACTION
    is_rough = criteria.has_narrow_modes or criteria.median_q < MAX_ROUGH_Q
    if is_rough and criteria.allows_coordinate_move:
        plan: dict[MoveBuilder, float] = {build_coordinate_move: 1}
        if criteria.is_q_sampled:
            plan[build_last_axis_move] = 1
        return plan | {build_mode_jump_move: jump_fraction * JUMPS_PER_SWEEP}

    step_count = count_leapfrog_steps(criteria.step_size, _get_max_leapfrog_steps(criteria))
    if criteria.has_dropped_gradient or step_count * criteria.step_size < MIN_TRAJECTORY_LENGTH:
        jump_count = JUMPS_PER_SWEEP * (1 + criteria.dimension)
        return {build_crank_nicolson_move: 1, build_mode_jump_move: jump_fraction * jump_count}
    return {build_hamiltonian_move: 1, build_mode_jump_move: jump_fraction * step_count}


def _get_max_leapfrog_steps(criteria: MoveCriteria) -> int:
    if criteria.modes is None:
        return MAX_LEAPFROG_STEPS
    return criteria.dimension + EXTRA_LEAPFROG_STEPS


def build_hamiltonian_move(context: MoveContext) -> Move:
    gradient = partial(context.posterior.compute_gradient, approximation=context.approximation)
    return SplitHamiltonianMove(gradient, _get_max_leapfrog_steps(context.criteria))


def build_crank_nicolson_move(context: MoveContext) -> Move:
    return CrankNicolsonMove()


def build_independence_move(context: MoveContext) -> Move:
    return IndependenceMove()


def build_last_axis_move(context: MoveContext) -> Move:
    return LastAxisMove()


def build_q_random_walk_move(context: MoveContext) -> Move:
    """Changes q and not β, with steps of about the posterior sd of q's coordinate."""
    scale = context.warmup.kernel.preconditioner.scale
    direction = np.zeros(len(scale))
    direction[-1] = scale[-1, -1]
    return RandomWalkMove(direction)


def build_reflective_move(context: MoveContext) -> Move:
    """Requires q = ∞ and a flat prior."""
    from lqspherical.mcmc.moves.reflective import ReflectiveMove

    return ReflectiveMove(context.posterior.target.norm_evaluator, context.warmup.recent_points)


def build_coordinate_move(context: MoveContext) -> Move:
    """Requires local modes and a flat prior."""
    from lqspherical.mcmc.moves.coordinate import CoordinateMetropolisMove

    assert context.local_modes is not None
    evaluator = context.approximation.proposal_evaluator
    dtype: type[np.floating] = np.float32
    if context.criteria.has_narrow_modes:
        evaluator = context.posterior.target.norm_evaluator
        dtype = np.float64
    return CoordinateMetropolisMove(
        evaluator,
        context.warmup.recent_points,
        context.warmup.kernel.preconditioner,
        context.local_modes.sparse_directions,
        context.posterior.get_q,
        dtype,
    )


def build_mode_jump_move(context: MoveContext) -> Move:
    """Requires local modes."""
    modes = context.local_modes
    assert modes is not None
    draws = context.posterior.get_beta(context.warmup.chains.points)
    move = ModeJumpMove(modes.modes, modes.edges, modes.mode_coordinates, draws)
    return _CoefficientMove(move, context.posterior.target)


@dataclass(frozen=True, eq=False)
class _CoefficientMove(Move):
    """Applies a move that reads only ``state.points`` to β on its constrained scale."""

    move: Move
    target: Target

    def propose(self, state: ChainState, rng: np.random.Generator) -> Proposal:
        target = self.target
        current = state.points[:, : target.d]
        proposal = self.move.propose(state._replace(points=target.from_unconstrained(current)), rng)
        proposed = target.to_unconstrained(proposal.points)
        log_jacobian_ratio = target.log_jacobian(current) - target.log_jacobian(proposed)
        points = np.column_stack([proposed, state.points[:, target.d :]])
        return Proposal(points, proposal.log_ratio + log_jacobian_ratio)
