"""The marginal density of β under the interval likelihood, and the joint mode."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from lqspherical.exceptions import NotConverged, UnsupportedDataError
from lqspherical.marginal.interval.approximation import NormalApproximation
from lqspherical.marginal.interval.likelihood import IntervalLikelihood
from lqspherical.priors import CoefficientPrior
from lqspherical.typing import Array, BoolArray

#: log τ is sought within this distance of minus the log spread of the data.
_LOG_TAU_RADIUS = 60.0
#: Each bisection halves a range of 2·``_LOG_TAU_RADIUS``, which ends at about 1e-8.
_BISECTION_COUNT = 34
#: The integral omits the range where the log integrand is this far below its maximum.
_NEGLIGIBLE_LOG_RATIO = 20.0
_GAUSS_NODE_COUNT = 32

#: The step of central differences, in posterior sds.
_DIFFERENCE_STEP = 1e-4
#: The mode has converged when a restart raises the log density by less than this.
_MODE_TOLERANCE = 1e-6
_MAX_RESTARTS = 20


def compute_log_marginal_density(
    likelihood: IntervalLikelihood, prior: CoefficientPrior | None, q: float, beta: Array
) -> Array:
    """log p(β) + log ∫ likelihood(β, τ) d log τ, for each row of ``beta``.

    The integrand has one mode. Bisection finds it and the two ends of its range, which include
    the discontinuity at q = ∞, and a Gauss-Legendre rule covers each side.
    """

    def evaluate(log_tau: Array) -> Array:
        return likelihood.evaluate(beta, log_tau, np.full(len(beta), 1 / q)).log_likelihood

    def is_increasing(log_tau: Array) -> BoolArray:
        values = likelihood.evaluate(beta, log_tau, np.full(len(beta), 1 / q), with_gradient=True)
        return np.isfinite(values.log_likelihood) & (values.log_tau_gradient > 0)

    lowest = np.full(len(beta), -np.log(likelihood.rows.spread) - _LOG_TAU_RADIUS)
    highest = lowest + 2 * _LOG_TAU_RADIUS
    mode = _bisect(is_increasing, lowest, highest)
    threshold = evaluate(mode) - _NEGLIGIBLE_LOG_RATIO
    nodes, weights = np.polynomial.legendre.leggauss(_GAUSS_NODE_COUNT)
    terms = []
    for limit in (lowest, highest):
        end = _bisect(lambda log_tau: evaluate(log_tau) > threshold, mode, limit)
        with np.errstate(divide="ignore"):
            log_half_width = np.log(np.abs(end - mode) / 2)
        for node, weight in zip(nodes, weights, strict=True):
            log_tau = mode + (end - mode) * (node + 1) / 2
            terms.append(evaluate(log_tau) + log_half_width + np.log(weight))
    log_integral = np.logaddexp.reduce(terms, axis=0)
    return log_integral if prior is None else log_integral + prior.log_density(beta)


def _bisect(is_inside: Callable[[Array], BoolArray], inside: Array, outside: Array) -> Array:
    """The last point on the way from ``inside`` to ``outside`` at which ``is_inside`` holds."""
    for _ in range(_BISECTION_COUNT):
        middle = (inside + outside) / 2
        is_middle_inside = is_inside(middle)
        inside = np.where(is_middle_inside, middle, inside)
        outside = np.where(is_middle_inside, outside, middle)
    return inside


def find_joint_mode(approximation: NormalApproximation) -> Array:
    """The β that maximizes p(β)·likelihood(β, τ), by BFGS with restarts.

    Under a flat prior it is the maximum likelihood estimate.
    """
    from scipy.optimize import minimize

    d = approximation.target.coefficient_count
    target = replace(approximation.target, scale_exponents=np.zeros(d))
    if not (isinstance(target.q, float | int) and 1 <= target.q < np.inf):
        raise UnsupportedDataError(
            f"mode() of rounded or censored responses requires 1 <= q < inf, got q={target.q}: "
            "the likelihood is otherwise not smooth and concave. Use median()."
        )
    steps = _DIFFERENCE_STEP * np.vstack([np.zeros(d + 1), np.eye(d + 1), -np.eye(d + 1)])

    def compute_cost(z: Array) -> tuple[float, Array]:
        points = (z + steps) @ approximation.scale.T
        values = target.log_density(points)
        if target.prior is not None:  # the mode is that of β, without the Jacobian
            values -= target.prior.log_slopes(target.origin[:d] + points[:, :d]).sum(axis=1)
        return -values[0], (values[d + 2 :] - values[1 : d + 2]) / (2 * _DIFFERENCE_STEP)

    z = np.zeros(d + 1)
    cost = np.inf
    for _ in range(_MAX_RESTARTS):
        with np.errstate(all="ignore"):
            result = minimize(compute_cost, z, jac=True, method="BFGS")
        z = result.x
        if cost - result.fun < _MODE_TOLERANCE:
            return target.to_parameters((approximation.scale @ z)[None]).beta[0]
        cost = result.fun
    raise NotConverged(f"mode() did not converge in {_MAX_RESTARTS} restarts. Use median().")
