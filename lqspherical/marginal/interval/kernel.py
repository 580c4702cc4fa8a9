"""The compiled exponential power likelihood of intervals, with its gradient.

In the standardized error w = τ·e / 2^(1/q), the density is exp(−t) / (2Γ(1 + x)), where
t = |w|^q and x = 1/q. Its two integrals are incomplete gamma functions (DLMF, section 8.2):

    ∫ exp(−t) over (0, w) = w · G(t),                  G(t) = ₁F₁(x; 1 + x; −t),
    ∫ exp(−t) over (w, ∞) = exp(−t) · x·w/t · H(1/t),  H(1/t) = Γ(x, t) · exp(t) · t^(1 − x).

G is used for t < ``SERIES_BOUNDARY``, and H beyond it. Both are smooth in their argument and in x,
down to x = 0, so a polynomial replaces each, and the loops over rows use SIMD instructions.
"""

import math
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from numba.np.unsafe.ndarray import to_fixed_tuple
from numpy.polynomial import chebyshev

from lqspherical.numerics.numba_utils import compiled, inlined, vectorised
from lqspherical.numerics.powers import compute_log2, compute_power
from lqspherical.typing import Array

#: The largest 1/q that the polynomials cover.
MAX_RECIPROCAL_Q = 4.0
SERIES_BOUNDARY = 2.0
#: With these sizes, G and H have a relative error under 1e-9 (tests/marginal/interval).
TERM_COUNT = 16
_SHAPE_NODE_COUNT = 48
#: Below this width, relative to its bounds, a difference of integrals would cancel. The
#: trapezoidal rule is then accurate to about the square of this number.
_MIN_RELATIVE_WIDTH = 1e-7
#: Finite substitutes for infinity, whose products do not overflow.
_MAX_ERROR = 1e100
_MAX_POWER = 1e150
_MAX_Q = 1e30
#: The work arrays for this many rows fit in a 32 kB level-1 cache.
_CHUNK_SIZE = 264


class KernelRows(NamedTuple):
    """Arrays over rows. The first ``exact_count`` rows are exact, and have equal bounds."""

    lower: Array
    upper: Array
    widths: Array
    counts: Array
    exact_count: int


class KernelPoints(NamedTuple):
    """Arrays over points. ``locations`` is over (point, row), and ``series`` over (point, term)."""

    locations: Array
    log_tau: Array
    reciprocal_q: Array
    series: Array


def compute_series(reciprocal_q: Array) -> Array:
    """The coefficients of G and then of H at each 1/q, with the highest power first."""
    positions = 2 * reciprocal_q / MAX_RECIPROCAL_Q - 1
    return chebyshev.chebvander(positions, _SHAPE_NODE_COUNT - 1) @ _fit_series_table()


@cache
def _fit_series_table() -> Array:
    """Interpolate G and H at Chebyshev nodes, in their own argument and in 1/q."""
    from scipy.special import gamma, gammaincc, hyp1f1

    shape_nodes = chebyshev.chebpts1(_SHAPE_NODE_COUNT)
    nodes = chebyshev.chebpts2(TERM_COUNT)
    x = MAX_RECIPROCAL_Q * (shape_nodes[:, None] + 1) / 2
    central = hyp1f1(x, 1 + x, -SERIES_BOUNDARY * (nodes + 1) / 2)
    tail = np.ones_like(central)  # H(0) = 1
    t = 2 * SERIES_BOUNDARY / (nodes[1:] + 1)
    tail[:, 1:] = gammaincc(x, t) * gamma(x) * np.exp(t) * t ** (1 - x)
    series = [np.linalg.solve(np.vander(nodes), values.T).T for values in (central, tail)]
    shape_basis = chebyshev.chebvander(shape_nodes, _SHAPE_NODE_COUNT - 1)
    return np.linalg.solve(shape_basis, np.hstack(series))


@inlined
def _compute_log(value: float) -> float:
    """log(value) to 1e-13. A call to the C library would prevent SIMD."""
    return math.log(2) * compute_log2(value) if value > 0 else -np.inf


@vectorised
def _sum_exact_rows(
    responses: Array, counts: Array, locations: Array, inverse_scale: float, q: float
) -> float:
    """Return Σ count·t, and overwrite ``locations`` with the gradient of the log likelihood."""
    total = 0.0
    for row in range(len(responses)):
        error = responses[row] - locations[row]
        t = counts[row] * min(compute_power(abs(error) * inverse_scale, q), _MAX_POWER)
        total += t
        locations[row] = q * t / error if error != 0 else 0.0
    return total


@vectorised
def _integrate_density(errors: Array, x: float, series: Array, powers: Array, out: Array) -> None:
    """Write t to ``powers``, and to ``out`` w·G(t), or the tail integral divided by exp(−t)."""
    q = min(1 / x, _MAX_Q)
    for index in range(len(errors)):
        powers[index] = min(compute_power(abs(errors[index]), q), _MAX_POWER)
    central_series = to_fixed_tuple(series[:TERM_COUNT], TERM_COUNT)
    tail_series = to_fixed_tuple(series[TERM_COUNT:], TERM_COUNT)
    for index in range(len(errors)):
        t = powers[index]
        reciprocal_t = 1 / max(t, SERIES_BOUNDARY)
        central_position = 2 / SERIES_BOUNDARY * min(t, SERIES_BOUNDARY) - 1
        tail_position = 2 * SERIES_BOUNDARY * reciprocal_t - 1
        central = _evaluate_polynomial(central_series, central_position)
        tail = _evaluate_polynomial(tail_series, tail_position) * x * reciprocal_t
        out[index] = abs(errors[index]) * (central if t < SERIES_BOUNDARY else tail)


@inlined
def _evaluate_polynomial(coefficients: tuple[float, ...], position: float) -> float:
    """A polynomial with 16 terms. LLVM does not unroll a loop over them."""
    fourth_power = (position * position) * (position * position)
    total = _evaluate_cubic(coefficients[0:4], position)
    total = total * fourth_power + _evaluate_cubic(coefficients[4:8], position)
    total = total * fourth_power + _evaluate_cubic(coefficients[8:12], position)
    return total * fourth_power + _evaluate_cubic(coefficients[12:16], position)


@inlined
def _evaluate_cubic(coefficients: tuple[float, ...], position: float) -> float:
    cubic, quadratic, linear, constant = coefficients
    return ((cubic * position + quadratic) * position + linear) * position + constant


@partial(compiled, fastmath={"contract"})
def _sum_interval_rows(
    rows: KernelRows, locations: Array, inverse_scale: float, x: float, series: Array, work: Array
) -> tuple[float, float]:
    """The sum of the log integrals over the intervals, and its derivative in log τ.

    ``locations`` is overwritten with the gradient. Each step is a loop of its own over the rows of
    ``work``, because LLVM does not vectorize one long loop.
    """
    size = len(locations)
    near = work[0, :size]
    far = work[1, :size]
    near_powers = work[2, :size]
    far_powers = work[3, :size]
    near_integrals = work[4, :size]
    far_integrals = work[5, :size]
    near_densities = work[6, :size]
    far_densities = work[7, :size]
    integrals = work[8, :size]

    # Reflect each interval about 0, so that far >= |near|. ``locations`` keeps the sign.
    for row in range(size):
        lower = (rows.lower[row] - locations[row]) * inverse_scale
        upper = (rows.upper[row] - locations[row]) * inverse_scale
        near[row] = max(lower, -upper)
        far[row] = min(max(upper, -lower), _MAX_ERROR)
        locations[row] = math.copysign(inverse_scale, lower + upper)
    _integrate_density(near, x, series, near_powers, near_integrals)
    _integrate_density(far, x, series, far_powers, far_integrals)

    # For an interval in the tail, exp(−t) at its near bound is factored out to prevent underflow.
    for row in range(size):
        log_factor = _get_log_factor(near[row], near_powers[row])
        near_densities[row] = compute_power(math.e, log_factor - near_powers[row])
        far_densities[row] = compute_power(math.e, log_factor - far_powers[row])

    half_line_integral = math.gamma(1 + x)
    for row in range(size):
        near_central = near_integrals[row]
        far_central = far_integrals[row]
        near_tail = near_densities[row] * near_central
        far_tail = far_densities[row] * far_central
        if near_powers[row] >= SERIES_BOUNDARY:
            near_central = half_line_integral - near_tail
        if far_powers[row] >= SERIES_BOUNDARY:
            far_central = half_line_integral - far_tail
        integral = far_central - math.copysign(near_central, near[row])
        if _get_log_factor(near[row], near_powers[row]) > 0:
            integral = near_tail - far_tail
        width = rows.widths[row] * inverse_scale
        if width < _MIN_RELATIVE_WIDTH * abs(near[row]):
            integral = width * (near_densities[row] + far_densities[row]) / 2
        integrals[row] = integral

    for row in range(size):
        weight = rows.counts[row] / integrals[row]
        locations[row] *= (near_densities[row] - far_densities[row]) * weight
        far[row] = (far[row] * far_densities[row] - near[row] * near_densities[row]) * weight
    for row in range(size):
        log_integral = _compute_log(integrals[row]) - _get_log_factor(near[row], near_powers[row])
        integrals[row] = rows.counts[row] * log_integral
    return _sum_values(integrals), _sum_values(far)


@inlined
def _get_log_factor(near: float, near_power: float) -> float:
    return near_power if (near > 0) & (near_power >= SERIES_BOUNDARY) else 0.0


@vectorised
def _sum_values(values: Array) -> float:
    total = 0.0
    for index in range(len(values)):
        total += values[index]
    return total


@compiled
def evaluate_log_likelihood(rows: KernelRows, points: KernelPoints) -> tuple[Array, Array]:
    """The log likelihood at each point, and its derivative in log τ.

    ``points.locations`` is overwritten with the derivative in each row's location.
    """
    split = rows.exact_count
    total_count = rows.counts.sum()
    exact_count = rows.counts[:split].sum()
    work = np.empty((9, _CHUNK_SIZE))
    log_likelihood = np.empty(len(points.log_tau))
    scale_gradient = np.empty(len(points.log_tau))
    for point in range(len(points.log_tau)):
        x = points.reciprocal_q[point]
        q = min(1 / x, _MAX_Q)
        log_inverse_scale = points.log_tau[point] - x * math.log(2)
        inverse_scale = math.exp(log_inverse_scale)
        locations = points.locations[point]
        power_sum = _sum_exact_rows(
            rows.lower[:split], rows.counts[:split], locations[:split], inverse_scale, q
        )
        total = exact_count * log_inverse_scale - power_sum
        total -= total_count * (math.log(2) + math.lgamma(1 + x))
        scale_gradient[point] = exact_count - q * power_sum
        for start in range(split, len(locations), _CHUNK_SIZE):
            chunk = slice(start, start + _CHUNK_SIZE)
            intervals = KernelRows(
                rows.lower[chunk], rows.upper[chunk], rows.widths[chunk], rows.counts[chunk], 0
            )
            log_integral, derivative = _sum_interval_rows(
                intervals, locations[chunk], inverse_scale, x, points.series[point], work
            )
            total += log_integral
            scale_gradient[point] += derivative
        log_likelihood[point] = total if total > -_MAX_ERROR else -np.inf
    return log_likelihood, scale_gradient
