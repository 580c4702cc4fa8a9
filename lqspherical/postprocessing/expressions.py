"""Arithmetic on coefficients, written with their names: ``"a - 2 * b"``."""

import ast
import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from lqspherical.data.arguments import read_number
from lqspherical.data.labels import format_labels
from lqspherical.typing import Array

#: One contrast as text, several, or the weight of each coefficient.
type ContrastLike = str | Sequence[str] | Mapping[Hashable, float]

#: The relative rounding error allowed for a short sum of products: a few roundings for each term.
ROUNDING_TOLERANCE = 16 * np.finfo(float).eps
#: The cube root of the machine epsilon, which balances the two errors of a central difference.
DIFFERENCE_STEP = 6e-6
MAX_LISTED_NAMES = 20

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "abs": np.abs,
}
_NUMBER_PATTERN = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"


class LinearForm(NamedTuple):
    """weights·x + shift, with a weight for each of an expression's names."""

    weights: Array
    shift: float


@dataclass(frozen=True)
class Expression:
    """A parsed contrast. ``tree`` refers to the variable ``names[i]`` as ``_i``."""

    text: str
    names: list[str]
    tree: ast.expr

    @classmethod
    def parse(cls, text: str, known_names: Sequence[str]) -> Self:
        """Names may hold any character, so they are replaced, longest first, before parsing."""
        names: list[str] = []

        def get_placeholder(match: re.Match[str]) -> str:
            name = match[1] or match[2]
            is_call = not match[1] and text[match.end() :].lstrip().startswith("(")
            if is_call and name in _FUNCTIONS:
                return name
            if name not in names:
                names.append(name)
            return f"_{names.index(name)}"

        pattern = "|".join(map(re.escape, sorted(known_names, key=len, reverse=True)))
        source = re.sub(rf"`({pattern})`|(?<![\w.])({pattern})(?![\w.\[])", get_placeholder, text)
        listed = format_labels(known_names, MAX_LISTED_NAMES)
        try:
            expression = cls(text, names, ast.parse(source.strip(), mode="eval").body)
            expression._compute([1.0] * len(names))
        except (SyntaxError, KeyError) as error:
            raise ValueError(
                f"The contrast {text!r} cannot be read. It may use numbers, + - * / **, exp, log, "
                f"sqrt, abs and the names {listed}."
            ) from error
        if not names:
            raise ValueError(f"The contrast {text!r} names none of {listed}.")
        return expression

    @property
    def is_linear(self) -> bool:
        return _get_degree(self.tree) <= 1

    def evaluate(self, values: Iterable[Any]) -> Any:
        """Evaluate at one array for each of ``names``."""
        result = self._compute(values)
        if np.isnan(result).any() or np.isinf(result).all():
            raise ValueError(f"The contrast {self.text!r} has no finite value at some draws.")
        return result

    def get_linear_form(self) -> LinearForm:
        """Return the weights and the constant. Those that cancel up to rounding are 0."""
        # Imaginary variables separate the weights from the constant without a subtraction.
        units = 1j * np.eye(len(self.names))
        form = self.evaluate(units)
        magnitude = _compute_magnitude(self.tree, _bind_placeholders(units))
        weights = np.where(np.abs(form.imag) > ROUNDING_TOLERANCE * magnitude.imag, form.imag, 0)
        shift = np.where(np.abs(form.real) > ROUNDING_TOLERANCE * magnitude.real, form.real, 0)
        return LinearForm(weights, float(shift[0]))

    @np.errstate(all="ignore")
    def compute_gradient(self, point: Array) -> Array:
        """Differentiate at a point of shape (name, level). An undefined derivative becomes 1."""
        steps = DIFFERENCE_STEP * np.where(point == 0, 1, np.abs(point))
        gradient = np.empty_like(point)
        for index, direction in enumerate(np.eye(len(point))):
            offset = direction[:, None] * steps
            difference = self._compute(point + offset) - self._compute(point - offset)
            gradient[index] = difference / (2 * steps[index])
        return np.where(np.isfinite(gradient), gradient, 1)

    @np.errstate(all="ignore")
    def _compute(self, values: Iterable[Any]) -> Any:
        return _evaluate_node(self.tree, _bind_placeholders(values))


def read_contrasts(contrasts: ContrastLike, known_names: Iterable[str]) -> list[Expression]:
    """Parse one text, a list of texts, or a dict from names to weights."""
    known_names = list(known_names)
    if isinstance(contrasts, Mapping):
        contrasts = _format_weighted_sum(contrasts, known_names)
    texts = [contrasts] if isinstance(contrasts, str) else contrasts
    if not (isinstance(texts, list | tuple) and texts and all(isinstance(x, str) for x in texts)):
        raise TypeError(
            "expression must be text such as 'a - 2 * b', a list of such texts, or a dict from "
            f"names to weights, not {contrasts!r}."
        )
    return [Expression.parse(text, known_names) for text in texts]


def format_name(label: Hashable) -> str:
    """Return the name by which a contrast refers to the coefficient with this label."""
    if not isinstance(label, str) or re.fullmatch(_NUMBER_PATTERN, label):
        return f"beta[{label}]"
    return label


def _format_weighted_sum(weights: Mapping[Hashable, float], known_names: list[str]) -> str:
    unknown = [name for name in weights if format_name(name) not in known_names]
    if unknown:
        raise ValueError(
            f"The contrast weights {format_labels(unknown)}, not among "
            f"{format_labels(known_names, MAX_LISTED_NAMES)}."
        )
    return " + ".join(
        f"{read_number(weight, 'A weight')!r} * {format_name(name)}"
        for name, weight in weights.items()
    )


def _bind_placeholders(values: Iterable[Any]) -> dict[str, Any]:
    return {f"_{index}": value for index, value in enumerate(values)}


def _evaluate_node(node: ast.expr, variables: Mapping[str, Any]) -> Any:
    match node:
        case ast.Constant(int(number) | float(number)):
            return float(number)
        case ast.Name(name):
            return variables[name]
        case ast.UnaryOp(operator, operand):
            return _OPERATORS[type(operator)](_evaluate_node(operand, variables))
        case ast.BinOp(left, operator, right):
            operands = _evaluate_node(left, variables), _evaluate_node(right, variables)
            return _OPERATORS[type(operator)](*operands)
        case ast.Call(ast.Name(name), [argument], []):
            return _FUNCTIONS[name](_evaluate_node(argument, variables))
    raise SyntaxError


def _compute_magnitude(node: ast.expr, variables: Mapping[str, Any]) -> Any:
    """Evaluate a linear expression with every term made positive, so that none cancels."""
    if _get_degree(node) == 0:
        return abs(_evaluate_node(node, variables))
    match node:
        case ast.UnaryOp(_, operand):
            return _compute_magnitude(operand, variables)
        case ast.BinOp(left, operator, right):
            function = np.add if isinstance(operator, ast.Sub) else _OPERATORS[type(operator)]
            return function(*(_compute_magnitude(x, variables) for x in (left, right)))
    return _evaluate_node(node, variables)


def _get_degree(node: ast.expr) -> float:
    """Return the degree as a polynomial in the variables, or infinity for any other function."""
    match node:
        case ast.Name():
            return 1
        case ast.UnaryOp(_, operand):
            return _get_degree(operand)
        case ast.BinOp(left, ast.Add() | ast.Sub(), right):
            return max(_get_degree(left), _get_degree(right))
        case ast.BinOp(left, ast.Mult(), right):
            return _get_degree(left) + _get_degree(right)
        case ast.BinOp(left, ast.Div(), right) if not _get_degree(right):
            return _get_degree(left)
        case ast.BinOp(left, _, right) if _get_degree(left) or _get_degree(right):
            return np.inf
        case ast.Call(_, [argument]) if _get_degree(argument):
            return np.inf
    return 0
