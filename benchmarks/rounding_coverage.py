"""Coverage of 95% intervals on rounded data, with ``resolution`` and under the default rule.

Each data set has errors of the fitted q and a random step, from 0.4 to 2.5 times the one at which
the default rule starts to reject a location. The study therefore concentrates on the hardest
decisions of the rule. The coverage is that of the last coefficient.

    python benchmarks/rounding_coverage.py [replications for each design and q]
"""

import sys

import numpy as np
import pandas as pd
from common import print_table
from scipy import stats

import lqspherical as lq
from lqspherical.marginal.interval.thresholds import get_max_tied_fraction

EXPONENTS = [0.5, 1, 1.5, 4, np.inf]
ROW_COUNTS = {
    "location": [30, 200, 2000],
    "two groups": [40, 200, 2000],
    "slope near 0": [40, 200],
    "steep slope": [40, 200],
}
MAX_CENTRAL_PROBABILITY = 0.6
GRID_SIZE = 81


def simulate(design, q, rng):
    """A rounded response, its design matrix, the step and the true last coefficient."""
    row_count = rng.choice(ROW_COUNTS[design])
    errors = stats.uniform(-1, 2) if q == np.inf else stats.gennorm(q)
    X = np.ones((row_count, 1))
    if design == "two groups":
        X = np.column_stack([X, np.arange(row_count) % 2])
    elif design != "location":
        X = np.column_stack([X, rng.normal(size=row_count)])
    threshold = get_max_tied_fraction(q, row_count / X.shape[1])
    central_probability = min(threshold * 2.5 ** rng.uniform(-1, 1), MAX_CENTRAL_PROBABILITY)
    step = 2 * errors.ppf((1 + central_probability) / 2)
    beta = step * rng.uniform(size=X.shape[1])
    if design == "slope near 0":
        beta[1] = rng.normal() * errors.ppf(0.75) / np.sqrt(row_count)
    elif design == "steep slope":
        beta[1] += errors.std()
    y = X @ beta + errors.rvs(row_count, random_state=rng)
    return step * np.rint(y / step), X, step, beta[-1]


def compute_grid_interval(y, X, q, summary):
    """The exact-data interval of a slope, on a grid that ``summary`` centers and scales."""
    offsets = np.linspace(-6, 6, GRID_SIZE)
    intercepts, slopes = summary["median"].to_numpy()[:, None] + np.outer(summary["sd"], offsets)
    residuals = y - intercepts[:, None, None] - slopes[:, None] * X[:, 1]
    log_densities = -len(y) * np.log(np.linalg.norm(residuals, q, axis=-1))
    masses = np.exp(log_densities - log_densities.max()).sum(axis=0)
    return np.interp([0.025, 0.975], (np.cumsum(masses) - masses / 2) / masses.sum(), slopes)


def run_replication(design, q, rng):
    y, X, step, truth = simulate(design, q, rng)
    try:
        lq.MarginalPosterior(y, X, q=q)
        is_accepted = True
    except lq.TiedDataError:
        is_accepted = False
    summary = lq.MarginalPosterior(y, X, q=q, resolution=step).summary()
    if "slope" in design:  # the library's quadrature would take most of the study's time
        lower, upper = compute_grid_interval(y, X, q, summary)
    else:
        lower, upper = lq.MarginalPosterior(y, X, q=q, resolution=0).interval().iloc[-1]
    return {
        "design": design,
        "q": q,
        "is_accepted": is_accepted,
        "exact": lower <= truth <= upper,
        "rounded": summary["lower"].iloc[-1] <= truth <= summary["upper"].iloc[-1],
    }


def format_coverage(is_covered):
    if not len(is_covered):
        return "–"
    coverage = is_covered.mean()
    error = np.sqrt(coverage * (1 - coverage) / len(is_covered))
    return f"{coverage:.3f} ± {error:.3f} ({len(is_covered)})"


def summarize(label, results):
    return {
        "Data sets": label,
        "With `resolution`": format_coverage(results["rounded"]),
        "As exact, accepted": format_coverage(results["exact"][results["is_accepted"]]),
        "As exact, rejected": format_coverage(results["exact"][~results["is_accepted"]]),
    }


def main():
    replications = int(sys.argv[1]) if len(sys.argv) > 1 else 100
    rng = np.random.default_rng(0)
    records = []
    failures = []
    for design in ROW_COUNTS:
        for q in EXPONENTS:
            for _ in range(replications):
                try:
                    records.append(run_replication(design, q, rng))
                except (lq.UnsupportedDataError, lq.NotConverged) as error:
                    failures.append(f"{design}, q={q:g}: {type(error).__name__}")
    results = pd.DataFrame(records)
    rows = [summarize("All", results)]
    rows += [summarize(f"q={q:g}", part) for q, part in results.groupby("q")]
    rows += [summarize(design, part) for design, part in results.groupby("design", sort=False)]
    print_table(rows, "Coverage ± its standard error (data sets)")
    groups = results.groupby(["design", "q"], sort=False)
    print_table([summarize(f"{design}, q={q:g}", part) for (design, q), part in groups])
    print("Data sets without a result:", pd.Series(failures, dtype=str).value_counts().to_dict())


if __name__ == "__main__":
    main()
