"""Missing values: detection, validation, and the removal of incomplete rows on request."""

import warnings
from collections.abc import Mapping

import numpy as np
import pandas as pd

from lqspherical.data.labels import format_labels
from lqspherical.data.tables import PACKAGE_DIRECTORY
from lqspherical.typing import BoolArray

DROP_REMEDY = 'To leave such rows out, pass missing="drop".'


def is_missing(column: pd.Series) -> pd.Series:
    """Mark NaN, None, and blank text, which is how a spreadsheet exports an empty cell."""
    if column.dtype.kind in "biufmM":
        return column.isna()
    blanks = [x for x in column.dropna().unique() if isinstance(x, str) and not x.strip()]
    return column.isna() | column.isin(blanks)


def validate_complete(missing: pd.Series, name: str, remedy: str = "") -> None:
    """Raise if the mask ``missing`` marks any row."""
    if missing.any():
        rows = format_labels(missing.index[missing.to_numpy()])
        raise ValueError(f"{name} has missing values (NaN), in rows {rows}. {remedy}".strip())


def validate_missing_policy(missing: object) -> None:
    """Raise unless ``missing`` is ``"drop"`` or ``None``."""
    if missing is not None and not (isinstance(missing, str) and missing == "drop"):
        raise ValueError(f'missing must be "drop" or None, not {missing!r}.')


def find_incomplete_rows(frames: Mapping[str, pd.DataFrame], index: pd.Index) -> BoolArray:
    """Mark the rows that have a missing value in any frame, and warn that they are dropped."""
    is_incomplete = np.zeros(len(index), dtype=bool)
    incomplete_columns = []
    for name, frame in frames.items():
        for label, column in frame.items():
            mask = is_missing(column).to_numpy()
            if mask.any():
                is_incomplete |= mask
                incomplete_columns.append(label if isinstance(label, str) else name)
    if incomplete_columns:
        columns = format_labels(list(dict.fromkeys(incomplete_columns)))
        if is_incomplete.all():
            raise ValueError(f"No row is complete: values are missing in {columns}.")
        warn_dropped_rows(index, is_incomplete, f"missing values in {columns}")
    return is_incomplete


def warn_dropped_rows(index: pd.Index, is_dropped: BoolArray, cause: str) -> None:
    """Warn, at the line of the user's call, that rows are dropped."""
    warnings.warn(
        f"Dropped {is_dropped.sum():,} of {len(index):,} rows, for {cause}: "
        f"rows {format_labels(index[is_dropped])}.",
        skip_file_prefixes=(PACKAGE_DIRECTORY,),
        stacklevel=2,
    )
