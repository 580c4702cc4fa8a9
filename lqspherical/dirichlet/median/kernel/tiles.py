"""The data layout of the vectorized passes.

Rows are stored in tiles of shape (k, TILE), padded with rows of zero weight, so that every inner
loop has a fixed length and stays in the processor's cache.
"""

import numpy as np

from lqspherical.dirichlet.median.kernel.arithmetic import compute_sum, kernel_only
from lqspherical.numerics.numba_utils import compiled, vectorised
from lqspherical.typing import Array

TILE = 64
#: The center and scale only condition the problem, so this many rows estimate them well enough.
SUBSAMPLE_SIZE = 15


@compiled
def write_rows(rows: Array, center: Array, scale: float, tiles: Array, first_row: int) -> None:
    """Write ``(rows - center) / scale`` into ``tiles``, starting at the index ``first_row``."""
    inverse_scale = 1 / scale
    for i in range(len(rows)):
        tile = (first_row + i) // TILE
        offset = (first_row + i) % TILE
        for j in range(len(center)):
            tiles[tile, j, offset] = (rows[i, j] - center[j]) * inverse_scale


@kernel_only
def read_row(tiles: Array, row: int, out: Array) -> None:
    """Copy one row of ``tiles`` into ``out``."""
    for j in range(len(out)):
        out[j] = tiles[row // TILE, j, row % TILE]


@vectorised
def write_weights(weights: Array, tiled_weights: Array) -> None:
    """Write ``weights``, normalized to sum to one, and pad the last tile with zeros."""
    inverse_total = 1 / compute_sum(weights)
    flat = tiled_weights.reshape(tiled_weights.size)
    for i in range(len(weights)):
        flat[i] = weights[i] * inverse_total
    for i in range(len(weights), len(flat)):
        flat[i] = 0.0


@compiled
def write_standardized_rows(x: Array, center: Array, tiles: Array) -> float:
    """Fill ``center`` and ``tiles`` from a robust standardization of ``x``; return its scale."""
    n, k = x.shape
    size = min(n, SUBSAMPLE_SIZE)
    subsample = np.empty(size)
    for j in range(k):
        for i in range(size):
            subsample[i] = x[i * n // size, j]
        center[j] = _select_upper_median(subsample)
    for i in range(size):
        subsample[i] = 0.0
        for j in range(k):
            subsample[i] = max(subsample[i], abs(x[i * n // size, j] - center[j]))
    scale = _select_upper_median(subsample)
    if scale == 0:  # most rows are tied: use the smallest deviation, so that none underflows
        scale = np.inf
        for i in range(n):
            for j in range(k):
                if 0 < abs(x[i, j] - center[j]) < scale:
                    scale = abs(x[i, j] - center[j])
    write_rows(x, center, scale, tiles, np.intp(0))
    return scale


@kernel_only
def _select_upper_median(values: Array) -> float:
    """By insertion sort in place, since NumPy's sort takes a second to compile."""
    for last in range(1, len(values)):
        value = values[last]
        i = last
        while i > 0 and values[i - 1] > value:
            values[i] = values[i - 1]
            i -= 1
        values[i] = value
    return values[len(values) // 2]
