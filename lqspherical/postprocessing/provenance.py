"""Rejecting draws that are known to be of another q, design or data.

The groups ``observed_data`` and ``constant_data`` of a tree are compared with the model. What the
tree does not hold is not checked.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import xarray as xr

from lqspherical.data.results import read_group, read_posterior, strip_model_prefix
from lqspherical.data.roles import ROLES_VARIABLE
from lqspherical.typing import Array, Draws

#: The constants and the variables that only some of the collection's linear models have.
MODEL_CONSTANT_NAMES = ("Z", "level", "nu")
MODEL_VARIABLE_NAMES = ("rho", "eta")
#: A formula may round differently on another machine, by a few thousand units in the last digit.
DATA_TOLERANCE = 1e-12
#: Constants that describe the draws, and do not define the model.
_DERIVED_SUFFIXES = (ROLES_VARIABLE, "_interval_scale", "_degrees_of_freedom")
_REMEDY = "Give the model or posterior that the draws came from."


class ModelDescription(NamedTuple):
    """A model's response, with its name; its fixed values; and the names of its variables."""

    response_name: str
    response: Array
    constants: Mapping[str, xr.DataArray]
    variable_names: Collection[str]


def validate_provenance(idata: Draws, model: ModelDescription) -> None:
    """Raise a ``ValueError`` if ``idata`` is known not to come from this model."""
    stored_constants = read_group(idata, "constant_data")
    _validate_response(read_group(idata, "observed_data"), model)
    for name in model.constants.keys() & stored_constants.keys():
        if not name.endswith(_DERIVED_SUFFIXES):
            _validate_constant(name, stored_constants[name], model.constants[name])
    _validate_variable_names(read_posterior(idata), stored_constants, model)


def _validate_response(observed: xr.Dataset, model: ModelDescription) -> None:
    if model.response_name in observed:
        stored = observed[model.response_name].to_numpy()
    elif len(observed) == 1:
        stored = next(iter(observed.values())).to_numpy()
    else:
        return
    if not _are_close(stored[~np.isnan(stored)], model.response[~np.isnan(model.response)]):
        raise ValueError(
            f"idata is of other data: its observed {model.response_name} differs. {_REMEDY}"
        )


def _validate_constant(name: str, stored: xr.DataArray, expected: xr.DataArray) -> None:
    for dim, labels in expected.indexes.items():  # columns may come in any order
        if dim in stored.indexes and set(stored.indexes[dim]) == set(labels):
            stored = stored.sel({dim: labels})
    if _are_close(stored.to_numpy(), expected.to_numpy()):
        return
    if stored.size == expected.size == 1:
        cause = f"is of {name}={stored.item():g}, but the model has {name}={expected.item():g}"
    else:
        cause = f"is of another design: its {name} differs from the model's"
    raise ValueError(f"idata {cause}. {_REMEDY}")


def _validate_variable_names(
    posterior: xr.Dataset, stored_constants: xr.Dataset, model: ModelDescription
) -> None:
    prefix = model.response_name.removesuffix(strip_model_prefix(model.response_name))
    checked_variables = ["q"]
    if prefix + "X" in model.constants.keys() & stored_constants.keys():
        checked_variables += MODEL_VARIABLE_NAMES
    stored_names = {prefix + name for name in checked_variables} & posterior.keys()
    stored_names |= {prefix + name for name in MODEL_CONSTANT_NAMES} & (
        stored_constants.keys() - model.constants.keys()
    )
    unexpected_names = stored_names - set(model.variable_names)
    if unexpected_names:
        raise ValueError(
            f"idata is of another model: it has a variable {min(unexpected_names)}, which this "
            f"model lacks or holds fixed. {_REMEDY}"
        )

    # Only a posterior's own tree is known to store every constant that it has.
    is_complete = (
        posterior.attrs.get("inference_library") == "lqspherical" and "q" in stored_constants
    )
    missing_names = set(MODEL_CONSTANT_NAMES) & (model.constants.keys() - stored_constants.keys())
    missing_names |= set(MODEL_VARIABLE_NAMES) & set(model.variable_names)
    if is_complete and missing_names:
        raise ValueError(f"idata is of another model, which has no {min(missing_names)}. {_REMEDY}")


def _are_close(first: Array, second: Array) -> bool:
    if first.size != second.size:
        return False
    first = first.ravel()
    second = second.ravel()
    is_numeric = {first.dtype.kind, second.dtype.kind} <= set("biuf")
    if not is_numeric or np.array_equal(first, second):
        return True
    sizes = np.abs(second[np.isfinite(second)].astype(float))
    tolerance = DATA_TOLERANCE * np.median(sizes) if len(sizes) else 0
    return bool(np.allclose(first, second, rtol=DATA_TOLERANCE, atol=tolerance, equal_nan=True))
