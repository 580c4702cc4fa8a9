"""The check of τ: the radius τ·v(x − μ) has the generator's radial distribution, for every μ."""

import dataclasses

import numpy as np
import pymc as pm
import xarray as xr

from lqspherical.checks.matching import align_draws
from lqspherical.data.reference import Reference
from lqspherical.data.results import SAMPLE_DIMS
from lqspherical.generators import Generator
from lqspherical.graph.likelihood import find_likelihoods
from lqspherical.marginal.posterior import MarginalPosterior
from lqspherical.model_results.evaluation import evaluate_over_draws
from lqspherical.model_results.scale import LOG_RADIUS, draw_log_radius
from lqspherical.typing import Array, TensorLike


def add_model_radius(
    posterior: xr.Dataset, reference: Reference, model: pm.Model, rng: np.random.Generator
) -> tuple[xr.Dataset, Reference]:
    """Add the log radius to both sides, if ``model`` has one τ and ``posterior`` has its draws."""
    likelihoods = [likelihood for likelihood in find_likelihoods(model) if likelihood.g]
    scale_names = [rv.name for rv in model.free_RVs if rv.name not in reference.draws]
    if len(likelihoods) != 1 or not all(name in posterior for name in scale_names):
        return posterior, reference
    [likelihood] = likelihoods
    graph = likelihood.base.log_v(likelihood.errors * likelihood.inv_scale, likelihood.q)
    [log_radius] = evaluate_over_draws(model, posterior, [graph], likelihood.width)
    reference = _add_reference_radius(
        reference, likelihood.g, likelihood.n, likelihood.q, model, rng
    )
    return posterior.assign({LOG_RADIUS: (SAMPLE_DIMS, log_radius)}), reference


def add_marginal_radius(
    posterior: xr.Dataset,
    reference: Reference,
    marginal: MarginalPosterior,
    g: Generator,
    rng: np.random.Generator,
) -> tuple[xr.Dataset, Reference]:
    """Add the log radius under the generator ``g`` to both sides."""
    if "tau" not in posterior or not (posterior["tau"] > 0).all():
        raise ValueError("To be checked under g, idata needs a positive variable 'tau'.")
    design = marginal.design
    beta = _read_draws(posterior, design.variable, reference.draws[design.variable])
    missing_name = f"{design.response}_missing"
    if missing_name in posterior:
        imputed = _read_draws(posterior, missing_name, posterior[missing_name])
        n = len(design.y)
    else:
        imputed = None
        n = len(design.observed[0])

    log_tau = np.log(posterior["tau"].to_numpy())
    log_radius = log_tau + marginal.log_norm(beta, imputed).reshape(log_tau.shape)
    reference = _add_reference_radius(reference, g, n, marginal.q, pm.Model(model=None), rng)
    return posterior.assign({LOG_RADIUS: (SAMPLE_DIMS, log_radius)}), reference


def _read_draws(posterior: xr.Dataset, name: str, template: xr.DataArray) -> Array:
    """A variable over (draw, quantity)."""
    values = align_draws(posterior, name, template)
    return values.reshape(len(values), -1).T


def _add_reference_radius(
    reference: Reference,
    g: Generator | None,
    n: int,
    q: TensorLike,
    model: pm.Model,
    rng: np.random.Generator,
) -> Reference:
    draws = reference.draws
    if reference.exact:  # sorted quantiles would look like autocorrelation beside random radii
        draws = draws.isel(draw=rng.permutation(draws.sizes["draw"]))
    log_radius = draw_log_radius(g, n, q, model, draws, rng)
    draws = draws.assign({LOG_RADIUS: (SAMPLE_DIMS, log_radius)})
    return dataclasses.replace(reference, draws=draws, exact=False)
