"""The time index of a series: whether its rows are consecutive, and how far ahead new rows lie."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from lqspherical.data.labels import format_labels
from lqspherical.data.panels import validate_no_repeated_times, validate_not_panel
from lqspherical.data.times import as_numbers, as_times, has_time_name, is_temporal
from lqspherical.exceptions import UnsupportedDataError

#: Steps are equal within this fraction. Months differ by 3 days in 31, and decimal years are
#: rounded, whereas an absent row doubles a step.
STEP_TOLERANCE = 0.1
#: A predictor of any name counts as time if it has this many steps, and this fraction of them is
#: equal. They are tuning values: lower ones would take the levels of an experiment for times.
MIN_GRID_STEP_COUNT = 8
MIN_EQUAL_STEP_FRACTION = 0.7
#: A column with fewer distinct values, such as the year of monthly data, does not order the rows.
#: A tuning value, which leaves room for a few repeated rows to be reported.
MIN_DISTINCT_TIME_FRACTION = 0.9


@dataclass(frozen=True)
class TimeIndex:
    """The time of each row. ``column`` is ``None`` for the table's index."""

    times: pd.Index
    column: Hashable = None

    @property
    def description(self) -> str:
        return "the index" if self.column is None else f"the time variable {self.column!r}"

    def describe_irregularity(self) -> str | None:
        """Describe why the rows are not consecutive, with a remedy; ``None`` if they are."""
        times = self.times
        if times.hasnans:
            return "has missing values. Fill them in."
        if not (times.is_monotonic_increasing and times.is_unique):
            position = int(np.argmax(times[1:] <= times[:-1]))
            remedy = "Sort the rows by time."
            if not times.is_unique:
                remedy = (
                    "Times repeat: fit one series at a time, sorted, with one row a time, or pass "
                    "the label of each row's series as group=."
                )
            return (
                f"is out of order, going from {times[position]} to {times[position + 1]}. {remedy}"
            )
        if self.infer_frequency() or len(times) < 3:
            return None
        steps = np.diff(as_numbers(times))
        is_uneven = np.abs(steps / np.median(steps) - 1) > STEP_TOLERANCE
        if not is_uneven.any():
            return None
        position = int(is_uneven.argmax())
        return (
            f"has uneven steps, going from {times[position]} to {times[position + 1]}. Give each "
            "absent time a row whose response is NaN. If the rows count as equally spaced, as "
            "trading days do, pass time=range(len(data))."
        )

    def count_steps_ahead(
        self, new_rows: pd.DataFrame, last_time: Any = None
    ) -> NDArray[np.int64] | None:
        """Count the steps to each new row; ``None`` if they have no time.

        They start at ``last_time``, which is by default that of the last row.
        """
        if self.column is not None and self.column in new_rows.columns:
            times = as_times(new_rows[self.column])
        else:
            times = as_times(new_rows.index)
            has_same_name = self.times.name is not None and new_rows.index.name == self.times.name
            are_both_temporal = is_temporal(self.times) and times is not None and is_temporal(times)
            if not (has_same_name or are_both_temporal):
                return None
        if times is None or is_temporal(times) != is_temporal(self.times):
            raise ValueError(
                f"The new rows must give {self.description} in the same form as the data."
            )

        if last_time is None:
            last_time = self.times[-1]
        frequency = self.infer_frequency()
        if frequency and frequency.is_on_offset(last_time):
            calendar = pd.date_range(last_time, times.max(), freq=frequency)
            steps = calendar.get_indexer(times).astype(float)
        else:
            observed = as_numbers(self.times)
            mean_step = (observed[-1] - observed[0]) / (len(observed) - 1)
            steps = (as_numbers(times) - as_numbers(pd.Index([last_time]))) / mean_step
        step_counts = np.rint(steps)
        is_valid = (step_counts >= 1) & (np.abs(steps - step_counts) <= STEP_TOLERANCE)
        if not is_valid.all():
            raise ValueError(
                "New rows must lie a whole number of steps after the last row, where "
                f"{self.description} is {last_time}, but they have "
                f"{format_labels(times[~is_valid].astype(str))}."
            )
        return step_counts.astype(np.int64)

    def extend(self, step_count: int, last_time: Any = None) -> pd.Index:
        """Compute the times that follow ``last_time``, which is by default that of the last row."""
        times = self.times
        if last_time is None:
            last_time = times[-1]
        frequency = self.infer_frequency()
        if frequency and frequency.is_on_offset(last_time):
            calendar = pd.date_range(last_time, periods=step_count + 1, freq=frequency)
            return calendar[1:].rename(times.name)
        if isinstance(times, pd.PeriodIndex) or times.dtype.kind in "iu":
            step = int(np.median(np.diff(as_numbers(times))))
        else:
            step = (times[-1] - times[0]) / (len(times) - 1)
        return pd.Index([last_time + k * step for k in range(1, step_count + 1)], name=times.name)

    def infer_frequency(self) -> Any:
        """Infer a calendar step, such as a month or a business day, whose length varies."""
        if not isinstance(self.times, pd.DatetimeIndex) or len(self.times) < 3:
            return None
        return self.times.freq or pd.DatetimeIndex(self.times, freq="infer").freq


def find_time_indexes(
    data: pd.DataFrame, *, predictors: Collection[Hashable], time: Any, coefficient_count: int
) -> list[TimeIndex]:
    """Find the regular time indexes, and raise unless the rows are one consecutive series.

    The first of these that exists must be regular: the argument ``time``; an index or column that
    holds dates or is named for time; a predictor on a regular grid; the row numbers.
    """
    explicit = [] if time is None else [read_time_argument(time)]
    named, gridded = _find_candidates(data, predictors)

    has_regular_dates = any(is_temporal(index.times) for index in _select_regular(explicit))
    if not has_regular_dates:
        validate_not_panel(data, coefficient_count)
    if not explicit and not named:
        validate_no_repeated_times(data)

    preferred_indexes = explicit or named or gridded
    row_numbers = as_times(data.index)
    if not preferred_indexes and row_numbers is not None and _is_mostly_regular(row_numbers):
        preferred_indexes = [TimeIndex(row_numbers)]
    if preferred_indexes and not _select_regular(preferred_indexes):
        index = preferred_indexes[0]
        raise UnsupportedDataError(
            f"The rows must be consecutive in time, but {index.description} "
            f"{index.describe_irregularity()}"
        )
    return _select_regular(explicit + named + gridded)


def read_time_argument(time: pd.Series | pd.DataFrame) -> TimeIndex:
    """Read the argument ``time``, which the reader has aligned with the rows."""
    times = as_times(time) if time.ndim == 1 else None
    if times is None:
        raise TypeError("time must hold numbers or dates. Convert text with pd.to_datetime.")
    return TimeIndex(times, time.name if isinstance(time.name, str) else "time=")


def select_agreed_steps(counts: list[NDArray[np.int64] | None]) -> NDArray[np.int64] | None:
    """Return the steps that every time variable gives; ``None`` if the new rows have none."""
    horizons = [steps for steps in counts if steps is not None]
    if any(not np.array_equal(steps, horizons[0]) for steps in horizons):
        raise ValueError("The new rows' time variables disagree on how far ahead they lie.")
    return horizons[0] if horizons else None


def _find_candidates(
    data: pd.DataFrame, predictors: Collection[Hashable]
) -> tuple[list[TimeIndex], list[TimeIndex]]:
    """Find the variables that are dates or named for time, and the other predictors on a grid."""
    named = []
    gridded = []
    times = as_times(data.index)
    if times is not None and (is_temporal(times) or has_time_name(times.name)):
        named.append(TimeIndex(times))
    columns = dict(data.items())
    if isinstance(data.index, pd.MultiIndex):
        columns = dict(data.index.to_frame(allow_duplicates=True).items()) | columns
    for label, column in columns.items():
        times = as_times(column)
        if times is None or times.nunique() < MIN_DISTINCT_TIME_FRACTION * len(times):
            continue
        is_named = has_time_name(label) and (label in predictors or _is_mostly_regular(times))
        if is_named or is_temporal(times):
            named.append(TimeIndex(times, label))
        elif label in predictors and _is_mostly_regular(times):
            gridded.append(TimeIndex(times, label))
    return named, gridded


def _select_regular(indexes: list[TimeIndex]) -> list[TimeIndex]:
    return [index for index in indexes if index.describe_irregularity() is None]


def _is_mostly_regular(times: pd.Index) -> bool:
    """Whether most steps between the sorted distinct values equal the smallest one."""
    if times.hasnans:
        return False
    steps = np.diff(np.unique(as_numbers(times)))
    if len(steps) < MIN_GRID_STEP_COUNT:
        return False
    return bool(np.mean(steps < (1 + STEP_TOLERANCE) * steps.min()) >= MIN_EQUAL_STEP_FRACTION)
