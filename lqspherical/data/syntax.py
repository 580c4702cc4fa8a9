"""The text of a formula: name resolution, parsing, and operators that are mistaken for arithmetic.

Every column is replaced by an alias such as ``_column0_``, so that any name is valid Python.
"""

import copy
import inspect
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from lqspherical.data.arithmetic import ARITHMETIC_CONTEXT, cast_boolean_operands
from lqspherical.data.tables import (
    PACKAGE_DIRECTORY,
    build_missing_column_error,
    validate_same_rows,
)

_TOKEN_PATTERN = re.compile(
    r"""`(?P<quoted>[^`]+)` | \bQ\(\s*(?P<mark>["'])(?P<patsy>.+?)(?P=mark)\s*\) | "[^"]*" | '[^']*'
    | (?<![\w.)\]]) (?P<word>\.?[^\W\d][\w.]* | \.(?![\w.])) (?P<applied>\s*(?:\(|=(?!=)))?""",
    re.VERBOSE,
)
_ALIAS_PATTERN = re.compile(r"_column\d+_")


@dataclass(frozen=True)
class Expression:
    """One side of a formula, or a part of one, with aliases in place of the columns' names.

    Attributes
    ----------
    code
        The text with aliases.
    columns
        The column's label for each alias.
    spellings
        The user's text for each alias.
    context
        The other variables of the caller that the code uses.
    rewrites
        The original code of each factor that ``cast_boolean_operands`` changed.
    """

    code: str
    columns: dict[str, Any]
    spellings: dict[str, str]
    context: dict[str, Any]
    rewrites: dict[str, str] = field(default_factory=dict)

    @property
    def text(self) -> str:
        """The expression with the user's names."""
        return self.restore_names(self.code)

    def restore_names(self, code: object) -> str:
        """Convert a label or a message that contains code back to the user's spelling."""
        text = str(code)
        for rewritten in sorted(self.rewrites, key=len, reverse=True):
            text = text.replace(rewritten, self.rewrites[rewritten])
        return _ALIAS_PATTERN.sub(self._get_spelling, text)

    def with_code(self, code: str) -> Expression:
        """Build the expression for other code, with only the columns that it uses."""
        columns = {alias: label for alias, label in self.columns.items() if alias in code}
        return replace(self, code=code, columns=columns)

    def _get_spelling(self, match: re.Match[str]) -> str:
        spelling = self.spellings[match[0]]
        preceding = match.string[: match.start()][-1:]
        following = match.string[match.end() :][:1]
        is_whole_factor = preceding in ":" and following in ":["
        return spelling.strip("`") if is_whole_factor else spelling


def split_formula(formula: str) -> tuple[str, str]:
    """Split a formula at its tilde. The left side of a one-sided formula is empty."""
    # A tilde within parentheses is Python's NOT.
    unquoted = _TOKEN_PATTERN.sub(_mask_quoted_text, formula)
    for match in re.finditer("~", unquoted):
        position = match.start()
        if unquoted.count("(", 0, position) <= unquoted.count(")", 0, position):
            return formula[:position].strip(), formula[position + 1 :].strip()
    raise ValueError(f"The formula must have the form 'y ~ a + b', not {formula!r}.")


def _mask_quoted_text(match: re.Match[str]) -> str:
    return match[0] if match["word"] else " " * len(match[0])


def get_caller_variables() -> Mapping[str, Any]:
    """Get the variables of the code that called into this package."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_filename.startswith(PACKAGE_DIRECTORY):
        frame = frame.f_back
    if frame is None:
        return {}
    return {**frame.f_globals, **frame.f_locals}


def resolve_names(
    text: str, data: pd.DataFrame, variables: Mapping[str, Any], reserved: Collection[Any] = ()
) -> Expression:
    """Resolve each name to a column, or else to one of the caller's ``variables``.

    The index levels and caller's vectors that are used are added to ``data`` as columns. A dot
    stands for every column that is not ``reserved``.
    """
    resolver = _NameResolver(data, variables, reserved)
    code = _TOKEN_PATTERN.sub(resolver.replace_token, text)
    return Expression(code, resolver.columns, resolver.spellings, resolver.context)


class _NameResolver:
    def __init__(
        self, data: pd.DataFrame, variables: Mapping[str, Any], reserved: Collection[Any]
    ) -> None:
        self.data = data
        self.variables = variables
        self.reserved = reserved
        self.labels = {str(label): label for label in data.columns}
        self.columns: dict[str, Any] = {}
        self.spellings: dict[str, str] = {}
        self.context: dict[str, Any] = dict(ARITHMETIC_CONTEXT)

    def replace_token(self, match: re.Match[str]) -> str:
        from formulaic.transforms import TRANSFORMS

        quoted_name = match["quoted"] or match["patsy"]
        if quoted_name:
            return self._assign_alias(quoted_name, match[0])
        word = match["word"]
        if not word:
            return match[0]
        if word == ".":
            names = [name for name, label in self.labels.items() if label not in self.reserved]
            aliases = [self._assign_alias(name, name) for name in names]
            return f"({' + '.join(aliases) or '1'})"

        # A dot may belong to a name or start a method: Sepal.Length.abs() starts with a column.
        parts = word.split(".")
        max_part_count = len(parts) - 1 if match["applied"] else len(parts)
        for part_count in range(max_part_count, 0, -1):
            name = ".".join(parts[:part_count])
            if self._find_column(name):
                return self._assign_alias(name, name) + match[0][len(name) :]

        root = parts[0]
        is_built_in = root in TRANSFORMS and (match["applied"] or len(parts) > 1)
        if root in self.variables and not is_built_in:
            value = self.variables[root]
            if isinstance(value, list | dict | np.ndarray | pd.Series):
                value = copy.copy(value)  # Predictions must not follow later changes, as of knots.
            self.context[root] = value
        return match[0]

    def _find_column(self, name: str) -> bool:
        if name in self.labels:
            return True
        value = self.variables.get(name)
        if name in self.data.index.names:
            value = self.data.index.get_level_values(name)
        elif not isinstance(value, pd.Series | np.ndarray) or value.shape != (len(self.data),):
            return False
        validate_same_rows(data=self.data, **{f"the variable {name}": value})
        self.data[name] = pd.Series(value).array.copy()
        self.labels[name] = name
        return True

    def _assign_alias(self, name: str, spelling: str) -> str:
        if not self._find_column(name):
            raise build_missing_column_error(name, self.data)
        label = self.labels[name]
        if (self.data.columns == label).sum() > 1:
            raise ValueError(f"The data have more than one column named {name!r}.")
        aliases = {known_label: alias for alias, known_label in self.columns.items()}
        alias = aliases.get(label, f"_column{len(self.columns)}_")
        self.columns[alias] = label
        self.spellings[alias] = spelling
        return alias


def parse_formula(expression: Expression, data: pd.DataFrame, *, is_response: bool = False) -> Any:
    """Parse an expression into formulaic's terms, and reject operators meant as arithmetic."""
    from formulaic import Formula
    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultFormulaParser

    parser = DefaultFormulaParser(include_intercept=not is_response)
    try:
        if any(token.token == "|" for token in parser.get_tokens(expression.code)):
            raise ValueError(
                f"{expression.text!r} has a group effect, such as (1|g), which these formulas "
                "lack. Fit it with Bambi and family=lq.bambi_family(q=...), or write + C(g) for "
                "fixed effects."
            )
        tree = parser.get_ast(expression.code)
        if is_response and hasattr(tree, "operator"):
            raise ValueError(
                "The response must be one column, and a formula's operators are not arithmetic. "
                f"To compute it, write I({expression.text})."
            )
        for node in _iterate_binary_operations(tree):
            _validate_operation(node, expression, data)
        formula: Any = Formula.from_spec(expression.code, parser=parser)
    except (FormulaicError, SyntaxError) as error:
        cause = expression.restore_names(error).splitlines()[0]
        raise ValueError(
            f"The formula's {expression.text!r} cannot be read: {cause} Arithmetic goes inside "
            "I(), and a name with spaces inside `backticks`."
        ) from error

    for factor in list_factors(formula):
        if factor.eval_method.value == "lookup" and factor.expr not in expression.columns:
            name = expression.restore_names(factor.expr)
            if _ALIAS_PATTERN.match(factor.expr):
                raise ValueError(f"There is no column {name!r}. To compute it, write I({name}).")
            raise build_missing_column_error(name, data)
    return formula


def list_factors(terms: Any) -> list[Any]:
    """List the factors of formulaic's terms."""
    return [factor for term in terms for factor in term.factors]


def rewrite_arithmetic(formula: Any, expression: Expression) -> tuple[Any, Expression]:
    """Apply ``cast_boolean_operands`` to each factor, and record the original code for labels."""
    from formulaic.formula import SimpleFormula
    from formulaic.parser.types import Term

    rewrites = {}
    terms = []
    for term in formula:
        factors = [copy.copy(factor) for factor in term.factors]
        for factor in factors:
            if factor.eval_method.value == "python":
                original = factor.expr
                factor.expr = cast_boolean_operands(original)
                rewrites[factor.expr] = original
        terms.append(Term(factors))
    return SimpleFormula(terms), replace(expression, rewrites=rewrites)


def _iterate_binary_operations(tree: Any) -> Iterator[Any]:
    nodes = [tree]
    while nodes:
        node = nodes.pop()
        if hasattr(node, "operator"):
            nodes.extend(node.args)
            if len(node.args) == 2 and node.operator.symbol != "+":
                yield node


def _validate_operation(node: Any, expression: Expression, data: pd.DataFrame) -> None:
    """An operator that has no effect, or nests within a number, was meant as arithmetic."""
    symbol = node.operator.symbol
    if symbol == "~":
        raise ValueError("The formula must have the form 'y ~ a + b', with one tilde.")
    left = list(node.args[0].to_terms())
    right = list(node.args[1].to_terms())
    if symbol == "-" and right == ["1"]:
        return
    if symbol == "/":
        if _has_categorical_factor(left, expression, data):
            return
        effect = "nests one term in the groups of another"
    elif set(node.to_terms()) == set(left):
        effect = "changes nothing"
    else:
        return
    first = expression.restore_names(left[-1] if left else "")
    second = expression.restore_names(right[-1] if right else "")
    python_symbol = {"^": "**", ":": "*"}.get(symbol, symbol)
    raise ValueError(
        f"In a formula, {first} {symbol} {second} {effect}: its operators combine terms, and are "
        f"not arithmetic. To compute it, write I({first} {python_symbol} {second})."
    )


def _has_categorical_factor(terms: Any, expression: Expression, data: pd.DataFrame) -> bool:
    codes = [factor.expr for factor in list_factors(terms)]
    if any(code.startswith("C(") for code in codes):
        return True
    labels = expression.with_code(" ".join(codes)).columns.values()
    return any(data[label].infer_objects().dtype.kind not in "iuf" for label in labels)
