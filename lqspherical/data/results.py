"""Draws as ArviZ trees."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from lqspherical.data.design import Design
from lqspherical.typing import Array, Draws

SAMPLE_DIMS = ("chain", "draw")


def as_dataset(
    draws: Mapping[str, Array],
    dims: Mapping[str, Sequence[str]] | None = None,
    coords: Mapping[str, Any] | None = None,
) -> xr.Dataset:
    """Label arrays over (chain, draw, ...). ``dims`` names each variable's further axes."""
    from arviz_base import dict_to_dataset

    dataset = dict_to_dataset(
        draws,
        dims={name: list(axes) for name, axes in (dims or {}).items()},
        coords={dim: _convert_labels(labels) for dim, labels in (coords or {}).items()},
        sample_dims=SAMPLE_DIMS,
        index_origin=0,
        check_conventions=False,
    )
    # ArviZ's time stamp would make two runs under one seed differ.
    dataset.attrs = {"inference_library": "lqspherical"}
    return dataset


def _convert_labels(labels: Any) -> Any:
    """Return numbers as an array, and others as a list, whose inferred type netCDF can store."""
    is_plain = isinstance(labels, pd.Index) and labels.dtype.kind in "iuf"
    return labels.to_numpy() if is_plain else list(labels)


def as_tree(
    draws: Mapping[str, Array],
    dims: Mapping[str, Sequence[str]] | None = None,
    coords: Mapping[str, Any] | None = None,
    *,
    group: str = "posterior",
) -> xr.DataTree:
    """A tree with one group of draws."""
    return xr.DataTree.from_dict({group: as_dataset(draws, dims, coords)})


def build_result_tree(posterior: xr.Dataset, design: Design, **constants: Any) -> xr.DataTree:
    """Draws with their data, in the groups that ``pm.sample`` uses.

    ``constants`` are numbers that define the fit, such as q; post-processing compares them with
    its model's. An array is given as a pair of its dimensions and its values.
    """
    if design.y.ndim == 1:
        observed = build_observed_data(design.response, design.y, design.rows, design.label)
    else:
        coords = {"obs": _convert_labels(design.rows), "feature": _convert_labels(design.features)}
        observed = xr.Dataset({design.response: (("obs", "feature"), design.y.copy())}, coords)
    fixed = xr.Dataset(constants)
    if design.columns:
        fixed["X"] = ("obs", "coef"), design.X.copy()
        fixed.coords.update({dim: _convert_labels(labels) for dim, labels in design.coords.items()})
    groups = {"posterior": posterior, "observed_data": observed, "constant_data": fixed}
    return xr.DataTree.from_dict({name: group for name, group in groups.items() if group})


def build_observed_data(
    name: str, y: Array, rows: pd.Index, label: str, dim: str = "obs"
) -> xr.Dataset:
    """A response without its missing rows, since ArviZ cannot take NaN there."""
    is_observed = ~np.isnan(y)
    return xr.Dataset(
        {name: (dim, y[is_observed], {"long_name": label})},
        {dim: _convert_labels(rows[is_observed])},
    )


def build_aligned_dataset(
    idata: Draws, name: str, values: Array, dim: str, rows: pd.Index
) -> xr.Dataset:
    """Label values of shape (draw, row) with the chains and draws of ``idata``."""
    samples = read_posterior(idata)[list(SAMPLE_DIMS)]
    shape = [samples.sizes[key] for key in SAMPLE_DIMS]
    dataset = as_dataset({name: values.reshape(*shape, -1)}, {name: [dim]}, {dim: rows})
    return dataset.assign_coords(samples.coords)


def read_group(idata: Draws, group: str) -> xr.Dataset:
    """A group of a tree, which is empty if there is none."""
    if isinstance(idata, xr.DataTree) and group in idata.children:
        return idata.children[group].to_dataset()
    return xr.Dataset()


def strip_model_prefix(name: object) -> str:
    """A variable's name without the prefix that a named model gives it."""
    return str(name).rpartition("::")[2]


def with_group(idata: Draws, group: str, dataset: xr.Dataset) -> xr.DataTree:
    """A shallow copy of ``idata`` with one group set; the caller's tree stays as it is."""
    if isinstance(idata, xr.DataTree) and "posterior" in idata.children:
        tree = idata.copy()
    else:
        tree = xr.DataTree.from_dict({"posterior": read_posterior(idata)})
    tree[group] = xr.DataTree(dataset)
    return tree


def read_posterior(idata: Draws) -> xr.Dataset:
    """The posterior group of a tree, or a Dataset or dict of arrays over (chain, draw, ...)."""
    if isinstance(idata, xr.DataTree):
        idata = idata.children.get("posterior", idata).to_dataset()
    if isinstance(idata, dict):
        arrays = {name: np.asarray(x, dtype=float) for name, x in idata.items()}
        if not arrays or min(x.ndim for x in arrays.values()) < 2:
            raise ValueError("idata must hold arrays of shape (chain, draw, ...).")
        idata = as_dataset(arrays)
    if not isinstance(idata, xr.Dataset):
        raise TypeError(f"idata must be an ArviZ DataTree of draws, not a {type(idata).__name__}.")
    if not set(SAMPLE_DIMS) <= set(idata.dims):
        raise ValueError("idata has no posterior group with the dimensions chain and draw.")
    return idata.transpose(*SAMPLE_DIMS, ...)
