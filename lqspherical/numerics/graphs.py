"""Utilities for PyTensor graphs. None of them compiles machine code."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_expression
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.replace import graph_replace, vectorize_graph
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.sharedvar import TensorSharedVariable

from lqspherical.data.arguments import is_distribution, validate_float64
from lqspherical.typing import Array, Seed, TensorLike

type Tensor = pt.TensorVariable

#: The name of the rewrite that fuses a linear model's norm. The fused Op is not vectorized.
FUSE_REWRITE_NAME = "lqspherical_fuse"
#: The number of floats in one batch. A tuning value: it trades memory against Python overhead.
MAX_BATCH_VALUES = 1_000_000
#: The points at which ``invert`` interpolates: from -40.7 to 40.7, and densest near 0.
_INVERSION_GRID = np.sinh(np.linspace(-4.4, 4.4, 4001))


@node_rewriter([pt.softplus])
def _inline_softplus(fgraph: FunctionGraph, node: Apply) -> list[Tensor]:
    """Softplus has no NumPy function, and would run as a Python loop."""
    [x] = node.inputs
    return [pt.maximum(x, 0) + pt.log1p(pt.exp(-pt.abs(x)))]


#: Evaluates each Op by NumPy. The rewrite's position, 90, follows those that create softplus.
NUMPY_MODE = Mode(linker="py", optimizer="fast_compile").register((in2out(_inline_softplus), 90))


def as_float(x: TensorLike) -> Tensor:
    """Convert to a float64 tensor. PyTensor would store 2 as int8, and take its log in float32."""
    validate_float64()
    if isinstance(x, Constant) and x.dtype != "float64":
        x = x.data
    if isinstance(x, Variable):
        return pt.cast(x, "float64")
    if isinstance(x, list | tuple) and any(isinstance(item, Variable) for item in x):
        return pt.cast(pt.stack(x), "float64")
    return pt.constant(np.array(x, dtype=float))


def get_fixed_value(x: TensorLike) -> Any:
    """The value of a number or a constant tensor; ``None`` for any other tensor."""
    tensor = as_float(x)
    return tensor.data if isinstance(tensor, Constant) else None


def is_fixed(x: Tensor) -> bool:
    """Whether ``x`` is computed from constants alone."""
    return all(isinstance(root, Constant) for root in graph_inputs([x]))


def is_data(x: Tensor) -> bool:
    """Whether ``x`` is computed from constants and ``pm.Data`` alone."""
    return all(isinstance(root, Constant | TensorSharedVariable) for root in graph_inputs([x]))


def find_mutable_data(graphs: Sequence[Tensor]) -> dict[str, Tensor]:
    """The ``pm.Data`` on which ``graphs`` depend, by name."""
    roots = graph_inputs(graphs)
    return {root.name: root for root in roots if isinstance(root, TensorSharedVariable)}


def depends_on_model(dist: Tensor) -> bool:
    """Whether an unnamed distribution has a model's variables or data among its parameters."""
    return any(
        x.name and isinstance(x, pt.TensorVariable) and (is_distribution(x) or not is_fixed(x))
        for x in ancestors(dist.owner.inputs)
    )


def evaluate(x: TensorLike) -> Array:
    """The value of a graph that has no free inputs."""
    tensor = pt.as_tensor(x)
    if isinstance(tensor, Constant):
        return tensor.data.copy()
    return tensor.eval(mode=NUMPY_MODE)


def evaluate_at_initial_point(graphs: Sequence[Tensor]) -> list[Array]:
    """The values of ``graphs`` at the initial point of the current model."""
    if all(map(is_fixed, graphs)):
        return [evaluate(x) for x in graphs]
    model = pm.modelcontext(None).root
    used = set(ancestors(graphs))
    variables = [rv for rv in model.free_RVs if rv in used]
    replacements = {}
    if variables:
        initial_values = make_initial_point_expression(
            free_rvs=variables, rvs_to_transforms={}, initval_strategies=model.rvs_to_initial_values
        )
        replacements = dict(zip(variables, initial_values, strict=True))
    return [evaluate(x) for x in graph_replace(list(graphs), replacements, strict=False)]


def get_shape(x: Tensor) -> tuple[int, ...]:
    """The static shape of ``x``, or else its current shape."""
    if None in x.type.shape:
        return tuple(evaluate(x.shape).tolist())
    return x.type.shape


def assert_data_unchanged(
    output: Tensor, expected: Mapping[str, Array] | None = None, /, **data: Tensor
) -> Tensor:
    """Return ``output`` with a runtime check that each tensor in ``data`` keeps its value.

    Parameters
    ----------
    output
        A tensor that is valid only for the expected values.
    expected
        The expected value of each tensor in ``data``; by default its current value. If a tensor
        differs from it already, ``ValueError`` is raised at once.
    **data
        The tensors to check, under the names for the error message. NaN equals NaN.
    """
    for name, tensor in data.items():
        message = (
            f"{name} has changed, but the model was built for its previous values. "
            "Build the model again with the new data."
        )
        value = evaluate(tensor)
        if expected is not None and not np.array_equal(value, expected[name], equal_nan=True):
            raise ValueError(message)
        if is_fixed(tensor):
            continue
        check = CheckAndRaise(ValueError, message)
        # The size is checked first, since the comparison of other shapes would not broadcast.
        actual = check(tensor, pt.eq(tensor.size, value.size)).ravel()
        is_equal = pt.eq(actual, value.ravel()) | (pt.isnan(actual) & np.isnan(value).ravel())
        output = check(output, is_equal.all())
    return output


def fold_constants(x: Tensor) -> Tensor:
    """Return ``x`` as one constant, if it is elementwise arithmetic on constants.

    PyTensor would fold it too, but again in each of the many graphs of one ``pm.sample()``.
    """
    if x.owner is None or not isinstance(x.owner.op, Elemwise | DimShuffle):
        return x
    values = []
    for operand in x.owner.inputs:
        folded = fold_constants(operand)
        if not isinstance(folded, Constant):
            return x
        values.append(folded.data)
    output_storage: list[list[Any]] = [[None]]
    x.owner.op.perform(x.owner, values, output_storage)
    return pt.constant(output_storage[0][0], dtype=x.dtype)


def switch_on_infinite_q(q: Tensor, finite: Callable[[Tensor], Tensor], infinite: Tensor) -> Tensor:
    """``finite(q)``, or its limit ``infinite`` where q is infinite."""
    value = get_fixed_value(q)
    if value is not None and np.isfinite(value).all():
        return finite(q)
    if value is not None and value.ndim == 0:
        return infinite
    # The unselected branch must stay finite, or the gradient is NaN.
    finite_q = pt.switch(pt.isinf(q), 1.0, q)
    return pt.switch(pt.isinf(q), infinite, finite(finite_q))


def invert(monotone: Callable[[Tensor], Tensor], y: Tensor) -> Tensor:
    """Solve ``monotone(z) = y`` for z in (−40, 40), to about six digits, by interpolation."""
    grid = as_float(_INVERSION_GRID)
    values = monotone(grid)
    zero_index, positive_index = np.searchsorted(_INVERSION_GRID, [0, 0.2])
    is_increasing = values[zero_index] < values[positive_index]
    is_before_root = pt.eq(values < y[..., None], is_increasing)
    right = pt.clip(pt.sum(is_before_root, axis=-1), 1, len(_INVERSION_GRID) - 1)
    left = right - 1
    fraction = (y - values[left]) / (values[right] - values[left])
    return grid[left] + pt.clip(fraction, 0, 1) * (grid[right] - grid[left])


def compute_log_jacobian(monotone: Callable[[Tensor], Tensor], z: Tensor) -> Tensor:
    """log |f′(z)| for an elementwise function f."""
    z = z.copy()  # A distinct variable, so that no other use of z is differentiated.
    return pt.log(pt.abs(pt.grad(monotone(z).sum(), z)))


def read_bounded_tensor(
    name: str, x: TensorLike, lower: float = 0, upper: float = np.inf
) -> Tensor:
    """Convert a parameter to a tensor. A constant must lie in the open interval (lower, upper)."""
    try:
        tensor = as_float(x)
    except (TypeError, ValueError) as error:  # from NumPy's conversion
        validate_float64()
        raise TypeError(f"{name} must be numeric, not {x!r}.") from error
    value = get_fixed_value(tensor)
    if value is not None:
        invalid = value[~((value > lower) & (value < upper))]
        if invalid.size:
            raise ValueError(f"{name} must lie in ({lower:g}, {upper:g}), not {invalid[0]:g}.")
    return tensor


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Parametrized:
    """A component of a distribution, whose tensors become inputs of the random variable.

    ``bounds`` names the fields that are tensors, with the open interval of each.
    """

    bounds: ClassVar[dict[str, tuple[float, float]]] = {}

    def __post_init__(self) -> None:
        for name, limits in self.bounds.items():
            object.__setattr__(self, name, read_bounded_tensor(name, getattr(self, name), *limits))

    @property
    def parameters(self) -> tuple[Tensor, ...]:
        """The tensors that become inputs of the random variable."""
        return tuple(getattr(self, name) for name in self.bounds)

    @property
    def core_ndims(self) -> tuple[int, ...]:
        """The number of axes of each parameter that are not batch axes."""
        return (0,) * len(self.parameters)

    def with_parameters(self, parameters: Sequence[Tensor]) -> Self:
        """A copy with other tensors in place of ``self.parameters``."""
        return dataclasses.replace(self, **dict(zip(self.bounds, parameters, strict=True)))

    def conditions(self) -> list[Tensor]:
        """The bounds on the parameters that are not constant, as boolean tensors."""
        return [
            (getattr(self, name) > lower) & (getattr(self, name) < upper)
            for name, (lower, upper) in self.bounds.items()
            if get_fixed_value(getattr(self, name)) is None
        ]

    @property
    def label(self) -> str:
        """The name that a printed model shows."""
        return type(self).__name__

    def __repr__(self) -> str:
        arguments = [f"{name}={_format_tensor(getattr(self, name))}" for name in self.bounds]
        return f"{self.label}({', '.join(arguments)})"


def _format_tensor(x: Tensor) -> str:
    if isinstance(x, Constant) and x.ndim == 0:
        return f"{x.data:g}"
    return str(x)


def vectorize_over_batch(
    inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> tuple[list[Tensor], list[Tensor]]:
    """The inputs and outputs of the same graph with a leading batch axis on each."""
    stable_outputs = rewrite_graph(
        list(outputs),
        include=("canonicalize", "stabilize"),
        exclude=(FUSE_REWRITE_NAME,),
        custom_rewrite=in2out(local_check_parameter_to_ninf_switch),
    )
    batch_inputs = [pt.tensor(dtype=x.dtype, shape=(None, *x.type.shape)) for x in inputs]
    vectorized = vectorize_graph(stable_outputs, dict(zip(inputs, batch_inputs, strict=True)))
    batch_size = batch_inputs[0].shape[0]
    batch_outputs = []
    for original, output in zip(stable_outputs, vectorized, strict=True):
        if output.ndim == original.ndim:  # It depends on no input.
            output = pt.broadcast_to(output, (batch_size, *output.shape))
        batch_outputs.append(output)
    return batch_inputs, batch_outputs


def compile_batch_function(
    inputs: Sequence[Tensor], outputs: Sequence[Tensor], values_per_item: int, seed: Seed = None
) -> Callable[..., list[Array]]:
    """Compile a graph with a leading batch axis, to be evaluated in batches of bounded memory."""
    function = pm.compile(
        list(inputs), list(outputs), mode=NUMPY_MODE, random_seed=seed, on_unused_input="ignore"
    )
    batch_size = max(1, MAX_BATCH_VALUES // values_per_item)

    def evaluate_batches(*arrays: Array) -> list[Array]:
        item_count = len(arrays[0])
        results: list[Array] = []
        for start in range(0, item_count, batch_size):
            batch = slice(start, start + batch_size)
            with np.errstate(all="ignore"):
                batch_results = function(*(array[batch] for array in arrays))
            if not results:
                results = [np.empty((item_count, *x.shape[1:])) for x in batch_results]
            for result, batch_result in zip(results, batch_results, strict=True):
                result[batch] = batch_result
        return results

    return evaluate_batches
