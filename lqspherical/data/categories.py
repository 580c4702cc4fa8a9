"""Columns of labels: groups and clusters, and columns that are only mistaken for labels."""

import unicodedata
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lqspherical.data.containers import as_frame
from lqspherical.data.labels import flatten_labels, format_labels
from lqspherical.data.missing import DROP_REMEDY, is_missing, validate_complete
from lqspherical.typing import BoolArray, IndexArray

_MONTH_PATTERN = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE_PATTERN = (
    r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/]\d{2,4}|\d\d?\.\d\d?\.\d{4}"
    rf"|\d\d?[- ]{_MONTH_PATTERN}[- ]\d{{2,4}}|{_MONTH_PATTERN} \d\d?,? \d{{4}})(?:[ t].*)?"
    r"|\d\d?:\d\d(?::\d\d)?"
)
_NUMBER_PATTERN = r"[-+−(<>]?[$€£¥]?\s*[-−]?[.,]?\d[\d\s.,'’]*(?:e[-+]?\d+)?\s*[%$€£¥)-]?"
#: Unicode's control characters, format characters and spaces.
_INVISIBLE_CATEGORIES = ("Cc", "Cf", "Zs")


class Grouping(NamedTuple):
    """A partition of the rows: row i belongs to the group ``labels[codes[i]]``."""

    codes: IndexArray
    labels: pd.Index

    def get_members(self) -> dict[Hashable, IndexArray]:
        """Get the positions of each group's rows."""
        boundaries = np.bincount(self.codes).cumsum()[:-1]
        members = np.split(np.argsort(self.codes, kind="stable"), boundaries)
        return dict(zip(self.labels, members, strict=True))

    def select_rows(self, rows: IndexArray | BoolArray) -> Grouping:
        """Select rows, and remove the groups that become empty."""
        used_codes, codes = np.unique(self.codes[rows], return_inverse=True)
        return Grouping(codes, self.labels[used_codes])


def read_groups(values: Any, name: str) -> Grouping:
    """Read groups in sorted or categorical order. Several columns define their joint groups."""
    columns = _factorize_columns(values, name, sort=True)
    for column in columns:
        validate_distinct_labels(column.labels, name, "Normalize them, or number the groups.")
    grouping = _cross_groupings(columns, sort=True)
    if grouping.labels.has_duplicates:
        duplicates = format_labels(grouping.labels[grouping.labels.duplicated()])
        raise ValueError(f"Several groups of {name} are labelled {duplicates}. Number the groups.")
    return grouping


def read_clusters(values: Any, name: str) -> Grouping:
    """Read clusters in order of appearance, so that renaming them changes no draw.

    The labels are identifiers, and are compared exactly. Several columns define joint clusters.
    """
    return _cross_groupings(_factorize_columns(values, name, sort=False), sort=False)


def _factorize_columns(values: Any, name: str, *, sort: bool) -> list[Grouping]:
    frame = as_frame(values, name)
    if frame.size == 0:
        raise ValueError(f"{name} is empty: its shape is {frame.shape}.")
    groupings = []
    for _, column in frame.items():
        validate_complete(is_missing(column), name, DROP_REMEDY)
        validate_exact_identifiers(column, name)
        codes, labels = pd.factorize(column, sort=sort)
        groupings.append(Grouping(codes, pd.Index(list(labels))))
    return groupings


def _cross_groupings(groupings: list[Grouping], *, sort: bool) -> Grouping:
    """Form the combinations that occur, labelled as in ``"Adelie:female"``."""
    if len(groupings) == 1:
        return Grouping(groupings[0].codes, flatten_labels(groupings[0].labels))
    codes = groupings[0].codes
    for grouping in groupings[1:]:
        codes, _ = pd.factorize(codes * len(grouping.labels) + grouping.codes, sort=sort)
    _, first_rows = np.unique(codes, return_index=True)
    levels = [grouping.labels[grouping.codes[first_rows]] for grouping in groupings]
    labels = [":".join(map(str, combination)) for combination in zip(*levels, strict=True)]
    return Grouping(codes, pd.Index(labels))


def validate_exact_identifiers(column: pd.Series, name: str) -> None:
    """Reject float labels beyond the range in which their type holds every integer."""
    if column.dtype.kind != "f":
        return
    values = column.to_numpy()
    max_exact_integer = 2.0 ** (np.finfo(values.dtype).nmant + 1)
    largest = float(np.abs(values[np.isfinite(values)]).max(initial=0))
    if largest > max_exact_integer:
        raise ValueError(
            f"{name} holds labels up to {largest:.3g} as {values.dtype}, which rounds integers "
            f"above {max_exact_integer:.3g}, so distinct labels may have merged. Load them as "
            'integers or text, for example with pd.read_csv(..., dtype_backend="numpy_nullable").'
        )


def validate_distinct_labels(levels: Iterable[Any], name: str, remedy: str) -> None:
    """Reject levels that differ only in case, whitespace, final punctuation or Unicode form."""
    levels_by_key: dict[str, Any] = {}
    for level in levels:
        key = _normalize_label(level)
        if key in levels_by_key:
            pair = [levels_by_key[key], level]
            renders_alike = len({unicodedata.normalize("NFC", str(x)) for x in pair}) == 1
            first, second = map(ascii if renders_alike else repr, pair)
            raise ValueError(
                f"{name} has the levels {first} and {second}, which are equal after normalization "
                f"of case, whitespace and final punctuation. {remedy}"
            )
        levels_by_key[key] = level


def _normalize_label(label: object) -> str:
    text = unicodedata.normalize("NFKC", str(label)).casefold()
    visible = [c for c in text if unicodedata.category(c) not in _INVISIBLE_CATEGORIES]
    return "".join(visible).rstrip(".,;")


def validate_not_partly_labelled(column: pd.Series, name: str, alternative: str = "") -> None:
    """Reject a categorical that is a numeric variable with labels on a few of its values.

    Readers of Stata and SPSS files return one for a top code such as "80 or over".
    """
    counts = column.value_counts(sort=False)
    is_text = np.array([isinstance(level, str) for level in counts.index])
    is_number = np.array([pd.api.types.is_number(level) for level in counts.index])
    is_mostly_numeric = _is_majority(counts, is_number) or is_number.mean() > 0.5
    if is_text.any() and is_mostly_numeric:
        raise TypeError(
            f"The column {name!r} holds numbers mixed with the value labels "
            f"{format_labels(counts.index[is_text], 4)}. Read the file with "
            "convert_categoricals=False, and set any codes for missing values to NaN."
            f"{alternative}"
        )


def validate_category_labels(column: pd.Series, name: str, alternative: str = "") -> None:
    """Reject dates, numbers held as text, and free text, whose values are not categories."""
    counts = column.value_counts(sort=False)
    text = pd.Series(counts.index.astype(str), dtype=object).str.strip().str.lower()

    has_time_type = pd.api.types.infer_dtype(column).startswith(("date", "time", "period"))
    if has_time_type or _is_majority(counts, text.str.fullmatch(_DATE_PATTERN).to_numpy(bool)):
        raise TypeError(
            f"The column {name!r} holds dates or times, such as {text[0]!r}. Convert it to a "
            "number: with t = pd.to_datetime(column), the days are "
            f"(t - t.min()) / pd.Timedelta(days=1).{alternative}"
        )

    is_number = text.str.fullmatch(_NUMBER_PATTERN).to_numpy(bool)
    if _is_majority(counts, is_number):
        # One word, or one thousands separator, makes a CSV reader return the column as text.
        invalid_values = counts.index[~is_number]
        if is_number.all():
            invalid_values = counts.index[pd.to_numeric(text, errors="coerce").isna()]
        cause = f", because of {format_labels(invalid_values, 4)}" if len(invalid_values) else ""
        raise TypeError(
            f"The column {name!r} holds numbers as text{cause}. Convert it with pd.to_numeric, or "
            f"read the file with pd.read_csv's thousands=, decimal= or na_values=.{alternative}"
        )

    if len(counts) == len(column) > 2:
        raise TypeError(
            f"The column {name!r} holds a different text in every row, such as "
            f"{format_labels(counts.index[:3])}. Convert it to numbers, or leave it out of the "
            "formula."
        )


def _is_majority(counts: pd.Series, mask: BoolArray) -> bool:
    return bool(counts[mask].sum() > counts.sum() / 2)
