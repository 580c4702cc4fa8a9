"""Vector and matrix operations that compile into the solver's loops."""

import math
from functools import partial

import numpy as np

from lqspherical.numerics.numba_utils import compiled, vectorised
from lqspherical.typing import Array

EPS = float(np.finfo(np.float64).eps)
#: For functions that only kernels call. Omitting the Python wrapper shortens compilation.
kernel_only = partial(vectorised, no_cpython_wrapper=True)


@kernel_only
def compute_sum(values: Array) -> float:
    """The sum. Numba's own is not vectorized."""
    total = 0.0
    for i in range(len(values)):
        total += values[i]
    return total


@compiled
def max_norm(vector: Array) -> float:
    """The largest absolute value, or NaN if any entry is NaN."""
    maximum = 0.0
    for value in vector:
        if abs(value) > maximum or math.isnan(value):
            maximum = abs(value)
    return maximum


@compiled
def lp_norm(vector: Array, p: float) -> float:
    """The l_p norm, scaled by the largest entry to avoid overflow."""
    scale = max_norm(vector)
    if scale == 0:
        return 0.0
    total = 0.0
    if p == 2:
        for value in vector:
            total += (value / scale) ** 2
        return scale * math.sqrt(total)
    for value in vector:
        total += (abs(value) / scale) ** p
    return scale * total ** (1 / p)


@kernel_only
def cholesky(matrix: Array, min_pivots: Array) -> bool:
    """Factor the lower triangle in place. Return False if a pivot was raised to ``min_pivots``."""
    is_definite = True
    for j in range(len(matrix)):
        for m in range(j + 1):
            product = 0.0
            for i in range(m):
                product += matrix[j, i] * matrix[m, i]
            remainder = matrix[j, m] - product
            if m < j:
                matrix[j, m] = remainder / matrix[m, m]
            else:
                is_definite &= remainder > min_pivots[j]
                matrix[j, j] = math.sqrt(max(remainder, min_pivots[j]))
    return is_definite


@kernel_only
def cholesky_solve(factor: Array, vector: Array) -> None:
    """Overwrite ``vector`` with the solution of ``factor @ factor.T @ solution = vector``."""
    for j in range(len(vector)):
        product = 0.0
        for i in range(j):
            product += factor[j, i] * vector[i]
        vector[j] = (vector[j] - product) / factor[j, j]
    for j in range(len(vector) - 1, -1, -1):
        solution = vector[j] / factor[j, j]
        vector[j] = solution
        for i in range(j):
            vector[i] -= factor[j, i] * solution
