"""The least-squares fit, and the numerical rank of a design matrix.

With X = QR, the coefficients solve Rβ = Qᵀy, followed by iterative refinement in working precision
(Björck, Numerical Methods for Least Squares Problems, 1996, chapter 2). The rank comes from the
SVD of R after its columns are scaled to unit length, so that it does not depend on their units.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lqspherical.typing import Array

#: Relative singular values below this are zero. It is about 500 machine epsilons, a tuning value:
#: lower admits columns that are dependent up to rounding, higher rejects polynomial designs.
RANK_TOLERANCE = 1e-13
#: Entries of a unit null vector below this are rounding error. A tuning value.
NULL_VECTOR_TOLERANCE = 1e-9
#: One solve and two refinements, which recover the digits that a large offset in y cancels.
SOLVE_COUNT = 3


class ScaledSVD(NamedTuple):
    """R / ``column_norms`` = ``left_vectors`` · diag(``singular_values``) · ``right_vectors``.

    A zero column has a norm of 1 here. ``dependent_column`` is the position of the first column
    that is a linear combination of those before it, or ``None`` at full rank.
    """

    column_norms: Array
    left_vectors: Array
    singular_values: Array
    right_vectors: Array
    rank: int
    dependent_column: int | None


@dataclass(frozen=True)
class LeastSquares:
    """The fit to the observed rows, with X = QR.

    At full rank ``dependent_column`` is ``None``. Otherwise ``inverse_r`` is ``None``, and the rows
    of ``null_space`` span the vectors b with Xb = 0.
    """

    coefficients: Array
    residuals: Array
    q_factor: Array
    r_factor: Array
    inverse_r: Array | None
    null_space: Array
    dependent_column: int | None = None


def decompose_r_factor(r_factor: Array) -> ScaledSVD:
    """Compute the SVD and the rank of a matrix from the R of its QR decomposition."""
    column_count = r_factor.shape[1]
    column_norms = np.hypot.reduce(r_factor, axis=0, initial=0)
    column_norms[column_norms == 0] = 1
    scaled = r_factor / column_norms
    left, singular_values, right = np.linalg.svd(scaled)
    rank = int(np.sum(singular_values > RANK_TOLERANCE * singular_values[0]))
    dependent_column = None
    if rank < column_count:
        pivots = np.zeros(column_count)
        pivots[: len(singular_values)] = np.abs(scaled.diagonal())
        dependent_column = int(np.argmax(pivots <= max(pivots.min(), RANK_TOLERANCE)))
    return ScaledSVD(column_norms, left, singular_values, right, rank, dependent_column)


def fit_least_squares(y: Array, X: Array) -> LeastSquares:
    """Fit ``y`` of shape (n,) or (n, k) on ``X`` of shape (n, d), whatever its rank."""
    q_factor, r_factor = np.linalg.qr(X)
    svd = decompose_r_factor(r_factor)
    rank = svd.rank
    inverse_r = None
    if rank == X.shape[1]:
        inverse_r = np.triu(np.linalg.inv(r_factor))
        pseudoinverse = inverse_r
    else:
        right = svd.right_vectors[:rank].T / svd.singular_values[:rank]
        pseudoinverse = right @ svd.left_vectors[:, :rank].T / svd.column_norms[:, None]

    coefficients = np.zeros((X.shape[1], *y.shape[1:]))
    residuals = y
    for _ in range(SOLVE_COUNT):
        coefficients = coefficients + pseudoinverse @ (q_factor.T @ residuals)
        residuals = y - X @ coefficients

    null_vectors = svd.right_vectors[rank:]
    null_vectors = np.where(np.abs(null_vectors) > NULL_VECTOR_TOLERANCE, null_vectors, 0)
    return LeastSquares(
        coefficients=coefficients,
        residuals=residuals,
        q_factor=q_factor,
        r_factor=r_factor,
        inverse_r=inverse_r,
        null_space=null_vectors / svd.column_norms,
        dependent_column=svd.dependent_column,
    )
