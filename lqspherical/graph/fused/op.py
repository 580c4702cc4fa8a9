"""The norm of a linear model's residuals, as a PyTensor Op."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph import Apply, Op

from lqspherical.norms.log_lq import log_lq
from lqspherical.numerics.graphs import Tensor, as_float
from lqspherical.typing import Array


class LogNorm(Op):
    """(tiles, scaling_parameters, β) -> log v_q(y − Xβ), and its gradient in β.

    ``Layout`` describes the first two inputs. ``ndim`` is that of β. If ``smoothed``, the gradient
    is that of the smoothed norm of ``smoothing.py``; the value is always exact.
    """

    __props__ = ("q", "ndim", "smoothed")

    def __init__(self, q: float, ndim: int, smoothed: bool = False) -> None:
        self.q = q
        self.ndim = ndim
        self.smoothed = smoothed
        beta_dims = "d" if ndim else ""
        self.gufunc_signature = f"(t,c,i),(f,c),({beta_dims})->(),({beta_dims})"
        # The kernel registers itself with PyTensor. It is imported late, since it imports Numba.
        import_module("lqspherical.graph.fused.kernel")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._props()

    def make_node(self, tiles: Tensor, scaling_parameters: Tensor, beta: Tensor) -> Apply:
        return Apply(self, [tiles, scaling_parameters, beta], [pt.dscalar(), beta.type()])

    def build_reference_graph(
        self, tiles: Tensor, scaling_parameters: Tensor, beta: Tensor
    ) -> list[Tensor]:
        """The same outputs from standard Ops, for JAX and for second derivatives."""
        center = scaling_parameters[0, :-1]
        log_residual_scale = scaling_parameters[0, -1]
        factors = scaling_parameters[1, :-1]
        beta = beta.copy()
        step = (beta - center) * factors
        errors = tiles[:, -1] - (tiles[:, :-1] * step[:, None]).sum(axis=1)
        value = log_residual_scale + log_lq(errors.ravel(), as_float(self.q))
        return [value, pt.grad(value, beta)]

    def perform(self, node: Apply, inputs: Sequence[Array], outputs: list[list[Any]]) -> None:
        from lqspherical.graph.fused.kernel import compute_log_norm

        tiles, scaling_parameters, beta = inputs
        gradient = np.array(beta, ndmin=1)
        value = compute_log_norm(tiles, scaling_parameters, gradient, self.q, self.smoothed)
        outputs[0][0] = np.asarray(value)
        outputs[1][0] = gradient.reshape(np.shape(beta))

    def infer_shape(self, node: Apply, shapes: Sequence[Any]) -> list[Any]:
        return [(), shapes[2]]

    def pullback(
        self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], cotangents: Sequence[Tensor]
    ) -> list[Tensor]:
        tiles, scaling_parameters, beta = inputs
        if isinstance(cotangents[1].type, DisconnectedType):
            beta_cotangent = cotangents[0] * outputs[1]
        else:  # a second derivative
            beta = beta.copy()
            reference = self.build_reference_graph(tiles, scaling_parameters, beta)
            known_grads = {
                output: cotangent
                for output, cotangent in zip(reference, cotangents, strict=True)
                if not isinstance(cotangent.type, DisconnectedType)
            }
            beta_cotangent = pt.grad(None, beta, known_grads=known_grads)
        return [
            grad_not_implemented(self, 0, tiles),
            grad_not_implemented(self, 1, scaling_parameters),
            beta_cotangent,
        ]
