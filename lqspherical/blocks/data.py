"""A design's labels, predictors and response, as parts of a model."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor.variable import TensorConstant

from lqspherical.data.design import Columns, Design
from lqspherical.data.tables import read_table
from lqspherical.numerics.graphs import Tensor, as_float, is_fixed
from lqspherical.typing import Array, TableLike

#: The range of the largest response in which fourth powers of residuals are normal floats.
MIN_MAGNITUDE = 1e-60
MAX_MAGNITUDE = 1e60


class Predictors(TensorConstant):
    """A constant matrix, with the reader of its new rows and the design that it belongs to."""

    columns: Columns
    design: Design | None


def dims(design: Design) -> tuple[str | None, str | None]:
    """Add the design's labels to the model, and name the dimensions of its rows and coefficients.

    They are ``obs`` and ``coef``, which a location lacks. A model with a name has rows of its own,
    such as ``name::obs``, and coefficients of its own if another model's have other labels.
    If all the data are your own ``pm.Data``, whose length may change, the rows take its dimension.
    """
    model = pm.modelcontext(None)
    names = ["y", "X"] if design.columns else ["y"]
    is_mutable = all(
        name in design.tensors and not is_fixed(design.tensors[name]) for name in names
    )
    if is_mutable and not design.extras:
        obs = model.root.named_vars_to_dims.get(design.tensors["y"].name, [None])[0]
    else:
        obs = add_dim(model.name_for("obs"), design.rows)
    if design.columns is None:
        return obs, None
    return obs, add_dim("coef", design.columns.names)


def column_dim(design: Design, name: str) -> str:
    """Add the columns of the design's further table ``name`` to the model, as a dimension."""
    table, _ = design.table(name)
    return add_dim(f"{name}_column", table.columns)


def add_dim(name: str, labels: Sequence[Hashable] | pd.Index | np.ndarray) -> str:
    """Add a dimension, under the model's prefix if that name has other labels already."""
    model = pm.modelcontext(None)
    if name in model.coords and list(model.coords[name] or ()) != list(labels):
        name = model.name_for(name)
    if list(model.coords.get(name) or ()) != list(labels):
        model.add_coord(name, labels)
    return name


def predictors(
    data: Design | TableLike, name: str = "X", *, symbolic_shape: bool = False
) -> Tensor:
    """A matrix of predictors, as data of the model whose new rows ``lq.predict`` can read.

    It is a constant, since ``pm.Data`` doubles nutpie's time to compile. If you gave the design
    your own ``pm.Data``, it is that.

    Parameters
    ----------
    data
        A design, or any table.
    name
        The matrix's name in the model. In a design, ``"X"`` or the name of another of its inputs.
    symbolic_shape
        Set this if other arrays are built from its number of rows.
    """
    model = pm.modelcontext(None)
    design = data if isinstance(data, Design) else None
    if design and name in design.tensors:
        tensor = as_float(design.tensors[name])
        return tensor if tensor.ndim == 2 else tensor[:, None]
    if design and name not in design.extras:
        if design.columns is None:
            raise ValueError("X is missing. For a sample without predictors use models.location.")
        values = design.X
        columns = design.columns
        axes = dims(design)
    else:
        if design:
            table, columns = design.table(name)
        else:
            table = read_table(data, name)
            columns = Columns(table.columns)
        values = table.values
        obs = model.name_for("obs") if model.name_for("obs") in model.coords else "obs"
        axes = obs, add_dim(f"{name}_column", table.columns)
    matrix = Predictors(pt.TensorType("float64", values.shape), values, model.name_for(name))
    matrix.columns = columns
    matrix.design = design
    model.register_data_var(matrix, dims=axes)
    if not symbolic_shape:
        return matrix
    # PyTensor would write a constant's shape into the graph, where new rows could not change it.
    row_count = pt.sum(matrix[:, 0] < np.inf)
    return matrix[:row_count]


def response(design: Design) -> Tensor:
    """The response as a tensor, with NaN where it is missing; or your own ``pm.Data``."""
    validate_magnitude(design.y, design.response)
    # Given an array with NaN, PyMC would impute as if the errors were independent.
    return as_float(design.tensors.get("y", design.y))


def validate_magnitude(values: Array, name: str) -> None:
    """Reject values whose powers could overflow or underflow."""
    if not MIN_MAGNITUDE < np.nanmax(np.abs(values), initial=0) < MAX_MAGNITUDE:
        raise ValueError(f"The largest value of {name} must lie between 1e-60 and 1e60 in size.")
