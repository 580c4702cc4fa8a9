"""The log evidence as a function of x = 1/q: from integrals at fixed q, or from joint draws."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev

from lqspherical.exceptions import NotConverged
from lqspherical.marginal.exponent import ReciprocalQPrior
from lqspherical.typing import Array

#: The posterior probability in each tail of x that an interpolant's domain may omit.
NEGLIGIBLE_TAIL = 1e-7
#: The posterior must span this fraction of the domain, or the nodes would not resolve it.
MIN_DOMAIN_COVERAGE = 1 / 3
#: A posterior that ends within this fraction of its width from the domain's end is truncated.
MIN_DOMAIN_MARGIN = 0.02
MAX_DOMAIN_UPDATES = 10

#: Knots of the splines in √x. A normal posterior has a quadratic log density, which any cubic
#: spline reproduces; the square root refines the knots near q = ∞, where curvature is greatest.
KNOT_COUNT_RANGE = (9, 25)
#: Within that range, adjacent knots have this log ratio. The error of a spline is then about 1e-8
#: of the log likelihood, since that falls as the fourth power of the spacing.
KNOT_LOG_SPACING = 0.02
#: Cells of the midpoint rule that normalizes each conditional density.
CELL_COUNT = 200
#: The domain extends the range of the draws, about ±4 sd, by this fraction of it at each end.
DOMAIN_PADDING = 0.25
#: The standard error that subsampling may add, in sds of x: half of the sampler's target.
TARGET_SUBSAMPLING_ERROR = 0.005
#: Limits on the subsample, by count and by the residuals that it evaluates. They are tuning
#: values, which trade the accuracy of the curve's tails for about 0.1 s and 5 s of computation.
MIN_SUBSAMPLE_SIZE = 48
INITIAL_RESIDUAL_BUDGET = 2e7
MAX_RESIDUAL_BUDGET = 1e9


def interpolate_log_evidence(
    compute_log_evidences: Callable[[Array], Array],
    prior: ReciprocalQPrior,
    domain: tuple[float, float],
    *,
    degree: int,
) -> Chebyshev:
    """Interpolate ``compute_log_evidences(x)``, adapting ``domain`` until it fits the posterior."""
    low, high = domain
    for _ in range(MAX_DOMAIN_UPDATES):
        curve = Chebyshev.interpolate(compute_log_evidences, degree, [low, high])
        tail_levels = np.array([NEGLIGIBLE_TAIL, 1 - NEGLIGIBLE_TAIL])
        first, last = prior.compute_posterior(curve).ppf(tail_levels)
        width = last - first

        is_near_end = np.array([first - low, high - last]) < MIN_DOMAIN_MARGIN * width
        can_extend = np.array([low - prior.low, prior.high - high]) > 1e-9
        if np.any(is_near_end & can_extend):
            low = max(low - width, prior.low)
            high = min(high + width, prior.high)
        elif width < MIN_DOMAIN_COVERAGE * (high - low):
            low = max(first - width / 3, prior.low)
            high = min(last + width / 3, prior.high)
        else:
            return curve
    raise NotConverged(
        f"The posterior of q was not bracketed after {MAX_DOMAIN_UPDATES} updates of its range. "
        "Pass a list of values as q."
    )


@dataclass(frozen=True)
class SampledEvidenceCurve:
    """A ``LogEvidenceCurve`` with Monte Carlo errors.

    Attributes
    ----------
    knots
        Values of √x.
    log_evidences, standard_errors
        The log evidence at the knots, up to a constant, and its standard error.
    mean_error
        The standard error that subsampling adds to the posterior mean of x, in its sds.
    """

    knots: Array
    log_evidences: Array
    standard_errors: Array
    mean_error: float

    @property
    def domain(self) -> Array:
        return self.knots[[0, -1]] ** 2

    def __call__(self, reciprocal_q: Array, /) -> Array:
        from scipy.interpolate import CubicSpline

        return CubicSpline(self.knots, self.log_evidences)(np.sqrt(np.abs(reciprocal_q)))

    def get_standard_errors(self, reciprocal_q: Array) -> Array:
        return np.interp(np.sqrt(reciprocal_q), self.knots, self.standard_errors)


class JointDraws(NamedTuple):
    """Weighted posterior draws of β, with shape (draw_count, d), and of x = 1/q."""

    beta: Array
    reciprocal_q: Array
    weights: Array


# Rao-Blackwellization (Gelfand and Smith, 1990). With L(β, x) the likelihood and π the prior of x,
#
#     p(x | y) / π(x) = E[ L(β, x) / ∫ π(u) L(β, u) du  |  y ],
#
# and the left side is the evidence at x up to a constant. The estimate is a mixture of normalized
# conditional densities, one for each draw of β, so it cannot put mass where the draws have none.
def estimate_log_evidence(
    log_likelihood: Callable[[Array, float], Array],
    prior: ReciprocalQPrior,
    draws: JointDraws,
    *,
    row_count: int,
) -> SampledEvidenceCurve:
    """Estimate the curve from ``draws``. ``log_likelihood(beta, x)`` reads ``row_count`` rows."""
    roots = np.sqrt(draws.reciprocal_q)
    padding = DOMAIN_PADDING * np.ptp(roots)
    first_knot = max(roots.min() - padding, np.sqrt(prior.low))
    last_knot = min(roots.max() + padding, np.sqrt(prior.high))
    with np.errstate(divide="ignore"):
        knot_count = np.log(np.divide(last_knot, first_knot)) / KNOT_LOG_SPACING
    knots = np.linspace(first_knot, last_knot, int(np.clip(knot_count, *KNOT_COUNT_RANGE)))

    def estimate(size: float) -> SampledEvidenceCurve:
        beta, weights = _subsample_by_strata(draws, int(size))
        log_likelihoods = np.column_stack([log_likelihood(beta, knot**2) for knot in knots])
        return _average_conditionals(knots, log_likelihoods, weights, prior)

    residuals_per_draw = len(knots) * row_count
    max_size = min(MAX_RESIDUAL_BUDGET / residuals_per_draw, len(roots))
    size = max(min(INITIAL_RESIDUAL_BUDGET / residuals_per_draw, max_size / 4), MIN_SUBSAMPLE_SIZE)
    curve = estimate(size)
    required_size = min(size * (curve.mean_error / TARGET_SUBSAMPLING_ERROR) ** 2, max_size)
    if required_size > size:
        return estimate(required_size)
    return curve


def _subsample_by_strata(draws: JointDraws, size: int) -> tuple[Array, Array]:
    """One β from each of about ``size`` strata of x, and the strata's probabilities.

    Three quarters of the strata have equal probabilities. The rest divide the tails further.
    """
    from scipy.special import ndtr

    order = np.argsort(draws.reciprocal_q)
    cumulative = np.cumsum(draws.weights[order]) / draws.weights.sum()
    tail_edges = ndtr(np.linspace(-4.5, 4.5, size // 4))
    edges = np.union1d(np.linspace(0, 1, size - size // 4), tail_edges)
    ranks = np.searchsorted(cumulative[:-1], (edges[:-1] + edges[1:]) / 2)
    distinct_ranks, stratum_to_draw = np.unique(ranks, return_inverse=True)
    return draws.beta[order[distinct_ranks]], np.bincount(stratum_to_draw, np.diff(edges))


def _average_conditionals(
    knots: Array, log_likelihoods: Array, weights: Array, prior: ReciprocalQPrior
) -> SampledEvidenceCurve:
    """Normalize each row of ``log_likelihoods``, of shape (draw, knot), and average the rows."""
    from scipy.interpolate import CubicSpline
    from scipy.special import logsumexp

    edges = np.linspace(knots[0], knots[-1], CELL_COUNT + 1)
    midpoints = (edges[:-1] + edges[1:]) / 2
    prior_masses = np.diff(prior.distribution.cdf(edges**2)).clip(np.finfo(float).tiny)
    interpolation = CubicSpline(knots, np.eye(len(knots)))(midpoints)

    log_masses = log_likelihoods @ interpolation.T + np.log(prior_masses)
    peaks = log_masses.max(axis=1, keepdims=True)
    conditionals = np.exp(log_masses - peaks)
    totals = conditionals.sum(axis=1, keepdims=True)
    conditionals /= totals
    log_ratios = log_likelihoods - peaks - np.log(totals)
    log_evidences = logsumexp(log_ratios + np.log(weights)[:, None], axis=0)

    # These standard errors treat the draws as independent, and ignore the gain from strata.
    standard_errors = np.sqrt(weights**2 @ np.expm1(log_ratios - log_evidences) ** 2)
    conditional_means = conditionals @ midpoints**2
    mean = weights @ conditional_means
    variance = weights @ conditionals @ (midpoints**2 - mean) ** 2
    mean_error = np.sqrt(weights**2 @ (conditional_means - mean) ** 2 / variance)
    return SampledEvidenceCurve(knots, log_evidences, standard_errors, float(mean_error))
