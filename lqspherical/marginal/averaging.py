"""The posterior averaged over q: on a list of values, or under a continuous prior."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from lqspherical.marginal.chains import PosteriorSampler
from lqspherical.marginal.evidence_curve import (
    JointDraws,
    SampledEvidenceCurve,
    estimate_log_evidence,
    interpolate_log_evidence,
)
from lqspherical.marginal.exponent import LogEvidenceCurve, ReciprocalQPrior
from lqspherical.marginal.integral import (
    DeterministicResult,
    IntegrationResult,
    MixtureDistribution,
)
from lqspherical.marginal.local_modes import LocalModes
from lqspherical.marginal.monte_carlo import MonteCarloResult
from lqspherical.marginal.q_distribution import ContinuousQDistribution, DiscreteQDistribution
from lqspherical.marginal.solver import IntegralSolver, PosteriorSolver, Solver
from lqspherical.marginal.target import Target
from lqspherical.marginal.unconstrained import approximate_q_posterior
from lqspherical.numerics.blas import limit_blas_threads
from lqspherical.numerics.lq import log_c_reciprocal_q
from lqspherical.numerics.parallel import map_in_threads, track_progress
from lqspherical.postprocessing.table import MarginalDistribution
from lqspherical.typing import Array

#: The Gauss rule for the posterior of 1/q is exact for polynomials of twice this degree.
GAUSS_NODE_COUNT = 12
#: Single precision errs by about 1e-7·n in a log likelihood, which is 0.005 at this n.
MAX_SINGLE_PRECISION_N = 50_000

# The rest are tuning values for one coefficient, which affect only the time.
#: With more rows, quadratures at different q are long enough to gain from threads.
MIN_THREADED_ROW_COUNT = 300
#: With more rows, μ hardly widens the posterior of q, so its conditional gives the first domain.
MIN_NARROW_DOMAIN_ROW_COUNT = 100
#: The half-width of that domain, in sds of the conditional.
DOMAIN_RADIUS = 9
#: The degree of the interpolant. With many rows the domain is narrow, and a low degree suffices.
DEGREE = 31
LARGE_N_DEGREE = 15
MIN_LARGE_N = 2000


class EvidenceTable(NamedTuple):
    """The columns of ``QPosterior.table``, in increasing order of q."""

    q: Array
    log_evidence: Array
    error: Array
    posterior: Array


class QSolver(Protocol):
    """What ``QPosterior`` needs of a posterior of β and q. Nothing is computed until read."""

    @property
    def integral(self) -> IntegrationResult:
        """The evidence and the coefficients' marginal distributions, averaged over q."""

    @property
    def tail_index(self) -> float:
        """The coefficients have moments of every order below this."""

    @property
    def q_distribution(self) -> DiscreteQDistribution | ContinuousQDistribution:
        """The marginal posterior of q."""

    def compute_table(self) -> EvidenceTable:
        """The evidence at the listed values of q, or at the nodes of a Gauss rule."""

    def draw(self, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Joint draws of β, with shape (size, d), and of q."""

    def log_norm(self, beta: Array, q: Array) -> Array:
        """log v_q(y − Xβ) for each pair of β and q."""


class QMixture[S: IntegralSolver]:
    """The mixture of the posteriors at a list of q, weighted by their evidence.

    Parameters
    ----------
    q
        Increasing values.
    solvers
        The posterior at each value.
    log_prior
        The log prior probability of each value. By default they are equal.
    cores
        The number of threads on which to integrate. ``None`` uses every core.
    """

    def __init__(
        self,
        q: Array,
        solvers: Sequence[S],
        log_prior: Array | None = None,
        *,
        cores: int | None = 1,
    ) -> None:
        self._q = q
        self._solvers = solvers
        self._log_prior = np.full(len(q), -np.log(len(q))) if log_prior is None else log_prior
        self._cores = cores

    @cached_property
    @limit_blas_threads()
    def log_evidences(self) -> Array:
        def integrate(index: int) -> float:
            return self._solvers[index].integral.log_evidence

        results = map_in_threads(integrate, len(self._q), self._cores)
        return np.array(list(track_progress(results, len(self._q), "Integrating at each q")))

    @cached_property
    def q_distribution(self) -> DiscreteQDistribution:
        log_joint = self.log_evidences + self._log_prior
        return DiscreteQDistribution(self._q, np.exp(log_joint - np.logaddexp.reduce(log_joint)))

    @cached_property
    def integral(self) -> DeterministicResult:
        probabilities = self.q_distribution.probabilities
        results = [solver.integral for solver in self._solvers]
        components = zip(*(result.margins for result in results), strict=True)
        return DeterministicResult(
            method=max(results, key=lambda result: result.error).method,
            log_evidence=float(np.logaddexp.reduce(self.log_evidences + self._log_prior)),
            margins=[MixtureDistribution(margins, probabilities) for margins in components],
            error=float(probabilities @ [result.error for result in results]),
        )

    @property
    def tail_index(self) -> float:
        return min(solver.tail_index for solver in self._solvers)

    def compute_table(self) -> EvidenceTable:
        probabilities = self.q_distribution.probabilities
        errors = np.array([solver.integral.error for solver in self._solvers])
        return EvidenceTable(self._q, self.log_evidences, errors, probabilities)


class DiscreteQAverage(QMixture[PosteriorSolver]):
    """The ``QSolver`` for a list of q and exactly observed responses."""

    def draw(self, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        indices = rng.choice(len(self._q), size, p=self.q_distribution.probabilities)
        beta = np.empty((size, len(self._solvers[0].integral.margins)))
        for index, count in zip(*np.unique_counts(indices), strict=True):
            beta[indices == index] = self._solvers[int(index)].draw(int(count), rng)
        return beta, self._q[indices]

    def log_norm(self, beta: Array, q: Array) -> Array:
        log_norms = np.empty(len(beta))
        for value, solver in zip(self._q, self._solvers, strict=True):
            log_norms[q == value] = solver.log_norm(beta[q == value])
        return log_norms


def create_discrete_average(
    target: Target, q: Array, log_prior: Array | None = None
) -> DiscreteQAverage:
    """The average over ``q`` for the design and the prior of ``target``."""
    solvers = [Solver(target.replace_q(value), coarse=True) for value in q]
    for solver in solvers:
        solver.validate_limits()
    # The sampler for more coefficients has threads of its own.
    is_threaded = target.d == 1 and target.n > MIN_THREADED_ROW_COUNT
    return DiscreteQAverage(q, solvers, log_prior, cores=None if is_threaded else 1)


class GaussRule(NamedTuple):
    """Nodes for the posterior of 1/q, in increasing order of q.

    ``log_prior`` has the masses that, multiplied by the evidence, give the ``weights``.
    """

    reciprocal_q: Array
    weights: Array
    log_prior: Array


def build_gauss_rule(distribution: ContinuousQDistribution, curve: LogEvidenceCurve) -> GaussRule:
    """The Gauss rule of the posterior that ``curve`` defines."""
    nodes, weights = distribution.reciprocal.gauss_rule(GAUSS_NODE_COUNT)
    log_total = distribution.reciprocal.log_total - distribution.prior.distribution.log_total
    log_prior = np.log(weights) + log_total - curve(nodes)
    return GaussRule(nodes[::-1], weights[::-1], log_prior[::-1])


class ContinuousQAverage:
    """The ``QSolver`` for a continuous prior of q and exactly observed responses.

    One coefficient is integrated by quadrature at fixed values of q, between which the evidence is
    interpolated. More coefficients are sampled jointly with q.

    Parameters
    ----------
    target
        The design and the prior of the coefficients. Its q must not be 2, and is otherwise unused.
    q_prior
        The prior of 1/q.
    local_modes
        The local modes at the lowest q, if that is below 1.
    """

    def __init__(
        self, target: Target, q_prior: ReciprocalQPrior, local_modes: LocalModes | None
    ) -> None:
        self._target = target
        self._q_prior = q_prior
        self._local_modes = local_modes

    @cached_property
    def q_distribution(self) -> ContinuousQDistribution:
        return ContinuousQDistribution(self._q_prior, self._q_prior.compute_posterior(self._curve))

    @cached_property
    def integral(self) -> IntegrationResult:
        if self._target.d > 1:
            return _JointResult(self)
        # The exact evidence at the Gauss nodes corrects the interpolant, and measures its error.
        average = self._node_average
        residuals = average.log_evidences - self._curve(self._gauss_rule.reciprocal_q)
        interpolation_error = float(average.q_distribution.probabilities @ np.abs(residuals))
        return replace(average.integral, error=max(average.integral.error, interpolation_error))

    @property
    def tail_index(self) -> float:
        return self._target.tail_index

    def compute_table(self) -> EvidenceTable:
        if self._target.d == 1:
            return self._node_average.compute_table()
        nodes, weights, log_prior = self._gauss_rule
        log_evidences = np.log(weights) - log_prior + self.monte_carlo_result.log_evidence
        curve_errors = self.sampled_curve.get_standard_errors(nodes)
        errors = np.hypot(self.monte_carlo_result.error, curve_errors)
        return EvidenceTable(1 / nodes, log_evidences, errors, weights)

    def draw(self, size: int, rng: np.random.Generator) -> tuple[Array, Array]:
        return self._sampler.draw(size, rng)

    def log_norm(self, beta: Array, q: Array) -> Array:
        return self._target.norm_evaluator.log_norm(beta, q)

    def approximate_q_quantiles(self, levels: Array) -> Array:
        """Approximate quantiles of q, at a fraction of the cost of ``q_distribution``."""
        if self._target.d == 1:
            return self.q_distribution.ppf(levels)
        q = self._sampler.posterior.get_q(self._sampler.converged_sampler.recent_points)
        return np.quantile(q, levels)

    @cached_property
    def monte_carlo_result(self) -> MonteCarloResult:
        """The weighted joint draws."""
        return self._sampler.integrate()

    @cached_property
    @limit_blas_threads()
    def sampled_curve(self) -> SampledEvidenceCurve:
        """The log evidence as estimated from the joint draws."""
        result = self.monte_carlo_result
        posterior = self._sampler.posterior
        reciprocal_q = 1 / np.asarray(posterior.get_q(result.points))
        draws = JointDraws(posterior.get_beta(result.points), reciprocal_q, result.weights)
        row_count = self._target.norm_evaluator.row_count
        return estimate_log_evidence(
            self._compute_log_likelihood, self._q_prior, draws, row_count=row_count
        )

    def _compute_log_likelihood(self, beta: Array, reciprocal_q: float) -> Array:
        n = self._target.n
        q = 1 / reciprocal_q if reciprocal_q else np.inf
        is_single = n <= MAX_SINGLE_PRECISION_N
        evaluator = replace(self._target.norm_evaluator, single_precision=is_single)
        return log_c_reciprocal_q(n, reciprocal_q) - n * evaluator.log_norm(beta, q)

    @cached_property
    def _sampler(self) -> PosteriorSampler:
        center, _ = approximate_q_posterior(self._target, self._q_prior)
        initial_q = 1 / max(float(self._q_prior.from_unconstrained(np.array(center))), 1e-9)
        if initial_q == 2:  # a target at q=2 keeps only the sufficient statistics of the rows
            initial_q = 1.99
        return PosteriorSampler(self._target.replace_q(initial_q), self._q_prior, self._local_modes)

    @cached_property
    def _curve(self) -> LogEvidenceCurve:
        target = self._target
        if target.d > 1:
            return self.sampled_curve

        def compute_log_evidences(reciprocal_q: Array) -> Array:
            return create_discrete_average(target, 1 / reciprocal_q).log_evidences

        low = self._q_prior.low
        high = self._q_prior.high
        if target.n > MIN_NARROW_DOMAIN_ROW_COUNT:
            center, scale = approximate_q_posterior(target, self._q_prior)
            limits = center + DOMAIN_RADIUS * scale * np.array([-1, 1])
            low, high = self._q_prior.from_unconstrained(limits)
        degree = LARGE_N_DEGREE if target.n > MIN_LARGE_N else DEGREE
        return interpolate_log_evidence(
            compute_log_evidences, self._q_prior, (low, high), degree=degree
        )

    @cached_property
    def _gauss_rule(self) -> GaussRule:
        return build_gauss_rule(self.q_distribution, self._curve)

    @cached_property
    def _node_average(self) -> DiscreteQAverage:
        rule = self._gauss_rule
        return create_discrete_average(self._target, 1 / rule.reciprocal_q, rule.log_prior)


@dataclass(frozen=True)
class _JointResult:
    """The Monte Carlo result of β and q, whose ``error`` includes that of the posterior of q."""

    average: ContinuousQAverage
    method: str = "Monte Carlo"

    @property
    def margins(self) -> Sequence[MarginalDistribution]:
        return self.average.monte_carlo_result.margins

    @property
    def log_evidence(self) -> float:
        return self.average.monte_carlo_result.log_evidence

    @property
    def error(self) -> float:
        return max(self.average.monte_carlo_result.error, self.average.sampled_curve.mean_error)
