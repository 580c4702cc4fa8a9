"""log v_q as a PyTensor graph."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Apply, Op

from lqspherical.numerics.graphs import Tensor, as_float, get_fixed_value, switch_on_infinite_q
from lqspherical.numerics.lq import compute_row_log_norms
from lqspherical.typing import Array

#: Replaces a norm of 0, so that logs and gradients are finite there. Its square is a normal float.
MIN_NORM = 1e-150
#: Up to this q, powers of sizes from 1e-70 to 1e75 neither overflow nor underflow.
MAX_UNSCALED_Q = 4


def power(size: Tensor, q: Tensor) -> Tensor:
    """size**q for size ≥ 0, with a gradient in both arguments that is finite at 0."""
    fixed_q = get_fixed_value(q)
    exponent = fixed_q.item() if fixed_q is not None and fixed_q.size == 1 else None
    if exponent in (1, 2, 3, 4):
        return size ** int(exponent)
    positive_size = pt.switch(size > 0, size, 1.0)
    if exponent in (0.5, 1.5):
        result = positive_size ** int(exponent) * pt.sqrt(positive_size)
    else:
        result = pt.exp(q * pt.log(positive_size))
    return pt.switch(size > 0, result, 0.0)


def log_lq(a: Tensor, q: Tensor) -> Tensor:
    """log v_q(a) along the last axis, scaled by max|a| where the powers could overflow."""
    size = pt.abs(a)
    fixed_q = get_fixed_value(q)
    if fixed_q is not None and fixed_q.ndim == 0 and fixed_q <= MAX_UNSCALED_Q:
        # Omitting the scaling saves a pass over the data, and much of the compilation time.
        if fixed_q == 2:
            size = a  # With abs, a zero residual would add nothing to the second derivative.
        return pt.log(power(size, q).sum(axis=-1) + MIN_NORM ** min(fixed_q, 2)) / q
    max_size = size.max(axis=-1) + MIN_NORM

    def compute_scaled_log_norm(q: Tensor) -> Tensor:
        total = power(size / max_size[..., None], pt.shape_padright(q)).sum(axis=-1)
        # The total is at least 1, unless a is 0.
        return pt.log(max_size) + pt.log(pt.maximum(total, 0.5)) / q

    # The gradient of max would count every entry that ties for the maximum, so one is selected.
    selected = pt.take_along_axis(size, size.argmax(axis=-1, keepdims=True), axis=-1)[..., 0]
    return switch_on_infinite_q(q, compute_scaled_log_norm, pt.log(selected + MIN_NORM))


class LogLq(Op):
    """``log_lq`` of one vector at a fixed q, as one Op that rewrites can match.

    The errors of a linear model get one compiled pass over the data. For others it is inlined.
    """

    __props__ = ("q",)

    def __init__(self, q: float) -> None:
        self.q = q

    def make_node(self, errors: Tensor) -> Apply:
        return Apply(self, [errors], [pt.dscalar()])

    def build_reference_graph(self, errors: Tensor) -> list[Tensor]:
        return [log_lq(errors, as_float(self.q))]

    def perform(self, node: Apply, inputs: Sequence[Array], outputs: list[list[Any]]) -> None:
        outputs[0][0] = compute_row_log_norms(np.abs(inputs[0])[None], self.q).reshape(())

    def infer_shape(self, node: Apply, shapes: Sequence[Any]) -> list[Any]:
        return [()]

    def pullback(
        self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]
    ) -> list[Tensor]:
        errors = inputs[0].copy()
        [value] = self.build_reference_graph(errors)
        return [cotangents[0] * pt.grad(value, errors)]
