"""Joint regions and tests from draws, with Hotelling's correction for an estimated covariance.

Let D² be the squared Mahalanobis distance in the draws' covariance, in k dimensions. If that
covariance is an estimate with ν degrees of freedom, the true value's D² follows Hotelling's
T²(k, ν) = νk / (ν − k + 1) · F(k, ν − k + 1), whereas the draws' own D² is nearly χ²(k). So each
quantile of the draws' D² is multiplied by the ratio of those two distributions' quantiles.
"""

import numpy as np

from lqspherical.typing import Array

#: The least denominator degrees of freedom of the F distribution, ν − k + 1.
MIN_RESIDUAL_DEGREES_OF_FREEDOM = 2.0
#: A correlation matrix with a smaller eigenvalue has lost three quarters of its digits.
MIN_EIGENVALUE = 1e-12


def describe_insufficient_degrees(dimension: int, degrees_of_freedom: float) -> str:
    """Return the reason why there is no joint region, or an empty string if there is one."""
    required = dimension - 1 + MIN_RESIDUAL_DEGREES_OF_FREEDOM
    if round(degrees_of_freedom, 6) >= required:
        return ""
    return (
        f"A joint region in {dimension} dimensions requires a covariance with {required:g} degrees "
        f"of freedom, but the rows or clusters give {degrees_of_freedom:.1f}."
    )


def compute_mahalanobis_distances(offsets: Array, cholesky_factor: Array) -> Array:
    """Return the distance of each offset, over the last axis."""
    return np.linalg.norm(offsets @ np.linalg.inv(cholesky_factor).T, axis=-1)


def is_singular(covariance: Array) -> bool:
    """Return whether a covariance matrix is singular, whatever its coordinates' units."""
    sd = np.sqrt(np.diag(covariance))
    if not sd.all():
        return True
    return bool(np.linalg.eigvalsh(covariance / sd / sd[:, None])[0] < MIN_EIGENVALUE)


def compute_radius_factor(
    probability: Array | float, dimension: int, scale: float, degrees_of_freedom: float
) -> Array:
    """Return the factor on the radius of the region with this probability."""
    from scipy.special import chdtri, fdtri

    if np.isinf(degrees_of_freedom):
        return np.full(np.shape(probability), scale)
    residual_degrees = degrees_of_freedom - dimension + 1
    f_quantile = fdtri(dimension, residual_degrees, probability)
    hotelling_quantile = degrees_of_freedom * dimension / residual_degrees * f_quantile
    return scale * np.sqrt(hotelling_quantile / chdtri(dimension, 1 - probability))


def compute_normal_tail_probability(
    distances: Array, dimension: int, degrees_of_freedom: float
) -> Array:
    """Return the probability that Hotelling's T² exceeds each squared distance."""
    from scipy.special import chdtrc, fdtrc

    if np.isinf(degrees_of_freedom):
        return chdtrc(dimension, distances**2)
    residual_degrees = degrees_of_freedom - dimension + 1
    f_statistics = distances**2 * residual_degrees / (degrees_of_freedom * dimension)
    return fdtrc(dimension, residual_degrees, f_statistics)


def compute_tail_fraction(
    distances: Array,
    draw_distances: Array,
    dimension: int,
    scale: float,
    degrees_of_freedom: float,
) -> Array:
    """Return the fraction of the corrected ``draw_distances`` that exceed each of ``distances``."""
    draw_count = len(draw_distances)
    probabilities = (np.arange(draw_count) + 0.5) / draw_count
    factors = compute_radius_factor(probabilities, dimension, scale, degrees_of_freedom)
    corrected = np.sort(np.sort(draw_distances) * factors)
    return (draw_count - np.searchsorted(corrected, distances, side="right")) / draw_count


def compute_joint_tail_probability(
    draws: Array, scale: float, degrees_of_freedom: float
) -> tuple[float, str]:
    """Test that k quantities are all zero, from their draws over (draw, k).

    Returns the tail probability and an empty string, or NaN and the reason why there is none.
    """
    dimension = draws.shape[1]
    reason = describe_insufficient_degrees(dimension, degrees_of_freedom)
    if reason:
        return np.nan, reason
    center = draws[0] + (draws - draws[0]).mean(axis=0)
    covariance = np.atleast_2d(np.cov(draws - center, rowvar=False))
    if is_singular(covariance):
        return np.nan, "The draws have a singular covariance, as when most responses are tied."
    factor = np.linalg.cholesky(covariance)
    distance = compute_mahalanobis_distances(center, factor)
    draw_distances = compute_mahalanobis_distances(draws - center, factor)
    fraction = compute_tail_fraction(distance, draw_distances, dimension, scale, degrees_of_freedom)
    return float(fraction), ""
