"""A random variable that carries a generator and a norm, and the readers of its arguments."""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any, ClassVar

import numpy as np
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.distributions.shape_utils import (
    _change_dist_size,
    implicit_size_from_params,
    rv_size_is_none,
)
from pymc.pytensorf import normalize_rng_param
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import walk
from pytensor.tensor.random.utils import normalize_size_param

from lqspherical.data.tables import read_table
from lqspherical.distributions.guard import ObservationGuard
from lqspherical.numerics.graphs import Parametrized, Tensor, get_fixed_value, read_bounded_tensor
from lqspherical.numerics.noise import RandomNoise
from lqspherical.typing import Array, TensorLike


class CompositeRV(SymbolicRandomVariable):
    """A variable whose arguments are tensors, followed by ``Parametrized`` parts.

    The inputs of a node are the generator of random numbers, the size, the tensor arguments, and
    then each part's parameters, which PyMC therefore sees and which may be random. ``arguments``
    rebuilds the parts from the current inputs of a node.
    """

    #: The number of core dimensions of each tensor argument, and of the value.
    argument_ndims: ClassVar[tuple[int, ...]]
    value_ndim: ClassVar[int] = 0
    name: str
    parts: tuple[Parametrized, ...] = ()
    #: Set on the Op of a likelihood in a model.
    guard: ObservationGuard | None = None

    @classmethod
    def core_ndims(cls, arguments: Sequence[Any]) -> tuple[tuple[int, ...], int]:
        """``argument_ndims`` and ``value_ndim``, for these arguments."""
        return cls.argument_ndims, cls.value_ndim

    @classmethod
    def label(cls, parts: Sequence[Parametrized]) -> str:
        """The name of the distribution in a printed model and in its graph."""
        return cls.name

    @property
    def _print_name(self) -> tuple[str, str]:
        return self.name, f"\\operatorname{{{self.name}}}"

    @staticmethod
    def draw(noise: RandomNoise, *arguments: Any) -> Tensor:
        """The graph of a draw."""
        raise NotImplementedError

    @classmethod
    def rv_op(cls, *arguments: Any, size: Any = None, rng: Any = None) -> Tensor:
        tensor_count = len(cls.argument_ndims)
        parts = arguments[tensor_count:]
        tensor_ndims, value_ndim = cls.core_ndims(arguments)
        inputs = list(arguments[:tensor_count])
        input_ndims = list(tensor_ndims)
        for part in parts:
            inputs.extend(part.parameters)
            input_ndims.extend(part.core_ndims)
        rng = normalize_rng_param(rng)
        size = normalize_size_param(size)
        if rv_size_is_none(size):
            size = implicit_size_from_params(*inputs, ndims_params=input_ndims)

        inner_rng = rng.type()
        inner_size = size.type()
        inner_inputs = [x.type() for x in inputs]
        noise = RandomNoise(inner_rng, _get_lengths(size, inner_size))
        value = cls.draw(noise, *_assemble_arguments(inner_inputs, tensor_count, parts))
        op = cls(
            inputs=[inner_rng, inner_size, *inner_inputs],
            outputs=[noise.rng, value],
            extended_signature=_build_signature(input_ndims, value_ndim),
        )
        op.parts = parts
        op.name = cls.label(parts)
        return op(rng, size, *inputs)

    def arguments(self, inputs: Sequence[Tensor]) -> list[Any]:
        """The arguments of ``rv_op``, given all the inputs of a node."""
        _rng, _size, *parameters = inputs
        return _assemble_arguments(parameters, len(self.argument_ndims), self.parts)

    def rebuild_rv(self, *parameters: Tensor, **kwargs: Any) -> Tensor:
        arguments = _assemble_arguments(parameters, len(self.argument_ndims), self.parts)
        return self.rv_op(*arguments, **kwargs)

    def __eq__(self, other: object) -> bool:
        # Parts can differ in their density while the graph of the draws is the same.
        return bool(super().__eq__(other)) and self.parts == getattr(other, "parts", None)

    def __hash__(self) -> int:
        return super().__hash__()


@_change_dist_size.register(CompositeRV)
def _change_composite_size(op: CompositeRV, rv: Tensor, new_size: Any, expand: bool) -> Tensor:
    """PyMC's implementation uses ``dist_params``, which here are only the inputs to print."""
    _, size, *parameters = rv.owner.inputs
    if expand:
        new_size = (*new_size, *size)
    return op.rebuild_rv(*parameters, size=new_size)


def _get_lengths(size: Tensor, inner_size: Tensor) -> tuple[int | Tensor, ...]:
    """The entries of ``inner_size``, as integers if ``size`` is constant, for a static shape."""
    lengths = [inner_size[axis] for axis in range(size.type.shape[0])]
    value = get_fixed_value(size)
    if value is None:
        return tuple(lengths)
    return tuple(int(static) or symbolic for static, symbolic in zip(value, lengths, strict=True))


def _build_signature(input_ndims: Sequence[int], value_ndim: int) -> str:
    signatures = []
    for index, ndim in enumerate(input_ndims):
        axes = ",".join(f"a{index}_{axis}" for axis in range(ndim))
        signatures.append(f"({axes})")
    value_axes = "n" if value_ndim else ""
    return f"[rng],[size],{','.join(signatures)}->[rng],({value_axes})"


def _assemble_arguments(
    inputs: Sequence[Tensor], tensor_count: int, parts: Sequence[Parametrized]
) -> list[Any]:
    arguments = list(inputs[:tensor_count])
    remaining = iter(inputs[tensor_count:])
    for part in parts:
        arguments.append(part.with_parameters(list(islice(remaining, len(part.parameters)))))
    return arguments


def read_location(mu: TensorLike) -> Tensor:
    """Convert ``mu`` to a tensor. A constant must be finite."""
    return read_bounded_tensor("mu", mu, lower=-np.inf)


def read_observed(observed: Any) -> Tensor | Array:
    """Convert ``observed`` for PyMC: NaN is masked, and an infinite value is an error."""
    if isinstance(observed, Variable):
        return observed
    shape = np.shape(observed)
    table = observed if len(shape) in (1, 2) else np.ravel(observed)
    values = read_table(table, "observed", allow_missing=True).values.reshape(shape)
    return np.ma.masked_invalid(values) if np.isnan(values).any() else values


def validate_no_tau_keyword(kwargs: Mapping[str, Any]) -> None:
    """Reject ``tau=``, which has another meaning in PyMC than in the paper."""
    if "tau" in kwargs:
        raise TypeError(
            "Use inv_scale=, not tau=. The paper's τ is an inverse scale, 1/σ at q=2, "
            "while PyMC's keyword tau means 1/σ²."
        )


def find_distribution_node(variable: Tensor, op_type: type[CompositeRV]) -> Apply:
    """The node of a constructor's result. With missing values, PyMC wraps it in other nodes."""
    nodes = (x.owner for x in walk([variable], _get_inputs) if x.owner)
    return next(node for node in nodes if isinstance(node.op, op_type))


def _get_inputs(variable: Variable) -> list[Variable]:
    return variable.owner.inputs if variable.owner else []
