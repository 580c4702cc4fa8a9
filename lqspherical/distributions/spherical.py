"""The l_q-spherical distribution, its radius, and its integral over τ.

Equation numbers are those of Osiewalski and Steel (1992).
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.continuous import PositiveContinuous
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import Continuous, _support_point
from pymc.distributions.shape_utils import convert_dims, convert_shape, maybe_resize
from pymc.logprob.abstract import _logprob
from pymc.model import modelcontext
from pytensor.graph import Apply
from pytensor.graph.basic import Variable, equal_computations

from lqspherical.coordinates import Radial
from lqspherical.data.arguments import read_count
from lqspherical.data.roles import Role, record_role
from lqspherical.distributions.base import (
    CompositeRV,
    find_distribution_node,
    read_location,
    read_observed,
    validate_no_tau_keyword,
)
from lqspherical.distributions.guard import ObservationGuard
from lqspherical.distributions.priors import JeffreysScaleRV
from lqspherical.generators import Generator
from lqspherical.generators.named import read_generator
from lqspherical.norms import AR1, Imputed, Lq
from lqspherical.norms.base import read_norm, read_q
from lqspherical.norms.log_lq import log_lq
from lqspherical.numerics.graphs import (
    Parametrized,
    Tensor,
    as_float,
    evaluate_at_initial_point,
    fold_constants,
    get_fixed_value,
    read_bounded_tensor,
)
from lqspherical.numerics.noise import RandomNoise
from lqspherical.typing import Array, TensorLike

#: Two graphs whose values agree to this relative tolerance compute the same thing, up to rounding.
EQUALITY_TOLERANCE = 1e-9


class VectorRV(CompositeRV):
    """A vector whose tensor arguments are (mu, ..., q, length), and whose last part is the norm."""

    value_ndim = 1

    @classmethod
    def label(cls, parts: Sequence[Parametrized]) -> str:
        labels = [part.label for part in parts if part.label != "Lq"]
        return f"{cls.name}[{', '.join(labels)}]" if labels else cls.name

    def dist_params(self, node: Apply) -> list[Tensor]:
        """The parameters to print, which omit the length."""
        _rng, _size, *parameters = node.inputs
        del parameters[len(self.argument_ndims) - 1]
        return parameters


class LqSphericalRV(VectorRV):
    """The arguments are (mu, inv_scale, q, n, g, v)."""

    name = "LqSpherical"
    argument_ndims = (1, 0, 0, 0)

    @staticmethod
    def draw(noise: RandomNoise, *arguments: Any) -> Tensor:
        """x = μ + (r / τ)·u / v(u), for independent exponential power u and the radius r."""
        mu, inv_scale, q, n, g, v = arguments
        log_r = g.log_radius(noise, as_float(n), q)
        noise.size = (*noise.size, n)
        u = v.innovations(noise, q)
        factor = pt.exp(log_r - log_lq(u, q) - pt.log(inv_scale))
        return mu + v.color(u * factor[..., None])


class LqMarginalRV(VectorRV):
    """The arguments are (mu, q, n, v)."""

    name = "LqMarginal"
    argument_ndims = (1, 0, 0)

    @staticmethod
    def draw(noise: RandomNoise, *arguments: Any) -> Tensor:
        _mu, _q, n, _v = arguments
        noise.size = (*noise.size, n)
        return noise.raise_on_draw("LqMarginal is improper and has no draws. Use lq.predict.")


class RadiusRV(CompositeRV):
    """The arguments are (n, q, g)."""

    name = "Radius"
    argument_ndims = (0, 0)

    @staticmethod
    def draw(noise: RandomNoise, *arguments: Any) -> Tensor:
        n, q, g = arguments
        return pt.exp(g.log_radius(noise, n, q))


class _VectorDistribution(Continuous):
    """A distribution of the last axis, whose length comes from observed, shape, dims or mu."""

    def __new__(cls, name: str, *args: Any, **kwargs: Any) -> Tensor:
        model = modelcontext(None)
        dims = convert_dims(kwargs.get("dims"))
        has_explicit_shape = kwargs.get("shape") is not None
        if dims and "size" not in kwargs and set(dims) <= set(model.dim_lengths):
            kwargs.setdefault("shape", [model.dim_lengths[dim] for dim in dims])
        observed = kwargs.get("observed")
        if observed is not None:
            observed = read_observed(observed)
            kwargs["observed"] = observed
            kwargs.setdefault("shape", _read_observed_shape(observed, has_explicit_shape))
        rv = super().__new__(cls, name, *args, **kwargs)

        node = find_distribution_node(rv, VectorRV)
        arguments = node.op.arguments(node.inputs)
        mu, *inv_scales, q, _ = arguments[: len(node.op.argument_ndims)]
        node.op.guard = ObservationGuard.create(rv, observed, mu=mu, q=q)
        if rv in model.observed_RVs and inv_scales:
            _validate_radial_coordinates(rv, model.rvs_to_values[rv])
            record_role(inv_scales[0], Role.SCALE)
        record_role(q, Role.EXPONENT)
        v = arguments[-1]
        norm = v.base if isinstance(v, Imputed) else v
        if isinstance(norm, AR1):
            record_role(norm.rho, Role.AUTOCORRELATION)
        return rv


def _read_observed_shape(observed: Tensor | Array, has_explicit_shape: bool) -> list[int | Tensor]:
    """The shape of ``observed``, with integers wherever it is static."""
    static_shape = observed.type.shape if isinstance(observed, Variable) else observed.shape
    if observed.ndim == 0 or (static_shape[-1] == 1 and not has_explicit_shape):
        raise ValueError(
            f"observed has shape {static_shape}, but its last axis is the "
            "vector, which needs two values or more. Flatten a column with np.ravel."
        )
    return [static or length for static, length in zip(static_shape, observed.shape, strict=True)]


def _validate_batch_parameters(shape: Any, *parameters: Tensor) -> None:
    shape = convert_shape(shape)
    if shape and max(x.ndim for x in parameters) >= len(shape):
        raise ValueError(
            "inv_scale and q take one value for each vector, not for each entry. "
            "For a scale that varies along the vector, use v=lq.norms.Diagonal(scales)."
        )


def _read_location_and_length(mu: TensorLike, shape: Any) -> tuple[Tensor, Tensor]:
    location = read_location(mu)
    shape = convert_shape(shape)
    if not shape:
        if location.ndim == 0:
            raise ValueError("The vector has no length: give a vector mu, shape or dims.")
        length = location.type.shape[-1] or location.shape[-1]
        return location, pt.cast(pt.as_tensor(length), "int64")
    location = pt.atleast_1d(location)
    length = shape[-1]
    is_symbolic = isinstance(length, Variable)
    broadcasts = is_symbolic or location.type.shape[-1] in (None, 1, length)
    if location.ndim > len(shape) or not broadcasts:
        raise ValueError(
            f"mu has shape {location.type.shape}, which does not broadcast to {shape}."
        )
    if is_symbolic:
        return location, pt.cast(length, "int64")
    return location, pt.constant(length, dtype="int64")


def _validate_radial_coordinates(rv: Tensor, observed: Tensor) -> None:
    """Coordinates that restrict the range of τ must be built from this likelihood's arguments."""
    mu, tau, q, _, g, v = rv.owner.op.arguments(rv.owner.inputs)
    if not (tau.owner and isinstance(tau.owner.op, JeffreysScaleRV) and tau.owner.op.parts):
        return
    radial: Radial = tau.owner.op.arguments(tau.owner.inputs)[1]
    if not radial.data_bound:
        return
    expected = [observed - mu, q, *g.parameters, *v.parameters]
    actual = [radial.errors, radial.q, *radial.g.parameters, *radial.v.parameters]
    has_same_types = g.label == radial.g.label and v.label == radial.v.label
    if not (has_same_types and _are_equal(expected, actual)):
        raise ValueError(
            f"The errors, q, g and v of {tau.name} must be those of {rv.name}, since they "
            "determine the range of τ."
        )


def _are_equal(first: list[Tensor], second: list[Tensor]) -> bool:
    """Whether graphs are identical, or have the same values at the model's initial point."""
    if len(first) != len(second):
        return False
    if equal_computations(first, second):
        return True
    pairs = zip(evaluate_at_initial_point(first), evaluate_at_initial_point(second), strict=True)
    return all(np.allclose(a, b, rtol=EQUALITY_TOLERANCE, atol=0, equal_nan=True) for a, b in pairs)


class LqSpherical(_VectorDistribution):
    """The l_q-spherical distribution (equation 1 of Osiewalski and Steel).

    Its density is τⁿ g(v_q(τ(x − μ))), for a vector x along the last axis.

    Parameters
    ----------
    mu
        The location: a vector, or one number for every entry.
    inv_scale
        The paper's τ, an inverse scale.
    q
        The exponent, in (0, ∞].
    g
        A generator from ``lq.generators``; ``Independent()`` by default.
    v
        A function from ``lq.norms`` to use in place of v_q.

    Examples
    --------
    >>> x = lq.LqSpherical.dist(mu=np.zeros(3), q=1, g=lq.generators.StudentT(nu=5))
    >>> pm.draw(x, draws=10, random_seed=1).shape
    (10, 3)
    """

    rv_type = LqSphericalRV
    rv_op = LqSphericalRV.rv_op

    @classmethod
    def dist(
        cls,
        mu: TensorLike = 0.0,
        inv_scale: TensorLike = 1.0,
        q: TensorLike = 2.0,
        g: Generator | None = None,
        *,
        v: Lq | None = None,
        **kwargs: Any,
    ) -> Tensor:
        validate_no_tau_keyword(kwargs)
        mu, n = _read_location_and_length(mu, kwargs.get("shape"))
        inv_scale = read_bounded_tensor("inv_scale", inv_scale)
        q = read_q(q)
        _validate_batch_parameters(kwargs.get("shape"), inv_scale, q)
        return super().dist([mu, inv_scale, q, n, read_generator(g, n), read_norm(v)], **kwargs)


class LqMarginal(_VectorDistribution):
    """``LqSpherical`` with τ integrated out against 1/τ: c_q · v_q(x − μ)^−n, whatever g was.

    It is improper, so it is used with ``observed`` and cannot be drawn from. ``mu``, ``q`` and
    ``v`` are as for ``LqSpherical``.

    Examples
    --------
    >>> with pm.Model() as model:
    ...     mu = pm.Normal("mu", 0, 50)
    ...     x = lq.LqMarginal("x", mu=mu, q=1, observed=lq.datasets.darwin())
    """

    rv_type = LqMarginalRV
    rv_op = LqMarginalRV.rv_op

    @classmethod
    def dist(
        cls, mu: TensorLike = 0.0, q: TensorLike = 2.0, *, v: Lq | None = None, **kwargs: Any
    ) -> Tensor:
        mu, n = _read_location_and_length(mu, kwargs.get("shape"))
        q = read_q(q)
        _validate_batch_parameters(kwargs.get("shape"), q)
        return super().dist([mu, q, n, read_norm(v)], **kwargs)


class Radius(PositiveContinuous):
    """The distribution of the radius r = τ·v_q(x − μ), when x is ``LqSpherical`` of length ``n``.

    Examples
    --------
    >>> radius = lq.Radius.dist(n=3, q=np.inf)  # Beta(3, 1)
    >>> round(float(pm.logp(radius, 0.5).exp().eval()), 6)
    0.75
    """

    rv_type = RadiusRV
    rv_op = RadiusRV.rv_op

    @classmethod
    def dist(cls, n: int, q: TensorLike = 2.0, g: Generator | None = None, **kwargs: Any) -> Tensor:
        n = read_count(n, "n")
        return super().dist([as_float(n), read_q(q), read_generator(g, n)], **kwargs)


def _finalize_logp(logp: Tensor, inputs: Sequence[Tensor], *conditions: Tensor) -> Tensor:
    """Broadcast ``logp`` to the variable's size, and check the conditions not known to hold."""
    size = inputs[1]
    if logp.ndim or size.type.shape != (0,):
        logp = maybe_resize(logp, size)
    runtime_conditions = [x for x in conditions if not np.all(get_fixed_value(fold_constants(x)))]
    if not runtime_conditions:
        return logp
    message = "q > 0, inv_scale > 0, and the parameters of g and v within their bounds"
    return check_parameters(logp, *runtime_conditions, msg=message)


def _compute_errors(op: VectorRV, value: Tensor, mu: Tensor, n: Tensor) -> tuple[Tensor, Tensor]:
    """x − μ and its length, which is a constant where possible, for a smaller graph."""
    expected_length = get_fixed_value(n)
    length = value.type.shape[-1] if value.ndim else None
    if expected_length is not None and length not in (None, 1, expected_length):
        raise ValueError(
            f"The value has length {length}, but the vector has {expected_length:.0f}."
        )
    if op.guard:
        value = op.guard.check(value, mu)
    errors = value - mu
    static_length = errors.type.shape[-1]
    if static_length is None:
        return errors, n
    if static_length == 1:
        return errors + pt.zeros((n,)), n
    return errors, pt.constant(static_length, dtype="int64")


@_logprob.register(LqSphericalRV)
def _spherical_logp(op: VectorRV, values: list[Tensor], *inputs: Tensor, **_: Any) -> Tensor:
    """(1): τⁿ·g(τ·v(x − μ)), where ``log_g`` omits the norm's constant c."""
    mu, inv_scale, q, n, g, v = op.arguments(inputs)
    errors, n = _compute_errors(op, values[0], mu, n)
    log_tau = pt.log(inv_scale)
    log_r = log_tau + v.log_v(errors, q)
    dimension = as_float(n)
    logp = dimension * log_tau + v.log_c(n, q) + g.log_g(log_r, dimension, q)
    return _finalize_logp(logp, inputs, inv_scale > 0, q > 0, *g.conditions(), *v.conditions())


@_logprob.register(LqMarginalRV)
def _marginal_logp(op: VectorRV, values: list[Tensor], *inputs: Tensor, **_: Any) -> Tensor:
    """(16): c·v(x − μ)^−n."""
    mu, q, n, v = op.arguments(inputs)
    errors, n = _compute_errors(op, values[0], mu, n)
    logp = v.log_c(n, q) - as_float(n) * v.log_v(errors, q)
    return _finalize_logp(logp, inputs, q > 0, *v.conditions())


@_logprob.register(RadiusRV)
def _radius_logp(op: RadiusRV, values: list[Tensor], *inputs: Tensor, **_: Any) -> Tensor:
    """r^(n−1)·g(r) / c."""
    [radius] = values
    n, q, g = op.arguments(inputs)
    log_r = pt.log(pt.switch(radius > 0, radius, 1.0))
    logp = pt.switch(radius > 0, g.log_g(log_r, n, q) + (n - 1) * log_r, -np.inf)
    return _finalize_logp(logp, inputs, q > 0, *g.conditions())


@_support_point.register(LqSphericalRV)
def _spherical_support_point(op: CompositeRV, rv: Tensor, *inputs: Tensor) -> Tensor:
    mu, inv_scale, q, n, g, v = op.arguments(inputs)
    if g.regular_at_centre:
        return mu + pt.zeros_like(rv)
    u = pt.ones_like(rv)
    log_size = g.typical_log_radius(as_float(n), q) - log_lq(u, q) - pt.log(inv_scale)
    return mu + v.color(u * pt.exp(log_size)[..., None])


@_support_point.register(RadiusRV)
def _radius_support_point(op: CompositeRV, rv: Tensor, *inputs: Tensor) -> Tensor:
    n, q, g = op.arguments(inputs)
    return pt.ones_like(rv) * pt.exp(g.typical_log_radius(n, q))
