"""The left side of a formula: one response, ``c(a, b)`` for several, or ``censored(...)``."""

import ast
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from lqspherical.data.bounds import Censoring, validate_interval_order
from lqspherical.data.formula import Terms, evaluate_labels, find_complete_rows, fit_terms
from lqspherical.data.labels import format_labels
from lqspherical.data.missing import validate_complete
from lqspherical.data.syntax import Expression
from lqspherical.data.tables import Table
from lqspherical.data.transformation import ResponseTransformation
from lqspherical.typing import Array, BoolArray

#: The statuses of Bambi's ``censored``.
STATUSES = ("none", "left", "right", "interval")

_CENSORED_USAGE = "censored(y, status) or censored(lower, upper, status)"


@dataclass(frozen=True)
class ResponseSyntax:
    """The parts of a formula's left side.

    Attributes
    ----------
    values
        The code of each response column, with ``censored(...)`` replaced by its first argument.
    end
        The same with the second of three arguments of ``censored``.
    status
        The last argument of ``censored``.
    is_transformed_inside
        Whether an argument of ``censored`` is computed, as in ``censored(np.log(y), status)``.
    """

    values: list[Expression]
    end: Expression | None = None
    status: Expression | None = None
    is_transformed_inside: bool = False

    @property
    def required_columns(self) -> list[Any]:
        """The labels of the columns that a complete row has. Only an interval needs its end."""
        expressions = [*self.values, self.status]
        return [label for part in expressions if part for label in part.columns.values()]


@dataclass(frozen=True, eq=False)
class Response:
    """An evaluated left side.

    ``table`` is NaN in the rows that are not ``is_observed``. It may also be NaN or infinite
    outside a transformation's domain. ``terms`` is given for a single computed column.
    """

    table: Table
    is_observed: BoolArray
    terms: Terms | None = None
    censoring: Censoring | None = None


def parse_response(expression: Expression) -> ResponseSyntax:
    """Split a left side at its call of ``c`` or ``censored``, if it has one."""
    if not re.search(r"(?<![\w.])(c|cbind|censored)\s*\(", expression.code):
        return ResponseSyntax([expression])
    try:
        tree = ast.parse(expression.code, mode="eval").body
    except SyntaxError as error:
        raise ValueError(f"The response {expression.text!r} cannot be read.") from error

    calls = [node for node in ast.walk(tree) if _is_call(node, "censored")]
    if _is_call(tree, "c", "cbind") and not calls:
        assert isinstance(tree, ast.Call)
        if tree.keywords or not tree.args:
            raise ValueError(f"Several responses are written c(a, b), not {expression.text}.")
        return ResponseSyntax([expression.with_code(_format_factor(node)) for node in tree.args])
    if not calls:
        return ResponseSyntax([expression])

    call = calls[0]
    assert isinstance(call, ast.Call)
    is_multivariate = _is_call(tree, "c", "cbind")
    if len(calls) > 1 or is_multivariate or call.keywords or len(call.args) not in (2, 3):
        raise ValueError(f"The response must be {_CENSORED_USAGE}, not {expression.text}.")
    *limits, status = call.args
    is_transformed_inside = not all(isinstance(limit, ast.Name) for limit in limits)
    if is_transformed_inside and call is not tree:
        raise ValueError(
            f"The response {expression.text} is transformed both inside and outside censored(). "
            "Write the whole transformation outside, as in np.log(censored(y, status))."
        )
    sides = []
    for limit in limits:
        code = ast.unparse(tree).replace(ast.unparse(call), ast.unparse(limit))
        sides.append(expression.with_code(_format_factor(ast.parse(code, mode="eval").body)))
    return ResponseSyntax(
        values=sides[:1],
        end=sides[1] if len(sides) == 2 else None,
        status=expression.with_code(ast.unparse(status)),
        is_transformed_inside=is_transformed_inside,
    )


def evaluate_response(syntax: ResponseSyntax, data: pd.DataFrame) -> Response:
    """Evaluate a left side on its complete rows only, so that a missing value remains missing."""
    values = np.full((len(data), len(syntax.values)), np.nan)
    is_observed = np.zeros(values.shape, dtype=bool)
    labels = []
    for position, expression in enumerate(syntax.values):
        is_complete = find_complete_rows(expression, data)
        if not is_complete.any():
            raise ValueError(f"{expression.text} has too few observed values: all are missing.")
        terms = _fit_column(expression, data[is_complete])
        values[is_complete, position] = terms.table.values[:, 0]
        is_observed[:, position] = is_complete
        labels.append(terms.table.columns[0])
    if len(set(labels)) < len(labels):
        raise ValueError(f"The response repeats a column: it has {format_labels(labels)}.")

    table = Table(values, pd.Index(labels), data.index)
    is_computed = len(labels) == 1 and expression.code not in expression.columns
    if syntax.status is None:
        return Response(table, is_observed, terms if is_computed else None)
    censoring = _evaluate_censoring(syntax, data, terms, values[:, 0], is_observed[:, 0])
    return Response(table, is_observed, terms if is_computed else None, censoring)


def _fit_column(expression: Expression, data: pd.DataFrame) -> Terms:
    terms = fit_terms(expression, data, "The response", is_response=True)
    if len(terms.table.columns) != 1:
        raise TypeError(f"The response {expression.text} must be one numeric column.")
    return terms


def _evaluate_censoring(
    syntax: ResponseSyntax, data: pd.DataFrame, terms: Terms, start: Array, is_observed: BoolArray
) -> Censoring:
    assert syntax.status is not None
    status = np.full(len(data), "none", dtype=object)
    status[is_observed] = _read_status(syntax.status, data[is_observed])
    is_interval = status == "interval"
    end = np.full(len(data), np.nan)
    if syntax.end is None:
        if is_interval.any():
            raise ValueError(
                f"The status is 'interval' in rows {format_labels(data.index[is_interval])}, "
                "which needs censored(lower, upper, status)."
            )
    else:
        has_end = find_complete_rows(syntax.end, data)
        _validate_limits_present(data.index, is_observed, has_end, is_interval)
        if is_interval.any():
            end[is_interval] = _evaluate_end(syntax, terms, data[is_interval])

    if syntax.is_transformed_inside:
        _validate_increasing(terms, data[is_observed])
    return Censoring(status, start, end, is_increasing=syntax.is_transformed_inside)


def _read_status(expression: Expression, data: pd.DataFrame) -> Any:
    status = evaluate_labels(expression, data).astype(object)
    unknown = status[~status.isin(STATUSES)].unique()
    if len(unknown):
        raise ValueError(
            f"The status of censored() must be one of {format_labels(STATUSES)}, but "
            f"{expression.text} has {format_labels(unknown)}. For an indicator of events, write "
            "censored(y, np.where(event == 1, 'none', 'right'))."
        )
    return status.to_numpy()


def _validate_limits_present(
    rows: pd.Index, has_start: BoolArray, has_end: BoolArray, is_interval: BoolArray
) -> None:
    validate_complete(
        pd.Series(has_end & ~has_start, rows),
        "The first argument of censored(lower, upper, status)",
        "It holds the value or the limit of every row, also where the status is 'left'.",
    )
    validate_complete(
        pd.Series(is_interval & ~has_end, rows),
        "The upper bound of an 'interval' in censored()",
        "For a response with no upper bound, use the status 'right'.",
    )


def _evaluate_end(syntax: ResponseSyntax, terms: Terms, data: pd.DataFrame) -> Array:
    """Evaluate the upper limit with the state, such as a mean, that the lower one was given."""
    assert syntax.end is not None
    start_labels = set(terms.expression.columns.values())
    end_labels = set(syntax.end.columns.values())
    is_column_pair = len(start_labels - end_labels) == len(end_labels - start_labels) == 1
    if syntax.is_transformed_inside and terms.spec.transform_state:
        raise ValueError(
            f"{terms.expression.text} and {syntax.end.text} would be on different scales. Write "
            "the transformation outside, as in scale(censored(lower, upper, status))."
        )
    end = _fit_column(syntax.end, data).table.values[:, 0]
    if not is_column_pair:
        return end

    [start_label] = start_labels - end_labels
    [end_label] = end_labels - start_labels
    # Outside the transformation's domain, only the raw values show a reversed order.
    is_undefined = np.isnan(end)
    raw_limits = data.loc[is_undefined, [start_label, end_label]].to_numpy(float)
    validate_interval_order(raw_limits[:, 0], raw_limits[:, 1], data.index[is_undefined])
    if not terms.spec.transform_state:
        return end
    data = data.copy(deep=False)
    data[start_label] = data[end_label]
    return terms.evaluate(terms.select_columns(data, "data"))[:, 0]


def _validate_increasing(terms: Terms, data: pd.DataFrame) -> None:
    """Under a decreasing function, "left" could refer to either scale."""
    transformation = ResponseTransformation.from_rows(terms, data, predictors=())
    if len(terms.expression.columns) != 1 or not transformation.raw_aliases:
        return
    order = np.argsort(transformation.raw_values)
    values = terms.table.values[order, 0]
    values = values[np.isfinite(values)]
    if len(values) and values[-1] < values[0]:
        raise ValueError(
            f"{terms.expression.text} is decreasing, so the statuses 'left' and 'right' of "
            "censored() are ambiguous. Write the transformation outside, as in "
            "I(1 / censored(y, status)), for statuses on the scale of the data."
        )


def _is_call(node: ast.AST, *names: str) -> bool:
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in names


def _format_factor(node: ast.expr) -> str:
    code = ast.unparse(node)
    return code if isinstance(node, ast.Name | ast.Call) else f"I({code})"
