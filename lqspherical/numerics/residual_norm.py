"""v_q(y − Xβ) at many β at once, from the distinct rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from lqspherical.data.design import Design
from lqspherical.numerics.lq import (
    BLOCK_NUMBERS,
    MAX_UNSCALED_Q,
    MIN_SINGLE_SUM,
    compute_row_log_norms,
)
from lqspherical.numerics.parallel import get_default_core_count, map_in_threads
from lqspherical.numerics.quadratic_form import Exponents, QuadraticForm
from lqspherical.typing import Array, BoolArray, IndexArray

#: A residual below this multiple of the typical one is rounding error.
ZERO_RESIDUAL = 1e-7
#: A direction that changes a residual by less than this fraction of its largest change leaves it.
ZERO_RATE = 1e-9

# These are tuning values, which affect only the time.
#: With fewer rows, the points lie along the contiguous axis, along which NumPy is fastest.
MIN_ROW_MAJOR_COUNT = 200
#: From this many residuals a call, the compiled loop repays the half second that loading it takes.
MIN_COMPILED_WORK = 4 * BLOCK_NUMBERS
#: Threads repay their overhead beyond this many residuals.
MIN_THREADED_WORK = 20 * BLOCK_NUMBERS
#: For the compiled loop, they repay it beyond this many products of a coefficient and a row.
MIN_THREADED_PRODUCT_COUNT = 5_000_000
#: The overhead of one pass of a compiled move, in rows.
PASS_OVERHEAD_ROWS = 100
#: A block has a multiple of this many points, which fill four SIMD registers in single precision.
MIN_BLOCK_SIZE = 32


def find_distinct_rows(y: Array, X: Array) -> tuple[IndexArray, Array]:
    """The index of each distinct row, and the number of times that it occurs."""
    keys = y
    if len(np.unique(y)) < len(y):
        table = pd.DataFrame(np.column_stack([y, X]))
        keys = pd.util.hash_pandas_object(table, index=False).to_numpy()
    _, indices, counts = np.unique(keys, return_index=True, return_counts=True)
    return indices, counts.astype(float)


def find_changed_rows(rates: Array) -> BoolArray:
    """Which residuals change along each direction, given rates of shape (direction, row)."""
    return np.abs(rates) > ZERO_RATE * np.abs(rates).max(axis=1, keepdims=True)


def select_exponents(q: Exponents, selection: slice | BoolArray | IndexArray) -> Exponents:
    """The exponents of the selected points."""
    return q[selection] if isinstance(q, np.ndarray) else q


# With X = QR and r₀ = y − X·origin, the residuals at β are r₀ − Q·R(β − origin). In the augmented
# coordinates a = (1, R(β − origin) / scale), they are scale · a @ columns, where the rows of
# `columns` are r₀ / scale and −Qᵀ. This is well conditioned whatever the units and offsets of X.
@dataclass(frozen=True)
class ResidualNormEvaluator:
    """The l_q norm of a linear model's residuals.

    Attributes
    ----------
    origin
        Coefficients near the posterior.
    to_orthonormal
        Rᵀ / ``scale``, with shape (d, d).
    scale
        The size of a typical residual.
    columns
        See above; the shape is (1 + d, distinct rows).
    counts
        The number of times that each distinct row occurs.
    n
        The number of rows, including those that ``quadratic_form`` replaces.
    quadratic_form
        Approximates Σ|residual / scale|^q over omitted rows.
    single_precision
        Whether the powers, and sums of a few hundred of them, may be in single precision.
    """

    origin: Array
    to_orthonormal: Array
    scale: float
    columns: Array
    counts: Array
    n: int
    quadratic_form: QuadraticForm | None = None
    single_precision: bool = False

    @classmethod
    def from_design(cls, design: Design, origin: Array, *, squares_only: bool = False) -> Self:
        """With ``squares_only`` it is valid only at q=2, where d + 1 rows are sufficient."""
        y, X = design.observed
        fit = design.least_squares
        if squares_only:
            origin = fit.coefficients
            columns = np.diag([np.hypot.reduce(fit.residuals), *np.ones(len(fit.r_factor))])
            counts = np.ones(len(columns))
        else:
            indices, counts = find_distinct_rows(y, X)
            columns = np.vstack([(y - X @ origin)[indices], -fit.q_factor[indices].T]).copy("C")
        # A low power mean is insensitive to outliers and, unlike the median, positive under ties.
        scale = float(np.mean(np.abs(columns[0]) ** 0.25) ** 4)
        columns[0] /= scale
        return cls(origin, fit.r_factor.T / scale, scale, columns, counts, len(y))

    @property
    def row_count(self) -> int:
        """The number of rows that an evaluation reads."""
        return len(self.counts)

    @property
    def from_orthonormal(self) -> Array:
        """The pseudoinverse of ``to_orthonormal``, whatever the units of X's columns."""
        units = np.abs(self.to_orthonormal).max(axis=1, keepdims=True).clip(1e-300)
        return np.linalg.pinv(self.to_orthonormal / units) / units.T

    def to_augmented(self, beta: Array) -> Array:
        augmented = np.ones((len(beta), len(self.columns)))
        np.matmul(beta - self.origin, self.to_orthonormal, out=augmented[:, 1:])
        return augmented

    def compute_residuals(self, beta: Array) -> Array:
        """The residuals over ``scale``, with shape (point, distinct row)."""
        return self.to_augmented(beta) @ self.columns

    def log_norm(self, beta: Array, q: Exponents) -> Array:
        """log v_q(y − Xβ) for each row of ``beta``."""
        if len(beta) == 0:
            return np.empty(0)
        augmented = self.to_augmented(beta)
        log_norms = None
        is_large = len(beta) * self.row_count >= MIN_COMPILED_WORK
        has_powers = np.any(q != 1)  # without any, NumPy's matrix product is as fast
        if is_large and has_powers and self.single_precision and np.max(q) <= MAX_UNSCALED_Q:
            log_norms = self._compute_compiled_log_norms(augmented, q)
        if log_norms is None:
            log_norms = self._compute_log_norms(augmented, q)
        if self.quadratic_form is not None:
            omitted_sums = self.quadratic_form.evaluate(augmented, q)
            log_norms = np.log(np.exp(q * log_norms) + omitted_sums) / q
        return log_norms + np.log(self.scale)

    def _compute_log_norms(self, augmented: Array, q: Exponents) -> Array:
        def evaluate(block: slice) -> Array:
            if self.row_count < MIN_ROW_MAJOR_COUNT:
                residuals = (self.columns.T @ augmented[block].T).T
            else:
                residuals = augmented[block] @ self.columns
            magnitudes = np.abs(residuals, out=residuals)
            return compute_row_log_norms(
                magnitudes, select_exponents(q, block), self.counts, single=self.single_precision
            )

        return map_point_blocks(evaluate, len(augmented), row_count=self.row_count)

    def _compute_compiled_log_norms(self, augmented: Array, q: Exponents) -> Array | None:
        """``None`` if a sum of powers leaves the range of single precision."""
        from lqspherical.numerics.residual_kernel import sum_residual_powers

        exponents = np.full(len(augmented), q, float)
        columns = np.ascontiguousarray(self.columns)

        def evaluate(block: slice) -> Array:
            return sum_residual_powers(augmented[block], columns, self.counts, exponents[block])

        # The loop stores no residuals, so each thread takes one block.
        is_threaded = len(augmented) * columns.size > MIN_THREADED_PRODUCT_COUNT
        block_size = math.ceil(len(augmented) / (get_default_core_count() if is_threaded else 1))
        sums = _map_blocks(evaluate, len(augmented), block_size, is_threaded)
        if sums.min() > MIN_SINGLE_SUM and sums.max() < 1 / MIN_SINGLE_SUM:
            return np.log(sums) / q
        return None

    def count_zero_residuals(self, beta: Array) -> float:
        """The number of rows that lie exactly on the fit ``beta``."""
        return float(self.counts @ (np.abs(self.compute_residuals(beta[None])[0]) < ZERO_RESIDUAL))

    def select_rows(self, is_kept: BoolArray) -> Self:
        columns = self.columns[:, is_kept].copy("C")
        return replace(self, columns=columns, counts=self.counts[is_kept])


def map_point_blocks(
    task: Callable[[slice], Array], point_count: int, *, row_count: int, pass_count: int = 0
) -> Array:
    """Concatenate ``task`` over blocks of points whose residuals fit in the processor's cache.

    A compiled task states its ``pass_count`` over the rows. Large jobs run on threads.
    """
    block_size = MIN_BLOCK_SIZE * max(1, BLOCK_NUMBERS // (MIN_BLOCK_SIZE * row_count))
    work = point_count * row_count
    if pass_count:
        work = point_count * (row_count + PASS_OVERHEAD_ROWS) * pass_count
    is_threaded = work > MIN_THREADED_WORK
    if pass_count and is_threaded:
        block_size = min(block_size, MIN_BLOCK_SIZE * math.ceil(point_count / (4 * MIN_BLOCK_SIZE)))
    return _map_blocks(task, point_count, block_size, is_threaded)


def _map_blocks(
    task: Callable[[slice], Array], point_count: int, block_size: int, is_threaded: bool
) -> Array:
    @np.errstate(all="ignore")
    def run_block(index: int) -> Array:
        return task(slice(index * block_size, (index + 1) * block_size))

    block_count = math.ceil(point_count / block_size)
    return np.concatenate(list(map_in_threads(run_block, block_count, None if is_threaded else 1)))
