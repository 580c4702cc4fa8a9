"""A counterexample: a proper prior on τ."""

from typing import Literal

import pymc as pm

import lqspherical as lq
from lqspherical.typing import (
    Distribution,
    MissingPolicy,
    VectorLike,
)


def proper_scale(
    x: VectorLike | lq.Design,
    *,
    tau: Distribution | None = None,
    q: float = 2,
    g: lq.generators.Generator | None = None,
    missing: MissingPolicy = None,
    resolution: Literal[0] | None = None,
    name: str = "",
) -> pm.Model:
    """``location`` with an informative prior on τ, under which ``mu`` does depend on ``g``.

    The theorem needs the prior 1/τ. A weak proper prior makes no visible difference, but one that
    conflicts with the data does. ``tau`` is an unnamed PyMC distribution. The default,
    Gamma(20, rate 200), says that σ = 1/τ is near 10, where Darwin's data say 38.
    Heavily tied values are rejected at q ≠ 2, unless ``resolution=0`` declares them exact.

    Examples
    --------
    >>> lq.models.proper_scale(lq.datasets.darwin(), g=lq.generators.StudentT(nu=3)).free_RVs
    [mu, tau]
    """
    design = lq.read_design(x, missing=missing, allow_missing=False, resolution=resolution)
    design.validate_unweighted()
    lq.blocks.validate_unrounded_response(design, q)
    with pm.Model(name) as model:
        obs, _ = lq.blocks.dims(design)
        x = lq.blocks.response(design)

        mu = lq.blocks.variable("mu", pm.Flat.dist(), coordinates=lq.whitening(design, q))
        if tau is None:
            tau = pm.Gamma.dist(20, 200)
        coordinates = lq.coordinates.radial_if_needed(x - mu, q, g)
        tau = lq.blocks.variable("tau", tau, coordinates=coordinates)

        lq.LqSpherical("x", mu=mu, inv_scale=tau, q=q, g=g, observed=x, dims=obs)
    return model
