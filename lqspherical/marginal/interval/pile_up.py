"""Whether ignoring a pile-up at a limit, or the rounding of censored data, is harmful."""

from collections.abc import Callable

import numpy as np

from lqspherical.data.design import Design
from lqspherical.data.reader import read_design
from lqspherical.data.rounding import infer_censor_limits, infer_resolution
from lqspherical.exceptions import (
    UnsupportedDataError,
)
from lqspherical.marginal.interval.approximation import continue_to_q, initialize_approximation
from lqspherical.marginal.interval.data import IntervalRows, validate_rows
from lqspherical.marginal.interval.exponents import select_exponent
from lqspherical.marginal.interval.likelihood import IntervalLikelihood, StudentFamily
from lqspherical.marginal.interval.thresholds import (
    MIN_COVERAGE,
)
from lqspherical.typing import Array

#: A pile-up is judged at the nearest q in this range, where a normal approximation holds.
_NORMAL_Q_RANGE = (1.0, 8.0)


def find_harmful_limits(
    design: Design, exponents: Array, nu: float | None
) -> tuple[float | None, float | None] | None:
    """The limits of a pile-up, if ignoring them would make some interval miss too often."""
    limits = infer_censor_limits(design.raw_response)
    if limits == (None, None):
        return None
    q = 2.0 if nu is not None else select_exponent(design, exponents)
    if nu is None and q == 2:
        return None
    is_harmful = _is_omission_harmful(
        design, lambda: read_design(design, censor_limits=limits), q, nu
    )
    return limits if is_harmful else None


def find_harmful_step(design: Design, exponents: Array, nu: float | None) -> float | None:
    """The step of a censored response, if ignoring it would make some interval miss too often.

    A rounded value at a limit reaches half a step past it. Without the step every censored row is
    displaced by that much, which is a bias at every q and every n.
    """
    if design.bounds is None or not design.bounds.is_censored.any():
        return None
    step = infer_resolution(design.raw_response[design.bounds.is_exact])
    if not step:
        return None
    q = 2.0 if nu is not None else select_exponent(design, exponents)

    def declare_step() -> Design:
        return read_design(design, resolution=step, allow_bounds=True)

    return step if _is_omission_harmful(design, declare_step, q, nu) else None


def _is_omission_harmful(
    design: Design, declare_bounds: Callable[[], Design], q: float, nu: float | None
) -> bool:
    """Whether some coefficient's interval under ``design`` covers under ``MIN_COVERAGE``.

    Its coverage is its probability under the posterior of the design from ``declare_bounds``.
    """
    from scipy.special import ndtr, ndtri

    try:
        designs = [design, declare_bounds()]
        tables = [IntervalRows.from_design(candidate) for candidate in designs]
        for rows, candidate in zip(tables, designs, strict=True):
            validate_rows(rows, candidate, None)
    except UnsupportedDataError:
        # The declaration is no remedy: the posterior is improper, as for a response with two
        # values, or the transformation of the response has no direction.
        return False

    student = None if nu is None else StudentFamily(nu)
    means = []
    sds = []
    for rows in tables:
        initial = initialize_approximation(IntervalLikelihood(rows, student))
        approximation = continue_to_q(initial, float(np.clip(q, *_NORMAL_Q_RANGE)))
        means.append(approximation.target.origin[:-1])
        sds.append(np.linalg.norm(approximation.scale[:-1], axis=1))
    bias = means[0] - means[1]
    radius = ndtri(0.975) * sds[0]
    coverages = ndtr((bias + radius) / sds[1]) - ndtr((bias - radius) / sds[1])
    return bool(coverages.min() < MIN_COVERAGE)
