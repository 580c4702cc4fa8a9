"""Errors that are independent and heavy-tailed: resistant to outliers, and a counterexample."""

from collections.abc import Sequence

import pymc as pm

import lqspherical as lq
from lqspherical.typing import (
    ColumnLike,
    Distribution,
    MissingPolicy,
    PriorLike,
    TableLike,
    VectorLike,
)


def independent_t(
    y: str | VectorLike | lq.Design,
    X: TableLike | None = None,
    *,
    nu: float | Distribution = 3,
    g: lq.generators.Generator | None = None,
    prior: PriorLike = None,
    resolution: ColumnLike | None = None,
    censor_limits: Sequence[float | None] | None = None,
    data: TableLike | None = None,
    missing: MissingPolicy = None,
    name: str = "",
) -> pm.Model:
    """yᵢ ~ StudentT(ν, μ or xᵢβ, 1/τ) independently, with the prior 1/τ.

    This is what most software means by Student errors. Unlike the generator ``StudentT``, whose one
    radius widens all the errors together, it can discount an outlying response. The posterior can
    have several modes. Chains start at the one that holds the mass, and if several separated modes
    hold it, the call raises an error that describes each. For outliers with leverage, compare with
    ``MMPosterior``.

    ``nu`` is a number, or an unnamed distribution such as ``pm.Gamma.dist(2, 0.1)``. Given ``g``,
    each error is a vector of one entry under that generator instead; the answer depends on it, as
    the theorem is for one vector. The other arguments are as for ``regression``, but no y may be
    missing, and under ``g`` none may be rounded or censored.

    Examples
    --------
    >>> lq.models.independent_t("stack_loss ~ air_flow", lq.datasets.stackloss()).free_RVs
    [beta, tau]
    """
    design = lq.read_design(
        y,
        X,
        data=data,
        missing=missing,
        allow_missing=False,
        resolution=resolution,
        censor_limits=censor_limits,
        allow_bounds=True,
    )
    design.validate_unweighted()
    mode = lq.coordinates.find_dominant_mode(design, nu=nu, g=g, prior=prior)
    with pm.Model(name) as model:
        obs, coef = lq.blocks.dims(design)
        y = lq.blocks.response(design)

        nu = lq.blocks.degrees_of_freedom(nu, design, g, coordinates=mode.nu)
        prior = pm.Flat.dist() if prior is None else prior
        beta = lq.blocks.variable(design.variable, prior, dims=coef, coordinates=mode.coefficients)
        mu = lq.blocks.predictors(design) @ beta if coef else beta
        if mode.errors is None:  # g has bounded support
            tau = lq.JeffreysScale("tau", errors=(y - mu)[:, None], g=g)
        else:
            tau = lq.JeffreysScale("tau", errors=mode.errors)

        if g is not None:
            shape = (len(design.y), 1)
            lq.LqSpherical(
                design.response, mu[..., None], tau, g=g, observed=y[:, None], shape=shape
            )
        elif design.bounds is None:
            pm.StudentT(design.response, nu=nu, mu=mu, sigma=1 / tau, observed=y, dims=obs)
        else:
            latent = pm.StudentT.dist(nu=nu, mu=mu, sigma=1 / tau)
            lower, upper = lq.blocks.response_bounds(design, dims=obs)
            lq.IntervalCensored(design.response, latent, lower, upper, observed=y, dims=obs)
    return model
