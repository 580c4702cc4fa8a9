"""The default rule for tied responses that were not declared as rounded or censored.

Equation 16 is for exact values. Except at q=2, ties make its intervals too narrow or move them
(Fernández and Steel, 1998). Where a 95% interval would then cover under 90%, the call raises
``TiedDataError``. The harm is predicted in two ways:

- for rounding, from the fraction of rows that are tied on one fit, by a table from a simulation;
- for a pile-up at a limit, from normal approximations of the posteriors with and without censoring.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from lqspherical.data.design import Design
from lqspherical.data.reader import read_design
from lqspherical.exceptions import (
    MultimodalPosteriorError,
    TiedDataError,
)
from lqspherical.marginal.exponent import ReciprocalQPrior
from lqspherical.marginal.interval.exponents import list_exponents, select_exponent
from lqspherical.marginal.interval.pile_up import find_harmful_limits, find_harmful_step
from lqspherical.marginal.interval.rounding import find_harmful_rounding
from lqspherical.marginal.interval.thresholds import (
    MIN_COVERAGE,
)
from lqspherical.numerics.blas import limit_blas_threads


@limit_blas_threads()
def validate_exact_response(
    design: Design, q: ArrayLike | ReciprocalQPrior = 2, *, nu: float | None = None
) -> None:
    """Raise ``TiedDataError`` if ties would make a 95% interval cover under 90%.

    A design with a ``resolution`` always passes, as does least squares: q=2 without censoring.

    Parameters
    ----------
    design
        The data.
    q
        One exponent, or several or a prior, of which the one that fits best is used.
    nu
        The degrees of freedom of Student-t errors, in place of ``q``.
    """
    exponents = list_exponents(q)
    is_least_squares = design.bounds is None and nu is None and np.all(exponents == 2)
    if design.resolution is not None or is_least_squares:
        return
    y, X = design.observed
    if len(y) <= X.shape[1] + 1:  # too few residuals to be tied
        return
    if design.bounds is None:
        design.require_proper(flat_prior=False)
    if np.ptp(y) == 0:
        return
    limits = None
    if not design.has_declared_bounds:
        limits = find_harmful_limits(design, exponents, nu)
    rounding = find_harmful_rounding(design, exponents, nu)
    if rounding is not None:
        step: float | None = rounding.step
    elif limits is not None:
        step = find_harmful_step(read_design(design, censor_limits=limits), exponents, nu)
    else:
        step = find_harmful_step(design, exponents, nu)
    if step is None and limits is None:
        return

    causes = []
    arguments = []
    if step is not None:
        causes.append(f"is rounded to a step of {step:.10g}")
        arguments.append(f"resolution={step:.10g}")
    if limits is not None:
        values = " and ".join(f"{limit:.10g}" for limit in limits if limit is not None)
        causes.append(f"piles up at the limit {values}")
        arguments.append(f"censor_limits={limits}")
    if nu is not None:
        errors = f"Student errors with nu={nu:.3g}"
    else:
        errors = f"q={rounding.q if rounding else select_exponent(design, exponents):.3g}"
    raise TiedDataError(
        f"{design.label} {' and '.join(causes)}. Treating its tied values as exact would make a "
        f"95% interval cover under {MIN_COVERAGE:.0%} with {errors}. Pass {', '.join(arguments)}; "
        "or resolution=0 if the values are exact."
    )


@limit_blas_threads()
def validate_declared_resolution(design: Design, q: ArrayLike | ReciprocalQPrior) -> None:
    """Raise ``MultimodalPosteriorError`` if q < 1 and heavy ties have cells that do not adjoin.

    Each tied fit is then a narrow mode of the interval posterior, which its sampler could miss.
    """
    exponents = list_exponents(q)
    if design.resolution is None or exponents.min() >= 1:
        return
    rounding = find_harmful_rounding(design, exponents, None)
    if rounding and rounding.q < 1 and rounding.step > 1.5 * design.resolution.max():
        raise MultimodalPosteriorError(
            f"{design.label} is heavily tied on a grid of step {rounding.step:.10g}, but has "
            f"resolution={design.resolution.max():g}. At q={rounding.q:.3g} the posterior then "
            f"has separate narrow modes. Pass resolution={rounding.step:.10g}, or use q >= 1."
        )


def declare_exact(design: Design) -> Design:
    """The design with ``resolution=0`` if it has none, so that a refit skips the default rule."""
    if design.resolution is not None:
        return design
    return replace(design, resolution=np.zeros(len(design.y)))
