"""The interface through which a bootstrap posterior corrects or withholds its intervals.

The Bayesian bootstrap is too narrow for a function of the coefficients that few rows or clusters
determine. Each function is therefore assessed by itself.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from lqspherical.typing import Array


class Assessment(NamedTuple):
    """The small-sample correction for each of several linear functions of the coefficients.

    A limit is the quantile of the draws at the normal score ±scale·t, where t is the Student-t
    quantile: the expanded percentile interval (Hesterberg, 2015).

    Attributes
    ----------
    scale
        The ratio of the function's standard error to the sd of its draws.
    degrees_of_freedom
        Those of the Student t, which may be infinite.
    reasons
        Why the data support no interval; an empty string where they support one.
    """

    scale: Array
    degrees_of_freedom: Array
    reasons: Sequence[str]


class Calibration(Protocol):
    """Linear functions are given by ``weights`` of shape (function, level, coef).

    The second axis has length 1 for a single fit, and indexes the responses if there are several.
    """

    def assess(self, weights: Array) -> Assessment:
        """Return the correction of each function."""

    def compute_tail_probability(self, weights: Array, draws: Array) -> tuple[float, str]:
        """Test that all the functions are 0, from their draws of shape (draw, function).

        Returns the corrected tail probability and an empty string, or NaN and the reason.
        """
