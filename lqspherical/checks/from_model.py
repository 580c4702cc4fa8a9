"""A reference derived from a PyMC model, by collapsing it and sampling it twice."""

from collections.abc import Callable

import numpy as np
import pymc as pm
import xarray as xr
from pymc.initial_point import make_initial_point_fn
from pymc.pytensorf import join_nonshared_inputs

from lqspherical.checks.modes import describe_multimodality_risk, draw_from_closed_form
from lqspherical.checks.report import Report
from lqspherical.checks.verdict import MAX_QUANTITIES, MIN_QUANTITY_ESS, compare_to_reference
from lqspherical.data.reference import Reference
from lqspherical.data.results import as_dataset
from lqspherical.exceptions import (
    LimitExceededError,
    MultimodalPosteriorError,
    NotConverged,
    UnsupportedDataError,
)
from lqspherical.graph.collapse import collapse
from lqspherical.graph.interval import find_interval_likelihood
from lqspherical.graph.likelihood import find_likelihoods
from lqspherical.mcmc.smc import SMCSampler
from lqspherical.numerics.graphs import Tensor, compile_batch_function, vectorize_over_batch
from lqspherical.numerics.multivariate_t import MultivariateT
from lqspherical.typing import Array

type Point = dict[str, Array]

#: In more dimensions, SMC without gradients takes minutes, so NUTS is used.
MAX_SMC_DIMENSION = 20
#: The two SMC runs start from t distributions that are these multiples of the prior's width.
INITIAL_WIDTH_FACTORS = (1, 10)
INITIAL_DEGREES_OF_FREEDOM = 2
SMC_WARMUP_WINDOWS = 40
NUTS_TARGET_ACCEPT = 0.95
#: The standard errors by which the two runs may exceed the check's limits. With none, one correct
#: model in 300 would have no reference (docs/calibration.md); runs in other modes differ far more.
RUN_DIFFERENCE_MARGIN = 1
PRIOR_DRAW_COUNT = 60
#: A prior draw on the boundary of its support gets this unconstrained coordinate.
MAX_UNCONSTRAINED_VALUE = 30


def build_model_reference(model: pm.Model, size: int, rng: np.random.Generator) -> Reference:
    """The posterior of the model's free variables, independent of the draws being checked."""
    if find_interval_likelihood(model):
        raise UnsupportedDataError(
            "The model's response is rounded or censored, so τ cannot be integrated out. Pass a "
            "MarginalPosterior with the same resolution and censor_limits as the reference."
        )
    collapsed = collapse(model)
    if not collapsed.free_RVs or collapsed.discrete_value_vars:
        raise UnsupportedDataError(
            "The model needs continuous variables besides τ, and no discrete ones."
        )
    multimodality_risk = describe_multimodality_risk(collapsed)
    if multimodality_risk is None:
        return Reference(_sample_twice(collapsed, size, rng))
    values = draw_from_closed_form(collapsed, size, rng)
    if values is None:
        raise MultimodalPosteriorError(
            f"{multimodality_risk}, so the posterior may have narrow modes that any sampler could "
            "miss. Only a linear model with independent priors has a reference then: a "
            "MarginalPosterior."
        )
    return Reference(_build_dataset(collapsed, values))


def _sample_twice(collapsed: pm.Model, size: int, rng: np.random.Generator) -> xr.Dataset:
    """Two independent runs, which must agree, concatenated into one chain."""
    initial_point = collapsed.initial_point(random_seed=0)
    dimension = sum(x.size for x in initial_point.values())
    if dimension > MAX_QUANTITIES:
        raise LimitExceededError(
            f"The model has {dimension} dimensions, and the limit is {MAX_QUANTITIES}."
        )
    if dimension <= MAX_SMC_DIMENSION:
        runs = _run_smc(collapsed, initial_point, size // 2, rng)
    else:
        runs = _run_nuts(collapsed, size // 4, rng)
    first, second = (_build_dataset(collapsed, run) for run in runs)
    report = compare_to_reference(first, Reference(second))
    if report.verdict != "agrees" and not _is_chance_difference(report):
        raise NotConverged(f"Two independent runs on the collapsed model differ: {report.reason}")
    return xr.concat([first, second], "draw").assign_coords(draw=range(2 * first.sizes["draw"]))


def _is_chance_difference(report: Report) -> bool:
    if report.verdict != "disagrees" or report.ess < MIN_QUANTITY_ESS:
        return False
    excess = report.table["z"].abs() - report.table["limit"]
    return bool(excess.max() < RUN_DIFFERENCE_MARGIN)


def _run_nuts(collapsed: pm.Model, size: int, rng: np.random.Generator) -> list[Point]:
    """Two chains. A single divergence indicates a region that both may have missed."""
    names = [rv.name for rv in collapsed.free_RVs]
    tree = pm.sample(
        size,
        chains=2,
        model=collapsed,
        random_seed=rng,
        var_names=names,
        target_accept=NUTS_TARGET_ACCEPT,
        compute_convergence_checks=False,
        quiet=True,
    )
    divergence_count = int(tree.sample_stats["diverging"].sum())
    if divergence_count:
        raise NotConverged(
            f"NUTS diverged {divergence_count} times on the collapsed model. Write its group "
            "effects as a scale times standard normals, or give their scales tighter priors."
        )
    return [{name: tree.posterior[name].to_numpy()[chain] for name in names} for chain in range(2)]


def _run_smc(
    collapsed: pm.Model, initial_point: Point, size: int, rng: np.random.Generator
) -> list[Point]:
    """Two runs that start from different widths, and use no gradient."""
    outputs = [collapsed.logp(), *collapsed.replace_rvs_by_values(collapsed.free_RVs)]
    outputs, point = join_nonshared_inputs(initial_point, outputs, collapsed.value_vars)
    inputs, (logp, *values) = vectorize_over_batch([point], outputs)
    width = sum(likelihood.width for likelihood in find_likelihoods(collapsed))
    compute_logp = compile_batch_function(inputs, [logp], width)
    compute_values = compile_batch_function(inputs, values, width)

    center, scales = _estimate_prior_extent(collapsed, rng)
    runs = []
    for factor in INITIAL_WIDTH_FACTORS:
        initial = MultivariateT(center, np.diag(factor * scales), INITIAL_DEGREES_OF_FREEDOM)
        sampler = SMCSampler(lambda x: compute_logp(x)[0], initial, rng, burn_in=SMC_WARMUP_WINDOWS)
        draws = compute_values(sampler.draw(size, rng)[0])
        runs.append({rv.name: x for rv, x in zip(collapsed.free_RVs, draws, strict=True)})
    return runs


def _estimate_prior_extent(model: pm.Model, rng: np.random.Generator) -> tuple[Array, Array]:
    """The prior's center and scale in unconstrained space. An improper prior counts as ±1."""
    improper = []
    for rv in model.free_RVs:
        others = [other for other in model.free_RVs if other is not rv]
        try:
            _compile_prior_sampler(model, jittered=others)(0)
        except NotImplementedError:
            improper.append(rv)

    draw_point = _compile_prior_sampler(model, jittered=improper)
    with np.errstate(all="ignore"):
        points = [draw_point(int(seed)) for seed in rng.integers(2**30, size=PRIOR_DRAW_COUNT)]
    rows = [np.concatenate([np.ravel(point[x.name]) for x in model.value_vars]) for point in points]
    finite = np.nan_to_num(rows, posinf=MAX_UNCONSTRAINED_VALUE, neginf=-MAX_UNCONSTRAINED_VALUE)
    lower, center, upper = np.quantile(finite, [0.16, 0.5, 0.84], axis=0)
    return center, np.maximum((upper - lower) / 2, 1e-300)


def _compile_prior_sampler(model: pm.Model, jittered: list[Tensor]) -> Callable[[int], Point]:
    """A map from a seed to a prior draw, in which ``jittered`` are near their initial values."""
    strategies = dict.fromkeys(model.free_RVs, "prior")
    for rv in jittered:
        initial_value = model.rvs_to_initial_values[rv]
        strategies[rv] = "support_point" if initial_value is None else initial_value
    return make_initial_point_fn(model=model, overrides=strategies, jitter_rvs=set(jittered))


def _build_dataset(model: pm.Model, values: Point) -> xr.Dataset:
    """One chain of draws, with the model's dimensions and labels."""
    dims = {}
    for name in values:
        declared = model.named_vars_to_dims.get(name, [None] * model[name].ndim)
        dims[name] = [dim or f"{name}_dim_{axis}" for axis, dim in enumerate(declared)]
    used_dims = {dim for variable_dims in dims.values() for dim in variable_dims}
    coords = {dim: x for dim, x in model.coords.items() if dim in used_dims and x is not None}
    return as_dataset({name: x[None] for name, x in values.items()}, dims, coords)
