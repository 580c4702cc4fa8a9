"""Any container of data as a pandas DataFrame, with its labels, order of levels and integers."""

from collections.abc import Mapping
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import xarray as xr
from pytensor.graph.traversal import ancestors
from pytensor.tensor.variable import TensorVariable

from lqspherical.data.arguments import is_distribution

#: Arrow stores an unnamed pandas index as a column whose name starts with this. It is not data.
ARROW_INDEX_PREFIX = "__index_level_"


def as_frame(x: Any, name: str) -> pd.DataFrame:
    """View a table, or a vector as one column, without validating its values."""
    if isinstance(x, TensorVariable):
        x = _evaluate_tensor(x, name)
    if isinstance(x, xr.DataArray | xr.Dataset):
        if len(x.dims) not in (1, 2):
            raise ValueError(f"{name} must have one or two dimensions, not {len(x.dims)}.")
        x = x.to_pandas() if isinstance(x, xr.DataArray) else x.to_dataframe()[list(x.data_vars)]
    if isinstance(x, pd.MultiIndex):
        return x.to_frame(index=False)
    if isinstance(x, pd.Index | pd.api.extensions.ExtensionArray):
        return pd.DataFrame(pd.Series(x))
    is_records = isinstance(x, list) and x and all(isinstance(row, dict) for row in x)
    if isinstance(x, pd.DataFrame | pd.Series) or is_records:
        return _decode_arrow_dictionaries(pd.DataFrame(x))

    x = _read_with_narwhals(x)
    try:
        if isinstance(x, Mapping):
            return pd.DataFrame({label: _read_with_narwhals(part) for label, part in x.items()})
        if isinstance(x, pd.Series):
            return pd.DataFrame(x)
        array = np.asanyarray(x)
        if array.dtype.kind == "U" and array is not x:  # NumPy would turn NaN into the text "nan".
            array = np.array(x, dtype=object)
    except ValueError as error:
        raise ValueError(f"{name} is not a table: its parts differ in length.") from error
    if array.ndim not in (1, 2):
        raise ValueError(
            f"{name} must be a vector or a table, but is a {type(x).__name__} "
            f"of shape {array.shape}."
        )
    return pd.DataFrame(array, copy=False)


def is_vector(x: Any) -> bool:
    """Whether the container ``x`` has one dimension."""
    if hasattr(x, "ndim"):
        return bool(x.ndim == 1)
    if isinstance(x, list | tuple | range):
        return len(x) == 0 or (np.ndim(x[0]) == 0 and not isinstance(x[0], Mapping))
    return nw.dependencies.is_into_series(x)


def has_row_labels(x: Any) -> bool:
    """Whether the container ``x`` has an index, as opposed to positions only."""
    if isinstance(x, xr.DataArray | xr.Dataset):
        return next(iter(x.dims)) in x.indexes
    return isinstance(x, pd.DataFrame | pd.Series)


def _decode_arrow_dictionaries(frame: pd.DataFrame) -> pd.DataFrame:
    """Convert Arrow-backed categoricals, whose order of levels pandas would otherwise ignore."""
    for position, dtype in enumerate(frame.dtypes):
        if isinstance(dtype, pd.ArrowDtype) and dtype.type is pd.CategoricalDtype.type:
            series = nw.from_native(frame.iloc[:, position], series_only=True)
            frame = frame.copy(deep=False)
            frame.isetitem(position, series.to_arrow().to_pandas().array)
    return frame


def _read_with_narwhals(x: Any) -> Any:
    """Read another library's frame as a dict of columns, and its series as a pandas Series."""
    if isinstance(x, pd.Series | np.ndarray | list):
        return x
    wrapped = nw.from_native(x, pass_through=True, allow_series=True)
    if isinstance(wrapped, nw.LazyFrame):
        wrapped = wrapped.collect()
    if isinstance(wrapped, nw.DataFrame):
        labels = [label for label in wrapped.columns if not label.startswith(ARROW_INDEX_PREFIX)]
        return {label: _read_series(wrapped[label]) for label in labels}
    if isinstance(wrapped, nw.Series):
        return _read_series(wrapped)
    return x


def _read_series(series: nw.Series[Any]) -> pd.Series:
    """``Series.to_pandas`` would need pyarrow, and would round integers that have nulls."""
    dtype = series.dtype
    values: Any
    if dtype == nw.Categorical and series.implementation.is_polars():
        values = pd.Categorical(series.to_list())  # Polars orders these levels by name.
    elif dtype in (nw.Enum, nw.Categorical):
        values = pd.Categorical(
            series.to_list(),
            categories=series.cat.get_categories().to_list(),
            ordered=nw.is_ordered_categorical(series),
        )
    elif dtype.is_nested() or dtype == nw.Int128 or (dtype.is_integer() and series.null_count()):
        return pd.Series(series.to_list(), name=series.name or None, dtype=object)
    else:
        values = series.to_numpy()
    return pd.Series(values, name=series.name or None)


def _evaluate_tensor(x: TensorVariable, name: str) -> Any:
    """Get the current value of ``pm.Data``, of a constant, or of a function of those."""
    if any(is_distribution(ancestor) for ancestor in ancestors([x])):
        raise TypeError(f"{name} must be data, but it depends on a random variable.")
    if hasattr(x, "get_value"):
        return x.get_value()
    if hasattr(x, "data"):
        return x.data
    return x.eval(mode="FAST_COMPILE")
