"""Powers for compiled loops, to 13, 7 and 4 digits. The less accurate are faster.

The C library's ``pow`` would keep the loop that calls it from being vectorized. These functions
read the base's binary exponent from its bits, and use polynomials for the rest.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from lqspherical.numerics.numba_utils import inlined
from lqspherical.typing import Array

_LOG2_SERIES = tuple(2 / math.log(2) / (2 * i + 1) for i in reversed(range(9)))
_EXP2_SERIES = tuple(math.log(2) ** i / math.factorial(i) for i in reversed(range(13)))
_BITS_OF_SQRT_HALF = int(np.float64(math.sqrt(0.5)).view(np.int64))


@inlined
def compute_log2(value: float) -> float:
    """log₂ of a finite ``value`` > 0, to 1e-13."""
    bits = np.float64(value).view(np.int64)
    binary_exponent = (bits - _BITS_OF_SQRT_HALF) >> 52
    mantissa = np.int64(bits - (binary_exponent << 52)).view(np.float64)
    ratio = (mantissa - 1) / (mantissa + 1)
    series = 0.0
    for coefficient in _LOG2_SERIES:
        series = series * (ratio * ratio) + coefficient
    return binary_exponent + ratio * series


@inlined
def compute_power(base: float, exponent: float) -> float:
    """``base ** exponent`` for a finite base >= 0, to 1e-13; zero if the base is zero."""
    log2 = min(max(exponent * compute_log2(base), -1023.0), 1024.0)
    integer_part = np.rint(log2)
    series = 0.0
    for coefficient in _EXP2_SERIES:
        series = series * (log2 - integer_part) + coefficient
    result = series * np.int64((np.int64(integer_part) + 1023) << 52).view(np.float64)
    return result if base > 0 else 0.0


def _interpolate_series(
    function: Callable[[Array], Array], degree: int, low: float, high: float
) -> tuple[np.float32, ...]:
    """The coefficients of the Chebyshev interpolant, the highest power first."""
    polynomial = Chebyshev.interpolate(function, degree, [low, high]).convert(kind=Polynomial)
    return tuple(polynomial.coef[::-1].astype(np.float32))


# log₂(1 + t) / t and (2^t − 1) / t.
_SINGLE_LOG2_SERIES = _interpolate_series(lambda t: np.log2(1 + t) / t, 7, 0.5**0.5 - 1, 2**0.5 - 1)
_SINGLE_EXP2_SERIES = _interpolate_series(lambda t: (2**t - 1) / t, 5, -0.5, 0.5)
_SINGLE_BITS_OF_SQRT_HALF = np.float32(math.sqrt(0.5)).view(np.int32)
#: Single-precision powers are clipped to 2 to the ± this, which avoids denormals and overflow.
MAX_SINGLE_LOG2 = np.float32(100)


@inlined
def compute_single_power(base: np.float32, exponent: np.float32) -> np.float32:
    """``base ** exponent`` for a base >= 0, to about 1e-7. It returns 0, ∞ and NaN unchanged."""
    bits = np.float32(base).view(np.int32)
    binary_exponent = np.int32(np.int32(bits - _SINGLE_BITS_OF_SQRT_HALF) >> 23)
    offset = np.int32(bits - (binary_exponent << 23)).view(np.float32) - np.float32(1)
    series = np.float32(0)
    for coefficient in _SINGLE_LOG2_SERIES:
        series = series * offset + coefficient
    log2 = exponent * (np.float32(binary_exponent) + offset * series)
    log2 = min(max(log2, -MAX_SINGLE_LOG2), MAX_SINGLE_LOG2)
    integer_part = np.rint(log2)
    fraction = log2 - integer_part
    series = np.float32(0)
    for coefficient in _SINGLE_EXP2_SERIES:
        series = series * fraction + coefficient
    bits = np.float32(series * fraction + np.float32(1)).view(np.int32)
    result = np.int32(bits + (np.int32(integer_part) << 23)).view(np.float32)
    return result if (base > 0) & (base < np.float32(np.inf)) else base


# Read as an integer, the float32 2^e·(1 + m) is 2²³·(127 + e + m), which is close to its scaled
# logarithm (Blinn, 1997). The corrections log₂(1 + m) − m and 2^m − 1 − m on [0, 1] are m(1 − m)
# times the polynomials below, to 1e-4.
_MANTISSA_RANGE = 2**23
_BITS_OF_ONE = 127 * _MANTISSA_RANGE
_MIN_SCALED_LOG = np.float32(-MAX_SINGLE_LOG2 * _MANTISSA_RANGE)
_LOG_CORRECTION = tuple(np.float32(c * _MANTISSA_RANGE) for c in (0.43807, -0.23669, 0.08031))
_EXP_CORRECTION = tuple(np.float32(c * _MANTISSA_RANGE) for c in (-0.30458, -0.07826))


@inlined
def approximate_power(base: np.float32, exponent: np.float32) -> np.float32:
    """``base ** exponent`` for a finite base >= 0, to about 1e-4."""
    bits = np.float32(base).view(np.int32)
    fraction = np.float32(np.int32(bits & (_MANTISSA_RANGE - 1))) * np.float32(1 / _MANTISSA_RANGE)
    polynomial = _LOG_CORRECTION[0] + fraction * (
        _LOG_CORRECTION[1] + fraction * _LOG_CORRECTION[2]
    )
    scaled_log = (
        np.float32(np.int32(bits - _BITS_OF_ONE)) + (fraction - fraction * fraction) * polynomial
    )

    bits = np.int32(max(scaled_log * exponent, _MIN_SCALED_LOG))
    fraction = np.float32(np.int32(bits & (_MANTISSA_RANGE - 1))) * np.float32(1 / _MANTISSA_RANGE)
    bits += np.int32(
        (fraction - fraction * fraction) * (_EXP_CORRECTION[0] + fraction * _EXP_CORRECTION[1])
    )
    return np.int32(bits + _BITS_OF_ONE).view(np.float32)
