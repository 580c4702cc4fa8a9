"""The large-sample normal approximation to the posterior of the spatial median."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from lqspherical.data.arguments import read_number, read_probability
from lqspherical.data.directions import read_directions, read_p
from lqspherical.dirichlet.median.ellipsoid import Ellipsoid
from lqspherical.dirichlet.median.estimate import estimate_median
from lqspherical.dirichlet.median.kernel import validate_dimension
from lqspherical.dirichlet.median.sampling import sample_spatial_median
from lqspherical.dirichlet.rows import Rows, read_rows
from lqspherical.exceptions import InsufficientDataError, UnsupportedDataError
from lqspherical.postprocessing.hotelling import (
    MIN_EIGENVALUE,
    compute_radius_factor,
    describe_insufficient_degrees,
)
from lqspherical.typing import Array, ColumnLike, MissingPolicy, TableLike

#: The largest ratio of the limit's sd to the posterior's. From 50 rows up, under 1% of spherical
#: normal samples exceed it (docs/median.md).
MAX_SD_RATIO = 1.5
#: The rows near the median depend on the covariance, which is iterated; a tuning value.
SMOOTHING_ITERATIONS = 6


@dataclass(frozen=True, eq=False)
class NormalLimit:
    """A normal distribution, from [`median_normal_limit`][lqspherical.median_normal_limit].

    Attributes
    ----------
    mean : ndarray, shape (k,)
        The sample median.
    cov : ndarray, shape (k, k)
        Its sandwich covariance.
    labels : Index
        The names of the coordinates.
    degrees_of_freedom : float
        Those of ``cov``, which is estimated from the rows.
    """

    mean: Array
    cov: Array
    labels: pd.Index
    degrees_of_freedom: float = np.inf

    def ellipsoid(
        self, prob: float = 0.95, *, degrees_of_freedom: float | None = None
    ) -> Ellipsoid:
        """The central region of probability ``prob``, corrected as ``credible_ellipsoid`` is.

        ``degrees_of_freedom=np.inf`` gives the normal distribution's own region.
        """
        from scipy.special import chdtri

        prob = read_probability(prob, "prob")
        k = len(self.mean)
        degrees = self.degrees_of_freedom
        if degrees_of_freedom is not None:
            degrees = read_number(degrees_of_freedom, "degrees_of_freedom")
        reason = describe_insufficient_degrees(k, degrees)
        if reason:
            raise InsufficientDataError(reason)
        radius = np.sqrt(chdtri(k, 1 - prob)) * compute_radius_factor(prob, k, 1.0, degrees)
        return Ellipsoid(
            self.mean, self.cov, float(radius), prob, self.labels, degrees_of_freedom=degrees
        )


def median_normal_limit(
    x: TableLike | Rows,
    *,
    p: float = 2,
    u: ArrayLike | None = None,
    counts: ColumnLike | None = None,
    missing: MissingPolicy = None,
) -> NormalLimit:
    """The normal limit of the posterior as n grows: N(θ̂, Ψ⁻¹ Σ Ψ⁻¹ / n).

    θ̂ is the sample median, Ψ the mean Hessian of ‖xᵢ − θ‖ₚ there, and Σ the covariance of its
    gradients (the Bernstein–von Mises theorem of Bhattacharya and Ghosal). A row within one
    posterior sd of θ̂ counts in Ψ as if it were one sd away, since its Hessian holds only nearer.

    It is an error if the limit is inaccurate: if, along a column or a principal axis, the sd of
    1,000 exact draws is more than 1.5 times its own, or less than 1 / 1.5.

    Parameters
    ----------
    x : array_like or DataFrame, shape (n, k)
        One row an observation, with two or more columns.
    p : float
        The norm, with 1 < p < ∞.
    u : array_like, shape (k,), optional
        The direction of a quantile.
    counts : column name or array_like of int, optional
        How many times each row was observed.
    missing : "drop", optional
        Drop and report incomplete rows. By default they are an error.

    Examples
    --------
    >>> import lqspherical as lq
    >>> setosa = lq.datasets.iris().set_index("species").loc["setosa"]
    >>> lq.median_normal_limit(setosa).ellipsoid(0.95).contains([5.0, 3.4, 1.5, 0.25])
    True
    """
    rows = read_rows(x, counts=counts, missing=missing)
    p = read_p(p)
    if rows.groups or not rows.weights.is_unscaled:
        raise ValueError("The normal limit is for one group, with no survey weights or clusters.")
    k = len(rows.columns)
    row_counts = rows.weights.counts
    direction = read_directions(u, k, p, rows.columns)
    if k == 1 or p == 1:
        raise ValueError(
            "With one column or p=1 the posterior is known: use ExactQuantilePosterior."
        )
    if direction.ndim > 1:
        raise ValueError(f"u must be a single direction, not {len(direction)}.")
    validate_dimension(k, p)
    theta = estimate_median(rows.values, row_counts, direction, p)

    residuals = rows.values - theta
    is_nonzero = residuals.any(axis=1) & (row_counts > 0)
    has_tied_rows = row_counts[~is_nonzero].sum() > 1
    if has_tied_rows or (p < 2 and not residuals[is_nonzero].all()):
        raise UnsupportedDataError(
            "The median equals tied values of x, so there is no normal limit."
        )
    cov = _compute_sandwich(residuals[is_nonzero], row_counts[is_nonzero, None], direction, p)
    limit = NormalLimit(theta, cov, rows.columns, float(row_counts.sum() - 1))
    _validate_normal_approximation(limit, rows, direction, p)
    return limit


def _compute_derivatives(residuals: Array, p: float) -> tuple[Array, Array, Array]:
    """Return each row's norm, its gradient, and its Hessian's diagonal part up to a factor."""
    largest = np.abs(residuals).max(axis=1, keepdims=True)
    distances = largest * np.linalg.norm(residuals / largest, p, axis=1, keepdims=True)
    diagonals = np.abs(residuals / distances) ** (p - 2)
    return distances, diagonals * residuals / distances, diagonals


def _compute_sandwich(residuals: Array, counts: Array, u: Array, p: float) -> Array:
    """Return Ψ⁻¹ Σ Ψ⁻¹ / n, with Ψ smoothed over the width of the posterior."""
    scores = np.sqrt(counts) * (_compute_derivatives(residuals, p)[1] + u)
    smoothed = residuals
    for _ in range(SMOOTHING_ITERATIONS):
        distances, gradients, diagonals = _compute_derivatives(smoothed, p)
        hessian_weights = (p - 1) * counts / distances
        diagonal = (hessian_weights * diagonals).sum(axis=0)
        hessian = np.diag(diagonal) - (hessian_weights * gradients).T @ gradients
        scales = np.sqrt(np.outer(diagonal, diagonal))
        is_degenerate = len(scores) <= len(u) or not scales.all()
        if is_degenerate or np.linalg.eigvalsh(hessian / scales)[0] < MIN_EIGENVALUE:
            raise UnsupportedDataError(
                "x has too few rows, or they are collinear: there is no normal limit."
            )
        influence = np.linalg.solve(hessian, scores.T)
        factor = np.linalg.qr(influence.T, mode="r")
        distances_in_sd = np.linalg.norm(residuals @ np.linalg.pinv(factor), axis=1, keepdims=True)
        smoothed = residuals / np.minimum(distances_in_sd, 1)
        if p < 2:  # the Hessian is infinite where a coordinate is zero: take its mean over ± 2 sd
            half_width = 2 * np.linalg.norm(factor, axis=0)
            equivalent = np.copysign(half_width * (p - 1) ** (1 / (2 - p)), smoothed)
            smoothed = np.where(np.abs(smoothed) < half_width, equivalent, smoothed)
    return influence @ influence.T


def _validate_normal_approximation(limit: NormalLimit, rows: Rows, u: Array, p: float) -> None:
    # Every table of one length gets the same weights, so that its units do not affect the result.
    rng = np.random.default_rng(0)
    idata = sample_spatial_median(rows, p=p, u=u, chains=1, random_seed=rng)
    directions = np.hstack([np.eye(len(u)), np.linalg.eigh(limit.cov).eigenvectors])
    offsets = idata["posterior"]["theta"].to_numpy()[0] - limit.mean
    limit_variances = (directions * (limit.cov @ directions)).sum(axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = np.sqrt(np.abs(limit_variances / (offsets @ directions).var(axis=0)))
        worst_ratio = ratios[np.abs(np.log(ratios)).argmax()]
    if not 1 / MAX_SD_RATIO <= worst_ratio <= MAX_SD_RATIO:
        raise UnsupportedDataError(
            f"The normal limit is inaccurate: in one direction its sd is {worst_ratio:.2g} times "
            "the exact posterior's. That happens with few rows, with rounded values, and with "
            "columns of very different spreads. Use sample_spatial_median, which is exact."
        )
