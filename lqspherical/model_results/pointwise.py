"""Each response given the others: what ArviZ needs for leave-one-out and predictive checks."""

import xarray as xr

from lqspherical.data.results import (
    build_aligned_dataset,
    build_observed_data,
    read_group,
    with_group,
)
from lqspherical.data.seeds import create_data_seeded_rng
from lqspherical.model_results.sources import ModelLike, read_error_model
from lqspherical.postprocessing.fitted_model import FittedModel
from lqspherical.postprocessing.prediction import compute_log_likelihood, draw_replicates
from lqspherical.typing import Draws, Seed


def pointwise_log_likelihood(idata: Draws, model: ModelLike) -> xr.DataTree:
    """Add the log density of each response given the others, for ``az.loo`` and ``az.compare``.

    These terms are the same under every generator. PyMC's own log likelihood has a single term
    for the whole vector, which makes leave-one-out meaningless. If a formula transforms the
    response, the densities are those of the raw data, so that models compare across scales. A
    rounded or censored response has the log probability of its interval.

    Parameters
    ----------
    idata
        Posterior draws.
    model
        Their PyMC model, joint or collapsed, or the posterior that they were drawn from.

    Returns
    -------
    DataTree
        A new tree, with ``log_likelihood`` and ``observed_data`` for the rows that have a
        response. Draws from ``pm.sample_posterior_predictive`` would mislead ``az.loo_pit`` beside
        these terms, so they are replaced by those of [`replicate`][lqspherical.replicate].

    Examples
    --------
    >>> fit = lq.MarginalPosterior(lq.datasets.darwin(), q=1)
    >>> lq.pointwise_log_likelihood(fit.sample(random_seed=1), fit).log_likelihood["x"].shape
    (4, 1000, 15)
    """
    fitted_model = read_error_model(idata, model, "Leave-one-out", needs_conditionals=True)
    tree = _add_log_likelihood(idata, fitted_model)
    replicates = read_group(idata, "posterior_predictive")
    is_ours = replicates.attrs.get("inference_library") == "lqspherical"
    if fitted_model.response.name in replicates and not is_ours:
        return _add_replicates(tree, fitted_model, random_seed=0)
    return tree


def replicate(idata: Draws, model: ModelLike, *, random_seed: Seed = None) -> xr.DataTree:
    """Draw each observed response again, given the others, for ArviZ's predictive checks.

    ``az.plot_ppc_dist`` and ``az.loo_pit`` then work, and are calibrated under every generator.
    ``pm.sample_posterior_predictive`` draws a whole new vector instead, whose spread depends on
    the generator, which the data cannot tell. Replicates are rounded and censored as the data are.

    Parameters
    ----------
    idata
        Posterior draws.
    model
        Their PyMC model, joint or collapsed, or the posterior that they were drawn from.
    random_seed
        An integer or a NumPy ``Generator``.

    Returns
    -------
    DataTree
        A new tree, with ``posterior_predictive`` and all that
        [`pointwise_log_likelihood`][lqspherical.pointwise_log_likelihood] adds.

    Examples
    --------
    >>> fit = lq.MarginalPosterior(lq.datasets.darwin(), q=1)
    >>> lq.replicate(fit.sample(random_seed=1), fit, random_seed=1).posterior_predictive["x"].shape
    (4, 1000, 15)
    """
    fitted_model = read_error_model(idata, model, "Replication", needs_conditionals=True)
    return _add_replicates(_add_log_likelihood(idata, fitted_model), fitted_model, random_seed)


def _add_log_likelihood(idata: Draws, model: FittedModel) -> xr.DataTree:
    response = model.response
    observed = build_observed_data(
        response.name, response.values, response.rows, response.label, response.dim
    )
    others = read_group(idata, "observed_data").drop_vars(response.name, errors="ignore")
    if response.dim not in others.dims:
        observed = observed.assign(others.data_vars)
    tree = with_group(idata, "observed_data", observed)

    rows = response.rows[response.observed]
    values = compute_log_likelihood(model)
    dataset = build_aligned_dataset(tree, response.name, values, response.dim, rows)
    return with_group(tree, "log_likelihood", dataset)


def _add_replicates(tree: xr.DataTree, model: FittedModel, random_seed: Seed) -> xr.DataTree:
    response = model.response
    first_location = model.evaluate_errors(slice(1)).location
    rng = create_data_seeded_rng(random_seed, response.values, first_location)
    rows = response.rows[response.observed]
    values = draw_replicates(model, rng)
    dataset = build_aligned_dataset(tree, response.name, values, response.dim, rows)
    dataset[response.name].attrs["long_name"] = response.label
    return with_group(tree, "posterior_predictive", dataset)
