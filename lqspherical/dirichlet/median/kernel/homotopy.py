"""Newton's method on a smoothed objective, with the smoothing width ε continued to zero.

Each |d| in the norm becomes hypot(d, ε), which removes the kinks at the rows and, for p < 2, the
infinite curvature at tied coordinates (the hyperboloid approximation of Eyster, White and
Wierwille, 1973). The rows are stored relative to the current iterate, so that precision is highest
where the kinks are nearest. ``descent`` is minus the gradient.
"""

import math

import numpy as np

from lqspherical.dirichlet.median.kernel.arithmetic import (
    EPS,
    cholesky,
    cholesky_solve,
    lp_norm,
    max_norm,
)
from lqspherical.dirichlet.median.kernel.quantiles import (
    compute_midpoint,
    compute_quantile,
    compute_summation_error,
    find_quantile_rows,
)
from lqspherical.dirichlet.median.kernel.quasi_newton import satisfies_subgradient_condition
from lqspherical.numerics.numba_utils import compiled
from lqspherical.numerics.products import compute_dot
from lqspherical.typing import Array

NO_ROW = -1
#: ε starts at this fraction of the rows' lower quartile distance, and is divided at each stage.
INITIAL_SMOOTHING = 0.1
SMOOTHING_DIVISOR = 10
#: The last ε, relative to the smallest nonzero residual, which is taken as at least MIN_RESIDUAL.
FINAL_RELATIVE_SMOOTHING = 1e-11
MIN_RESIDUAL = 1e-20
#: A stage ends when the Newton step is below this fraction of ε / p.
STEP_TOLERANCE = 0.1
#: The line search ends when the slope is below this fraction of the initial slope.
SLOPE_TOLERANCE = 0.1
MAX_LINE_SEARCH_ITERATIONS = 200


@compiled
def compute_smoothed_derivatives(
    rows: Array, weights: Array, u: Array, p: float, smoothing: float, point: Array, hessian: Array
) -> tuple[Array, float]:
    """Return ``descent`` and the weight of rows equal to ``point``. Fill a nonempty ``hessian``.

    Where one coordinate dominates a row, its derivative is ±1 less a small deficit. The signs are
    summed separately, because when they cancel the deficits determine the solution. Components of
    ``descent`` that are within rounding error of zero are returned as zero.
    """
    n, k = rows.shape
    sign_sum = u.copy()
    descent = np.zeros(k)
    absolute_sum = np.zeros(k)
    sizes = np.empty(k)
    relative_powers = np.empty(k)
    derivatives = np.empty(k)
    hessian.fill(0.0)
    tied_weight = 0.0
    for i in range(n):
        weight = weights[i]
        dominant = 0
        for j in range(k):
            sizes[j] = math.hypot(rows[i, j] - point[j], smoothing)
            if sizes[j] > sizes[dominant]:
                dominant = j
        if sizes[dominant] == 0:
            tied_weight += weight
            continue

        # distance = sizes[dominant] · (1 + minor_sum)^(1/p)
        minor_sum = 0.0
        for j in range(k):
            if j == dominant:
                relative_powers[j] = 1.0
            else:
                relative_powers[j] = (sizes[j] / sizes[dominant]) ** p
                minor_sum += relative_powers[j]
        log_ratio = math.log1p(minor_sum) / p
        distance = sizes[dominant] * math.exp(log_ratio)

        for j in range(k):
            if sizes[j] == 0:
                continue
            d = rows[i, j] - point[j]
            cosine = d / sizes[j]
            sine = smoothing / sizes[j]
            # (size / distance)^(p−1)
            magnitude = relative_powers[j] / (1 + minor_sum) * (distance / sizes[j])
            derivatives[j] = magnitude * cosine
            term = derivatives[j]
            if j == dominant and abs(term) > 0.5:
                sign_sum[j] += math.copysign(weight, d)
                deficit = math.expm1(math.log1p(-sine * sine) / 2 - (p - 1) * log_ratio)
                term = -math.copysign(deficit, d)
            descent[j] += weight * term
            absolute_sum[j] += weight * abs(term)
            if not len(hessian):
                continue
            other_sum = minor_sum if j == dominant else 1 + minor_sum - relative_powers[j]
            curvature = sine**2 + (p - 1) * cosine**2 * (other_sum / (1 + minor_sum))
            hessian[j, j] += weight * magnitude / sizes[j] * curvature
            for m in range(j):
                hessian[j, m] -= weight * (p - 1) / distance * derivatives[j] * derivatives[m]

    for j in range(k):
        if abs(sign_sum[j]) > compute_summation_error(1.0, n):
            descent[j] += sign_sum[j]
        if abs(descent[j]) <= (p + 2) * compute_summation_error(absolute_sum[j], n) + 1e-200:
            descent[j] = 0.0
    return descent, tied_weight


@compiled
def search_line(
    rows: Array, weights: Array, u: Array, p: float, smoothing: float, step: Array, slope: float
) -> float:
    """The multiple of ``step`` that nearly minimizes, by bracketing the root of the slope.

    Values of the objective are not used: one distant outlier would cancel their differences.
    """
    lower = 0.0
    upper = np.inf
    length = 1.0
    point = np.empty(len(u))
    no_hessian = np.empty((0, 0))
    for iteration in range(MAX_LINE_SEARCH_ITERATIONS):
        for j in range(len(u)):
            point[j] = length * step[j]
        descent, _ = compute_smoothed_derivatives(rows, weights, u, p, smoothing, point, no_hessian)
        new_slope = compute_dot(descent, step)
        is_flat = abs(new_slope) < SLOPE_TOLERANCE * slope
        is_bracketed = iteration == 0 or upper - lower < length
        if new_slope == 0 or (is_flat and is_bracketed):
            break
        if new_slope > 0:
            lower = length
        else:
            upper = length
        if upper - lower < EPS * length:
            break
        if upper == np.inf:
            length = 4 * lower
        elif lower == 0:
            length = upper / 4
        else:
            length = (lower + upper) / 2
    return length


@compiled
def take_step(rows: Array, theta: Array, step: Array, length: float) -> None:
    """Move the iterate, and keep the rows relative to it."""
    for j in range(len(theta)):
        theta[j] += length * step[j]
        for i in range(len(rows)):
            rows[i, j] -= length * step[j]


@compiled
def find_nearest_row(rows: Array) -> tuple[int, float]:
    """The row nearest to the iterate in the maximum norm, and its distance."""
    nearest = 0
    min_distance = np.inf
    for i in range(len(rows)):
        distance = max_norm(rows[i])
        if distance < min_distance:
            nearest = i
            min_distance = distance
    return nearest, min_distance


@compiled
def minimize_smoothed(
    rows: Array, weights: Array, u: Array, p: float, smoothing: float, theta: Array
) -> bool:
    """Minimize at one smoothing width by damped Newton steps. Return whether they converged."""
    k = len(theta)
    hessian = np.empty((k, k))
    origin = np.zeros(k)
    min_pivots = np.empty(k)
    max_iterations = 500 + 20 * k
    for _ in range(max_iterations):
        descent = compute_smoothed_derivatives(rows, weights, u, p, smoothing, origin, hessian)[0]
        if max_norm(descent) == 0:
            return True
        for j in range(k):
            # Damping in proportion to the gradient bounds the step where there is no curvature.
            damping = abs(descent[j]) / (1 + max_norm(theta))
            hessian[j, j] += 4 * k * EPS * hessian[j, j] + damping + 1e-300
            min_pivots[j] = EPS * hessian[j, j]
        cholesky(hessian, min_pivots)
        step = descent.copy()
        cholesky_solve(hessian, step)

        tolerance = STEP_TOLERANCE * smoothing / p
        if p > 2:
            tolerance += EPS * find_nearest_row(rows)[1]
        if max_norm(step) < tolerance:
            take_step(rows, theta, step, 1.0)
            return True
        if not math.isfinite(max_norm(step)):
            break
        length = search_line(rows, weights, u, p, smoothing, step, compute_dot(descent, step))
        take_step(rows, theta, step, length)
    return False


@compiled
def run_continuation(rows: Array, weights: Array, u: Array, p: float, theta: Array) -> int:
    """Reduce the smoothing. Return the row that is the minimum, or NO_ROW if ``theta`` is."""
    smallest_residual = 1.0
    for value in rows.ravel():
        if value != 0:
            smallest_residual = min(smallest_residual, abs(value))
    final_smoothing = FINAL_RELATIVE_SMOOTHING * max(smallest_residual, MIN_RESIDUAL)

    smoothing = INITIAL_SMOOTHING
    tested_row = NO_ROW
    previous_theta = theta.copy()
    change = theta.copy()
    no_hessian = np.empty((0, 0))
    while smoothing > final_smoothing:
        if not minimize_smoothed(rows, weights, u, p, smoothing, theta):
            theta.fill(np.nan)
            break
        nearest = find_nearest_row(rows)[0]
        if nearest != tested_row:
            tested_row = nearest
            descent, tied_weight = compute_smoothed_derivatives(
                rows, weights, u, p, 0.0, rows[nearest], no_hessian
            )
            if satisfies_subgradient_condition(tied_weight, descent, p):
                return nearest
        for j in range(len(theta)):
            change[j] = theta[j] - previous_theta[j]
            previous_theta[j] = theta[j]
        if smoothing < INITIAL_SMOOTHING:  # near a kink the path is linear in ε, so extrapolate
            take_step(rows, theta, change, 1 / SMOOTHING_DIVISOR)
        smoothing /= SMOOTHING_DIVISOR
    return NO_ROW


@compiled
def solve_collinear(x: Array, weights: Array, u: Array, p: float, theta: Array) -> bool:
    """If the rows and the minimum lie on a line, up to rounding, store the minimum in ``theta``.

    On entry, ``theta`` is the coordinatewise median.
    """
    n, k = x.shape
    farthest = 0
    axis = 0
    for i in range(n):
        for j in range(k):
            if abs(x[i, j] - theta[j]) > abs(x[farthest, axis] - theta[axis]):
                farthest = i
                axis = j
    if x[farthest, axis] == theta[axis]:
        return True

    direction = np.empty(k)
    positions = x[:, axis].copy()
    for j in range(k):
        direction[j] = (x[farthest, j] - theta[j]) / (x[farthest, axis] - theta[axis])
        for i in range(n):
            deviation = x[i, j] - theta[j] - direction[j] * (positions[i] - theta[axis])
            size = abs(direction[j]) * (abs(positions[i]) + abs(theta[axis]))
            if abs(deviation) > 4 * EPS * (abs(x[i, j]) + abs(theta[j]) + size):
                return False

    # The minimum is on the line only if u is parallel to the norm's gradient along it.
    length = lp_norm(direction, p)
    projected_u = compute_dot(u, direction) / length
    for j in range(k):
        gradient = math.copysign((abs(direction[j]) / length) ** (p - 1), direction[j])
        if abs(u[j] - projected_u * gradient) > 16 * EPS:
            return False
    lower_row, upper_row = find_quantile_rows(weights, np.argsort(positions), 1.0, projected_u)
    for j in range(k):
        theta[j] = compute_midpoint(x[lower_row, j], x[upper_row, j])
    return True


@compiled
def reflect(vector: Array, normal: Array) -> None:
    """Apply the Householder reflection with this ``normal``, unless that is zero."""
    if max_norm(normal) > 0:
        factor = 2 * compute_dot(vector, normal) / compute_dot(normal, normal)
        for j in range(len(vector)):
            vector[j] -= factor * normal[j]


@compiled
def solve_safely(x: Array, weights: Array, u: Array, p: float) -> Array:
    """The minimum for positive weights that sum to one, or NaN if it was not reached."""
    n, k = x.shape
    center = np.empty(k)
    for j in range(k):
        center[j] = compute_quantile(x[:, j].copy(), weights, 0.0)
    if solve_collinear(x, weights, u, p, center):
        return center

    rows = np.empty((n, k))
    distances = np.empty(n)
    untied_weights = weights.copy()
    for i in range(n):
        for j in range(k):
            rows[i, j] = x[i, j] - center[j]
        distances[i] = max_norm(rows[i])
        untied_weights[i] *= distances[i] > 0
    scale = compute_quantile(distances, untied_weights, -0.5)

    # At p=2, reflect nearly collinear rows onto an axis, where the gradient is most accurate.
    normal = np.zeros(k)
    if p == 2:
        farthest = rows[distances.argmax()]
        length = lp_norm(farthest, 2.0)
        for j in range(k):
            normal[j] = farthest[j] / length
        axis = np.abs(normal).argmax()
        normal[axis] += math.copysign(1.0, normal[axis])
    u = u.copy()
    reflect(u, normal)
    for i in range(n):
        for j in range(k):
            rows[i, j] /= scale
        reflect(rows[i], normal)

    theta = np.zeros(k)
    row = run_continuation(rows, weights, u, p, theta)
    if row != NO_ROW:
        return x[row].copy()
    reflect(theta, normal)
    for j in range(k):
        theta[j] = center[j] + scale * theta[j]
    return theta
