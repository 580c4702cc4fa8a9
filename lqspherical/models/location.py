"""A location, with l_q-spherical errors."""

from collections.abc import Sequence

import pymc as pm

import lqspherical as lq
from lqspherical.typing import ColumnLike, Distribution, MissingPolicy, VectorLike


def location(
    x: VectorLike | lq.Design,
    *,
    q: float | Distribution = 2,
    g: lq.generators.Generator | None = None,
    prior: Distribution | None = None,
    collapsed: bool = False,
    missing: MissingPolicy = None,
    resolution: ColumnLike | None = None,
    censor_limits: Sequence[float | None] | None = None,
    name: str = "",
) -> pm.Model:
    """x ~ LqSpherical(μ, τ, q, g), with the prior 1/τ (Osiewalski and Steel, 1992).

    The posterior of ``mu`` is the same under every generator g; that of ``tau`` is not. This also
    holds for rounded or censored values. Their likelihood is a difference of CDFs, unless ``g`` or
    ``collapsed`` is given: then each is an entry of the variable ``x_latent``, which is slower.

    Parameters
    ----------
    x
        The sample. NaN is missing data, and becomes the variable ``x_missing``.
    q
        The exponent, from 0.25 to ∞, or an unnamed PyMC distribution for the variable ``q``.
    g
        The generator; ``Independent()`` by default.
    prior
        An unnamed PyMC distribution for μ; ``None`` is flat.
    collapsed
        Integrate τ out, and g with it.
    missing
        ``"drop"`` leaves out incomplete rows, and reports them.
    resolution
        The step to which the values were rounded. 0 declares exact values. Without it, ties that
        would make the intervals too narrow raise ``TiedDataError``.
    censor_limits
        The pair (lower, upper), of which either may be ``None``. A value at or beyond a limit is
        known only to lie beyond it.
    name
        A prefix for the variables, to nest this model in another.

    Examples
    --------
    >>> lq.models.location(lq.datasets.darwin(), q=1, g=lq.generators.StudentT(nu=3)).free_RVs
    [mu, tau]
    """
    design = lq.read_design(
        x, missing=missing, resolution=resolution, censor_limits=censor_limits, allow_bounds=True
    )
    design.validate_unweighted()
    with pm.Model(name) as model:
        obs, _ = lq.blocks.dims(design)
        x = lq.blocks.response(design)

        q = lq.blocks.exponent(q)
        lq.blocks.validate_exact_response(design, q)
        prior = pm.Flat.dist() if prior is None else prior
        mu = lq.blocks.variable("mu", prior, coordinates=lq.whitening(design, q, prior))

        if design.bounds is None:
            v = lq.blocks.impute("x", x, mu, q, dims=obs)
        elif collapsed or g is not None:
            v = lq.blocks.impute_within_bounds(design, mu, q, prior, dims=obs)
        else:
            errors = lq.blocks.interval_errors(design, mu, q, prior)
            tau = lq.JeffreysScale("tau", errors=errors, q=q)
            unrounded = lq.ExponentialPower.dist(mu=mu, inv_scale=tau, q=q)
            lower, upper = lq.blocks.response_bounds(design, dims=obs)
            lq.IntervalCensored("x", unrounded, lower, upper, observed=x, dims=obs)
            lq.blocks.predict_missing(design, unrounded)
            return model

        if collapsed:
            lq.LqMarginal("x", mu=mu, q=q, v=v, observed=x, dims=obs)
        else:
            tau = lq.JeffreysScale("tau", errors=x - mu, q=q, g=g, v=v)
            lq.LqSpherical("x", mu=mu, inv_scale=tau, q=q, g=g, v=v, observed=x, dims=obs)
    return model
