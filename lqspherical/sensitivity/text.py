"""The sentences of a printed ``Sensitivity``."""

import re
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence

import pandas as pd

from lqspherical.data.labels import format_labels

#: These limits keep the text to about one screen. Beyond them, coefficients are counted by verdict.
MAX_LISTED_LEVEL_COUNT = 6
MAX_LISTED_COUNT = 24
MAX_LISTED_LABEL_COUNT = 5
SIGN_WORDS = {"+": "positive", "-": "negative"}


def select_listed(names: Sequence[Hashable]) -> list[Hashable]:
    """The coefficients that get a sentence each: not the dummies of a factor with many levels."""
    level_counts = Counter(map(_get_term, names))
    listed = [name for name in names if level_counts[_get_term(name)] <= MAX_LISTED_LEVEL_COUNT]
    return listed[:MAX_LISTED_COUNT]


def _get_term(name: Hashable) -> str:
    """The name without its levels: ``"state"`` for ``"state[T.OHIO]"``."""
    return re.sub(r"\[.*?\](?=:|$)", "", str(name))


def describe_signs(
    table: pd.DataFrame, signs: pd.DataFrame, fit_signs: Mapping[tuple[Hashable, str], int]
) -> list[str]:
    """A line for each listed coefficient, and one for each group of the others."""
    listed = select_listed(list(signs.index))
    lines = []
    for name in listed:
        verdict = signs.loc[name]
        sentence = _describe_sign(name, table.xs(name), verdict, fit_signs)
        lines.append(f"{name}: {sentence}.{_describe_reversal(verdict['rows_to_reverse'])}")
    others = signs.drop(index=listed)
    terms = pd.Series(map(_get_term, others.index), others.index, dtype=object)
    is_factor = terms.map(terms.value_counts()) > MAX_LISTED_LEVEL_COUNT
    for term, group in others.groupby(terms.where(is_factor, "Others"), sort=False):
        lines.append(f"{term} ({len(group)} coefficients): {_count_verdicts(group)}.")
    return lines


def _describe_sign(
    name: Hashable,
    intervals: pd.DataFrame,
    verdict: pd.Series,
    fit_signs: Mapping[tuple[Hashable, str], int],
) -> str:
    word = SIGN_WORDS.get(verdict["sign"])
    reversals = verdict["reverses_under"]
    if verdict["survives"]:
        qualifier = " that gave an answer" if verdict["refused"] else ""
        return f"{word} under every assumption{qualifier}"
    if word is None and reversals:
        positive = _join(intervals.index[intervals["lower"] > 0])
        negative = _join(intervals.index[intervals["upper"] < 0])
        return f"conflicting signs: positive under {positive}, and negative under {negative}"
    if word is None and any(fit_signs.get((name, label)) == 0 for label in intervals.index):
        conflicting = [label for label in intervals.index if fit_signs.get((name, label)) == 0]
        return f"no clear sign, and there are conflicting fits under {_join(conflicting)}"
    if word is None:
        return "no clear sign" if intervals["lower"].notna().any() else "no method gave an interval"

    opposite = "negative" if word == "positive" else "positive"
    failures = [label for label in verdict["fails_under"] if label not in reversals]
    unclear = [label for label in failures if label not in verdict["refused"]]
    conflicting = [label for label in failures if fit_signs.get((name, label)) == 0]
    estimated = [label for label in failures if label not in unclear + conflicting]
    clauses = {
        f"the sign reverses, to clearly {opposite},": reversals,
        f"the estimate is {opposite}": estimated,
        "there are conflicting fits": conflicting,
        "the interval includes zero": unclear,
    }
    exceptions = [f"{text} under {_join(labels)}" for text, labels in clauses.items() if labels]
    return f"{word}, but {', and '.join(exceptions)}"


def _join(labels: Sequence[str] | pd.Index) -> str:
    """Labels contain commas, so they are in brackets."""
    return f"[{'; '.join(labels)}]"


def _describe_reversal(rows: list[Hashable] | None) -> str:
    if rows is None:
        return ""
    if len(rows) > MAX_LISTED_LABEL_COUNT:
        return f" Removing {len(rows):,} rows reverses least squares."
    noun = "row" if len(rows) == 1 else "rows"
    return f" Removing {noun} {format_labels(rows)} reverses least squares."


def _count_verdicts(signs: pd.DataFrame) -> str:
    is_reversed = signs["reverses_under"].map(bool)
    text = f"the sign survives for {signs['survives'].sum()}"
    text += f", and is unclear for {(~signs['survives'] & ~is_reversed).sum()}"
    if is_reversed.any():
        names = format_labels(signs.index[is_reversed], MAX_LISTED_LABEL_COUNT)
        text += f"; it reverses for {names}"
    return text


def describe_missing_intervals(table: pd.DataFrame) -> list[str]:
    """A line for each reason that concerns every coefficient, and one for all other reasons.

    Those others differ in their counts of rows, so the first stands for them all.
    """
    coefficient_count = len(table.index.unique("coef"))
    missing = table.loc[table["lower"].isna(), "note"]
    assumptions_by_reason: dict[str, list[str]] = {}
    is_specific = pd.Series(True, missing.index)
    for label, notes in missing.groupby(level="assumption", sort=False):
        if len(notes) == coefficient_count and notes.nunique() == 1:
            assumptions_by_reason.setdefault(notes.iloc[0], []).append(str(label))
            is_specific[notes.index] = False
    lines = [
        f"No interval under {_join(labels)}. {reason}"
        for reason, labels in assumptions_by_reason.items()
    ]
    specific = missing[is_specific]
    if len(specific):
        names = format_labels(specific.index.unique("coef"), MAX_LISTED_LABEL_COUNT)
        labels = _join(specific.index.unique("assumption"))
        line = f"Intervals are missing for {names} under {labels}. "
        if specific.nunique() == 1:
            return [*lines, line + specific.iloc[0]]
        name, label = specific.index[0]
        example = f"For {name!r} under [{label}]: {specific.iloc[0]}"
        lines.append(f"{line}{example} The table has the other reasons.")
    return lines
