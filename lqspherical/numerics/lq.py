"""The norm v_q and its constant c_q, as numbers.

v_q and c_q are computed here in NumPy, sharing no code with the PyTensor densities, because
the reference that checks those densities is built on them.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lqspherical.data.arguments import read_count, read_exponent
from lqspherical.data.tables import read_vector
from lqspherical.typing import Array

#: Residuals are formed in blocks that stay in the processor's cache.
BLOCK_NUMBERS = 60_000
#: Up to this q, powers of ordinary data seldom overflow, so scaling (two more passes) is deferred.
MAX_UNSCALED_Q = 8
#: A sum of powers below this may have lost terms to underflow.
MIN_DOUBLE_SUM = 1e-280
MIN_SINGLE_SUM = 1e-20
#: Smaller relative powers are raised to e^this: they are negligible, and denormals are slow.
MIN_LOG_POWER = -70
MAX_LOG_FLOAT = 700


def v_q(a: ArrayLike, q: float) -> Array:
    """v_q(a) = (Σ|aᵢ|^q)^(1/q) along the last axis, and max|aᵢ| at q = ∞.

    Examples
    --------
    >>> float(lq.v_q([3, -4], q=2).round(12))
    5.0
    """
    return np.exp(log_v_q(a, q))


def log_v_q(a: ArrayLike, q: float) -> Array:
    """log v_q(a), without overflow."""
    shape = np.shape(a)
    sizes = np.abs(read_vector(np.ravel(a), "a")).reshape(-1, shape[-1] if shape else 1)
    return compute_row_log_norms(sizes, read_exponent(q)).reshape(shape[:-1])[()]


@np.errstate(all="ignore")
def compute_row_log_norms(
    sizes: Array, q: Any, counts: Array | None = None, *, single: bool = False
) -> Array:
    """log v_q of each row of a non-negative matrix, whose columns occur ``counts`` times.

    ``q`` is a number, or has a finite value for each row. ``single`` allows the powers, but not
    their sum, to be in single precision, where NumPy is up to four times as fast.
    """
    counts = np.ones(sizes.shape[1]) if counts is None else counts
    exponents = q[:, None] if np.ndim(q) else q
    max_q = q.max() if np.ndim(q) else q
    if max_q == np.inf:
        return np.log(sizes.max(axis=1))
    if max_q <= MAX_UNSCALED_Q:
        total = _compute_powers(sizes, exponents, single) @ counts
        min_total = MIN_SINGLE_SUM if single else MIN_DOUBLE_SUM
        if total.min() > min_total and total.max() < np.inf:
            return np.log(total) / q
    largest = sizes.max(axis=1)
    ratios = sizes / np.maximum(largest, 1e-308)[:, None]
    ratios = np.maximum(ratios, np.exp(MIN_LOG_POWER / exponents))
    return np.log(largest) + np.log(_compute_powers(ratios, exponents, single) @ counts) / q


def _compute_powers(sizes: Array, q: Any, single: bool) -> Array:
    match None if np.ndim(q) else float(q):
        case 1:
            return sizes
        case 0.5 | 2:  # NumPy uses a square root or a square
            return sizes**q
        case 4:
            return (sizes**2) ** 2
        case 1.5:
            roots = np.sqrt(sizes)
            return np.multiply(roots, sizes, out=roots)
    if not single:
        return sizes**q
    logs = np.log(sizes, dtype=np.float32)
    logs *= np.asarray(q, np.float32)
    return np.exp(logs, out=logs).astype(float)


def c_q(n: int, q: float) -> float:
    """The constant Γ(n/q) / (q·(2Γ(1 + 1/q))ⁿ) of an l_q-spherical density, or 2⁻ⁿ/n at q = ∞.

    It leaves the range of floats for large n; ``log_c_q`` does not.

    Examples
    --------
    >>> round(lq.c_q(2, np.inf), 12)
    0.125
    """
    log_c = log_c_q(n, q)
    if abs(log_c) > MAX_LOG_FLOAT:
        raise OverflowError(f"c_q is e^{log_c:.0f}, beyond the range of floats. Use log_c_q.")
    return math.exp(log_c)


def log_c_q(n: int, q: float) -> float:
    """log c_q."""
    return float(log_c_reciprocal_q(read_count(n, "n"), 1 / read_exponent(q)))


def log_c_reciprocal_q(n: int, x: Any) -> Any:
    """log c_q at q = 1/x."""
    from scipy.special import gammaln

    return gammaln(1 + n * x) - math.log(n) - n * (math.log(2) + gammaln(1 + x))
