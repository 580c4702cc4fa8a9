"""The value of q at which ties are judged, when q has several values or a prior."""

import numpy as np
from numpy.typing import ArrayLike

from lqspherical.data.design import Design
from lqspherical.marginal.exponent import ReciprocalQPrior
from lqspherical.numerics.lq import compute_row_log_norms, log_c_reciprocal_q
from lqspherical.typing import Array

#: A continuous prior of q is represented by this many of its quantiles.
_CANDIDATE_COUNT = 40
#: Its extreme candidates leave this prior probability in each tail.
_TAIL_PROBABILITY = 1e-6


def list_exponents(q: ArrayLike | ReciprocalQPrior) -> Array:
    if isinstance(q, ReciprocalQPrior):
        levels = (np.arange(_CANDIDATE_COUNT) + 0.5) / _CANDIDATE_COUNT
        levels = np.r_[_TAIL_PROBABILITY, levels, 1 - _TAIL_PROBABILITY]
        reciprocals = q.distribution.ppf(levels).round(4)  # so that 1/q can be 0
        with np.errstate(divide="ignore"):
            return 1 / reciprocals
    exponents = np.unique(np.asarray(q, float))
    if len(exponents) <= _CANDIDATE_COUNT:
        return exponents
    return np.quantile(exponents, np.linspace(0, 1, _CANDIDATE_COUNT), method="nearest")


def select_exponent(design: Design, exponents: Array, residuals: Array | None = None) -> float:
    """The q with the highest exact-data density, at ``residuals`` or at a few simple fits."""
    if len(exponents) == 1:
        return float(exponents[0])
    y = design.observed[0]
    # At large q, responses with a bounded range favor the constant fit at their midrange.
    candidates = [design.least_squares.residuals, y - (y.min() + y.max()) / 2]
    if residuals is not None:
        candidates.append(residuals)
    magnitudes = np.abs(candidates)
    row_count = magnitudes.shape[1]
    log_norms = np.array([compute_row_log_norms(magnitudes, q).min() for q in exponents])
    log_densities = log_c_reciprocal_q(row_count, 1 / exponents) - row_count * log_norms
    return float(exponents[log_densities.argmax()])
