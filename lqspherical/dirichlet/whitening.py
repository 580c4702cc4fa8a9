"""Coordinates in which a design's columns are orthonormal, whatever their units and offsets."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lqspherical.data.least_squares import decompose_r_factor
from lqspherical.typing import Array

EPSILON = float(np.finfo(float).eps)
#: Column norms within this factor of 1 can be squared without overflow or underflow.
MAX_GRAM_NORM = 1e100
#: The Gram matrix squares the condition number. Above this eigenvalue, six digits remain.
MIN_GRAM_EIGENVALUE = 1e-10
#: A residual below this fraction of the fitted values is rounding error: 45 machine epsilons.
RESIDUAL_TOLERANCE = 1e-14
#: Near q=1 many residuals are tiny but not zero. Their scale is kept above this fraction of the
#: largest residual or of the response's spread; a tuning value.
MIN_RELATIVE_SCALE = 1e-3


class CollinearityError(ValueError):
    """X lacks full rank. The argument is the index, or the name, of a redundant column."""

    def __str__(self) -> str:
        return (
            "X lacks full rank, so the fit is not unique: among the rows with positive weight, the "
            f"column {self.args[0]!r} is a linear combination of those before it. Drop a column."
        )


@dataclass(frozen=True)
class Whitened:
    """A weighted regression, with a basis of X's columns that is orthonormal in weighted mean.

    Attributes
    ----------
    y, X
        The response and the design matrix.
    weights
        The rows' weights, which are positive and sum to 1.
    transform
        The matrix that maps X to the basis: ``columns`` = (X · ``transform``)ᵀ.
    column_scales
        The root mean square of each column of X.
    rounding_tolerance
        The relative rounding error of ``columns``.
    """

    y: Array
    X: Array
    weights: Array
    transform: Array
    column_scales: Array
    rounding_tolerance: float

    @cached_property
    def columns(self) -> Array:
        """The basis, of shape (d, n)."""
        return self.transform.T @ self.X.T

    def solve_least_squares(self) -> Array:
        """Return the weighted least-squares coefficients, which are a projection in this basis."""
        return self.transform @ ((self.weights * self.y) @ self.X @ self.transform)

    def compute_residuals(self, beta: Array) -> tuple[Array, float]:
        """Return y − Xβ, and a scale for it that ignores outliers and exactly fitted rows."""
        residuals = self.y - self.X @ beta
        sizes = np.abs(residuals)
        max_size = float(sizes.max())
        rounding = RESIDUAL_TOLERANCE * (self.column_scales @ np.abs(beta))
        scale = _compute_lower_quartile(sizes[sizes > rounding]) or max_size
        min_scale = np.clip(
            MIN_RELATIVE_SCALE * max_size,
            RESIDUAL_TOLERANCE * self._response_spread,
            MIN_RELATIVE_SCALE * self._response_spread,
        )
        return residuals, max(scale, float(min_scale)) or 1.0

    @cached_property
    def _response_spread(self) -> float:
        deviations = np.abs(self.y - _compute_lower_quartile(self.y.copy()))
        return _compute_lower_quartile(deviations[deviations > 0])


def compute_nonzero_median(sizes: Array) -> float:
    """Return the upper median of the positive ``sizes``, or 0 if there are none."""
    positive = sizes[sizes > 0]
    if not len(positive):
        return 0.0
    positive.partition(len(positive) // 2)
    return float(positive[len(positive) // 2])


def _compute_lower_quartile(values: Array) -> float:
    """Return the lower quartile, or 0 for no values. ``values`` is reordered in place."""
    if not len(values):
        return 0.0
    values.partition(len(values) // 4)
    return float(values[len(values) // 4])


def whiten(y: Array, X: Array, weights: Array) -> Whitened:
    """Whiten by the Gram matrix, which is fast, or by QR if that overflows or loses digits."""
    weights = weights / weights.max()
    total = weights.sum()
    rows = X if total == len(X) else X * np.sqrt(weights)[:, None]
    with np.errstate(all="ignore"):
        gram = rows.T @ rows
    norms = np.sqrt(gram.diagonal())
    eigenvalues = np.zeros(1)
    if norms.min() > 1 / MAX_GRAM_NORM and norms.max() < MAX_GRAM_NORM:
        eigenvalues, axes = np.linalg.eigh(gram / norms / norms[:, None])
    if eigenvalues[0] < MIN_GRAM_EIGENVALUE:
        decomposition = decompose_r_factor(np.linalg.qr(rows, mode="r"))
        if decomposition.dependent_column is not None:
            raise CollinearityError(decomposition.dependent_column)
        norms = decomposition.column_norms
        eigenvalues = decomposition.singular_values**2
        axes = decomposition.right_vectors.T
    scales = norms / total**0.5
    transform = axes / np.sqrt(eigenvalues) / scales[:, None]
    rounding_tolerance = EPSILON / float(eigenvalues.min()) ** 0.5
    return Whitened(y, X, weights / total, transform, scales, rounding_tolerance)
