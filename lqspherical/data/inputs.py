"""The arguments of ``read_design``, with names resolved and all inputs on one index."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from lqspherical.data.containers import as_frame, has_row_labels, is_vector
from lqspherical.data.formula import evaluate_labels, remove_unused_columns
from lqspherical.data.missing import find_incomplete_rows
from lqspherical.data.response import ResponseSyntax, parse_response
from lqspherical.data.syntax import (
    Expression,
    get_caller_variables,
    list_factors,
    parse_formula,
    resolve_names,
    split_formula,
)
from lqspherical.data.tables import get_column, get_shared_index, has_column, validate_same_rows
from lqspherical.typing import BoolArray, IndexArray

#: The arguments that hold labels. Several columns define joint groups.
GROUPING_ARGUMENTS = ("by", "cluster", "group")
#: The arguments for which a number is the label of a column, as a string is.
LABEL_ARGUMENTS = (*GROUPING_ARGUMENTS, "counts", "weights")


@dataclass(frozen=True, eq=False)
class Inputs:
    """The inputs of a design, before any formula is evaluated.

    Attributes
    ----------
    values
        The arguments that were given as data or as names of columns, as pandas objects.
    expressions
        The arguments that were given as formulas. A formula's right side is ``"X"``.
    response
        The formula's left side.
    data
        The table in which names were resolved. It has no columns if there was none.
    positions
        The position of each row in the caller's data.
    """

    values: dict[str, Any]
    expressions: dict[str, Expression]
    response: ResponseSyntax | None
    data: pd.DataFrame
    positions: IndexArray

    def select_rows(self, mask: BoolArray) -> Inputs:
        """Select the rows that ``mask`` marks."""
        if mask.all():
            return self
        values = {name: value[mask] for name, value in self.values.items()}
        return replace(self, values=values, data=self.data[mask], positions=self.positions[mask])

    def drop_incomplete_rows(self, response: str) -> Inputs:
        """Drop the rows with a missing value in any column that is used, with a warning."""
        labels = self.response.required_columns if self.response else []
        for expression in self.expressions.values():
            labels.extend(expression.columns.values())
        frames = {name: pd.DataFrame(value) for name, value in self.values.items()}
        if "y" in frames:
            frames = {response: frames.pop("y"), **frames}
        frames["data"] = self.data[list(dict.fromkeys(labels))]
        return self.select_rows(~find_incomplete_rows(frames, self.data.index))


def collect_inputs(y: Any, X: Any, data: Any, others: Mapping[str, Any], response: str) -> Inputs:
    """Resolve formulas and names of columns, and align all inputs.

    Names refer to ``data``, or else to ``X``. Without either they refer to the table ``y``, from
    which the named columns are then removed.
    """
    is_formula = isinstance(y, str)
    if is_formula and X is not None and data is not None:
        raise ValueError("Give a formula's data once: as the second argument, or as data=.")
    if is_formula and X is None and data is None:
        raise ValueError(f"{y!r} needs its data, as the second argument or as data=.")

    # Each container is converted once, since a lazy frame may return its rows in any order.
    containers = {"y": None if is_formula else y, "X": X, "data": data}
    if is_formula:
        containers = {"data": X if data is None else data}
    containers = {name: x for name, x in containers.items() if x is not None}
    display_names = {"y": response}
    frames = {name: as_frame(x, display_names.get(name, name)) for name, x in containers.items()}
    source_name = list(frames)[-1]
    source = frames[source_name].copy(deep=False)
    if source_name == "data" and not len(source):
        raise ValueError(f"data is empty: its shape is {source.shape}.")

    references = {}
    formulas = {"y": y} if is_formula else {}
    for name, value in others.items():
        labels = _get_column_references(name, value, source)
        if labels is not None:
            references[name] = labels
        elif isinstance(value, str):
            formulas[name] = value
        else:
            containers[name] = _stack_vectors(value, name, len(source))
            frames[name] = as_frame(containers[name], name)
    if data is not None and not formulas and not references:
        raise ValueError("data goes with a formula, such as 'y ~ a + b'.")

    validate_same_rows(
        **{
            display_names.get(name, name): _hide_default_index(frame, containers[name])
            for name, frame in frames.items()
        }
    )
    index = get_shared_index(*frames.values())
    values = {name: frame.set_axis(index) for name, frame in frames.items() if name != "data"}
    for name in values.keys() & others.keys():
        if is_vector(containers[name]) and values[name].shape[1] == 1:
            values[name] = values[name].iloc[:, 0]

    reserved = [label for labels in references.values() for label in labels]
    response_syntax, expressions = _resolve_formulas(formulas, source, reserved)
    for name, labels in references.items():
        description = f"{display_names.get(source_name, source_name)} (named by {name})"
        values[name] = _get_columns(source, labels, description).set_axis(index)
    if source_name == "y" and (references or expressions):
        reserved += [label for side in expressions.values() for label in side.columns.values()]
        values["y"] = frames["y"].drop(columns=reserved, errors="ignore").set_axis(index)
    table = source.set_axis(index) if formulas or references else pd.DataFrame(index=index)
    return Inputs(values, expressions, response_syntax, table, np.arange(len(index)))


def evaluate_grouping_formula(expression: Expression, data: pd.DataFrame) -> pd.DataFrame:
    """Evaluate each factor of a formula such as ``"~ stratum:psu"`` as a column of labels."""
    codes = dict.fromkeys(factor.expr for factor in list_factors(_parse_terms(expression, data)))
    factors = [expression.with_code(code) for code in codes]
    columns = {factor.text: evaluate_labels(factor, data).array for factor in factors}
    return pd.DataFrame(columns, index=data.index)


def _get_column_references(name: str, value: Any, source: pd.DataFrame) -> list[Hashable] | None:
    """Get the labels of the columns that an argument names, or ``None`` if it names none."""
    if isinstance(value, str):
        is_formula = "~" in value and not has_column(source, value)
        return None if is_formula else [value]
    if name in LABEL_ARGUMENTS and np.isscalar(value):
        return [value]
    if name not in GROUPING_ARGUMENTS or not isinstance(value, list | tuple):
        return None
    if not all(np.isscalar(label) for label in value) or len(set(value)) < len(value):
        return None
    exists = [has_column(source, label) for label in value]
    are_strings = all(isinstance(label, str) for label in value)
    if len(value) == len(source):  # It may also be a label for each row.
        is_reference = are_strings and all(exists)
    else:
        is_reference = any(exists) and (are_strings or all(exists))
    return list(value) if is_reference else None


def _get_columns(source: pd.DataFrame, labels: list[Hashable], name: str) -> Any:
    columns = [get_column(source, label, name) for label in labels]
    if len(columns) == 1:
        return columns[0]
    return pd.DataFrame({column.name: column.array for column in columns}, index=source.index)


def _stack_vectors(value: Any, name: str, row_count: int) -> Any:
    """Read a list of vectors of labels, as in ``by=[data.species, data.sex]``, as their table."""
    if name not in GROUPING_ARGUMENTS or not isinstance(value, list | tuple):
        return value
    if not 0 < len(value) < row_count or not all(is_vector(part) for part in value):
        return value
    parts = {f"{name}[{position}]": part for position, part in enumerate(value)}
    validate_same_rows(**parts)
    columns = {label: as_frame(part, label).iloc[:, 0].array for label, part in parts.items()}
    for part in value:
        if has_row_labels(part):
            return pd.DataFrame(columns, index=as_frame(part, name).index)
    return columns


def _hide_default_index(frame: pd.DataFrame, container: Any) -> Any:
    """Represent a container without row labels by an empty array, which is paired by position."""
    return frame if has_row_labels(container) else np.empty((len(frame), 0))


def _resolve_formulas(
    formulas: Mapping[str, str], source: pd.DataFrame, reserved: list[Hashable]
) -> tuple[ResponseSyntax | None, dict[str, Expression]]:
    if not formulas:
        return None, {}
    sides = {}
    for name, formula in formulas.items():
        left, right = split_formula(formula)
        if not right or bool(left) != (name == "y"):
            form = "y ~ a + b" if name == "y" else "~ a + b"
            raise ValueError(f"The formula must have the form {form!r}, not {formula!r}.")
        sides["X" if name == "y" else name] = right

    variables = get_caller_variables()
    reserved = list(reserved)
    response = None
    if "y" in formulas:
        expression = resolve_names(split_formula(formulas["y"])[0], source, variables)
        reserved.extend(expression.columns.values())
        response = parse_response(expression)

    # Columns of labels and weights are resolved first, so that a dot excludes them.
    expressions = {}
    for name in sorted(sides, key=lambda name: name not in LABEL_ARGUMENTS):
        expression = resolve_names(sides[name], source, variables, reserved)
        if name in GROUPING_ARGUMENTS:
            _validate_grouping_formula(expression, source, name)
        else:
            expression = remove_unused_columns(expression, source)
        if name in LABEL_ARGUMENTS:
            reserved.extend(expression.columns.values())
        expressions[name] = expression
    return response, expressions


def _parse_terms(expression: Expression, data: pd.DataFrame) -> list[Any]:
    # Every column is a factor here, whatever its dtype, so a / b is nesting and not a ratio.
    labels = list(dict.fromkeys(expression.columns.values()))
    formula = parse_formula(expression, data[labels].iloc[:0].astype("category"))
    return [term for term in formula if term.degree > 0]


def _validate_grouping_formula(expression: Expression, data: pd.DataFrame, name: str) -> None:
    terms = _parse_terms(expression, data)
    if not terms:
        raise ValueError(f"{name} must name a column, not '~ {expression.text}'.")
    factors = list(dict.fromkeys(factor.expr for factor in list_factors(terms)))
    if name == "cluster" and max(term.degree for term in terms) < len(factors):
        interaction = expression.restore_names(" : ".join(factors))
        raise ValueError(
            f"cluster='~ {expression.text}' denotes multi-way clustering, which is not supported. "
            f"If only rows that agree in every column are dependent, write '~ {interaction}'."
        )
