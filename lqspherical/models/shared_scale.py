"""A counterexample: several independent vectors that share τ."""

from collections import Counter
from typing import Literal

import pymc as pm

import lqspherical as lq
from lqspherical.typing import (
    MissingPolicy,
    VectorLike,
)


def shared_scale(
    x: VectorLike | lq.Design,
    *,
    vectors: int = 3,
    nu: float | None = 3,
    q: float = 2,
    g: lq.generators.Generator | None = None,
    missing: MissingPolicy = None,
    resolution: Literal[0] | None = None,
    name: str = "",
) -> pm.Model:
    """The sample is cut into ``vectors`` equal runs, each l_q-spherical, with one μ and one τ.

    The theorem is for a single vector. With several, the spread of their radii depends on the
    generator, and so does the posterior of ``mu``. The generator is ``g`` if that is given, and
    else ``StudentT(nu)``. Under ``Independent``, or ``nu=None``, the vectors join into one.
    Heavily tied values are rejected at q ≠ 2, unless ``resolution=0`` declares them exact.

    Examples
    --------
    >>> lq.models.shared_scale(lq.datasets.darwin(), vectors=3).free_RVs
    [mu, tau]
    """
    design = lq.read_design(x, missing=missing, allow_missing=False, resolution=resolution)
    design.validate_unweighted()
    lq.blocks.validate_unrounded_response(design, q)
    if not 1 <= vectors < len(design.y) or len(design.y) % vectors:
        raise ValueError(
            f"x has {len(design.y)} values, which do not make {vectors} equal vectors."
        )
    if g is None:
        g = lq.generators.Independent() if nu is None else lq.generators.StudentT(nu)
    rows = design.y.reshape(vectors, -1)
    length = rows.shape[1]

    # If μ can fit some vectors exactly, the posterior is proper only if the others' radii have a
    # moment of this order.
    constant_counts = Counter(row[0] for row in rows if (row == row[0]).all())
    exact_count = max(constant_counts.values(), default=0)
    order = (exact_count * length - 1) / max(vectors - exact_count, 1)
    if exact_count and lq.radius_moment(order, length, q, g) == float("inf"):
        raise lq.ImproperPosteriorError(
            f"The posterior is improper: {exact_count} of the vectors are constant. Use nu=None."
        )
    with pm.Model(name) as model:
        x = lq.blocks.response(design).reshape(rows.shape)

        mu = lq.blocks.variable("mu", pm.Flat.dist(), coordinates=lq.whitening(design, q))
        tau = lq.JeffreysScale("tau", errors=x - mu, q=q, g=g)

        lq.LqSpherical("x", mu=mu, inv_scale=tau, q=q, g=g, observed=x, shape=rows.shape)
    return model
