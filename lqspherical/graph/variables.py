"""Queries on a PyMC model, and its conversion to and from a graph."""

from collections.abc import Sequence

import pymc as pm
from pymc.model.core import BaseModel
from pymc.model.fgraph import fgraph_from_model, model_from_fgraph
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.traversal import ancestors

from lqspherical.numerics.graphs import Tensor


def is_model(value: object) -> bool:
    """Whether ``value`` is a PyMC model. ``FrozenModel`` is no subclass of ``pm.Model``."""
    return isinstance(value, BaseModel)


def find_free_variables(model: BaseModel, graphs: Sequence[Tensor]) -> list[Tensor]:
    """The free variables on which ``graphs`` depend directly, in the model's order."""
    used = set(ancestors(graphs, blockers=model.free_RVs))
    return [rv for rv in model.free_RVs if rv in used]


def create_model_view(model: BaseModel, **attributes: object) -> BaseModel:
    """A shallow copy of ``model`` with some attributes replaced, to be read and not changed."""
    view = object.__new__(type(model))
    vars(view).update(vars(model), **attributes)
    return view


def convert_to_graph(model: BaseModel) -> FunctionGraph:
    """``fgraph_from_model``, which by itself rejects nested models and initial values."""
    view = create_model_view(model, rvs_to_initial_values={}, _parent=None)
    fgraph, _ = fgraph_from_model(view)
    return fgraph


def convert_to_model(fgraph: FunctionGraph, original: BaseModel) -> pm.Model:
    """The model of ``fgraph``, which is consumed, with the initial values of ``original``."""
    model = model_from_fgraph(fgraph, mutate_fgraph=True)
    for rv, value in original.rvs_to_initial_values.items():
        if rv.name in model.named_vars:
            model.set_initval(model[rv.name], value)
    return model
