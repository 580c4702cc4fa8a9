"""Products of a design and a vector over a range of rows, unrolled by four columns.

Where fewer than four columns remain, the last is repeated with a factor of zero.
"""

import numpy as np

from lqspherical.numerics.numba_utils import vectorised
from lqspherical.typing import Array

CHUNK_SIZE = 512  # rows that stay in the first-level cache between two products


@vectorised
def subtract_product(columns: Array, start: int, row_count: int, vector: Array, out: Array) -> None:
    """``out[:row_count] -= vector @ columns[:, start : start + row_count]``."""
    last = len(vector) - 1
    for j0 in range(0, last + 1, 4):
        j1 = min(j0 + 1, last)
        j2 = min(j0 + 2, last)
        j3 = min(j0 + 3, last)
        v0 = vector[j0]
        v1 = vector[j1] * (j1 > j0)
        v2 = vector[j2] * (j2 > j1)
        v3 = vector[j3] * (j3 > j2)
        for i in range(row_count):
            row = np.uint64(start + i)
            out[i] -= (
                v0 * columns[j0, row]
                + v1 * columns[j1, row]
                + v2 * columns[j2, row]
                + v3 * columns[j3, row]
            )


@vectorised
def add_transposed_product(
    columns: Array, start: int, row_count: int, values: Array, column_count: int, out: Array
) -> None:
    """Add ``columns[:column_count, start : start + row_count] @ values`` to ``out``."""
    last = column_count - 1
    for j0 in range(0, column_count, 4):
        j1 = min(j0 + 1, last)
        j2 = min(j0 + 2, last)
        j3 = min(j0 + 3, last)
        sum0 = sum1 = sum2 = sum3 = 0.0
        for i in range(row_count):
            row = np.uint64(start + i)
            sum0 += values[i] * columns[j0, row]
            sum1 += values[i] * columns[j1, row]
            sum2 += values[i] * columns[j2, row]
            sum3 += values[i] * columns[j3, row]
        out[j0] += sum0
        out[j1] += sum1 * (j1 > j0)
        out[j2] += sum2 * (j2 > j1)
        out[j3] += sum3 * (j3 > j2)


@vectorised
def compute_dot(a: Array, b: Array) -> float:
    """The inner product, over the length of ``a``."""
    total = 0.0
    for j in range(len(a)):
        total += a[j] * b[j]
    return total
