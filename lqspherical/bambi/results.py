"""Bambi's draws, in the terms of its PyMC model."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from lqspherical.data.labels import flatten_labels
from lqspherical.data.results import read_posterior, with_group
from lqspherical.graph.variables import convert_to_graph, convert_to_model, find_free_variables

if TYPE_CHECKING:
    import bambi as bmb

# An alias is evaluated lazily, so signatures can name it without importing Bambi.
type BambiModel = bmb.Model

ROW_DIM = "__obs__"


def from_bambi(idata: xr.DataTree, model: BambiModel) -> tuple[xr.DataTree, pm.Model]:
    """Bambi's draws as its PyMC model defines them, and a copy of that model.

    Bambi centers the predictors, and after sampling it rewrites ``Intercept`` and drops the
    standardized group effects. This undoes both, and labels the rows as the data do, so that the
    pair can go to [`check_marginal`][lqspherical.check_marginal],
    [`replicate`][lqspherical.replicate] or [`residuals`][lqspherical.residuals]. Report from
    Bambi's own draws, which are not changed.

    Parameters
    ----------
    idata
        What ``model.fit()`` returned.
    model
        A ``bambi.Model``.
    """
    posterior = read_posterior(idata)
    if not hasattr(model, "backend") or posterior.attrs.get("modeling_interface") != "bambi":
        raise TypeError("from_bambi takes the result of a bambi.Model's fit(), and that model.")
    if model.backend is None:
        model.build()
    pymc_model = convert_to_model(convert_to_graph(model.backend.model), model.backend.model)

    restored = posterior.assign(_restore_centered_intercepts(posterior, model))
    restored = restored.assign(_restore_standardized_effects(posterior, pymc_model))
    restored.attrs = {key: x for key, x in posterior.attrs.items() if key != "modeling_interface"}

    # Bambi numbers the rows from 0, after it has dropped the incomplete ones.
    labels = flatten_labels(model.parameters[model.family.likelihood.parent].design.data.index)
    pymc_model.set_dim(ROW_DIM, len(labels), labels)
    return _label_rows(with_group(idata, "posterior", restored), labels), pymc_model


def _restore_centered_intercepts(
    posterior: xr.Dataset, model: BambiModel
) -> dict[str, xr.DataArray]:
    """The intercept at the predictors' means, for each parameter that has a formula."""
    from bambi.utils import get_aliased_name

    intercepts = {}
    for parameter in model.conditional_parameters.values():
        if not (model.center_predictors and parameter.intercept_term):
            continue
        name = get_aliased_name(parameter.intercept_term)
        intercept = posterior[name]
        for term in parameter.common_terms.values():
            draws = posterior[get_aliased_name(term)].to_numpy()
            column_means = np.ravel(term.data.mean(axis=0))
            intercept = intercept + draws.reshape(*draws.shape[:2], -1) @ column_means
        intercepts[name] = intercept
    return intercepts


def _restore_standardized_effects(
    posterior: xr.Dataset, model: pm.Model
) -> dict[str, xr.DataArray]:
    """Each ``{name}_offset`` in ``name = offset * scale``. An alias may have renamed the scale."""
    offsets = {}
    for offset in model.free_RVs:
        name = offset.name.removesuffix("_offset")
        if name == offset.name or offset.name in posterior:
            continue
        [scale] = (x for x in find_free_variables(model, [model[name]]) if x is not offset)
        offsets[offset.name] = posterior[name] / posterior[scale.name]
    return offsets


def _label_rows(idata: xr.DataTree, labels: pd.Index) -> xr.DataTree:
    """Relabel the groups that have one entry per fitted row."""

    def relabel(group: xr.Dataset) -> xr.Dataset:
        if group.sizes.get(ROW_DIM) != len(labels):
            return group
        return group.assign_coords({ROW_DIM: labels})

    return idata.map_over_datasets(relabel)
