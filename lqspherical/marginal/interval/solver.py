"""Monte Carlo integration of the interval posterior, at a fixed q or jointly with q."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lqspherical.data.design import Design
from lqspherical.exceptions import LimitExceededError, NotConverged
from lqspherical.marginal.exponent import ReciprocalQPrior
from lqspherical.marginal.integral import WeightedEmpiricalDistribution
from lqspherical.marginal.interval.approximation import (
    NormalApproximation,
    StartingPoint,
)
from lqspherical.marginal.interval.data import IntervalRows, compute_tail_index, validate_rows
from lqspherical.marginal.interval.density import compute_log_marginal_density, find_joint_mode
from lqspherical.marginal.interval.importance import (
    NARROW_DEFENSE,
    SUFFICIENT_EFFICIENCY,
    WIDE_DEFENSE,
    ImportanceSampler,
    IndependenceMove,
    WeightedDraws,
    adapt_sampler,
    fit_slices,
    get_pilot_size,
)
from lqspherical.marginal.interval.likelihood import IntervalLikelihood, StudentFamily
from lqspherical.marginal.interval.modes import find_modes
from lqspherical.marginal.interval.target import IntervalTarget, Parameters
from lqspherical.marginal.limits import MIN_Q, validate_limits
from lqspherical.marginal.monte_carlo import TARGET_ERROR, MonteCarloResult, SampledPosterior
from lqspherical.mcmc.moves.base import Schedule
from lqspherical.mcmc.moves.crank_nicolson import CrankNicolsonMove
from lqspherical.mcmc.smc import SMCSampler
from lqspherical.numerics.blas import limit_blas_threads
from lqspherical.numerics.multivariate_t import MultivariateT
from lqspherical.priors import CoefficientPrior
from lqspherical.typing import Array

#: Importance sampling is abandoned if it would need more draws. At this efficiency, 1/40, MCMC
#: costs about as much for each effective draw. It is a tuning value.
MAX_IMPORTANCE_DRAWS = 400_000
#: The first proposal is close to normal, which in more dimensions takes more degrees of freedom.
MIN_PROPOSAL_DF = 20
PROPOSAL_DF_PER_DIMENSION = 5
#: With several modes, this fraction of the proposal spans them all, to cover the mass between.
SPANNING_FRACTION = 0.3
#: Tempering starts from a t with at most these degrees of freedom, to cover the target's tails.
MAX_BASE_DF = 8
#: Below this tail index, the error of an sd comes mostly from the tails. It is a tuning value.
MIN_LIGHT_TAIL_INDEX = 12
#: Small problems get more draws than ``TARGET_ERROR`` requires, which sharpens the tail quantiles:
#: as many as evaluate this many numbers. It is a tuning value, of about 50 ms.
MIN_EVALUATION_COUNT = 2e6
#: The cost of a draw's coordinate, in rows of the likelihood.
ROWS_PER_COORDINATE = 8
#: The likelihood terms that a reference for ``check_marginal`` may evaluate: about 5 s.
REFERENCE_EVALUATION_BUDGET = 2e8


@dataclass(frozen=True)
class IntervalProblem:
    """The data and the prior, which the posteriors at several q share."""

    rows: IntervalRows
    prior: CoefficientPrior | None
    tail_index: float


def read_problem(design: Design, prior: CoefficientPrior | None) -> IntervalProblem:
    """Raises ``ImproperPosteriorError`` if the posterior has no finite integral."""
    rows = IntervalRows.from_design(design)
    validate_rows(rows, design, prior)
    return IntervalProblem(rows, prior, compute_tail_index(rows, prior))


@dataclass(frozen=True)
class ImportanceResult:
    """An ``IntegrationResult`` from independent weighted draws."""

    sampler: ImportanceSampler
    draws: WeightedDraws
    parameters: Parameters
    tail_index: float
    method: str = "Monte Carlo"

    @cached_property
    def weights(self) -> Array:
        return self.draws.weights

    @cached_property
    def margins(self) -> Sequence[WeightedEmpiricalDistribution]:
        is_positive = self.weights > 0  # the other draws may have overflowed
        weights = self.weights[is_positive]
        columns = np.ascontiguousarray(self.parameters.beta[is_positive].T)
        return [WeightedEmpiricalDistribution(values, weights) for values in columns]

    @property
    def log_evidence(self) -> float:
        return float(self.draws.log_weights.max() + np.log(self.weights.mean()))

    @cached_property
    def error(self) -> float:
        errors = [_compute_moment_error(margin, self.tail_index) for margin in self.margins]
        if np.ptp(self.parameters.reciprocal_q) > 0:
            margin = WeightedEmpiricalDistribution(self.parameters.reciprocal_q, self.weights)
            errors.append(_compute_moment_error(margin, np.inf))
        evidence_error = self.weights.std() / self.weights.mean() / np.sqrt(len(self.weights))
        return float(np.max([evidence_error, *errors]))

    def draw_points(self, size: int, rng: np.random.Generator) -> Array:
        return self.sampler.draw(size, rng, self.draws)


class ChainResult(MonteCarloResult):
    """An ``IntegrationResult`` from MCMC, with the further members of ``ImportanceResult``."""

    def __init__(self, posterior: SampledPosterior, target: IntervalTarget) -> None:
        super().__init__(posterior)
        self.parameters = target.to_parameters(self.points)
        self._chain_sampler = posterior.sampler

    def draw_points(self, size: int, rng: np.random.Generator) -> Array:
        return self._chain_sampler.draw(size, rng).points


def _compute_moment_error(margin: WeightedEmpiricalDistribution, tail_index: float) -> float:
    """The larger standard error of the mean and the sd, in sds, by the delta method.

    Without a variance it is that of the probability below the median, times √(2π), which is the
    standard error of a normal distribution's median.
    """
    weights = margin.weights / margin.weights.sum()
    if tail_index <= 2:
        return float(np.sqrt(np.pi / 2 * (weights @ weights)))
    z = (margin.values - margin.mean()) / margin.std()
    return float(max(np.linalg.norm(weights * z), np.linalg.norm(weights * (z**2 - 1) / 2)))


class IntervalSolver:
    """The posterior of (β, τ) under independent errors. Nothing is computed until it is read.

    Parameters
    ----------
    problem
        The data and the prior of β.
    errors
        The exponent q, the prior of an unknown q, or Student-t errors.
    start
        Where to search for the mode, if the posterior may have several.
    """

    student = None

    def __init__(
        self,
        problem: IntervalProblem,
        errors: float | ReciprocalQPrior | StudentFamily,
        *,
        start: StartingPoint | None = None,
    ) -> None:
        self.tail_index = problem.tail_index
        self._prior = problem.prior
        self._start = start
        self._q: float | ReciprocalQPrior
        if isinstance(errors, StudentFamily):
            self._likelihood = IntervalLikelihood(problem.rows, errors)
            self._q = 2.0
        else:
            _validate_q(errors, problem.rows.X.shape[1])
            self._likelihood = IntervalLikelihood(problem.rows)
            self._q = errors

    @cached_property
    @limit_blas_threads()
    def modes(self) -> list[NormalApproximation]:
        """A normal approximation at each separate mode, the heaviest first."""
        return find_modes(self._likelihood, self._prior, self._q, self._start)

    @property
    def _target(self) -> IntervalTarget:
        return self.modes[0].target

    def _build_sampler(self, rng: np.random.Generator) -> tuple[ImportanceSampler, WeightedDraws]:
        """The importance sampler, and its first draws."""
        from scipy.special import softmax

        dimension = len(self._target.origin)
        df = MIN_PROPOSAL_DF + PROPOSAL_DF_PER_DIMENSION * dimension
        components = [
            MultivariateT.of(mode.target.origin - self._target.origin, mode.scale.T, df)
            for mode in self.modes
        ]
        if len(components) == 1:
            sampler = ImportanceSampler(self._target.log_density, components)
            sampler, pilot = adapt_sampler(sampler, rng)
            if pilot.efficiency > SUFFICIENT_EFFICIENCY and self.tail_index >= MIN_LIGHT_TAIL_INDEX:
                return sampler, pilot
        else:
            # A light mode matters to the variance, so it gets more than its share of the draws.
            shares = softmax([mode.log_mass / 2 for mode in self.modes])
            pooled = np.vstack([t.draw(get_pilot_size(dimension), rng) for t in components])
            components.append(MultivariateT.fit(pooled, df))
            probabilities = [*(1 - SPANNING_FRACTION) * shares, SPANNING_FRACTION]
            sampler = ImportanceSampler(self._target.log_density, components, probabilities)
        sampler = replace(sampler, defense=WIDE_DEFENSE)
        if len(self.modes) == 1 and isinstance(self._q, ReciprocalQPrior):
            sampler = fit_slices(sampler, rng)
        return sampler, sampler.draw_weighted(get_pilot_size(dimension), rng)

    @cached_property
    @limit_blas_threads()
    def integral(self) -> ImportanceResult | ChainResult:
        """By importance sampling, or by MCMC where that cannot reach ``TARGET_ERROR``."""
        rng = np.random.default_rng(1)  # a table is the same every time
        sampler, pilot = self._build_sampler(rng)
        result = self._integrate_by_importance(sampler, pilot, rng)
        if result is not None:
            return result
        if len(self.modes) > 1:
            raise NotConverged(
                f"The {len(self.modes)} modes of the posterior are too irregular for importance "
                "sampling, and MCMC cannot move between them. Use q >= 1."
            )
        return self._integrate_by_mcmc(sampler, rng)

    def _integrate_by_mcmc(
        self, importance_sampler: ImportanceSampler, rng: np.random.Generator
    ) -> ChainResult:
        target = self._target
        pilot_size = get_pilot_size(len(target.origin))
        proposals = replace(importance_sampler, defense=NARROW_DEFENSE).draw_proposals(
            pilot_size, rng
        )
        base_distribution = MultivariateT.fit(proposals, MAX_BASE_DF)
        moves: Schedule | None = None
        if isinstance(self._q, ReciprocalQPrior):  # local moves seldom enter the tail of large q
            moves = {CrankNicolsonMove(): 1, IndependenceMove(importance_sampler): 1}
        sampler = SMCSampler(target.log_density, base_distribution, rng, moves=moves, burn_in=2)
        moment_order = sum(self.tail_index > order for order in (1, 2))
        sampler = sampler.extend_warmup(2, rng, moment_order=moment_order)
        posterior = SampledPosterior(
            sampler,
            get_beta=target.compute_beta,
            tail_index=self.tail_index,
            row_count=len(self._likelihood.rows.counts),
        )
        return ChainResult(posterior, target)

    def _integrate_by_importance(
        self, sampler: ImportanceSampler, draws: WeightedDraws, rng: np.random.Generator
    ) -> ImportanceResult | None:
        """Add draws until the error is small enough. ``None`` if that would take too many."""
        if draws.efficiency * MAX_IMPORTANCE_DRAWS * TARGET_ERROR**2 < 1:
            return None
        draw_cost = len(self._likelihood.rows.counts) + ROWS_PER_COORDINATE * draws.points.shape[1]
        min_size = MIN_EVALUATION_COUNT / draw_cost
        while True:
            size = len(draws.points)
            parameters = self._target.to_parameters(draws.points)
            result = ImportanceResult(sampler, draws, parameters, self.tail_index)
            if result.error <= TARGET_ERROR and size >= min_size:
                return result
            # One extreme weight inflates the estimate, so the sample grows by limited factors.
            growth = min(1.05 * (result.error / TARGET_ERROR) ** 2, 4)
            if size >= MAX_IMPORTANCE_DRAWS or not np.isfinite(growth):
                return None
            new_size = int(min(max(growth * size, min_size), MAX_IMPORTANCE_DRAWS)) + 1
            extra = sampler.draw_weighted(new_size - size, rng)
            draws = WeightedDraws(*map(np.concatenate, zip(draws, extra, strict=True)))

    @limit_blas_threads()
    def draw_with_scale(self, size: int, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """Nearly independent draws of β, with shape (size, d), of q and of τ."""
        beta, log_tau, reciprocal_q = self._target.to_parameters(
            self.integral.draw_points(size, rng)
        )
        if isinstance(self._q, ReciprocalQPrior):
            return beta, 1 / np.maximum(reciprocal_q, np.finfo(float).tiny), np.exp(log_tau)
        return beta, np.full(size, self._q), np.exp(log_tau)

    def log_density(self, beta: Array) -> Array:
        """The unnormalized log density of β at a fixed q, with τ integrated out."""
        assert not isinstance(self._q, ReciprocalQPrior)
        return compute_log_marginal_density(self._likelihood, self._prior, self._q, beta)

    def find_mode(self) -> Array:
        """The β of the joint mode with log τ, at a fixed q."""
        return find_joint_mode(self.modes[0])

    def limit_reference_size(self, size: int) -> int:
        """The number of draws to give ``check_marginal``, which allows for their error."""
        affordable_size = REFERENCE_EVALUATION_BUDGET / len(self._likelihood.rows.counts)
        return int(np.clip(affordable_size, size // 5, size))


def _validate_q(q: float | ReciprocalQPrior, coefficient_count: int) -> None:
    if isinstance(q, ReciprocalQPrior):
        validate_limits(coefficient_count, q.min_q, q.max_q)
    elif q < MIN_Q:
        raise LimitExceededError(
            f"q must be at least {MIN_Q} for rounded or censored responses, got q={q:g}."
        )
    else:
        validate_limits(coefficient_count, q, q)
