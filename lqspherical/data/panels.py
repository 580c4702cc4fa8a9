"""Detection of panel data: several time series in one table, which must not be joined into one."""

import re
from collections.abc import Hashable

import numpy as np
import pandas as pd

from lqspherical.data.labels import format_labels
from lqspherical.data.times import as_numbers, as_times, has_time_name, is_temporal
from lqspherical.exceptions import UnsupportedDataError
from lqspherical.typing import IndexArray

#: Other names of variables that order the rows within a series.
_OCCASION_NAME_PATTERN = re.compile(r"(?i)age|qtr|mo|mon|(season|minute|second|wave|visit)s?")
#: Names of time variables that never restart within one series, unlike month or time of day.
_YEAR_NAME_PATTERN = re.compile(r"(?i)yr|years?")
#: A column identifies series that alternate row by row if at least this fraction of its
#: combinations with time occurs. A tuning value: a covariate with many values fills far fewer.
MIN_PANEL_COMPLETENESS = 0.5
#: Series that are not each in time order must share their times: a time has at least this many rows
#: on average. A tuning value: in a cross-section, a few times coincide by chance.
MIN_ROWS_PER_TIME = 1.5
#: A column of any name counts as time only in series of this mean length. A tuning value: shorter
#: runs of 1, 2, 3 are more often the replicates of an experiment.
MIN_COUNTER_LENGTH = 8
#: Cluster-robust inference is suggested from this many series, since it is rejected with few.
MIN_SUGGESTED_CLUSTER_COUNT = 40
#: Separate fits are suggested if each series has this many more rows than coefficients.
MIN_SUGGESTED_RESIDUAL_COUNT = 3


def validate_not_panel(data: pd.DataFrame, coefficient_count: int) -> None:
    """Raise if the times repeat, and are unique within the levels of another column."""
    time_columns, other_columns = split_columns(data)
    if time_columns:
        time_labels = list(time_columns)
        label = _find_series_identifier(time_columns, other_columns)
    else:
        time_labels, label = _find_restarting_counter(other_columns)
    if label is None:
        return
    row_counts = other_columns[label].value_counts().to_numpy()
    row_counts = row_counts[row_counts > 0]
    raise UnsupportedDataError(
        f"The rows must be one time series, but they are a panel of {len(row_counts):,} series: "
        f"{format_labels(time_labels)} repeats across the levels of {label!r}. "
        f"Pass group={label!r} for common coefficients and a common autocorrelation. "
        f"{_describe_remedies(label, row_counts, coefficient_count)}"
        f"If {label!r} is itself a unit of time, rename it to year, month or day."
    )


def validate_no_repeated_times(data: pd.DataFrame) -> None:
    """Raise if time restarts or dates repeat, as in a panel whose series no one column names."""
    time_columns, _ = split_columns(data)
    if not time_columns:
        return
    has_duplicates = _factorize_jointly(time_columns).max() + 1 < len(data)
    for label, column in time_columns.items():
        times = as_times(column)
        if times is None or times.hasnans:
            continue
        values = as_numbers(times)
        restarts = np.flatnonzero(np.diff(values) < 0) + 1
        is_calendar = is_temporal(times) or _YEAR_NAME_PATTERN.fullmatch(str(label))
        is_elapsed = str(label).casefold() in ("t", "time", "period", "wave", "visit")
        restarts_from_origin = is_elapsed and (values[restarts] == values.min()).all()
        if len(restarts) and (is_calendar or (restarts_from_origin and has_duplicates)):
            problem = f"goes back {len(restarts):,} times, first to {times[restarts[0]]}"
        elif has_duplicates and is_temporal(times):
            problem = f"repeats {times[times.duplicated()][0]}"
        else:
            continue
        raise UnsupportedDataError(
            f"The rows must be consecutive in time, but the time variable {label!r} {problem}. "
            "Fit one series at a time, sorted by time, with a column named time that is "
            "different in every row; or pass the label of each row's series as group=. Rows that "
            "are not a time series need models.regression."
        )


def split_columns(
    data: pd.DataFrame,
) -> tuple[dict[Hashable, pd.Series], dict[Hashable, pd.Series]]:
    """Split the non-constant columns and index levels into time variables and possible labels."""
    columns = dict(data.items())
    for position, name in enumerate(data.index.names):
        level = data.index.get_level_values(position).to_series()
        columns.setdefault(f"index level {position}" if name is None else name, level)
    time_columns = {}
    other_columns = {}
    for label, column in columns.items():
        if pd.api.types.infer_dtype(column) in ("mixed", "unknown-array") or column.nunique() < 2:
            continue
        times = as_times(column)
        is_named = has_time_name(label) or _OCCASION_NAME_PATTERN.fullmatch(str(label))
        if is_named or (times is not None and is_temporal(times)):
            time_columns[label] = column
        elif column.dtype.kind != "f" or not (column % 1).any():
            other_columns[label] = column

    # In a table with years, age and the like are covariates that could mask repeated times.
    primary = {label: x for label, x in time_columns.items() if str(label).casefold() != "age"}
    return primary or time_columns, other_columns


def _find_series_identifier(
    time_columns: dict[Hashable, pd.Series], other_columns: dict[Hashable, pd.Series]
) -> Hashable:
    """Find a column within whose levels the repeated times are unique, or else ``None``."""
    time_codes = _factorize_jointly(time_columns)
    row_count = len(time_codes)
    time_count = time_codes.max() + 1
    if time_count == row_count:
        return None
    is_age_only = all(str(label).casefold() == "age" for label in time_columns)
    has_shared_times = row_count >= MIN_ROWS_PER_TIME * time_count
    for label, column in other_columns.items():
        codes, levels = pd.factorize(column, use_na_sentinel=False)
        if len(levels) > row_count / 2:
            continue
        is_complete = row_count >= MIN_PANEL_COMPLETENESS * len(levels) * time_count
        if _is_contiguous(codes):
            is_plausible = has_shared_times or _is_ordered(time_columns, codes)
        else:
            is_plausible = has_shared_times and is_complete and not is_age_only
        if is_plausible and pd.Index(codes * time_count + time_codes).is_unique:
            return label
    return None


def _find_restarting_counter(columns: dict[Hashable, pd.Series]) -> tuple[list[Hashable], Hashable]:
    """Find a column of any name that counts in equal steps within the blocks of a text column."""
    counters = {
        label: x for label, x in columns.items() if x.dtype.kind in "iuf" and x.notna().all()
    }
    for label, column in columns.items():
        codes, levels = pd.factorize(column, use_na_sentinel=False)
        has_long_blocks = len(column) >= MIN_COUNTER_LENGTH * len(levels)
        if column.dtype.kind != "O" or not has_long_blocks or not _is_contiguous(codes):
            continue
        for counter_label, counter in counters.items():
            steps = np.diff(counter.to_numpy(float))[np.diff(codes) == 0]
            if steps[0] > 0 and (steps == steps[0]).all() and not counter.is_unique:
                return [counter_label], label
    return [], None


def _is_contiguous(codes: IndexArray) -> bool:
    return bool(np.count_nonzero(np.diff(codes)) == codes.max())


def _is_ordered(time_columns: dict[Hashable, pd.Series], codes: IndexArray) -> bool:
    """Whether some time variable never decreases within the contiguous blocks of ``codes``."""
    is_same_block = np.diff(codes) == 0
    for column in time_columns.values():
        ranks, _ = pd.factorize(column, sort=True)
        if (np.diff(ranks)[is_same_block] >= 0).all():
            return True
    return False


def _factorize_jointly(columns: dict[Hashable, pd.Series]) -> IndexArray:
    frame = pd.DataFrame(dict(enumerate(column.array for column in columns.values())))
    groups = frame.groupby(list(frame.columns), dropna=False, sort=False, observed=True)
    return groups.ngroup().to_numpy()


def _describe_remedies(label: Hashable, row_counts: IndexArray, coefficient_count: int) -> str:
    text = ""
    if row_counts.min() >= coefficient_count + MIN_SUGGESTED_RESIDUAL_COUNT:
        text += f"Or fit each series separately, over data.groupby({label!r}). "
    if len(row_counts) >= MIN_SUGGESTED_CLUSTER_COUNT:
        text += (
            f"BootstrapPosterior(..., q=2, cluster={label!r}) allows any dependence within a "
            "series. "
        )
    return text
