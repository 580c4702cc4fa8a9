"""The compiled loop of ``ResidualNormEvaluator``, for large jobs."""

import numpy as np

from lqspherical.numerics.numba_utils import vectorised
from lqspherical.numerics.powers import compute_single_power
from lqspherical.numerics.products import subtract_product
from lqspherical.typing import Array

#: The columns of this many rows stay in the processor's cache while every point reads them.
CHUNK_SIZE = 256


@vectorised
def sum_residual_powers(augmented: Array, columns: Array, counts: Array, q: Array) -> Array:
    """Σ counts·|a @ columns|^q for each row a of ``augmented``, with its own q.

    The powers, and their sum within a chunk, are in single precision.
    """
    totals = np.zeros(len(augmented))
    residuals = np.empty(CHUNK_SIZE)
    magnitudes = np.empty(CHUNK_SIZE, np.float32)
    single_counts = np.empty(CHUNK_SIZE, np.float32)
    for start in range(0, len(counts), CHUNK_SIZE):
        size = min(CHUNK_SIZE, len(counts) - start)
        for i in range(size):
            single_counts[i] = counts[start + i]
        for point in range(len(augmented)):
            for i in range(size):
                residuals[i] = 0.0
            subtract_product(columns, start, size, augmented[point], residuals)
            for i in range(size):
                magnitudes[i] = abs(residuals[i])
            exponent = np.float32(q[point])
            total = np.float32(0)
            if exponent == 0.5:
                for i in range(size):
                    total += single_counts[i] * np.sqrt(magnitudes[i])
            else:
                for i in range(size):
                    total += single_counts[i] * compute_single_power(magnitudes[i], exponent)
            totals[point] += total
    return totals
