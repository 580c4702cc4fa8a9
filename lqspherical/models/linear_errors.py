"""Regression with errors A(η)ε, for your own A."""

from collections.abc import Callable
from typing import Literal

import pymc as pm
import pytensor.tensor as pt

import lqspherical as lq
from lqspherical.typing import (
    Distribution,
    MissingPolicy,
    PriorLike,
    TableLike,
    TensorLike,
    VectorLike,
)


def linear_errors(
    y: str | VectorLike | lq.Design,
    X: TableLike | None = None,
    A: Callable[[pt.TensorVariable, pt.TensorVariable], TensorLike] = lambda eta, n: pm.math.ones(
        n
    ),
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
    """y = Xβ + A(η)·ε, with ε l_q-spherical. The likelihood gains the factor 1 / |det A|.

    ``A(eta, n)`` returns a nonsingular n × n matrix, at a cost of O(n³), or a vector for a diagonal
    one. For forecasts, build it from the tensor ``n``, and lower triangular. ``eta`` is an unnamed
    PyMC distribution of any shape, or ``None`` if A is known.
    Heavily tied responses are rejected at q ≠ 2, unless ``resolution=0`` declares them exact.
    The other arguments are those of [`regression`][lqspherical.models.regression.regression].

    Examples
    --------
    >>> def moving_average(eta, n):
    ...     return pt.eye(n) + eta * pt.eye(n, k=-1)
    >>> data = lq.datasets.huron()
    >>> eta = pm.Uniform.dist(-1, 1)
    >>> lq.models.linear_errors("level ~ year", data, moving_average, eta=eta).free_RVs
    [eta, beta, tau]
    """
    design = lq.read_design(y, X, data=data, missing=missing, resolution=resolution)
    design.validate_unweighted()
    with pm.Model(name) as model:
        obs, coef = lq.blocks.dims(design)
        predictors = lq.blocks.predictors(design, symbolic_shape=True)
        y = lq.blocks.response(design)

        q = lq.blocks.exponent(q)
        lq.blocks.validate_unrounded_response(design, q)
        if eta is not None:
            eta = lq.blocks.variable("eta", eta)
        v = lq.norms.from_matrix(A(eta, predictors.shape[0]))
        if prior is None:
            prior = pm.Flat.dist()
        coordinates = lq.whitening(design, q, prior, v)
        beta = lq.blocks.variable("beta", prior, dims=coef, coordinates=coordinates)

        mu = predictors @ beta
        v = lq.blocks.impute("y", y, mu, q, v, dims=obs)
        if collapsed:
            lq.LqMarginal("y", mu=mu, q=q, v=v, observed=y, dims=obs)
        else:
            tau = lq.JeffreysScale("tau", errors=y - mu, q=q, g=g, v=v)
            lq.LqSpherical("y", mu=mu, inv_scale=tau, q=q, g=g, v=v, observed=y, dims=obs)
    return model
