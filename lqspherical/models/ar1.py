"""Regression with first-order autoregressive errors."""

from typing import Literal

import pymc as pm

import lqspherical as lq
from lqspherical.typing import (
    ColumnLike,
    Distribution,
    GroupsLike,
    MissingPolicy,
    PriorLike,
    TableLike,
    VectorLike,
)


def ar1(
    y: str | VectorLike | lq.Design,
    X: TableLike | None = None,
    *,
    rho: Distribution | None = None,
    time: ColumnLike | None = None,
    group: GroupsLike | None = None,
    q: float | Distribution = 2,
    g: lq.generators.Generator | None = None,
    prior: PriorLike = None,
    collapsed: bool = False,
    data: TableLike | None = None,
    missing: MissingPolicy = None,
    resolution: Literal[0] | None = None,
    name: str = "",
) -> pm.Model:
    """y = Xβ + e, with e_t = ρ·e_(t−1) + ε_t and ε l_q-spherical. It costs O(n).

    The rows must be consecutive in time; ``time`` names the column of times, if that is
    ambiguous. ``rho`` is an unnamed PyMC distribution within (−1, 1), uniform by default. A flat
    intercept then has no variance, so summarise it by quantiles. Missing responses need q=2.

    For a panel, ``group`` is the label of each row's series, or the name of their column. The
    series share β, ρ and τ. They may differ in length, and their rows may interleave.
    Heavily tied responses are rejected at q ≠ 2, unless ``resolution=0`` declares them exact.
    The other arguments are those of [`regression`][lqspherical.models.regression.regression].

    Examples
    --------
    >>> lq.models.ar1("level ~ year", lq.datasets.huron()).free_RVs
    [rho, beta, tau]
    """
    design = lq.read_design(
        y, X, data=data, missing=missing, resolution=resolution, time=time, group=group
    )
    design.validate_unweighted()
    design.require_consecutive()
    with pm.Model(name) as model:
        obs, coef = lq.blocks.dims(design)
        X = lq.blocks.predictors(design)
        y = lq.blocks.response(design)

        q = lq.blocks.exponent(q)
        lq.blocks.validate_unrounded_response(design, q)
        if rho is None:
            rho = pm.Uniform.dist(-1, 1)
        rho = lq.blocks.variable("rho", rho)
        v: lq.norms.Lq
        if design.panel is None:
            v = lq.norms.AR1(rho)
        else:
            v = lq.norms.PanelAR1(rho, design.panel.groups.codes)
            pm.Data("series", design.panel.groups.codes, dims=obs)  # so that the draws record it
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
