"""The interval posterior averaged over q: on a list of values, or under a continuous prior."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.polynomial import Chebyshev, chebyshev

from lqspherical.exceptions import NotConverged
from lqspherical.marginal.averaging import EvidenceTable, QMixture, build_gauss_rule
from lqspherical.marginal.exponent import ReciprocalQPrior
from lqspherical.marginal.interval.solver import IntervalProblem, IntervalSolver
from lqspherical.marginal.q_distribution import ContinuousQDistribution
from lqspherical.typing import Array

#: The degree of the log evidence as a polynomial in 1/√q. Degree 4 would match the mean and the
#: variance of 1/q; this one matches four moments.
_DEGREE = 8
#: The cells of the histogram to which it is fitted, each about 0.02 posterior sds wide.
_CELL_COUNT = 400
#: The curve's domain omits this posterior probability in each tail, where there are few draws.
_OMITTED_TAIL = 1e-4
_MAX_ITERATIONS = 200


class DiscreteIntervalAverage(QMixture[IntervalSolver]):
    """The mixture over a list of q, whose draws include τ."""

    def __init__(self, problem: IntervalProblem, q: Array) -> None:
        super().__init__(q, [IntervalSolver(problem, float(value)) for value in q])

    def draw_with_scale(self, size: int, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """Joint draws of β, q and τ."""
        counts = rng.multinomial(size, self.q_distribution.probabilities)
        pairs = zip(self._solvers, counts, strict=True)
        parts = [solver.draw_with_scale(int(count), rng) for solver, count in pairs if count]
        order = rng.permutation(size)
        beta, q, tau = (np.concatenate(arrays)[order] for arrays in zip(*parts, strict=True))
        return beta, q, tau


class ContinuousIntervalAverage(IntervalSolver):
    """The joint posterior of β, τ and q, with the marginal distribution of q."""

    def __init__(self, problem: IntervalProblem, q_prior: ReciprocalQPrior) -> None:
        super().__init__(problem, q_prior)
        self._q_prior = q_prior

    @cached_property
    def _curve(self) -> LogDensityRatio:
        result = self.integral
        return LogDensityRatio.fit(result.parameters.reciprocal_q, result.weights, self._q_prior)

    @cached_property
    def q_distribution(self) -> ContinuousQDistribution:
        return ContinuousQDistribution(self._q_prior, self._q_prior.compute_posterior(self._curve))

    def compute_table(self) -> EvidenceTable:
        nodes, weights, log_prior = build_gauss_rule(self.q_distribution, self._curve)
        log_evidences = np.log(weights) - log_prior + self.integral.log_evidence
        # The curve's errors are those of independent draws, whose mean has the error 1 here.
        curve_errors = self.integral.error * self._curve.compute_unit_errors(nodes)
        return EvidenceTable(
            1 / nodes, log_evidences, np.hypot(self.integral.error, curve_errors), weights
        )


@dataclass(frozen=True)
class LogDensityRatio:
    """A ``LogEvidenceCurve``: the log ratio of the posterior density of 1/q to its prior's.

    It is a polynomial in 1/√q, fitted to weighted draws by maximum likelihood (Efron and
    Tibshirani, 1996). The fit has the draws' moments, and is used only on their range.
    """

    polynomial: Chebyshev
    basis_mean: Array
    basis_covariance: Array

    @classmethod
    def fit(cls, reciprocal_q: Array, weights: Array, prior: ReciprocalQPrior) -> Self:
        from scipy.special import logsumexp

        levels = [_OMITTED_TAIL, 1 - _OMITTED_TAIL]
        limits = np.quantile(reciprocal_q, levels, weights=weights, method="inverted_cdf")
        edges = np.linspace(np.sqrt(limits[0]), np.sqrt(limits[1]), _CELL_COUNT + 1)
        frequencies = np.histogram(np.sqrt(reciprocal_q), edges, weights=weights)[0]
        frequencies /= frequencies.sum()
        prior_masses = np.diff(prior.distribution.cdf(edges**2))
        log_prior = np.log(np.maximum(prior_masses, np.finfo(float).tiny))
        positions = (2 * np.arange(_CELL_COUNT) + 1) / _CELL_COUNT - 1
        basis = chebyshev.chebvander(positions, _DEGREE)[:, 1:]

        def compute_log_probabilities(coefficients: Array) -> Array:
            log_masses = log_prior + basis @ coefficients
            return log_masses - logsumexp(log_masses)

        # Newton's method on a concave function, with the step halved until it is an ascent.
        coefficients = np.linalg.lstsq(basis, log_prior.mean() - log_prior)[0]
        for _ in range(_MAX_ITERATIONS):
            log_probabilities = compute_log_probabilities(coefficients)
            probabilities = np.exp(log_probabilities)
            covariance = np.cov(basis.T, aweights=probabilities, ddof=0)
            gradient = (frequencies - probabilities) @ basis
            step = np.linalg.lstsq(covariance, gradient)[0]
            if gradient @ step < 1e-9:
                polynomial = Chebyshev(np.r_[0, coefficients], domain=edges[[0, -1]])
                return cls(polynomial, probabilities @ basis, covariance.astype(float))
            value = frequencies @ log_probabilities
            while frequencies @ compute_log_probabilities(coefficients + step) < value:
                step /= 2
            coefficients = coefficients + step
        raise NotConverged("The posterior density of q did not converge. Pass a list of q.")

    @property
    def domain(self) -> Array:
        return np.square(self.polynomial.domain)

    def __call__(self, reciprocal_q: Array, /) -> Array:
        return self.polynomial(np.sqrt(np.abs(reciprocal_q)))

    def compute_unit_errors(self, reciprocal_q: Array) -> Array:
        """The standard error of the normalized curve, times the root of the number of draws."""
        offset, factor = self.polynomial.mapparms()
        basis = chebyshev.chebvander(offset + factor * np.sqrt(reciprocal_q), _DEGREE)[:, 1:]
        deviations = basis - self.basis_mean
        solved = np.linalg.lstsq(self.basis_covariance, deviations.T)[0]
        return np.sqrt(np.vecdot(deviations, solved.T))
