"""The exponential power distribution.

For z = τ(x − μ), |z|^q / 2 has the distribution Gamma(1/q). So P(Z > |z|) = Q(1/q, |z|^q / 2) / 2,
where Q is the regularized upper incomplete gamma function. In every ``pt.switch`` here, the
unselected branch gets an input at which it is finite, since otherwise the gradient is NaN.
"""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_icdf_parameters, check_icdf_value, check_parameters
from pymc.distributions.distribution import Continuous
from pymc.logprob.abstract import _logprob
from pymc.pytensorf import resolve_shapes

from lqspherical.data.roles import Role, record_role
from lqspherical.distributions.base import (
    CompositeRV,
    find_distribution_node,
    read_location,
    read_observed,
    validate_no_tau_keyword,
)
from lqspherical.distributions.guard import ObservationGuard
from lqspherical.norms.base import read_q
from lqspherical.norms.log_lq import power
from lqspherical.numerics.graphs import (
    Tensor,
    as_float,
    fold_constants,
    get_fixed_value,
    is_data,
    read_bounded_tensor,
    switch_on_infinite_q,
)
from lqspherical.numerics.noise import RandomNoise
from lqspherical.typing import TensorLike

#: Where log |z|^q is below this, the density is constant to rounding error, so the CDF is linear.
MAX_FLAT_LOG_POWER = -40.0
#: Where log |z|^q is above this, |z|^q is about to overflow.
MAX_LOG_POWER = 700.0
#: Q(a, x) underflows near x = 700, so its asymptotic series is used from x = 2a + this value on.
MIN_ASYMPTOTIC_ARGUMENT = 500
#: There each term of the series is about a/x or less of the previous one.
ASYMPTOTIC_TERM_COUNT = 10

_LOG_2 = np.log(2)
_CONDITIONS = "inv_scale > 0, q > 0"


class ExponentialPowerRV(CompositeRV):
    name = "ExponentialPower"
    extended_signature = "[rng],[size],(),(),()->[rng],()"
    argument_ndims = (0, 0, 0)

    @staticmethod
    def draw(noise: RandomNoise, *arguments: Any) -> Tensor:
        mu, inv_scale, q = arguments
        return mu + noise.exponential_power(q) * (pt.exp(_LOG_2 / q) / inv_scale)


class ExponentialPower(Continuous):
    """The exponential power distribution (equations 13 and 14 of Osiewalski and Steel).

    Its density is τ·exp(−|τ(x − μ)|^q / 2) / (2^(1+1/q) Γ(1 + 1/q)), its mean μ, and its
    variance 2^(2/q) Γ(3/q) / (Γ(1/q) τ²). It is the Laplace at q=1, the normal at q=2, and the
    uniform on μ ± 1/τ at q = ∞.

    SciPy's ``gennorm(beta, loc, scale)`` is ``q=beta, mu=loc, inv_scale=2**(1/beta) / scale``.

    Parameters
    ----------
    mu
        The location.
    inv_scale
        The paper's τ, an inverse scale. It is 1 if neither it nor ``sigma`` is given.
    sigma
        The standard deviation, in place of ``inv_scale``.
    q
        The exponent, in (0, ∞].

    Examples
    --------
    >>> x = lq.ExponentialPower.dist(mu=0, sigma=1, q=2)
    >>> round(float(pm.icdf(x, 0.975).eval()), 2)
    1.96
    """

    rv_type = ExponentialPowerRV
    rv_op = ExponentialPowerRV.rv_op

    def __new__(cls, name: str, *args: Any, **kwargs: Any) -> Tensor:
        if kwargs.get("observed") is not None:
            kwargs["observed"] = read_observed(kwargs["observed"])
        rv = super().__new__(cls, name, *args, **kwargs)
        node = find_distribution_node(rv, ExponentialPowerRV)
        mu, inv_scale, q = node.op.arguments(node.inputs)
        record_role(q, Role.EXPONENT)
        # The test for separated modes integrates the scale out, so it needs an unknown scale.
        if not is_data(inv_scale):
            node.op.guard = ObservationGuard.create(rv, kwargs.get("observed"), mu=mu, q=q)
        return rv

    @classmethod
    def dist(
        cls,
        mu: TensorLike = 0.0,
        inv_scale: TensorLike | None = None,
        q: TensorLike = 2.0,
        *,
        sigma: TensorLike | None = None,
        **kwargs: Any,
    ) -> Tensor:
        validate_no_tau_keyword(kwargs)
        q = read_q(q)
        if sigma is not None:
            if inv_scale is not None:
                raise ValueError("Give inv_scale or sigma, not both.")
            inv_scale = _compute_standard_sd(q) / read_bounded_tensor("sigma", sigma)
        elif inv_scale is None:
            inv_scale = 1
        inv_scale = read_bounded_tensor("inv_scale", inv_scale)
        return super().dist([read_location(mu), inv_scale, q], **kwargs)

    def support_point(rv: Tensor, size: Tensor, mu: Tensor, inv_scale: Tensor, q: Tensor) -> Tensor:
        return pt.full(size, mu)

    def logcdf(value: Tensor, mu: Tensor, inv_scale: Tensor, q: Tensor) -> Tensor:
        return _compute_logcdf(value, mu, inv_scale, q)

    def logccdf(value: Tensor, mu: Tensor, inv_scale: Tensor, q: Tensor) -> Tensor:
        return _compute_logcdf(-value, -mu, inv_scale, q)

    def icdf(value: Tensor, mu: Tensor, inv_scale: Tensor, q: Tensor) -> Tensor:
        probability = as_float(value)
        linear_quantile = (2 * probability - 1) * pt.exp(_compute_log_half_integral(q))

        def compute_quantile(q: Tensor) -> Tensor:
            two_sided_tail = 2 * pt.minimum(probability, 1 - probability)
            size = (2 * pt.gammainccinv(1 / q, two_sided_tail)) ** (1 / q)
            is_flat = q * pt.log(pt.abs(linear_quantile)) < MAX_FLAT_LOG_POWER
            return pt.switch(is_flat, linear_quantile, pt.sign(linear_quantile) * size)

        z = switch_on_infinite_q(q, compute_quantile, linear_quantile)
        quantile = check_icdf_value(mu + z / inv_scale, value)
        return check_icdf_parameters(quantile, inv_scale > 0, q > 0, msg=_CONDITIONS)


@_logprob.register(ExponentialPowerRV)
def _exponential_power_logp(
    op: ExponentialPowerRV, values: list[Tensor], *inputs: Tensor, **_: Any
) -> Tensor:
    [value] = values
    _rng, size, mu, inv_scale, q = inputs
    if op.guard:
        value = op.guard.check(value, mu)
    distance = pt.abs(inv_scale * (value - mu))
    log_uniform_kernel = pt.switch(distance <= 1, as_float(0), -np.inf)
    log_kernel = switch_on_infinite_q(q, lambda q: -power(distance, q) / 2, log_uniform_kernel)
    logp = log_kernel + pt.log(inv_scale) - _compute_log_half_integral(q) - _LOG_2
    logp = check_parameters(logp, inv_scale > 0, q > 0, msg=_CONDITIONS)
    # A length of 1 must broadcast to that of the value, which PyMC's maybe_resize would reject.
    if size.type.shape == (0,):
        return logp
    return logp + pt.zeros(resolve_shapes(tuple(size)), dtype="float64")


def _compute_standard_sd(q: Tensor) -> Tensor:
    """The standard deviation at τ = 1, in a form that holds at q = ∞."""
    log_gamma_ratio = pt.gammaln(1 + 3 / q) - pt.gammaln(1 + 1 / q) - np.log(3)
    return pt.exp(log_gamma_ratio / 2 + _LOG_2 / q)


def _compute_log_half_integral(q: Tensor) -> Tensor:
    """log ∫ exp(−z^q / 2) dz over z > 0."""
    return _LOG_2 / q + pt.gammaln(1 + 1 / q)


def _compute_logcdf(value: Tensor, mu: Tensor, inv_scale: Tensor, q: Tensor) -> Tensor:
    fixed_value = get_fixed_value(fold_constants(value))
    if fixed_value is not None and np.isfinite(fixed_value).all():
        logcdf = _compute_standard_logcdf(inv_scale * (value - mu), q)
    else:  # An infinite value would make the gradient in inv_scale NaN.
        is_infinite = pt.isinf(value)
        z = inv_scale * (pt.switch(is_infinite, 0.0, value) - mu)
        limit = pt.switch(value > 0, as_float(0), -np.inf)
        logcdf = pt.switch(is_infinite, limit, _compute_standard_logcdf(z, q))
    return check_parameters(logcdf, inv_scale > 0, q > 0, msg=_CONDITIONS)


def _compute_standard_logcdf(z: Tensor, q: Tensor) -> Tensor:
    """log P(Z ≤ z) at μ = 0 and τ = 1."""
    fixed_q = get_fixed_value(q)
    if fixed_q is not None and fixed_q.ndim == 0 and fixed_q in (1, 2):
        size = pt.switch(z < 0, -z, z)  # The derivative of abs would be 0 at 0.
        if fixed_q == 1:
            return _select_tail(z, -size / 2 - _LOG_2)
        return _select_tail(z, pt.log(pt.erfcx(size / np.sqrt(2))) - size**2 / 2 - _LOG_2)

    def compute_linear_logcdf(z: Tensor) -> Tensor:
        return pt.log1p(z * pt.exp(-_compute_log_half_integral(q))) - _LOG_2

    def compute_finite_logcdf(q: Tensor) -> Tensor:
        is_zero = pt.eq(z, 0)
        log_power = q * pt.log(pt.switch(is_zero, 1.0, pt.abs(z)))
        clipped = pt.clip(log_power, MAX_FLAT_LOG_POWER, MAX_LOG_POWER)
        log_tail = _compute_log_upper_gamma(1 / q, clipped - _LOG_2) - _LOG_2
        overflows = (z < 0) & (log_power > MAX_LOG_POWER)
        logcdf = pt.switch(overflows, -np.inf, _select_tail(z, log_tail))
        is_flat = is_zero | (log_power < MAX_FLAT_LOG_POWER)
        return pt.switch(is_flat, compute_linear_logcdf(pt.switch(is_flat, z, 0.0)), logcdf)

    z_in_support = pt.switch(z > -1, pt.minimum(z, 1.0), 0.0)
    uniform_logcdf = pt.switch(z > -1, compute_linear_logcdf(z_in_support), -np.inf)
    return switch_on_infinite_q(q, compute_finite_logcdf, uniform_logcdf)


def _select_tail(z: Tensor, log_tail: Tensor) -> Tensor:
    """log P(Z ≤ z), given ``log_tail`` = log P(Z > |z|)."""
    return pt.switch(z < 0, log_tail, pt.log1p(-pt.exp(log_tail)))


def _compute_log_upper_gamma(a: Tensor, log_x: Tensor) -> Tensor:
    """log Q(a, x). For large x, Γ(a)·Q ~ x^(a−1)·e^−x·(1 + (a−1)/x + ...) (DLMF 8.11.2)."""
    x = pt.exp(log_x)
    threshold = MIN_ASYMPTOTIC_ARGUMENT + 2 * a
    large_x = pt.maximum(x, threshold)
    series = as_float(1)
    for k in range(ASYMPTOTIC_TERM_COUNT, 0, -1):
        series = 1 + (a - k) / large_x * series
    asymptotic = (a - 1) * log_x - x - pt.gammaln(a) + pt.log(series)
    direct = pt.log(pt.gammaincc(a, pt.minimum(x, threshold)))
    return pt.switch(x > threshold, asymptotic, direct)
