"""Tests for modes that a prior makes. The chains would find only one of them, so these raise."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lqspherical.data.labels import format_labels
from lqspherical.exceptions import MultimodalPosteriorError
from lqspherical.marginal.multimodality import MIN_BARRIER_DEPTH, compute_max_barrier_depth
from lqspherical.marginal.target import Target
from lqspherical.mcmc.density import LogDensity
from lqspherical.mcmc.smc import SMCSampler
from lqspherical.numerics.multivariate_t import MultivariateT
from lqspherical.typing import Array

#: A missed mode matters if it adds this fraction to the variance, and so 0.01 to the sd.
MAX_MISSED_VARIANCE = 0.02

# The rest are tuning values, which trade missed modes against rejections of ordinary priors.
IMPORTANCE_DRAW_COUNT = 2000
#: A point is missed if the posterior exceeds the chains' fitted t there by this factor ...
MIN_MISSED_DENSITY_RATIO = 1000
#: ... and a barrier of this depth lies before it. A long shoulder is not a second mode.
MIN_MISSED_BARRIER_DEPTH = 0.3
#: Beyond this kurtosis, the variance depends on a region too improbable for the chains to find.
MAX_KURTOSIS = 25
#: A profile's bulk omits this probability in each tail.
TAIL_PROBABILITY = 1e-3
#: A peak is narrow if it exceeds the mean density around it by this factor; by half of it, if the
#: prior alone already has such a peak. It matters if it has more than this probability.
MAX_PEAK_RATIO = 6
MAX_PEAK_PROBABILITY = 2e-3


class _ImportanceSample(NamedTuple):
    points: Array
    log_densities: Array
    log_weights: Array


def select_dominant_mode(
    run_tempering: Callable[[MultivariateT], SMCSampler],
    from_likelihood: MultivariateT | None,
    from_prior: MultivariateT,
    compute_barrier_depths: Callable[[Array, Array], Array],
    rng: np.random.Generator,
) -> SMCSampler:
    """Temper from the likelihood, and from the prior too if they conflict; keep the heavier mode.

    It raises if another mode matters. ``compute_barrier_depths(start, ends)`` gives the depth of
    the barrier between one point and each of several.
    """
    if from_likelihood is None:
        return run_tempering(from_prior)
    dimension = len(from_likelihood.centre)
    first = run_tempering(from_likelihood)
    # A draw from the prior has a squared distance of about `dimension`.
    if from_prior.squared_distance(from_likelihood.centre[None])[0] < 4 * dimension + 10:
        return first
    samplers = [first, run_tempering(from_prior)]

    def draw_importance_sample(proposal: MultivariateT) -> _ImportanceSample:
        points = proposal.draw(IMPORTANCE_DRAW_COUNT, rng)
        log_densities = first.kernel.density.evaluate_target(points)
        log_weights = log_densities - proposal.log_density(points) - np.log(len(points))
        return _ImportanceSample(points, log_densities, log_weights)

    samples = [draw_importance_sample(sampler.approximation) for sampler in samplers]
    log_masses = np.array([np.logaddexp.reduce(sample.log_weights) for sample in samples])
    minor, dominant = (samplers[index] for index in np.argsort(log_masses))
    log_total = log_masses.max()
    fitted = dominant.approximation
    min_distance = max(10 * dimension, fitted.squared_distance(dominant.points).max())

    for proposal in (from_likelihood, minor.approximation):
        points, log_densities, log_weights = draw_importance_sample(proposal)
        distances = fitted.squared_distance(points)
        log_ratios = log_densities - log_total - fitted.log_density(points)
        is_missed = (log_ratios > np.log(MIN_MISSED_DENSITY_RATIO)) & (distances > min_distance)
        if not is_missed.any():
            continue
        depths = compute_barrier_depths(fitted.centre, points[is_missed])
        is_missed[is_missed] = ~(depths < MIN_MISSED_BARRIER_DEPTH)  # NaN counts as a barrier
        log_variance_terms = log_weights - log_total + np.log1p(distances)
        if np.logaddexp.reduce(log_variance_terms[is_missed]) > np.log(MAX_MISSED_VARIANCE):
            raise MultimodalPosteriorError(
                "The posterior has two separate modes, because prior conflicts with the data, "
                "and MCMC cannot determine their masses. Use a wider prior."
            )
    return dominant


class _Profile(NamedTuple):
    """Points along which one coefficient rises, its unconstrained values, and the log prior."""

    points: Array
    grid: Array
    log_prior: Array


@np.errstate(all="ignore")
def validate_unimodality(
    target: Target, draws: Array, log_norm: LogDensity, from_likelihood: MultivariateT | None
) -> None:
    """Raise if the prior of any coefficient gives its profile separate or very narrow modes.

    The profile follows that coefficient over its prior's range, while the others compensate in the
    fit. Those that the approximate ``draws`` show to be determined by their priors stay fixed.
    """
    center = draws[len(draws) // 2]
    sds = draws.std(axis=0)
    is_fixed = ~target.is_flat
    if from_likelihood is None:
        precision_root = target.least_squares.r_factor / target.least_squares.residuals.std()
    else:
        precision_root = from_likelihood.inverse_scale
        is_fixed &= sds < from_likelihood.margin_scales / 2
    penalties = np.vstack([precision_root * sds, np.diag(is_fixed)])

    for index in np.flatnonzero(~target.is_flat):
        profile = _build_profile(target, int(index), draws, center, from_likelihood)
        chords = np.interp(profile.grid[1::2], profile.grid[::2], profile.log_prior[::2])
        if np.all(chords <= profile.log_prior[1::2] + 1e-6):
            continue  # a log-concave prior makes no mode of its own

        points = profile.points
        is_other = np.arange(target.d) != index
        compensation = np.linalg.lstsq(penalties[:, is_other], -penalties[:, index])[0]
        standardized = (points[:, index] - center[index]) / sds[index]
        points[:, is_other] += np.outer(standardized, compensation * sds[is_other])
        log_likelihood = -target.n * log_norm(points)
        center_index = int(np.searchsorted(points[:, index], center[index]))
        if _is_split_by_prior(profile, log_likelihood, center_index, target.tail_index):
            columns = target.design.columns
            name = format_labels(columns.names[[index]] if columns else ["mu"])
            raise MultimodalPosteriorError(
                f"The prior of {name} splits the posterior into separate or very narrow modes, "
                "and MCMC cannot determine their masses. Fit each component of the prior by "
                "itself, and weight the fits by their log_evidence(); or use a smoother prior."
            )


def _build_profile(
    target: Target, index: int, draws: Array, center: Array, from_likelihood: MultivariateT | None
) -> _Profile:
    """A grid that resolves the prior, its densest parts, the draws and the likelihood."""
    prior = target.prior
    assert prior is not None
    prior_draws = np.sort(prior.draws[:, index])
    densest = prior_draws[1:-1][np.argsort(prior_draws[2:] - prior_draws[:-2])[:10]]
    parts = [prior_draws[::10], densest, draws[::8, index]]
    if from_likelihood is not None:
        offsets = from_likelihood.margin_scales[index] * np.arange(-9, 9, 0.5)
        parts.append(from_likelihood.centre[index] + offsets)
    values = np.unique(np.concatenate(parts))
    midpoints = (values[1:] + values[:-1]) / 2

    points = np.tile(center, (len(values) + len(midpoints), 1))
    points[:, index] = np.sort(np.concatenate([values, midpoints]))
    unconstrained = prior.to_unconstrained(points)
    log_prior = prior.log_density(points) + prior.log_slopes(unconstrained)[:, index]
    in_support = np.isfinite(log_prior + unconstrained[:, index])
    return _Profile(points[in_support], unconstrained[in_support, index], log_prior[in_support])


def _is_split_by_prior(
    profile: _Profile, log_likelihood: Array, center_index: int, tail_index: float
) -> bool:
    grid = profile.grid
    is_prior_multimodal = _is_multimodal(grid, profile.log_prior, center_index)
    if not is_prior_multimodal and _is_multimodal(grid, log_likelihood, center_index):
        return False  # the modes are the likelihood's, between which the chains jump
    log_posterior = profile.log_prior + log_likelihood
    if tail_index > 4:  # the kurtosis exists
        max_kurtosis = max(MAX_KURTOSIS, 2 * _compute_kurtosis(grid, log_likelihood))
        if _compute_kurtosis(grid, log_posterior) > max_kurtosis:
            return True
    return _is_multimodal(grid, log_posterior, center_index, use_range_as_scale=is_prior_multimodal)


def _compute_kurtosis(grid: Array, log_densities: Array) -> float:
    masses = np.exp(log_densities - log_densities.max()) * np.gradient(grid)
    squares = (grid - np.average(grid, weights=masses)) ** 2
    return float(np.average(squares**2, weights=masses) / np.average(squares, weights=masses) ** 2)


def _is_multimodal(
    grid: Array, log_densities: Array, center_index: int, *, use_range_as_scale: bool = False
) -> bool:
    """Whether a density has a deep barrier or a narrow peak, in its bulk or up to the center.

    Narrow is relative to the sd. With ``use_range_as_scale`` it is relative to the bulk's range,
    which also detects the peak of a Cauchy distribution.
    """
    densities = np.exp(log_densities - log_densities.max())
    densities /= np.trapezoid(densities, grid)
    masses = densities * np.gradient(grid)
    cumulative = np.cumsum(masses)
    first, last = np.searchsorted(
        cumulative / masses.sum(), [TAIL_PROBABILITY, 1 - TAIL_PROBABILITY]
    )
    bulk = slice(min(first, center_index), max(last, center_index) + 1)
    if compute_max_barrier_depth(log_densities[bulk]) > MIN_BARRIER_DEPTH:
        return True

    if use_range_as_scale:
        radius = float(np.ptp(grid[bulk])) / 6
        max_ratio = MAX_PEAK_RATIO / 2
    else:
        radius = float(np.cov(grid[bulk], aweights=masses[bulk] + 1e-300, ddof=0)) ** 0.5 / 2
        max_ratio = MAX_PEAK_RATIO
    below, above = np.interp([grid - radius, grid + radius], grid, cumulative)
    is_peak = densities > max_ratio * (above - below) / (2 * radius)
    return bool(masses[is_peak].sum() > MAX_PEAK_PROBABILITY)
