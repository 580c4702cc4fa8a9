"""Starting points for a regression objective that has several local optima."""

import math
from dataclasses import dataclass

import numpy as np

from lqspherical.dirichlet.mm.kernel.least_squares import (
    RegressionArrays,
    compute_residuals,
    draw_elemental_fits,
    solve_weighted_step,
)
from lqspherical.typing import Array, IndexArray

#: Starts are ranked on a subsample of this many rows, or this many per coefficient if that is more.
#: The subsample's fraction of outliers then has a standard error of at most 0.016.
MIN_SUBSAMPLE_SIZE = 1000
SUBSAMPLE_ROWS_PER_COEFFICIENT = 20
#: The subsample also takes each row with this multiple of its leverage as probability, so that it
#: has about this many rows of a rare category, and lacks one with probability exp(−10).
LEVERAGE_SAMPLING_FACTOR = 10
#: With 25% outliers and 20 coefficients, 2,000 elemental subsets include one without outliers with
#: probability 0.998. The minimum is a tuning value, for designs where more would take seconds.
MAX_ELEMENTAL_FIT_COUNT = 2000
MIN_ELEMENTAL_FIT_COUNT = 50
#: The number of subsets up to 14 coefficients. See benchmarks/mm_coverage.py, study "starts".
DEFAULT_ELEMENTAL_FIT_COUNT = 500
#: A tuning value: the limit on subsets × rows × coefficients², which takes about 0.2 seconds.
MAX_OPERATION_COUNT = 1e9
#: Tuning values: a start need only be in the basin of an optimum, so the l₁ fit is approximate.
L1_STEP_COUNT = 15
CONDITIONING_PASS_COUNT = 2
#: In median absolute deviations, which is 2.7 sds of a normal predictor. A tuning value.
MAX_BULK_DISTANCE = 4.0
#: Fits are the same if their fitted values differ by less than this many scales in root mean
#: square. A tuning value: far above the error of a converged fit, and below a posterior sd.
DUPLICATE_DISTANCE = 0.01


@dataclass(frozen=True)
class ConditionedRegression:
    """A regression in coordinates where the bulk of the rows is well conditioned.

    Attributes
    ----------
    arrays
        The columns of X · ``transform``, y / ``y_unit``, and weights that sum to 1.
    transform, y_unit
        A fit b to ``arrays`` has the coefficients ``y_unit * transform @ b``.
    X
        The design matrix as it was given.
    """

    arrays: RegressionArrays
    transform: Array
    y_unit: float
    X: Array

    def to_coefficients(self, fits: Array) -> Array:
        """The coefficients of X, for fits along the last axis."""
        return self.y_unit * fits @ self.transform.T


def condition_regression(y: Array, X: Array, weights: Array) -> ConditionedRegression:
    """Orthonormalize X, which has full rank, with its remote rows shrunk.

    Plain orthonormalization would let a missing-value code such as 1e9 set a column's unit, and
    leave the other rows collinear to rounding error.
    """
    transform = np.diag([1 / compute_typical_size(column) for column in X.T])
    columns = transform.T @ X.T
    for _ in range(CONDITIONING_PASS_COUNT):
        shrunk = columns * np.sqrt(_compute_leverage_weights(columns) / len(y))
        transform = transform @ np.linalg.inv(np.linalg.qr(shrunk.T, mode="r"))
        columns = transform.T @ X.T
    y_unit = compute_typical_size(y)
    arrays = RegressionArrays(columns, y / y_unit, weights / weights.sum())
    return ConditionedRegression(arrays, transform, y_unit, X)


def compute_typical_size(values: Array) -> float:
    """The median of the nonzero absolute values, or 1 if there are none."""
    sizes = np.abs(values[values != 0])
    if len(sizes) == 0:
        return 1.0
    sizes.partition(len(sizes) // 2)
    return float(sizes[len(sizes) // 2])


def _compute_leverage_weights(columns: Array) -> Array:
    squared_norms = np.einsum("ji,ji->i", columns, columns)
    typical = compute_typical_size(squared_norms)
    return typical / np.maximum(squared_norms, typical)


def generate_starts(
    regression: ConditionedRegression, rng: np.random.Generator, fit_count: int | None = None
) -> tuple[RegressionArrays, Array]:
    """A subsample on which to rank starts, and the starts over (start, coefficient).

    The first are the least-squares fit, the l₁ fit, and l₁ fits that discount rows with leverage.
    They serve where there are too many coefficients for any elemental subset to be free of
    outliers. The other ``fit_count`` are elemental fits.
    """
    subsample, rows, uniform_count = _draw_subsample(regression, rng)
    dimension, row_count = subsample.columns.shape
    least_squares = solve_weighted_step(*subsample)
    discounts = [
        np.ones(row_count),
        _compute_leverage_weights(subsample.columns) ** 2,
        *_compute_projection_weights(regression.X[rows]),
    ]
    l1_fits = [_fit_l1(subsample._replace(weights=subsample.weights * x)) for x in discounts]
    if fit_count is None:
        fit_count = _choose_fit_count(row_count, dimension)
    X = np.ascontiguousarray(subsample.columns.T)
    elemental_fits = draw_elemental_fits(X, subsample.y, uniform_count, fit_count, rng)
    return subsample, np.vstack([least_squares, *l1_fits, elemental_fits])


def _compute_projection_weights(X: Array) -> list[Array]:
    """Weights that discount rows which are remote in a column, or along the first principal axis.

    A row's norm misses such rows when there are many columns.
    """
    standardized = standardize_columns(X)
    if standardized.shape[1] == 0:
        return []
    first_axis = np.linalg.eigh(standardized.T @ standardized).eigenvectors[:, -1:]
    weights = []
    for projections in (standardized, standardize_columns(standardized @ first_axis)):
        distances = np.abs(projections).max(axis=1, initial=MAX_BULK_DISTANCE)
        weights.append((MAX_BULK_DISTANCE / distances) ** 6)
    return weights


def standardize_columns(X: Array) -> Array:
    """Deviations from the median over their median size, in the columns where that is not 0."""
    deviations = X - np.median(X, axis=0)
    spreads = np.median(np.abs(deviations), axis=0)
    return deviations[:, spreads > 0] / spreads[spreads > 0]


def _choose_fit_count(row_count: int, dimension: int) -> int:
    # With 25% outliers, all of this many subsets have an outlier with probability exp(−7) < 0.001.
    required = 7 / max(0.75**dimension, 1e-9)
    required = min(max(required, DEFAULT_ELEMENTAL_FIT_COUNT), MAX_ELEMENTAL_FIT_COUNT)
    affordable = MAX_OPERATION_COUNT / (row_count * dimension**2)
    return math.ceil(max(min(required, affordable), MIN_ELEMENTAL_FIT_COUNT))


def _draw_subsample(
    regression: ConditionedRegression, rng: np.random.Generator
) -> tuple[RegressionArrays, IndexArray, int]:
    """The subsample, its row indices, and how many of those, which come first, are uniform."""
    data = regression.arrays
    dimension, row_count = data.columns.shape
    size = max(MIN_SUBSAMPLE_SIZE, SUBSAMPLE_ROWS_PER_COEFFICIENT * dimension)
    if row_count <= size:
        return data, np.arange(row_count), row_count
    leverage = np.einsum("ji,ji->i", data.columns, data.columns) / row_count
    uniform_probability = size / row_count
    probabilities = np.clip(LEVERAGE_SAMPLING_FACTOR * leverage, uniform_probability, 1)
    # Large survey weights are sampled in proportion, or a few rows would dominate the subsample.
    probabilities = np.maximum(probabilities, np.minimum(size * data.weights, 1))
    uniforms = rng.random(row_count)
    is_uniform = uniforms < uniform_probability
    is_added = ~is_uniform & (uniforms < probabilities)
    rows = np.concatenate([np.flatnonzero(is_uniform), np.flatnonzero(is_added)])
    weights = data.weights[rows] / probabilities[rows]
    columns = np.ascontiguousarray(data.columns[:, rows])
    subsample = RegressionArrays(columns, data.y[rows], weights / weights.sum())
    return subsample, rows, int(is_uniform.sum())


def _fit_l1(data: RegressionArrays) -> Array:
    """An approximate l₁ fit, by IRLS with the weights 1 / max(|r|, median |r| / 10)."""
    beta = np.zeros(len(data.columns))
    for _ in range(L1_STEP_COUNT):
        residuals = compute_residuals(data, beta)
        sizes = np.maximum(np.abs(residuals), compute_typical_size(residuals) / 10)
        beta += solve_weighted_step(data.columns, residuals, data.weights / sizes)
    return beta


def select_distinct_fits(fits: Array, scales: Array, order: IndexArray) -> IndexArray:
    """The indices in ``order`` of the fits that do not duplicate an earlier one."""
    selected: list[int] = []
    for index in order:
        distances = np.linalg.norm(fits[selected] - fits[index], axis=1)
        if np.all(distances > DUPLICATE_DISTANCE * scales[index]):
            selected.append(index)
    return np.array(selected, dtype=np.intp)
