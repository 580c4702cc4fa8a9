"""Recognition of a linear predictor in a graph, however it was written."""

import operator
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np
import pandas as pd
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.pytensorf import resolve_shapes
from pytensor.compile.ops import ViewOp
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor

from lqspherical.data.design import Columns, Design
from lqspherical.numerics.graphs import Tensor, evaluate, fold_constants, is_data, is_fixed
from lqspherical.typing import Array

#: The largest vector whose indexing is expanded to indicator columns. A tuning value: with more
#: groups, the product with the indicator matrix costs more than the indexing.
MAX_GROUP_COUNT = 60


@dataclass(frozen=True)
class LinearForm:
    """``offset + Σ matrix @ variable`` over ``terms``, whose keys are scalars or vectors."""

    offset: Array
    terms: dict[Tensor, Array]

    def __add__(self, other: Self) -> Self:
        terms = dict(self.terms)
        for variable, matrix in other.terms.items():
            terms[variable] = terms.get(variable, 0) + matrix
        return type(self)(self.offset + other.offset, terms)

    def __mul__(self, factor: float | Array) -> Self:
        row_factors = np.asarray(factor)[..., None]
        terms = {variable: matrix * row_factors for variable, matrix in self.terms.items()}
        return type(self)(self.offset * factor, terms)

    def build_matrix(self, row_count: int) -> Array:
        """The design matrix, with the columns of the terms in order."""
        matrices = self.terms.values()
        return np.hstack([np.broadcast_to(x, (row_count, x.shape[-1])) for x in matrices])


def extract_linear_form(x: Tensor, *, mutable: bool = False) -> LinearForm | None:
    """Express a vector or scalar as a linear function of other tensors; ``None`` if it is not one.

    With ``mutable``, the current values of ``pm.Data`` count as constants.
    """
    value = _get_value(x, mutable=mutable)
    if value is not None:
        return LinearForm(value, {})
    x = _strip_views(x)
    if x.ndim == 0:
        return LinearForm(np.zeros(()), {x: np.ones(1)})
    if x.owner is None:
        return None
    op = x.owner.op
    inputs = x.owner.inputs
    if isinstance(op, Elemwise) and x.ndim == 1:
        return _extract_elementwise(op.scalar_op, inputs, mutable=mutable)
    if isinstance(getattr(op, "core_op", op), pt.math.Dot):
        return _extract_product(*inputs, mutable=mutable)
    if isinstance(op, AdvancedSubtensor) and [operand.ndim for operand in inputs] == [1, 1]:
        return _extract_group_effects(*inputs, mutable=mutable)
    return None


def _extract_elementwise(
    scalar_op: ps.ScalarOp, inputs: list[Tensor], *, mutable: bool
) -> LinearForm | None:
    forms = []
    for operand in inputs:
        form = extract_linear_form(operand, mutable=mutable)
        if form is None:
            return None
        forms.append(form)
    variable_forms = [form for form in forms if form.terms]
    constants = [form.offset for form in forms if not form.terms]
    match scalar_op:
        case ps.Add() | ps.Identity():
            return reduce(operator.add, forms)
        case ps.Sub():
            return forms[0] + forms[1] * -1.0
        case ps.Neg():
            return forms[0] * -1.0
        case ps.Mul() if len(variable_forms) == 1:
            return reduce(operator.mul, constants, variable_forms[0])
        case ps.TrueDiv() if not forms[1].terms:
            return forms[0] * (1 / forms[1].offset)
    return None


def _extract_product(left: Tensor, right: Tensor, *, mutable: bool) -> LinearForm | None:
    matrix = _get_value(left, mutable=mutable)
    vector = _strip_views(right)
    if matrix is None or matrix.ndim != 2 or vector.ndim != 1:
        return None
    return LinearForm(np.zeros(()), {vector: matrix})


def _extract_group_effects(effects: Tensor, index: Tensor, *, mutable: bool) -> LinearForm | None:
    """``effects[index]`` as the product of an indicator matrix and ``effects``."""
    groups = _get_value(index, mutable=mutable)
    if groups is None or groups.dtype.kind not in "iu":
        return None
    group_count = effects.type.shape[0]
    if group_count is None and mutable:
        # The length of a model's dimension is mutable data. A value variable has no known length,
        # but effects beyond the largest index do not enter the form.
        [length] = resolve_shapes([effects.shape[0]])
        group_count = int(evaluate(length) if is_data(length) else groups.max() + 1)
    if not group_count or group_count > MAX_GROUP_COUNT:
        return None
    return LinearForm(np.zeros(()), {effects: np.eye(group_count)[groups.astype(int)]})


def _get_value(x: Tensor, *, mutable: bool) -> Array | None:
    is_known = is_data(x) if mutable else is_fixed(x)
    return evaluate(fold_constants(x)) if is_known else None


def _strip_views(x: Tensor) -> Tensor:
    while x.owner and isinstance(x.owner.op, DimShuffle | SpecifyShape | ViewOp):
        x = x.owner.inputs[0]
    return x


def build_unlabelled_design(y: Array, X: Array) -> Design:
    """A ``Design`` whose rows and columns are labelled by position."""
    return Design(y, X, pd.RangeIndex(len(y)), Columns(pd.RangeIndex(X.shape[1])), "y")
