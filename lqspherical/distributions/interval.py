"""The likelihood of a value that is known only to lie in an interval."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import (
    Distribution,
    SymbolicRandomVariable,
    _support_point,
    support_point,
)
from pymc.distributions.shape_utils import (
    _change_dist_size,
    change_dist_size,
    implicit_size_from_params,
    rv_size_is_none,
)
from pymc.logprob.abstract import _logprob
from pymc.util import check_dist_not_registered
from pytensor.tensor.random.basic import LaplaceRV, NormalRV, StudentTRV
from pytensor.tensor.random.utils import normalize_size_param

from lqspherical import typing
from lqspherical.distributions.exponential_power import ExponentialPowerRV
from lqspherical.numerics.graphs import Tensor, as_float, evaluate, is_fixed

#: Distributions that are symmetric about their support point.
SYMMETRIC_RV_TYPES = (ExponentialPowerRV, LaplaceRV, NormalRV, StudentTRV)


class IntervalCensoredRV(SymbolicRandomVariable):
    """Takes (distribution, lower, upper). Its draws are those of the distribution."""

    extended_signature = "(),(),()->()"
    _print_name = ("IntervalCensored", "\\operatorname{IntervalCensored}")

    @classmethod
    def rv_op(cls, dist: Tensor, lower: Tensor, upper: Tensor, *, size: Any = None) -> Tensor:
        size = normalize_size_param(size)
        if rv_size_is_none(size):
            size = implicit_size_from_params(dist, lower, upper, ndims_params=(0, 0, 0))
        inputs = [change_dist_size(dist, size), lower, upper]
        placeholders = [x.type() for x in inputs]
        return cls(inputs=placeholders, outputs=[placeholders[0].copy()])(*inputs)


class IntervalCensored(Distribution):
    """The likelihood of values that are known only to lie between ``lower`` and ``upper``.

    An entry with lower < upper contributes the probability F(upper) − F(lower), where F is the CDF
    of ``dist``, whatever its observed value is. An entry with equal bounds is exact, and
    contributes the density at its observed value. Use it for observed variables only. Predictive
    draws are those of ``dist``: they are neither rounded nor censored.

    Parameters
    ----------
    dist
        An unnamed ``ExponentialPower``, ``pm.Normal``, ``pm.Laplace`` or ``pm.StudentT``.
    lower, upper
        The bounds of each entry, such as those of ``design.bounds``. They may be infinite.

    Examples
    --------
    >>> y = np.array([10.0, 10, 12, 11, 9])
    >>> with pm.Model() as model:
    ...     errors = lq.ExponentialPower.dist(pm.Flat("mu"), lq.JeffreysScale("tau"), q=1)
    ...     _ = lq.IntervalCensored("y", errors, y - 0.5, y + 0.5, observed=y)
    """

    rv_type = IntervalCensoredRV
    rv_op = IntervalCensoredRV.rv_op

    def __new__(cls, name: str, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("observed") is None:
            raise ValueError("IntervalCensored is a likelihood, and needs observed=.")
        return super().__new__(cls, name, *args, **kwargs)

    @classmethod
    def dist(
        cls,
        dist: typing.Distribution,
        lower: typing.TensorLike,
        upper: typing.TensorLike,
        **kwargs: Any,
    ) -> Tensor:
        op = getattr(getattr(dist, "owner", None), "op", None)
        if not isinstance(op, SYMMETRIC_RV_TYPES):
            raise TypeError(
                "dist must be lq.ExponentialPower.dist(...), or the .dist(...) of pm.Normal, "
                f"pm.Laplace or pm.StudentT, got {dist!r}."
            )
        check_dist_not_registered(dist)
        bounds = [as_float(lower), as_float(upper)]
        is_ordered = pt.all(bounds[0] <= bounds[1])
        if is_fixed(is_ordered) and not evaluate(is_ordered):
            raise ValueError("lower must be at most upper in every entry, and neither may be NaN.")
        return super().dist([dist, *bounds], **kwargs)


@_change_dist_size.register(IntervalCensoredRV)
def _change_size(op: IntervalCensoredRV, rv: Tensor, new_size: Any, expand: bool = False) -> Tensor:
    dist, lower, upper = rv.owner.inputs
    size = (*new_size, *dist.shape) if expand else new_size
    return IntervalCensoredRV.rv_op(dist, lower, upper, size=size)


@_support_point.register(IntervalCensoredRV)
def _get_support_point(op: IntervalCensoredRV, rv: Tensor, dist: Tensor, *bounds: Tensor) -> Tensor:
    return pt.clip(support_point(dist), *bounds)


@_logprob.register(IntervalCensoredRV)
def _compute_logp(
    op: IntervalCensoredRV,
    values: list[Tensor],
    dist: Tensor,
    lower: Tensor,
    upper: Tensor,
    **_: Any,
) -> Tensor:
    """Unused branches get finite inputs, because a NaN there would still reach the gradient."""
    center = support_point(dist)
    is_exact = pt.eq(lower, upper)
    has_lower = pt.isfinite(lower) & ~is_exact
    has_upper = pt.isfinite(upper) & ~is_exact
    finite_lower = pt.switch(has_lower, lower, center)
    finite_upper = pt.switch(has_upper, upper, center)

    # Reflect the interval into the lower tail, where a difference of CDFs does not cancel.
    is_two_sided = has_lower & has_upper
    is_reflected = has_lower & (~has_upper | (finite_lower + finite_upper > 2 * center))
    inner = pt.switch(is_reflected, 2 * center - finite_lower, finite_upper)
    logp = pm.logcdf(dist, inner, warn_rvs=False)
    if _is_possible(is_two_sided):
        outer = pt.switch(is_reflected, 2 * center - finite_upper, finite_lower)
        log_outer = pm.logcdf(dist, outer, warn_rvs=False)
        has_outer_mass = is_two_sided & (log_outer > -np.inf)
        log_ratio = pt.switch(has_outer_mass, log_outer - logp, -1.0)
        logp += pt.switch(has_outer_mass, pt.log1mexp(log_ratio), 0.0)
    logp = pt.switch(has_lower | has_upper, logp, 0.0)
    if _is_possible(is_exact):
        log_density = pm.logp(dist, pt.switch(is_exact, values[0], center), warn_rvs=False)
        logp = pt.switch(is_exact, log_density, logp)
    return check_parameters(logp, lower <= upper, msg="lower <= upper")


def _is_possible(condition: Tensor) -> bool:
    """False if the condition is a constant that holds for no entry, so that its term is omitted."""
    return not is_fixed(condition) or bool(np.any(evaluate(condition)))
