"""The SMC sampler, configured for a linear model's posterior of β, or of β and q."""

from functools import cached_property, partial

import numpy as np

from lqspherical.marginal.exponent import ReciprocalQPrior
from lqspherical.marginal.limits import validate_limits
from lqspherical.marginal.local_modes import LocalModes
from lqspherical.marginal.local_norm import LocalNormApproximation
from lqspherical.marginal.monte_carlo import MonteCarloResult, SampledPosterior
from lqspherical.marginal.move_selection import (
    MAX_NARROW_Q,
    MIN_FUNNEL_Q,
    MIN_SPECIALIZED_TAIL_INDEX,
    MoveContext,
    MoveCriteria,
    MovePlan,
    select_moves,
)
from lqspherical.marginal.multimodality import ModeDiagnosis, diagnose_modes
from lqspherical.marginal.prior_multimodality import select_dominant_mode, validate_unimodality
from lqspherical.marginal.target import PRIOR_DF, Target
from lqspherical.marginal.ties import validate_ties
from lqspherical.marginal.unconstrained import (
    NormEvaluator,
    UnconstrainedPosterior,
    approximate_q_posterior,
)
from lqspherical.mcmc.density import LogDensity
from lqspherical.mcmc.moves.base import Schedule
from lqspherical.mcmc.moves.crank_nicolson import CrankNicolsonMove
from lqspherical.mcmc.smc import MAX_EVALUATIONS, SMCSampler, WarmupState
from lqspherical.numerics.blas import limit_blas_threads
from lqspherical.numerics.multivariate_t import MultivariateT
from lqspherical.typing import Array

# These are tuning values, which trade the time of warm-up for the risk of a transient.
#: The number of stationary windows is multiplied by these, where some region fills slowly.
TIED_BURN_IN_FACTOR = 4
SMALL_Q_BURN_IN_FACTOR = 3
HEAVY_TAIL_BURN_IN_FACTOR = 6
#: The least length of a window where a sampled q reaches ``MIN_FUNNEL_Q``. The bulk can
#: decorrelate in 2 steps while the tail towards q = ∞ takes dozens to fill.
MIN_FUNNEL_WINDOW_STEPS = 40
#: The residuals that each chain may evaluate in warm-up, and the least number of evaluations.
WARMUP_RESIDUAL_BUDGET = 5e7
MIN_WARMUP_EVALUATIONS = 2000
#: Under a bounded prior, the likelihood's approximation is refitted to those of its draws that are
#: within the bounds, if there are enough for each coefficient.
TRUNCATION_DRAW_COUNT = 4000
MIN_DRAWS_PER_COEFFICIENT = 20


class PosteriorSampler:
    """Chains on ``UnconstrainedPosterior(target, q_prior)``. They run when first needed.

    The seeds of warm-up are fixed, so that a summary is the same every time.

    Parameters
    ----------
    target, q_prior
        The posterior.
    local_modes
        With a ``q_prior``, the local modes at its lowest q.
    moves
        Overrides ``select_moves``.
    """

    def __init__(
        self,
        target: Target,
        q_prior: ReciprocalQPrior | None = None,
        local_modes: LocalModes | None = None,
        *,
        moves: MovePlan | None = None,
    ) -> None:
        self.target = target
        self.posterior = UnconstrainedPosterior(target, q_prior)
        self._modes_at_min_q = local_modes
        self._moves = moves

    @property
    def local_modes(self) -> LocalModes | None:
        if self.posterior.q_prior is None:
            return self.target.local_modes
        return self._modes_at_min_q

    @cached_property
    @limit_blas_threads()
    def pilot_sampler(self) -> SMCSampler:
        """Chains that tempering has carried to the posterior, without any further warm-up."""
        target = self.target
        validate_limits(target.d, *self.posterior.q_range)
        validate_ties(target, self.local_modes, target.q)
        rng = np.random.default_rng(0)
        from_likelihood = target.approximate_likelihood(rng)
        if target.prior is None:
            assert from_likelihood is not None
            return self._run_tempering(self._append_q(from_likelihood), rng)

        unconstrained = self._unconstrain(from_likelihood, rng)
        sampler = select_dominant_mode(
            partial(self._run_tempering, rng=rng),
            None if unconstrained is None else self._append_q(unconstrained),
            self._append_q(target.approximate_prior(rng)),
            self.posterior.compute_barrier_depths,
            rng,
        )
        median_q = float(np.median(self.posterior.get_q(sampler.points)))
        log_norm = partial(target.norm_evaluator.log_norm, q=median_q)
        draws = self.posterior.get_beta(sampler.points)
        validate_unimodality(target, draws, log_norm, from_likelihood)
        return sampler

    @cached_property
    @limit_blas_threads()
    def converged_sampler(self) -> SMCSampler:
        """Chains that have completed warm-up."""
        pilot = self.pilot_sampler
        burn_in = 1
        if self.local_modes is not None and self.local_modes.is_heavily_tied:
            burn_in *= TIED_BURN_IN_FACTOR
        if self.posterior.q_range[0] < MAX_NARROW_Q:
            burn_in *= SMALL_Q_BURN_IN_FACTOR
        if self.target.tail_index < MIN_SPECIALIZED_TAIL_INDEX:
            burn_in *= HEAVY_TAIL_BURN_IN_FACTOR
        min_window_steps = 1
        max_q = np.max(self.posterior.get_q(pilot.recent_points))
        if self.posterior.q_prior is not None and max_q > MIN_FUNNEL_Q:
            min_window_steps = MIN_FUNNEL_WINDOW_STEPS
        converged = pilot.extend_warmup(
            burn_in,
            np.random.default_rng(3),
            moment_order=self.target.moment_order,
            min_window_steps=min_window_steps,
        )
        validate_ties(self.target, self.local_modes, self.posterior.get_q(converged.recent_points))
        return converged

    def integrate(self) -> MonteCarloResult:
        """Run the chains until the moments reach their target error."""
        sampler = self.converged_sampler
        row_count = self._approximate_norm(sampler.points).row_count
        return MonteCarloResult(
            SampledPosterior(sampler, self.posterior.get_beta, self.target.tail_index, row_count)
        )

    @limit_blas_threads()
    def draw(self, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draws of β, with shape (size, d), and of q."""
        points = self.converged_sampler.draw(size, rng).points
        return self.posterior.get_beta(points), np.full(size, self.posterior.get_q(points))

    def diagnose_modes(self, sampler: SMCSampler) -> ModeDiagnosis:
        """The diagnosis at the recent points of ``pilot_sampler`` or ``converged_sampler``."""
        return self._diagnose_modes(sampler.recent_points, self.target.norm_evaluator)

    def _diagnose_modes(self, points: Array, evaluator: NormEvaluator) -> ModeDiagnosis:
        median_q = float(np.median(self.posterior.get_q(points)))

        def log_likelihood(beta: Array) -> Array:
            return -self.target.n * evaluator.log_norm(beta, median_q)

        return diagnose_modes(self.local_modes, log_likelihood, self.posterior.get_beta(points))

    def _run_tempering(self, base: MultivariateT, rng: np.random.Generator) -> SMCSampler:
        target = self.target
        evaluations = WARMUP_RESIDUAL_BUDGET / target.norm_evaluator.row_count
        # The reflective move explores the polytope from any start, so it needs no tempering.
        is_polytope = (
            self.posterior.q_range[0] == np.inf
            and target.prior is None
            and target.tail_index >= MIN_SPECIALIZED_TAIL_INDEX
        )
        return SMCSampler(
            self.posterior.log_density,
            base,
            rng,
            moves=self._adapt,
            burn_in=0,
            max_df=max(target.tail_index - target.moment_order, 1),
            max_evaluations=int(np.clip(evaluations, MIN_WARMUP_EVALUATIONS, MAX_EVALUATIONS)),
            initial_inverse_temperature=float(is_polytope),
        )

    def _adapt(self, warmup: WarmupState) -> tuple[LogDensity, Schedule]:
        """The ``Adapter``: approximate the norm near the chains, and select and build the moves."""
        approximation = self._approximate_norm(warmup.chains.points)
        criteria = self._measure_criteria(warmup, approximation)
        plan = self._moves or select_moves(criteria)
        context = MoveContext(self.posterior, warmup, approximation, self.local_modes, criteria)
        schedule = {build(context): count for build, count in plan.items()}
        evaluator = approximation.full_evaluator if criteria.has_narrow_modes else approximation
        return partial(self.posterior.log_density, evaluator=evaluator), schedule

    def _approximate_norm(self, points: Array) -> LocalNormApproximation:
        beta = self.posterior.get_beta(points)
        return LocalNormApproximation(
            self.target.norm_evaluator, beta, self.posterior.get_q(points)
        )

    @np.errstate(all="ignore")
    def _measure_criteria(
        self, warmup: WarmupState, approximation: LocalNormApproximation
    ) -> MoveCriteria:
        points, log_targets = warmup.chains
        kernel = warmup.kernel
        q = self.posterior.get_q(points)
        modes = None
        if self.local_modes is not None and np.min(q) < 1:
            modes = self._diagnose_modes(points[::4], approximation)  # a quarter is enough
        log_ratios = log_targets - kernel.preconditioner.log_density(points)
        return MoveCriteria(
            dimension=points.shape[1],
            min_q=float(np.min(q)),
            median_q=float(np.median(q)),
            max_q=float(np.max(q)),
            has_prior=self.target.prior is not None,
            tail_index=self.target.tail_index,
            is_q_sampled=self.posterior.q_prior is not None,
            modes=modes,
            log_ratio_sd=float(log_ratios.std()),
            log_ratio_excess=float(log_ratios.max() - log_ratios.mean()),
            row_count=approximation.row_count,
            is_tempered=kernel.density.inverse_temperature < 1,
            step_size=kernel.step_size,
            has_dropped_gradient=any(isinstance(move, CrankNicolsonMove) for move in kernel.moves),
        )

    def _unconstrain(
        self, student: MultivariateT | None, rng: np.random.Generator
    ) -> MultivariateT | None:
        """A t in unconstrained coordinates, or ``None`` if ``student`` is outside the prior."""
        prior = self.target.prior
        if student is None or prior is None or not prior.transform:
            return student
        points = prior.to_unconstrained(student.draw(TRUNCATION_DRAW_COUNT, rng))
        points = points[np.isfinite(points).all(axis=1)]
        if len(points) <= MIN_DRAWS_PER_COEFFICIENT * self.target.d:
            return None
        return MultivariateT.fit(points, PRIOR_DF)

    def _append_q(self, student: MultivariateT) -> MultivariateT:
        """Add the coordinate of q, if it is sampled, to a t for the coefficients."""
        if self.posterior.q_prior is None:
            return student
        mean, sd = approximate_q_posterior(self.target, self.posterior.q_prior)
        scale = np.pad(student.scale, (0, 1))
        scale[-1, -1] = sd
        return MultivariateT(np.append(student.centre, mean), scale, student.df)
