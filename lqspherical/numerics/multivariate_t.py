"""The multivariate Student t, with a triangular scale that tolerates ill conditioning."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from lqspherical.typing import Array

#: The fit only shapes proposals and preconditioners, so a loose EM tolerance is enough.
MAX_EM_ITERATIONS = 30
EM_WEIGHT_TOLERANCE = 0.03


@dataclass(frozen=True)
class MultivariateT:
    """centre + scale · t, where ``scale`` is upper triangular and t is a standard Student t."""

    centre: Array
    scale: Array
    df: float

    @classmethod
    def of(cls, centre: Array, deviations: Array, df: float) -> Self:
        """The distribution whose scale matrix is the sum of these rows' outer products."""
        # QR of the reversed columns: the matrix itself would square the condition number.
        factor = np.linalg.qr(deviations[:, ::-1], mode="r")
        return cls(centre, factor.T[::-1, ::-1].copy(), df)

    @classmethod
    def fit(cls, points: Array, max_df: float) -> Self:
        """An approximate fit to ``points``, by EM, with at most ``max_df`` degrees of freedom."""
        d = points.shape[1]
        candidates = np.unique(np.minimum([2, 4, 8, 16, 40, 40 + 3 * d], max_df))
        weights = np.ones(len(points))
        for _ in range(MAX_EM_ITERATIONS):
            centre = points[0] + weights @ (points - points[0]) / weights.sum()
            deviations = (points - centre) * np.sqrt(weights / weights.sum())[:, None]
            fit = cls.of(centre, deviations, 1)
            distances = fit.squared_distance(points)
            df = max(
                candidates, key=lambda df: _compute_standard_log_density(distances, df, d).sum()
            )
            previous_weights = weights
            weights = (df + d) / (df + distances)
            if np.abs(weights - previous_weights).mean() < EM_WEIGHT_TOLERANCE:
                break
        return cls(centre, fit.scale, float(df))

    @cached_property
    def inverse_scale(self) -> Array:
        return np.linalg.inv(self.scale)

    @property
    def margin_scales(self) -> Array:
        return np.hypot.reduce(self.scale, axis=1, initial=0)

    def whiten(self, points: Array) -> Array:
        return (points - self.centre) @ self.inverse_scale.T

    def squared_distance(self, points: Array) -> Array:
        whitened = self.whiten(points)
        return np.einsum("ij,ij->i", whitened, whitened)

    def log_density(self, points: Array) -> Array:
        log_det = np.log(np.abs(np.diag(self.scale))).sum()
        return (
            _compute_standard_log_density(self.squared_distance(points), self.df, len(self.centre))
            - log_det
        )

    def whitened_gradient(self, whitened: Array) -> Array:
        """The gradient of the log density in whitened coordinates."""
        kernel = self.df + np.vecdot(whitened, whitened)[:, None]
        return whitened * (-(self.df + len(self.centre)) / kernel)

    def gradient(self, points: Array) -> Array:
        return self.whitened_gradient(self.whiten(points)) @ self.inverse_scale

    def draw(self, size: int, rng: np.random.Generator) -> Array:
        radial_scales = np.sqrt(self.df / rng.chisquare(self.df, (size, 1)))
        return (
            self.centre
            + (radial_scales * rng.standard_normal((size, len(self.centre)))) @ self.scale.T
        )


def _compute_standard_log_density(squared_distance: Array, df: float, d: int) -> Array:
    constant = math.lgamma((df + d) / 2) - math.lgamma(df / 2) - d / 2 * math.log(df * math.pi)
    return constant - (df + d) / 2 * np.log1p(squared_distance / df)
