"""Linear regression, with l_q-spherical errors."""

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


def regression(
    y: str | VectorLike | lq.Design,
    X: TableLike | None = None,
    *,
    q: float | Distribution = 2,
    g: lq.generators.Generator | None = None,
    prior: PriorLike = None,
    collapsed: bool = False,
    data: TableLike | None = None,
    missing: MissingPolicy = None,
    resolution: ColumnLike | None = None,
    censor_limits: Sequence[float | None] | None = None,
    name: str = "",
) -> pm.Model:
    """y ~ LqSpherical(Xβ, τ, q, g), with the prior 1/τ. The variables are ``beta`` and ``tau``.

    Give a formula and its data, or a response and a design matrix, to which no intercept is added.
    NaN in the response becomes the variable ``y_missing``, unless ``missing="drop"``. A scalar
    ``prior`` applies to each coefficient, and a dict to those that it names. The other arguments
    are those of [`location`][lqspherical.models.location.location].

    Examples
    --------
    >>> model = lq.models.regression("stack_loss ~ air_flow", lq.datasets.stackloss(), q=1)
    >>> model.coords["coef"]
    ('Intercept', 'air_flow')
    """
    design = lq.read_design(
        y,
        X,
        data=data,
        missing=missing,
        resolution=resolution,
        censor_limits=censor_limits,
        allow_bounds=True,
    )
    design.validate_unweighted()
    with pm.Model(name) as model:
        obs, coef = lq.blocks.dims(design)
        X = lq.blocks.predictors(design)
        y = lq.blocks.response(design)

        q = lq.blocks.exponent(q)
        lq.blocks.validate_exact_response(design, q)
        prior = pm.Flat.dist() if prior is None else prior
        coordinates = lq.whitening(design, q, prior)
        beta = lq.blocks.variable("beta", prior, dims=coef, coordinates=coordinates)
        mu = X @ beta

        if design.bounds is None:
            v = lq.blocks.impute("y", y, mu, q, dims=obs)
        elif collapsed or g is not None:
            v = lq.blocks.impute_within_bounds(design, mu, q, prior, dims=obs)
        else:
            errors = lq.blocks.interval_errors(design, mu, q, prior)
            tau = lq.JeffreysScale("tau", errors=errors, q=q)
            unrounded = lq.ExponentialPower.dist(mu=mu, inv_scale=tau, q=q)
            lower, upper = lq.blocks.response_bounds(design, dims=obs)
            lq.IntervalCensored("y", unrounded, lower, upper, observed=y, dims=obs)
            lq.blocks.predict_missing(design, unrounded)
            return model

        if collapsed:
            lq.LqMarginal("y", mu=mu, q=q, v=v, observed=y, dims=obs)
        else:
            tau = lq.JeffreysScale("tau", errors=y - mu, q=q, g=g, v=v)
            lq.LqSpherical("y", mu=mu, inv_scale=tau, q=q, g=g, v=v, observed=y, dims=obs)
    return model
