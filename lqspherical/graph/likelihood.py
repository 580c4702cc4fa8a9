"""The l_q-spherical likelihood of a model, read from its graph."""

from dataclasses import dataclass
from typing import Any

import pytensor.tensor as pt
from pymc.distributions.continuous import FlatRV
from pymc.model.core import BaseModel
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.basic import LaplaceRV, NormalRV

from lqspherical.data.labels import format_labels
from lqspherical.distributions.exponential_power import ExponentialPowerRV
from lqspherical.distributions.priors import JeffreysScaleRV
from lqspherical.distributions.spherical import LqMarginalRV, LqSphericalRV
from lqspherical.exceptions import TheoremError
from lqspherical.generators import Generator, Independent
from lqspherical.norms import Imputed, Linear, Lq
from lqspherical.numerics.graphs import Tensor, as_float, get_shape


@dataclass(frozen=True)
class Likelihood:
    """One observed vector. ``inv_scale`` and ``g`` are ``None`` once τ is integrated out."""

    name: str
    observed: Tensor
    mu: Tensor
    q: Tensor
    v: Lq
    inv_scale: Any = None
    g: Generator | None = None

    @classmethod
    def from_variable(cls, name: str, rv: Tensor, observed: Tensor) -> Likelihood | None:
        """Read an observed variable; ``None`` if its distribution is not l_q-spherical."""
        op = rv.owner.op
        g: Generator = Independent()
        v = Lq()
        if isinstance(op, LqMarginalRV):
            if rv.ndim > 1:
                raise TheoremError(f"{name} holds several vectors; give each its own variable.")
            mu, q, _, v = op.arguments(rv.owner.inputs)
            return cls(name, observed, mu, q, v)
        if isinstance(op, ExponentialPowerRV):
            mu, inv_scale, q = op.arguments(rv.owner.inputs)
        elif isinstance(op, LqSphericalRV):
            mu, inv_scale, q, _, g, v = op.arguments(rv.owner.inputs)
            if rv.ndim > 1 and (type(g), type(v)) != (Independent, Lq):
                raise TheoremError(
                    f"{name} holds several independent vectors that share τ. The theorem is for "
                    "one vector."
                )
            if inv_scale.ndim:
                inv_scale = inv_scale[..., None]
        elif isinstance(op, NormalRV | LaplaceRV):
            mu, scale = op.dist_params(rv.owner)
            if not _has_improper_prior(scale):
                return None
            if isinstance(op, NormalRV):
                q = as_float(2)
                inv_scale = 1 / scale
            else:
                q = as_float(1)
                inv_scale = 2 / scale
        else:
            return None

        if not all(q.type.broadcastable):
            raise TheoremError(f"q varies within {name}, and the theorem needs one q.")
        if q.ndim:
            q = q.squeeze()
        if rv.ndim != 1:  # Independent errors form one vector, whatever their shape.
            mu = _flatten_like(mu, observed)
            inv_scale = _flatten_like(inv_scale, observed)
            observed = observed.ravel()
        return cls(name, observed, mu, q, v, inv_scale, g)

    @property
    def n(self) -> int:
        return get_shape(self.observed)[0]

    @property
    def width(self) -> int:
        """The size of the largest array that one evaluation needs."""
        return self.n**2 if isinstance(self.base, Linear) else self.n

    @property
    def errors(self) -> Tensor:
        """x − μ, with imputed values for missing responses."""
        errors = self.observed - self.mu
        return self.v.complete(errors) if isinstance(self.v, Imputed) else errors

    @property
    def base(self) -> Lq:
        """The norm of the completed errors."""
        return self.v.base if isinstance(self.v, Imputed) else self.v


def _flatten_like(parameter: Tensor, observed: Tensor) -> Tensor:
    if parameter.ndim == 0:
        return parameter
    return pt.broadcast_to(parameter, observed.shape).ravel()


def _has_improper_prior(scale: Tensor) -> bool:
    """Whether a scale may have the prior 1/σ. A measurement of known precision does not."""
    ops = (x.owner.op for x in ancestors([scale]) if x.owner)
    return any(isinstance(op, JeffreysScaleRV | FlatRV) for op in ops)


def find_likelihoods(model: BaseModel) -> list[Likelihood]:
    """The observed variables of ``model`` that are l_q-spherical."""
    candidates = (
        Likelihood.from_variable(rv.name, rv, model.rvs_to_values[rv]) for rv in model.observed_RVs
    )
    return [likelihood for likelihood in candidates if likelihood]


def get_only_likelihood(model: BaseModel) -> Likelihood:
    """The one l_q-spherical observed variable. Raises ``ValueError`` for any other number."""
    likelihoods = find_likelihoods(model)
    if not likelihoods:
        raise ValueError("model must have one observed l_q-spherical vector, but has none.")
    if len(likelihoods) > 1:
        names = format_labels([likelihood.name for likelihood in likelihoods])
        raise ValueError(
            f"model must have one observed l_q-spherical vector, but has {names}. If they are in "
            "nested models, pass one of those."
        )
    return likelihoods[0]
