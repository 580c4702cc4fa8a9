"""Regression with your own homogeneous function v in place of v_q."""

from collections.abc import Callable
from typing import Literal

import pymc as pm
import pytensor.tensor as pt

import lqspherical as lq
from lqspherical.typing import (
    MissingPolicy,
    PriorLike,
    TableLike,
    VectorLike,
)


def homogeneous(
    y: str | VectorLike | lq.Design,
    X: TableLike | None = None,
    v: Callable[[pt.TensorVariable], pt.TensorVariable] = pt.linalg.norm,
    *,
    q: float = 2,
    g: lq.generators.Generator | None = None,
    prior: PriorLike = None,
    collapsed: bool = False,
    data: TableLike | None = None,
    missing: MissingPolicy = None,
    resolution: Literal[0] | None = None,
    name: str = "",
) -> pm.Model:
    """y has density τⁿ·g(v(τ(y − Xβ))), so the posterior of β is ∝ p(β)·v(y − Xβ)^−n.

    ``v`` maps a PyTensor vector to a positive scalar, with v(a·e) = a·v(e) for a > 0. ``q`` is only
    the generator's exponent, as in exp(−r^q / 2): it affects τ and not β. No y may be missing.
    Heavily tied responses are rejected if v has a kink at a zero error, or is flat there, unless
    ``resolution=0`` declares them exact.
    The other arguments are those of [`regression`][lqspherical.models.regression.regression].

    Examples
    --------
    >>> def blend(e):
    ...     return pt.abs(e).sum() + pt.sqrt((e**2).sum())
    >>> lq.models.homogeneous("stack_loss ~ air_flow", lq.datasets.stackloss(), blend).free_RVs
    [beta, tau]
    """
    design = lq.read_design(y, X, data=data, missing=missing, resolution=resolution)
    design.validate_unweighted()
    with pm.Model(name) as model:
        obs, coef = lq.blocks.dims(design)
        X = lq.blocks.predictors(design)
        y = lq.blocks.response(design)

        norm = lq.norms.Homogeneous(v)
        lq.blocks.validate_unrounded_response(design, norm.estimate_exponent(len(design.y)))
        if prior is None:
            prior = pm.Flat.dist()
        coordinates = lq.whitening(design, prior=prior, v=norm)
        beta = lq.blocks.variable("beta", prior, dims=coef, coordinates=coordinates)

        mu = X @ beta
        lq.blocks.impute("y", y, mu, q, norm, dims=obs)  # raises an error if any y is missing
        if collapsed:
            lq.LqMarginal("y", mu=mu, q=q, v=norm, observed=y, dims=obs)
        else:
            tau = lq.JeffreysScale("tau", errors=y - mu, q=q, g=g, v=norm)
            lq.LqSpherical("y", mu=mu, inv_scale=tau, q=q, g=g, v=norm, observed=y, dims=obs)
    return model
