"""Rewrites of graphs that contain this package's l_q norm. They match no other graph."""

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Apply, FunctionGraph
from pytensor.graph.rewriting.basic import graph_rewriter, node_rewriter
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.variable import TensorConstant

from lqspherical.graph.fused.layout import build_layout
from lqspherical.graph.fused.op import LogNorm
from lqspherical.graph.linear_forms import extract_linear_form
from lqspherical.norms.log_lq import MAX_UNSCALED_Q, LogLq
from lqspherical.numerics.graphs import Tensor

#: The name of the input of nutpie's log density. If nutpie renames it, only speed is lost.
NUTPIE_INPUT_NAME = "_unconstrained_point"
#: A location on fewer rows is not fused. Compiling the kernel takes about 2 s, and at this size
#: standard Ops take under 1 s for a default run of NUTS. It is a tuning value.
MIN_FUSED_LOCATION_ROW_COUNT = 2000


@node_rewriter([LogLq])
def fuse_linear_norm(fgraph: FunctionGraph, node: Apply) -> list[Tensor] | None:
    """Replace the norm of errors that are a linear form with constant data by ``LogNorm``."""
    [errors] = node.inputs
    row_count = errors.type.shape[0]
    form = extract_linear_form(errors)
    if not row_count or form is None or not form.terms:
        return None
    if any(variable.dtype != "float64" for variable in form.terms):
        return None
    y = form.offset + np.zeros(row_count)
    X = -form.build_matrix(row_count)
    is_small_location = X.shape[1] == 1 and row_count < MIN_FUSED_LOCATION_ROW_COUNT
    if is_small_location and node.op.q <= MAX_UNSCALED_Q:
        return None
    if not (np.isfinite(y).all() and np.isfinite(X).all()):
        return None
    layout = build_layout(y, X, node.op.q)
    if layout is None:
        return None
    beta, *other_variables = form.terms
    if other_variables:
        beta = pt.concatenate([pt.atleast_1d(variable) for variable in form.terms])
    value, _ = LogNorm(node.op.q, beta.ndim)(*layout, beta)
    return [value]


@node_rewriter([LogLq])
def inline_log_lq(fgraph: FunctionGraph, node: Apply) -> list[Tensor]:
    """Replace a norm that was not fused by standard Ops."""
    return node.op.build_reference_graph(*node.inputs)


@node_rewriter([LogNorm])
def inline_log_norm(fgraph: FunctionGraph, node: Apply) -> list[Tensor]:
    """Replace a fused norm by standard Ops, for a backend that cannot call the kernel."""
    return node.op.build_reference_graph(*node.inputs)


@node_rewriter([LogNorm])
def smooth_gradient_for_nutpie(fgraph: FunctionGraph, node: Apply) -> list[Tensor] | None:
    """Smooth the gradient for nutpie alone, since optimizers and other callers need it exact."""
    op = node.op
    needs_smoothing = (op.q < 1 or op.q == np.inf) and not op.smoothed
    if needs_smoothing and any(x.name == NUTPIE_INPUT_NAME for x in fgraph.inputs):
        return LogNorm(op.q, op.ndim, smoothed=True)(*node.inputs)
    return None


class _RuntimeConstant(TensorConstant):
    """A constant that PyTensor passes to a fused loop as an argument, and does not inline."""

    unique_value = None


@graph_rewriter
def prevent_constant_inlining(fgraph: FunctionGraph) -> None:
    """Keep n and the data's scale out of the generated code, so that its cache serves new data."""
    if not any(isinstance(node.op, LogNorm) for node in fgraph.apply_nodes):
        return
    for node in fgraph.toposort():
        if not isinstance(node.op, Elemwise):
            continue
        for index, x in enumerate(node.inputs):
            if isinstance(x, TensorConstant) and x.dtype == "float64":
                argument = _RuntimeConstant(x.type, x.data)
                fgraph.change_node_input(node, index, argument, import_missing=True)
