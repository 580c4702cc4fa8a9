"""Arithmetic on booleans inside a formula, with the meaning that it has in R.

For boolean arrays NumPy computes ``a + b`` as OR and ``np.exp(a)`` in half precision, and pandas
computes ``-a`` as NOT. So each operand of an arithmetic operation is wrapped in a call that casts
booleans to integers. Logical operations still receive booleans.
"""

import ast
from typing import Any

import numpy as np

_CAST_NAME = "_as_number_"
#: Multiplication is absent, because AND and the product of 0 and 1 agree.
_ARITHMETIC_OPERATORS = (ast.Add, ast.Sub, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow)
#: Arithmetic functions that do not promote booleans to numbers by themselves.
_BOOLEAN_LOOP_FUNCTIONS = ("add", "subtract", "negative", "positive", "sign")


def cast_boolean_operands(code: str) -> str:
    """Rewrite a Python expression so that its arithmetic treats booleans as 0 and 1."""
    transformer = _OperandCaster()
    tree = transformer.visit(ast.parse(code, mode="eval"))
    return ast.unparse(tree) if transformer.has_changed else code


def _as_number(x: Any) -> Any:
    if hasattr(x, "dtype") and x.dtype.kind == "b":
        return x.astype(np.int64)
    return x


def _exp10(x: Any) -> Any:
    return np.power(10.0, x)


#: The names that rewritten code needs. Formulaic's own ``exp10`` computes x**10.
ARITHMETIC_CONTEXT = {_CAST_NAME: _as_number, "exp10": _exp10}


class _OperandCaster(ast.NodeTransformer):
    has_changed = False

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        has_constant = isinstance(node.left, ast.Constant) or isinstance(node.right, ast.Constant)
        if isinstance(node.op, _ARITHMETIC_OPERATORS) and not has_constant:
            node.left = self._cast(node.left)
            node.right = self._cast(node.right)
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.USub | ast.UAdd):
            node.operand = self._cast(node.operand)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        function_name = ast.unparse(node.func).rpartition(".")[2]
        if _is_arithmetic_ufunc(function_name):
            node.args = [self._cast(argument) for argument in node.args]
        return node

    def _cast(self, operand: ast.expr) -> ast.expr:
        if isinstance(operand, ast.Constant | ast.Starred):
            return operand
        self.has_changed = True
        return ast.Call(ast.Name(_CAST_NAME, ast.Load()), [operand], [])


def _is_arithmetic_ufunc(name: str) -> bool:
    function = vars(np).get(name)
    if not isinstance(function, np.ufunc):
        return False
    has_boolean_loop = any(signature.startswith("?") for signature in function.types)
    return name in _BOOLEAN_LOOP_FUNCTIONS or not has_boolean_loop
