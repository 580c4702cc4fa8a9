"""The modes of the posterior, each with a local approximation."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from lqspherical.data.design import Design
from lqspherical.data.seeds import create_data_seeded_rng
from lqspherical.exceptions import ImproperPosteriorError, NotConverged
from lqspherical.numerics.multivariate_t import MultivariateT
from lqspherical.priors import CoefficientPrior
from lqspherical.student.errors import IndependentErrors
from lqspherical.student.target import StudentTarget
from lqspherical.typing import Array

if TYPE_CHECKING:
    from lqspherical.student.starts import LikelihoodSearch

#: A mode is dropped if its Laplace mass is below exp(−12) of the largest. That allows the
#: approximation an error of a factor of 1,000 before a mode with 1% of the mass is lost.
MAX_LOG_MASS_RATIO = 12.0
#: Tuning values, which bound the time: the starts that are optimized, those from the prior, and the
#: restarts of each.
MAX_START_COUNT = 24
PRIOR_START_COUNT = 6
MAX_RESTART_COUNT = 6
#: In posterior sds: the step of central differences, the gradient at a mode, and the distance
#: within which two optima are one mode.
DIFFERENCE_STEP = 0.01
GRADIENT_TOLERANCE = 0.02
DUPLICATE_DISTANCE = 0.5
#: The least curvature, relative to that of weighted least squares. It limits the width of the
#: approximation at a flat mode to about three times the usual.
MIN_RELATIVE_CURVATURE = 0.1
#: The initial sd of an unconstrained ν. Optimization and importance sampling correct it.
INITIAL_NU_SD = 0.5


@dataclass(frozen=True)
class Mode:
    """A mode's ``point``, its value of ``StudentTarget.compute_objective``, and its shape.

    ``shape`` is a distribution of local points. In those, the distance of β from the mode is
    divided by σ relative to the mode's σ, which removes the funnel between β and σ.
    """

    point: Array
    objective: float
    shape: MultivariateT
    coefficient_count: int

    def _rescale(self, points: Array, power: int) -> Array:
        count = self.coefficient_count
        factors = np.exp(power * (points[:, count] - self.point[count]))
        result = points.copy()
        offsets = points[:, :count] - self.point[:count]
        result[:, :count] = self.point[:count] + offsets * factors[:, None]
        return result

    def to_local(self, points: Array) -> Array:
        return self._rescale(points, -1)

    def draw(self, size: int, rng: np.random.Generator) -> Array:
        return self._rescale(self.shape.draw(size, rng), 1)

    def log_density(self, points: Array) -> Array:
        count = self.coefficient_count
        log_jacobian = -count * (points[:, count] - self.point[count])
        return self.shape.log_density(self.to_local(points)) + log_jacobian


def validate_exact_row_count(design: Design, errors: IndependentErrors) -> None:
    """Raise ``ImproperPosteriorError`` if too many rows lie exactly on one fit.

    If s rows do, the errors need moments of order (s − d) / (n − s): Fernández and Steel (1999),
    Biometrika 86, 153–167. A row whose interval contains that fit does not count in n.
    """
    from lqspherical.student.starts import LikelihoodSearch

    if design.bounds is None:
        design.require_proper(flat_prior=False)
        _validate_search(LikelihoodSearch(*design.observed), design, errors)
        return
    is_exact = design.bounds.is_exact
    if is_exact.sum() > design.X.shape[1]:
        _validate_search(LikelihoodSearch(design.y[is_exact], design.X[is_exact]), design, errors)


def _validate_search(search: LikelihoodSearch, design: Design, errors: IndependentErrors) -> None:
    exact_count, beta = search.find_exact_fit()
    other_count = search.row_count - exact_count
    if design.bounds is not None:
        fitted = design.X @ beta
        is_outside = (fitted < design.bounds.lower) | (fitted > design.bounds.upper)
        other_count += int(np.sum(is_outside & ~design.bounds.is_exact))
    order = max(exact_count - search.rank, 0) / max(other_count, 1)
    if errors.tail_index <= order:
        raise ImproperPosteriorError(
            f"The posterior is improper: {exact_count} of the {design.is_observed.sum()} rows can "
            f"be fitted exactly, which needs nu above {order:.2g}. Raise nu or its prior, or pass "
            "resolution= if the response is rounded."
        )


def _search_likelihood(target: StudentTarget) -> LikelihoodSearch:
    """Search on exact values. Those of bounded rows are drawn from their intervals."""
    from lqspherical.student.starts import LikelihoodSearch

    if target.design.bounds is None:
        search = LikelihoodSearch(target.y, target.X)
        _validate_search(search, target.design, target.errors)
        return search
    validate_exact_row_count(target.design, target.errors)
    is_used = target.is_uncensored
    lower = target.lower[is_used]
    y = lower + (target.upper[is_used] - lower) * create_data_seeded_rng(0, lower).random(
        len(lower)
    )
    if len(y) > target.coefficient_count:
        return LikelihoodSearch(y, target.X[is_used])
    return LikelihoodSearch(target.y, target.X)


def find_modes(target: StudentTarget) -> list[Mode]:
    """The modes that may hold a noticeable mass, in order of decreasing Laplace mass."""
    starts = _collect_starts(target, _search_likelihood(target))
    modes: list[Mode] = []
    for start in starts:
        if _is_duplicate(start, modes):
            continue
        mode = _optimize(target, start)
        if np.isfinite(mode.objective) and not _is_duplicate(mode.point, modes):
            modes.append(mode)
    if not modes:
        raise NotConverged("The search found no point with a positive density. Check prior=.")
    log_masses = np.array([compute_log_laplace_mass(target, mode) for mode in modes])
    order = np.argsort(-log_masses)
    return [modes[k] for k in order if log_masses[k] > log_masses.max() - MAX_LOG_MASS_RATIO]


def compute_log_laplace_mass(target: StudentTarget, mode: Mode) -> float:
    """Up to a constant that all modes share."""
    log_volume = np.log(np.abs(np.diag(mode.shape.scale))).sum()
    return float(target.log_density(mode.point[None])[0] + log_volume)


def _is_duplicate(point: Array, modes: list[Mode]) -> bool:
    distances = [mode.shape.squared_distance(point[None])[0] for mode in modes]
    return min(distances, default=np.inf) < DUPLICATE_DISTANCE**2


def _collect_starts(target: StudentTarget, search: LikelihoodSearch) -> Array:
    """Points at the likelihood's maxima and in the prior's bulk, the highest first."""
    errors = target.errors
    fits = [fit for nu in errors.search_nu for fit in search.find_local_fits(nu)]
    beta = np.array([fit.beta for fit in fits])
    sigma = np.array([fit.sigma for fit in fits])
    nu = np.array([fit.nu for fit in fits])
    if target.prior:
        draws = target.prior.draws[:PRIOR_START_COUNT]
        from_prior = np.where(target.prior.flat, beta[0], draws)
        beta = np.vstack([_move_inside_support(target.prior, beta), from_prior])
        residual_sizes = np.abs(target.y - beta @ target.X.T)
        typical_sizes = np.median(residual_sizes, axis=1)
        sigma = np.maximum(np.append(sigma, [sigma[0]] * len(draws)), typical_sizes)
        nu = np.append(nu, [nu[0]] * len(draws))
        beta = target.prior.to_unconstrained(beta)
    columns = [beta, np.log(sigma / errors.unit)]
    if errors.nu_prior:
        columns.append(errors.nu_prior.to_unconstrained(nu[:, None]))
    points = np.column_stack(columns)
    objectives = target.compute_objective(points)
    order = np.argsort(-objectives)[:MAX_START_COUNT]
    return points[order[np.isfinite(objectives[order])]]


def _move_inside_support(prior: CoefficientPrior, beta: Array) -> Array:
    """Replace values beyond a bound of the prior by its nearest draw."""
    lower, upper = np.sort(prior.bounds, axis=0)
    beta = np.where(beta <= lower, prior.draws.min(axis=0), beta)
    return np.where(beta >= upper, prior.draws.max(axis=0), beta)


def _optimize(target: StudentTarget, point: Array) -> Mode:
    """Maximize the objective, and restart with a new local approximation until the point stays."""
    for _ in range(MAX_RESTART_COUNT):
        shape = _approximate_locally(target, point)
        offset = _run_bfgs(target, shape)
        point = point + shape.scale @ offset
        if np.linalg.norm(offset) < DUPLICATE_DISTANCE:
            break
    objective = target.compute_objective(point[None])[0]
    return Mode(point, objective, replace(shape, centre=point), target.coefficient_count)


def _run_bfgs(target: StudentTarget, shape: MultivariateT) -> Array:
    """The maximum of the objective, in the coordinates that ``shape`` whitens."""
    from scipy.optimize import minimize

    identity = np.eye(len(shape.centre))
    origin = np.zeros(len(identity))
    steps = DIFFERENCE_STEP * np.vstack([origin, identity, -identity])

    def evaluate(whitened: Array) -> tuple[float, Array]:
        losses = -target.compute_objective(shape.centre + (whitened + steps) @ shape.scale.T)
        forward, backward = np.split(losses[1:], 2)
        return losses[0], (forward - backward) / (2 * DIFFERENCE_STEP)

    with np.errstate(all="ignore"):
        result = minimize(evaluate, origin, jac=True, method="BFGS", tol=GRADIENT_TOLERANCE)
    return result.x if np.isfinite(result.fun) else origin


def _approximate_locally(target: StudentTarget, point: Array) -> MultivariateT:
    """A t whose precision is the Hessian of a Student-t likelihood, plus the prior's precision.

    With z = r/σ and w = (ν + 1) / (ν + z²), a row's negative log density has the second derivatives
    w(ν − z²)/(ν + z²) in μ/σ, 2wνz/(ν + z²) in μ/σ and log σ, and 2wνz²/(ν + z²) in log σ.
    """
    count = target.coefficient_count
    nu = target.get_nu(point[None])[0]
    z = target.standardize_residuals(point)
    norms = np.hypot(np.sqrt(nu), z)
    root_weights = np.sqrt(nu + 1) / norms
    scale = target.errors.unit * np.exp(point[count])
    X = target.X / scale
    prior_rows = np.empty((0, count))
    if target.prior:
        X = X * np.exp(target.prior.log_slopes(point[None, :count]))
        prior_rows = np.diag(_compute_prior_root_precisions(target.prior))
    # The Hessian is formed in the orthonormal basis of weighted least squares, which avoids
    # squaring the condition number of X.
    basis, triangle = np.linalg.qr(np.vstack([X * root_weights[:, None], prior_rows]))
    basis = basis[: len(z)]
    inlier_fractions = nu / norms**2
    scale_scores = root_weights * z
    scale_curvature = max(2 * inlier_fractions @ scale_scores**2, 1.0)
    hessian = np.eye(count + 1)
    hessian[:count, :count] -= 2 * (basis.T * (1 - inlier_fractions)) @ basis
    cross_terms = 2 * (inlier_fractions * scale_scores) @ basis / np.sqrt(scale_curvature)
    hessian[count, :count] = cross_terms
    eigenvalues, eigenvectors = np.linalg.eigh(hessian)  # It reads only the lower triangle.
    root = eigenvectors / np.sqrt(np.maximum(eigenvalues, MIN_RELATIVE_CURVATURE))
    deviations = np.diag(np.full(len(point), INITIAL_NU_SD))
    deviations[:count, : count + 1] = np.linalg.solve(triangle, root[:count])
    deviations[count, : count + 1] = root[count] / np.sqrt(scale_curvature)
    # The tails get lighter with more rows. The limits are tuning values, which trade the
    # efficiency of importance sampling against the safety of its tails.
    degrees_of_freedom = np.clip((len(z) - count) / 3, 4, 50)
    return MultivariateT.of(point, deviations.T, degrees_of_freedom)


def _compute_prior_root_precisions(prior: CoefficientPrior) -> Array:
    """The inverse sd of each unconstrained coefficient, which is 0 under a flat prior."""
    lower, upper = np.quantile(prior.to_unconstrained(prior.draws), [0.16, 0.84], axis=0)
    return np.where(prior.flat, 0, 2 / np.where(prior.flat, 1, upper - lower))
