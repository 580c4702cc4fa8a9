"""The coordinates in which NUTS samples a model. Nothing here changes a posterior.

Each kind of ``Coordinates`` is a PyMC transform that also gives an initial point.
``whitening`` and ``log_scale_whitening`` choose them from the data.
"""

from lqspherical.coordinates.base import Coordinates
from lqspherical.coordinates.coefficients import whitening
from lqspherical.coordinates.levelling import Levelling
from lqspherical.coordinates.maps import Missing, Radial, Whitening
from lqspherical.coordinates.outliers import ModeCoordinates, find_dominant_mode, without_outliers
from lqspherical.coordinates.scale import (
    log_scale_whitening,
    radial,
    radial_if_needed,
    require_plain,
)

__all__ = [
    "Coordinates",
    "Levelling",
    "Missing",
    "ModeCoordinates",
    "Radial",
    "Whitening",
    "find_dominant_mode",
    "log_scale_whitening",
    "radial",
    "radial_if_needed",
    "require_plain",
    "whitening",
    "without_outliers",
]
