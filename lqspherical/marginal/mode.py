"""The posterior mode: under a flat prior, the β that minimizes v_q(y − Xβ)."""

import itertools
import math

import numpy as np

from lqspherical.exceptions import LimitExceededError, NotConverged
from lqspherical.marginal.chains import PosteriorSampler
from lqspherical.marginal.quadrature_1d import LineDensity
from lqspherical.marginal.target import Target
from lqspherical.typing import Array

#: The documented limit on the operations of the exhaustive search for q < 1.
MAX_SEARCH_COST = 2_000_000_000
#: Above this q, v_q exceeds v_∞ by a relative log(n)/q of about 1e-8, so the minimax fit serves.
MAX_FINITE_Q = 1e9
#: The exhaustive search forms this many residuals at a time.
BATCH_RESIDUAL_COUNT = 200_000
#: Differential evolution searches within this many posterior sds, for this many generations.
SEARCH_RADIUS = 200
MAX_GENERATIONS = 5000


def find_mode(sampler: PosteriorSampler) -> Array:
    """The mode of ``sampler.target``. The sampler runs only if there is a prior."""
    target = sampler.target
    if target.prior is not None:
        return _find_mode_under_prior(sampler)
    if target.q == 2:
        return target.start
    if target.q < 1:
        return _search_elemental_fits(target)
    if target.q == 1 and target.d == 1 and np.all(target.X == 1):
        return np.median(target.y, keepdims=True)
    if target.q > MAX_FINITE_Q:
        return _fit_minimax(target)

    from lqspherical.dirichlet.regression.solve import solve_lq_regression

    return solve_lq_regression(target.y, target.X, target.q)


def _fit_minimax(target: Target) -> Array:
    fit = target.least_squares
    assert fit.inverse_r is not None
    beta = target.start
    for _ in range(2):  # iterative refinement removes the rounding in the first residuals
        beta = beta + fit.inverse_r @ _solve_minimax(target.y - target.X @ beta, fit.q_factor)
    return beta


# The linear program is: minimize t subject to −t ≤ rᵢ − bᵢ·x ≤ t. It is solved by constraint
# generation, on a growing set of the largest residuals, until the solution is feasible for all.
def _solve_minimax(residuals: Array, basis: Array) -> Array:
    from scipy.optimize import linprog

    n, d = basis.shape
    scale = np.abs(residuals).max()
    order = np.argsort(-np.abs(residuals))
    objective = np.eye(d + 1)[d]
    row_count = 50 + 3 * d
    while True:
        row_count *= 4
        rows = order[:row_count]
        signed_basis = np.vstack([basis[rows], -basis[rows]]) * np.sqrt(n)
        constraints = np.column_stack([signed_basis, -np.ones(len(signed_basis))])
        limits = np.concatenate([residuals[rows], -residuals[rows]]) / scale
        result = linprog(objective, constraints, limits, bounds=(None, None))
        if result.success:
            solution = result.x[:d] * scale * np.sqrt(n)
            magnitudes = np.abs(residuals - basis @ solution)
            if magnitudes.max() <= magnitudes[rows].max():
                return solution
        if row_count >= n:
            raise NotConverged(f"The linear program for the mode failed: {result.message}")


def _search_elemental_fits(target: Target) -> Array:
    """For q < 1 the objective is concave between kinks, so the mode passes through d rows."""
    n = target.n
    d = target.d
    if d == 1:
        density = LineDensity(target)
        log_densities = density(density.kinks, np.zeros_like(density.kinks))
        return density.kinks[[log_densities.argmax()]]
    if math.comb(n, d) * (n + 10 * d * d) > MAX_SEARCH_COST:
        raise LimitExceededError(
            f"For q < 1 the mode is a search of all C({n}, {d}) fits through {d} rows. "
            f"The limit is C(n, d)·(n + 10d²) ≤ {MAX_SEARCH_COST:,}. Use mean() or sample()."
        )

    basis = target.least_squares.q_factor
    residuals = target.y - target.X @ target.start
    best_objective = np.inf
    mode = target.start
    subsets = itertools.combinations(range(n), d)
    for batch in itertools.batched(subsets, BATCH_RESIDUAL_COUNT // n + 1, strict=False):
        rows = np.array(batch)
        rows = rows[np.linalg.slogdet(basis[rows]).sign != 0]
        offsets = np.linalg.solve(basis[rows], residuals[rows][..., None])[..., 0]
        magnitudes = np.abs(residuals - offsets @ basis.T)
        # A small power magnifies rounding errors, so residuals within their bound count as 0.
        rounding_bounds = 1e-13 * (np.abs(offsets) @ np.abs(basis.T) + np.abs(residuals))
        rounding_bounds += 1e-15 * np.abs(target.y)
        is_singular = rounding_bounds.mean(axis=1) > 1e-3 * magnitudes.mean(axis=1)
        magnitudes[magnitudes <= rounding_bounds] = 0
        objectives = np.sum(magnitudes**target.q, axis=1)
        objectives[is_singular] = np.inf
        if objectives.min(initial=np.inf) < best_objective:
            best_objective = objectives.min()
            best_rows = rows[objectives.argmin()]
            mode = np.linalg.solve(target.X[best_rows], target.y[best_rows])
    return mode


def _find_mode_under_prior(sampler: PosteriorSampler) -> Array:
    """A prior leaves no structure to exploit, so differential evolution starts from draws."""
    from scipy.optimize import differential_evolution

    target = sampler.target
    student = sampler.converged_sampler.approximation
    rng = np.random.default_rng(0)
    draws = sampler.converged_sampler.draw(max(50, 25 * target.d), rng)
    population = student.whiten(draws.points)

    def to_beta(whitened: Array) -> Array:
        return target.from_unconstrained(student.centre + whitened @ student.scale.T)

    peak = target.log_density(to_beta(population)).max()

    def compute_objective(whitened_columns: Array) -> Array:
        return np.nan_to_num(peak - target.log_density(to_beta(whitened_columns.T)), nan=np.inf)

    result = differential_evolution(
        compute_objective,
        bounds=[(-SEARCH_RADIUS, SEARCH_RADIUS)] * target.d,
        init=population,
        strategy="randtobest1bin",
        recombination=0.95,
        maxiter=MAX_GENERATIONS,
        tol=0,
        atol=1e-13 * (100 + abs(peak)),
        polish=False,
        vectorized=True,
        updating="deferred",
        rng=rng,
    )
    if not result.success:
        raise NotConverged(
            f"The search for the mode under this prior did not converge in {MAX_GENERATIONS} "
            "generations. Use mean() or median()."
        )
    return to_beta(result.x[None])[0]
