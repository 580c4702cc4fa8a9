"""PyTensor Ops that every backend runs by calling back into Python.

This suits an Op whose work is a compiled solver. The call costs a few microseconds, and no graph
has to compile the solver again, nor its rarely used branches before they are needed.
"""

import re
from collections.abc import Callable, Sequence
from functools import cache
from itertools import chain
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph import Apply, FunctionGraph, Op
from pytensor.graph.rewriting.basic import node_rewriter

from lqspherical.typing import Array


class PythonOp(Op):
    """An Op on float64 arrays. Give it ``__props__``, ``gufunc_signature`` and ``compute``.

    Every axis of an output must be one of the inputs'.
    """

    gufunc_signature: str

    def __new__(cls, *args: Any, **kwargs: Any) -> PythonOp:
        _register_with_numba()  # Unpickling in a new process calls __new__, but not __init__.
        return super().__new__(cls)

    def parse_signature(self) -> tuple[list[list[str]], list[list[str]]]:
        """The names of each input's axes, and of each output's."""
        inputs, outputs = self.gufunc_signature.split("->")
        return _parse_axes(inputs), _parse_axes(outputs)

    def make_node(self, *values: Any) -> Apply:
        input_axes, _ = self.parse_signature()
        pairs = zip(values, input_axes, strict=True)
        inputs = [pt.as_tensor(value, ndim=len(axes)).astype("float64") for value, axes in pairs]
        shapes = self.infer_shape(None, [x.type.shape for x in inputs])
        return Apply(self, inputs, [pt.tensor(dtype="float64", shape=shape) for shape in shapes])

    def infer_shape(self, node: Apply | None, shapes: Sequence[Any]) -> list[Any]:
        input_axes, output_axes = self.parse_signature()
        pairs = zip(chain(*input_axes), chain(*shapes), strict=True)
        lengths = {name: length for name, length in pairs if length is not None}
        return [tuple(map(lengths.get, axes)) for axes in output_axes]

    def compute(self, *inputs: Array) -> Sequence[Any]:
        """The outputs, from C-contiguous copies of the inputs."""
        raise NotImplementedError

    def run(self, inputs: Sequence[Any]) -> tuple[Array, ...]:
        outputs = self.compute(*(np.array(x, dtype=float, order="C") for x in inputs))
        return tuple(np.asarray(x, dtype=float, order="C") for x in outputs)

    def perform(self, node: Apply, inputs: Sequence[Array], outputs: list[list[Any]]) -> None:
        for cell, value in zip(outputs, self.run(inputs), strict=True):
            cell[0] = value


def _parse_axes(signature: str) -> list[list[str]]:
    return [re.findall(r"\w+", axes) for axes in re.findall(r"\((.*?)\)", signature)]


@cache
def _register_with_numba() -> None:
    """Done on first use, since importing PyTensor's Numba backend is slow."""
    from numba import njit, objmode, types

    from lqspherical.numerics.numba_utils import implements

    @implements(PythonOp)
    def build_numba_function(op: PythonOp) -> Callable[..., Any]:
        _, output_axes = op.parse_signature()
        output_type = types.Tuple([types.Array(types.float64, len(x), "C") for x in output_axes])
        run = op.run

        def call(*inputs: Any) -> Any:
            with objmode(outputs=output_type):
                outputs = run(inputs)
            return outputs

        compiled_call = njit(call)

        def call_single_output(*inputs: Any) -> Any:
            return compiled_call(*inputs)[0]

        return call if len(output_axes) > 1 else call_single_output


def _build_jax_function(op: PythonOp, node: Apply, **_: Any) -> Callable[..., Any]:
    """The Op and its gradient, as callbacks."""
    import jax

    def call(function: Any, shapes: Sequence[Any], *inputs: Any) -> Any:
        result_types = tuple(jax.ShapeDtypeStruct(shape, float) for shape in shapes)
        return jax.pure_callback(function, result_types, inputs, vmap_method="sequential")

    @cache
    def compile_pullback() -> Any:
        inputs = [x.type() for x in node.inputs]
        cotangents = [x.type() for x in node.outputs]
        known_grads = dict(zip(op(*inputs, return_list=True), cotangents, strict=True))
        gradients = pt.grad(None, inputs, known_grads=known_grads, disconnected_inputs="ignore")
        return pytensor.function(
            inputs + cotangents, gradients, "FAST_COMPILE", on_unused_input="ignore"
        )

    @jax.custom_vjp
    def forward(*inputs: Any) -> Any:
        return call(op.run, op.infer_shape(node, [np.shape(x) for x in inputs]), *inputs)

    def backward(inputs: Any, cotangents: Any) -> Any:
        function = compile_pullback()
        shapes = [np.shape(x) for x in inputs]
        return call(lambda x: tuple(function(*map(np.array, x))), shapes, *inputs, *cotangents)

    forward.defvjp(lambda *inputs: (forward(*inputs), inputs), backward)
    return forward if len(node.outputs) > 1 else lambda *inputs: forward(*inputs)[0]


@node_rewriter([PythonOp])
def register_with_jax(fgraph: FunctionGraph, node: Apply) -> None:
    """Changes no graph. As a rewrite for JAX it runs just in time, so only then is JAX imported."""
    from pytensor.link.jax.dispatch import jax_funcify

    jax_funcify.register(PythonOp, _build_jax_function)
