"""Adjusted means and average effects, by averaging the location over the data's rows.

An adjusted mean sets some predictors to given values in every row, and averages μ over the rows
with their survey weights. An effect averages a derivative of μ, or subtracts two such means. When
μ = Xβ these are linear functions of β, and are summarized as exactly as any other.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from itertools import combinations
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from lqspherical.data.labels import format_labels
from lqspherical.exceptions import LimitExceededError
from lqspherical.postprocessing.averaging import (
    Groups,
    RowFunction,
    average_location,
    average_rows,
    merge_rows,
)
from lqspherical.postprocessing.fitted_model import FittedModel
from lqspherical.postprocessing.predictors import Predictors
from lqspherical.typing import Array

#: Columns by name; or predictors with the values to set them to, in all combinations for a dict.
type ByLike = Hashable | Sequence[Hashable] | Mapping[Hashable, ArrayLike] | pd.DataFrame | None
type Comparison = Literal["reference", "pairwise"]

#: The documented limit on the rows of a table, at each level.
MAX_TABLE_ROWS = 10_000
#: The step of a central difference, relative to the variable's scale. It is near the cube root of
#: the machine epsilon, which balances truncation and rounding error.
RELATIVE_STEP = 1e-5
#: The least local scale of a variable of one sign, relative to its sd. With ``RELATIVE_STEP``, a
#: centered term then keeps five digits of its derivative.
MIN_LOCAL_SCALE = 1e-6
#: A slope is computed again with a step this many times as long. At a jump or a pole it changes by
#: a factor of 2 or more, and at a smooth point by far less than the tolerance.
STEP_RATIO = 4
SLOPE_TOLERANCE = 0.01
#: A difference of averages below this fraction of their size is the rounding error of their sums.
CANCELLATION_TOLERANCE = 1e-13


def summarize_means(model: FittedModel, by: ByLike, prob: float) -> pd.DataFrame:
    """Return the table of ``estimate_means``."""
    predictors = Predictors.read(model)
    if _gives_values(by):
        settings = _read_settings(predictors, by)
    else:
        names = _read_names(by)
        for name in names:
            predictors.validate_predictor(name, "by")
        settings = _combine_all([predictors.get_levels(name).to_frame() for name in names])
    means = compute_adjusted_means(model, predictors, settings)
    index = _build_index(settings) if by is not None else pd.Index(["overall"])
    return _label_scale(predictors.location.summarize_rows(means, index, prob, is_mean=True), model)


def summarize_effects(
    model: FittedModel,
    variable: Hashable,
    by: ByLike,
    prob: float,
    *,
    values: ArrayLike | None,
    comparison: Comparison,
) -> pd.DataFrame:
    """Return the table of ``estimate_effects``."""
    predictors = Predictors.read(model)
    predictors.validate_predictor(variable, "variable")
    if comparison not in ("reference", "pairwise"):
        raise ValueError(f"comparison must be 'reference' or 'pairwise', not {comparison!r}.")
    if _gives_values(by):
        settings = _read_settings(predictors, by)
        groups = read_groups(predictors, [])
    else:
        settings = _combine_all([])
        groups = read_groups(predictors, _read_names(by))

    if values is None and not predictors.is_factor(variable):
        effects = _average_slopes(model, predictors, groups, settings, variable)[None]
        labels = pd.DataFrame({"slope": [variable]})
    else:
        if variable in settings.columns or variable in groups.labels.columns:
            raise ValueError(f"by names {variable!r}, the variable whose levels are compared.")
        levels = (
            predictors.get_levels(variable) if values is None else _read_values(values, "values")
        )
        pairs = _list_pairs(len(levels), comparison)
        _validate_table_size(len(pairs) * len(settings) * len(groups.labels))
        level_settings = _combine_all([levels.to_frame(name=variable), settings])
        evaluate = _build_evaluator(model, "by" if values is None else "values")
        means = average_location(predictors, groups, level_settings, evaluate)
        means = means.reshape(len(levels), len(settings), *means.shape[1:])
        effects = np.array([_subtract(means[second], means[first]) for first, second in pairs])
        texts = [f"{levels[second]} - {levels[first]}" for first, second in pairs]
        labels = pd.DataFrame({variable: texts})

    index = _build_index(_combine_all([labels, settings, groups.labels]))
    table = predictors.location.summarize_rows(effects.reshape(len(index), -1), index, prob)
    return _label_scale(table, model)


def compute_adjusted_means(
    model: FittedModel, predictors: Predictors, settings: pd.DataFrame
) -> Array:
    """Average μ over all rows at each setting, in the form of ``Location.as_matrix``."""
    groups = read_groups(predictors, [])
    return average_location(predictors, groups, settings, _build_evaluator(model, "by"))[:, 0]


def compute_group_means(model: FittedModel, predictors: Predictors, groups: Groups) -> Array:
    """Average μ over the rows of each group as they are, in the form of ``Location.as_matrix``."""
    return average_location(predictors, groups, _combine_all([]), _build_evaluator(model, "by"))[0]


def read_groups(predictors: Predictors, names: Sequence[Hashable]) -> Groups:
    """Group the rows by the combinations of these columns that occur."""
    row_count = len(predictors.frame)
    if not names:
        return Groups(np.zeros(row_count, dtype=np.intp), _combine_all([]))
    columns = [predictors.get_column(name, "by") for name in names]
    levels = [predictors.get_levels(name) for name in names]
    positions = [index.get_indexer(column) for index, column in zip(levels, columns, strict=True)]
    distinct, codes = np.unique(np.column_stack(positions), axis=0, return_inverse=True)
    labels = pd.DataFrame({x.name: x[column] for x, column in zip(levels, distinct.T, strict=True)})
    is_empty = np.bincount(codes, predictors.weights) == 0
    if is_empty.any():
        empty = format_labels(_build_index(labels)[is_empty].tolist())
        raise ValueError(f"by has no rows with a positive weight in the groups {empty}.")
    return Groups(codes, labels)


def _gives_values(by: ByLike) -> bool:
    return isinstance(by, Mapping | pd.DataFrame)


def _read_names(by: ByLike) -> list[Hashable]:
    if by is None:
        return []
    if not isinstance(by, list | tuple | pd.Index):
        if not isinstance(by, Hashable):
            raise TypeError(
                "by must be a column's name, a list of names, or a dict from predictors to "
                f"values, not a {type(by).__name__}."
            )
        return [by]
    if not len(by) or pd.Index(by, tupleize_cols=False).has_duplicates:
        raise ValueError(f"by must name at least one column, and each once, not {by!r}.")
    return list(by)


def _read_values(values: ArrayLike, argument: str) -> pd.Index:
    if np.ndim(values) > 1:
        raise ValueError(f"{argument} must give a list of values, not an array of several axes.")
    index = pd.Index(list(values) if np.ndim(values) else [values])  # type: ignore[arg-type]
    if index.hasnans:
        raise ValueError(f"{argument} has missing values.")
    return index


def _read_settings(predictors: Predictors, by: ByLike) -> pd.DataFrame:
    """Read a table of values, or a dict of values to combine."""
    if isinstance(by, Mapping):
        settings = _combine_all([_read_values(x, "by").to_frame(name=key) for key, x in by.items()])
    else:
        settings = pd.DataFrame(by).reset_index(drop=True)
    if settings.empty:
        raise ValueError("by has no rows: it must give at least one value of one predictor.")
    for name in settings.columns:
        predictors.validate_predictor(name, "by")
    return settings


def _combine_all(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Return every combination of the tables' rows, with the last table varying fastest."""
    sizes = [len(table) for table in tables]
    _validate_table_size(math.prod(sizes))
    if not tables:
        return pd.DataFrame(index=range(1))
    positions = np.indices(sizes).reshape(len(sizes), math.prod(sizes))
    pairs = zip(tables, positions, strict=True)
    return pd.concat([table.iloc[rows].reset_index(drop=True) for table, rows in pairs], axis=1)


def _validate_table_size(row_count: int) -> None:
    if row_count > MAX_TABLE_ROWS:
        raise LimitExceededError(
            f"variable and by ask for {row_count:,} rows, past the limit of {MAX_TABLE_ROWS:,}. "
            "Choose the values of a numeric predictor, as in by={'age': [30, 50]}."
        )


def _build_index(labels: pd.DataFrame) -> pd.Index:
    if labels.shape[1] == 1:
        return pd.Index(labels.iloc[:, 0])
    return pd.MultiIndex.from_frame(labels)


def _list_pairs(level_count: int, comparison: Comparison) -> list[tuple[int, int]]:
    if level_count < 2:
        raise ValueError(f"values must hold at least two values to compare, not {level_count}.")
    if comparison == "reference":
        return [(0, position) for position in range(1, level_count)]
    return list(combinations(range(level_count), 2))


def _build_evaluator(model: FittedModel, argument: str) -> RowFunction:
    return lambda frame: model.get_location(frame, argument).as_matrix()


def _average_slopes(
    model: FittedModel,
    predictors: Predictors,
    groups: Groups,
    settings: pd.DataFrame,
    variable: Hashable,
) -> Array:
    """Differentiate by central differences, which are one-sided at the ends of the data's range.

    A spline basis, a logarithm or a root may be undefined beyond that range.
    """
    remedy = (
        f"Compare two of its values instead, as in estimate_effects({variable!r}, values=[a, b])."
    )
    column = predictors.frame[variable].infer_objects()
    if column.dtype.kind not in "iuf":
        raise ValueError(f"variable {variable!r} holds times, and so has no slope. {remedy}")
    observed = column.to_numpy(float)
    if np.ptp(observed) == 0:
        raise ValueError(f"variable {variable!r} is constant in the data, and so has no slope.")
    is_binary = len(np.unique(observed)) == 2
    relevant = [variable, *predictors.analyze_dependence([variable]).interacting]
    rows = merge_rows(predictors, groups, [x for x in relevant if x not in settings.columns])
    evaluate = _build_evaluator(model, "by")

    def average_with_step(relative_step: float) -> Array:
        def differentiate(frame: pd.DataFrame) -> Array:
            points = frame[variable].to_numpy(float)
            steps = np.inf if is_binary else relative_step * _get_local_scale(points, observed)
            lower = np.maximum(points - steps, observed.min())
            upper = np.minimum(points + steps, observed.max())
            # The caller has chosen any point beyond the data, so the model is defined around it.
            is_beyond = (points < observed.min()) | (points > observed.max())
            lower = np.where(is_beyond & (not is_binary), points - steps, lower)
            upper = np.where(is_beyond & (not is_binary), points + steps, upper)
            frame[variable] = upper
            upper_values = evaluate(frame)
            frame[variable] = lower
            return (upper_values - evaluate(frame)) / (upper - lower)[:, None]

        return average_rows(predictors, rows, settings, differentiate)

    slopes = average_with_step(RELATIVE_STEP)
    change = np.abs(average_with_step(STEP_RATIO * RELATIVE_STEP) - slopes)
    # A term's slope may average to 0, so the tolerance includes the slope across its range.
    typical = predictors.location.get_column_ranges() / np.ptp(observed)
    is_unstable = np.any(change > SLOPE_TOLERANCE * (np.abs(slopes) + typical))
    is_step_function = settings.columns.empty and not slopes.any()
    if is_unstable or is_step_function:
        raise ValueError(
            f"variable {variable!r} has no average slope: the model has a jump or an infinite "
            f"slope in it. {remedy}"
        )
    return slopes


def _get_local_scale(points: Array, observed: Array) -> Array:
    """A variable of one sign may be under a logarithm, which varies on the scale of its value."""
    sd = observed.std()
    if observed.min() < 0 < observed.max():
        return np.full(len(points), sd)
    return np.clip(np.abs(points), MIN_LOCAL_SCALE * sd, sd)


def _subtract(first: Array, second: Array) -> Array:
    """Return exactly 0 where the two cancel up to rounding, so that no other coefficient enters."""
    difference = first - second
    return np.where(np.abs(difference) > CANCELLATION_TOLERANCE * np.abs(first), difference, 0)


def _label_scale(table: pd.DataFrame, model: FittedModel) -> pd.DataFrame:
    label = model.design.label if model.design else model.response.name
    return table.rename_axis(columns=label)
