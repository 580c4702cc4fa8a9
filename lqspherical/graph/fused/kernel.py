"""The compiled kernel of ``LogNorm``. ``Layout`` describes its arrays.

For residuals e = y − Xβ, any m > 0, and weights wᵢ = (|eᵢ| / m)^(q−1),

    S = Σ wᵢ·|eᵢ| / m,    log v_q = log m + (log S) / q,    ∇ log v_q = −Σ sign(eᵢ)·wᵢ·xᵢ / (m·S),

so one power per row gives the value and the gradient. For q ≤ ``MAX_UNSCALED_Q``, m = 1. For
larger q it is the running maximum of |eᵢ|, and the sums are rescaled when it grows, as in the
online softmax of Milakov and Gimelshein (2018).
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import carray, types

from lqspherical.graph.fused.op import LogNorm
from lqspherical.norms.log_lq import MAX_UNSCALED_Q, MIN_NORM
from lqspherical.numerics.numba_utils import external, implements, vectorised
from lqspherical.numerics.powers import compute_power
from lqspherical.typing import Array

#: A term below e^-60 of the largest cannot change a sum of up to 1e10 terms in double precision.
LOG_NEGLIGIBLE_TERM = -60


@vectorised
def _fill_weights(errors: Array, q: float, scale: float, weights: Array) -> None:
    """Set ``weights`` to (|e| / scale)^(q−1), or 0 where e = 0. ``scale`` is 1 for q ≤ 4."""
    if q == 0.5:
        for i in range(len(errors)):
            weights[i] = 1 / math.sqrt(abs(errors[i])) if errors[i] else 0.0
    elif q == 1:
        for i in range(len(errors)):
            weights[i] = errors[i] != 0
    elif q == 1.5:
        for i in range(len(errors)):
            weights[i] = math.sqrt(abs(errors[i]))
    elif q == 2:
        for i in range(len(errors)):
            weights[i] = abs(errors[i])
    elif q == 4:
        for i in range(len(errors)):
            weights[i] = abs(errors[i]) * errors[i] ** 2
    elif q == np.inf:
        for i in range(len(errors)):
            weights[i] = abs(errors[i]) == scale
    else:
        for i in range(len(errors)):
            weights[i] = compute_power(abs(errors[i]) / scale, q - 1)


@vectorised
def compute_log_norm(
    tiles: Array, scaling_parameters: Array, beta: Array, q: float, smoothed: bool
) -> float:
    """Return log v_q(y − Xβ), and overwrite ``beta`` with the gradient."""
    d = len(beta)
    tile_length = tiles.shape[2]
    step = np.empty(d)
    errors = np.empty(tile_length)
    weights = np.empty(tile_length)

    max_residual_change = 0.0
    for j in range(d):
        step[j] = (beta[j] - scaling_parameters[0, j]) * scaling_parameters[1, j]
        max_residual_change += abs(step[j])
    gradient = beta
    for j in range(d):
        gradient[j] = 0.0

    gradient_q = q
    cusp_width = 0.0
    if smoothed and q == np.inf:
        gradient_q = 1 / scaling_parameters[1, d]
    elif smoothed:
        cusp_width = scaling_parameters[1, d]
    cusp_curvature = compute_power(cusp_width, gradient_q - 2)

    is_scaled = gradient_q > MAX_UNSCALED_Q
    scale = 1.0
    negligible_ratio = 0.0
    if is_scaled:
        scale = MIN_NORM
        negligible_ratio = math.exp(LOG_NEGLIGIBLE_TERM / gradient_q)

    total = 0.0
    for t in range(len(tiles)):
        # The rows are sorted if is_scaled, so this bounds every remaining residual.
        if abs(tiles[t, d, 0]) + max_residual_change < negligible_ratio * scale:
            break
        for i in range(tile_length):
            errors[i] = tiles[t, d, i]
        for j in range(d):
            coefficient = step[j]
            for i in range(tile_length):
                errors[i] -= coefficient * tiles[t, j, i]

        if is_scaled:
            previous_scale = scale
            for i in range(tile_length):
                scale = max(scale, abs(errors[i]))
            if scale > previous_scale:
                factor = (previous_scale / scale) ** (gradient_q - 1)
                total *= factor * previous_scale / scale
                for j in range(d):
                    gradient[j] *= factor

        _fill_weights(errors, gradient_q, scale, weights)
        tile_total = 0.0
        for i in range(tile_length):
            size = abs(errors[i])
            tile_total += weights[i] * size
            weight = cusp_curvature * size if size < cusp_width else weights[i]
            weights[i] = math.copysign(weight, errors[i])
        total += tile_total / scale
        for j in range(d):
            column_total = 0.0
            for i in range(tile_length):
                column_total += weights[i] * tiles[t, j, i]
            gradient[j] += column_total

    for j in range(d):
        gradient[j] *= -scaling_parameters[1, j] / (total * scale)
    return scaling_parameters[0, d] + math.log(scale) + math.log(total) / q


_POINTER = types.CPointer(types.float64)
_SIGNATURE = types.float64(*[_POINTER] * 3, *[types.intp] * 3, types.float64, types.boolean)


@external(_SIGNATURE)
def _compute_from_pointers(
    tiles: Any,
    scaling_parameters: Any,
    beta: Any,
    tile_count: int,
    d: int,
    tile_length: int,
    q: float,
    smoothed: bool,
) -> float:
    """A C entry point, so that the graph of each model calls the kernel without compiling it."""
    return compute_log_norm(
        carray(tiles, (tile_count, d + 1, tile_length)),
        carray(scaling_parameters, (2, d + 1)),
        carray(beta, d),
        q,
        smoothed,
    )


@implements(LogNorm)
def _build_numba_function(op: LogNorm) -> Callable[..., tuple[Array, Array]]:
    q = op.q
    smoothed = op.smoothed

    def log_norm(tiles: Array, scaling_parameters: Array, beta: Array) -> tuple[Array, Array]:
        tile_count, column_count, tile_length = tiles.shape
        gradient = beta.copy()
        value = _compute_from_pointers(
            tiles.ctypes,
            scaling_parameters.ctypes,
            gradient.ctypes,
            tile_count,
            column_count - 1,
            tile_length,
            q,
            smoothed,
        )
        return np.asarray(value), gradient

    return log_norm
