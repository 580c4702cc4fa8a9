"""Evaluation of one side of a formula, on the data and on new rows."""

import re
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from lqspherical.data.arithmetic import cast_boolean_operands
from lqspherical.data.categories import (
    validate_category_labels,
    validate_distinct_labels,
    validate_exact_identifiers,
    validate_not_partly_labelled,
)
from lqspherical.data.labels import format_labels
from lqspherical.data.missing import DROP_REMEDY, is_missing, validate_complete
from lqspherical.data.syntax import Expression, list_factors, parse_formula, rewrite_arithmetic
from lqspherical.data.tables import (
    NUMERIC_KINDS,
    Table,
    build_missing_column_error,
    get_column,
    read_table,
    read_vector,
)
from lqspherical.exceptions import LimitExceededError
from lqspherical.typing import Array, BoolArray

#: The documented limit on the columns of a design matrix, and so on the levels of a factor.
MAX_COLUMNS = 1000
#: Two evaluations of a term agree within these fractions of its value and of its range. They are
#: tuning values: above the rounding error of a spline basis, below the effect of one more row.
VALUE_TOLERANCE = 1e-13
RANGE_TOLERANCE = 1e-9
#: Every integer up to this is a float64.
MAX_EXACT_INTEGER = 2**53

_LEVELS_REMEDY = "Normalize them or, if they do differ, list them: C(column, levels=[...])."
_R_EQUIVALENTS = {
    "factor": "C(x)",
    "ns": "cr(x, df=4, constraints='center')",
    "offset": "I(y - x) as the response",
    "mean": "center(x)",
    "sd": "scale(x)",
    "ifelse": "np.where(test, a, b)",
    "Surv": "censored(y, status)",
}


@dataclass(frozen=True, eq=False)
class Terms:
    """One side of a formula, with the state that it took from the data: levels, means and knots.

    Attributes
    ----------
    expression
        The side's code.
    spec
        Formulaic's ``ModelSpec``, which holds the state.
    data
        The columns that it uses, under their aliases.
    table
        Its values on ``data``.
    """

    expression: Expression
    spec: Any
    data: pd.DataFrame
    table: Table

    def read(self, rows: pd.DataFrame, name: str) -> Table:
        """Build the matrix for new rows."""
        columns = self.select_columns(rows, name)
        matrix = _evaluate_formula(self.spec, self.expression, columns)
        table = _read_model_matrix(self.expression, matrix, rows.index, name)
        validate_finite_terms(table)
        term = self.find_row_dependent_term(columns, table.values)
        if term is not None:
            raise ValueError(
                f"The term {term} cannot be computed for new rows, because its value in one row "
                "depends on the other rows. Use center(x) or scale(x), which store the data's "
                "mean and sd, or compute a column beforehand."
            )
        return table

    def select_columns(self, rows: pd.DataFrame, name: str) -> pd.DataFrame:
        """Select the columns that the terms use, with the aliases and dtypes of ``data``."""
        columns = _select_columns(self.expression, rows, name)
        for alias, fitted in self.data.items():
            label = f"{name}'s column {self.expression.restore_names(alias)!r}"
            if fitted.dtype.kind in "biuf":
                columns[alias] = _cast_if_lossless(columns[alias], fitted.dtype, label)
            elif fitted.dtype == "category" or alias in self.spec.encoder_state:
                columns[alias] = _cast_to_known_levels(columns[alias], fitted, label)
            elif fitted.dtype == object:
                columns[alias] = columns[alias].astype(object)
        return columns

    def evaluate(self, columns: pd.DataFrame) -> Array:
        """Evaluate the terms on a result of ``select_columns``. Values may be NaN or infinite."""
        return _evaluate_formula(self.spec, self.expression, columns).to_numpy(float)

    def find_row_dependent_term(self, columns: pd.DataFrame, values: Array) -> str | None:
        """Find a term that changes when the rows of ``columns`` are appended to the data.

        ``values`` are the terms evaluated on ``columns`` alone.
        """
        if all(factor.eval_method.value != "python" for factor in self.spec.factors):
            return None
        joint = self.evaluate(pd.concat([self.data, columns], ignore_index=True))
        separate = np.vstack([self.table.values, values])
        ranges = np.ma.masked_invalid(self.table.values).ptp(axis=0).filled(0)
        is_equal = np.isclose(
            joint, separate, rtol=VALUE_TOLERANCE, atol=RANGE_TOLERANCE * ranges, equal_nan=True
        )
        changed_terms = self.table.columns[~is_equal.all(axis=0)]
        return str(changed_terms[0]) if len(changed_terms) else None


def remove_unused_columns(expression: Expression, data: pd.DataFrame) -> Expression:
    """Remove the columns that the expression names only to subtract them, as in ``. - id``."""
    factors = list_factors(parse_formula(expression, data))
    used = expression.with_code(" ".join(factor.expr for factor in factors))
    return replace(expression, columns=used.columns)


def fit_terms(
    expression: Expression, data: pd.DataFrame, name: str, *, is_response: bool = False
) -> Terms:
    """Evaluate a side of a formula on complete rows. Only a response may be NaN or infinite."""
    formula = parse_formula(expression, data, is_response=is_response)
    factors = {factor.expr for factor in list_factors(formula)}
    columns = _select_columns(expression, data, "data", DROP_REMEDY)
    for alias in expression.columns:
        label = expression.restore_names(alias)
        is_marked = any(re.search(rf"\bC\({alias}", factor) for factor in factors)
        is_compared = any(re.search(rf"{alias}( [=!]=|\.isin)", factor) for factor in factors)
        if is_marked:
            validate_exact_identifiers(columns[alias], f"The column {label!r}")
        column = _normalize_dtype(columns[alias], is_marked=is_marked, is_compared=is_compared)
        is_numeric = column.dtype.kind in "biuf"
        is_implicit_factor = alias in factors and not is_numeric
        if is_implicit_factor:
            _validate_implicit_factor(column, label, is_response=is_response)
        if is_implicit_factor or f"C({alias})" in factors:
            _validate_level_count(column, label)
        if is_compared and not is_numeric:
            validate_distinct_labels(column.unique(), repr(label), _LEVELS_REMEDY)
        columns[alias] = column

    formula, expression = rewrite_arithmetic(formula, expression)
    matrix = _evaluate_formula(formula, expression, columns, data)
    for factor, (_, state) in matrix.model_spec.encoder_state.items():
        if "categories" in state and not re.fullmatch(r"\w+|C\(\w+\)", factor):
            # A computed label may be NaN, which formulaic reports only once it knows the levels.
            _evaluate_formula(matrix.model_spec, expression, columns)
        if "levels=" not in factor:
            label = repr(expression.restore_names(factor))
            validate_distinct_labels(state.get("categories", ()), label, _LEVELS_REMEDY)
    table = _read_model_matrix(expression, matrix, data.index, name)
    if not is_response:
        validate_finite_terms(table)
    return Terms(expression, matrix.model_spec, columns, table)


def evaluate_labels(expression: Expression, data: pd.DataFrame) -> pd.Series:
    """Evaluate Python code whose values are labels, which formulaic would encode as dummies."""
    from formulaic.transforms import TRANSFORMS

    columns = _select_columns(expression, data, "data", DROP_REMEDY)
    namespace = {
        **TRANSFORMS,
        **expression.context,
        "C": _get_first_argument,
        **dict(columns.items()),
    }
    try:
        values = eval(cast_boolean_operands(expression.code), namespace)
        return pd.Series(values, index=columns.index).set_axis(data.index)
    except NameError as error:
        raise build_missing_column_error(error.name, data) from error
    except (AttributeError, TypeError, ValueError) as error:
        cause = expression.restore_names(error)
        raise ValueError(
            f"The formula's {expression.text!r} cannot be computed. {cause}"
        ) from error


def find_complete_rows(expression: Expression, data: pd.DataFrame) -> BoolArray:
    """Mark the rows in which every column of the expression has a value."""
    is_complete = np.ones(len(data), dtype=bool)
    for label in expression.columns.values():
        is_complete &= ~is_missing(data[label]).to_numpy()
    return is_complete


def validate_finite_terms(table: Table) -> None:
    """Raise if a column of a formula's matrix is NaN or infinite."""
    is_nonfinite = ~np.isfinite(table.values)
    if is_nonfinite.any():
        position = is_nonfinite.any(axis=0).argmax()
        raise ValueError(
            f"The formula's term {table.columns[position]} is NaN or infinite, in rows "
            f"{format_labels(table.index[is_nonfinite[:, position]])}."
        )


def _get_first_argument(values: Any, *_: Any, **__: Any) -> Any:
    return values


def _validate_implicit_factor(column: pd.Series, label: str, *, is_response: bool) -> None:
    """Reject a column that would become a factor without ``C()``, but is unlikely to be one."""
    alternative = "" if is_response else f" If its values are categories, write C({label})."
    if column.dtype == "category":
        validate_not_partly_labelled(column, label, alternative)
    if is_response or column.dtype != "category":
        validate_category_labels(column, label, alternative)
    if is_response:
        raise TypeError(
            f"The response must be numeric, but {label!r} holds "
            f"{format_labels(column.unique(), 4)}."
        )


def _validate_level_count(column: pd.Series, label: str) -> None:
    level_count = column.nunique()
    if level_count > MAX_COLUMNS:
        raise LimitExceededError(
            f"{label!r} has {level_count:,} levels, past the limit of {MAX_COLUMNS:,}."
        )


def _select_columns(
    expression: Expression, data: pd.DataFrame, name: str, remedy: str = ""
) -> pd.DataFrame:
    columns = {}
    for alias, label in expression.columns.items():
        column = get_column(data, label, name)
        validate_complete(is_missing(column), f"The column {label!r}", remedy)
        columns[alias] = column.array
    # The index aligns any Series of the caller's that a term uses.
    index = data.index if data.index.is_unique else pd.RangeIndex(len(data))
    return pd.DataFrame(columns, index=index, copy=True)


def _normalize_dtype(column: pd.Series, *, is_marked: bool, is_compared: bool) -> pd.Series:
    """Cast a complete column to the dtype that formulaic handles correctly for its values.

    Integers become floats, whose powers do not overflow. They remain integers inside ``C()``, and
    when they are compared with an identifier that a float would round.
    """
    if column.dtype == "category":
        return column.cat.remove_unused_categories()
    kind = pd.api.types.infer_dtype(column)
    if kind == "boolean":
        return column.astype(bool)
    if kind == "integer":
        magnitude = max(-int(column.min()), int(column.max()))
        if is_marked or (is_compared and magnitude > MAX_EXACT_INTEGER):
            return column.astype(np.int64 if magnitude <= np.iinfo(np.int64).max else object)
    if kind in NUMERIC_KINDS:
        return column.astype(float)
    if column.dtype.kind in "mM" or kind == "period":
        return column
    return column.astype(object)


def _cast_if_lossless(column: pd.Series, dtype: Any, label: str) -> Any:
    values = read_vector(column, label)
    if dtype.kind == "i" and pd.api.types.infer_dtype(column) == "integer":
        return column.astype(dtype)
    cast_values = values.astype(dtype)
    return cast_values if (cast_values == values).all() else values


def _cast_to_known_levels(column: pd.Series, fitted: pd.Series, label: str) -> pd.Series:
    """Cast new labels to the fitted dtype, since a level may be written as a number."""
    values = column.astype(object)
    unknown_levels = values[~values.isin(fitted.unique())].unique()
    if len(unknown_levels):
        raise ValueError(
            f"{label} has {format_labels(unknown_levels)}, but the data have only the levels "
            f"{format_labels(fitted.unique())}."
        )
    return values.astype(fitted.dtype)


def _evaluate_formula(
    formula: Any, expression: Expression, columns: pd.DataFrame, data: pd.DataFrame | None = None
) -> Any:
    """By default formulaic drops incomplete rows, and encodes an unknown level as the first."""
    from formulaic.errors import DataMismatchWarning, FormulaicError

    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("error", DataMismatchWarning)
            return formula.get_model_matrix(columns, context=expression.context, na_action="ignore")
    except DataMismatchWarning as error:
        message = expression.restore_names(error)
        levels = message[message.find("{") + 1 : message.rfind("}")]
        raise ValueError(
            f"The formula's {expression.text!r} cannot be computed. It gives {levels[:200]}, "
            "which is not among its levels in the data."
        ) from error
    except (FormulaicError, TypeError, ValueError) as error:
        raise _explain_evaluation_error(error, expression, columns, data) from error


def _explain_evaluation_error(
    error: Exception, expression: Expression, columns: pd.DataFrame, data: pd.DataFrame | None
) -> ValueError:
    """Translate an error of formulaic into the user's names, with a remedy where one is known."""
    cause = expression.restore_names(error)
    original = error.__cause__
    if isinstance(original, NameError) and original.name:
        name = original.name
        if name in _R_EQUIVALENTS:
            cause = f"There is no function {name}. Write {_R_EQUIVALENTS[name]}."
        elif re.search(rf"\b{name}\(", expression.text):
            cause = f"There is no function {name}."
            if hasattr(np, name):
                cause += f" Write np.{name}."
        elif data is not None:
            return build_missing_column_error(name, data)
    elif "string" in cause:
        cause += " A term that gives text goes inside C()."
    elif "^" in expression.text:
        cause += " Inside a function or I(), a power is written **, not ^."

    if isinstance(original, TypeError):  # Arithmetic on dates, or on numbers held as text.
        for alias, column in columns.items():
            if column.dtype.kind in "OmM" and str(alias) in str(error):
                label = expression.restore_names(alias)
                if column.dtype == "category":
                    validate_not_partly_labelled(column, label)
                validate_category_labels(column, label)
    return ValueError(f"The formula's {expression.text!r} cannot be computed. {cause}")


def _read_model_matrix(expression: Expression, matrix: Any, index: pd.Index, name: str) -> Table:
    if not matrix.shape[1]:
        raise ValueError(f"The formula leaves {name} without any column.")
    labels = [expression.restore_names(label) for label in matrix.columns]
    values = matrix.to_numpy()
    if values.dtype.kind != "f":  # Booleans are converted; dates and text are rejected.
        values = read_table(pd.DataFrame(matrix).set_axis(labels, axis=1), name).values
    return Table(np.array(values, dtype=float, order="C"), pd.Index(labels), index)
