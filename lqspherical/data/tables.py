"""Numeric tables, vectors and weights, validated for every entry point.

Readers return new float64 arrays, so the caller's data are never changed or aliased.
"""

import difflib
import os
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from lqspherical.data.containers import as_frame, has_row_labels
from lqspherical.data.labels import flatten_labels, format_labels
from lqspherical.typing import Array

__all__ = [
    "NUMERIC_KINDS",
    "PACKAGE_DIRECTORY",
    "Table",
    "as_frame",
    "build_missing_column_error",
    "get_column",
    "get_shared_index",
    "has_column",
    "is_finite_array",
    "read_matrix",
    "read_table",
    "read_vector",
    "read_weights",
    "validate_same_rows",
]

#: The results of ``pandas.api.types.infer_dtype`` that convert to float.
NUMERIC_KINDS = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty")
#: The prefix of every source file's path, which separates our stack frames from the caller's.
PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(__file__)) + os.sep


@dataclass(frozen=True)
class Table:
    """A float matrix with one row for each observation. Default labels are positions."""

    values: Array
    columns: pd.Index
    index: pd.Index


def read_table(x: Any, name: str, *, allow_missing: bool = False) -> Table:
    """Read a table, or a vector as a table of one column."""
    frame = as_frame(x, name)
    if frame.size == 0:
        raise ValueError(f"{name} is empty: its shape is {frame.shape}.")
    if frame.columns.has_duplicates:
        duplicates = frame.columns[frame.columns.duplicated()]
        raise ValueError(f"{name} repeats the column names {format_labels(duplicates)}.")
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in set(frame.dtypes)):
        values = np.array(frame.to_numpy(), dtype=float, order="C")
    else:
        values = np.column_stack([_read_column(column, name) for _, column in frame.items()])
    if not np.isfinite(values).all():
        is_infinite = np.isinf(values).any(axis=1)
        if is_infinite.any():
            rows = format_labels(frame.index[is_infinite])
            raise ValueError(f"{name} has infinite values, in rows {rows}.")
        if not allow_missing:
            rows = format_labels(frame.index[np.isnan(values).any(axis=1)])
            raise ValueError(f"{name} has missing values (NaN), in rows {rows}.")
    return Table(values, flatten_labels(frame.columns), frame.index)


def read_vector(values: Any, name: str, *, allow_missing: bool = False) -> Array:
    """Read a vector, or a table of one column."""
    table = read_table(values, name, allow_missing=allow_missing)
    if table.values.shape[1] != 1:
        raise ValueError(f"{name} must be one vector, but its shape is {table.values.shape}.")
    return table.values[:, 0]


def read_matrix(x: Any, name: str) -> Array:
    """Read a table's values. A finite float array skips pandas, which is slower than a solve."""
    if is_finite_array(x, ndim=2):
        return np.array(x, dtype=float, order="C")
    return read_table(x, name).values


def is_finite_array(x: Any, *, ndim: int) -> bool:
    """Whether ``x`` is a non-empty, unmasked NumPy array of finite floats."""
    if type(x) is not np.ndarray or x.dtype.kind != "f":
        return False
    return x.ndim == ndim and x.size > 0 and bool(np.isfinite(x).all())


def read_weights(weights: Any, x: Any, name: str, *, whole: bool = False) -> Array:
    """Read one non-negative weight for each row of ``x``. ``whole`` requires integers."""
    values = read_vector(weights, name)
    validate_same_rows(x=x, **{name: weights})
    if (values < 0).any():
        positions = format_labels(np.flatnonzero(values < 0))
        raise ValueError(f"{name} is negative at positions {positions}.")
    if not values.any():
        raise ValueError(f"{name} is zero for every row.")
    if whole and (values % 1).any():
        raise ValueError(f"{name} must be whole numbers: how many times each row was observed.")
    return values


def has_column(data: pd.DataFrame, label: Any) -> bool:
    """Whether ``label`` names a column or a level of the index."""
    if label is None or not isinstance(label, Hashable):
        return False
    return label in data.columns or label in data.index.names


def get_column(data: pd.DataFrame, label: Hashable, name: str = "data") -> pd.Series:
    """Get a column, or else a level of the index."""
    if label in data.columns:
        column = data[label]
        if column.ndim > 1:
            raise ValueError(f"{name} has more than one column named {label!r}.")
        return column
    if label in data.index.names:
        return data.index.get_level_values(label).to_series(index=data.index)
    raise build_missing_column_error(label, data, name)


def build_missing_column_error(label: Any, data: pd.DataFrame, name: str = "data") -> ValueError:
    """Build the error for an unknown column, which lists the existing ones."""
    columns = {str(column).casefold(): column for column in data.columns}
    message = f"There is no column {label!r} in {name}, only {format_labels(data.columns, 30)}."
    for match in difflib.get_close_matches(str(label).casefold(), columns, n=1):
        message += f" Did you mean {columns[match]!r}?"
    return ValueError(message)


def get_shared_index(*frames: pd.DataFrame) -> pd.Index:
    """Get the index of the first frame that has labels other than positions."""
    for frame in frames:
        if not frame.index.equals(pd.RangeIndex(len(frame))):
            return frame.index
    return frames[0].index


def validate_same_rows(**inputs: Any) -> None:
    """Raise if the inputs differ in length or in row labels. ``None`` is ignored."""
    indexes = {name: _get_index(x, name) for name, x in inputs.items() if x is not None}
    if len({len(index) for index in indexes.values()}) > 1:
        lengths = ", ".join(f"{name} has {len(index)}" for name, index in indexes.items())
        raise ValueError(f"The numbers of rows differ: {lengths}.")
    labelled = [name for name in indexes if has_row_labels(inputs[name])]
    for name in labelled[1:]:
        if not indexes[name].equals(indexes[labelled[0]]):
            raise ValueError(
                f"{labelled[0]} and {name} have different indexes, so their rows may not belong "
                "together. Align them with .loc, or pass arrays to pair them by position."
            )


def _get_index(x: Any, name: str) -> pd.Index:
    if isinstance(x, pd.DataFrame | pd.Series):
        return x.index
    return as_frame(x, name).index


def _read_column(column: pd.Series, name: str) -> Array:
    observed = column.dropna()
    kind = pd.api.types.infer_dtype(observed, skipna=True)
    if kind not in NUMERIC_KINDS:
        raise TypeError(
            f"{name} must be numeric, but column {column.name!r} holds {kind} values, such as "
            f"{format_labels(observed.unique()[:3])}. Convert it, as pd.to_numeric does; groups "
            "need a formula."
        )
    return column.astype(object).where(column.notna(), np.nan).to_numpy(dtype=float)
