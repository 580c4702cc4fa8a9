"""Recognition of the columns and index levels that hold time."""

import re

import numpy as np
import pandas as pd

from lqspherical.typing import Array

_TIME_NAME_PATTERN = re.compile(
    r"(?i)t|yr|(time|date|year|quarter|month|week|day|hour|period|trend)s?"
)


def has_time_name(label: object) -> bool:
    """Whether a label, such as ``"year"`` or ``"t"``, is a usual name of a time variable."""
    return _TIME_NAME_PATTERN.fullmatch(str(label)) is not None


def as_times(values: pd.Series | pd.Index) -> pd.Index | None:
    """Convert numbers, dates or ISO 8601 text to an index. Anything else gives ``None``."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = values.astype(object)
    times = pd.Index(values).infer_objects()
    if times.inferred_type == "date":
        return pd.to_datetime(times)
    if times.inferred_type == "string":
        if not times.str.match(r"\d{4}-\d\d").all():
            return None
        dates = pd.to_datetime(times, format="ISO8601", errors="coerce")
        return None if dates.hasnans else dates
    if is_temporal(times) or times.dtype.kind in "iuf":
        return times
    return None


def is_temporal(times: pd.Index) -> bool:
    """Whether the values are dates, periods or durations, as opposed to numbers."""
    return isinstance(times, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex)


def as_numbers(times: pd.Index) -> Array:
    """Convert times to floats: nanoseconds for dates and durations, ordinals for periods."""
    if isinstance(times, pd.DatetimeIndex | pd.TimedeltaIndex):
        times = times.as_unit("ns")
    return np.asarray(times.asi8 if is_temporal(times) else times, dtype=float)
