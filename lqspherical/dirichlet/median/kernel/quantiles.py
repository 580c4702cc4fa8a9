"""Weighted univariate quantiles, which are the exact solution when k = 1 or p = 1."""

import math

import numpy as np

from lqspherical.dirichlet.median.kernel.arithmetic import EPS, compute_sum
from lqspherical.numerics.numba_utils import compiled
from lqspherical.typing import Array, IndexArray


@compiled
def compute_summation_error(total: float, n: int) -> float:
    """The rounding error of a sum of ``n`` weights. Sums that differ by less count as equal."""
    return 4 * EPS * math.sqrt(n) * total


@compiled
def find_quantile_rows(
    weights: Array, order: IndexArray, total: float, u: float
) -> tuple[int, int]:
    """The rows at both ends of the interval of (1 + u) / 2 quantiles, given the sorted ``order``.

    They are the same row unless the cumulative weight equals the level exactly.
    """
    target = total * (1 + u) / 2
    tolerance = compute_summation_error(total, len(order))
    cumulative = 0.0
    lower_row = -1
    upper_row = -1
    for row in order:
        cumulative += weights[row]
        if cumulative >= target - tolerance and weights[row] > 0:
            if lower_row < 0:
                lower_row = row
            upper_row = row
            if cumulative > target + tolerance:
                break
    return lower_row, upper_row


@compiled
def compute_midpoint(lower: float, upper: float) -> float:
    """The midpoint, without overflow, and without rounding if the interval is a point."""
    if lower == upper:
        return lower
    return lower / 2 + upper / 2


@compiled
def compute_quantile(values: Array, weights: Array, u: float) -> float:
    """The weighted (1 + u) / 2 quantile of unsorted values."""
    lower_row, upper_row = find_quantile_rows(weights, np.argsort(values), compute_sum(weights), u)
    return compute_midpoint(values[lower_row], values[upper_row])


@compiled
def merge_order(values: Array, order: IndexArray, merged: IndexArray) -> None:
    """Fill ``merged`` with the sorted order of ``values``, given the ``order`` of a prefix."""
    n = len(order)
    source = 0
    target = 0
    for extra in np.argsort(values[n:]):
        while source < n and values[order[source]] <= values[n + extra]:
            merged[target] = order[source]
            source += 1
            target += 1
        merged[target] = n + extra
        target += 1
    for i in range(n - source):
        merged[target + i] = order[source + i]


@compiled
def compute_column_quantiles(
    x: Array, orders: IndexArray, weights: Array, atoms: Array, u: Array
) -> Array:
    """Each column's quantile for each row of ``weights``, where ``orders[j]`` sorts column j.

    ``weights`` weighs the rows of ``x`` and then that draw's ``atoms``.
    """
    n, k = x.shape
    draw_count, size = weights.shape
    thetas = np.empty((draw_count, k))
    values = np.empty(size)
    merged = np.empty(size, np.intp)
    for draw in range(draw_count):
        total = compute_sum(weights[draw])
        for j in range(k):
            if size == n:
                lower_row, upper_row = find_quantile_rows(weights[draw], orders[j], total, u[j])
                thetas[draw, j] = compute_midpoint(x[lower_row, j], x[upper_row, j])
                continue
            for i in range(n):
                values[i] = x[i, j]
            for i in range(n, size):
                values[i] = atoms[draw, i - n, j]
            merge_order(values, orders[j], merged)
            lower_row, upper_row = find_quantile_rows(weights[draw], merged, total, u[j])
            thetas[draw, j] = compute_midpoint(values[lower_row], values[upper_row])
    return thetas
