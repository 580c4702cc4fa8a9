"""The observed vector of a model, and its missing values."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from lqspherical.blocks.data import validate_magnitude
from lqspherical.blocks.priors import variable
from lqspherical.coordinates import Missing
from lqspherical.data.roles import Role
from lqspherical.data.tables import read_vector
from lqspherical.distributions.priors import JeffreysScale
from lqspherical.distributions.spherical import LqMarginal, LqSpherical
from lqspherical.generators import Generator
from lqspherical.generators.named import read_generator
from lqspherical.norms import Imputed, Lq
from lqspherical.norms.base import read_norm, read_q
from lqspherical.norms.log_lq import log_lq
from lqspherical.numerics.graphs import Tensor, as_float, evaluate, is_fixed
from lqspherical.typing import TensorLike, VectorLike


def impute(
    name: str,
    values: Tensor,
    mu: TensorLike,
    q: TensorLike,
    v: Lq | None = None,
    *,
    dims: str | None = None,
) -> Lq:
    """Make each NaN in ``values`` an unknown of the model, in the variable ``{name}_missing``.

    Returns the norm ``v`` (v_q by default) of the errors with those unknowns filled in, for the
    likelihood to use. If nothing is missing, that is ``v`` itself.
    """
    model = pm.modelcontext(None)
    q = read_q(q)
    v = read_norm(v)
    is_missing = np.isnan(evaluate(values))
    if not is_missing.any():
        return v
    v.require_conditionals(q, "Missing data")
    rows = np.flatnonzero(is_missing)
    labels = model.coords.get(dims) or range(len(is_missing))
    dim = model.name_for("missing")
    if dim in model.coords:
        dim = model.name_for(f"{name}_dim")
    model.add_coord(dim, [labels[row] for row in rows])

    # The scale of one error is estimated by the norm of the observed ones, over (1 + n/q)^(1/q).
    location = as_float(mu) + pt.zeros(len(is_missing))
    observed_count = as_float(np.sum(~is_missing))
    observed_errors = v.whiten((values[rows].set(0) - location) * ~is_missing)
    log_scale = log_lq(observed_errors, q) - pt.log1p(observed_count / q) / q
    scales = pt.exp(log_scale) * pt.ones(len(is_missing))
    if v.separable:
        scales = v.color(scales)
    coordinates = Missing(
        location[rows],
        scales[rows],
        slope=1 / q + 1 / observed_count,
        data_bound=True,
        mutable_data=() if is_fixed(values) else (pt.isnan(values),),
        role=Role.MISSING_RESPONSE,
    )
    missing = variable(f"{name}_missing", pm.Flat.dist(), dims=dim, coordinates=coordinates)
    return Imputed(v, tuple(rows.tolist()), missing - location[rows])


def observe(
    name: str,
    values: VectorLike,
    *,
    mu: TensorLike,
    q: TensorLike = 2,
    g: Generator | None = None,
    v: Lq | None = None,
    collapsed: bool = False,
    dims: str | None = None,
) -> Tensor:
    """Observe one l_q-spherical vector whose τ has the prior 1/τ, in one line.

    This adds a ``JeffreysScale`` that is sampled through the radius, and an observed
    ``LqSpherical``; or, if ``collapsed``, just an ``LqMarginal``. The scale is called ``tau``, or
    ``{name}_tau`` if that is taken. NaN in ``values`` becomes the variable ``{name}_missing``.

    Examples
    --------
    >>> with pm.Model() as model:
    ...     mu = pm.Normal("mu", 0, 50)
    ...     _ = lq.blocks.observe("x", [49, -67, np.nan, 16, 6], mu=mu, q=1)
    >>> model.free_RVs
    [mu, x_missing, tau]
    """
    model = pm.modelcontext(None)
    is_tensor = isinstance(values, Variable)
    current_values = read_vector(
        evaluate(values) if is_tensor else values, name, allow_missing=True
    )
    validate_magnitude(current_values, name)
    x = as_float(values if is_tensor else current_values)
    mu = as_float(mu)
    q = read_q(q)
    g = read_generator(g, len(current_values))
    v = read_norm(v)
    v.at_start(len(current_values))  # validates v

    v = impute(name, x, mu, q, v, dims=dims)
    if collapsed:
        return LqMarginal(name, mu=mu, q=q, v=v, observed=x, dims=dims)
    scale_name = f"{name}_tau" if model.name_for("tau") in model.root.named_vars else "tau"
    tau = JeffreysScale(scale_name, errors=x - pt.atleast_1d(mu), q=q, g=g, v=v)
    return LqSpherical(name, mu=mu, inv_scale=tau, q=q, g=g, v=v, observed=x, dims=dims)
