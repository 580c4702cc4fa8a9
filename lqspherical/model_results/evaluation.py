"""Evaluating a model's graphs at blocks of its posterior draws, without compiling machine code."""

import math
from collections.abc import Callable, Sequence
from threading import Lock
from typing import NamedTuple

import numpy as np
import pytensor
import pytensor.tensor as pt
import xarray as xr
from pymc.model.core import BaseModel
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Apply
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.replace import graph_replace
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.graph.traversal import ancestors
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.shape import SpecifyShape
from pytensor.tensor.variable import TensorConstant

from lqspherical.data.results import SAMPLE_DIMS
from lqspherical.graph.variables import find_free_variables
from lqspherical.numerics.draw_blocks import Block, count_block_draws, map_draw_blocks
from lqspherical.numerics.graphs import (
    NUMPY_MODE,
    Tensor,
    evaluate,
    get_shape,
    vectorize_over_batch,
)
from lqspherical.postprocessing.stored_draws import (
    FROM_BAMBI_REMEDY,
    is_from_bambi,
    read_variable_draws,
)
from lqspherical.typing import Array

#: A column whose mean is below this fraction of its sd has been centered.
CENTERING_TOLERANCE = 1e-6
#: The position of ``_rewrite_batched_dot`` among the rewrites: after all those of ``NUMPY_MODE``.
BATCHED_DOT_POSITION = 91


class MatrixProduct(NamedTuple):
    """A fixed matrix times a vector that is a free variable of the model."""

    matrix: Array
    variable: Tensor


class GraphEvaluator:
    """A function from a block of draws to the value of each graph, with the shape (draw, ...).

    The values may be read-only views. Threads may share an evaluator.
    """

    def __init__(self, model: BaseModel, posterior: xr.Dataset, graphs: Sequence[Tensor]) -> None:
        self.draw_count = count_draws(posterior)
        self._shortcuts = [_find_numpy_shortcut(model, posterior, graph) for graph in graphs]
        pairs = zip(graphs, self._shortcuts, strict=True)
        remaining = [graph for graph, shortcut in pairs if shortcut is None]
        variables = find_free_variables(model, remaining)
        self._draws = [read_rv_draws(model, posterior, rv) for rv in variables]
        self._function: Callable[..., list[Array]] = list
        if remaining:
            placeholders = [rv.type() for rv in variables]
            remaining = graph_replace(remaining, dict(zip(variables, placeholders, strict=True)))
            self._function = compile_shared_function(*vectorize_over_batch(placeholders, remaining))

    def __call__(self, block: Block) -> list[Array]:
        block_size = count_block_draws(block, self.draw_count)
        computed = iter(self._function(*(draws[block] for draws in self._draws)))
        values = [shortcut(block) if shortcut else next(computed) for shortcut in self._shortcuts]
        return [np.broadcast_to(value, (block_size, *value.shape[1:])) for value in values]

    def evaluate_rows(self, block: Block) -> list[Array]:
        """Return each value with the shape (draw, row), where a scalar has one row."""
        return [value.reshape(len(value), -1) for value in self(block)]


def evaluate_over_draws(
    model: BaseModel, posterior: xr.Dataset, graphs: Sequence[Tensor], values_per_draw: int
) -> list[Array]:
    """Return the value of each graph at every draw, with the shape (chain, draw, ...)."""
    evaluator = GraphEvaluator(model, posterior, graphs)
    with np.errstate(all="ignore"):
        shapes = [value.shape[1:] for value in evaluator(slice(1))]
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    stacked = map_draw_blocks(
        lambda block: np.hstack(evaluator.evaluate_rows(block)),
        draw_count=evaluator.draw_count,
        column_count=int(ends[-1]),
        values_per_draw=values_per_draw,
    )
    sample_shape = [posterior.sizes[dim] for dim in SAMPLE_DIMS]
    pairs = zip(np.hsplit(stacked, ends[:-1]), shapes, strict=True)
    return [values.reshape(*sample_shape, *shape) for values, shape in pairs]


def compile_shared_function(
    inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> Callable[..., list[Array]]:
    """Compile a deterministic graph to NumPy calls, for use from several threads."""
    function = pytensor.function(list(inputs), list(outputs), _MODE, on_unused_input="ignore")
    lock = Lock()

    def call_function(*arguments: Array) -> list[Array]:
        with lock:
            return function(*arguments)

    return call_function


def count_draws(posterior: xr.Dataset) -> int:
    return math.prod(posterior.sizes[dim] for dim in SAMPLE_DIMS)


def match_matrix_product(model: BaseModel, graph: Tensor) -> MatrixProduct | None:
    node = _strip_views(graph).owner
    if node is None or not isinstance(getattr(node.op, "core_op", node.op), pt.math.Dot):
        return None
    matrix = node.inputs[0]
    vector = _strip_views(node.inputs[1])
    is_product = matrix.ndim == 2 and vector.ndim == graph.ndim == 1
    if is_product and vector in model.free_RVs and not find_free_variables(model, [matrix]):
        return MatrixProduct(evaluate(matrix), vector)
    return None


def read_rv_draws(model: BaseModel, posterior: xr.Dataset, rv: Tensor) -> Array:
    """Return a variable's draws with the shape (draw, ...), in the order of the model's labels."""
    if is_from_bambi(posterior) and rv.name.endswith("Intercept") and _has_centered_matrix(model):
        raise ValueError(
            f"Bambi centers the predictors and rewrites {rv.name} after sampling, so idata does "
            f"not fit its PyMC model. {FROM_BAMBI_REMEDY}"
        )
    coords = {dim: model.coords.get(dim) for dim in model.named_vars_to_dims.get(rv.name, ())}
    return read_variable_draws(posterior, rv.name, coords, get_shape(rv)).astype(rv.dtype)


def _has_centered_matrix(model: BaseModel) -> bool:
    constants = (x.data for x in ancestors(model.observed_RVs) if isinstance(x, TensorConstant))
    matrices = (x for x in constants if x.ndim == 2)
    return any(np.all(np.abs(x.mean(0)) < CENTERING_TOLERANCE * x.std(0)) for x in matrices)


def _strip_views(graph: Tensor) -> Tensor:
    while graph.owner and isinstance(graph.owner.op, DimShuffle | SpecifyShape | ViewOp):
        graph = graph.owner.inputs[0]
    return graph


def _find_numpy_shortcut(
    model: BaseModel, posterior: xr.Dataset, graph: Tensor
) -> Callable[[Block], Array] | None:
    """Evaluate the commonest graphs directly, in less time than PyTensor takes to compile them."""
    if not find_free_variables(model, [graph]):
        value = evaluate(graph)[None]
        return lambda block: value

    rv = _strip_views(graph)
    if rv in model.free_RVs and (rv is graph or rv.ndim == 0):
        draws = read_rv_draws(model, posterior, rv)
        padded = np.expand_dims(draws, tuple(range(draws.ndim, graph.ndim + 1)))
        return lambda block: padded[block]

    product = match_matrix_product(model, graph)
    if product:
        columns = np.ascontiguousarray(product.matrix.T)
        vectors = read_rv_draws(model, posterior, product.variable)
        return lambda block: vectors[block] @ columns
    return None


@node_rewriter([Blockwise])
def _rewrite_batched_dot(fgraph: FunctionGraph, node: Apply) -> list[Tensor] | None:
    """Compute a fixed matrix times each draw's vector as one product of matrices."""
    if not isinstance(node.op.core_op, pt.math.Dot):
        return None
    matrix, vectors = node.inputs
    if matrix.type.shape[:-2] != (1,) or vectors.type.shape[2:] != (1,):
        return None
    return [pt.dot(vectors[:, :, 0], matrix[0].T)[:, :, None]]


_MODE = NUMPY_MODE.register((in2out(_rewrite_batched_dot), BATCHED_DOT_POSITION))
