"""Whether rounding harms the exact-data posterior, by the fraction of rows tied on one fit."""

from typing import NamedTuple

import numpy as np

from lqspherical.data.design import Design
from lqspherical.data.reader import read_design
from lqspherical.data.rounding import infer_resolution
from lqspherical.exceptions import (
    UnsupportedDataError,
)
from lqspherical.marginal.interval.exponents import select_exponent
from lqspherical.marginal.interval.thresholds import (
    get_max_student_tied_fraction,
    get_max_tied_fraction,
)
from lqspherical.numerics.lq import compute_row_log_norms
from lqspherical.typing import Array

#: Rows within this many steps of the l₁ fit are tied on it. It is a tuning value, which must be
#: well above the smoothing of that fit, ``_FIT_SMOOTHING`` steps.
_TIE_RADIUS = 0.05
_FIT_SMOOTHING = 1e-3
_FIT_ITERATIONS = 60
#: The least-squares residuals of tied rows may spread over several cells. A tuning value, which
#: trades time on finely rounded data against ties that gross outliers could hide.
_CELL_COUNT_MARGIN = 8


class Rounding(NamedTuple):
    """Harmful rounding. ``step`` is on the scale of the data."""

    step: float
    tied_fraction: float
    max_tied_fraction: float
    q: float


def find_harmful_rounding(design: Design, exponents: Array, nu: float | None) -> Rounding | None:
    """Compare the tied fraction with the threshold for the rows that determine a coefficient."""
    is_uncensored = design.is_observed.copy()
    if design.bounds is not None:
        is_uncensored &= ~design.bounds.is_censored
        if design.resolution is None:
            is_uncensored &= design.bounds.is_exact
    step = infer_resolution(design.raw_response[is_uncensored])
    if not step:
        return None
    is_uncensored = is_uncensored[design.is_observed]
    try:
        widths = _compute_cell_widths(design, step)
    except UnsupportedDataError:  # the transformation has no direction, so the cells are unknown
        return None
    fit = design.least_squares
    row_count, coefficient_count = design.observed[1].shape
    # A group's mean is determined by its own rows, whose number is the reciprocal leverage.
    effective_count = 1 / np.median(np.vecdot(fit.q_factor, fit.q_factor)).clip(1 / row_count)
    if design.counts is not None:
        effective_count *= design.counts.mean()

    def get_threshold(q: float) -> float:
        if nu is None:
            return get_max_tied_fraction(q, effective_count)
        return get_max_student_tied_fraction(nu, effective_count)

    # No fit has more ties than the fullest cell of residuals, so fine rounding needs no l₁ fit.
    lowest_threshold = min(get_threshold(exponents.min()), get_threshold(exponents.max()))
    cell_counts = np.unique_counts(np.floor(fit.residuals / widths)).counts
    if _CELL_COUNT_MARGIN * cell_counts.max() < lowest_threshold * row_count:
        return None

    residuals = _compute_l1_residuals(fit.q_factor, fit.residuals, float(np.median(widths)))
    q = 2.0 if nu is not None else select_exponent(design, exponents, residuals)
    if q > 2:
        tied_fraction = _compute_central_probability(fit.residuals, float(np.median(widths)), q)
    else:
        distances = np.abs(residuals / widths)[is_uncensored]
        # Rows whose fitted values are spread over the cell fall in the radius by chance.
        chance_count = 2 * _TIE_RADIUS * np.sum(distances < 0.5)
        tied_count = (np.sum(distances < _TIE_RADIUS) - chance_count) / (1 - 2 * _TIE_RADIUS)
        tied_fraction = (tied_count - coefficient_count) / (row_count - coefficient_count)
    if tied_fraction <= get_threshold(q):
        return None
    return Rounding(step, float(tied_fraction), get_threshold(q), q)


def _compute_cell_widths(design: Design, step: float) -> Array:
    """The width of each observed row's cell, on the scale of the transformed response."""
    if np.array_equal(design.raw_response, design.y, equal_nan=True):
        return np.full(design.is_observed.sum(), step)
    bounds = read_design(design, resolution=step, allow_bounds=True).bounds
    assert bounds is not None
    widths = (bounds.upper - bounds.lower)[design.is_observed]
    is_cell = np.isfinite(widths) & (widths > 0)
    return np.where(is_cell, widths, np.median(widths[is_cell]))


def _compute_l1_residuals(basis: Array, residuals: Array, width: float) -> Array:
    """The residuals of the l₁ fit on the columns of ``basis``, by reweighted least squares."""
    for _ in range(_FIT_ITERATIONS):
        weighted = basis.T / np.maximum(np.abs(residuals), _FIT_SMOOTHING * width)
        change = basis @ np.linalg.lstsq(weighted @ basis, weighted @ residuals)[0]
        residuals = residuals - change
        if np.abs(change).max() < _FIT_SMOOTHING * width:
            break
    return residuals


def _compute_central_probability(residuals: Array, width: float, q: float) -> float:
    """The probability of a cell at the mode, under the fitted exponential power distribution.

    Above q=2 the harm comes from the ties at the edges, which this measures in the table's unit.
    """
    from scipy.special import gamma, gammainc

    log_norm = compute_row_log_norms(np.abs(residuals)[None], q)[0]
    if q > len(residuals):  # the distribution is close to uniform, and the power would underflow
        return min(width / (2 * np.exp(log_norm) * gamma(1 + 1 / q)), 1.0)
    scale = np.exp(log_norm) * (q / len(residuals)) ** (1 / q)
    linear = width / (2 * scale * gamma(1 + 1 / q))
    return float(gammainc(1 / q, (width / (2 * scale)) ** q) or linear)
