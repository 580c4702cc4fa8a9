"""Priors that carry the coordinates in which they are sampled, and an initial point."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import Continuous, _support_point
from pymc.distributions.transforms import Chain, _default_transform, log
from pymc.logprob.abstract import _logprob
from pymc.logprob.transforms import Transform
from pytensor.graph import Apply

from lqspherical.coordinates import Coordinates, radial
from lqspherical.data.roles import Role, record_role
from lqspherical.distributions.base import CompositeRV
from lqspherical.generators import Generator
from lqspherical.norms import Lq
from lqspherical.numerics.graphs import Parametrized, Tensor, as_float, get_fixed_value
from lqspherical.numerics.noise import RandomNoise
from lqspherical.priors import CoefficientPrior
from lqspherical.typing import TensorLike


class PriorRV(CompositeRV):
    """A variable with the arguments (zeros, ``CoefficientPrior``, ``Coordinates``).

    ``zeros`` has the variable's shape. It is added to the initial point and to the log density, so
    both evaluate any runtime check that it carries. Only the prior affects the density's value.
    """

    name = "Prior"
    argument_ndims = (0,)

    @classmethod
    def core_ndims(cls, arguments: Sequence[Any]) -> tuple[tuple[int, ...], int]:
        ndim = arguments[0].ndim
        return (ndim,), ndim

    @staticmethod
    def draw(noise: RandomNoise, *arguments: Any) -> Tensor:
        zeros, prior, _ = arguments
        if prior.joint_distribution is not None:
            return prior.joint_distribution + noise.uniform() * zeros
        return zeros + noise.raise_on_draw(
            "A prior that is flat, and so improper, or that is given as a dict has no draws."
        )

    @classmethod
    def label(cls, parts: Sequence[Parametrized]) -> str:
        return parts[0].label

    def dist_params(self, node: Apply) -> list[Tensor]:
        _, prior, _ = self.arguments(node.inputs)
        joint = prior.joint_distribution
        if joint is not None:
            return joint.owner.op.dist_params(joint.owner)
        return [pm.Flat.dist() if x is None else x for x in prior.marginal_distributions]


def _get_support_transform(prior: CoefficientPrior, coordinates: Coordinates) -> Transform | None:
    """The map that takes the range of ``coordinates`` to the prior's support, if they differ."""
    return None if coordinates.includes_bounds else prior.transform


@_default_transform.register(PriorRV)
def _prior_transform(op: PriorRV, rv: Tensor) -> Transform:
    _, prior, coordinates = op.arguments(rv.owner.inputs)
    support_transform = _get_support_transform(prior, coordinates)
    return Chain([support_transform, coordinates]) if support_transform else coordinates


@_logprob.register(PriorRV)
def _prior_logp(op: PriorRV, values: list[Tensor], *inputs: Tensor, **_: Any) -> Tensor:
    [value] = values
    zeros, prior, _coordinates = op.arguments(inputs)
    logp = prior.logp(value if op.ndim_supp else value[..., None])
    if get_fixed_value(zeros) is None:
        # nutpie's with_data replaces data in the compiled log density and nowhere else.
        logp = logp + zeros.sum()
    return logp


@_support_point.register(PriorRV)
def _prior_support_point(op: PriorRV, rv: Tensor, *inputs: Tensor) -> Tensor:
    zeros, prior, coordinates = op.arguments(inputs)
    start = zeros + coordinates.start()
    support_transform = _get_support_transform(prior, coordinates)
    return support_transform.backward(start) if support_transform else start


class JeffreysScaleRV(CompositeRV):
    """A variable with the arguments (0) or (0, ``Radial``). Neither affects the density."""

    name = "JeffreysScale"
    argument_ndims = (0,)

    @staticmethod
    def draw(noise: RandomNoise, *arguments: Any) -> Tensor:
        return noise.raise_on_draw("JeffreysScale is an improper prior and has no draws.")

    def dist_params(self, node: Apply) -> list[Tensor]:
        return []


class JeffreysScale(Continuous):
    """The improper prior with density 1/τ, which is the theorem's condition. It has no draws.

    The arguments never change the prior; they choose NUTS's coordinates. With none, it samples
    log τ. Given the likelihood's errors and shape, it samples the radius τ·v(x − μ), which is
    independent of μ, and which stays where g is positive.

    Parameters
    ----------
    errors
        The vector x − μ that τ scales, or a matrix with such a vector in each row.
    q
        The likelihood's exponent.
    g
        The likelihood's generator.
    v
        The likelihood's norm, if that is not v_q.

    Examples
    --------
    >>> x = lq.datasets.darwin().to_numpy()
    >>> g = lq.generators.PearsonII(m=1)
    >>> with pm.Model() as model:
    ...     mu = pm.Normal("mu", 0, 50)
    ...     tau = lq.JeffreysScale("tau", errors=x - mu, q=1, g=g)
    ...     _ = lq.LqSpherical("x", mu=mu, inv_scale=tau, q=1, g=g, observed=x)
    """

    rv_type = JeffreysScaleRV
    rv_op = JeffreysScaleRV.rv_op

    def __new__(cls, name: str, *args: Any, **kwargs: Any) -> Tensor:
        rv = super().__new__(cls, name, *args, **kwargs)
        if kwargs.get("errors") is not None:
            record_role(rv, Role.SCALE)
        return rv

    @classmethod
    def dist(
        cls,
        *,
        errors: TensorLike | None = None,
        q: TensorLike = 2.0,
        g: Generator | None = None,
        v: Lq | None = None,
        **kwargs: Any,
    ) -> Tensor:
        if errors is None:
            return super().dist([as_float(0)], **kwargs)
        if kwargs.get("shape") or kwargs.get("size"):
            raise ValueError("With errors=, JeffreysScale is one τ, so it takes no shape or size.")
        return super().dist([as_float(0), radial(errors, q, g, v)], **kwargs)


@_default_transform.register(JeffreysScaleRV)
def _scale_transform(op: JeffreysScaleRV, rv: Tensor) -> Transform:
    return op.parts[0] if op.parts else log


@_logprob.register(JeffreysScaleRV)
def _scale_logp(op: JeffreysScaleRV, values: list[Tensor], *inputs: Tensor, **_: Any) -> Tensor:
    [value] = values
    return pt.switch(value > 0, -pt.log(value), -np.inf)


@_support_point.register(JeffreysScaleRV)
def _scale_support_point(op: JeffreysScaleRV, rv: Tensor, *inputs: Tensor) -> Tensor:
    if not op.parts:
        return pt.ones_like(rv)
    _, coordinates = op.arguments(inputs)
    return coordinates.start()
