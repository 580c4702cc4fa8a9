"""The location model from nothing but PyMC: each term of its log density, written out."""

from collections.abc import Callable
from typing import Literal

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import lqspherical as lq
from lqspherical.typing import (
    VectorLike,
)


def by_hand(
    x: VectorLike | lq.Design,
    *,
    q: float = 2,
    log_g: Callable[[pt.TensorVariable], pt.TensorVariable] | None = None,
    resolution: Literal[0] | None = None,
    name: str = "",
) -> pm.Model:
    """p(μ, τ | x) ∝ τⁿ·g(τ·v_q(x − μ)) × 1/τ, where ``log_g(r)`` is log g up to a constant.

    By default g(r) = exp(−r^q / 2), which makes the errors independent. This model is for reading:
    its simple coordinates work only if g is positive everywhere and has one mode.
    ``models.location`` is the same model in coordinates that always do. The sinh is there because
    at q=1 the density of μ can be exactly constant, and nutpie stops at a gradient of 0. Heavily
    tied values are rejected at q ≠ 2, unless ``resolution=0`` declares them exact.

    Examples
    --------
    >>> lq.models.by_hand(lq.datasets.darwin(), q=1, log_g=lambda r: -18 * pt.log1p(r)).potentials
    [prior_of_tau, jacobian, likelihood]
    """
    design = lq.read_design(x, allow_missing=False, resolution=resolution)
    design.validate_unweighted()
    lq.blocks.validate_unrounded_response(design, q)
    lq.coordinates.require_plain(design, q, log_g)  # raises if NUTS could not sample this model
    with pm.Model(name) as model:
        x = lq.blocks.response(design)
        n = len(design.y)

        # NUTS moves in two coordinates, which put μ and τ near the data when they are 0.
        shift = pm.Flat("shift")
        stretch = pm.Flat("stretch")
        mu = pm.Deterministic("mu", np.median(design.y) + design.y.std() * pt.sinh(shift))
        tau = pm.Deterministic("tau", pt.exp(stretch) / design.y.std())

        # The prior is flat in μ, and 1/τ in τ. The Jacobian carries it over to the coordinates.
        pm.Potential("prior_of_tau", -pt.log(tau))
        pm.Potential("jacobian", pt.log(tau) + pt.log(pt.cosh(shift)))

        sizes = pt.abs(x - mu)
        v_q = sizes[sizes.argmax()] if q == np.inf else pt.sum(sizes**q) ** (1 / q)
        r = tau * v_q
        log_g_of_r = -(r**q) / 2 if log_g is None else log_g(r)
        pm.Potential("likelihood", n * pt.log(tau) + log_g_of_r)
    return model
