"""The data and the exponents that a mixture accepts."""

from collections.abc import Hashable

import numpy as np

from lqspherical.data.arguments import read_number
from lqspherical.dirichlet.rows import Rows, estimate_location_and_scale
from lqspherical.exceptions import InsufficientDataError, LimitExceededError, UnsupportedDataError
from lqspherical.typing import Array, IndexArray

#: Below 1 a kernel's density has a cusp, and above 4 steep edges; NUTS handles neither.
MIN_Q = 1
MAX_Q = 4
#: A kernel has k(k + 3)/2 parameters, and a sweep's cost grows as k³.
MAX_COLUMN_COUNT = 64
#: Standardised values that agree to this many decimals differ by rounding error, and are tied.
TIE_DECIMALS = 9
#: A value is an atom if it holds half of the rows, which makes it the column's median.
MEDIAN_ATOM_FRACTION = 0.5
#: It is also an atom if it holds this fraction of the rows, and this multiple of the rows of
#: either adjacent value. Rounding gives adjacent values similar counts. Both are tuning values.
MIN_ATOM_FRACTION = 0.1
MIN_ATOM_COUNT_RATIO = 10
#: Rows whose singular values have a smaller ratio lie in a hyperplane: the Cholesky factor of
#: their covariance, whose condition number is the square, would have under two correct digits.
MIN_SINGULAR_VALUE_RATIO = 1e-7


def read_kernel_exponent(q: float) -> float:
    """Read the q of a mixture's kernels."""
    q = read_number(q, "q")
    if not MIN_Q <= q <= MAX_Q:
        raise ValueError(f"q must be from {MIN_Q} to {MAX_Q} in a mixture, not {q:g}.")
    return q


def count_distinct_values(standardised_column: Array) -> tuple[Array, IndexArray]:
    """The sorted distinct values, and the number of rows that have each."""
    return np.unique(standardised_column.round(TIE_DECIMALS), return_counts=True)


def validate_mixture_rows(rows: Rows) -> None:
    """Raise unless the rows can be an unweighted sample from a density in k dimensions."""
    row_count, k = rows.values.shape
    if rows.groups or not rows.weights.is_unscaled or (rows.weights.counts != 1).any():
        raise ValueError(
            "x has groups, weights, counts or clusters, which a mixture does not take. "
            "Use sample_spatial_median."
        )
    if k > MAX_COLUMN_COUNT:
        raise LimitExceededError(
            f"x has {k:,} columns, past a mixture's limit of {MAX_COLUMN_COUNT}. "
            "Use sample_spatial_median."
        )
    # Whitening fits k + 1 parameters to a column, and the rows must be over twice as many.
    min_row_count = 2 * k + 3
    if row_count < min_row_count:
        raise InsufficientDataError(
            f"x has too few rows for a mixture: {row_count}, where k={k} columns need at least "
            f"{min_row_count}. Use sample_spatial_median."
        )
    for label, column in zip(rows.columns, rows.values.T, strict=True):
        if np.ptp(column) == 0:
            raise UnsupportedDataError(
                f"x has the constant column {label!r}, so its rows have no density. "
                "Drop the column, or use sample_spatial_median."
            )

    centre, spread = estimate_location_and_scale(rows.values)
    z = (rows.values - centre) / spread
    for j, label in enumerate(rows.columns):
        _validate_no_atom(rows.values[:, j], z[:, j], label)

    # Each row is scaled to unit length, so that an outlier does not set the largest singular value.
    augmented = np.column_stack([z, np.ones(row_count)])
    augmented /= np.hypot.reduce(augmented, axis=1, keepdims=True)
    singular_values = np.linalg.svd(augmented, compute_uv=False)
    if singular_values[-1] < MIN_SINGULAR_VALUE_RATIO * singular_values[0]:
        raise UnsupportedDataError(
            "A column of x is a linear function of the others, so its rows have no density. "
            "Drop the column, or use sample_spatial_median."
        )


def _validate_no_atom(column: Array, z: Array, label: Hashable) -> None:
    values, counts = count_distinct_values(z)
    padded_counts = np.pad(counts, 1)
    adjacent_counts = np.maximum(padded_counts[:-2], padded_counts[2:])
    fractions = counts / len(z)
    is_atom = (fractions >= MIN_ATOM_FRACTION) & (counts >= MIN_ATOM_COUNT_RATIO * adjacent_counts)
    is_atom |= fractions >= MEDIAN_ATOM_FRACTION
    if is_atom.any():
        index = np.argmax(counts * is_atom)
        value = column[z.round(TIE_DECIMALS) == values[index]][0]
        raise UnsupportedDataError(
            f"Column {label!r} of x has an atom: {counts[index]:,} of its {len(z):,} values equal "
            f"{value:g}, and a mixture is a density, which gives no value a positive probability. "
            "Use sample_spatial_median."
        )
