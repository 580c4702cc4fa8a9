"""The separate modes of an interval posterior.

For q ≥ 1 the likelihood is log-concave in (τβ, τ) (Pratt, 1981), so only the prior can add a mode.
For q < 1, a fit has a mode at each cluster of responses, and under coarse rounding near each
boundary between two cells, where the cusp of the error density divides its mass between them. These
are found by scanning the density along lines that shift one group or tilt one slope.
"""

import itertools
from dataclasses import replace

import numpy as np

from lqspherical.exceptions import MultimodalPosteriorError
from lqspherical.marginal.exponent import ReciprocalQPrior
from lqspherical.marginal.interval.approximation import (
    NormalApproximation,
    StartingPoint,
    continue_to_q,
    find_mode,
    initialize_approximation,
)
from lqspherical.marginal.interval.data import IntervalRows
from lqspherical.marginal.interval.likelihood import IntervalLikelihood
from lqspherical.priors import CoefficientPrior
from lqspherical.typing import Array

#: A mode is negligible if it adds under this fraction of the variance, which changes the sd by
#: 0.001. That leaves a factor of 10 for the error of Laplace's approximation.
MAX_ADDED_VARIANCE = 0.002

# The rest are tuning values.
#: Two modes are separate if the log density between them falls this far below both, or if their
#: widths differ by this factor. Nearer modes lie within the reach of one proposal.
MAX_BARRIER_DEPTH = 3.0
MAX_WIDTH_RATIO = 30.0
#: Beyond about this many sds of the first proposal, even this barrier separates two modes.
_PROPOSAL_RADIUS = 4.0
_MIN_DEPTH = 0.3
_MAX_SCAN_COUNT = 40
#: The fraction of a prior's draws whose shortest range locates its highest peak.
_PEAK_FRACTION = 0.05
#: The shifts of a scan, in cells and in mean absolute residuals, and its increments of log τ.
_CELL_SHIFTS = np.linspace(0, 1.6, 17)
_ERROR_SHIFTS = np.geomspace(0.1, 20, 30)
_LOG_TAU_INCREMENTS = (0.0, 1.0)
#: A peak of a scan must rise this far above the log density on the way to it.
_MIN_PROMINENCE = 1.0
#: If q is unknown, other modes are sought when the first has a q below this.
_MAX_MULTIMODAL_Q = 1.25
_PATH_POINT_COUNT = 21


def find_modes(
    likelihood: IntervalLikelihood,
    prior: CoefficientPrior | None,
    q: float | ReciprocalQPrior,
    start: StartingPoint | None = None,
) -> list[NormalApproximation]:
    """Approximate the posterior at each separate mode that matters, the heaviest first.

    If there are several, their targets differ only by a translation. Given ``start``, the result
    is the mode that is nearest to it. Raises ``MultimodalPosteriorError`` if the prior adds a mode.
    """
    initial = initialize_approximation(likelihood, prior, start)
    first = continue_to_q(initial, q)
    if start is not None:
        return [first]
    if prior is not None:
        first = _select_dominant_mode(first, continue_to_q(_move_to_prior_peak(initial), q))
    if not _has_cusp(first):
        return [first]
    modes = _search_modes(first)
    if len(modes) > 1:
        return modes
    return [replace(first, target=replace(first.target, origin=modes[0].target.origin))]


def _move_to_prior_peak(approximation: NormalApproximation) -> NormalApproximation:
    """Start each coefficient that has a proper prior at that prior's highest peak."""
    target = approximation.target
    assert target.prior is not None
    draws = np.sort(target.prior.to_unconstrained(target.prior.draws), axis=0)
    window = int(_PEAK_FRACTION * len(draws))
    origin = target.origin.copy()
    scale = approximation.scale.copy()
    for index in np.flatnonzero(~target.prior.flat):
        ranges = draws[window:, index] - draws[:-window, index]
        origin[index] = draws[ranges.argmin() + window // 2, index]
        scale[index] *= min(1, ranges.min() / np.linalg.norm(scale[index]))
    return NormalApproximation(replace(target, origin=origin), scale)


def _select_dominant_mode(
    first: NormalApproximation, second: NormalApproximation
) -> NormalApproximation:
    """The approximation with more mass. Raises if the other is separate and not negligible."""
    main, other = sorted([first, second], key=lambda mode: -mode.log_mass)
    if _is_negligible(other, main):
        return main
    width_ratios = np.linalg.svdvals(np.linalg.solve(main.scale, other.scale))
    differ_in_width = np.abs(np.log(width_ratios)).max() > np.log(MAX_WIDTH_RATIO)
    has_barrier = compute_barrier_depth(main, other) > MAX_BARRIER_DEPTH
    if differ_in_width or (has_barrier and not _has_cusp(main)):
        raise MultimodalPosteriorError(
            "The posterior has two separate modes, because prior conflicts with the data or has "
            "several peaks. Use a wider prior with one peak; or fit each part of a mixture, and "
            "weight the fits by their log_evidence()."
        )
    return main


def _is_negligible(other: NormalApproximation, main: NormalApproximation) -> bool:
    offset = other.target.origin - main.target.origin
    squared_distance = np.sum(np.linalg.solve(main.scale, offset) ** 2)
    log_added_variance = other.log_mass - main.log_mass + np.log1p(squared_distance)
    return bool(log_added_variance < np.log(MAX_ADDED_VARIANCE))


def compute_barrier_depth(first: NormalApproximation, second: NormalApproximation) -> float:
    """How far the log density falls below both ends, on the segment between two modes."""
    target = _remove_scaling(first).target
    path = np.outer(np.linspace(0, 1, _PATH_POINT_COUNT), second.target.origin - target.origin)
    log_densities = target.log_density(path)
    return float(log_densities[[0, -1]].min() - log_densities.min())


def _remove_scaling(mode: NormalApproximation) -> NormalApproximation:
    """The same approximation in coordinates that are a translation of (b, s, z)."""
    exponents = np.zeros(mode.target.coefficient_count)
    return replace(mode, target=replace(mode.target, scale_exponents=exponents))


def _has_cusp(mode: NormalApproximation) -> bool:
    """Whether q is below 1; or if it is unknown, whether it is likely to be."""
    target = mode.target
    if not isinstance(target.q, ReciprocalQPrior):
        return target.q < 1
    reciprocal_q = target.to_parameters(np.zeros((1, len(mode.scale)))).reciprocal_q[0]
    return bool(target.q.min_q < 1 and reciprocal_q > 1 / _MAX_MULTIMODAL_Q)


def _search_modes(first: NormalApproximation) -> list[NormalApproximation]:
    """Scan from each mode that is not negligible, until the scans find no new one."""
    directions = _compute_scan_directions(first.target.likelihood.rows)
    modes = [find_mode(_remove_scaling(first))]
    unscanned = modes.copy()

    def are_connected(one: NormalApproximation, other: NormalApproximation) -> bool:
        offset = np.linalg.solve(first.scale, one.target.origin - other.target.origin)
        is_near = np.linalg.norm(offset) < _PROPOSAL_RADIUS + np.sqrt(len(offset))
        return compute_barrier_depth(one, other) < (MAX_BARRIER_DEPTH if is_near else _MIN_DEPTH)

    for _ in range(_MAX_SCAN_COUNT):
        modes.sort(key=lambda mode: -mode.log_mass)
        relevant = [mode for mode in modes if not _is_negligible(mode, modes[0])]
        unscanned = [mode for mode in relevant if mode in unscanned]
        if not unscanned:
            return relevant
        for start in _find_peaks(unscanned.pop(0), directions):
            if any(are_connected(start, x) and start.log_peak < x.log_peak for x in modes):
                continue
            candidate = find_mode(start)
            connected = [mode for mode in modes if are_connected(candidate, mode)]
            # Newton's method can stop at a saddle point, which a higher neighbor replaces.
            if all(candidate.log_peak > mode.log_peak + _MIN_PROMINENCE for mode in connected):
                modes = [mode for mode in modes if mode not in connected] + [candidate]
                unscanned.append(candidate)
    raise MultimodalPosteriorError(
        f"The posterior has more than {_MAX_SCAN_COUNT} separate modes, which q < 1 gives it when "
        "the responses form clusters. Use q >= 1."
    )


def _compute_scan_directions(rows: IntervalRows) -> Array:
    """Changes of β that shift by 1 all rows, a dummy's rows or a large group, or that tilt the fit.

    A tilt is along one covariate, about its median, and is 1 at its median absolute deviation.
    """
    is_dummy = np.all((rows.X == 0) | (rows.X == 1), axis=0)
    dummies = np.column_stack([np.ones(len(rows.X)), rows.X[:, is_dummy]])
    groups = np.unique(dummies, axis=0, return_inverse=True)[1].ravel()
    largest = np.argsort(-np.bincount(groups, rows.counts))[: dummies.shape[1]]
    deviations = rows.X[:, ~is_dummy] - np.median(rows.X[:, ~is_dummy], axis=0)
    deviations = deviations[:, deviations.any(axis=0)]
    units = np.nanmedian(np.where(deviations != 0, np.abs(deviations), np.nan), axis=0)
    changes = np.column_stack([dummies, groups[:, None] == largest, deviations / units])
    distinct = np.array(list({column.tobytes(): column for column in changes.T}.values()))
    roots = np.sqrt(rows.counts)[:, None]
    return np.linalg.lstsq(rows.X * roots, distinct.T * roots)[0].T


def _find_peaks(mode: NormalApproximation, directions: Array) -> list[NormalApproximation]:
    """Starting points at the prominent local maxima of the density along each direction."""
    target = mode.target
    rows = target.likelihood.rows
    d = target.coefficient_count
    beta = target.to_parameters(np.zeros((1, len(mode.scale)))).beta
    cell_width = np.median((rows.upper - rows.lower)[rows.is_bounded])
    error_size = np.mean(np.abs(rows.midpoints - rows.X @ beta[0]))
    shifts = np.union1d(_CELL_SHIFTS * cell_width, _ERROR_SHIFTS * error_size)
    starts = []
    for direction, increment in itertools.product([*directions, *-directions], _LOG_TAU_INCREMENTS):
        shifted = beta + np.outer(shifts, direction)
        if target.prior is not None:
            with np.errstate(all="ignore"):
                shifted = target.prior.to_unconstrained(shifted)
        points = np.zeros((len(shifts), len(mode.scale)))
        points[:, :d] = shifted - target.origin[:d]
        points[:, d] = increment
        values = target.log_density(points)
        is_peak = (values >= np.r_[np.inf, values[:-1]]) & (values >= np.r_[values[1:], np.inf])
        is_peak &= values > np.minimum.accumulate(values) + _MIN_PROMINENCE
        starts += [replace(mode, target=target.move_origin(x)[0]) for x in points[is_peak]]
    return starts
