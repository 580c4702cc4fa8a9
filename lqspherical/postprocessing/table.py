"""The table that every summary returns, computed from draws or from an exact distribution."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from lqspherical.postprocessing.calibration import Assessment
from lqspherical.typing import Array, IndexArray

COLUMNS = ["mean", "sd", "median", "lower", "upper", "p_positive"]
_CORRECTED_COLUMNS = slice(COLUMNS.index("lower"), None)
#: The column that explains the NaN rows of a table. It is present only if there are some.
REASON_COLUMN = "reason"
#: A corrected limit is a quantile of the draws as long as this many lie beyond it, which keeps
#: the relative Monte Carlo error of its tail probability under one third.
MIN_TAIL_DRAWS = 10


class MarginalDistribution(Protocol):
    """The distribution of one scalar."""

    def mean(self) -> float: ...
    def std(self) -> float: ...
    def cdf(self, x: Array) -> Array: ...
    def ppf(self, p: Array) -> Array: ...


class SummaryRows(NamedTuple):
    """Unlabelled rows of the table, with ``COLUMNS`` on the last axis of ``values``.

    ``reasons`` has a string for each row, which is empty unless the row's values are withheld.
    """

    values: Array
    reasons: np.ndarray

    @classmethod
    def from_values(cls, values: Array) -> SummaryRows:
        return cls(values, np.full(values.shape[:-1], "", dtype=object))

    @classmethod
    def concatenate(cls, parts: Sequence[SummaryRows]) -> SummaryRows:
        """Join rows of shape (level, row) along the row axis. One level stands for all."""
        level_count = max(len(part.values) for part in parts)
        repeated = [part.select_levels(np.arange(level_count) % len(part.values)) for part in parts]
        return cls(
            np.concatenate([part.values for part in repeated], axis=1),
            np.concatenate([part.reasons for part in repeated], axis=1),
        )

    def select_levels(self, positions: IndexArray) -> SummaryRows:
        return SummaryRows(self.values.take(positions, 0), self.reasons.take(positions, 0))

    def select_rows(self, positions: IndexArray) -> SummaryRows:
        return SummaryRows(self.values.take(positions, 1), self.reasons.take(positions, 1))


def get_quantile_levels(prob: float) -> Array:
    """Return the probabilities below the median, the lower limit and the upper limit."""
    return np.array([0.5, (1 - prob) / 2, (1 + prob) / 2])


def summarize_draws(
    draws: Array,
    prob: float,
    *,
    zero_tolerance: ArrayLike = 0.0,
    assessment: Assessment | None = None,
) -> SummaryRows:
    """Summarize draws of shape (..., draw).

    A value within ``zero_tolerance`` of 0 is rounding error, and counts as 0. The tolerance
    broadcasts to the leading axes; ``assessment`` has an entry for each row, in C order.
    """
    row_shape = draws.shape[:-1]
    # NumPy sorts faster than it selects three quantiles.
    ordered = np.sort(draws).reshape(-1, draws.shape[-1])
    tolerance = np.broadcast_to(np.asarray(zero_tolerance, float), row_shape).reshape(-1, 1)
    with np.errstate(invalid="ignore"):
        quantiles = _interpolate_quantiles(ordered, get_quantile_levels(prob))
        mean = ordered.mean(axis=1)
        sd = ordered.std(axis=1)
    sd[np.all(np.abs(ordered[:, [0, -1]]) <= tolerance, axis=1)] = 0
    mean[np.abs(mean) <= tolerance[:, 0]] = 0
    quantiles[np.abs(quantiles) <= tolerance] = 0

    p_positive = np.mean(ordered > tolerance, axis=1)
    values = np.column_stack([mean, sd, quantiles, p_positive])
    if assessment is None:
        return SummaryRows.from_values(values.reshape(*row_shape, -1))

    ordered[np.abs(ordered) <= tolerance] = 0
    values[:, _CORRECTED_COLUMNS] = _expand_percentiles(ordered, values, prob, assessment)
    reasons = np.array(assessment.reasons, dtype=object)
    values[reasons != ""] = np.nan
    return SummaryRows(values.reshape(*row_shape, -1), reasons.reshape(row_shape))


def summarize_marginal(
    marginal: MarginalDistribution, factors: Array, shift: float, *, prob: float, tail_index: float
) -> Array:
    """Return a row for each factor·x + shift, where x has this distribution."""
    mean = np.full(len(factors), np.nan)
    sd = np.full(len(factors), np.nan)
    if tail_index > 1:
        mean = factors * marginal.mean() + shift
    if tail_index > 2:
        sd = np.abs(factors) * marginal.std()
    quantiles = np.outer(factors, marginal.ppf(get_quantile_levels(prob))) + shift
    roots = -shift / factors if shift else np.zeros(1)
    below_root = np.clip(marginal.cdf(roots), 0, 1)  # a sum of weights may round past 1
    p_positive = np.where(factors > 0, 1 - below_root, below_root)
    return np.column_stack([mean, sd, quantiles[:, 0], np.sort(quantiles[:, 1:]), p_positive])


def summarize_student_t(center: Array, scale: Array, *, df: float, prob: float) -> Array:
    """Return a row for each center + scale·t, where t is a standard Student t."""
    from scipy.special import stdtr, stdtrit

    with np.errstate(divide="ignore", invalid="ignore"):
        sd = scale * np.sqrt(df / np.float64(df - 2))
        p_positive = np.where(scale > 0, stdtr(df, center / scale), center > 0)
    radius = scale * stdtrit(df, (1 + prob) / 2)
    return np.column_stack([center, sd, center, center - radius, center + radius, p_positive])


def build_table(
    rows: SummaryRows,
    index: pd.Index | Sequence[Hashable],
    *,
    tail_index: ArrayLike = np.inf,
    levels: pd.Index | None = None,
) -> pd.DataFrame:
    """Label rows of shape ([level,] row). Moments of order ``tail_index`` or more become NaN."""
    values = rows.values.copy()
    values[..., 0] = np.where(np.greater(tail_index, 1), values[..., 0], np.nan)
    values[..., 1] = np.where(np.greater(tail_index, 2), values[..., 1], np.nan)
    table = pd.DataFrame(values.reshape(-1, len(COLUMNS)), prepend_levels(levels, index), COLUMNS)
    return add_reasons(table, rows.reasons.ravel())


def prepend_levels(levels: pd.Index | None, index: pd.Index | Sequence[Hashable]) -> pd.Index:
    """Repeat the index under each level, if there are levels."""
    if not isinstance(index, pd.Index):
        index = pd.Index(index)
    if levels is None:
        return index
    inner = index.take(np.tile(np.arange(len(index)), len(levels)))
    inner_parts = [inner.get_level_values(position) for position in range(inner.nlevels)]
    return pd.MultiIndex.from_arrays([levels.repeat(len(index)), *inner_parts])


def add_reasons(table: pd.DataFrame, reasons: Sequence[str] | np.ndarray) -> pd.DataFrame:
    """Append the column of reasons, if any row has one."""
    if not any(reasons):
        return table
    return table.assign(**{REASON_COLUMN: list(reasons)})


def _interpolate_quantiles(ordered: Array, levels: Array) -> Array:
    """``levels`` has the shape (quantile,) or (row, quantile)."""
    last = ordered.shape[1] - 1
    ranks, fractions = np.divmod(np.atleast_2d(levels) * last, 1)
    below = np.take_along_axis(ordered, ranks.astype(int), axis=1)
    above = np.take_along_axis(ordered, np.minimum(ranks.astype(int) + 1, last), axis=1)
    return np.where(below == above, below, (1 - fractions) * below + fractions * above)


@np.errstate(all="ignore")
def _expand_percentiles(
    ordered: Array, uncorrected: Array, prob: float, assessment: Assessment
) -> Array:
    """Return the corrected ``lower``, ``upper`` and ``p_positive``.

    The expanded percentile interval (Hesterberg, 2015) takes the draws' quantiles at the normal
    scores ±scale·t, where t is the Student-t quantile. Beyond the largest score that the draws
    resolve, the quantile function is extended linearly in the score. ``p_positive`` is the inverse
    of this map, so it is below (1 − prob)/2 exactly when the interval is below 0.
    """
    from scipy.special import ndtr, ndtri, stdtr, stdtrit

    scale = np.asarray(assessment.scale)
    df = np.asarray(assessment.degrees_of_freedom)
    median = uncorrected[:, [COLUMNS.index("median")]]
    positive_fraction = uncorrected[:, COLUMNS.index("p_positive")]
    tail_fraction = min(MIN_TAIL_DRAWS / ordered.shape[1], (1 - prob) / 2)
    max_score = -ndtri(tail_fraction)
    signs = np.array([-1, 1])

    # A withheld row may have no valid correction.
    target_score = np.nan_to_num(scale * stdtrit(df, (1 + prob) / 2), nan=0)[:, None]
    score = np.minimum(target_score, max_score)
    limits = _interpolate_quantiles(ordered, ndtr(signs * score))
    extended = median + (limits - median) * target_score / score
    limits = np.where(target_score > score, extended, limits)

    zero_score = ndtri(positive_fraction)
    extremes = _interpolate_quantiles(ordered, ndtr(signs * max_score))
    gap = np.abs(median[:, 0] - np.where(zero_score > 0, extremes[:, 0], extremes[:, 1]))
    extended_score = max_score * np.where(
        gap > 0, np.maximum(np.abs(median[:, 0]) / gap, 1), np.inf
    )
    is_beyond = np.abs(zero_score) > max_score
    zero_score = np.where(is_beyond, np.copysign(extended_score, zero_score), zero_score)

    corrected = np.column_stack([limits, stdtr(df, zero_score / scale)])
    is_identity = (scale == 1) & (df == np.inf)
    return np.where(is_identity[:, None], uncorrected[:, _CORRECTED_COLUMNS], corrected)
