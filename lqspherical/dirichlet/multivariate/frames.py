"""The coordinates of the responses in which an affine equivariant median regression is fitted.

A pilot fit starts from least squares, and alternates the residuals' robust scatter with the median
regression in that scatter's frame. Each step is affine equivariant, so the result is too, after any
number of steps. The residuals of the pilot then take the part of the rows of a spatial median.
"""

from dataclasses import dataclass, replace

import numpy as np
from pytensor.tensor.variable import TensorVariable

from lqspherical.dirichlet.median.frames import Frame, select_frame
from lqspherical.dirichlet.multivariate.solve import (
    build_solver,
    compute_residuals,
    compute_start,
    measure_columns,
)
from lqspherical.dirichlet.weights import RowWeights
from lqspherical.dirichlet.whitening import Whitened
from lqspherical.typing import Array

#: The pilot stops when a step changes its fitted values by less than this, in root mean square and
#: in units of the scatter. Both are tuning values, which trade time against the start's effect.
PILOT_TOLERANCE = 1e-3
MAX_PILOT_ITERATIONS = 30


@dataclass(frozen=True)
class ResidualFrame:
    """A ``pilot`` fit of shape (response, coef), and the ``frame`` of its residuals."""

    pilot: Array
    frame: Frame

    def transform[T: (Array, TensorVariable)](self, y: T, X: T) -> T:
        """Return the pilot's residuals in the frame. They are not centered: X may lack a 1."""
        return (y - X @ self.pilot.T) @ self.frame.inverse

    def inverse_transform[T: (Array, TensorVariable)](self, beta: T) -> T:
        """Return the fit to y, from a fit to ``transform(y, X)`` over (..., response, coef)."""
        return self.pilot + self.frame.edges.T @ beta

    @property
    def center(self) -> Array:
        """The frame's origin, in the coordinates of ``transform``."""
        return self.frame.origin @ self.frame.inverse


def build_residual_frame(data: Whitened, row_weights: RowWeights, p: float) -> ResidualFrame:
    """Return the frame of the pilot fit's residuals, for the norm p."""
    no_tilt = np.zeros(data.y.shape[1])
    _, spreads = measure_columns(data.y)

    def fit_frame(pilot: Array, norm: float) -> ResidualFrame:
        residuals = np.ascontiguousarray(compute_residuals(data, pilot, spreads).T)
        frame = select_frame(residuals, row_weights, no_tilt, norm, affine=True)
        assert frame is not None
        return ResidualFrame(pilot, frame)

    pilot = compute_start(data)
    for _ in range(MAX_PILOT_ITERATIONS):
        current = fit_frame(pilot, 2)
        transformed = replace(data, y=current.transform(data.y, data.X))
        step = build_solver(transformed, no_tilt, 2).beta
        pilot = current.inverse_transform(step)
        if data.weights @ np.sum((data.X @ step.T) ** 2, axis=1) < PILOT_TOLERANCE**2:
            break
    return fit_frame(pilot, p)
