"""Regression with errors that are weighted by their sign."""

from typing import Literal

import pymc as pm

import lqspherical as lq
from lqspherical.typing import (
    MissingPolicy,
    PriorLike,
    TableLike,
    VectorLike,
)


def asymmetric(
    y: str | VectorLike | lq.Design,
    X: TableLike | None = None,
    *,
    level: float = 0.5,
    q: float = 1,
    g: lq.generators.Generator | None = None,
    prior: PriorLike = None,
    collapsed: bool = False,
    data: TableLike | None = None,
    missing: MissingPolicy = None,
    resolution: Literal[0] | None = None,
    name: str = "",
) -> pm.Model:
    """Regression with v(e)^q = Σ wᵢ·|eᵢ|^q, where wᵢ is ``level`` if eᵢ > 0 and else 1 − level.

    At q=1 the errors are asymmetric Laplace, and Xβ is the ``level`` quantile of y; at q=2 it is
    the expectile. This is a model of that error distribution. For the quantiles of data whose
    distribution is unknown, use ``models.quantile``. q is fixed.
    Heavily tied responses are rejected at q ≠ 2, unless ``resolution=0`` declares them exact.
    The other arguments are those of [`regression`][lqspherical.models.regression.regression].

    Examples
    --------
    >>> lq.models.asymmetric("waiting ~ eruptions", lq.datasets.faithful(), level=0.9).free_RVs
    [beta, tau]
    """
    design = lq.read_design(y, X, data=data, missing=missing, resolution=resolution)
    design.validate_unweighted()
    with pm.Model(name) as model:
        obs, coef = lq.blocks.dims(design)
        X = lq.blocks.predictors(design)
        y = lq.blocks.response(design)

        q = lq.blocks.exponent(q)
        lq.blocks.validate_unrounded_response(design, q)
        v: lq.norms.Lq = lq.norms.Asymmetric.at_level(level, q)
        lq.blocks.constant("level", level)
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
