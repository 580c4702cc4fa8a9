"""The likelihood of rounded or censored responses, read from a model's graph."""

from dataclasses import dataclass

from pymc.model.core import BaseModel
from pytensor.tensor.random.basic import LaplaceRV, NormalRV, StudentTRV

from lqspherical.distributions.interval import IntervalCensoredRV
from lqspherical.graph.likelihood import find_likelihoods
from lqspherical.numerics.graphs import Tensor, as_float


@dataclass(frozen=True)
class IntervalLikelihood:
    """One observed vector whose entries lie between ``lower`` and ``upper``.

    Attributes
    ----------
    q, nu
        The exponent of exponential power errors, or the degrees of freedom of Student-t errors.
        The other is ``None``.
    inv_scale, errors
        τ of the independent errors. A model with latent responses has no such τ, and gives its
        completed ``errors`` instead. The other is ``None``.
    """

    name: str
    observed: Tensor
    lower: Tensor
    upper: Tensor
    mu: Tensor
    inv_scale: Tensor | None = None
    q: Tensor | None = None
    nu: Tensor | None = None
    errors: Tensor | None = None


def find_interval_likelihood(model: BaseModel) -> IntervalLikelihood | None:
    """The first ``IntervalCensored`` variable of ``model``, or its vector of latent responses."""
    for rv in model.observed_RVs:
        if isinstance(rv.owner.op, IntervalCensoredRV):
            return _read_interval_censored(rv, model.rvs_to_values[rv])

    variables = model.root.named_vars
    for rv in model.observed_RVs:
        if all(f"{rv.name}_{suffix}" in variables for suffix in ("latent", "lower", "upper")):
            [likelihood] = [x for x in find_likelihoods(model) if x.name == rv.name]
            return IntervalLikelihood(
                rv.name,
                likelihood.observed,
                variables[f"{rv.name}_lower"],
                variables[f"{rv.name}_upper"],
                likelihood.mu,
                q=likelihood.q,
                errors=likelihood.errors,
            )
    return None


def _read_interval_censored(rv: Tensor, observed: Tensor) -> IntervalLikelihood:
    dist, lower, upper = rv.owner.inputs
    op = dist.owner.op
    # PyMC pads scalar parameters with axes of length 1.
    parameters = [x.squeeze() for x in op.dist_params(dist.owner)]
    data = (rv.name, observed, lower, upper)
    if isinstance(op, StudentTRV):
        nu, mu, sigma = parameters
        return IntervalLikelihood(*data, mu, 1 / sigma, nu=nu)
    if isinstance(op, NormalRV):
        mu, sigma = parameters
        return IntervalLikelihood(*data, mu, 1 / sigma, q=as_float(2))
    if isinstance(op, LaplaceRV):
        mu, scale = parameters
        return IntervalLikelihood(*data, mu, 2 / scale, q=as_float(1))
    mu, inv_scale, q = parameters
    return IntervalLikelihood(*data, mu, inv_scale, q=q)
