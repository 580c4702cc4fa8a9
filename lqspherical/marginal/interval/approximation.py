"""A normal approximation of the interval posterior, by Newton's method and continuation in q.

The Hessian is a central difference of gradients one posterior sd apart. At that step it averages
over the cusps of small q and the steep edges of large q, where the exact Hessian is misleading.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lqspherical.exceptions import NotConverged
from lqspherical.marginal.exponent import ReciprocalQPrior
from lqspherical.marginal.interval.likelihood import IntervalLikelihood
from lqspherical.marginal.interval.target import IntervalTarget, compute_log_mean_error
from lqspherical.priors import CoefficientPrior
from lqspherical.typing import Array

# These are tuning values. Importance weights correct the approximation, so they affect only time.
_MAX_ITERATIONS = 100
#: An iteration that raises the log density by less than this has stalled.
_MIN_GAIN = 0.1
_MAX_STALLED_ITERATIONS = 6
#: The scale has converged when the log of every whitened curvature is within this of 0.
_LOG_CURVATURE_TOLERANCE = 0.25
#: The largest factor by which an iteration changes a scale.
_MAX_SCALE_FACTOR = 4.0
_STEP_LENGTHS = np.array([1 / 256, 1 / 16, 1 / 4, 1 / 2, 1, 2, 4, 16, 64])
_LOG_SCALE_STEPS = np.geomspace(1e-4, 8, 12)
#: The ratio of successive exponents in the continuation.
_Q_RATIO = 4.0
#: About n/q rows lie beyond the edges of the uniform distribution. At this multiple of n, the
#: posterior is therefore close to that of q = ∞.
_MAX_Q_PER_ROW = 8
#: At q = ∞, this fraction of so many draws from the approximation must have a positive density.
_MIN_SUPPORTED_FRACTION = 0.4
_PROBE_COUNT = 50


class StartingPoint(NamedTuple):
    """Where the search for a mode begins."""

    beta: Array
    log_tau: float


@dataclass(frozen=True, eq=False)
class NormalApproximation:
    """The points of ``target`` are about ``scale @ z``, where z is standard normal."""

    target: IntervalTarget
    scale: Array

    @cached_property
    def log_peak(self) -> float:
        return float(self.target.log_density(np.zeros((1, len(self.scale))))[0])

    @cached_property
    def log_mass(self) -> float:
        """Laplace's approximation of the log evidence, up to a constant."""
        return self.log_peak + float(np.linalg.slogdet(self.scale).logabsdet)


def initialize_approximation(
    likelihood: IntervalLikelihood,
    prior: CoefficientPrior | None = None,
    start: StartingPoint | None = None,
) -> NormalApproximation:
    """The normal linear model for the midpoints, with a normal distribution for the prior."""
    rows = likelihood.rows
    d = rows.X.shape[1]
    log_mean_error = float(compute_log_mean_error(np.array(0.5)))
    beta, log_tau = start or StartingPoint(rows.least_squares.coefficients, -np.log(rows.spread))
    root = rows.least_squares.r_factor * np.exp(log_tau)
    scale_exponents = np.ones(d)
    if prior is not None:
        low, median, high = np.quantile(prior.to_unconstrained(prior.draws), [0.16, 0.5, 0.84], 0)
        with np.errstate(all="ignore"):
            beta = prior.to_unconstrained(beta[None])[0]
        beta = np.where(np.isfinite(beta), beta, median)
        prior_root = np.diag(np.divide(2, high - low, out=np.zeros(d), where=~prior.flat))
        slopes = np.exp(prior.log_slopes(beta[None]))
        root = np.vstack([root * slopes, prior_root])
        # κ is the fraction of the prior variance that the uncensored rows remove, which is 1 minus
        # the leverage of the prior's row.
        bounded = (rows.X * np.sqrt(rows.counts)[:, None])[rows.is_bounded]
        basis = np.linalg.qr(np.vstack([prior_root, bounded * slopes * np.exp(log_tau)])).Q
        scale_exponents -= np.vecdot(basis[:d], basis[:d]) * ~prior.flat
    scale = np.eye(d + 1) / np.sqrt(rows.counts[rows.is_bounded].sum())
    scale[:d, :d] = np.linalg.inv(np.linalg.qr(root, mode="r"))
    origin = np.r_[beta, log_tau - log_mean_error]
    return NormalApproximation(
        IntervalTarget(likelihood, prior, 2.0, origin, scale_exponents), scale
    )


def continue_to_q(
    approximation: NormalApproximation, q: float | ReciprocalQPrior
) -> NormalApproximation:
    """Follow the mode from q=2, where the log likelihood is smooth and concave, to ``q``."""
    approximation = find_mode(approximation)
    if isinstance(q, ReciprocalQPrior):
        return find_mode(_add_q_coordinate(approximation, q))

    def move_to(exponent: float) -> NormalApproximation:
        target = replace(approximation.target, q=exponent)
        return find_mode(NormalApproximation(target, approximation.scale))

    if q < 1:
        # The differences are noisy at cusps, and the wider scale of q=1 covers nearby modes.
        approximation = move_to(1.0)
        return NormalApproximation(move_to(q).target, approximation.scale)
    last_q = min(q, _MAX_Q_PER_ROW * approximation.target.likelihood.rows.counts.sum())
    current_q = 2.0
    while current_q != last_q:
        current_q = min(_Q_RATIO * current_q, last_q)
        approximation = move_to(current_q)
    approximation = NormalApproximation(replace(approximation.target, q=q), approximation.scale)
    return _move_into_support(approximation) if q == np.inf else approximation


def _move_into_support(approximation: NormalApproximation) -> NormalApproximation:
    """Lower τ until enough draws have a positive density. At q = ∞ the mode is on the boundary."""
    target = approximation.target
    scale = approximation.scale
    probes = np.random.default_rng(0).standard_normal((_PROBE_COUNT, len(scale))) @ scale.T
    step = -np.linalg.norm(scale[-1]) * np.eye(len(scale))[-1]
    for _ in range(_MAX_ITERATIONS):
        if np.isfinite(target.log_density(probes)).mean() >= _MIN_SUPPORTED_FRACTION:
            break
        target, _ = target.move_origin(step)
    return NormalApproximation(target, scale)


def _add_q_coordinate(
    approximation: NormalApproximation, q_prior: ReciprocalQPrior
) -> NormalApproximation:
    """Append z, at q=2 or at the nearest value in the bulk of the prior."""
    from scipy.linalg import block_diag
    from scipy.special import ndtri

    reciprocal_q = np.clip(0.5, *q_prior.distribution.ppf(np.array([0.1, 0.9])))
    z = ndtri((reciprocal_q - q_prior.low) / (q_prior.high - q_prior.low))
    target = replace(approximation.target, q=q_prior, origin=np.r_[approximation.target.origin, z])
    return NormalApproximation(target, block_diag(approximation.scale, approximation.scale[-1, -1]))


def find_mode(approximation: NormalApproximation) -> NormalApproximation:
    """Newton's method, with the origin moved to each iterate."""
    target = approximation.target
    scale = approximation.scale
    dimension = len(scale)
    scale_axis = np.eye(dimension)[target.coefficient_count]
    steps = np.outer(np.r_[-_LOG_SCALE_STEPS, _LOG_SCALE_STEPS], scale_axis)
    stalled_count = 0
    is_scale_converged = False
    for _ in range(_MAX_ITERATIONS):
        candidates = np.vstack([np.zeros(dimension), steps])
        log_densities = target.log_density(candidates)
        if log_densities.max() == -np.inf:
            raise NotConverged("The posterior density is 0 at every starting point.")
        target, factors = target.move_origin(candidates[log_densities.argmax()])
        scale = scale * factors[:, None]
        is_stalled = log_densities.max() - log_densities[0] < _MIN_GAIN
        stalled_count = stalled_count + 1 if is_stalled else 0
        if (is_stalled and is_scale_converged) or stalled_count > _MAX_STALLED_ITERATIONS:
            break

        probes = np.vstack([np.zeros(dimension), scale.T, -scale.T])
        gradients = target.gradient(probes) @ scale
        if not np.all(np.abs(gradients) < np.sqrt(np.finfo(float).max)):
            scale = scale / _MAX_SCALE_FACTOR
            stalled_count = 0
            continue
        differences = (gradients[dimension + 1 :] - gradients[1 : dimension + 1]) / 2
        curvatures, axes = np.linalg.eigh((differences + differences.T) / 2)
        curvatures = np.maximum(np.abs(curvatures), _MAX_SCALE_FACTOR**-2)

        # The mean gradient of the probes is the better guide among cusps, and the exact one near
        # a steep edge. The line search tries both.
        guides = np.array([gradients[0], gradients[1:].mean(axis=0)])
        directions = (guides @ axes / curvatures) @ (scale @ axes).T
        steps = np.multiply.outer(_STEP_LENGTHS, directions).reshape(-1, dimension)

        is_scale_converged = bool(np.abs(np.log(curvatures)).max() < _LOG_CURVATURE_TOLERANCE)
        if np.abs(np.log(curvatures)).max() >= 2 * np.log(_MAX_SCALE_FACTOR):
            stalled_count = min(stalled_count, 2)
        damping = 1 / max(stalled_count - 1, 1)  # stops the scale from oscillating
        stretches = np.minimum(curvatures, _MAX_SCALE_FACTOR**2) ** (-damping / 2)
        scale = scale @ (axes * stretches) @ axes.T
    return NormalApproximation(target, scale)
