"""The test for a spatial median whose residuals lie nearly on a line.

Across that line, the population's median is a mean with the weights 1 / distance, to which every
order of magnitude of the distance contributes equally. A sample's median instead falls on a single
row. So its posterior describes only the nearest rows, and is biased if distant rows differ from
those. The test smooths the norm over the spacing of the rows, which restores the weight of the
distant ones, and requires that fit to lie within the bulk of the posterior.

``benchmarks/dominant_axis.py`` measures the coverage with and without the test.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lqspherical.dirichlet.functional import Functional, solve_draws
from lqspherical.dirichlet.weights import RowWeights
from lqspherical.dirichlet.whitening import compute_nonzero_median
from lqspherical.typing import Array, IndexArray

REASON = (
    "One column's spread dominates the norm, so that the median falls on single rows, and its "
    "region would be too narrow for the other columns. Use affine=True, or give the columns "
    "similar spreads."
)
#: To save its time, the test is skipped if the rows' squared sines to the line have a larger mean
#: than the first value, or a larger sum for each coefficient than the second. They are tuning
#: values, beyond which the study's regions cover without it.
MAX_OFF_AXIS_FRACTION = 0.2
MAX_OFF_AXIS_ROW_COUNT = 30
#: The error of a variance from this many draws is 7%.
PILOT_DRAW_COUNT = 400
#: A region's sd is at least this fraction of each column's spread, to exceed the solver's error.
MIN_RELATIVE_SD = 1e-4
#: The smoothed fit must lie in the region of this probability. At 0.95, up to 18% of the study's
#: samples of one design get a region that misses; at this value, up to 10%.
REGION_PROBABILITY = 0.8


class MedianFit(NamedTuple):
    """A median regression of ``y`` on ``X``. A location has one column of ones.

    Attributes
    ----------
    estimate
        The coefficients over (response, coef).
    functional
        Its draws can be reshaped to (draw, response, coef).
    refit
        Maps responses with one more column, and their rows' positions in ``X``, to their estimate.
    """

    y: Array
    X: Array
    row_weights: RowWeights
    estimate: Array
    functional: Functional
    refit: Callable[[Array, IndexArray], Array]


def has_dominant_axis_bias(fit: MedianFit) -> bool:
    """Return whether some coefficient's region excludes the fit under the smoothed norm."""
    from scipy.special import chdtri

    residuals = fit.y - fit.X @ fit.estimate.T
    is_varying = residuals.any(axis=0)
    if is_varying.sum() < 2:
        return False
    row_count = fit.row_weights.effective_row_count
    max_fraction = min(MAX_OFF_AXIS_FRACTION, MAX_OFF_AXIS_ROW_COUNT * fit.X.shape[1] / row_count)
    if _compute_off_axis_fraction(residuals, fit.row_weights.mean) > max_fraction:
        return False

    draws = solve_draws(
        fit.functional,
        fit.row_weights,
        (),
        chains=1,
        draws=PILOT_DRAW_COUNT,
        random_seed=0,
        cores=1,
        progressbar=False,
    ).reshape(-1, *fit.estimate.shape)
    # Changes of the coefficients become changes of a typical residual, in its column's spreads.
    spreads = np.array([compute_nonzero_median(np.abs(e)) for e in residuals.T[is_varying]])
    column_scales = np.sqrt(np.mean(fit.X**2, axis=0))
    units = spreads[:, None] / column_scales
    deviations = (draws - draws.mean(axis=0))[:, is_varying] / units

    # A location's posterior spans about √n rows.
    changes = (draws - fit.estimate) / spreads.max()
    variance = np.mean(np.sum(changes @ (fit.X.T @ fit.X) * changes, axis=(1, 2))) / len(fit.X)
    width = spreads.max() * np.sqrt(variance / row_count)
    if width == 0:
        return False
    offsets = (_solve_smoothed(fit, width) - draws.mean(axis=0))[is_varying] / units

    max_distance = chdtri(len(spreads), 1 - REGION_PROBABILITY)
    for coefficient_draws, offset in zip(np.moveaxis(deviations, 2, 0), offsets.T, strict=True):
        _, counts = np.unique(coefficient_draws, axis=0, return_counts=True)
        if counts.max() > PILOT_DRAW_COUNT / 2:  # the median is an atom of tied rows
            continue
        if _compute_squared_distance(coefficient_draws, offset) > max_distance:
            return True
    return False


def _compute_off_axis_fraction(residuals: Array, weights: Array) -> float:
    """The mean squared sine of the angle between a residual and the line that minimizes it."""
    sizes = np.abs(residuals).max(axis=1, keepdims=True)
    signs = residuals / np.where(sizes > 0, sizes, 1)
    signs *= np.sqrt(weights / np.vecdot(signs, signs).clip(1))[:, None]
    gram = signs.T @ signs if len(signs) > signs.shape[1] else signs @ signs.T
    return float((np.trace(gram) - np.linalg.eigvalsh(gram)[-1]) / weights.sum())


def _solve_smoothed(fit: MedianFit, width: float) -> Array:
    """Each row enters twice, with a further response of ±``width``, whose fit is 0 by symmetry."""
    positions = np.tile(np.arange(len(fit.y)), 2)
    extra_column = np.repeat([width, -width], len(fit.y))
    return fit.refit(np.column_stack([fit.y[positions], extra_column]), positions)[:-1]


def _compute_squared_distance(deviations: Array, offset: Array) -> float:
    """The squared Mahalanobis distance of ``offset``. The covariance may be singular."""
    _, singular_values, axes = np.linalg.svd(deviations, full_matrices=False)
    variances = singular_values**2 / len(deviations) + MIN_RELATIVE_SD**2
    coordinates = axes @ offset
    remainder = offset - coordinates @ axes
    return float(coordinates**2 @ (1 / variances) + remainder @ remainder / MIN_RELATIVE_SD**2)
