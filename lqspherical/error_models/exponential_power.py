"""NumPy functions of the exponential power distribution, whose density is ∝ exp(−|u|^q).

|u|^q has the distribution Gamma(1/q). At q = ∞, u is uniform on (−1, 1).
"""

import math

import numpy as np

from lqspherical.error_models.base import Parameter
from lqspherical.typing import Array

#: Where q·log|u| is below this, exp(−|u|^q) is 1 to double precision, so the CDF is linear.
LINEAR_CDF_LOG_POWER = -40.0
#: The incomplete gamma function underflows near 700; from here on its asymptotic series is used.
ASYMPTOTIC_POWER = 500.0
#: The relative error of the series is below 1e-15 with this many terms, for q ≥ 0.05.
ASYMPTOTIC_TERM_COUNT = 10
#: A finite stand-in for q = ∞, at which every formula here has reached its limit.
MAX_FINITE_Q = 1e300
#: Less than the smallest positive value of ``Generator.random``, 2^−53.
MIN_UNIFORM = 1e-17


def compute_log_half_width(q: Parameter) -> Array:
    """Return the log of ∫ exp(−u^q) du over u > 0."""
    from scipy.special import gammaln

    return gammaln(1 + 1 / q)


def compute_log_sd(q: Parameter) -> Array:
    """Return the log standard deviation; the variance is Γ(3/q) / Γ(1/q)."""
    from scipy.special import gammaln

    return (gammaln(1 + 3 / q) - gammaln(1 + 1 / q) - np.log(3)) / 2


@np.errstate(all="ignore")
def compute_log_exceedance(size: Array, q: Parameter) -> Array:
    """Return log P(|u| > size), which is log Q(1/q, size^q).

    Q is the regularized upper incomplete gamma function. Its far tail uses the asymptotic series
    Γ(a, x) ~ x^(a−1) e^(−x) (1 + (a−1)/x + (a−1)(a−2)/x² + ...).
    """
    from scipy.special import gammaincc, gammaln, log_ndtr

    if np.all(q == 1):
        return -size
    if np.all(q == 2):
        return np.log(2) + log_ndtr(-np.sqrt(2) * size)

    q = np.minimum(q, MAX_FINITE_Q)
    log_power = q * np.log(size)
    power = np.exp(log_power)
    shape = np.broadcast_to(1 / q, power.shape)
    result = np.log(gammaincc(shape, power))

    is_far = (power > ASYMPTOTIC_POWER + 2 * shape) & np.isfinite(power)
    far_power = power[is_far]
    far_shape = shape[is_far]
    series = np.ones_like(far_power)
    for term in range(ASYMPTOTIC_TERM_COUNT, 0, -1):
        series = 1 + (far_shape - term) / far_power * series
    leading = (far_shape - 1) * log_power[is_far] - far_power - gammaln(far_shape)
    result[is_far] = leading + np.log(series)

    linear = np.log1p(-size * np.exp(-compute_log_half_width(q)))
    return np.where(log_power < LINEAR_CDF_LOG_POWER, linear, result)


@np.errstate(all="ignore")
def invert_exceedance(probability: Array, q: Parameter) -> Array:
    """Return the size that |u| exceeds with this probability."""
    from scipy.special import gammainccinv

    q = np.minimum(q, MAX_FINITE_Q)
    linear = (1 - probability) * np.exp(compute_log_half_width(q))
    is_linear = q * np.log(linear) < LINEAR_CDF_LOG_POWER
    return np.where(is_linear, linear, gammainccinv(1 / q, probability) ** (1 / q))


def draw_exponential_power(
    rng: np.random.Generator,
    q: Parameter,
    shape: tuple[int, ...],
    *,
    positive_probability: Parameter = 0.5,
    log_scale: Parameter = 0.0,
) -> Array:
    """Draw independent values whose sizes have a density ∝ exp(−(|u| / scale)^q).

    A size is U·G^(1/q), with U uniform and G ~ Gamma(1 + 1/q), which does not underflow at large q.
    """
    is_symmetric = np.all(positive_probability == 0.5)
    if is_symmetric and np.all(q == 2):
        normals = _draw_half_variance_normals(rng, shape)
        return np.multiply(normals, np.exp(log_scale), out=normals)

    # One uniform gives both the sign and U.
    signed_uniform = positive_probability - rng.random(shape)
    if is_symmetric:
        signed_uniform *= 2
    else:
        is_positive = signed_uniform > 0
        signed_uniform /= np.where(is_positive, positive_probability, 1 - positive_probability)

    if np.all(q == 1):
        log_uniform = np.log(np.maximum(np.abs(signed_uniform), MIN_UNIFORM))
        return np.copysign(log_uniform, signed_uniform) * np.exp(log_scale)
    # At small q, the root overflows unless the scale is applied in logs.
    log_root = np.log(rng.standard_gamma(1 + 1 / q, shape)) / q
    return signed_uniform * np.exp(log_root + log_scale)


def _draw_half_variance_normals(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Use the Box–Muller transform, whose vectorized functions are faster than the ziggurat."""
    count = math.prod(shape)
    pair_count = math.ceil(count / 2)
    radii = rng.random(pair_count)
    np.subtract(1, radii, out=radii)
    np.log(radii, out=radii)
    np.negative(radii, out=radii)
    np.sqrt(radii, out=radii)
    angles = rng.random(pair_count, dtype=np.float32)
    angles *= 2 * np.pi
    pairs = np.empty((2, pair_count))
    np.multiply(radii, np.cos(angles), out=pairs[0])
    np.multiply(radii, np.sin(angles), out=pairs[1])
    return pairs.ravel()[:count].reshape(shape)
