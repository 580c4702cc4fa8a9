"""The role of each variable of a model, which post-processing reads in place of its name.

``pm.sample`` copies a model's data and their coordinates to the group ``constant_data`` of its
result, and nothing else that the model could annotate. So the roles are stored as the coordinate
labels ``"name=role"`` of one data variable, whose values are unused. They survive ``pm.do``,
``pm.observe``, copies of the model and netCDF files.
"""

from collections.abc import Iterable
from enum import StrEnum

import numpy as np
import pymc as pm
import xarray as xr
from pymc.model.core import BaseModel
from pytensor.tensor.variable import TensorVariable

#: ``pm.model_to_graphviz`` omits a name of this form, as it does PyMC's transformed variables.
ROLES_VARIABLE = "variable_roles__"
ROLES_DIM = "variable_role__"


class Role(StrEnum):
    """What a variable means to the model. The values are stored in results."""

    COEFFICIENTS = "coefficients"
    EXPONENT = "exponent"
    SCALE = "scale"
    MISSING_RESPONSE = "missing_response"
    AUTOCORRELATION = "autocorrelation"
    PROCESS = "process"


def record_role(variable: TensorVariable, role: Role) -> None:
    """Record ``role`` in the current model, if ``variable`` is named in it and has no role yet."""
    model = pm.modelcontext(None)
    is_named = model.root.named_vars.get(variable.name) is variable
    if not is_named or variable.name in read_roles(model.root):
        return
    dim = model.name_for(ROLES_DIM)
    labels = [*model.coords.get(dim, ()), f"{variable.name}={role}"]
    values = np.zeros(len(labels))
    if dim in model.coords:
        model.set_dim(dim, len(labels), labels)
        model.root[model.name_for(ROLES_VARIABLE)].set_value(values)
    else:
        model.add_coord(dim, labels)
        pm.Data(ROLES_VARIABLE, values, dims=dim)


def read_roles(source: object) -> dict[str, Role]:
    """Map variable names to roles, for a model or a tree of draws. Empty if none are recorded.

    A name may be absent from ``source``, as that of the scale is from a collapsed model.
    """
    if isinstance(source, xr.DataTree) and "constant_data" in source.children:
        coords = source["constant_data"].indexes
    elif isinstance(source, BaseModel):
        coords = source.coords
    else:
        return {}
    roles: dict[str, Role] = {}
    for dim, labels in coords.items():
        if str(dim).endswith(ROLES_DIM):
            roles |= _parse_labels(labels)
    return roles


def _parse_labels(labels: Iterable[str]) -> dict[str, Role]:
    pairs = (label.rsplit("=", maxsplit=1) for label in labels)
    return {name: Role(role) for name, role in pairs}
