"""Coverage of ``MultivariateMedianPosterior``, and its term test beside MANOVA's.

    python benchmarks/multivariate_coverage.py [replications] [scenario ...]

The model has a factor with three levels and a normal covariate, whose true coefficients are 0. The
fit is regression equivariant, so adding an effect to the draws equals adding it to the data.
"""

import sys
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import stats

import lqspherical as lq

DRAW_COUNT = 500
POPULATION_SIZE = 200_000
CLUSTER_SIZE = 5
#: One level's shift in every response, times √(n·k), in units of that response's scale.
EFFECT_SIZE = 8.0
FACTOR_COLUMNS = [1, 2]


class Scenario(NamedTuple):
    errors: str
    n: int = 50
    k: int = 3
    p: float = 2
    tilt: float = 0
    affine: bool = False


SCENARIOS = [
    Scenario("normal"),
    Scenario("Cauchy"),
    Scenario("lognormal"),
    Scenario("normal", affine=True),
    Scenario("Cauchy", affine=True),
    Scenario("lognormal", affine=True),
    Scenario("normal", n=200),
    Scenario("normal", k=2),
    Scenario("normal", k=8),
    Scenario("normal", p=1),
    Scenario("normal", n=100, tilt=0.6),
    Scenario("unequal groups", n=100),
    Scenario("unequal scales"),
    Scenario("clustered", n=150),
    Scenario("Cauchy", n=200),
]


def get_response_scales(scenario):
    scales = np.ones(scenario.k)
    if scenario.errors == "unequal scales":
        scales[0] = 100
    return scales


def draw_errors(rng, scenario, n):
    errors = rng.normal(size=(n, scenario.k))
    if scenario.errors == "Cauchy":
        errors /= np.abs(rng.normal(size=(n, 1)))
    if scenario.errors == "lognormal":
        errors = np.exp(errors)
    if scenario.errors == "clustered":
        shared = rng.normal(size=(n // CLUSTER_SIZE, scenario.k))
        errors = (errors + shared.repeat(CLUSTER_SIZE, axis=0)) / np.sqrt(2)
    return errors * get_response_scales(scenario)


def simulate(rng, scenario):
    """Return the responses, the design matrix and the clusters."""
    n = scenario.n
    y = draw_errors(rng, scenario, n)
    level = np.arange(n) % 3
    cluster = None
    if scenario.errors == "clustered":
        cluster = np.arange(n) // CLUSTER_SIZE
        level = cluster % 3
    if scenario.errors == "unequal groups":  # a fifth of the rows, with three times the spread
        level = np.arange(n) % 5 // 2
        y[level == 2] *= 3
    return y, np.c_[np.ones(n), level == 1, level == 2, rng.normal(size=n)], cluster


def compute_pillai_probability(y, X):
    """The p-value of Pillai's trace for the factor, by the F approximation that R uses."""
    n, k = y.shape
    m = len(FACTOR_COLUMNS)
    full, reduced = (
        y - matrix @ np.linalg.lstsq(matrix, y)[0]
        for matrix in (X, np.delete(X, FACTOR_COLUMNS, 1))
    )
    trace = k - np.trace(np.linalg.solve(reduced.T @ reduced, full.T @ full))
    rank = min(k, m)
    numerator_df = k * m
    denominator_df = rank * (n - X.shape[1] - k + rank)
    statistic = denominator_df / numerator_df * trace / (rank - trace)
    return stats.f.sf(statistic, numerator_df, denominator_df)


def run_replication(rng, scenario, settings, truth):
    y, X, cluster = simulate(rng, scenario)
    fit = lq.MultivariateMedianPosterior(y, X, cluster=cluster, **settings)
    beta = fit.sample(DRAW_COUNT, chains=1, random_seed=rng, cores=1).posterior["beta"]
    draws = beta.to_numpy()[0].mT
    coefficients = replace(fit.as_fitted_model().coefficients, get_draws=lambda: draws)
    table = coefficients.summarize(0.95)
    is_covered = table["lower"].le(truth.T.ravel()) & table["upper"].ge(truth.T.ravel())
    is_inside = [lq.credible_ellipsoid(beta.isel(coef=j)).contains(truth[j]) for j in (2, 3)]

    effect = np.zeros_like(truth)
    effect[1] = EFFECT_SIZE * get_response_scales(scenario) / np.sqrt(y.size)
    units = np.eye(X.shape[1])[FACTOR_COLUMNS]
    weights = np.concatenate([coefficients.expand_weights(units, j) for j in range(scenario.k)])
    probabilities = []
    for shift in (0 * effect, effect):
        tested = (draws + shift.T)[:, :, FACTOR_COLUMNS].reshape(DRAW_COUNT, -1)
        probabilities.append(coefficients.calibration.compute_tail_probability(weights, tested)[0])
        probabilities.append(compute_pillai_probability(y + X @ shift, X))
    rejections = np.where(np.isnan(probabilities), np.nan, np.less(probabilities, 0.05))
    return [is_covered.mean(), *is_inside, *rejections]


def main(replication_count=1000, *positions):
    print(
        "| Errors | n | k | Settings | Intervals | Level's ellipsoid | Slope's ellipsoid "
        "| Size | MANOVA's size | Power | MANOVA's power |"
    )
    print("|---" * 11 + "|")
    for position in positions or range(len(SCENARIOS)):
        scenario = SCENARIOS[position]
        rng = np.random.default_rng(position)
        u = scenario.tilt * np.eye(scenario.k)[0]
        settings = {"p": scenario.p, "u": u, "affine": scenario.affine}
        truth = np.zeros((4, scenario.k))
        truth[0] = lq.spatial_median(draw_errors(rng, scenario, POPULATION_SIZE), **settings)
        results = [
            run_replication(rng, scenario, settings, truth) for _ in range(replication_count)
        ]
        changed = [
            f"{name}={getattr(scenario, name)}"
            for name in ("p", "tilt", "affine")
            if getattr(scenario, name) != Scenario._field_defaults[name]
        ]
        cells = [scenario.errors, scenario.n, scenario.k, ", ".join(changed)]
        cells += [f"{value:.3f}" for value in np.mean(results, axis=0)]
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)
    error = np.sqrt(0.05 * 0.95 / replication_count)
    print(f"\n{replication_count} replications: the standard error of a coverage is {error:.3f}.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
