"""Averages of the location over the data's rows, after some predictors have been set to values.

Results have the shape (setting, group, column), with the columns of ``Location.as_matrix``.
Evaluating every row at every setting would cost their product, so three shortcuts apply to Xβ:

- A column that does not depend on the set predictors keeps its average in the data.
- Rows that agree in every predictor that interacts with the set ones are evaluated once.
- A column that is a product c(s, u) = a(s)·b(u) of a function of the setting s and one of the row
  u has the average c(s, u₀) · mean c(s₀, u) / c(s₀, u₀), for any pivot with c(s₀, u₀) ≠ 0.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from lqspherical.postprocessing.predictors import Predictors
from lqspherical.typing import Array, BoolArray, IndexArray

#: From a table of predictors to a matrix with the same rows.
type RowFunction = Callable[[pd.DataFrame], Array]

#: A tuning value: 16 MB of rows at a time bounds memory, and amortizes the cost of a formula.
VALUES_PER_BLOCK = 2_000_000


class Groups(NamedTuple):
    """Each row's group, and a row of ``labels`` for each group."""

    codes: IndexArray
    labels: pd.DataFrame


class WeightedRows(NamedTuple):
    """Rows of predictors, with their groups and weights that sum to 1 in each group."""

    frame: pd.DataFrame
    group_codes: IndexArray
    weights: Array


def average_location(
    predictors: Predictors, groups: Groups, settings: pd.DataFrame, evaluate: RowFunction
) -> Array:
    """Average the location in each group, at each row of ``settings``."""
    dependence = predictors.analyze_dependence(settings.columns)
    rows = merge_rows(predictors, groups, dependence.interacting)
    if predictors.columns is None:
        return average_rows(predictors, rows, settings, evaluate)

    X = predictors.location.as_matrix()[predictors.frame.index]
    weights = predictors.weights / np.bincount(groups.codes, predictors.weights)[groups.codes]
    averages = np.zeros((len(settings), len(groups.labels), X.shape[1]))
    np.add.at(averages[0], groups.codes, weights[:, None] * X)
    averages[1:] = averages[0]
    if not dependence.is_changed.any():
        return averages

    pivots = _find_pivots(X, dependence.is_mixed)
    pivot_rows, pivot_indexes = np.unique(pivots, return_inverse=True)
    has_pivots = np.all(X[pivots, np.arange(X.shape[1])] != 0, where=dependence.is_mixed)
    if not (dependence.is_product and has_pivots and len(pivot_rows) < len(settings)):
        return np.where(
            dependence.is_changed, average_rows(predictors, rows, settings, evaluate), averages
        )

    pivot_frame = predictors.frame.iloc[pivot_rows]
    separate_pivots = WeightedRows(
        pivot_frame, np.arange(len(pivot_rows)), np.ones(len(pivot_rows))
    )
    along_settings = average_rows(predictors, separate_pivots, settings, evaluate)
    along_rows = average_rows(predictors, rows, pivot_frame[settings.columns], evaluate)
    for column in np.flatnonzero(dependence.is_changed):
        averages[:, :, column] = along_settings[:, [pivot_indexes[column]], column]
        if dependence.is_mixed[column]:
            row_average = along_rows[pivot_indexes[column], :, column]
            averages[:, :, column] *= row_average / X[pivots[column], column]
    return averages


def merge_rows(predictors: Predictors, groups: Groups, names: Sequence[Hashable]) -> WeightedRows:
    """Keep one row for each combination of the group and these predictors, and sum weights."""
    codes = groups.codes
    for name in names:
        column_codes, values = pd.factorize(predictors.frame[name])
        codes = pd.factorize(codes * len(values) + column_codes)[0]
    _, first_rows, codes = np.unique(codes, return_index=True, return_inverse=True)
    group_codes = groups.codes[first_rows]
    weights = np.bincount(codes, predictors.weights)
    weights /= np.bincount(group_codes, weights)[group_codes]
    return WeightedRows(predictors.frame.iloc[first_rows], group_codes, weights)


def average_rows(
    predictors: Predictors, rows: WeightedRows, settings: pd.DataFrame, evaluate: RowFunction
) -> Array:
    """Average any function of the rows, by evaluating each of them at each setting."""
    from scipy.sparse import csc_array

    column_count = predictors.location.column_count
    row_count = len(rows.frame)
    averaging = csc_array((rows.weights, (rows.group_codes, np.arange(row_count))))
    averages = np.zeros((len(settings), averaging.shape[0], column_count))
    rows_per_block = min(row_count, max(1, VALUES_PER_BLOCK // column_count))
    settings_per_block = max(1, VALUES_PER_BLOCK // (column_count * rows_per_block))
    for row_block in _split_range(row_count, rows_per_block):
        weights = averaging[:, row_block]
        for setting_block in _split_range(len(settings), settings_per_block):
            frame = rows.frame.iloc[np.tile(row_block, len(setting_block))].reset_index(drop=True)
            for name, column in settings.iloc[setting_block.repeat(len(row_block))].items():
                frame[name] = column.array
            values = evaluate(frame).reshape(len(setting_block), len(row_block), column_count)
            averages[setting_block] += [weights @ matrix for matrix in values]
    return averages


def _find_pivots(X: Array, is_mixed: BoolArray) -> IndexArray:
    """Return for each mixed column a row in which it is not 0, greedily using few rows."""
    is_pending = (X != 0) & is_mixed
    pivots = np.full(X.shape[1], is_pending.sum(axis=1).argmax())
    while is_pending.any():
        row = is_pending.sum(axis=1).argmax()
        columns = np.flatnonzero(is_pending[row])
        pivots[columns] = row
        is_pending[:, columns] = False
    return pivots


def _split_range(count: int, block_size: int) -> list[IndexArray]:
    return np.split(np.arange(count), range(block_size, count, block_size))
