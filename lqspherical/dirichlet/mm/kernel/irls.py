"""Local optima of a robust regression, by iteratively reweighted least squares (IRLS).

With u a residual divided by a cutoff, there are two pairs of a bounded function ρ and a weight:

- Tukey's bisquare has ρ(u) = 1 − (1 − u²)³ and the weight (1 − u²)², with |u| clipped at 1.
- The Student t has ρ(u) = u² / (1 + u²) and the weight 1 / (1 + u²), with the cutoff σ√ν. Its
  likelihood equations are Σ weight · r · x = 0 and mean ρ = 1 / (ν + 1).
"""

from typing import NamedTuple

import numpy as np

from lqspherical.dirichlet.mm.kernel.least_squares import (
    RegressionArrays,
    compute_residuals,
    solve_weighted_step,
    subtract_multiple,
)
from lqspherical.numerics.numba_utils import vectorised
from lqspherical.numerics.products import compute_dot
from lqspherical.typing import Array

#: The response has a typical size of 1, so a smaller cutoff is rounding error.
MIN_CUTOFF = 2.0**-52
#: Step doubling crosses the range of float64 in 11 iterations, and bisection needs 60 more.
MAX_SCALE_ITERATIONS = 100
#: Newton's method squares the error, so a last step of this size leaves an error of about 1e-12.
SCALE_STEP_TOLERANCE = 1e-6


class ScaleEquation(NamedTuple):
    """Σ wᵢ ρ(rᵢ / cutoff) = ``mean_loss``, for the Student t's ρ or for the bisquare."""

    mean_loss: float
    is_student: bool


@vectorised
def _compute_loss_and_slope(
    residuals: Array, weights: Array, cutoff: float, is_student: bool
) -> tuple[float, float]:
    """Σ wᵢ ρ(rᵢ / cutoff), and minus its derivative in log cutoff."""
    inverse_cutoff = 1 / cutoff
    loss = 0.0
    slope = 0.0
    if is_student:
        for i in range(len(residuals)):
            complement = 1 / (1 + (residuals[i] * inverse_cutoff) ** 2)
            loss += weights[i] * (1 - complement)
            slope += weights[i] * (1 - complement) * complement
        return loss, 2 * slope
    for i in range(len(residuals)):
        square = min((residuals[i] * inverse_cutoff) ** 2, 1.0)
        complement = 1 - square
        loss += weights[i] * (1 - complement * complement * complement)
        slope += weights[i] * square * complement * complement
    return loss, 6 * slope


@vectorised
def solve_cutoff(residuals: Array, weights: Array, equation: ScaleEquation, start: float) -> float:
    """Solve the scale equation by Newton's method in log cutoff, safeguarded by bisection."""
    log_minimum = np.log(MIN_CUTOFF)
    log_cutoff = np.log(start)
    lower = -np.inf
    upper = np.inf
    max_step = 1.0
    for _ in range(MAX_SCALE_ITERATIONS):
        cutoff = np.exp(log_cutoff)
        loss, slope = _compute_loss_and_slope(residuals, weights, cutoff, equation.is_student)
        if loss > equation.mean_loss:
            lower = log_cutoff
        else:
            upper = log_cutoff
        if upper <= log_minimum:
            return MIN_CUTOFF
        step = (loss - equation.mean_loss) / (slope + 1e-300)
        log_cutoff += min(max(step, -max_step), max_step)
        if abs(step) < SCALE_STEP_TOLERANCE:
            break
        if not lower < log_cutoff < upper:
            log_cutoff = (lower + upper) / 2
        max_step *= 2
    return np.exp(log_cutoff)


@vectorised
def _solve_irls_step(
    data: RegressionArrays, residuals: Array, cutoff: float, is_student: bool
) -> Array:
    inverse_cutoff = 1 / cutoff
    weights = np.empty(len(residuals))
    if is_student:
        for i in range(len(residuals)):
            weights[i] = data.weights[i] / (1 + (residuals[i] * inverse_cutoff) ** 2)
    else:
        for i in range(len(residuals)):
            complement = 1 - min((residuals[i] * inverse_cutoff) ** 2, 1.0)
            weights[i] = data.weights[i] * complement * complement
    return solve_weighted_step(data.columns, residuals, weights)


# Alternate between the scale equation and an IRLS step. For the bisquare this never increases the
# cutoff, which the S-estimate minimizes: Salibián-Barrera and Yohai (2006), Journal of
# Computational and Graphical Statistics 15, 414–427. For the Student t it never decreases the
# likelihood: it is the ECME algorithm of Liu and Rubin (1994), Biometrika 81, 633–648.
@vectorised
def refine_fits(
    data: RegressionArrays, fits: Array, equation: ScaleEquation, max_steps: int, tolerance: float
) -> Array:
    """Improve each row of ``fits`` in place, and return their cutoffs.

    A fit stops after ``max_steps``, or after a step shorter than ``tolerance`` times its cutoff.
    """
    cutoffs = np.empty(len(fits))
    for index in range(len(fits)):
        residuals = compute_residuals(data, fits[index])
        start = 1.0
        if index > 0 and cutoffs[index - 1] < np.inf:
            start = cutoffs[index - 1]
        cutoff = solve_cutoff(residuals, data.weights, equation, start)
        for _ in range(max_steps):
            step = _solve_irls_step(data, residuals, cutoff, equation.is_student)
            subtract_multiple(fits[index], -1.0, step)
            residuals = compute_residuals(data, fits[index])
            cutoff = solve_cutoff(residuals, data.weights, equation, cutoff)
            if _is_negligible(step, fits[index], tolerance * cutoff):
                break
        cutoffs[index] = cutoff
    return cutoffs


# The MM-estimate is the local minimum of the bisquare loss, at a fixed cutoff, that IRLS reaches
# from the S-estimate: Yohai (1987), Annals of Statistics 15, 642–656.
@vectorised
def run_mm_step(
    data: RegressionArrays, beta: Array, cutoff: float, max_steps: int, tolerance: float
) -> bool:
    """Improve ``beta`` in place, and return whether it converged as in ``refine_fits``."""
    for _ in range(max_steps):
        step = _solve_irls_step(data, compute_residuals(data, beta), cutoff, False)
        subtract_multiple(beta, -1.0, step)
        if _is_negligible(step, beta, tolerance * cutoff):
            return True
    return False


@vectorised
def _is_negligible(step: Array, beta: Array, tolerance: float) -> bool:
    """Whether the step is shorter than ``tolerance``, or within the rounding error of ``beta``."""
    rounding_error = 4 * MIN_CUTOFF * np.sqrt(compute_dot(beta, beta))
    return compute_dot(step, step) <= max(tolerance, rounding_error) ** 2
