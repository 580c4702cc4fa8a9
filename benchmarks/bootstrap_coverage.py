"""The coverage of the 95% intervals of BootstrapPosterior.

python benchmarks/bootstrap_coverage.py [--runs 300] [--parts means quantiles ...]

Coverage is among the runs that give an interval, for the intercept and the last coefficient. No
predictor has an effect.
"""

import argparse
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from common import print_table
from scipy import optimize, stats

import lqspherical as lq
from lqspherical.postprocessing.calibration import Assessment
from lqspherical.postprocessing.table import COLUMNS, summarize_draws

#: A table uses 10,000 draws. Small designs get more than large ones, since they need the far tails.
DRAW_COUNTS = {"small": 3000, "large": 600}
MAX_SMALL_DESIGN_SIZE = 130
LIMIT_COLUMNS = [COLUMNS.index("lower"), COLUMNS.index("upper")]
ROWS_PER_CLUSTER = 8
DISTRIBUTIONS = {
    "normal": stats.norm(),
    "t₃": stats.t(3),
    "exponential": stats.expon(),
    "lognormal(0, 0.75)": stats.lognorm(0.75),
    "lognormal(0, 1.5)": stats.lognorm(1.5),
    "3% events": stats.bernoulli(0.03),
    "10% events": stats.bernoulli(0.1),
    "Laplace": stats.laplace(0.3, 0.5**0.5),
}


def add_intercept(*columns):
    return np.column_stack([np.ones(len(columns[0])), *columns])


def build_sample(n, rng):
    return np.ones((n, 1)), {}


def build_normal_predictors(n, rng, count=1):
    return add_intercept(*rng.normal(size=(count, n))), {}


def build_lognormal_predictor(n, rng):
    return add_intercept(rng.lognormal(size=n)), {}


def build_two_groups(n, rng):
    return add_intercept(np.arange(n) % 2), {}


def build_rare_category(n, rng):
    return add_intercept(np.arange(6 * n) < n), {}


def build_survey(n, rng):
    return add_intercept(rng.normal(size=n)), {"weights": rng.lognormal(0, 0.7, n)}


def build_clustered_sample(count, rng):
    cluster = np.arange(count).repeat(ROWS_PER_CLUSTER)
    return np.ones((len(cluster), 1)), {"cluster": cluster}


def build_cluster_predictor(count, rng):
    cluster = np.arange(count).repeat(ROWS_PER_CLUSTER)
    return add_intercept(rng.normal(size=count)[cluster]), {"cluster": cluster}


def build_treated_clusters(count, rng):
    cluster = np.arange(count).repeat(ROWS_PER_CLUSTER)
    return add_intercept(cluster < 3), {"cluster": cluster}


def build_fixed_effects(count, rng):
    cluster = np.arange(count).repeat(ROWS_PER_CLUSTER)
    scales = rng.lognormal(0, 0.5, count)[cluster]
    X = add_intercept(*np.eye(count)[1:, cluster], scales * rng.normal(size=len(cluster)))
    return X, {"cluster": cluster}


DESIGNS: dict[str, Callable] = {
    "rows, no predictor": build_sample,
    "rows, a normal predictor": build_normal_predictors,
    "rows, 15 predictors": partial(build_normal_predictors, count=15),
    "rows, a lognormal predictor": build_lognormal_predictor,
    "rows in two groups": build_two_groups,
    "rows in a rare category": build_rare_category,
    "rows with survey weights": build_survey,
    "clusters, no predictor": build_clustered_sample,
    "clusters, a cluster's predictor": build_cluster_predictor,
    "clusters, three of them treated": build_treated_clusters,
    "clusters, fixed effects": build_fixed_effects,
}


class Case(NamedTuple):
    """A cell of a table. ``step`` rounds the response; ``has_resolution`` tells the fit so."""

    size: int
    design: str
    errors: str = "normal"
    q: float = 1
    level: float = 0.5
    step: float = 0
    has_resolution: bool = False


PARTS = {
    "means": [
        Case(15, "rows, no predictor", "exponential", q=2),
        Case(60, "rows, no predictor", "lognormal(0, 1.5)", q=2),
        Case(60, "rows in two groups", "lognormal(0, 1.5)", q=2),
        Case(100, "rows in two groups", "3% events", q=2),
        Case(100, "rows in two groups", "10% events", q=2),
        Case(20, "rows, a normal predictor", q=2),
        Case(200, "rows, a normal predictor", "t₃", q=2),
        Case(60, "rows, a lognormal predictor", q=2),
        Case(50, "rows, 15 predictors", q=2),
        Case(70, "rows with survey weights", q=2),
        Case(16, "clusters, a cluster's predictor", q=2),
        Case(8, "clusters, fixed effects", q=2),
        Case(60, "rows, no predictor", "lognormal(0, 0.75)", q=2, level=0.9),
        Case(60, "rows, a normal predictor", q=4),
    ],
    "quantiles": [
        Case(30, "rows, a normal predictor", "t₃"),
        Case(200, "rows, a normal predictor", "lognormal(0, 0.75)"),
        Case(200, "rows, a normal predictor", level=0.9),
        Case(200, "rows with survey weights", level=0.9),
        Case(20, "clusters, a cluster's predictor"),
        Case(8, "clusters, fixed effects"),
    ],
    "limits": [
        Case(5, "rows, no predictor"),
        Case(27, "rows, no predictor", level=0.9),
        Case(276, "rows, no predictor", level=0.99),
        Case(30, "rows, a normal predictor", level=0.9),
        Case(16, "rows in a rare category", level=0.9),
        Case(7, "clusters, no predictor"),
        Case(16, "clusters, no predictor", level=0.9),
        Case(5, "rows, no predictor", q=2),
        Case(5, "rows in a rare category", q=2),
        Case(3, "clusters, no predictor", q=2),
        Case(20, "clusters, three of them treated", q=2),
        Case(20, "clusters, three of them treated"),
        Case(300, "rows, no predictor", q=6),
    ],
    "rounded": [
        Case(n, "rows in two groups", "Laplace", step=step, has_resolution=has_resolution)
        for n, step in [(40, 1), (200, 1), (2000, 0.25)]
        for has_resolution in (True, False)
    ],
}


@cache
def compute_true_intercept(case):
    """The error distribution's quantile, expectile or other l_q center."""
    distribution = DISTRIBUTIONS[case.errors]
    if case.step:
        edges = case.step * (np.arange(-40, 40) + 0.5)
        quantile = np.interp(case.level, distribution.cdf(edges), edges)
        return quantile if case.has_resolution else case.step * round(quantile / case.step)
    if case.q == 1:
        return distribution.ppf(case.level)
    if case.q == 2 and case.level == 0.5:
        return distribution.mean()

    def compute_score(center):
        def compute_power(error):
            return abs(error - center) ** (case.q - 1)

        above = distribution.expect(compute_power, lb=center)
        below = distribution.expect(compute_power, ub=center)
        return case.level * above - (1 - case.level) * below

    return optimize.brentq(compute_score, distribution.ppf(0.01), distribution.ppf(0.999))


def simulate(case, rng):
    """Return a posterior. The errors within a cluster are normal, with a correlation of 0.5."""
    X, options = DESIGNS[case.design](case.size, rng)
    y = DISTRIBUTIONS[case.errors].rvs(size=len(X), random_state=rng).astype(float)
    if "cluster" in options:
        y = (y + rng.normal(size=case.size)[options["cluster"]]) / np.sqrt(2)
    if case.step:
        y = case.step * np.round(y / case.step)
    if case.has_resolution:
        options["resolution"] = case.step
    return lq.BootstrapPosterior(y, X, q=case.q, level=case.level, **options)


def check_intervals(case, rng):
    """Return whether each interval is given, covers, and covers without the correction."""
    posterior = simulate(case, rng)
    ends = [0, -1]
    is_given = posterior.is_supported[ends]
    if not is_given.any():
        return np.zeros((3, 2), bool)
    is_small = posterior.distinct.X.size <= MAX_SMALL_DESIGN_SIZE
    weights = posterior.row_weights.draw(rng, DRAW_COUNTS["small" if is_small else "large"])
    draws = posterior.functional.solve(weights, rng)[:, 0, ends].T
    scale, degrees_of_freedom = (x[ends] for x in posterior.interval_correction.values())
    truth = np.zeros(posterior.design.X.shape[1])
    truth[0] = compute_true_intercept(case)
    results = [is_given]
    for assessment in (Assessment(scale, degrees_of_freedom, ["", ""]), None):
        lower, upper = summarize_draws(draws, 0.95, assessment=assessment).values.T[LIMIT_COLUMNS]
        results.append(is_given & (lower <= truth[ends]) & (truth[ends] <= upper))
    return results


def format_percentages(counts, totals):
    texts = [
        f"{100 * x / total:.0f}" if total else "–" for x, total in zip(counts, totals, strict=True)
    ]
    return ", ".join(texts)


def run_part(name, run_count):
    rows = []
    for seed, case in enumerate(PARTS[name]):
        rng = np.random.default_rng([100, seed])
        results = [check_intervals(case, rng) for _ in range(run_count)]
        given, covered, uncorrected = np.sum(results, axis=0)
        errors = case.errors
        if case.step:
            errors += f", step {case.step:g}, " + (
                "declared" if case.has_resolution else "not declared"
            )
        rows.append(
            {
                "Design": f"{case.size:,} {case.design}",
                "Errors": errors,
                "q, level": f"{case.q:g}, {case.level:g}",
                "Given, %": format_percentages(given, [run_count] * 2),
                "Coverage, %": format_percentages(covered, given),
                "Uncorrected, %": format_percentages(uncorrected, given),
            }
        )
    error = 100 * np.sqrt(0.95 * 0.05 / run_count)
    print_table(rows, f"{name}: {run_count:,} runs a row (± {error:.1f} if all are given)")


def compute_laplace_coverage(y, X, level, draws, truth, rng):
    """Whether models.asymmetric covers. Its posterior, (Σ loss)^(−n), is importance sampled."""
    normal = rng.normal(size=(500, X.shape[1]))
    steps = normal / np.sqrt(rng.chisquare(4, (len(normal), 1)) / 4)
    beta = draws.mean(axis=0) + 0.75 * steps @ np.linalg.cholesky(np.cov(draws.T)).T
    errors = y - beta @ X.T
    loss = np.sum(errors * (level - (errors < 0)), axis=1)
    log_weights = (2 + X.shape[1] / 2) * np.log(4 + (steps**2).sum(axis=1)) - len(y) * np.log(loss)
    below = np.average(beta < truth, axis=0, weights=np.exp(log_weights - log_weights.max()))
    return np.abs(below - 0.5) < 0.475


def compare_with_laplace(run_count):
    """The same coverage for the asymmetric Laplace model, which assumes its error distribution."""
    rows = []
    for seed, case in enumerate(PARTS["quantiles"][:3]):
        rng = np.random.default_rng([200, seed])
        covered = 0
        for _ in range(run_count):
            posterior = simulate(case, rng)
            draws = posterior.functional.solve(posterior.row_weights.draw(rng, 100), rng)[:, 0]
            truth = [compute_true_intercept(case), 0]
            design = posterior.design
            covered += compute_laplace_coverage(design.y, design.X, case.level, draws, truth, rng)
        rows.append(
            {
                "Design": f"{case.size:,} {case.design}",
                "Errors": case.errors,
                "Level": case.level,
                "Coverage, %": format_percentages(covered, [run_count] * 2),
            }
        )
    print_table(rows, f"models.asymmetric: {run_count:,} runs a row")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--runs", type=int, default=300)
    parser.add_argument("--parts", nargs="+", choices=[*PARTS, "laplace"])
    arguments = parser.parse_args()
    for part in arguments.parts or [*PARTS, "laplace"]:
        if part == "laplace":
            compare_with_laplace(arguments.runs)
        else:
            run_part(part, arguments.runs)
