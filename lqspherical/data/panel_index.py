"""The rows of a panel: each one's series, their times, and where new rows continue them."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lqspherical.data.categories import Grouping, read_clusters
from lqspherical.data.labels import format_labels
from lqspherical.data.panels import split_columns
from lqspherical.data.time_index import (
    MIN_DISTINCT_TIME_FRACTION,
    MIN_EQUAL_STEP_FRACTION,
    MIN_GRID_STEP_COUNT,
    STEP_TOLERANCE,
    TimeIndex,
    find_time_indexes,
    read_time_argument,
    select_agreed_steps,
)
from lqspherical.data.times import as_numbers, as_times, is_temporal
from lqspherical.exceptions import UnsupportedDataError
from lqspherical.typing import Array, IndexArray

#: In series of a smaller mean length, an indicator would pass for a counter of occasions.
MIN_COUNTED_SERIES_LENGTH = 3
_ROW_ORDER_REMEDY = (
    "If the rows of each group are in order and count as equally spaced, pass "
    "time=data.groupby(group).cumcount()."
)


class Horizons(NamedTuple):
    """For each new row, the index of its group and its number of steps after that group's end."""

    groups: IndexArray
    steps: IndexArray


@dataclass(frozen=True)
class Panel:
    """Several time series in one table. Their rows may interleave, and their lengths may differ.

    Attributes
    ----------
    groups
        The series of each row.
    keys
        The columns that label the series, with a row for each row of the data.
    time_indexes
        The time variables, which have one constant step within all series.
    """

    groups: Grouping
    keys: pd.DataFrame
    time_indexes: tuple[TimeIndex, ...] = ()

    def locate_new_rows(self, frame: pd.DataFrame, rows: Any) -> Horizons:
        """Locate the new ``rows``, whose predictors are ``frame``.

        Rows that have no time are their group's next steps, in order.
        """
        frame = _add_index_levels(frame)
        groups = self._find_groups(frame, rows)
        counts = [self._count_steps_ahead(index, frame, groups) for index in self.time_indexes]
        steps = select_agreed_steps(counts)
        if steps is None:
            steps = pd.Series(groups).groupby(groups).cumcount().to_numpy() + 1
        return Horizons(groups, steps)

    def build_next_rows(self, predictors: pd.DataFrame, step_count: int) -> pd.DataFrame:
        """Build the next rows of every series, with the predictors that are constant within it."""
        is_constant = predictors.groupby(self.groups.codes).nunique().max() == 1
        repeated = self._last_rows.repeat(step_count)
        columns = {
            label: column.array[repeated]
            for label, column in [*predictors.loc[:, is_constant].items(), *self.keys.items()]
        }
        for index in self.time_indexes:
            longest = self._select_longest(index)
            codes, last_times = pd.factorize(index.times[self._last_rows])
            paths = [longest.extend(step_count, last_time) for last_time in last_times]
            columns[index.column] = paths[0][:0].append([paths[code] for code in codes]).array
        times = np.tile(np.arange(1, step_count + 1), len(self._last_rows))
        if self.time_indexes:
            times = columns[self.time_indexes[0].column]
        pairs = zip(self.groups.labels.repeat(step_count), times, strict=True)
        return pd.DataFrame(columns, [f"{group}:{time}" for group, time in pairs])

    def describe_irregularity(self, index: TimeIndex) -> str | None:
        """Describe why a series is not consecutive, with a remedy; ``None`` if all are."""
        times = index.times
        if times.hasnans:
            return "has missing values. Fill them in."
        earlier, later = self._neighbors
        values = self._convert_to_positions(index)
        steps = values[later] - values[earlier]
        if (steps <= 0).any():
            is_invalid = steps <= 0
            problem = "is out of order"
            remedy = "Sort the rows by time."
            if self.compute_distinct_fraction(times) < 1:
                remedy = "Times repeat: give one row a time, or more columns in group."
        else:
            is_invalid = (
                np.abs(steps / np.quantile(steps, 0.5, method="lower") - 1) > STEP_TOLERANCE
            )
            problem = "has uneven steps"
            remedy = "Give each absent time a row whose response is NaN."
        if not is_invalid.any():
            return None
        first = earlier[is_invalid][0]
        [label] = self.groups.labels[self.groups.codes[[first]]].tolist()
        return (
            f"{problem} in the group {label!r}, going from {times[first]} to "
            f"{times[later[is_invalid][0]]}. {remedy} {_ROW_ORDER_REMEDY}"
        )

    def compute_distinct_fraction(self, times: pd.Index) -> float:
        """Return the fraction of the rows that do not repeat a time of their series."""
        return float(1 - pd.MultiIndex.from_arrays([self.groups.codes, times]).duplicated().mean())

    def is_counter(self, times: pd.Index) -> bool:
        """Whether the series share these values, and sorting each gives mostly equal steps."""
        codes = self.groups.codes
        is_long = len(codes) >= MIN_COUNTED_SERIES_LENGTH * len(self.groups.labels)
        if times.hasnans or times.is_unique or not is_long:
            return False
        values = as_numbers(times)
        order = np.lexsort((values, codes))
        steps = np.diff(values[order])[np.diff(codes[order]) == 0]
        is_equal = steps == np.median(steps)
        return len(steps) >= MIN_GRID_STEP_COUNT and is_equal.mean() >= MIN_EQUAL_STEP_FRACTION

    @cached_property
    def longest_series(self) -> IndexArray:
        """The positions of the rows of the longest series."""
        return np.flatnonzero(self.groups.codes == np.bincount(self.groups.codes).argmax())

    @cached_property
    def _neighbors(self) -> tuple[IndexArray, IndexArray]:
        """The positions of the earlier and the later of each two consecutive rows of a series."""
        order = np.argsort(self.groups.codes, kind="stable")
        is_same_series = np.diff(self.groups.codes[order]) == 0
        return order[:-1][is_same_series], order[1:][is_same_series]

    @cached_property
    def _last_rows(self) -> IndexArray:
        order = np.argsort(self.groups.codes, kind="stable")
        return order[np.bincount(self.groups.codes).cumsum() - 1]

    def _select_longest(self, index: TimeIndex) -> TimeIndex:
        return TimeIndex(index.times[self.longest_series], index.column)

    def _convert_to_positions(self, index: TimeIndex) -> Array:
        """Count calendar steps such as business days, if all the times lie on one calendar."""
        frequency = self._select_longest(index).infer_frequency()
        if frequency and frequency.n > 0:
            calendar = pd.date_range(index.times.min(), index.times.max(), freq=frequency)
            positions = calendar.get_indexer(index.times)
            if (positions >= 0).all():
                return positions.astype(float)
        return as_numbers(index.times)

    def _find_groups(self, frame: pd.DataFrame, rows: Any) -> IndexArray:
        columns = []
        for label in self.keys.columns:
            if label in frame.columns:
                columns.append(frame[label].to_numpy())
            elif isinstance(rows, Mapping | pd.DataFrame) and label in rows:
                columns.append(np.broadcast_to(rows[label], len(frame)))
            else:
                raise ValueError(f"X_new needs the column {label!r}, for each row's group.")
        labels = pd.MultiIndex.from_arrays(columns)
        groups = pd.MultiIndex.from_frame(self.keys.iloc[self._last_rows]).get_indexer(labels)
        if (groups < 0).any():
            unknown = [":".join(map(str, key)) for key in labels[groups < 0].unique()]
            raise ValueError(
                f"X_new has the new groups {format_labels(unknown)}. A forecast continues a series "
                "of the data."
            )
        return groups

    def _count_steps_ahead(
        self, index: TimeIndex, frame: pd.DataFrame, groups: IndexArray
    ) -> IndexArray | None:
        longest = self._select_longest(index)
        codes, last_times = pd.factorize(index.times[self._last_rows[groups]])
        steps = np.empty(len(frame), np.intp)
        for code, last_time in enumerate(last_times):
            counts = longest.count_steps_ahead(frame[codes == code], last_time)
            if counts is None:
                return None
            steps[codes == code] = counts
        return steps


def read_panel(
    data: pd.DataFrame,
    group: pd.Series | pd.DataFrame,
    *,
    predictors: Collection[Hashable],
    time: Any,
    coefficient_count: int,
) -> Panel:
    """Read the series of ``group``, and raise unless each one's rows are consecutive in time.

    The first of these that exists must be regular: the argument ``time``; a column or index level
    that holds dates or is named for time; a column that counts the occasions within each series.
    """
    keys = pd.DataFrame(group)
    if keys.columns.equals(pd.RangeIndex(1)):
        keys = keys.set_axis(["group"], axis=1)
    panel = Panel(read_clusters(group, "group"), keys)
    if len(panel.longest_series) == 1:
        raise ValueError("group gives every row its own series, so no two rows are consecutive.")

    def select_distinct(columns: dict[Hashable, pd.Series]) -> list[TimeIndex]:
        return [
            TimeIndex(times, label)
            for label, column in columns.items()
            if label not in keys.columns
            for times in [as_times(column)]
            if times is not None
            if panel.compute_distinct_fraction(times) >= MIN_DISTINCT_TIME_FRACTION
        ]

    explicit = [] if time is None else [read_time_argument(time)]
    time_columns, other_columns = split_columns(data)
    named = select_distinct(time_columns)
    counters = []
    if not explicit and not named:
        # Times that repeat within a series, as when group omits a column, fail the usual checks.
        series = _add_index_levels(data.iloc[panel.longest_series]).reset_index(drop=True)
        find_time_indexes(
            series, predictors=predictors, time=None, coefficient_count=coefficient_count
        )
        counters = [x for x in select_distinct(other_columns) if panel.is_counter(x.times)]

    regular = [x for x in explicit + named + counters if panel.describe_irregularity(x) is None]
    preferred = explicit or named or counters
    if preferred and not any(index is other for index in preferred for other in regular):
        raise UnsupportedDataError(
            f"The rows of each group must be consecutive in time, but {preferred[0].description} "
            f"{panel.describe_irregularity(preferred[0])}"
        )
    return Panel(panel.groups, keys, tuple(regular))


def _add_index_levels(frame: pd.DataFrame) -> pd.DataFrame:
    """Copy the index levels that have names or hold dates to columns, as ``split_columns`` does."""
    frame = frame.copy(deep=False)
    for position, name in enumerate(frame.index.names):
        level = frame.index.get_level_values(position)
        label = f"index level {position}" if name is None else name
        if label not in frame.columns and (name is not None or is_temporal(level)):
            frame[label] = level
    return frame
