"""A quadratic form whose matrix depends smoothly on the exponent q."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.polynomial import chebyshev

from lqspherical.typing import Array

#: One q for all points, or one for each.
type Exponents = float | Array


@dataclass(frozen=True)
class ExponentRange:
    """The q within ``radius`` of ``center``. One node and a radius of 0 stand for a fixed q."""

    center: float
    radius: float = 0.0
    node_count: int = 1

    @property
    def nodes(self) -> Array:
        """The Chebyshev points of the range."""
        return self.center + self.radius * chebyshev.chebpts1(self.node_count)

    def compute_basis(self, q: Exponents) -> Array:
        """The Chebyshev polynomials over (point, degree), at the nearest q of the range."""
        positions = np.clip((q - self.center) / (self.radius or 1), -1, 1)
        return chebyshev.chebvander(positions, self.node_count - 1)


@dataclass(frozen=True)
class QuadraticForm:
    """a·M(q)·a, where M is the Chebyshev series with the symmetric matrices ``coefficients``."""

    q_range: ExponentRange
    coefficients: Array

    @classmethod
    def interpolate(cls, q_range: ExponentRange, matrices: Array) -> Self:
        """The series that equals ``matrices`` at the nodes of ``q_range``."""
        inverse = np.linalg.inv(q_range.compute_basis(q_range.nodes))
        return cls(q_range, np.tensordot(inverse, matrices, 1))

    def compute_matrices(self, q: Exponents) -> Array:
        """M(q) over (point, row, column). A single q counts as one point."""
        return np.tensordot(self.q_range.compute_basis(q), self.coefficients, 1)

    def multiply(self, points: Array, q: Exponents) -> Array:
        """M(q)·a, for each row a of ``points``."""
        weights = self.q_range.compute_basis(q).T[:, :, None]
        return np.sum(weights * (points @ self.coefficients), axis=0)

    def evaluate(self, points: Array, q: Exponents) -> Array:
        return np.vecdot(self.multiply(points, q), points)

    def differentiate(self) -> Self:
        """The derivative in q. The range must not be a single value."""
        derivative = chebyshev.chebder(self.coefficients, scl=1 / self.q_range.radius)
        return type(self)(self.q_range, np.pad(derivative, [(0, 1), (0, 0), (0, 0)]))
