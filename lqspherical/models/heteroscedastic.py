"""Regression whose error scale depends on covariates."""

from typing import Literal

import pymc as pm

import lqspherical as lq
from lqspherical.typing import (
    Distribution,
    MissingPolicy,
    PriorLike,
    TableLike,
    VectorLike,
)


def heteroscedastic(
    y: str | VectorLike | lq.Design,
    X: TableLike | None = None,
    Z: str | TableLike | None = None,
    *,
    eta: Distribution | None = None,
    q: float | Distribution = 2,
    g: lq.generators.Generator | None = None,
    prior: PriorLike = None,
    collapsed: bool = False,
    data: TableLike | None = None,
    missing: MissingPolicy = None,
    resolution: Literal[0] | None = None,
    name: str = "",
) -> pm.Model:
    """yᵢ = xᵢβ + exp((zᵢ − z̄)·η)·εᵢ, with ε l_q-spherical. It costs O(n).

    ``Z`` is a table or a formula such as ``"~ a + b"``. It has no intercept, since τ is that.
    ``eta`` is an unnamed PyMC distribution for η; by default each is normal, with sd 1 / sd(z).
    Heavily tied responses are rejected at q ≠ 2, unless ``resolution=0`` declares them exact.
    The other arguments are those of [`regression`][lqspherical.models.regression.regression].

    Examples
    --------
    >>> data = lq.datasets.stackloss()
    >>> lq.models.heteroscedastic("stack_loss ~ air_flow", data, "~ air_flow").free_RVs
    [eta, beta, tau]
    """
    design = lq.read_design(y, X, data=data, missing=missing, resolution=resolution, Z=Z)
    design.validate_unweighted()
    table, _ = design.table("Z")
    z = table.values
    if (z == z[0]).all(axis=0).any():
        raise ValueError("Z has a constant column. Leave it out: τ is the scale's intercept.")
    with pm.Model(name) as model:
        obs, coef = lq.blocks.dims(design)
        X = lq.blocks.predictors(design)
        y = lq.blocks.response(design)
        centered_Z = lq.blocks.predictors(design, "Z") - z.mean(axis=0)
        column = lq.blocks.column_dim(design, "Z")

        q = lq.blocks.exponent(q)
        lq.blocks.validate_unrounded_response(design, q)
        if eta is None:
            eta = pm.Normal.dist(0, 1 / z.std(axis=0))
        eta_coordinates = lq.coordinates.log_scale_whitening(design, z - z.mean(axis=0), eta)
        eta = lq.blocks.variable("eta", eta, dims=column, coordinates=eta_coordinates)
        v: lq.norms.Lq = lq.norms.Diagonal(pm.math.exp(centered_Z @ eta))
        if prior is None:
            prior = pm.Flat.dist()
        coordinates = lq.whitening(design, q, prior, v)
        beta = lq.blocks.variable("beta", prior, dims=coef, coordinates=coordinates)

        mu = X @ beta
        v = lq.blocks.impute("y", y, mu, q, v, dims=obs)
        if collapsed:
            lq.LqMarginal("y", mu=mu, q=q, v=v, observed=y, dims=obs)
        else:
            tau = lq.JeffreysScale("tau", errors=y - mu, q=q, g=g, v=v)
            lq.LqSpherical("y", mu=mu, inv_scale=tau, q=q, g=g, v=v, observed=y, dims=obs)
    return model
