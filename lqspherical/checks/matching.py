"""Matching a sampler's variables to the reference's quantities, which are its scalar components."""

from collections.abc import Hashable, Sequence
from itertools import product

import numpy as np
import xarray as xr

from lqspherical.data.labels import format_labels
from lqspherical.data.results import SAMPLE_DIMS
from lqspherical.typing import Array


def _get_value_dims(variable: xr.DataArray) -> list[Hashable]:
    return [dim for dim in variable.dims if dim not in SAMPLE_DIMS]


def get_quantity_names(variable: xr.DataArray) -> list[str]:
    """Names such as ``beta[air_flow]``, in the order of ``flatten_quantities``."""
    axes = [variable[dim].to_numpy() for dim in _get_value_dims(variable)]
    if not axes:
        return [str(variable.name)]
    return [f"{variable.name}[{', '.join(map(str, labels))}]" for labels in product(*axes)]


def flatten_quantities(variable: xr.DataArray) -> Array:
    """The draws over (quantity, chain, draw)."""
    values = variable.transpose(..., *SAMPLE_DIMS).to_numpy().astype(float)
    if not np.isfinite(values).all():
        raise ValueError(f"The draws of {variable.name} include NaN or infinite values.")
    return values.reshape(-1, *values.shape[-2:])


def align_draws(posterior: xr.Dataset, name: str, template: xr.DataArray) -> Array:
    """A variable over (quantity, chain, draw), in the order of ``template`` where labels match."""
    if name not in posterior:
        raise ValueError(
            f"idata has no variable {name!r}, only {format_labels(list(posterior.data_vars))}. "
            "Say which to compare with var_names=."
        )
    variable = posterior[name]
    template_dims = _get_value_dims(template)
    if set(_get_value_dims(variable)) == set(template_dims):
        variable = variable.transpose(*SAMPLE_DIMS, *template_dims)
    for dim, template_dim in zip(_get_value_dims(variable), template_dims, strict=False):
        labels = variable[dim].to_numpy().tolist()
        expected_labels = template[template_dim].to_numpy().tolist()
        if labels != expected_labels and set(labels) == set(expected_labels):
            variable = variable.isel({dim: [labels.index(label) for label in expected_labels]})
    values = flatten_quantities(variable)
    expected_count = len(get_quantity_names(template))
    if len(values) != expected_count:
        raise ValueError(
            f"{name} has {len(values)} values a draw, but the reference has {expected_count}."
        )
    return values


def rename_variables(
    posterior: xr.Dataset, var_names: Sequence[str], reference: xr.Dataset
) -> xr.Dataset:
    """Give ``var_names`` the reference's names: one for one, or concatenated into one variable."""
    absent = [name for name in var_names if name not in posterior]
    if absent:
        raise ValueError(f"var_names has {format_labels(absent)}, which idata lacks.")
    targets = list(reference.data_vars)
    if len(var_names) == len(targets):
        pairs = zip(var_names, targets, strict=True)
        return posterior.assign({target: posterior[name] for name, target in pairs})
    if len(targets) > 1:
        raise ValueError(
            f"var_names must match the reference's variables, {format_labels(targets)}."
        )
    values = np.concatenate([flatten_quantities(posterior[name]) for name in var_names])
    return posterior.assign({targets[0]: (("concatenated", *SAMPLE_DIMS), values)})


def add_unprefixed_variables(
    posterior: xr.Dataset, name: str, var_names: Sequence[str] | None
) -> xr.Dataset:
    """Add a nested model's variables without its prefix: ``"plants::tau"`` as ``"tau"``.

    The nested model is the one that has ``var_names``, or else the only one that has ``name``.
    """
    all_names = [str(x) for x in posterior.data_vars]
    if not var_names:
        if name in all_names:
            return posterior
        var_names = [x for x in all_names if x.endswith(f"::{name}")]
    prefixes = {"".join(x.rpartition("::")[:2]) for x in var_names}
    if len(prefixes) != 1:
        return posterior
    [prefix] = prefixes
    return posterior.assign(
        {x.removeprefix(prefix): posterior[x] for x in all_names if x.startswith(prefix)}
    )
